"""Resizing in numpy, with the bytes that OpenCV gives."""

from __future__ import annotations

import math

import numpy as np

from trtsurgeon.pipeline.arrays import Array

_ONE = 2048  # OpenCV's weights have 11 bits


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
    return (period, range(margin, period - margin)) if margin else (1, range(1))


def _taps(source: int, target: int, flat_ends: bool) -> tuple[Array, Array]:
    """Two pixels for each of the target's, and their weights."""
    position = ((np.arange(target) + 0.5) * (source / target) - 0.5).astype(np.float32)
    first = np.floor(position)
    share = position - first
    if flat_ends:
        share[(first < 0) | (first >= source - 1)] = 0
    pixels = np.clip([first, first + 1], 0, source - 1).astype(np.intp)
    return pixels, np.rint(np.array([1 - share, share]) * _ONE).astype(np.int32)
