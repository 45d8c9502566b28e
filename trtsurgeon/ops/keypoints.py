"""Decoding keypoints from heatmaps, as in Keypoint R-CNN."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from trtsurgeon.graph import Builder, Signature, Value
from trtsurgeon.ops.base import LARGEST_SIDE, PluginOp, dims

_FLOAT = np.dtype(np.float32)


@dataclass(frozen=True)
class Keypoints(PluginOp):
    """The peak of each heatmap [N, K, h, w] after a cubic resize to its box [N, 4].

    Outputs: x, y and 1 as [N, 3, K], and the peaks' heights [N, K]. Both are NaN for a box with a
    side that is not a number up to 16384.
    """

    op_type = "SurgeonKeypoints"
    rounds = True
    row_inputs = slice(2)
    costly_inputs = slice(1, 2)

    def signatures(self, inputs: Sequence[Value]) -> list[Signature]:
        rois, points, *_ = dims(inputs[0], 4)
        return [(_FLOAT, [rois, 3, points]), (_FLOAT, [rois, points])]

    def define(self, b: Builder, inputs: Sequence[Value]) -> Sequence[Value]:
        maps = b.cast(inputs[0], np.float32)
        positions, scores = b.for_each(_peaks, maps, inputs[1])
        rois, points = b.length(maps, 0), b.length(maps, 1)
        return [b.reshape(positions, rois, 3, points), b.reshape(scores, rois, points)]


def _peaks(b: Builder, maps: Value, box: Value) -> list[Value]:
    corner = b.slice(box, 0, 0, 2)
    sides = b.op("Sub", b.slice(box, 0, 2), corner)
    fits = b.op("Less", sides, np.nextafter(np.float32(LARGEST_SIDE), np.float32(math.inf)))
    valid = b.all_of(b.slice(fits, 0, 0, 1), b.slice(fits, 0, 1))
    sides = b.op("Max", b.where(valid, sides, 1), 1)
    pixels = b.op("Ceil", sides)
    width, height = (b.cast(b.slice(pixels, 0, i, i + 1), np.int64) for i in (0, 1))
    flat = b.op("Flatten", b.resize(maps, [height, width], "cubic"))
    peak = b.op("ArgMax", flat, axis=1, keepdims=0)
    place = b.cast(b.stack([b.op("Mod", peak, width), b.op("Div", peak, width)]), np.float32)
    step = b.unsqueeze(b.op("Div", sides, pixels), 1)
    xy = b.op("Add", b.op("Mul", b.op("Add", place, 0.5), step), b.unsqueeze(corner, 1))
    ones = b.full(b.shape(1, b.length(maps, 0)), 1, np.float32)
    results = b.concat([xy, ones], 0), b.reduce("ReduceMax", flat, 1)
    return [b.where(valid, result, math.nan) for result in results]
