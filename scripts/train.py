"""An ordinary training script on random data, under bf16 autocast. It knows nothing of bnaudit.

    bnaudit capture --out job.toml --steps 2 -- python scripts/train.py resnet18

Its last line has a digest of the trained model, and the process's peak memory in MiB.
"""

from __future__ import annotations

import argparse
import hashlib
import resource
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

WORDS, WIDTH, HEADS, LENGTH = 1000, 256, 4, 256
# Inductor otherwise picks each kernel's tiles by timing, and the bits differ from run to run.
SAME_BITS: dict[str, Any] = {"deterministic": True, "triton.autotune_pointwise": False}


class Block(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.norm, self.qkv = nn.LayerNorm(WIDTH), nn.Linear(WIDTH, 3 * WIDTH)
        widen, narrow = nn.Linear(WIDTH, 4 * WIDTH), nn.Linear(4 * WIDTH, WIDTH)
        self.mlp = nn.Sequential(nn.RMSNorm(WIDTH), widen, nn.GELU(), narrow, nn.Dropout(0.1))

    def forward(self, x: Tensor) -> Tensor:
        q, k, v = self.qkv(self.norm(x)).unflatten(-1, (3, HEADS, -1)).permute(2, 0, 3, 1, 4)
        x = x + F.scaled_dot_product_attention(q, k, v, is_causal=True).transpose(1, 2).flatten(2)
        result: Tensor = x + self.mlp(x)
        return result


def build(name: str) -> nn.Module:
    if name == "decoder":
        head = [nn.LayerNorm(WIDTH), nn.Linear(WIDTH, WORDS), nn.Flatten(0, 1)]
        return nn.Sequential(nn.Embedding(WORDS, WIDTH), *(Block() for _ in range(6)), *head)
    from torchvision import models

    model: nn.Module = models.get_model(name)
    return model


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", help="decoder, or a classifier of torchvision's")
    parser.add_argument("--steps", type=int, default=3)
    for flag in ("--channels-last", "--compile", "--autotune"):
        parser.add_argument(flag, action="store_true")
    args = parser.parse_args()
    device = "cuda" if torch.cuda.is_available() else "cpu"
    torch.manual_seed(1)
    torch.backends.cudnn.benchmark = args.autotune
    model = build(args.model).to(device)
    if args.channels_last:
        model.to(memory_format=torch.channels_last)  # type: ignore[call-overload]
    forward = torch.compile(model, options=SAME_BITS) if args.compile else model
    optimiser = torch.optim.SGD(model.parameters(), lr=0.01, momentum=0.9)
    for _ in range(args.steps):
        x = (
            torch.randint(WORDS, (8, LENGTH))
            if args.model == "decoder"
            else torch.randn(32, 3, 224, 224)
        )
        with torch.autocast(device, torch.bfloat16):
            scores = forward(x.to(device))
            loss = F.cross_entropy(scores, torch.randint(WORDS, [len(scores)]).to(device))
        optimiser.zero_grad()
        loss.backward()
        optimiser.step()
    digest = hashlib.sha256()
    for tensor in model.state_dict().values():
        digest.update(tensor.cpu().contiguous().numpy().tobytes())
    print(
        "digest", digest.hexdigest()[:16], resource.getrusage(resource.RUSAGE_SELF).ru_maxrss >> 10
    )


if __name__ == "__main__":
    main()
