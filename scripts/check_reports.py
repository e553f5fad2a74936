"""Checks that the reports from a GPU hold what the manual says of them.

    python scripts/check_reports.py FOLDER STEP

FOLDER holds the full results of that step of scripts/gpu.sh, which runs this after each.
It prints each claim that does not hold, and exits 1 if there is one.
"""

from __future__ import annotations

import gzip
import json
import struct
import sys
from collections import defaultdict
from collections.abc import Callable, Iterator
from fnmatch import fnmatchcase
from pathlib import Path
from typing import Any

Result = dict[str, Any]
Problems = Iterator[str]


class MissingEvidence(Exception):
    """A report is incomplete, or lacks the results that a claim is about."""


def read(folder: Path, name: str) -> dict[str, Any]:
    document: dict[str, Any] = json.loads(
        gzip.decompress((folder / f"{name}.json.gz").read_bytes())
    )
    if not document["complete"]:
        raise MissingEvidence(f"{name} is incomplete")
    return document


class Report:
    def __init__(self, folder: Path, name: str) -> None:
        document = read(folder, name)
        if document["environment"]["device"] != "cuda":
            raise MissingEvidence(f"{name} did not run on a GPU")
        self.results: list[Result] = [
            result
            for result in document["results"]
            if not result["control"] and result["verdict"] not in ("unsupported", "skipped")
        ]

    def select(self, mode: str, words: str = "") -> list[Result]:
        """The results of the modes that match, on the cases whose id holds every word."""
        found = [
            result
            for result in self.results
            if fnmatchcase(result["mode"], mode)
            and all(word in result["case"] for word in words.split())
        ]
        if not found:
            raise MissingEvidence(f"{mode} has no result on `{words}`")
        return found

    def not_ok(self, mode: str) -> list[Result]:
        return [result for result in self.select(mode) if result["verdict"] != "ok"]

    def expect(self, mode: str, words: str, *verdicts: str) -> Problems:
        for result in self.select(mode, words):
            if result["verdict"] not in verdicts:
                yield f"{describe(result)}, not {' or '.join(verdicts)}"


def describe(result: Result) -> str:
    return f"{result['mode']} on {result['case']} is {result['verdict']}"


def fields(result: Result) -> dict[str, str]:
    return dict(pair.split("=", 1) for pair in result["case"].split(","))


def first_error(result: Result) -> float:
    return float(result["outputs"][0]["relative_error"]) if result["outputs"] else float("nan")


def default(folder: Path) -> Problems:
    report = Report(folder, "default")
    for mode, words in [
        ("cudnn/persistent", "32x64x56x56 backward dtype=f32 tiny-gradients"),
        ("cudnn/fast", "forward shifted-logits"),
        ("cudnn/algo-0", "bf16 all-positive"),
        ("cudnn/null-statistics", ""),
        ("cudnn/running-statistics", ""),
        ("custom/sync-sums", "large-mean"),
    ]:
        yield from report.expect(mode, words, "destroying")
    for mode in ["custom/sync-welford", "cudnn/spatial*", "cudnn/accurate", "cudnn/dropout"]:
        yield from report.expect(mode, "", "ok")
    yield from report.expect("cudnn/winograd-nonfused+fma", "x5x5", "degraded", "destroying")
    warm, scoped = Report(folder, "warm"), Report(folder, "scoped")
    yield from changed("warm caches and --jobs 3", warm, report)
    if len(warm.results) != len(report.results):
        yield f"{len(warm.results)} results with warm caches, and {len(report.results)} without"
    yield from changed("--scope default", scoped, report)


def changed(cause: str, report: Report, against: Report) -> Problems:
    """A mode whose repeats differ has no one error, but it must have run on both sides."""
    others = {(result["case"], result["mode"]): result for result in against.results}
    for result in report.results:
        other = others.get((result["case"], result["mode"]), {})
        varies = False in (result.get("deterministic"), other.get("deterministic"))
        if not other or (not varies and result["outputs"] != other["outputs"]):
            yield f"{describe(result)}, and has other errors with {cause}"


