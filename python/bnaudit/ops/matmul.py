"""The matrix product."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from bnaudit.common import flags, placement
from bnaudit.common.calls import Call, Invocation, LeftOut
from bnaudit.common.case import Case
from bnaudit.common.flags import Flags
from bnaudit.common.job import Function, Tensors
from bnaudit.common.release import RELEASE
from bnaudit.common.tensors import DTYPE_NAMES
from bnaudit.ops.op import Axes, Op
from bnaudit.ops.variants import AT_START, COMPILE, EAGER, Variant, native, switched


def matmul(x: Tensor, w: Tensor, bias: Tensor | None) -> Tensor:
    if w.dim() == 2:
        return F.linear(x, w.mT, bias)
    return x @ w if bias is None else x @ w + bias


def matmul_into_f32(x: Tensor, w: Tensor, bias: Tensor | None) -> Tensor:
    options: dict[str, Any] = {} if x.dtype == torch.float64 else {"out_dtype": torch.float32}
    if w.dim() == 2:
        y = torch.mm(x.flatten(0, -2), w, **options)
    else:
        y = torch.bmm(x.flatten(0, -3), w.flatten(0, -3), **options)
    y = y.view(*x.shape[:-1], -1)
    return y if bias is None else y + bias


def scaled_product(
    x: Tensor, w: Tensor, bias: Tensor | None, scales: list[Tensor], options: dict[str, Any]
) -> Tensor:
    x_scale, w_scale, y_scale = scales
    if x.dtype == torch.float64:
        return ((x * x_scale) @ (w * w_scale) + (0 if bias is None else bias)) / y_scale
    x_scale = x_scale / y_scale[0]
    bias = None if bias is None else (bias / y_scale.flatten()).to(bias.dtype)
    # The kernels take x by rows and w by columns.
    rows, columns = x.flatten(0, -2).contiguous(), w.mT.contiguous().mT
    x_scale = x_scale.flatten(0, -2) if x_scale.dim() > 2 else x_scale
    y = torch._scaled_mm(rows, columns, x_scale, w_scale, bias, **options)
    return y.view(*x.shape[:-1], -1)


def fp8_matmul(
    x: Tensor,
    w: Tensor,
    bias: Tensor | None,
    x_scale: Tensor,
    w_scale: Tensor,
    y_scale: Tensor,
    out_dtype: torch.dtype,
) -> Tensor:
    return scaled_product(x, w, bias, [x_scale, w_scale, y_scale], {"out_dtype": out_dtype})


def fast_fp8_matmul(
    x: Tensor,
    w: Tensor,
    bias: Tensor | None,
    x_scale: Tensor,
    w_scale: Tensor,
    y_scale: Tensor,
    out_dtype: torch.dtype,
) -> Tensor:
    options = {"out_dtype": out_dtype, "use_fast_accum": True}
    return scaled_product(x, w, bias, [x_scale, w_scale, y_scale], options)


# `_scaled_mm`'s checks of its arguments, and cuBLASLt's answer that it has no kernel for them.
FP8_REFUSALS = (
    r"must be divisible by 16|to be divisible by 16",
    r"Multiplication of two Float8_e5m2 matrices is not supported",
    r"Bias is not supported when out_dtype is set to Float32",
    r"Bias must be \w+ to compute",
    r"Only bf16 (and fp16 )?high precision output types are supported",
    r"only supports per-tensor scaling for CPU",
    r"Expected b\.dtype\(\) == at::kFloat8_e4m3fn",
    r"only supported on CUDA devices with compute capability",
    r"CUBLAS_STATUS_(NOT_SUPPORTED|INVALID_VALUE) when calling `cublasLtMatmulAlgoGetHeuristic",
    # It learns of a misaligned pointer only now.
    r"CUBLAS_STATUS_NOT_SUPPORTED when calling cublasLtMatmul ",
    r"Could not run 'aten::_scaled_mm' with arguments from the 'CPU' backend",
)
# A finding may hold cases of both dtypes, so its fix sets the switch of each.
SWITCHES = "\n".join(
    f"torch.backends.cuda.matmul.allow_{kind}_reduced_precision_reduction = {{}}"
    for kind in ("fp16", "bf16")
)
PREFER = 'torch.backends.cuda.preferred_blas_library("{}")'

CUBLASLT = Variant(
    "torch/cublaslt",
    {"prefers_cublaslt": True},
    select=PREFER.format("cublaslt") + AT_START,
    unselect=PREFER.format("cublas") + AT_START,
)
F16_ACCUMULATION = switched(
    "torch/f16-accumulation",
    {"cuda.matmul.allow_fp16_accumulation": True},
    "torch.backends.cuda.matmul.allow_fp16_accumulation = {}",
    True,
)
FAST_ACCUMULATION = Variant(
    "torch/fast-accumulation",
    function=fast_fp8_matmul,
    select="use_fast_accum = True  # in the call of torch._scaled_mm",
    unselect="use_fast_accum = False  # in the call of torch._scaled_mm",
)


def reductions(dtype: torch.dtype) -> list[Variant]:
    """The modes that keep a sum's parts in f32, and that do not cut it into parts at all."""
    kind = "fp16" if dtype == torch.float16 else "bf16"
    switch = f"cuda.matmul.allow_{kind}_reduced_precision_reduction"
    in_f32 = switched("torch/f32-reduction", {switch: False}, SWITCHES, False)
    pairs = SWITCHES.replace("{}", f"(False, False){AT_START}")
    whole = Variant(
        "torch/no-split-k",
        {**CUBLASLT.flags, switch: False, f"{switch}_split_k": False},
        select=f"{CUBLASLT.select}\n{pairs}",
        unselect=in_f32.unselect,
    )
    return [in_f32, whole]


