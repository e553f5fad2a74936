r"""Trains a small residual net to tell noisy textures apart, and prints its accuracy.

    bnaudit impact --metric 'accuracy (\S+)' -- python train.py

--loss-scale multiplies the loss and divides the learning rate. On paper that changes nothing, but
every layer sees gradients as small as it would in a far larger job.
"""

from __future__ import annotations

import argparse
from dataclasses import dataclass

import torch
import torch.nn.functional as F
from torch import Tensor, nn

TILE = 4
TEST_BATCHES = 40


@dataclass
class Size:
    classes: int
    # The deviation of the noise on each pixel. A texture's own is 1.
    noise: float
    batch: int
    side: int
    channels: int
    blocks: int
    steps: int


# cuDNN runs its persistent kernels only where a channel holds tens of thousands of values.
ON_GPU = Size(classes=100, noise=3, batch=128, side=32, channels=32, blocks=3, steps=300)
ON_CPU = Size(classes=10, noise=2, batch=32, side=8, channels=16, blocks=1, steps=60)


def layer(inputs: int, outputs: int) -> nn.Module:
    convolution = nn.Conv2d(inputs, outputs, 3, padding=1, bias=False)
    return nn.Sequential(convolution, nn.BatchNorm2d(outputs))


class Net(nn.Module):
    def __init__(self, size: Size) -> None:
        super().__init__()
        width = size.channels
        self.stem, self.last = layer(3, width), layer(width, 2 * width)
        self.blocks = nn.ModuleList(
            nn.Sequential(layer(width, width), nn.ReLU(), layer(width, width))
            for _ in range(size.blocks)
        )
        self.head = nn.Linear(2 * width, size.classes)

    def forward(self, x: Tensor) -> Tensor:
        x = self.stem(x).relu()
        for block in self.blocks:
            x = (x + block(x)).relu()
        return self.head(self.last(x).relu().mean((2, 3)))


def batch(tiles: Tensor, size: Size) -> tuple[Tensor, Tensor]:
    """Each image repeats its class's tile, under noise."""
    labels = torch.randint(size.classes, [size.batch], device=tiles.device)
    images = tiles[labels].repeat(1, 1, size.side // TILE, size.side // TILE)
    return images + size.noise * torch.randn_like(images), labels


def train(size: Size, loss_scale: float, device: str) -> float:
    tiles = torch.randn(size.classes, 3, TILE, TILE, device=device)
    net = Net(size).to(device)
    optimiser = torch.optim.SGD(net.parameters(), lr=0, momentum=0.9)
    for step in range(size.steps):
        # The rate rises for a tenth of the steps, and then falls to 0.
        done = (step + 1) / size.steps
        optimiser.param_groups[0]["lr"] = 0.3 * min(10 * done, 1 - done) / loss_scale
        images, labels = batch(tiles, size)
        optimiser.zero_grad()
        (F.cross_entropy(net(images), labels) * loss_scale).backward()
        optimiser.step()
    net.eval()
    with torch.no_grad():
        tests = (batch(tiles, size) for _ in range(TEST_BATCHES))
        right = sum(int((net(images).argmax(1) == labels).sum()) for images, labels in tests)
    return 100 * right / (TEST_BATCHES * size.batch)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--loss-scale", type=float, default=1, help="such as 1e-4")
    loss_scale = parser.parse_args().loss_scale
    torch.manual_seed(0)
    size, device = (ON_GPU, "cuda") if torch.cuda.is_available() else (ON_CPU, "cpu")
    print(f"accuracy {train(size, loss_scale, device):.2f}")


if __name__ == "__main__":
    main()
