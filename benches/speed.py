"""Runs bnaudit beside the PyTorch script that a user would write instead, and prints a table.

    cargo build --release
    python benches/speed.py --rows cpu           # needs no GPU
    python benches/speed.py --out speed.md

The targets are for an H100 or H200 host with 16 cores. Exit code 3 means that a row could not be
measured. A missed target is only reported.
"""

import argparse
import os
import platform
import statistics
import sys
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

import baseline
import torch
from program import Audit, Bnaudit, BnauditError, watch

DENSE = "op=conv,shape=32x64x56x56,filter=64x64x3x3,padding=1"
# A name, the problem, and the target as a multiple of PyTorch's speed.
CONVOLUTIONS = [
    ("3x3", DENSE, 3),
    ("1x1", "op=conv,shape=32x1024x14x14,filter=256x1024x1x1", 1),
    ("grouped", "op=conv,shape=32x256x56x56,filter=256x8x3x3,padding=1,groups=32", 8),
    ("depthwise", "op=conv,shape=32x144x56x56,filter=144x1x3x3,padding=1,groups=144", 8),
    ("3-D", "op=conv,shape=4x64x8x28x28,filter=64x64x3x3x3,padding=1", 3),
]
ACTIVATION = "32x64x56x56"
MIB = 1 << 20
# What a result may take in memory, until the report is written.
RESULT_BYTES = 8 << 10


@dataclass(frozen=True)
class Row:
    what: str
    measured: str
    target: str
    outcome: str
    detail: str

    def __str__(self) -> str:
        return f"| {self.what} | {self.measured} | {self.target} | {self.outcome} | {self.detail} |"


def at_least(what: str, value: float, target: float, unit: str, detail: str) -> Row:
    outcome = "met" if value >= target else f"missed by {1 - value / target:.0%}"
    return Row(what, f"{value:.2f}{unit}", f"at least {target:g}{unit}", outcome, detail)


def at_most(what: str, value: float, target: float, unit: str, detail: str) -> Row:
    outcome = "met" if value <= target else f"missed by {value / target - 1:.0%}"
    return Row(what, f"{value:.2f}{unit}", f"at most {target:g}{unit}", outcome, detail)


def beside(ours: float, theirs: float) -> str:
    return f"bnaudit {ours * 1e3:.1f} ms, PyTorch {theirs * 1e3:.1f} ms"


def in_turns(*figures: Callable[[], float]) -> list[float]:
    """The median of each over three rounds, since a shared host's speed drifts within seconds."""
    rounds = [[figure() for figure in figures] for _ in range(3)]
    return [statistics.median(values) for values in zip(*rounds, strict=True)]


def summary(audit: Audit) -> str:
    phases = ", ".join(f"{name} {seconds:.1f} s" for name, seconds in audit.phases.items())
    return f"{audit.results} results, peak {audit.peak // MIB} MiB; {phases}; {audit.environment}"


def system_fact(file: str, key: str) -> str:
    """A line of /proc/cpuinfo or /proc/meminfo."""
    lines = Path("/proc", file).read_text().splitlines()
    return next((line.split(":")[1].strip() for line in lines if line.startswith(key)), "unknown")


