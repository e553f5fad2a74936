"""Checks `bnaudit capture` on a GPU, on unchanged training scripts. It needs torchvision.

    python scripts/check_capture.py BNAUDIT counts|audits|CHECK...

`counts` are the checks of what is recorded, and `audits` those of what is then found. Each
prints what it measured, and the exit code is 1 if any fails.
"""

from __future__ import annotations

import json
import os
import shlex
import subprocess
import sys
import tempfile
import time
import traceback
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

ROOT = Path(__file__).resolve().parents[1]
MOST_ADDED_SECONDS, MOST_ADDED_MIB = 10, 1024
JOBS = {
    "resnet50": "scripts/train.py resnet50 --channels-last",
    "convnext": "scripts/train.py convnext_tiny --channels-last",
    "decoder": "scripts/train.py decoder",
    "every-op": "tests/jobs/awkward.py bf16",
}


@dataclass
class Ran:
    output: str
    seconds: float

    def says(self, text: str) -> bool:
        """Whether the output holds the text, wherever its lines wrap."""
        return text in " ".join(self.output.split())

    def digest(self) -> list[str]:
        """The words of the job's last line."""
        return next(line for line in self.output.splitlines() if line.startswith("digest")).split()


class Check:
    def __init__(self, name: str, folder: Path) -> None:
        self.name, self.folder = name, folder / name
        self.folder.mkdir()

    def say(self, text: str) -> None:
        print(f"{self.name}: {text}", flush=True)

    def run(self, command: str, codes: tuple[int, ...] = (0,), shown: bool = False) -> Ran:
        """Each command compiles from scratch, so that none gains from another's work."""
        programs = {"bnaudit": str(Path(sys.argv[1]).resolve()), "python": sys.executable}
        words = [
            str(ROOT / w) if w.endswith(".py") else programs.get(w, w) for w in shlex.split(command)
        ]
        cache = {"TORCHINDUCTOR_CACHE_DIR": tempfile.mkdtemp(dir=self.folder)}
        settings = {"TORCHINDUCTOR_COMPILE_THREADS": "4"}
        start = time.monotonic()
        done = subprocess.run(
            words,
            cwd=self.folder,
            env=os.environ | cache | settings,
            capture_output=True,
            text=True,
        )
        assert done.returncode in codes, f"{command}\n{done.stdout[-3000:]}\n{done.stderr[-3000:]}"
        if shown:
            self.say(f"\n$ {command}\n{done.stdout}")
        return Ran(done.stdout, time.monotonic() - start)

    def together(self, *commands: str) -> list[Ran]:
        with ThreadPoolExecutor(len(commands)) as pool:
            return list(pool.map(self.run, commands))

    def load(self, name: str) -> Any:
        return json.loads((self.folder / name).read_text())


def counts(job: str, flag: str, check: Check) -> None:
    """Fused kernels hide a compiled job's calls from the profiler, so it counts the eager job's."""
    plain, profiled, captured = check.together(
        f"python {job} {flag}",
        f"python scripts/count_calls.py {job}",
        f"bnaudit capture --out job.json -- python {job} {flag}",
    )
    config, expected = check.load("job.json"), json.loads(profiled.output.splitlines()[-1])
    is_same = plain.digest()[1] == captured.digest()[1]
    check.say(
        f"captured {config['job']['calls']}, profiled {expected}; same bits: {is_same}; "
        f"{plain.seconds:.1f} s plain, {captured.seconds:.1f} s captured"
    )
    modes = {mode for op in expected for block in config[op] for mode in block.get("used", [])}
    assert config["job"]["calls"] == expected and ("torch/compile" in modes) == ("compile" in flag)
    # Autotuning is a draw, so not even two plain runs agree.
    assert is_same or "autotune" in flag, "the recorded job has other bits"
    assert captured.seconds - plain.seconds < MOST_ADDED_SECONDS


def tensors(check: Check) -> None:
    job = f"python {JOBS['resnet50']} --steps 1"
    plain, saved = check.together(job, f"bnaudit capture --out job.json --tensors step -- {job}")
    added = int(saved.digest()[2]) - int(plain.digest()[2])
    check.say(f"{saved.output.splitlines()[-1]}; {added} MiB more memory; {saved.seconds:.1f} s")
    assert added < MOST_ADDED_MIB and plain.digest()[1] == saved.digest()[1]
    assert check.run("bnaudit check step", (0, 1), shown=True).says("108 of 108 calls audited")


def every_op_audited(check: Check) -> None:
    check.run(
        f"bnaudit capture --out job.toml --steps 2 --tensors step -- python {JOBS['every-op']}"
    )
    checked = check.run("bnaudit check step --fail-on destroying", shown=True)
    ran = check.run(
        "bnaudit run --config job.toml --fail-scope used --fail-on never --jobs 2", shown=True
    )
    # Each of two steps has seven products with two gradients, and nine other backward passes.
    assert checked.says("15 of 15 calls audited") and ran.says("46 of 46 backward passes")


