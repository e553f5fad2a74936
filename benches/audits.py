"""The rows that time whole audits and gates on a GPU."""

import json
import os
import sys
import tempfile
import time
from collections.abc import Iterator
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from program import Audit, Bnaudit, BnauditError, watch
from table import MIB, Row, at_most

ROOT = Path(__file__).resolve().parents[1]
BUNDLE = ROOT / "tests/data/golden/softmax-plain-last.safetensors"
# Drawn blindly and once, so that this row stays the same when the search changes.
CONVOLUTIONS = ROOT / "benches/convolutions.txt"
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
        return not one.get("outputs") or not other.get("outputs")
    return any(one.get(key) != other.get(key) for key in ("verdict", "outputs"))


def changed(what: str, audit: Audit, against: Audit) -> Row:
    keys = audit.by_key.keys() | against.by_key.keys()
    unlike = [k for k in keys if differs(audit.by_key.get(k, {}), against.by_key.get(k, {}))]
    detail = f"of {len(keys)} results" + "".join(f"; {m} on {c}" for c, m in sorted(unlike)[:3])
    outcome = "missed" if unlike else "met"
    return Row(f"verdicts or errors changed by {what}", str(len(unlike)), "none", outcome, detail)


def against_release(what: str, own: Audit, released: Audit, target: float) -> Row:
    gaps = "" if released.is_complete else ", and incomplete"
    detail = f"the release {released.seconds:.1f} s for {released.results} results{gaps}"
    return at_most(what, own.seconds / released.seconds, target, "x", f"{detail}; {summary(own)}")


def tenfold(what: str, few: Audit, many: Audit) -> Row:
    detail = f"{many.seconds:.1f} s against {few.seconds:.1f} s"
    return at_most(f"ten times the {what}, time", many.seconds / few.seconds, 11, "x", detail)


@dataclass(frozen=True)
class Audits:
    bnaudit: Bnaudit
    device: str
    # PyTorch's own cuDNN, and another.
    cudnns: list[str]
    memory_mib: int
    scratch: Path
    # A build of an earlier release, for the rows that compare with one.
    released: Bnaudit | None = None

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
        what, detail = "`resnet50 --scope default`", f"the script {script:.1f} s"
        against = f"{what}, time against the GPU script"
        yield at_most(against, picks.seconds / script, 1, "x", f"{detail}; {summary(picks)}")
        stored = self.scratch / "baseline.json"
        stored.write_text(picks.report)
        self.empty_caches()
        again = self.bnaudit.gate(str(stored), self.side(0), "--allow-unchanged")
        against = "the same, gated against a baseline with the same bits"
        yield at_most(against, again.seconds / script, 0.7, "x", summary(again))
        yield changed("the baseline's measurements", again, picks)

    def side(self, number: int) -> str:
        if number >= len(self.cudnns):
            raise BnauditError("a gate needs --cudnn and --other-cudnn")
        return self.cudnns[number]

    def earlier(self) -> Bnaudit:
        if self.released is None:
            raise BnauditError("this row needs --released")
        return self.released

    def engines(self) -> Iterator[Row]:
        settings, cases = self.scratch / "settings.json", CONVOLUTIONS.read_text().split()
        settings.write_text(json.dumps({"knobs": "default", "repeats": 2, "timeout": 20}))
        flags = ["--config", str(settings), "--modes", "cudnn/engine-*", "--device", self.device]
        flags += [f"--case={case}" for case in cases]
        gates = []
        for program in self.earlier(), self.bnaudit:
            self.empty_caches()
            gates.append(program.gate(self.side(1), self.side(0), *flags))
        what = f"a gate of every engine on {len(cases)} drawn cases, time against the release"
        yield against_release(what, gates[1], gates[0], 0.5)

    def captured(self, job: list[str]) -> tuple[list[str], float]:
        """The flags that audit the release's capture of a job, and the seconds that this took."""
        config, start = str(self.scratch / "job.toml"), time.perf_counter()
        self.earlier().output("capture", "--out", config, "--steps", "3", "--", *job)
        flags = ["--config", config, "--python", sys.executable, "--scope", "used"]
        return flags, time.perf_counter() - start

    def llm(self) -> Iterator[Row]:
        job, sides = self.python("examples/jobs/llm.py"), (self.side(0), self.side(1))
        self.empty_caches()
        # The old side of a gate on a capture must be the cuDNN that it was captured on.
        before = self.earlier().gate(*sides, *self.captured(job)[0])
        self.empty_caches()
        gate = self.bnaudit.gate(sides[1], sides[0], "--memory", "24GiB", "--", *job)
        what = "the gate on a Llama fine-tune, time against the release on its capture"
        yield against_release(what, gate, before, 0.5)
        yield at_most("its peak memory, with the job's", gate.peak / MIB / 1024, 24, " GiB", "")

    def inception(self) -> Iterator[Row]:
        job = self.python("examples/jobs/inception.py")
        self.empty_caches()
        flags, capturing = self.captured(job)
        audit = self.earlier().audit(*flags)
        before = replace(audit, seconds=capturing + audit.seconds)
        self.empty_caches()
        run = self.bnaudit.watched("run", "--out", "--", *job)
        what = "`run` on InceptionV3, time against the release's `capture` and `run`"
        yield against_release(what, run, before, 1)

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
        self.empty_caches()
        return self.bnaudit.audit_config(
            {"knobs": "default", "repeats": 2, "conv": [block]}, *flags
        )

    def scaling(self) -> Iterator[Row]:
        base, longer, wider = self.layer(8, 3), self.layer(8, 30), self.layer(80, 3)
        yield tenfold("cases", base, longer)
        yield tenfold("batch", base, wider)
        beyond = longer.peak - RESULT_BYTES * (longer.results - base.results)
        detail = f"{longer.peak // MIB} MiB against {base.peak // MIB} MiB; 10% is left for noise"
        what = "ten times the cases, peak memory beyond the results"
        yield at_most(what, beyond / base.peak, 1.1, "x", detail)

    def search(self) -> Iterator[Row]:
        counts = (10, 100) if self.device == "host" else (300, 3000)
        audits = (self.cold("--ops", "softmax", "--search", str(count)) for count in counts)
        yield tenfold("drawn cases", *audits)

    def steps(self) -> Iterator[Row]:
        job = self.python("examples/impact/train.py")

        def run(steps: int) -> Audit:
            self.empty_caches()
            return self.bnaudit.watched("run", "--out", "--steps", str(steps), "--", *job)

        # The first run may have to compile PyTorch's source.
        run(1)
        yield tenfold("steps of a job", run(3), run(30))

    def bundles(self) -> Iterator[Row]:
        def check(count: int) -> Audit:
            folder = Path(tempfile.mkdtemp(dir=self.scratch))
            for number in range(count):
                (folder / f"{number}.safetensors").symlink_to(BUNDLE)
            return self.bnaudit.watched("check", "--out", str(folder))

        yield tenfold("bundles", check(1500), check(15000))

    def memory(self) -> Iterator[Row]:
        audit = self.layer(128, 2, "--memory", f"{self.memory_mib}MiB")
        yield at_most(
            "peak memory with `--memory`", audit.peak / MIB, self.memory_mib, " MiB", summary(audit)
        )