@dataclass(frozen=True)
class Bench:
    bnaudit: Bnaudit
    device: str
    script_stride: int
    memory_mib: int

    def passes(self, phase: str, problem: str) -> float:
        return self.bnaudit.measure(phase, *(f"{problem},pass={p}" for p in baseline.PASSES))

    def conv(self) -> Iterator[Row]:
        for name, problem, target in CONVOLUTIONS:
            ours, budgeted = in_turns(
                partial(self.passes, "values", problem), partial(self.passes, "reference", problem)
            )
            theirs = baseline.conv_seconds(problem, min(self.bnaudit.repeats, 3))
            what = f"f64 convolution, {name}, speed against PyTorch"
            yield at_least(what, theirs / ours, target, "x", beside(ours, theirs))
            what, detail = f"{name} with budgets, time against without", f"{budgeted * 1e3:.1f} ms"
            yield at_most(what, budgeted / ours, 1.7, "x", detail)

    def peak(self) -> Iterator[Row]:
        # A 1x1 convolution is a matrix product, and may well beat PyTorch's.
        product = "op=conv,shape=1x1024x24576,filter=1024x1024x1"
        ours, dense, theirs = in_turns(
            lambda: baseline.Conv.parse(product).flop / self.bnaudit.measure("values", product),
            lambda: 3 * baseline.Conv.parse(DENSE).flop / self.passes("values", DENSE),
            lambda: max(baseline.matrix_product_rate(size, 3) for size in (2048, 4096)),
        )
        detail = (
            f"{dense / 1e9:.0f} GFLOP/s; matrix product: bnaudit {ours / 1e9:.0f}, "
            f"PyTorch {theirs / 1e9:.0f}"
        )
        what = "dense 3x3, share of the best matrix-product rate"
        yield at_least(what, 100 * dense / max(ours, theirs), 70, "%", detail)

    def batchnorm(self) -> Iterator[Row]:
        cases = [f"op=batchnorm,shape={ACTIVATION},pass={p}" for p in ("forward", "backward")]
        ours = self.bnaudit.measure("reference", *cases)
        theirs = baseline.batchnorm_seconds(baseline.sizes(ACTIVATION), self.bnaudit.repeats)
        what = "batchnorm with budgets, speed against PyTorch without"
        yield at_least(what, theirs / ours, 1, "x", beside(ours, theirs))

    def attention(self) -> Iterator[Row]:
        shape = "2x12x1024x64"
        cases = [f"op=attention,shape={shape},pass={p}" for p in ("forward", "backward")]
        ours, theirs = in_turns(
            partial(self.bnaudit.measure, "reference", *cases),
            partial(baseline.attention_seconds, baseline.sizes(shape), self.bnaudit.repeats),
        )
        what = f"attention {shape} with budgets, both passes"
        yield at_most(what, ours, 2, " s", f"{os.cpu_count()} cores")
        what = "the same, time against PyTorch without"
        yield at_most(what, ours / theirs, 3, "x", beside(ours, theirs))
        long = "op=attention,shape=1x1x16384x64,pass=backward,dtype=bf16,mask=window"
        command = [str(self.bnaudit.binary), "measure", "reference", "--repeats=1", long]
        seconds, peak, errors = watch(command)
        if errors:
            raise BnauditError(f"bnaudit measure: {errors}")
        what = "attention on 16,384 keys with a window mask, peak memory"
        yield at_most(what, peak / MIB, 2048, " MiB", f"{seconds:.1f} s")

    def host(self) -> Iterator[Row]:
        problem = "op=conv,shape=1x64x56x56,filter=64x64x3x3,padding=1"
        cases = [f"--case={problem},pass={p}" for p in baseline.PASSES]
        on_host = replace(self.bnaudit, flags=["--device", "host"])
        mode, reference = in_turns(
            lambda: on_host.audit(*cases).mode_seconds, partial(self.passes, "reference", problem)
        )
        detail = f"{mode * 1e3:.1f} ms against {reference * 1e3:.1f} ms"
        what = "a host convolution, time against its reference"
        yield at_most(what, mode / reference, 10, "x", detail)

    def judge(self) -> Iterator[Row]:
        ours = self.bnaudit.measure("judge", f"{DENSE},pass=forward")
        theirs = baseline.compare_seconds(baseline.sizes(ACTIVATION), self.bnaudit.repeats)
        what = "judging 6.4 million elements, speed against assert_close"
        yield at_least(what, theirs / ours, 10, "x", beside(ours, theirs))

    def resnet50(self) -> Iterator[Row]:
        available = int(system_fact("meminfo", "MemAvailable").split()[0]) << 10
        audit = self.bnaudit.audit("--suite", "resnet50")
        yield at_most("`resnet50`", audit.seconds, 120, " s", summary(audit))
        what, limit = "peak memory of `resnet50`, default limit", available // 2 // MIB
        yield at_most(what, audit.peak / MIB, limit, " MiB", "half of what was free")
        listed = self.bnaudit.output("run", "--suite", "resnet50", "--list", *self.bnaudit.flags)
        cases = [case for case in listed.split() if baseline.fields_of(case)["layout"] == "nchw"]
        sample = cases[:: self.script_stride]
        theirs = baseline.results_per_second(
            sample, "cpu" if self.device == "host" else self.device
        )
        ours = audit.results / audit.seconds
        detail = (
            f"bnaudit {ours:.1f} a second, the script {theirs:.1f} on {2 * len(sample)} of the "
            f"{2 * len(cases)} cases"
        )
        yield at_least(
            "`resnet50`, results a second against the script", ours / theirs, 5, "x", detail
        )

    def default(self) -> Iterator[Row]:
        audit = self.bnaudit.audit("--suite", "default")
        yield at_most("default suite", audit.seconds, 30, " s", summary(audit))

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


