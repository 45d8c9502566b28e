"""YOLOX-Nano, after Ge et al., 2021: a depthwise CSP darknet, PAN and decoupled head."""

from __future__ import annotations

import torch
from torch import Tensor, nn
from torch.nn import functional

WIDTH = 16  # of the stem; each stage doubles it
HEAD_WIDTH = 4 * WIDTH


def conv(given: int, made: int, side: int = 1, stride: int = 1, groups: int = 1) -> nn.Module:
    layer = nn.Conv2d(given, made, side, stride, side // 2, groups=groups, bias=False)
    return nn.Sequential(layer, nn.BatchNorm2d(made), nn.SiLU())


def separable(given: int, made: int, stride: int = 1) -> nn.Module:
    return nn.Sequential(conv(given, given, 3, stride, groups=given), conv(given, made))


class CrossStage(nn.Module):
    def __init__(self, given: int, made: int, depth: int = 1, adds: bool = False) -> None:
        super().__init__()
        half, self.adds = made // 2, adds
        self.main, self.bypass, self.join = conv(given, half), conv(given, half), conv(made, made)
        self.blocks = nn.ModuleList(
            nn.Sequential(conv(half, half), separable(half, half)) for _ in range(depth)
        )

    def forward(self, x: Tensor) -> Tensor:
        main = self.main(x)
        for block in self.blocks:
            main = block(main) + main if self.adds else block(main)
        return self.join(torch.cat([main, self.bypass(x)], 1))


class Pools(nn.Module):
    def __init__(self, width: int) -> None:
        super().__init__()
        self.narrow, self.join = conv(width, width // 2), conv(2 * width, width)

    def forward(self, x: Tensor) -> Tensor:
        x = self.narrow(x)
        pools = [functional.max_pool2d(x, side, 1, side // 2) for side in (5, 9, 13)]
        return self.join(torch.cat([x, *pools], 1))


class Level(nn.Module):
    """Boxes as the layer gives them, objectness, and the classes' scores."""

    def __init__(self, given: int, classes: int) -> None:
        super().__init__()
        self.stem = conv(given, HEAD_WIDTH)
        self.for_boxes, self.for_classes = (
            nn.Sequential(*(separable(HEAD_WIDTH, HEAD_WIDTH) for _ in range(2))) for _ in range(2)
        )
        self.box, self.objectness, self.scores = (
            nn.Conv2d(HEAD_WIDTH, made, 1) for made in (4, 1, classes)
        )

    def forward(self, x: Tensor) -> Tensor:
        x = self.stem(x)
        boxes, classes = self.for_boxes(x), self.for_classes(x)
        columns = [
            self.box(boxes),
            self.objectness(boxes).sigmoid(),
            self.scores(classes).sigmoid(),
        ]
        return torch.cat(columns, 1).flatten(2)


class YoloxNano(nn.Module):
    def __init__(self, classes: int) -> None:
        super().__init__()
        two, three, four, five = (WIDTH << stage for stage in range(1, 5))
        self.stem = conv(12, WIDTH, 3)
        self.stages = nn.ModuleList(
            nn.Sequential(separable(made // 2, made, 2), CrossStage(made, made, depth, adds=True))
            for made, depth in ((two, 1), (three, 3), (four, 3))
        )
        self.stages.append(
            nn.Sequential(separable(four, five, 2), Pools(five), CrossStage(five, five))
        )
        self.narrow = nn.ModuleList([conv(five, four), conv(four, three)])
        self.up = nn.ModuleList([CrossStage(five, four), CrossStage(four, three)])
        self.shrink = nn.ModuleList([separable(three, three, 2), separable(four, four, 2)])
        self.down = nn.ModuleList([CrossStage(four, four), CrossStage(five, five)])
        self.levels = nn.ModuleList(Level(given, classes) for given in (three, four, five))

    def forward(self, images: Tensor) -> Tensor:
        quarters = [images[..., row::2, column::2] for column in (0, 1) for row in (0, 1)]
        x, skips = self.stem(torch.cat(quarters, 1)), []
        for stage in self.stages:
            skips.append(x)
            x = stage(x)
        laterals = []
        for narrow, join in zip(self.narrow, self.up, strict=True):
            laterals.append(narrow(x))
            larger = functional.interpolate(laterals[-1], scale_factor=2)
            x = join(torch.cat([larger, skips.pop()], 1))
        maps = [x]
        for shrink, join in zip(self.shrink, self.down, strict=True):
            maps.append(join(torch.cat([shrink(maps[-1]), laterals.pop()], 1)))
        rows = [level(x) for level, x in zip(self.levels, maps, strict=True)]
        return torch.cat(rows, 2).transpose(1, 2)