# What each function calls these tensors.
FACTORS = ("x", "w", "bias", "x_scale", "w_scale")
ARGUMENTS = {
    "linear": ("input", "weight", "bias"),
    "matmul": ("self", "other"),
    "mm": ("self", "mat2"),
    "bmm": ("self", "mat2"),
    "mv": ("self", "vec"),
    "addmm": ("mat1", "mat2", "self"),
    "baddbmm": ("batch1", "batch2", "self"),
    "_scaled_mm": ("self", "mat2", "bias", "scale_a", "scale_b"),
}


def has_even_rows(x: Tensor) -> bool:
    """Whether its leading axes can be viewed as one."""
    axes = [(size, stride) for size, stride in zip(x.shape[:-1], x.stride()) if size > 1]
    return all(outer == size * stride for (_, outer), (size, stride) in zip(axes, axes[1:]))


class Matmul(Op):
    name = "matmul"
    inputs = ("x", "w", "bias", "dy", "x_scale", "w_scale", "y_scale")
    outputs = ("y", "dx", "dw", "dbias")
    keys = ("columns", "batched", "bias", "scales")
    # Equal kernels may cut a sum into another number of parts.
    has_fixed_grids = False

    functions = tuple(ARGUMENTS)
    kernels: Mapping[str, tuple[str, ...]] = dict.fromkeys(functions[2:], ("y",))
    measured = ("x", "w")
    may_lack_batch = ("x", "y", "dx", "dy")

    def function(self, case: Case) -> Function | None:
        y = case.outputs.get("y")
        if "x_scale" in case.inputs:
            return fp8_matmul if RELEASE >= (2, 5) and not case.parameters["batched"] else None
        if y is None or DTYPE_NAMES[y.dtype] == case.dtype:
            return matmul
        return matmul_into_f32 if y.dtype == torch.float32 and RELEASE >= (2, 8) else None

    def arguments(self, case: Case) -> dict[str, Any]:
        y = case.outputs.get("y")
        return {**super().arguments(case), "out_dtype": y.dtype if y else None}

    def variants(self, case: Case, is_on_gpu: bool) -> list[Variant]:
        function, dtype = self.function(case), next(iter(case.inputs.values())).dtype
        if function is fp8_matmul:
            listed = [EAGER, FAST_ACCUMULATION, COMPILE] if is_on_gpu else [EAGER]
            return [replace(variant, refusals=FP8_REFUSALS) for variant in listed]
        if not is_on_gpu:
            return [EAGER, native(False), COMPILE] if function is matmul else []
        listed = [EAGER, *self.switchable(dtype, is_on_gpu)]
        listed += [F16_ACCUMULATION] if dtype == torch.float16 and function is matmul else []
        return [each for each in [*listed, COMPILE] if each.flags.keys() <= flags.DEFAULTS.keys()]

    def case_flags(self, case: Case) -> Flags:
        is_set = case.tf32 is not None and case.dtype == "f32"
        return {"cuda.matmul.allow_tf32": bool(case.tf32)} if is_set else {}

    def may_use_tf32(self, case: Case, device: torch.device, is_compiled: bool) -> bool:
        return bool(flags.get_flag("cuda.matmul.allow_tf32"))

    def name_in(self, kernel: str, argument: str) -> str:
        return dict(zip(ARGUMENTS[kernel], FACTORS)).get(argument, argument)

    def switchable(self, dtype: torch.dtype, is_on_gpu: bool) -> list[Variant]:
        listed = (
            [CUBLASLT, *(reductions(dtype) if dtype.itemsize == 2 else [])] if is_on_gpu else []
        )
        return [each for each in listed if each.flags.keys() <= flags.DEFAULTS.keys()]

    def independent(self, call: Call, pass_name: str) -> list[Axes]:
        rows = {"x": -2, "y": -1 if call.lacks_columns else -2, "x_scale": 0}
        columns = [] if call.lacks_columns else [{"w": -1, "y": -1, "bias": 0, "w_scale": -1}]
        batch = [dict.fromkeys(("x", "w", "y"), 0)] if call.implied["batched"] else []
        return [*batch, rows, *columns]

    def tensors_of(self, invocation: Invocation) -> Tensors:
        theirs = FACTORS if invocation.is_low_level else ARGUMENTS[invocation.function]
        given = {name: invocation.arguments.get(key) for name, key in zip(FACTORS, theirs)}
        return {name: tensor for name, tensor in given.items() if isinstance(tensor, Tensor)}

    def layouts(self, rank: int) -> placement.Layouts:
        return {"rows": list(range(rank)), "columns": [*range(rank - 2), rank - 1, rank - 2]}

    def backward_pass(self, call: Call, name: str) -> str:
        return "backward-data" if name == "x" else "backward-filter"

    def new_call(self, invocation: Invocation, dtype: torch.dtype) -> Call:
        given = self.tensors_of(invocation)
        x, w, bias = given["x"], given["w"], given.get("bias")
        if w.dim() > 2 and w.shape[:-2] != x.shape[:-2]:
            raise LeftOut("its factors are broadcast over each other's batch axes")
        is_scaled = any(invocation.arguments.get(key, 1) != 1 for key in ("alpha", "beta"))
        columns = 1 if w.dim() == 1 else w.shape[-2 if invocation.function == "linear" else -1]
        if is_scaled or (bias is not None and bias.shape != (columns,)):
            raise LeftOut("it scales its result, or adds more than a bias")
        if "x_scale" in given and given["x_scale"].numel() not in (1, len(x)):
            raise LeftOut("it has a scale for each block of its values")
        call = Call(self.name, x.dtype, [1] * (2 - x.dim()) + list(x.shape), self.may_lack_batch)
        if w.dim() == 1:
            call.lacks_columns = ("w", "dw", "y", "dy")
        elif invocation.function == "linear":
            call.transposed = ("w", "dw")
        if "x_scale" in given:
            call.placement.update(w_dtype=DTYPE_NAMES[w.dtype], out_dtype=DTYPE_NAMES[dtype])
        return call

    def add_keys(self, call: Call, invocation: Invocation, inputs: Tensors) -> None:
        w, layouts = inputs["w"], self.layouts(inputs["w"].dim())
        call.implied = {"columns": w.shape[-1], "batched": w.dim() > 2, "bias": "bias" in inputs}
        if "x_scale" in inputs:
            call.implied["scales"] = "row" if inputs["x_scale"].numel() > 1 else "tensor"
        layout, view = placement.form(layouts, w) or (placement.nearest_layout(layouts, w), "")
        call.placement["w_layout"] = layout
        call.approximations += [] if view == "packed" else [placement.INEXACT]
        if w.is_cuda and call.dtype == torch.float32:
            call.placement["tf32"] = flags.allows_tf32(w.device, in_cudnn=False)
            call.metadata["arithmetic"] = "tf32" if call.placement["tf32"] else "f32"

    def describe(self, invocation: Invocation, dtype: torch.dtype) -> Call:
        """Seeded cases follow what PyTorch does to a strided x before it multiplies."""
        call, given = super().describe(invocation, dtype), self.tensors_of(invocation)
        x, w = given["x"], given["w"]
        if w.dim() == 2 and not has_even_rows(x):
            # It adds the bias by another kernel, and with a trained w multiplies a packed copy.
            call.structure = {"bias": False}
            if w.requires_grad:
                call.placement.update(layout="rows", view="packed", offset=0)
        return call

    def with_gradient(self, call: Call, dy: Tensor) -> Call:
        return replace(super().with_gradient(call, dy), structure={})

    def used(self, invocation: Invocation) -> Variant:
        x = self.tensors_of(invocation)["x"]
        if x.element_size() == 1:
            return (
                FAST_ACCUMULATION if x.is_cuda and invocation.arguments["use_fast_accum"] else EAGER
            )
        return self.used_on(x)

    def used_in_backward(self, forward: Variant, call: Call, dy: Tensor) -> Variant:
        return self.used_on(dy)

    def used_on(self, x: Tensor) -> Variant:
        if not x.is_cuda:
            return EAGER if flags.get_flag("mkldnn.enabled") else native(False)
        others = [F16_ACCUMULATION] if x.dtype == torch.float16 else []
        others += [*reductions(x.dtype)[::-1], CUBLASLT] if x.element_size() == 2 else [CUBLASLT]
        is_set = (each for each in others if flags.are_set(each.flags))
        return next(is_set, EAGER)

    def check_routable(self, invocation: Invocation) -> None:
        self.new_call(invocation, invocation.tensors()[0].dtype)
        if invocation.function == "_scaled_mm":
            raise LeftOut("PyTorch's product of FP8 data takes no f64")

    def parameters_of(self, call: Call) -> dict[str, Any]:
        return {"scales": "tensor", **super().parameters_of(call)}
