"""Shows the faults of PyTorch that docs/incidents.md lists, on a GPU and without bnaudit."""

from __future__ import annotations

from collections.abc import Callable

import torch
from torch import Tensor, bfloat16
from torch.nn import functional

attention = functional.scaled_dot_product_attention


def drawn(*shape: int) -> Tensor:
    return torch.randn(shape, device="cuda").to(bfloat16)


def errors(function: Callable[..., Tensor], *inputs: Tensor, dy: Tensor | None = None) -> str:
    """Of the result, or with `dy` of each gradient, against the same call in f64 on the CPU."""

    def run(given: list[Tensor]) -> tuple[Tensor, ...]:
        y = function(*(each.requires_grad_(dy is not None) for each in given))
        return (y,) if dy is None else torch.autograd.grad(y, given, dy.to(y))

    exact = run([each.detach().cpu().double().contiguous() for each in inputs])
    pairs = zip(run(list(inputs)), exact, strict=True)
    return ", ".join(f"{(own.cpu() - right).norm() / right.norm():.2g}" for own, right in pairs)


def partial_sums_in_f16() -> str:
    dy, w = (1e-6 * drawn(4, 42054)).half(), (0.1 * drawn(42054, 64)).half()
    plain = errors(torch.matmul, dy, w)
    torch.backends.cuda.matmul.allow_fp16_reduced_precision_reduction = False
    return f"{plain}, and with the fix {errors(torch.matmul, dy, w)}"


def dropped_tail() -> str:
    x, w, products = drawn(64, 46096), drawn(46096, 64), torch.backends.cuda.matmul
    plain = errors(torch.matmul, x, w)
    torch.backends.cuda.preferred_blas_library("cublaslt")
    products.allow_bf16_reduced_precision_reduction = (False, False)
    return f"{plain}, and with the fix {errors(torch.matmul, x, w)}"


def average_pooling() -> str:
    x, dy = (drawn(8, 192, 35, 35).contiguous(memory_format=torch.channels_last) for _ in "xy")
    return errors(lambda x: functional.avg_pool2d(x, 3, 1, 1), x, dy=dy)


def attention_on_negative_logits() -> str:
    q, k, v, dy = (drawn(1, 2, 192, 64) for _ in range(4))
    return errors(attention, q + 6, k - 6, v, dy=dy)


def attention_with_a_negative_scale() -> str:
    return errors(lambda q, k, v: attention(q, k, v, scale=-0.1), *drawn(3, 1, 2, 100, 64))


def group_norm_without_a_weight() -> str:
    x, beta = drawn(4, 8, 16), drawn(8)
    return errors(lambda x, beta: functional.group_norm(x, 2, None, beta), x, beta, dy=x)


if __name__ == "__main__":
    torch.manual_seed(0)
    for fault in (
        average_pooling,
        attention_on_negative_logits,
        attention_with_a_negative_scale,
        partial_sums_in_f16,
        dropped_tail,
        group_norm_without_a_weight,
    ):
        try:
            print(f"{fault.__name__}: {fault()}", flush=True)
        except RuntimeError as error:
            print(f"{fault.__name__}: {error}"[:200], flush=True)
