"""Multi-scale deformable attention, as in Deformable DETR and RT-DETR."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import accumulate

import numpy as np

from trtsurgeon.graph import Builder, Signature, Value
from trtsurgeon.ops.base import PluginOp, dims


@dataclass(frozen=True)
class DeformableAttention(PluginOp):
    """For each query and head, the weighted sum of bilinear samples of a pyramid's levels.

    Inputs: values [B, pixels, heads, D], a float32 grid [B, Q, heads, P, 2] as GridSample takes it,
    float32 weights [B, Q, heads, P], and each level's int32 height and width [L, 2].
    Output: [B, Q, heads, D].
    """

    op_type = "SurgeonDeformableAttention"
    rounds = True
    feature_inputs = slice(1)

    points: tuple[int, ...]  # of each level; P in all

    def signatures(self, inputs: Sequence[Value]) -> list[Signature]:
        images, _, heads, depth = dims(inputs[0], 4)
        return [(inputs[0].dtype, [images, dims(inputs[1], 5)[1], heads, depth])]

    def define(self, b: Builder, inputs: Sequence[Value]) -> Sequence[Value]:
        values, grid, weights, sizes = inputs
        images, pixels, heads, depth = (b.length(values, axis) for axis in range(4))
        maps, queries, points = b.op("Mul", images, heads), b.length(grid, 1), sum(self.points)
        planes = b.reshape(b.transpose(b.cast(values, np.float32), 0, 2, 3, 1), maps, depth, pixels)
        grid = b.reshape(b.transpose(grid, 0, 2, 1, 3, 4), maps, queries, points, 2)
        weights = b.reshape(b.transpose(weights, 0, 2, 1, 3), maps, 1, queries, points)

        samples, start = [], b.shape(0)
        for level, last in enumerate(accumulate(self.points)):
            size = b.cast(b.take(sizes, 0, level), np.int64)
            end = b.op("Add", start, b.op("Mul", b.slice(size, 0, 0, 1), b.slice(size, 0, 1, 2)))
            plane = b.reshape(b.slice(planes, 2, start, end), maps, depth, size)
            own = b.slice(grid, 2, last - self.points[level], last)
            samples.append(b.op("GridSample", plane, own))
            start = end
        sums = b.reduce("ReduceSum", b.op("Mul", b.concat(samples, 3), weights), 3)
        result = b.transpose(b.reshape(sums, images, heads, depth, queries), 0, 3, 1, 2)
        return [b.cast(result, values.dtype)]


class HalfDeformableAttention(DeformableAttention):
    """For half weights, and half locations from 0 to 1 in place of the grid."""

    op_type = "SurgeonHalfDeformableAttention"

    def define(self, b: Builder, inputs: Sequence[Value]) -> Sequence[Value]:
        values, locations, weights, sizes = inputs
        doubled = b.op("Mul", b.cast(locations, np.float32), b.constant(2, np.float32))
        grid = b.op("Sub", doubled, b.constant(1, np.float32))
        return super().define(b, [values, grid, b.cast(weights, np.float32), sizes])
