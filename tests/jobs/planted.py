"""Calls at the edge of what noise can judge. With `faulty`, the kernel of each is wrong."""

import sys

import torch
import torch.nn.functional as F

library = torch.library.Library("aten", "IMPL")


def plant(name, change):
    kernel = torch.library.get_kernel(f"aten::{name}", "CPU")

    def wrong(keys, *arguments, **options):
        return change(kernel.call_boxed(keys, *arguments, **options), *arguments)

    if "faulty" in sys.argv:
        library.impl(name, wrong, "CPU", with_keyset=True)


plant("pow.Tensor_Scalar", lambda y, x, power: y.mul_(2) if power == 0.5 else y)
plant("masked_select", lambda y, *_: y[:-3])
plant("nonzero", lambda y, *_: y[:0])
plant("eq.Tensor", lambda y, *_: y.zero_())
plant("gt.Scalar", lambda y, x, edge: torch.from_numpy(x.float().numpy() > 1.02 * edge))
plant("binary_cross_entropy", lambda y, *_: y.mul_(2))
plant("nan_to_num", lambda y, *_: y.clamp_(-1e30))
plant("floor", lambda y, x: x.ceil() - 1)
plant("argmax.out", lambda y, *_: y.zero_())

torch.manual_seed(0)
x = torch.rand(64, 64)
x.pow(2.0), x.pow(0.5)
x.masked_select(x < 0.5), (x < 0.5).nonzero(), (x < 0).nonzero()
torch.eq(x, x.amax(1, keepdim=True))
# No 16-bit number is 0.3, and PyTorch compares with the nearest.
torch.gt(x.bfloat16(), 0.3), torch.ge(x.half(), 0.1), torch.le(x.bfloat16(), torch.tensor(0.3))
torch.gt(torch.arange(5000), torch.tensor([2000.0]).bfloat16())
x.bfloat16().requires_grad_().clamp(0.3, 0.8).sum().backward()
F.binary_cross_entropy(x, x.round())
x.round().log().nan_to_num()
(8 * x).round().floor()
(100 * x).to(torch.float8_e4m3fn).float()
x.to_sparse() * 2
torch.multinomial(x, 1), torch.multinomial(x, 3), torch.multinomial(x, 3, replacement=True)
