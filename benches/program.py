"""Runs the bnaudit binary and reads its figures."""

import contextlib
import json
import subprocess
import tempfile
import time
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

# Seconds between two looks at the memory.
SAMPLE = 0.05


def children_of(pid: int) -> list[int]:
    children = []
    for stat in Path("/proc").glob("[0-9]*/stat"):
        with contextlib.suppress(OSError):
            fields = stat.read_text().rpartition(")")[2].split()
            if int(fields[1]) == pid:
                children.append(int(stat.parent.name))
    return children


def resident(pid: int, keys: tuple[str, ...]) -> int:
    try:
        lines = Path(f"/proc/{pid}/status").read_text().splitlines()
    except OSError:
        return 0
    return sum(int(line.split()[1]) << 10 for line in lines if line.startswith(keys))


def watch(command: list[str]) -> tuple[float, int, str]:
    """A command's seconds, its peak bytes with its workers', and its standard error.

    Pages of files are left out, since the kernel can drop them. Shared memory is counted once.
    """
    with tempfile.TemporaryFile("w+") as errors:
        start, peak = time.perf_counter(), 0
        process = subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=errors)
        while process.poll() is None:
            parent, workers = process.pid, children_of(process.pid)
            own = sum(resident(worker, ("RssAnon", "RssShmem")) for worker in workers)
            peak = max(peak, resident(parent, ("RssAnon",)) + own)
            time.sleep(SAMPLE)
        seconds = time.perf_counter() - start
        errors.seek(0)
        return seconds, peak, errors.read().strip()


class BnauditError(Exception):
    """bnaudit gave no figure that may be used."""


@dataclass(frozen=True)
class Audit:
    """A complete `bnaudit run`."""

    seconds: float
    phases: dict[str, float]
    # Outputs that were judged, without controls and modes that did not run.
    results: int
    # Bytes, of all of bnaudit's processes together.
    peak: int
    environment: str
    # The time of one call of each mode on each case, added up.
    mode_seconds: float


@dataclass(frozen=True)
class Bnaudit:
    binary: Path
    # For every `bnaudit run`: the device, and which cuDNN.
    flags: Sequence[str]
    repeats: int

    def output(self, *arguments: str) -> str:
        done = subprocess.run([self.binary, *arguments], capture_output=True, text=True)
        if done.returncode != 0:
            raise BnauditError(f"bnaudit {arguments[0]}: {done.stderr.strip()}")
        return done.stdout

    def measure(self, phase: str, *cases: str) -> float:
        """The sum of the cases' median seconds."""
        figures = json.loads(self.output("measure", phase, f"--repeats={self.repeats}", *cases))
        return float(sum(figures["seconds"]))

    def audit(self, *arguments: str) -> Audit:
        with tempfile.TemporaryDirectory() as folder:
            path = Path(folder, "report.json")
            command = [str(self.binary), "run", *arguments, *self.flags, "--out", str(path)]
            seconds, peak, errors = watch(command)
            if not path.exists():
                raise BnauditError(f"bnaudit run {' '.join(arguments)}: {errors}")
            report = json.loads(path.read_text())
        if not report["complete"]:
            raise BnauditError(f"the audit is incomplete: {'; '.join(report['incomplete'])}")
        verdicts = [result["verdict"] for result in report["results"] if not result["control"]]
        judged = sum(verdict in ("ok", "degraded", "destroying") for verdict in verdicts)
        found = report["environment"]
        names = [f"{key} {found[key]}" for key in ("device", "gpu", "cudnn") if key in found]
        phases = report.get("seconds", {})
        times = [result.get("time_us", 0) for result in report["results"] if not result["control"]]
        return Audit(seconds, phases, judged, peak, ", ".join(names), sum(times) / 1e6)

    def audit_config(self, config: dict[str, object], *arguments: str) -> Audit:
        with tempfile.TemporaryDirectory() as folder:
            path = Path(folder, "config.json")
            path.write_text(json.dumps(config))
            return self.audit("--config", str(path), *arguments)
