"""Shows the faults of cuDNN's engines that docs/incidents.md lists, with no part of bnaudit.

    python scripts/engine_faults.py                          # PyTorch's own cuDNN
    LD_PRELOAD=/path/libcudnn.so.9 python scripts/engine_faults.py

Each line has an error against f64, first with zeros in the workspace and then with NaN. PyTorch
only holds the tensors. The engines' numbers are those of an H100 or H200.
"""

from __future__ import annotations

import ctypes
from ctypes import byref, c_double, c_float, c_int, c_int64, c_void_p
from typing import Any, NamedTuple

import torch
from torch import Tensor, bfloat16, float32, float64
from torch.nn import functional

cudnn = ctypes.CDLL("libcudnn.so.9")
DTYPES = {float32: 0, float64: 1, torch.float16: 2, bfloat16: 9}
# The C type of each of cuDNN's types of attribute.
HANDLE, DTYPE, INT, FLOAT, DOUBLE, POINTER, MODE, DESCRIPTOR = 0, 1, 3, 4, 5, 6, 7, 15
TYPES: dict[int, Any] = {DTYPE: c_int, MODE: c_int, INT: c_int64, FLOAT: c_float, DOUBLE: c_double}
# For each output: the operation's descriptor, its first attribute, and the order of its tensors.
PASSES = {"y": (10, 700, "wxy"), "x": (12, 706, "wxy"), "w": (11, 712, "wxy")}


class Case(NamedTuple):
    # `y` for the forward pass, or the tensor whose gradient is wanted.
    output: str
    engine: int
    dtype: torch.dtype
    x: tuple[int, ...]
    w: tuple[int, ...]
    padding: tuple[int, int] = (0, 0)
    padding_end: tuple[int, int] | None = None
    stride: tuple[int, int] = (1, 1)
    dilation: tuple[int, int] = (1, 1)
    is_nhwc: bool = False
    alpha: float = 1.0
    beta: float = 0.0


CASES = [
    Case("w", 70, float32, (2, 16, 1, 8), (12, 16, 1, 4), stride=(2, 2)),
    Case("w", 70, bfloat16, (2, 32, 96, 88), (80, 32, 2, 2)),
    Case("x", 78, float32, (1, 160, 1, 849), (80, 32, 1, 3), dilation=(1, 3)),
    Case("y", 72, bfloat16, (3, 248, 1, 397), (128, 248, 1, 3), (0, 2), dilation=(1, 2)),
    Case("y", 71, bfloat16, (3, 256, 4, 20), (136, 256, 1, 1), is_nhwc=True, alpha=-0.75, beta=0.3),
    Case("w", 1, bfloat16, (1, 56, 75, 16), (202, 56, 3, 3), padding_end=(1, 1)),
    Case("w", 20, bfloat16, (1, 56, 75, 16), (202, 56, 3, 3), padding_end=(1, 1)),
    Case("w", 4, float64, (3, 440, 16, 1), (440, 1, 1, 1), is_nhwc=True),
    Case("w", 69, float32, (32, 1, 8, 7), (240, 1, 3, 5), stride=(2, 2), is_nhwc=True),
    # This one also writes past the end of its output.
    Case("x", 50, float32, (4, 40, 56, 32), (256, 40, 3, 11), padding_end=(1, 5)),
]


def call(name: str, *arguments: Any) -> None:
    if status := getattr(cudnn, f"cudnn{name}")(*arguments):
        raise RuntimeError(f"{name} gives status {status}")


def descriptor(kind: int, attributes: dict[int, tuple[int, Any]]) -> c_void_p:
    made = c_void_p()
    call("BackendCreateDescriptor", kind, byref(made))
    for name, (own, given) in attributes.items():
        values = given if isinstance(given, (list, tuple)) else [given]
        array = (TYPES.get(own, c_void_p) * len(values))(*values)
        call("BackendSetAttribute", made, name, own, c_int64(len(values)), array)
    call("BackendFinalize", made)
    return made


