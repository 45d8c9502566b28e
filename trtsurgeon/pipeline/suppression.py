"""Textbook overlaps and NMS in numpy, which the plugins are checked against."""

from __future__ import annotations

from collections.abc import Callable

import numpy as np

from trtsurgeon.pipeline.arrays import Array

Overlap = Callable[[Array, Array], Array]
_TINY = 1e-7


def iou(box: Array, others: Array, pixel_offset: float = 0) -> Array:
    """Of corner boxes, which broadcast. `pixel_offset` is added to each side."""
    (low, high), (lows, highs) = (np.sort([b[..., :2], b[..., 2:]], axis=0) for b in (box, others))
    high, highs = high + pixel_offset, highs + pixel_offset
    with np.errstate(all="ignore"):
        shared = np.maximum(np.minimum(high, highs) - np.maximum(low, lows), 0).prod(-1)
        return np.asarray(shared / ((high - low).prod(-1) + (highs - lows).prod(-1) - shared))


def prob_iou(box: Array, others: Array, tiny: float = _TINY) -> Array:
    """Of boxes as cx, cy, w, h, radians, which broadcast. Each stands for a Gaussian.

    `tiny` keeps divisors from zero, and is ultralytics' by default.
    """

    def covariance(boxes: Array) -> Array:
        p, q = np.moveaxis(boxes[..., 2:4] ** 2 / 12, -1, 0)
        cos, sin = np.cos(boxes[..., 4]), np.sin(boxes[..., 4])
        return np.stack([p * cos**2 + q * sin**2, p * sin**2 + q * cos**2, (p - q) * cos * sin], -1)

    def determinant(matrix: Array) -> Array:
        return np.asarray(matrix[..., 0] * matrix[..., 1] - matrix[..., 2] ** 2)

    first, second = covariance(box), covariance(others)
    both = first + second
    dx, dy = np.moveaxis(box[..., :2] - others[..., :2], -1, 0)
    apart = both[..., 0] * dy**2 + both[..., 1] * dx**2 - 2 * both[..., 2] * dx * dy
    sizes = np.sqrt(np.maximum(determinant(first), 0) * np.maximum(determinant(second), 0))
    with np.errstate(invalid="ignore", divide="ignore"):
        unlike = np.log(determinant(both) / (4 * sizes + tiny) + tiny) / 2
        distance = np.clip(apart / (4 * (determinant(both) + tiny)) + unlike, tiny, 100)
    return np.asarray(1 - np.sqrt(1 - np.exp(-distance) + tiny))


def suppress(
    boxes: Array, groups: Array, overlap: Overlap, threshold: float, limit: int, fast: bool = False
) -> Array:
    """The places of the boxes that stay, of boxes that are in order of rank.

    In `fast` NMS, a box that has been suppressed still suppresses others.
    """
    kept: list[int] = []
    stands = np.ones(len(boxes), bool)
    for place in range(len(boxes)):
        if len(kept) == limit:
            break
        if stands[place]:
            kept.append(place)
        if stands[place] or fast:
            rest = np.s_[place + 1 :]
            rivals = place + 1 + np.flatnonzero(stands[rest] & (groups[rest] == groups[place]))
            stands[rivals] = ~(overlap(boxes[place], boxes[rivals]) > np.float32(threshold))
    return np.array(kept, np.intp)
