"""The fastest check that a user would write instead of an audit: all of it runs on the GPU.

    bnaudit run --suite resnet50 --list > cases
    python benches/gpu_script.py cuda cases

For each 2-D convolution, it prints the relative error of PyTorch's one mode against f64.
"""

import sys
from pathlib import Path

import torch
from baseline import Conv, fields_of

DTYPES = {"f32": torch.float32, "f16": torch.float16, "bf16": torch.bfloat16}
LAYOUTS = {"nchw": torch.contiguous_format, "nhwc": torch.channels_last}


def relative_error(case: str, device: str) -> float:
    conv, fields = Conv.parse(case), fields_of(case)
    inputs = conv.inputs(fields["pass"], DTYPES[fields["dtype"]], device)
    expected = conv.run(fields["pass"], [tensor.double() for tensor in inputs])
    placed = [tensor.contiguous(memory_format=LAYOUTS[fields["layout"]]) for tensor in inputs]
    actual = conv.run(fields["pass"], placed)
    return float((actual - expected).norm() / expected.norm())


if __name__ == "__main__":
    for case in Path(sys.argv[2]).read_text().split():
        print(case, relative_error(case, sys.argv[1]))