def plan_of(case: Case, tensors: dict[str, Tensor], handle: c_void_p) -> c_void_p:
    def described(name: str) -> c_void_p:
        own = tensors[name]
        sizes = {902: (INT, own.shape), 903: (INT, own.stride()), 906: (INT, ord(name))}
        return descriptor(17, {900: (INT, 32), 901: (DTYPE, DTYPES[own.dtype]), **sizes})

    is_double, (kind, first, order) = case.dtype == float64, PASSES[case.output]
    sizes = (case.dilation, case.stride, case.padding_end or case.padding, case.padding)
    window = {name: (INT, size) for name, size in enumerate(sizes, 102)}
    conv = descriptor(1, {106: (INT, 2), 100: (DTYPE, int(is_double)), 101: (MODE, 1), **window})
    factors = [(DOUBLE if is_double else FLOAT, each) for each in (case.alpha, case.beta)]
    parts = [(DESCRIPTOR, each) for each in (conv, *map(described, order))]
    operation = descriptor(kind, dict(enumerate([*factors, *parts], first)))
    graph = descriptor(15, {800: (HANDLE, handle), 801: (DESCRIPTOR, operation)})
    engine = descriptor(2, {1300: (DESCRIPTOR, graph), 1301: (INT, case.engine)})
    config = descriptor(3, {300: (DESCRIPTOR, engine)})
    return descriptor(5, {400: (HANDLE, handle), 401: (DESCRIPTOR, config)})


def errors(case: Case, handle: c_void_p) -> list[float]:
    x, w = (torch.randn(shape).to(case.dtype).double().requires_grad_() for shape in case[3:5])
    (top, left), (bottom, right) = case.padding, case.padding_end or case.padding
    padded, groups = functional.pad(x, (left, right, top, bottom)), x.shape[1] // w.shape[1]
    y = functional.conv2d(padded, w, None, case.stride, 0, case.dilation, groups)
    dy = torch.randn(y.shape).to(case.dtype).double()
    given = {"x": x, "w": w, "y": dy}
    result = y if case.output == "y" else torch.autograd.grad(y, given[case.output], dy)[0]
    exact = (case.alpha * result + case.beta * given[case.output]).detach()
    order = torch.channels_last if case.is_nhwc else torch.contiguous_format
    found = []
    for byte in (0, 255):
        tensors = {
            name: torch.empty(t.shape, dtype=case.dtype, device="cuda", memory_format=order)
            for name, t in given.items()
        }
        for name, tensor in tensors.items():
            tensor.copy_(given[name].detach())
        plan, size = plan_of(case, tensors, handle), c_int64()
        call("BackendGetAttribute", plan, 402, INT, c_int64(1), byref(c_int64()), byref(size))
        workspace = torch.full([size.value + 1], byte, dtype=torch.uint8, device="cuda")
        names, pointers = [ord(name) for name in tensors], [t.data_ptr() for t in tensors.values()]
        pack = {
            1000: (INT, names),
            1001: (POINTER, pointers),
            1003: (POINTER, workspace.data_ptr()),
        }
        call("BackendExecute", handle, plan, descriptor(16, pack))
        found.append(float((tensors[case.output].cpu() - exact).norm() / exact.norm()))
    return found


def main() -> None:
    torch.manual_seed(0)
    torch.cuda.init()
    handle = c_void_p()
    call("Create", byref(handle))
    print("cuDNN", cudnn.cudnnGetVersion())
    for case in CASES:
        try:
            outcome = ", ".join(f"{error:.2g}" for error in errors(case, handle))
        except RuntimeError as error:
            outcome = f"refused: {error}"
        print(
            f"{case.output} of engine {case.engine} on {case.x} in {case.dtype}: {outcome}",
            flush=True,
        )


if __name__ == "__main__":
    main()
