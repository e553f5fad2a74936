"""A batchnorm with a planted fault: it adds up in fixed point, so small terms are lost."""

from __future__ import annotations

import torch
from torch import Tensor

RESOLUTION = 2.0**-24


def fixed_point_sum(terms: Tensor) -> Tensor:
    return (terms / RESOLUTION).floor().sum((0, 2, 3), keepdim=True) * RESOLUTION


def fixed_point(x: Tensor, dy: Tensor, gamma: Tensor, eps: float) -> dict[str, Tensor]:
    variance, mean = torch.var_mean(x, (0, 2, 3), correction=0, keepdim=True)
    inv_std = (variance + eps).rsqrt()
    normalised, n = (x - mean) * inv_std, x.numel() / len(gamma)
    dbeta, dgamma = fixed_point_sum(dy), fixed_point_sum(dy * normalised)
    dx = gamma.view_as(mean) * inv_std * (dy - dbeta / n - normalised * dgamma / n)
    return {"dx": dx, "dgamma": dgamma.flatten(), "dbeta": dbeta.flatten()}
