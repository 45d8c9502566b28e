"""The true overlap of rotated rectangles in standard ONNX.

An affine map keeps an IoU, so one rectangle becomes the square from -1 to 1. Clamping the other's
outline to that square gives an outline of what they share, whose area is the integral of x dy.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from functools import partial

import numpy as np

from trtsurgeon.graph import Builder, Value

_LEAST_IOU = 1e-5  # rounding can leave boxes that are apart less than this
_CORNERS = np.array([[1, -1, -1, 1], [1, 1, -1, -1]], np.float32)  # along the width, and across


def columns(b: Builder, boxes: Value) -> Sequence[Value]:
    """The centre, the way from it to the end of the width, and the aspect. Each is [N, 1]."""
    x, y, width, height, angle = (b.slice(boxes, 1, i, i + 1) for i in range(5))
    has_area = [b.op("Greater", side, 0) for side in (width, height)]
    is_finite = b.op("Less", b.op("Abs", b.op("Add", x, y)), math.inf)
    aspect = b.op("Where", b.all_of(is_finite, *has_area), b.op("Div", height, width), math.nan)
    half = [b.op("Mul", b.op("Div", width, 2), b.op(turn, angle)) for turn in ("Cos", "Sin")]
    return x, y, *half, aspect


def exceeds(b: Builder, one: Sequence[Value], others: Sequence[Value], threshold: float) -> Value:
    add, sub, mul, div = (partial(b.op, op) for op in ("Add", "Sub", "Mul", "Div"))
    (own_x, own_y, ax, ay, own_aspect), (x, y, bx, by, aspect) = one, others
    per_width = div(1, add(mul(ax, ax), mul(ay, ay)))
    per_height = div(per_width, own_aspect)

    def mapped(x: Value, y: Value) -> tuple[Value, Value]:
        along, across = add(mul(ax, x), mul(ay, y)), sub(mul(ax, y), mul(ay, x))
        return mul(along, per_width), mul(across, per_height)

    centre, u = mapped(sub(x, own_x), sub(y, own_y)), mapped(bx, by)
    v = mapped(mul(b.op("Neg", by), aspect), mul(bx, aspect))
    area = mul(sub(mul(u[0], v[1]), mul(u[1], v[0])), 4)
    corners = [
        add(centre[axis], add(mul(_CORNERS[0], u[axis]), mul(_CORNERS[1], v[axis])))
        for axis in (0, 1)
    ]
    shared = b.reduce("ReduceSum", _integrals(b, *corners), 1, keep=True)
    shared = b.op("Min", shared, b.op("Min", area, 4))
    iou = div(shared, sub(add(area, 4), shared))
    return b.squeeze(b.op("Greater", iou, max(threshold, _LEAST_IOU)), 1)


def _integrals(b: Builder, x: Value, y: Value) -> Value:
    """Of the clamped x over the clamped y, along the edge from each corner to the next."""
    add, sub, mul, div = (partial(b.op, op) for op in ("Add", "Sub", "Mul", "Div"))

    def clamped(value: Value) -> Value:
        return b.op("Min", b.op("Max", value, -1), 1)

    next_x, next_y = (b.op("Gather", each, [1, 2, 3, 0], axis=1) for each in (x, y))
    y0, y1, slope = clamped(y), clamped(next_y), div(sub(next_x, x), sub(next_y, y))
    x0, x1 = (add(x, mul(sub(end, y), slope)) for end in (y0, y1))
    left, right = (sub(b.op(op, x1, at), b.op(op, x0, at)) for op, at in (("Min", -1), ("Max", 1)))
    first, last = clamped(x0), clamped(x1)
    inside = sub(last, first)
    length = add(add(left, right), inside)
    mean = div(add(sub(right, left), div(mul(inside, add(first, last)), 2)), length)
    mean = b.op("Where", b.op("Equal", length, 0), first, mean)
    return b.op("Where", b.op("Equal", y0, y1), 0, mul(mean, sub(y1, y0)))
