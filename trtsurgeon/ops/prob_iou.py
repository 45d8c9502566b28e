"""ProbIoU in standard ONNX: ultralytics' overlap of rotated boxes, which it takes as Gaussians."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from trtsurgeon.graph import Builder, Value

_EPSILON = 1e-7  # ProbIoU's guard against division by zero


class _Gaussians(NamedTuple):
    """Boxes as distributions: the mean, the covariance, and its determinant."""

    x: Value
    y: Value
    xx: Value
    yy: Value
    xy: Value
    determinant: Value


def exceeds(b: Builder, one: Sequence[Value], others: Sequence[Value], threshold: float) -> Value:
    """ProbIoU falls as the distance grows, so the threshold becomes one on the distance."""
    hellinger = 1 - float(np.float32(threshold))
    limit = -math.log(1 + _EPSILON - hellinger * hellinger)
    limit = limit if limit > _EPSILON else -math.inf  # ProbIoU clamps it there
    return b.op("Less", _distance(b, _Gaussians(*one), _Gaussians(*others)), limit)


def columns(b: Builder, boxes: Value) -> Sequence[Value]:
    x, y, width, height, angle = (b.take(boxes, 1, i) for i in range(5))
    along, across = (b.op("Div", _square(b, side), 12) for side in (width, height))
    cos, sin = b.op("Cos", angle), b.op("Sin", angle)
    xx, yy = (
        b.op("Add", b.op("Mul", along, _square(b, u)), b.op("Mul", across, _square(b, v)))
        for u, v in ((cos, sin), (sin, cos))
    )
    xy = b.op("Mul", b.op("Mul", b.op("Sub", along, across), cos), sin)
    return _Gaussians(x, y, xx, yy, xy, b.op("Max", _determinant(b, xx, yy, xy), 0))


def _distance(b: Builder, p: _Gaussians, q: _Gaussians) -> Value:
    """Bhattacharyya's."""
    dx, dy = b.op("Sub", p.x, q.x), b.op("Sub", p.y, q.y)
    xx, yy, xy = b.op("Add", p.xx, q.xx), b.op("Add", p.yy, q.yy), b.op("Add", p.xy, q.xy)
    joint = _determinant(b, xx, yy, xy)
    straight = b.op("Add", b.op("Mul", xx, _square(b, dy)), b.op("Mul", yy, _square(b, dx)))
    offset = b.op("Sub", straight, b.op("Mul", b.op("Mul", xy, 2), b.op("Mul", dx, dy)))
    by_position = b.op("Div", offset, b.op("Mul", b.op("Add", joint, _EPSILON), 4))
    own = b.op("Mul", b.op("Sqrt", b.op("Mul", p.determinant, q.determinant)), 4)
    growth = b.op("Add", b.op("Div", joint, b.op("Add", own, _EPSILON)), _EPSILON)
    return b.op("Add", by_position, b.op("Mul", b.op("Log", growth), 0.5))


def _square(b: Builder, x: Value) -> Value:
    return b.op("Mul", x, x)


def _determinant(b: Builder, xx: Value, yy: Value, xy: Value) -> Value:
    return b.op("Sub", b.op("Mul", xx, yy), _square(b, xy))
