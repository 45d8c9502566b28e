"""The sampling step of a deformable convolution."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from functools import reduce

import numpy as np

from trtsurgeon.graph import Builder, Signature, Value
from trtsurgeon.ops.base import PluginOp, dims, product


@dataclass(frozen=True)
class DeformSample(PluginOp):
    """What a deformable convolution samples, each window as one tile of the output.

    A Conv with the same weights, and its kernel as its stride, then finishes the work.
    Inputs: features, float32 offsets and, if `masked`, a float32 mask, as ONNX's DeformConv has.
    """

    op_type = "SurgeonDeformSample"
    rounds = True
    feature_inputs = slice(1)

    kernel_shape: tuple[int, ...]
    strides: tuple[int, ...] = (1, 1)
    dilations: tuple[int, ...] = (1, 1)
    pads: tuple[int, ...] = (0, 0)  # top and left; the offsets tell how many windows there are
    offset_groups: int = 1
    masked: bool = False

    def signatures(self, inputs: Sequence[Value]) -> list[Signature]:
        size = map(product, dims(inputs[1], 4)[2:], self.kernel_shape)
        return [(inputs[0].dtype, [*dims(inputs[0], 4)[:2], *size])]

    def define(self, b: Builder, inputs: Sequence[Value]) -> Sequence[Value]:
        x, offsets = inputs[:2]
        images, channels, height, width = (b.length(x, axis) for axis in range(4))
        windows = b.length(offsets, 2), b.length(offsets, 3)
        maps = b.op("Mul", images, self.offset_groups)

        def tiled(planes: Value, count: int) -> list[Value]:
            """Each as [map, window row, kernel row, window column, kernel column]."""
            split = b.reshape(planes, maps, *self.kernel_shape, count, *windows)
            return [b.transpose(b.take(split, 3, i), 0, 3, 1, 4, 2) for i in range(count)]

        # One row of this table for each pixel of each map, with a border of zeros.
        rows, columns = (b.op("Add", side, 2) for side in (height, width))
        area, depth = b.op("Mul", rows, columns), b.op("Div", channels, self.offset_groups)
        bordered = b.pad(b.cast(x, np.float32), [0, 0, 1, 1] * 2)
        table = b.op(
            "Flatten", b.transpose(b.reshape(bordered, maps, depth, area), 0, 2, 1), axis=2
        )
        first_row = b.unsqueeze(b.op("Mul", b.positions(maps), area), 1, 2, 3, 4)

        dy, dx = tiled(offsets, 2)
        along_y = _taps(b, b.op("Add", b.unsqueeze(self._grid(b, 0, windows[0]), 2, 3), dy), height)
        along_x = _taps(b, b.op("Add", self._grid(b, 1, windows[1]), dx), width)
        mask = tiled(inputs[2], 1) if self.masked else []
        corners = []
        for row, row_weight in along_y:
            for column, column_weight in along_x:
                pixel = b.op("Add", b.op("Add", b.op("Mul", row, columns), column), first_row)
                weight = reduce(lambda a, c: b.op("Mul", a, c), [row_weight, column_weight, *mask])
                corners.append(b.op("Mul", b.take(table, 0, pixel), b.unsqueeze(weight, 5)))
        total = b.transpose(reduce(lambda a, c: b.op("Add", a, c), corners), 0, 5, 1, 2, 3, 4)
        size = (b.op("Mul", *pair) for pair in zip(windows, self.kernel_shape, strict=True))
        return [b.cast(b.reshape(total, images, channels, *size), x.dtype)]

    def _grid(self, b: Builder, axis: int, windows: Value) -> Value:
        """Where a plain convolution samples, as [window, tap]."""
        starts = b.unsqueeze(b.op("Mul", b.positions(windows), self.strides[axis]), 1)
        taps = np.arange(self.kernel_shape[axis]) * self.dilations[axis] - self.pads[axis]
        return b.cast(b.op("Add", starts, taps.astype(np.int64)), np.float32)


def _taps(b: Builder, at: Value, length: Value) -> list[tuple[Value, Value]]:
    """The two pixels of the bordered axis that each position lies between, and their weights."""
    is_near = b.all_of(b.op("Greater", at, -1), b.op("Less", at, b.cast(length, np.float32)))
    at = b.op("Where", is_near, at, -1)
    floor = b.op("Floor", at)
    fraction, low = b.op("Sub", at, floor), b.op("Add", b.cast(floor, np.int64), 1)
    high = b.op("Add", low, b.cast(is_near, np.int64))
    return [(low, b.op("Sub", 1, fraction)), (high, fraction)]
