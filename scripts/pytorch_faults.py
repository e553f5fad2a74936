"""Shows the faults of PyTorch that docs/incidents.md lists, on a GPU and without bnaudit."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from math import prod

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


def attention_with_a_scale_of_zero_or_less() -> str:
    q, k, v = drawn(3, 1, 8, 100, 256)
    return ", ".join(errors(partial(attention, scale=scale), q, k, v) for scale in (0.0, -0.1))


def attention_with_an_f32_mask() -> str:
    mask, (q, k, v) = drawn(4, 1, 64, 64), drawn(3, 4, 8, 64, 64)
    return f"{errors(attention, q, k, v, mask.float())}, in bf16 {errors(attention, q, k, v, mask)}"


def attention_with_rows_masked_by_the_lowest_value() -> str:
    mask = torch.zeros(1, 1, 64, 64, dtype=bfloat16, device="cuda")
    mask[..., :16, :] = torch.finfo(bfloat16).min
    return errors(attention, *drawn(3, 1, 2, 64, 32), mask)


def attention_with_dy_in_another_order() -> str:
    q, k, v, dy = (drawn(2, 4, 64, 64) for _ in range(4))
    first, other = errors(attention, q, k, v, dy=dy), dy.transpose(1, 2).contiguous()
    return f"{first}, and then {errors(attention, q, k, v, dy=other.transpose(1, 2))}"


def attention_off_its_alignment() -> str:
    q, k, v = (drawn(528 * heads * 168 + 2)[2:].view(1, 528, heads, 168) for heads in (8, 1, 1))
    return errors(partial(attention, enable_gqa=True), *(t.transpose(1, 2) for t in (q, k, v)))


def attention_dropout() -> str:
    """With equal logits and an identity for v, y shows which weights were kept."""
    zeros, v = drawn(64, 8, 128, 128).zero_(), torch.eye(128).to(drawn(1)).repeat(64, 8, 1, 1)
    kept = (attention(zeros, zeros, v, dropout_p=0.1) > 0).float()
    pairs = (torch.stack([kept[:, :, n:].flatten(), kept[:, :, :-n].flatten()]) for n in (1, 2, 3))
    return ", ".join(f"{pair.corrcoef()[0, 1]:.2g}" for pair in pairs) + " for rows 1 to 3 apart"


def depthwise_sums_in_bf16() -> str:
    def positive(*shape: int) -> Tensor:
        """Channels-last, and three elements off its alignment."""
        values = torch.rand(3 + prod(shape), device="cuda").mul(0.1).to(bfloat16)
        return values[3:].view(shape).movedim(-1, 1)

    w, dy = positive(30, 11, 11, 11, 1), positive(64, 4, 9, 5, 30)
    spread = partial(functional.conv_transpose3d, stride=2, padding=5, groups=30)
    return errors(partial(spread, output_padding=(1, 0, 1)), dy, w)


def softmax_under_a_constant_dy() -> str:
    """The terms of dx cancel, so that little but their rounding is left."""
    y = drawn(144, 20183).softmax(-1)
    return errors(
        lambda dy, y: torch._softmax_backward_data(dy, y, -1, y.dtype), torch.full_like(y, 0.7), y
    )


def norms_on_a_large_mean() -> str:
    x = (1000 + drawn(8, 256, 32).float()).half().transpose(1, 2)
    gamma = torch.ones(32).to(x)

    def batch_norm(x: Tensor, gamma: Tensor) -> Tensor:
        return functional.batch_norm(x, None, None, gamma, gamma - 1, training=True)

    group_norm = errors(partial(functional.group_norm, num_groups=8), x)
    return f"{group_norm} in group norm, and {errors(batch_norm, x, gamma)} in batchnorm"


def eval_batchnorm_in_f16() -> str:
    def batch_norm(x: Tensor, gamma: Tensor) -> Tensor:
        zeros, ones = torch.zeros_like(gamma).detach(), torch.ones_like(gamma).detach()
        return functional.batch_norm(x, zeros, ones, gamma, zeros)

    x = (100 + drawn(8, 16, 512, 43)).half()
    return errors(batch_norm, x, torch.ones(16, device="cuda"), dy=10 * drawn(*x.shape))


def group_norm_without_a_weight() -> str:
    x, beta = drawn(4, 8, 16), drawn(8)
    return errors(lambda x, beta: functional.group_norm(x, 2, None, beta), x, beta, dy=x)


if __name__ == "__main__":
    torch.manual_seed(0)
    for fault in (
        average_pooling,
        attention_on_negative_logits,
        attention_with_a_scale_of_zero_or_less,
        attention_with_an_f32_mask,
        attention_with_rows_masked_by_the_lowest_value,
        attention_with_dy_in_another_order,
        attention_dropout,
        depthwise_sums_in_bf16,
        softmax_under_a_constant_dy,
        norms_on_a_large_mean,
        eval_batchnorm_in_f16,
        partial_sums_in_f16,
        dropped_tail,
        group_norm_without_a_weight,
        attention_off_its_alignment,
    ):
        try:
            print(f"{fault.__name__}: {fault()}", flush=True)
        except RuntimeError as error:
            print(f"{fault.__name__}: {error}"[:200], flush=True)
