"""Runs the bnaudit binary and reads its figures."""

import contextlib
import json
import os
import subprocess
import tempfile
import time
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

# Seconds between two looks at the memory.
SAMPLE = 0.05


def descendants_of(pid: int) -> list[int]:
    children = defaultdict(list)
    for stat in Path("/proc").glob("[0-9]*/stat"):
        with contextlib.suppress(OSError):
            fields = stat.read_text().rpartition(")")[2].split()
            children[int(fields[1])].append(int(stat.parent.name))
    found = children[pid]
    for child in found:
        found += children[child]
    return found


def resident(pid: int, keys: tuple[str, ...]) -> int:
    try:
        lines = Path(f"/proc/{pid}/status").read_text().splitlines()
    except OSError:
        return 0
    return sum(int(line.split()[1]) << 10 for line in lines if line.startswith(keys))


@dataclass(frozen=True)
class Ended:
    code: int
    seconds: float
    # These two are with its workers'. The peak is in bytes.
    cpu_seconds: float
    peak: int
    errors: str


def children_cpu_seconds() -> float:
    times = os.times()
    return times.children_user + times.children_system


def watch(command: list[str]) -> Ended:
    """The peak leaves out files, which the kernel can drop, and counts shared memory once."""
    with tempfile.TemporaryFile("w+") as errors:
        start, cpu_start, peak = time.perf_counter(), children_cpu_seconds(), 0
        process = subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=errors)
        while process.poll() is None:
            parent, workers = process.pid, descendants_of(process.pid)
            own = sum(resident(worker, ("RssAnon", "RssShmem")) for worker in workers)
            peak = max(peak, resident(parent, ("RssAnon",)) + own)
            time.sleep(SAMPLE)
        seconds, cpu_seconds = time.perf_counter() - start, children_cpu_seconds() - cpu_start
        errors.seek(0)
        return Ended(process.returncode, seconds, cpu_seconds, peak, errors.read().strip())


class BnauditError(Exception):
    """bnaudit gave no figure that may be used."""


@dataclass(frozen=True)
class Audit:
    """A `bnaudit run`, or the new side of a gate."""

    seconds: float
    cpu_seconds: float
    phases: dict[str, float]
    # Outputs that were judged, without controls and modes that did not run.
    results: int
    # Bytes, of all of bnaudit's processes together.
    peak: int
    environment: str
    # As JSON.
    report: str
    # By case and mode.
    by_key: dict[tuple[str, str], dict[str, Any]]
    is_complete: bool


@dataclass(frozen=True)
class Bnaudit:
    binary: Path
    # For every `bnaudit run`: the device, and which cuDNN.
    flags: Sequence[str]
    repeats: int
    # A release that is compared with may leave work out, which only makes it harder to beat.
    may_be_incomplete: bool = False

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
        return self.watched("run", "--out", *arguments, *self.flags)

    def gate(self, old: str, new: str, *arguments: str) -> Audit:
        return self.watched("gate", "--save-new", "--old", old, "--new", new, *arguments)

    def watched(self, command: str, flag: str, *arguments: str) -> Audit:
        """`flag` takes the report's path."""
        with tempfile.TemporaryDirectory() as folder:
            path = Path(folder, "report.json")
            ended = watch([str(self.binary), command, flag, str(path), *arguments])
            report = json.loads(path.read_text()) if path.exists() else {}
        if not report or ended.code not in ((0, 1, 3) if self.may_be_incomplete else (0, 1)):
            cause = report.get("incomplete") or ended.errors
            raise BnauditError(f"bnaudit {command} exits {ended.code}: {cause}")
        results = [result for result in report["results"] if not result["control"]]
        judged = [r for r in results if r["verdict"] in ("ok", "degraded", "destroying")]
        found = report["environment"]
        names = [f"{key} {found[key]}" for key in ("device", "gpu", "cudnn") if key in found]
        return Audit(
            seconds=ended.seconds,
            cpu_seconds=ended.cpu_seconds,
            phases=report.get("seconds", {}),
            results=len(judged),
            peak=ended.peak,
            environment=", ".join(names),
            report=json.dumps(report),
            by_key={(result["case"], result["mode"]): result for result in results},
            is_complete=ended.code != 3,
        )

    def audit_config(self, config: dict[str, object], *arguments: str) -> Audit:
        with tempfile.TemporaryDirectory() as folder:
            path = Path(folder, "config.json")
            path.write_text(json.dumps(config))
            return self.audit("--config", str(path), *arguments)