def engines(folder: Path) -> Problems:
    report = Report(folder, "engines")
    for mode, words, least, most in [
        ("cudnn/algo-0", "all-positive dtype=bf16", 0.6, 0.8),
        ("cudnn/engine-20", "all-positive dtype=bf16", 0.6, 0.8),
        ("cudnn/engine-20", "all-positive dtype=f16", 0.07, 0.09),
        ("cudnn/engine-22", "all-positive", 5e-3, 1.1e-2),
        ("cudnn/winograd-nonfused+fma", "x5x5", 6e-4, 2e-3),
        ("cudnn/engine-6", "x5x5 forward", 6e-4, 2e-3),
        ("cudnn/engine-7", "x5x5 backward-data", 6e-4, 2e-3),
        ("cudnn/engine-17", "x5x5 backward-filter", 6e-4, 2e-3),
        ("cudnn/winograd-nonfused+half", "x3x3", 2e-2, 4e-2),
        ("cudnn/algo-1", "x5x5 backward-filter", 2e-4, 4e-4),
    ]:
        for result in report.select(mode, words):
            if not least <= first_error(result) < most:
                yield f"{describe(result)} at {first_error(result)}, not {least} to {most}"
    yield from report.expect("cudnn/algo-1", "x5x5 backward-filter", "ok")
    yield from report.expect("cudnn/fft+fma", "spike", "degraded")

    by_case: dict[str, set[str]] = defaultdict(set)
    for result in report.select("cudnn/engine-*"):
        by_case[result["case"]].add(result["mode"].split("+")[0])
    for case, ran in by_case.items():
        if len(ran) < 20:
            yield f"only {len(ran)} engines ran on {case}"


def custom(folder: Path) -> Problems:
    for name in ["custom", "custom-speed"]:
        yield from Report(folder, name).expect("custom/*", "", "ok")


def sanitizers(folder: Path) -> Problems:
    log = (folder / "sanitizers.txt").read_text()
    for line, times in [("ERROR SUMMARY: 0 errors", 1), ("SUMMARY: 0 hazards", 1), ("PASSED", 2)]:
        if log.count(line) < times:
            yield f"sanitizers.txt lacks `{line}`"


def is_rounded_probability(result: Result) -> bool:
    """cuDNN takes p as f32, and in f64 its whole error is what that does to 1 / (1 - p)."""
    case = fields(result)
    p = float(case["p"])
    (rounded,) = struct.unpack("f", struct.pack("f", p))
    explained: float = abs((1 - p) / (1 - rounded) - 1)
    return case["dtype"] == "f64" and abs(first_error(result) - explained) < 1e-3 * explained


def full(folder: Path) -> Problems:
    report = Report(folder, "full")
    for mode in ["cudnn/spatial*", "cudnn/accurate", "cudnn/log"]:
        yield from report.expect(mode, "", "ok")
    yield from (describe(r) for r in report.not_ok("custom/*") if r["mode"] != "custom/sync-sums")
    yield from (
        describe(r) for r in report.not_ok("cudnn/dropout") if not is_rounded_probability(r)
    )
    for mode in ["cudnn/engine-1", "cudnn/engine-20"]:
        yield from report.expect(mode, "padding_end=3 backward-filter", "destroying")
    yield from report.expect("cudnn/engine-0", "padding_end=3 backward-filter", "ok")


def real(folder: Path) -> Problems:
    report = Report(folder, "real-tensors")
    yield from report.expect("cudnn/spatial*", "", "ok")
    if not report.not_ok("cudnn/persistent"):
        yield "no layer sets off cudnn/persistent"


def gate(folder: Path) -> Problems:
    yield from one_screen((folder / "gate.txt").read_text())
    changes = read(folder, "gate")["changes"]
    failing = [change for change in changes if change["fails"]]
    if not any(c["mode"] == "torch/eager" and "dq" in c["detail"] for c in failing):
        yield "the gate does not fail on attention's dq under torch/eager"
    found = [c for c in failing if c["case"].startswith("op=conv") and "/engine-" in c["mode"]]
    if not found:
        yield "the gate's search finds no convolution engine that got worse"
    for change in failing:
        if change not in found and not change["case"].startswith("op=attention"):
            yield f"the gate also fails on {change['mode']} on {change['case']}"
    slower = {change["mode"] for change in changes if change["kind"] == "slower"}
    if slower != {f"cudnn/engine-{number}" for number in (35, 58, 62, 68)}:
        yield f"the gate finds these markedly slower: {', '.join(sorted(slower))}"


