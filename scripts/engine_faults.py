"""Shows the faults of cuDNN's engines that docs/incidents.md lists, with no part of bnaudit.

    python scripts/engine_faults.py                          # PyTorch's own cuDNN
    LD_PRELOAD=/path/libcudnn.so.9 python scripts/engine_faults.py

An engine's line has its error against f64, with zeros in the workspace and then with NaN. PyTorch
only holds the tensors. The engines' numbers are those of an H100 or H200.
"""

from __future__ import annotations

import ctypes
from collections.abc import Callable
from ctypes import byref, c_double, c_float, c_int, c_int64, c_void_p
from functools import partial
from typing import Any, NamedTuple

import torch
from torch import Tensor, bfloat16, float32, float64
from torch.nn import functional

Tensors = dict[str, Tensor]

cudnn, handle = ctypes.CDLL("libcudnn.so.9"), c_void_p()
DTYPES = {float32: 0, float64: 1, torch.float16: 2, bfloat16: 9}
# The C type of each of cuDNN's types of attribute.
HANDLE, DTYPE, INT, FLOAT, DOUBLE, POINTER, MODE, DESCRIPTOR = 0, 1, 3, 4, 5, 6, 7, 15
NORM_MODE = 27
TYPES: dict[int, Any] = {INT: c_int64, FLOAT: c_float, DOUBLE: c_double}
TYPES |= dict.fromkeys((DTYPE, MODE, NORM_MODE), c_int)
# For each output: the operation's descriptor, and its first attribute.
PASSES = {"y": (10, 700), "x": (12, 706), "w": (11, 712)}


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
    # Whether x and y are the left halves of wider tensors.
    is_sliced: bool = False
    alpha: float = 1.0
    beta: float = 0.0


