"""Times bnaudit, beside PyTorch where a user could take that instead, and prints a table.

    cargo build --release
    python benches/speed.py --rows cpu           # needs no GPU
    python benches/speed.py --cudnn PYTORCHS --other-cudnn ANOTHER --out speed.md

The targets are for an H100 or H200 host with 16 cores. Exit code 3 means that a row could not be
measured. A missed target is only reported.
"""

import argparse
import os
import platform
import sys
import tempfile
from dataclasses import replace
from pathlib import Path

import torch
from audits import Audits
from program import Bnaudit, BnauditError
from references import References
from table import Row, system_fact

CPU = ["conv", "peak", "matmul", "batchnorm", "attention", "host", "judge"]
GPU = ["resnet50", "engines", "llm", "inception", "scaling", "search", "steps", "bundles", "memory"]
ROWS = {"all": CPU + GPU, "cpu": CPU, "gpu": GPU} | {name: [name] for name in CPU + GPU}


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
    add("--cudnn", help="passed on to bnaudit run, and one side of a gate: PyTorch's own")
    add("--other-cudnn", help="the other side of a gate")
    add("--released", type=Path, help="a build of an earlier release, to compare gates with")
    add("--repeats", type=positive, default=7, help="timed runs behind a median (default: 7)")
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
    scratch, cudnns = (
        tempfile.TemporaryDirectory(),
        filter(None, [options.cudnn, options.other_cudnn]),
    )
    released = options.released and replace(
        bnaudit, binary=options.released.resolve(), may_be_incomplete=True
    )
    folder = Path(scratch.name)
    audits = Audits(bnaudit, options.device, list(cudnns), options.memory, folder, released)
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
    for name in dict.fromkeys(row for group in options.rows for row in ROWS[group]):
        try:
            for row in getattr(audits if name in GPU else References(bnaudit), name)():
                emit(row)
        except BnauditError as error:
            emit(Row(name, "", "", "not measured", " ".join(str(error).split())))
            code = 3
    scratch.cleanup()
    return code


if __name__ == "__main__":
    sys.exit(main())
