"""Whether a keypoint that moved lies on an equal peak of the reference's own heatmap."""

from __future__ import annotations

import numpy as np

from trtsurgeon.graph import Array

_CUBIC = -0.75  # as torchvision resizes heatmaps


def height_at(heatmap: Array, point: Array, corners: Array) -> float:
    """The heatmap, stretched over the box, at a point in the image."""
    sides = np.maximum(corners[2:] - corners[:2], 1)
    places = (point - corners[:2]) / sides * heatmap.shape[::-1] - 0.5
    if not (np.abs(places) < 2 * max(heatmap.shape)).all():
        return np.nan
    (columns, across), (rows, down) = map(_taps, places, heatmap.shape[::-1])
    return float(down @ heatmap[np.ix_(rows, columns)] @ across)


def least_peak(heatmap: Array, point: Array, corners: Array) -> float:
    """What the peak at `point` reaches at least, on any grid of whole pixels."""
    steps = (-0.5, 0, 0.5)
    return min(height_at(heatmap, point + np.array([x, y]), corners) for x in steps for y in steps)


def _taps(place: float, length: int) -> tuple[Array, Array]:
    taps = int(np.floor(place)) + np.arange(-1, 3)
    gap = np.abs(taps - place)
    near = ((_CUBIC + 2) * gap - (_CUBIC + 3)) * gap**2 + 1
    far = _CUBIC * (((gap - 5) * gap + 8) * gap - 4)
    return np.clip(taps, 0, length - 1), np.where(gap <= 1, near, far)
