"""The rows that time whole audits and gates on a GPU."""

import os
import sys
import tempfile
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from program import Audit, Bnaudit, BnauditError, watch
from table import MIB, Row, at_most

ROOT = Path(__file__).resolve().parents[1]
# What a result may take in memory, until the report is written.
RESULT_BYTES = 8 << 10
CACHES = ("XDG_CACHE_HOME", "CUDA_CACHE_PATH", "TORCHINDUCTOR_CACHE_DIR", "TRITON_CACHE_DIR")


def summary(audit: Audit) -> str:
    phases = ", ".join(f"{name} {seconds:.1f} s" for name, seconds in audit.phases.items())
    cost = f"{audit.cpu_seconds:.0f} CPU-seconds, peak {audit.peak // MIB} MiB"
    return f"{audit.results} results, {cost}; {phases}; {audit.environment}"


def differs(one: dict[str, Any], other: dict[str, Any]) -> bool:
    """A mode whose repeats differ has no one error, but it must be judged on both sides."""
    if False in (one.get("deterministic"), other.get("deterministic")):
        return "time_us" not in one or "time_us" not in other
    return any(one.get(key) != other.get(key) for key in ("verdict", "outputs"))


def changed(what: str, audit: Audit, against: Audit, is_part: bool = False) -> Row:
    keys = audit.by_key.keys() | (() if is_part else against.by_key.keys())
    unlike = [k for k in keys if differs(audit.by_key.get(k, {}), against.by_key.get(k, {}))]
    detail = f"of {len(keys)} results" + "".join(f"; {m} on {c}" for c, m in sorted(unlike)[:3])
    outcome = "missed" if unlike else "met"
    return Row(f"verdicts or errors changed by {what}", str(len(unlike)), "none", outcome, detail)


@dataclass(frozen=True)
class Audits:
    bnaudit: Bnaudit
    device: str
    # The two sides of a gate. The old one must be the one that the captured job runs on.
    cudnns: list[str]
    memory_mib: int
    scratch: Path

    def empty_caches(self) -> None:
        """Python's compiled files stay, since they belong to an installation."""
        os.environ.update({name: tempfile.mkdtemp(dir=self.scratch) for name in CACHES})
        own = Path(os.environ["XDG_CACHE_HOME"], "bnaudit")
        own.mkdir()
        (self.scratch / "python").mkdir(exist_ok=True)
        (own / "python").symlink_to(self.scratch / "python")

    def cold(self, *arguments: str) -> Audit:
        self.empty_caches()
        return self.bnaudit.audit(*arguments)

    def python(self, script: str) -> list[str]:
        compiled = f"pycache_prefix={self.scratch / 'python'}"
        return [sys.executable, "-X", compiled, str(ROOT / script)]

    def script_seconds(self) -> float:
        """The second of two runs, since the first may have to compile PyTorch's source."""
        cases = self.scratch / "cases"
        cases.write_text(self.bnaudit.output("run", "--suite", "resnet50", "--list"))
        for _ in range(2):
            self.empty_caches()
            ended = watch([*self.python("benches/gpu_script.py"), self.device, str(cases)])
            if ended.code:
                raise BnauditError(f"the GPU script: {ended.errors}")
        return ended.seconds

    def resnet50(self) -> Iterator[Row]:
        script = self.script_seconds()
        picks = self.cold("--suite", "resnet50", "--scope", "default")
        yield at_most("`resnet50 --scope default`", picks.seconds, 8, " s", summary(picks))
        what, detail = "the same, time against the GPU script", f"the script {script:.1f} s"
        yield at_most(what, picks.seconds / script, 2, "x", detail)
        cold = self.cold("--suite", "resnet50")
        yield at_most("`resnet50`, every mode", cold.seconds, 45, " s", summary(cold))
        warm = self.bnaudit.audit("--suite", "resnet50")
        detail = f"one run of each mode keeps the GPU busy for {warm.mode_seconds:.1f} s"
        what = "the same with warm caches"
        yield at_most(what, warm.seconds, 30, " s", f"{summary(warm)}; {detail}")
        peak = max(cold.peak, warm.peak) / MIB / 1024
        yield at_most("peak memory of `resnet50`", peak, 16, " GiB", "with its workers")
        yield changed("`--scope default`", picks, cold, is_part=True)
        yield changed("warm caches", warm, cold)

    def default(self) -> Iterator[Row]:
        cold = self.cold("--suite", "default")
        yield at_most("default suite", cold.seconds, 12, " s", summary(cold))
        few = self.bnaudit.audit("--suite", "default", "--jobs", "3")
        yield changed("`--jobs 3` with warm caches", few, cold)

    def gate(self) -> Iterator[Row]:
        if len(self.cudnns) < 2:
            raise BnauditError("a gate needs --cudnn and --other-cudnn")
        config = str(self.scratch / "job.toml")
        job = [*self.python("scripts/train.py"), "resnet50", "--channels-last"]
        self.bnaudit.output("capture", "--out", config, "--steps", "2", "--", *job)
        for scope, target in ("used", 20), ("all", 100):
            self.empty_caches()
            flags = ["--config", config, "--python", sys.executable, "--device", self.device]
            gate = self.bnaudit.gate(*self.cudnns, *flags, "--scope", scope)
            what = f"a gate on a captured ResNet-50, `--scope {scope}`"
            yield at_most(what, gate.seconds, target, " s", f"the new side has {summary(gate)}")

    def layer(self, batch: int, seeds: int, *flags: str) -> Audit:
        """An audit of one layer: three cases for each seed."""
        # The host is far slower than a GPU.
        channels, side = (8, 14) if self.device == "host" else (64, 56)
        block = {
            "shapes": [[batch, channels, side, side]],
            "filter": [channels, channels, 3, 3],
            "padding": [1, 1],
            "dtypes": ["f32"],
            "layouts": ["nchw"],
            "inputs": ["normal"],
            "seeds": list(range(1, seeds + 1)),
        }
        return self.bnaudit.audit_config(
            {"knobs": "default", "repeats": 2, "conv": [block]}, *flags
        )

    def scaling(self) -> Iterator[Row]:
        base, longer, wider = self.layer(8, 3), self.layer(8, 30), self.layer(80, 3)
        for what, audit in ("cases", longer), ("batch", wider):
            detail = f"{audit.seconds:.1f} s against {base.seconds:.1f} s"
            yield at_most(
                f"ten times the {what}, time", audit.seconds / base.seconds, 11, "x", detail
            )
        beyond = longer.peak - RESULT_BYTES * (longer.results - base.results)
        detail = f"{longer.peak // MIB} MiB against {base.peak // MIB} MiB; 10% is left for noise"
        what = "ten times the cases, peak memory beyond the results"
        yield at_most(what, beyond / base.peak, 1.1, "x", detail)

    def memory(self) -> Iterator[Row]:
        audit = self.layer(128, 2, "--memory", f"{self.memory_mib}MiB")
        yield at_most(
            "peak memory with `--memory`", audit.peak / MIB, self.memory_mib, " MiB", summary(audit)
        )
