"""Exports one network of the whole-model benchmarks. It may run under another Python.

    python -m benchmarks.networks NAME BATCH FOLDER    # writes model.onnx and inputs.npz

Weights are random, and scaled so that the network finds something.
"""

from __future__ import annotations

import sys
from pathlib import Path

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from samples.torchvision_rcnn import export_detector, make_it_detect

CLASSES = 80


def conv(given: int, made: int, side: int = 1, stride: int = 1, leaky: bool = False) -> nn.Module:
    activation = nn.LeakyReLU(0.1) if leaky else nn.SiLU()
    return nn.Sequential(nn.Conv2d(given, made, side, stride, side // 2), activation)


def joined(small: Tensor, large: Tensor) -> Tensor:
    return torch.cat([functional.interpolate(small, scale_factor=2.0), large], 1)


class CrossStage(nn.Module):
    def __init__(self, given: int, made: int, depth: int = 1, residual: bool = False) -> None:
        super().__init__()
        half = made // 2
        self.enter, self.leave = conv(given, made), conv((2 + depth) * half, made)
        self.steps = nn.ModuleList(
            nn.Sequential(conv(half, half, 3), conv(half, half, 3)) for _ in range(depth)
        )
        self.residual = residual

    def forward(self, x: Tensor) -> Tensor:
        parts = list(self.enter(x).chunk(2, 1))
        for step in self.steps:
            parts.append(step(parts[-1]) + parts[-1] if self.residual else step(parts[-1]))
        return self.leave(torch.cat(parts, 1))


class Yolo(nn.Module):
    """An anchor-free YOLO of the size of YOLOv8n, with its head of [B, 4 + 80, 8400]."""

    BINS = 16

    def __init__(self) -> None:
        super().__init__()
        self.stem = conv(3, 16, 3, 2)
        self.stages = nn.ModuleList(
            nn.Sequential(conv(width // 2, width, 3, 2), CrossStage(width, width, depth, True))
            for width, depth in ((32, 1), (64, 2), (128, 2), (256, 1))
        )
        self.narrow, self.widen = conv(256, 128), conv(512, 256)
        self.up = nn.ModuleList([CrossStage(384, 128), CrossStage(192, 64)])
        self.shrink = nn.ModuleList([conv(64, 64, 3, 2), conv(128, 128, 3, 2)])
        self.down = nn.ModuleList([CrossStage(192, 128), CrossStage(384, 256)])
        self.sides, self.classes = (
            nn.ModuleList(
                nn.Sequential(conv(width, made, 3), conv(made, made, 3), nn.Conv2d(made, made, 1))
                for width in (64, 128, 256)
            )
            for made in (4 * self.BINS, CLASSES)
        )

    def forward(self, images: Tensor) -> Tensor:
        maps = [self.stem(images)]
        for stage in self.stages:
            maps.append(stage(maps[-1]))
        pools = [self.narrow(maps[-1])]
        for _ in range(3):
            pools.append(functional.max_pool2d(pools[-1], 5, 1, 2))
        top = self.widen(torch.cat(pools, 1))
        middle = self.up[0](joined(top, maps[-2]))
        levels = [self.up[1](joined(middle, maps[-3]))]
        for shrink, stage, lateral in zip(self.shrink, self.down, (middle, top), strict=True):
            levels.append(stage(torch.cat([shrink(levels[-1]), lateral], 1)))
        sides, scores = (
            torch.cat([head(x).flatten(2) for head, x in zip(heads, levels, strict=True)], 2)
            for heads in (self.sides, self.classes)
        )
        return torch.cat([self.boxes(sides), (2 * scores - 9).sigmoid()], 1)

    def boxes(self, sides: Tensor) -> Tensor:
        cells = [(x + 0.5, y + 0.5, 640 / n) for n in (80, 40, 20) for y, x in np.ndindex(n, n)]
        grid = torch.tensor(cells).T
        chances = sides.unflatten(1, (4, self.BINS)).transpose(1, 2).softmax(1)
        steps = torch.arange(self.BINS, dtype=torch.float32).view(1, -1, 1, 1)
        before, after = functional.conv2d(chances, steps)[:, 0].chunk(2, 1)
        return torch.cat([grid[:2] + (after - before) / 2, before + after], 1) * grid[2]


class Darknet(nn.Module):
    """A tiny darknet with SPP: every kind of pool that `replace` meets, between LeakyRelus."""

    def __init__(self) -> None:
        super().__init__()
        widths = (3, 16, 32, 64, 128, 256, 512)
        self.convs = nn.ModuleList(
            conv(widths[i], widths[i + 1], 3, leaky=True) for i in range(len(widths) - 1)
        )
        self.head = nn.Sequential(
            conv(2048, 512, leaky=True), conv(512, 1024, 3, leaky=True), nn.Conv2d(1024, 255, 1)
        )

    def forward(self, x: Tensor) -> Tensor:
        for layer in self.convs[:-1]:
            x = functional.max_pool2d(layer(x), 2)
        x = functional.max_pool2d(functional.pad(self.convs[-1](x), (0, 1, 0, 1)), 2, 1)
        pools = [functional.max_pool2d(x, side, 1, side // 2) for side in (5, 9, 13)]
        return self.head(torch.cat([x, *pools], 1))


def main(name: str, batch: int, folder: Path) -> None:
    torch.manual_seed(0)
    if name in ("yolo", "darknet"):
        model = (Yolo() if name == "yolo" else Darknet()).eval()
        images = torch.rand(batch, 3, 640, 640)
        make_it_detect(model, images[:1])
        names = {"input_names": ["images"], "output_names": ["head"]}
        torch.onnx.export(
            model, (images,), folder / "model.onnx", **names, opset_version=17, dynamo=False
        )
    else:
        model, images = export_detector(name, folder / "model.onnx")
        torch.save(model, folder / "model.pt")
        (folder / "torchvision.json").write_text('{"op": "model"}')
    np.savez(folder / "inputs.npz", images=images.numpy())


if __name__ == "__main__":
    main(sys.argv[1], int(sys.argv[2]), Path(sys.argv[3]))
