"""Runs the bnaudit binary and reads its figures."""

import json
import subprocess
import sys
import tempfile
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

# A child inherits its parent's peak RSS, so bnaudit is started by a Python that holds no PyTorch.
LAUNCHER = """
import resource, subprocess, sys, time
start = time.perf_counter()
code = subprocess.call(sys.argv[1:], stdout=subprocess.DEVNULL)
print(time.perf_counter() - start, resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss)
sys.exit(code)
"""


class BnauditError(Exception):
    """bnaudit gave no figure that may be used."""


@dataclass(frozen=True)
class Audit:
    """A complete `bnaudit run`."""

    seconds: float
    phases: dict[str, float]
    # Outputs that were judged, without controls and modes that did not run.
    results: int
    # Bytes, of the largest of bnaudit's processes.
    peak: int
    environment: str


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
            launcher = [sys.executable, "-c", LAUNCHER]
            done = subprocess.run([*launcher, *command], capture_output=True, text=True)
            if not path.exists():
                raise BnauditError(f"bnaudit run {' '.join(arguments)}: {done.stderr.strip()}")
            report = json.loads(path.read_text())
        if not report["complete"]:
            raise BnauditError(f"the audit is incomplete: {'; '.join(report['incomplete'])}")
        seconds, kibibytes = done.stdout.split()
        verdicts = [result["verdict"] for result in report["results"] if not result["control"]]
        judged = sum(verdict in ("ok", "degraded", "destroying") for verdict in verdicts)
        found = report["environment"]
        names = [f"{key} {found[key]}" for key in ("device", "gpu", "cudnn") if key in found]
        phases = report.get("seconds", {})
        return Audit(float(seconds), phases, judged, int(kibibytes) << 10, ", ".join(names))

    def audit_config(self, config: dict[str, object], *arguments: str) -> Audit:
        with tempfile.TemporaryDirectory() as folder:
            path = Path(folder, "config.json")
            path.write_text(json.dumps(config))
            return self.audit("--config", str(path), *arguments)
