"""Fitting a frame to a network's input in numpy, with the bytes that OpenCV gives."""

from __future__ import annotations

import math
from dataclasses import dataclass

import numpy as np

from trtsurgeon.graph import Array
from trtsurgeon.heads.pipeline import FILL, Preparation

_ONE = 2048  # OpenCV's weights have 11 bits


@dataclass(frozen=True)
class Placement:
    """Where a frame lies in the network's input. Each pair is x, y."""

    corner: tuple[int, int]
    gain: tuple[float, float]
    size: tuple[int, int]  # there
    frame: tuple[int, int]  # its own

    @property
    def window(self) -> tuple[int, int, int, int]:
        (left, top), (width, height) = self.corner, self.size
        return left, top, left + width, top + height

    def to_frame(self, points: Array, clip: bool = False) -> Array:
        """Of [..., 2] in the input's pixels."""
        corner, gain = np.array([self.corner, self.gain], np.float32)
        points = (points - corner) / gain
        return np.asarray(np.clip(points, 0, self.frame) if clip else points, np.float32)


def place(rows: int, columns: int, preparation: Preparation) -> Placement:
    height, width = preparation.height, preparation.width
    ratio = min(height / rows, width / columns)
    whole = round if preparation.resize == "letterbox" else int
    high, wide = (max(whole(side * ratio), 1) for side in (rows, columns))
    top = left = 0
    if preparation.resize == "stretch":
        high, wide = height, width
    elif preparation.resize == "letterbox":
        top, left = (height - high) // 2, (width - wide) // 2
    gain = (ratio, ratio) if preparation.resize == "top-left" else (wide / columns, high / rows)
    return Placement((left, top), gain, (wide, high), (columns, rows))


def fit(frame: Array, preparation: Preparation) -> tuple[Array, Placement]:
    placement = place(frame.shape[0], frame.shape[1], preparation)
    left, top, right, bottom = placement.window
    canvas = np.full((preparation.height, preparation.width, 3), FILL, np.uint8)
    canvas[top:bottom, left:right] = resize(frame, bottom - top, right - left)
    return canvas, placement


def resize(frame: Array, height: int, width: int) -> Array:
    """cv2.resize with INTER_LINEAR, in its fixed-point steps."""
    columns, across = _taps(frame.shape[1], width, flat_ends=True)
    rows, down = _taps(frame.shape[0], height, flat_ends=False)
    total = np.full((height, width, frame.shape[2]), 2, np.int32)
    for row, weight in zip(rows, down, strict=True):
        lines = frame[row]
        line = sum(lines[:, c] * w[:, None] for c, w in zip(columns, across, strict=True))
        total += weight[:, None, None] * (line >> 4) >> 16
    return (total >> 2).astype(np.uint8)


def rows_read(source: int, target: int) -> tuple[int, range]:
    """A resize's taps repeat. Their period, and the rows of each period that can have a weight.

    From 1080 rows to 360, only the middle one of every three counts.
    """
    period = source // math.gcd(source, target)
    margin = max((source - target) // (2 * target), 0)
    return period, range(margin, period - margin)


def _taps(source: int, target: int, flat_ends: bool) -> tuple[Array, Array]:
    """Two pixels for each of the target's, and their weights."""
    position = ((np.arange(target) + 0.5) * (source / target) - 0.5).astype(np.float32)
    first = np.floor(position)
    share = position - first
    if flat_ends:
        share[(first < 0) | (first >= source - 1)] = 0
    pixels = np.clip([first, first + 1], 0, source - 1).astype(np.intp)
    return pixels, np.rint(np.array([1 - share, share]) * _ONE).astype(np.int32)