def batchnorm_findings(check: Check, flag: str, modes: str) -> tuple[set[str], str]:
    """The flagged batchnorm layers of ResNet-18 at its own scales, and the summary."""
    check.run(
        f"bnaudit capture --out job.toml --steps 2 -- python scripts/train.py resnet18{flag}",
        shown=not flag,
    )
    audit = f"bnaudit run --config job.toml --fail-scope used{modes} --out report.json"
    summary = " ".join(check.run(audit, (0, 1), shown=True).output.split())
    own = (
        r
        for r in check.load("report.json")["results"]
        if r.get("used") and "job-scale" in r["case"]
    )
    flagged = (r["name"] for r in own if r["op"] == "batchnorm" and r["verdict"] != "ok")
    return {layer for names in flagged for layer in names.split(", ")}, summary


def finding(check: Check) -> None:
    """In NCHW every layer's dbeta is a rounding or two off, which is seen and is no alarm."""
    layers, summary = batchnorm_findings(check, "", "")
    in_full = " ".join(check.run("bnaudit report report.json --verbose").output.split())
    minor = in_full.partition("Findings of minor size")[2]
    findings = minor.count("torch/eager, batchnorm backward")
    check.say(f"{len(layers)} batchnorm layers flagged; minor findings for them: {findings}")
    assert (len(layers), findings) == (20, 1) and "model.to(memory_format=" in minor, in_full
    assert "Minor" in summary and "at your scales" not in summary


def remedy(check: Check) -> None:
    layers, summary = batchnorm_findings(check, " --channels-last", " --modes torch/eager --jobs 4")
    check.say(f"{len(layers)} batchnorm layers flagged in channels-last")
    assert not layers and "batchnorm 40 of 40" in summary


def tuner(check: Check) -> None:
    """With its picks struck from the config, each must still count as used."""
    job = "python scripts/train.py resnet18 --channels-last --autotune"
    check.run(f"bnaudit capture --out job.json --steps 2 -- {job}")
    logged = [b for b in check.load("job.json")["conv"] if b.get("autotuned") and "inputs" not in b]
    picks = [block.pop("used") for block in logged]
    for number, block in enumerate(logged):
        block.update(name=str(number), inputs=["normal"], modes=["cudnn/engine-*"])
    (check.folder / "tuned.json").write_text(json.dumps({"conv": logged, "repeats": 1}))
    sides = f"--old {os.environ['OLD_CUDNN']} --new {os.environ['CUDNN_PATH']}"
    saves = "--save-old old.json --save-new new.json"
    check.run(
        f"bnaudit gate {sides} --config tuned.json --fail-scope used --jobs 4 {saves}",
        (0, 1),
        shown=True,
    )
    old, new = (
        {(r["name"], r["mode"]) for r in check.load(side)["results"] if r.get("used")}
        for side in ("old.json", "new.json")
    )
    missed = [pick for n, own in enumerate(picks) for pick in own if (str(n), pick) not in new]
    check.say(f"{len(picks)} tuned cases; {len(old)} and {len(new)} used modes; missed {missed}")
    assert picks and not missed and len(old) > 2 * len(picks)


def compiled_audited(check: Check) -> None:
    job = "python scripts/train.py decoder --compile"
    check.run(f"bnaudit capture --out job.toml --steps 1 -- {job}")
    audit = "bnaudit run --config job.toml --fail-scope used --fail-on never --jobs 4"
    assert check.run(audit, shown=True).says("45 of 45 calls audited")


Checks = dict[str, Callable[[Check], None]]
# The longest first, so that none is left to run alone at the end.
COUNTS: Checks = {
    **{
        f"{name}-compiled": partial(counts, job, "compile" if name == "every-op" else "--compile")
        for name, job in JOBS.items()
    },
    "resnet50-autotuned": partial(counts, JOBS["resnet50"], "--autotune"),
    **{name: partial(counts, job, "") for name, job in JOBS.items()},
}
AUDITS: Checks = {
    check.__name__.replace("_", "-"): check
    for check in (finding, remedy, tuner, compiled_audited, tensors, every_op_audited)
}
CHECKS = COUNTS | AUDITS


def passes(folder: Path, name: str) -> bool:
    check = Check(name, folder)
    try:
        CHECKS[name](check)
    except Exception:
        check.say(f"FAILED\n{traceback.format_exc()}")
        return False
    check.say("passed")
    return True


def main() -> None:
    groups = {"counts": list(COUNTS), "audits": list(AUDITS)}
    names = [name for word in sys.argv[2:] for name in groups.get(word, [word])]
    # More at once would crowd the cores, and spoil the times that the counts take.
    at_once = 4 if COUNTS.keys() & names else len(AUDITS)
    with tempfile.TemporaryDirectory() as folder, ThreadPoolExecutor(at_once) as pool:
        outcomes = list(pool.map(partial(passes, Path(folder)), names))
    sys.exit(not all(outcomes))


if __name__ == "__main__":
    main()