Measurement = Callable[[Bench], Iterator[Row]]
CPU: list[Measurement] = [
    Bench.conv,
    Bench.peak,
    Bench.batchnorm,
    Bench.attention,
    Bench.host,
    Bench.judge,
]
GPU: list[Measurement] = [Bench.resnet50, Bench.default, Bench.scaling, Bench.memory]
ROWS = {"all": CPU + GPU, "cpu": CPU, "gpu": GPU} | {row.__name__: [row] for row in CPU + GPU}


def positive(text: str) -> int:
    if int(text) < 1:
        raise argparse.ArgumentTypeError("use 1 or more")
    return int(text)


def arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    add = parser.add_argument
    binary = os.environ.get("BNAUDIT_BIN", Path(__file__).parents[1] / "target/release/bnaudit")
    add("--bnaudit", type=Path, default=binary, help="the binary (default: %(default)s)")
    add("--rows", nargs="+", choices=ROWS, default=["all"], help="what to measure (default: all)")
    add("--device", default="cuda", help="cuda, cuda:N or host (default: cuda)")
    add("--cudnn", help="passed on to bnaudit run")
    add("--repeats", type=positive, default=7, help="timed runs behind a median (default: 7)")
    add(
        "--script-stride",
        type=positive,
        default=5,
        metavar="N",
        help="time the script on every Nth case of resnet50 (default: 5)",
    )
    add(
        "--memory",
        type=positive,
        default=3072,
        metavar="MIB",
        help="the limit to test (default: 3072)",
    )
    add("--out", type=Path, help="also write the table to this Markdown file")
    options = parser.parse_args()
    if not options.bnaudit.is_file():
        parser.error(
            f"{options.bnaudit} is missing. Run `cargo build --release`, or give --bnaudit"
        )
    if options.out and not options.out.parent.is_dir():
        parser.error(f"the folder {options.out.parent} is missing. Create it, or change --out")
    return options


def main() -> int:
    options = arguments()
    flags = ["--device", options.device, *(["--cudnn", options.cudnn] if options.cudnn else [])]
    bnaudit = Bnaudit(options.bnaudit.resolve(), flags, options.repeats)
    bench = Bench(bnaudit, options.device, options.script_stride, options.memory)
    # Both sides get every core that this process may use.
    threads = len(os.sched_getaffinity(0))
    torch.set_num_threads(threads)
    os.environ["RAYON_NUM_THREADS"] = str(threads)
    lines: list[str] = []

    def emit(line: object) -> None:
        lines.append(f"{line}\n")
        print(line, flush=True)
        if options.out:
            options.out.write_text("".join(lines))

    processor = f"{system_fact('cpuinfo', 'model name')} ({platform.machine()}), {threads} threads"
    emit(f"{bnaudit.output('--version').strip()}, PyTorch {torch.__version__}, {processor}\n")
    emit("| What | Measured | Target | Outcome | Detail |\n|---|---|---|---|---|")
    code = 0
    for measurement in dict.fromkeys(row for name in options.rows for row in ROWS[name]):
        try:
            for row in measurement(bench):
                emit(row)
        except BnauditError as error:
            emit(Row(measurement.__name__, "", "", "not measured", " ".join(str(error).split())))
            code = 3
    return code


if __name__ == "__main__":
    sys.exit(main())