CASES = [
    Case("w", 70, float32, (2, 16, 1, 8), (12, 16, 1, 4), stride=(2, 2)),
    Case("w", 70, bfloat16, (2, 32, 96, 88), (80, 32, 2, 2)),
    Case("x", 78, float32, (1, 160, 1, 849), (80, 32, 1, 3), dilation=(1, 3)),
    Case("y", 72, bfloat16, (3, 248, 1, 397), (128, 248, 1, 3), (0, 2), dilation=(1, 2)),
    Case("y", 71, bfloat16, (3, 256, 4, 20), (136, 256, 1, 1), is_nhwc=True, alpha=-0.75, beta=0.3),
    Case("y", 71, bfloat16, (24, 48, 1, 64), (120, 48, 1, 3), stride=(1, 2), is_sliced=True),
    Case("w", 18, float32, (6, 8, 16, 225), (24, 8, 11, 11), (5, 5), padding_end=(0, 0)),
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


def described(tensors: Tensors, name: str) -> tuple[int, c_void_p]:
    own, number = tensors[name], list(tensors).index(name) + 1
    sizes = {902: (INT, own.shape), 903: (INT, own.stride()), 906: (INT, number)}
    return DESCRIPTOR, descriptor(17, {900: (INT, 32), 901: (DTYPE, DTYPES[own.dtype]), **sizes})


def plan_of(operation: c_void_p, number: int) -> c_void_p:
    graph = descriptor(15, {800: (HANDLE, handle), 801: (DESCRIPTOR, operation)})
    engine = descriptor(2, {1300: (DESCRIPTOR, graph), 1301: (INT, number)})
    config = descriptor(3, {300: (DESCRIPTOR, engine)})
    return descriptor(5, {400: (HANDLE, handle), 401: (DESCRIPTOR, config)})


def execute(plan: c_void_p, tensors: Tensors, byte: int) -> None:
    """Runs the plan with `byte` all over its workspace."""
    size = c_int64()
    call("BackendGetAttribute", plan, 402, INT, c_int64(1), byref(c_int64()), byref(size))
    workspace = torch.full([size.value + 1], byte, dtype=torch.uint8, device="cuda")
    pack = {
        1000: (INT, list(range(1, len(tensors) + 1))),
        1001: (POINTER, [tensor.data_ptr() for tensor in tensors.values()]),
        1003: (POINTER, workspace.data_ptr()),
    }
    call("BackendExecute", handle, plan, descriptor(16, pack))
    torch.cuda.synchronize()


def error(own: Tensor, exact: Tensor) -> float:
    return float((own.cpu() - exact).norm() / exact.norm())


def placed(case: Case, name: str, values: Tensor) -> Tensor:
    *outer, width = values.shape
    shape = (*outer, 2 * width if case.is_sliced and name != "w" else width)
    order = torch.channels_last if case.is_nhwc else torch.contiguous_format
    whole = torch.empty(shape, dtype=case.dtype, device="cuda", memory_format=order)
    return whole.zero_()[..., :width].copy_(values.detach())


def convolution(case: Case, byte: int) -> float:
    x, w = (torch.randn(shape).to(case.dtype).double().requires_grad_() for shape in case[3:5])
    (top, left), (bottom, right) = case.padding, case.padding_end or case.padding
    padded, groups = functional.pad(x, (left, right, top, bottom)), x.shape[1] // w.shape[1]
    y = functional.conv2d(padded, w, None, case.stride, 0, case.dilation, groups)
    dy = torch.randn(y.shape).to(case.dtype).double()
    given = {"w": w, "x": x, "y": dy}
    result = y if case.output == "y" else torch.autograd.grad(y, given[case.output], dy)[0]
    exact = (case.alpha * result + case.beta * given[case.output]).detach()

    tensors = {name: placed(case, name, values) for name, values in given.items()}
    is_double, (kind, first) = case.dtype == float64, PASSES[case.output]
    sizes = (case.dilation, case.stride, case.padding_end or case.padding, case.padding)
    window = {name: (INT, size) for name, size in enumerate(sizes, 102)}
    conv = descriptor(1, {106: (INT, 2), 100: (DTYPE, int(is_double)), 101: (MODE, 1), **window})
    factors = [(DOUBLE if is_double else FLOAT, each) for each in (case.alpha, case.beta)]
    parts = [*factors, (DESCRIPTOR, conv), *(described(tensors, name) for name in tensors)]
    execute(plan_of(descriptor(kind, dict(enumerate(parts, first))), case.engine), tensors, byte)
    return error(tensors[case.output], exact)


def instance_norm(engine: int, byte: int) -> float:
    """The worst error of dbeta in 20 runs. On CUDA's default stream all of them are right."""
    x, dy = torch.randn(2, 30, 32, 8, 8).movedim(4, 2)
    small = (torch.ones(8), *torch.var_mean(x, (2, 3), correction=0))
    one, variance, mean = (each.reshape(-1, 1, 1, 8).movedim(3, 1) for each in small)
    given = {"x": x, "mean": mean, "inv_std": variance.rsqrt_(), "dy": dy, "gamma": one}
    given |= {"dgamma": one, "dbeta": one, "dx": x}
    tensors = {name: values.cuda() for name, values in given.items()}
    numbers = zip((2101, 2102, 2103, 2104, 2105, 2107, 2108, 2109), tensors, strict=True)
    attributes = {number: described(tensors, name) for number, name in numbers}
    plan, found = plan_of(descriptor(30, {2100: (NORM_MODE, 1), **attributes}), engine), []
    exact = dy.double().sum((0, 2, 3))
    for _ in range(20):
        execute(plan, tensors, byte)
        found.append(error(tensors["dbeta"].flatten(), exact))
    return float(torch.tensor(found).max())


def packed(*shape: int) -> c_void_p:
    """The legacy calls' descriptor of an f32 tensor in NCHW."""
    made = c_void_p()
    call("CreateTensorDescriptor", byref(made))
    call("SetTensor4dDescriptor", made, 0, 0, *shape)
    return made


def batchnorm(mode: int) -> float:
    """The largest element of y where x is constant, so that y is 0."""
    x = torch.full((60368, 16), 1.7, device="cuda")
    y, gamma, beta = torch.empty_like(x), x.new_ones(16), x.new_zeros(16)
    data, parameters = packed(*x.shape, 1, 1), packed(1, 16, 1, 1)
    at = [c_void_p(tensor.data_ptr()) for tensor in (x, y, gamma, beta)]
    first = [mode, byref(c_float(1)), byref(c_float(0)), data, at[0], data, at[1], parameters]
    last = [c_double(1), None, None, c_double(1e-5), None, None]
    call("BatchNormalizationForwardTraining", handle, *first, *at[2:], *last)
    return float(y.abs().max())


def dbias(offset: int) -> float:
    dy, sums = torch.randn(offset + 8 * 512, device="cuda")[offset:], torch.empty(8, device="cuda")
    given = byref(c_float(1)), packed(1, 8, 512, 1), c_void_p(dy.data_ptr())
    wanted = byref(c_float(0)), packed(1, 8, 1, 1), c_void_p(sums.data_ptr())
    call("ConvolutionBackwardBias", handle, *given, *wanted)
    return error(sums, dy.cpu().double().view(8, 512).sum(1))


def show(name: str, measure: Callable[[int], float], *values: int) -> None:
    try:
        outcome = ", ".join(f"{measure(value):.2g}" for value in values)
    except RuntimeError as failure:
        outcome = str(failure).splitlines()[0]
    print(f"{name}: {outcome}", flush=True)


if __name__ == "__main__":
    torch.manual_seed(0)
    torch.cuda.init()
    torch.set_num_threads(1)
    torch.cuda.set_stream(torch.cuda.Stream())
    call("Create", byref(handle))
    call("SetStream", handle, c_void_p(torch.cuda.current_stream().cuda_stream))
    print("cuDNN", cudnn.cudnnGetVersion())
    show("batchnorm, per activation and then spatial", batchnorm, 0, 1)
    for engine in 0, 2:
        show(f"instance norm's engine {engine}", partial(instance_norm, engine), 0, 255)
    for case in CASES:
        name = f"{case.output} of engine {case.engine} on {case.x} in {case.dtype}"
        show(name, partial(convolution, case), 0, 255)
    for offset in 0, 255:
        show(f"dbias of a dy that is {offset} elements off its alignment", dbias, offset)
