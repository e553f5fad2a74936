"""Trains on every op, reached in every way, and prints a digest of all that it computed.

Arguments: any of `bf16`, `compile`, `aot_eager`, `eager`, `checkpoint` and `loader`.
"""

import hashlib
import sys

import torch
import torch.nn.functional as F
from torch import nn
from torch.utils.checkpoint import checkpoint
from torch.utils.data import DataLoader

DEVICE = "cuda" if torch.cuda.is_available() else "cpu"
# On a GPU, Inductor otherwise picks tiles by timing, which changes the bits of sums and of some
# pointwise kernels. TORCHINDUCTOR_DETERMINISTIC will not do: it is reset before the backward pass.
SAME_BITS = {"deterministic": True, "triton.autotune_pointwise": False}


class Net(nn.Module):
    def __init__(self):
        super().__init__()
        self.stem = nn.Sequential(nn.Conv2d(3, 8, 3, padding=1), nn.BatchNorm2d(8), nn.ReLU(True))
        self.group = nn.GroupNorm(2, 8)
        self.attend = nn.MultiheadAttention(8, 2, batch_first=True)
        self.norm = nn.LayerNorm(8)
        self.head = nn.Linear(8, 5)

    def forward(self, x):
        if "checkpoint" in sys.argv:
            x = checkpoint(self.stem, x, use_reentrant=False)
        else:
            x = self.stem(x)
        x = self.group(x).flatten(2).transpose(1, 2)
        x = x + self.attend(x, x, x, need_weights=False)[0]
        x = x + self.attend(x, x, x, need_weights=True)[0]
        x = F.dropout(self.norm(x), 0.1, self.training)
        if hasattr(F, "rms_norm"):
            x = F.rms_norm(x, [8])
        return self.head(x.mean(1))


def blur(batch):
    return F.conv2d(torch.stack(batch), torch.full([3, 1, 2, 2], 0.25), groups=3)


def main():
    torch.manual_seed(1)
    torch.backends.cudnn.deterministic = True
    net = model = Net().to(DEVICE)
    for backend in {"compile", "aot_eager", "eager"} & set(sys.argv):
        if backend == "compile" and DEVICE == "cuda":
            model = torch.compile(net, options=SAME_BITS)
        else:
            model = torch.compile(net, backend=backend.replace("compile", "inductor"))
    optimiser = torch.optim.SGD(net.parameters(), 0.1)
    images, digest = list(30 * torch.randn(12, 3, 7, 7)), hashlib.sha256()
    for x in DataLoader(images, 4, collate_fn=blur, num_workers=2 * ("loader" in sys.argv)):
        with torch.autocast(DEVICE, torch.bfloat16, enabled="bf16" in sys.argv):
            loss = F.cross_entropy(model(x.to(DEVICE)), torch.arange(4, device=DEVICE))
        optimiser.zero_grad()
        loss.backward()
        print("step", flush=True)
        optimiser.step()
    with torch.inference_mode():
        scores = net.eval()(x.to(DEVICE))
    for tensor in (scores, *net.state_dict().values(), torch.rand(3, device=DEVICE)):
        digest.update(repr(tensor.tolist()).encode())
    print("digest", digest.hexdigest())


if __name__ == "__main__":
    main()
