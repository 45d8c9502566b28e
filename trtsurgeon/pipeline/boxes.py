"""Other forms of boxes, which are [N, 4] as corners or [N, 5] as cx, cy, w, h, radians."""

from __future__ import annotations

import numpy as np

from trtsurgeon.pipeline.arrays import Array

_ROUND_A_BOX = np.array([-1 - 1j, 1 - 1j, 1 + 1j, -1 + 1j], np.complex64) / 2


def corners(boxes: Array) -> Array:
    """[N, 4, 2], clockwise from the top left."""
    if boxes.shape[1] == 4:
        return boxes[:, [[0, 1], [2, 1], [2, 3], [0, 3]]]
    x, y, width, height, angle = boxes.T[..., None]
    turned = (_ROUND_A_BOX.real * width + 1j * _ROUND_A_BOX.imag * height) * np.exp(1j * angle)
    return np.stack([x + turned.real, y + turned.imag], -1)


def enclosing(boxes: Array) -> Array:
    """x1, y1, x2, y2; of the upright box around a rotated one."""
    if boxes.shape[1] == 4:
        return boxes
    points = corners(boxes)
    return np.hstack([points.min(1), points.max(1)])
