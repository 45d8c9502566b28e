"""Pieces of graph that several vendors' nodes need around our ops."""

from __future__ import annotations

import math
from collections.abc import Sequence
from functools import reduce

import numpy as np

from trtsurgeon import ops
from trtsurgeon.graph import Builder, Value
from trtsurgeon.ops.base import dims


def best_of_each_class(b: Builder, scores: Value, count: int) -> Value:
    """Scores [B, N, C] as [B, C, N], with minus infinity beyond each class's best `count`."""
    scores = b.transpose(scores, 0, 2, 1)
    boxes = dims(scores, 3)[2]
    if isinstance(boxes, int) and boxes <= count:
        return scores
    lists = b.op("Flatten", scores, axis=2)
    best, places, _ = ops.TopK(count).add(b, lists)
    nothing = b.full(b.op("Shape", lists), -math.inf, scores.dtype)
    kept = b.op("ScatterElements", nothing, places, best, axis=1)
    return b.op("Reshape", kept, b.op("Shape", scores))


def real_rows(b: Builder, count: Value, capacity: int) -> Value:
    """Which rows of [B, capacity] are no padding, from the count [B, 1]."""
    return b.op("Less", b.cast(b.positions(b.shape(capacity)), np.int32), count)


def halves(b: Builder, boxes: Value) -> tuple[Value, Value]:
    return b.slice(boxes, -1, 0, 2), b.slice(boxes, -1, 2, 4)


def pooled_by_level(
    b: Builder, levels: Sequence[tuple[ops.RoiAlign, Value, Value, Value]], images: Value
) -> Value:
    """For a pooler that PyramidRoiAlign cannot express. Each level is (op, map, ROIs, mask).

    A ROI gives zeros on the levels that are not its own, since it has no image there.
    """
    pooled = [
        op.add(b, features, rois, b.op("Where", mask, images, -1))[0]
        for op, features, rois, mask in levels
    ]
    return reduce(lambda total, level: b.op("Add", total, level), pooled)