def one_screen(text: str) -> Problems:
    """Commands aside, a summary has at most 30 lines of 100 columns."""
    lines = text.strip().splitlines()[1:]
    if len(lines) > 30:
        yield f"a summary has {len(lines)} lines"
    wide = (line for line in lines if len(line) > 100 and not line.lstrip().startswith("$ "))
    yield from (f"a summary is too wide: {line}" for line in wide)


def pytorch(folder: Path) -> Problems:
    report = Report(folder, "pytorch")
    for result in report.select("torch/eager", "op=batchnorm,shape=32x64x56x56 dtype=bf16"):
        flagged = {output["name"] for output in result["outputs"] if output["verdict"] != "ok"}
        if flagged != ({"dgamma", "dbeta"} if "nchw" in result["case"] else set()):
            yield f"{describe(result)}, in {sorted(flagged)}"
    yield from report.expect("torch/native", "shape=256x3x64x64", "destroying")
    yield from report.expect("torch/sdpa-math", "", "ok")
    yield from (describe(r) for r in report.not_ok("torch/sdpa-flash") if not is_scaled_mask(r))


def is_scaled_mask(result: Result) -> bool:
    """Flash attention masks with -Inf before it scales, so a scale of 0 or less gives NaN."""
    has_nan = any(output["nan_count"] for output in result["outputs"])
    return has_nan and float(fields(result).get("scale", 1)) <= 0


def models(folder: Path) -> Problems:
    for name in ["resnet50", "resnext101", "r2plus1d", "gpt2", "vit", "convnext"]:
        results = Report(folder, name).select("*")
        yield from (describe(result) for result in results if result["verdict"] == "crashed")


def impact(folder: Path) -> Problems:
    # The least and the most of the baseline's accuracy that the persistent mode loses.
    losses = {"ordinary": None, "small": (0.01, 0.5), "tiny": (0.75, 1.0)}
    for scale, expected in losses.items():
        document = json.loads((folder / f"impact-{scale}.json").read_text())
        if not document["complete"] or "cuDNN" not in document["software"][0]:
            raise MissingEvidence(f"impact-{scale} is incomplete, or did not run on a GPU")
        exact, spatial, persistent = document["arms"]
        for arm in [spatial] if expected else [spatial, persistent]:
            if arm["conclusion"] != "no-loss-shown":
                yield f"{arm['mode']} is `{arm['conclusion']}` at {scale} gradients"
        share = -float(persistent["difference"]) / exact["mean"]
        if expected and not (
            persistent["conclusion"] == "loss" and expected[0] < share < expected[1]
        ):
            yield f"at {scale} gradients: `{persistent['conclusion']}`, with {share:.1%} lost"


def complete(*names: str) -> Callable[[Path], Problems]:
    """The check of a step that promises only complete reports from a GPU."""

    def check(folder: Path) -> Problems:
        return (f"{name} has no result" for name in names if not Report(folder, name).results)

    return check


CHECKS: dict[str, Callable[[Path], Problems]] = {
    "default": default,
    "engines": engines,
    "custom": custom,
    "gate": gate,
    "pytorch": pytorch,
    "impact": impact,
    "picks": complete("resnet50"),
    "models": models,
    "incidents_pytorch": complete("incidents-pytorch"),
    "incidents": complete("incidents"),
    "full": full,
    "real": real,
    "sanitizers": sanitizers,
}


def main() -> int:
    if len(sys.argv) != 3:
        print(__doc__, file=sys.stderr)
        return 2
    folder, step = Path(sys.argv[1]), sys.argv[2]
    try:
        problems = list(CHECKS[step](folder)) if step in CHECKS else []
    except (MissingEvidence, OSError) as error:
        problems = [str(error)]
    for problem in problems:
        print(f"{step}: {problem}")
    return int(bool(problems))


if __name__ == "__main__":
    sys.exit(main())
