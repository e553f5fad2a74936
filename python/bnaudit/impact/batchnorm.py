"""Routes a batchnorm through one of cuDNN's modes, with the calls that an audit makes."""

from __future__ import annotations

import math
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor
from torch.autograd.function import once_differentiable

from bnaudit.impact import exact, library
from bnaudit.impact.library import call, scratch, with_size
from bnaudit.impact.problem import operands
from bnaudit.recorder import placement
from bnaudit.recorder.calls import LeftOut
from bnaudit.recorder.intercept import Invocation

PER_ACTIVATION = 0
# No fused activation or addition.
PLAIN = 0


def route(mode: int, is_ex: bool, invocation: Invocation) -> Tensor:
    if invocation.op != "batchnorm":
        raise LeftOut("the mode is for batchnorm")
    given, tensors = invocation.arguments, operands(invocation)
    x = tensors["x"]
    if not x.is_cuda:
        raise LeftOut("they are not on a GPU")
    if x.dim() > 5 or x.numel() >= 2**31:
        raise LeftOut("cuDNN takes at most 5 axes, and fewer than 2^31 elements")
    if mode == PER_ACTIVATION and math.prod(x.shape[2:]) > 1:
        raise LeftOut("they have more than one position in a channel")
    dtype = torch.promote_types(x.dtype, torch.float32)
    own = {name: t.to(dtype).contiguous() for name, t in tensors.items() if name != "x"}
    gamma, beta, running = own["gamma"], own["beta"], [own.get(name) for name in exact.RUNNING]
    layout = placement.of_inputs("batchnorm", {"x": x})[0]["layout"]
    axes = placement.layouts("batchnorm", x.dim())[layout]
    calls = Calls(mode, is_ex, axes, float(given["eps"]), float(given["momentum"]))
    if not given["training"]:
        if torch.is_grad_enabled() and any(t.requires_grad for t in tensors.values()):
            raise LeftOut("cuDNN has no backward pass for eval mode")
        return calls.infer(x, gamma, beta, running)
    y: Tensor = Training.apply(calls, running, x, gamma, beta)  # type: ignore[no-untyped-call]
    for name in own.keys() & exact.RUNNING:
        if own[name] is not tensors[name]:
            tensors[name].data.copy_(own[name])
    return y


@dataclass
class Calls:
    mode: int
    is_ex: bool
    # The order in memory of x, y and their gradients, from the outermost axis.
    axes: list[int]
    eps: float
    momentum: float

    def new_like(self, x: Tensor) -> Tensor:
        return torch.empty_permuted(x.shape, self.axes, dtype=x.dtype, device=x.device)

    def packed(self, x: Tensor) -> Tensor:
        is_aligned = x.data_ptr() % placement.FULL_ALIGNMENT == 0
        is_packed = placement.view_in(x, self.axes) == "packed"
        return x if is_aligned and is_packed else self.new_like(x).copy_(x)

    def descriptors(self, y: Tensor, gamma: Tensor) -> tuple[Any, Any]:
        """Of the data and of the parameters. cuDNN takes 4 or 5 axes."""
        added = (1,) * (4 - y.dim())
        strides = y.stride() + y.stride()[-1:] * len(added)
        ones = (1,) * (max(y.dim(), 4) - 2)
        return (
            library.descriptor(y.dtype, (*y.shape, *added), strides),
            library.descriptor(gamma.dtype, (1, len(gamma), *ones), (len(gamma), 1, *ones)),
        )

    def infer(self, x: Tensor, gamma: Tensor, beta: Tensor, running: list[Any]) -> Tensor:
        x, y = self.packed(x), self.new_like(x)
        (d, p), factors = self.descriptors(y, gamma), library.one_and_zero(x.dtype)
        with library.handle_for(x.device) as handle:
            data = (d, x, d, y, p, gamma, beta, *running, self.eps)
            call("cudnnBatchNormalizationForwardInference", handle, self.mode, *factors, *data)
        return y

    def train(self, x: Tensor, gamma: Tensor, beta: Tensor, running: list[Any]) -> list[Tensor]:
        """y, then what the backward pass needs: the statistics, and any reserve space."""
        y, saved = self.new_like(x), [torch.empty_like(gamma), torch.empty_like(gamma)]
        (d, p), factors = self.descriptors(y, gamma), library.one_and_zero(x.dtype)
        rest = (d, y, p, gamma, beta, self.momentum, *running, self.eps, *saved)
        name = "cudnnBatchNormalizationForwardTraining"
        with library.handle_for(x.device) as handle:
            if not self.is_ex:
                call(name, handle, self.mode, *factors, d, x, *rest)
                return [y, *saved]
            first = (handle, self.mode, PLAIN)
            query = "cudnnGetBatchNormalizationForwardTrainingExWorkspaceSize"
            work = scratch(x.device, query, *first, d, None, d, p, None)
            query = "cudnnGetBatchNormalizationTrainingExReserveSpaceSize"
            reserve = scratch(x.device, query, *first, None, d)
            spaces = (*with_size(work), *with_size(reserve))
            call(f"{name}Ex", *first, *factors, d, x, None, None, *rest, None, *spaces)
        return [y, *saved, reserve]

    def backward(self, dy: Tensor, x: Tensor, gamma: Tensor, *saved: Tensor) -> list[Tensor]:
        dy, dx = self.packed(dy), self.new_like(x)
        dgamma, dbeta = torch.empty_like(gamma), torch.empty_like(gamma)
        (d, p), factors = self.descriptors(dx, gamma), 2 * library.one_and_zero(x.dtype)
        rest = (dgamma, dbeta, self.eps, *saved[:2])
        name = "cudnnBatchNormalizationBackward"
        with library.handle_for(x.device) as handle:
            if not self.is_ex:
                call(name, handle, self.mode, *factors, d, x, d, dy, d, dx, p, gamma, *rest)
                return [dx, dgamma, dbeta]
            first = (handle, self.mode, PLAIN)
            query = "cudnnGetBatchNormalizationBackwardExWorkspaceSize"
            work = scratch(x.device, query, *first, d, None, d, None, d, p, None)
            data = (d, x, None, None, d, dy, None, None, d, dx, p, gamma, None)
            spaces = (*with_size(work), *with_size(saved[2]))
            call(f"{name}Ex", *first, *factors, *data, *rest, None, *spaces)
        return [dx, dgamma, dbeta]


class Training(torch.autograd.Function):
    @staticmethod
    def forward(
        ctx: Any, calls: Calls, running: list[Any], x: Tensor, gamma: Tensor, beta: Tensor
    ) -> Tensor:
        x = calls.packed(x)
        y, *saved = calls.train(x, gamma, beta, running)
        ctx.calls = calls
        ctx.save_for_backward(x, gamma, *saved)
        return y

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, dy: Tensor) -> tuple[Tensor | None, ...]:
        return (None, None, *ctx.calls.backward(dy, *ctx.saved_tensors))
