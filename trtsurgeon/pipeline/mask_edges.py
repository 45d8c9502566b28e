"""Masks at the frame's size, worked out from their outlines and not pixel by pixel.

A mask is resized bilinearly, and holds the pixels that come out above a half. Down a column of the
frame it then begins and ends where it does in the nearest column of the network's mask. The second
nearest only moves such an edge, by up to half a pixel.
"""

from __future__ import annotations

from functools import lru_cache
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from trtsurgeon.pipeline.arrays import Array
from trtsurgeon.pipeline.cutouts import Bounds
from trtsurgeon.pipeline.packed_masks import WORD, PackedMasks

_MOST_AT_ONCE = 16  # masks. Together they share numpy's calls, and more would outgrow the cache


def mask_edges(masks: PackedMasks, window: Bounds, size: tuple[int, int]) -> list[Array]:
    """Where each mask begins and ends in turn, counting the frame's pixels down its columns.

    `window` is the part of the masks that covers the frame, and `size` its height and width.
    """
    groups = (masks[first : first + _MOST_AT_ONCE] for first in range(0, len(masks), _MOST_AT_ONCE))
    return [edges for group in groups for edges in _edges(group, window, size)]


def _edges(masks: PackedMasks, window: Bounds, size: tuple[int, int]) -> list[Array]:
    (left, top, right, bottom), (height, width) = window, size
    sheet, columns = _Sheet.of(masks, top, bottom), _columns(masks.size[1], left, right, width)
    pitch, pixels = sheet.pixels.shape[1], sheet.pixels.ravel()
    above = np.flatnonzero(pixels[:-pitch] != pixels[pitch:])  # the pixel above each edge
    line = above // pitch
    owner, column = sheet.owners[line], above - line * pitch
    row, column = line + sheet.downs[owner] - top, column + sheet.acrosses[owner]
    sign = (2 * pixels[above] - 1) * ((row > 0) & (row < bottom - top))  # none moves off a border

    # From here on, an edge stands once for each of the frame's columns that are nearest to it.
    counts = columns.counts[column]
    edge = np.repeat(np.arange(len(counts)), counts)
    x = np.arange(len(edge)) + (columns.firsts[column] + counts - counts.cumsum())[edge]
    beside = above[edge] + columns.sides[x]
    # It moves down if both pixels beside it are like the one above it, and up if neither is.
    move = (pixels[beside] + pixels[beside + pitch] - 1) * sign[edge] * columns.leans[x]
    y = ((row[edge] + move) * (height / (bottom - top)) + 0.5).astype(np.int64)

    starts = np.arange(len(masks) + 1) * (height * width + 1)  # so that no two masks touch
    places = _without_pairs(np.sort(starts[owner][edge] + x * height + y))
    spans = pairwise(places.searchsorted(starts).tolist())
    return [places[first:last] - starts[n] for n, (first, last) in enumerate(spans)]


def _without_pairs(places: Array) -> Array:
    """Two edges at one place are none, as where a run goes on in the next column."""
    runs = places.reshape(-1, 2)
    places = runs.compress(runs[:, 0] < runs[:, 1], 0).ravel()
    gaps = places[1:-1].reshape(-1, 2)
    inner = gaps.compress(gaps[:, 0] < gaps[:, 1], 0).ravel()
    return np.concatenate([places[:1], inner, places[-1:]])


class _Sheet(NamedTuple):
    """The masks' rectangles below each other, with a blank border around each."""

    pixels: Array  # int8, 0 or 1
    owners: Array  # of the edge below each line
    downs: Array  # for each mask: from a line's number to that of the row below it
    acrosses: Array  # and from a place in the line to its column

    @classmethod
    def of(cls, masks: PackedMasks, first_row: int, last_row: int) -> _Sheet:
        lefts, tops, rights, bottoms = masks.windows.T.astype(np.int64)
        tops, bottoms = (rows.clip(first_row, last_row) for rows in (tops, bottoms))
        heights = bottoms - tops + 1
        lines = heights.cumsum() - heights
        pixels = np.zeros((heights.sum() + 1, (rights - lefts).max() * WORD + 2), np.int8)
        for n, line in enumerate(lines.tolist()):
            (rows, _), patch = masks.patch(n)
            patch = patch[max(first_row - rows.start, 0) : max(last_row - rows.start, 0)]
            pixels[line + 1 :, 1:][: len(patch), : patch.shape[1]] = patch.view(np.int8)
        return cls(
            pixels, np.repeat(np.arange(len(masks)), heights), tops - lines, lefts * WORD - 1
        )


class _Columns(NamedTuple):
    firsts: Array  # for each column of a mask: the first of the frame's that are nearest to it
    counts: Array  # and how many those are
    sides: Array  # for each of the frame's: the step to the second nearest, -1 or 1
    leans: Array  # and how far that moves an edge


@lru_cache(64)
def _columns(mask_width: int, left: int, right: int, width: int) -> _Columns:
    centres = (np.arange(width) + 0.5) * ((right - left) / width) + left - 0.5
    centres = centres.clip(left, right - 1)
    nearest = (centres + 0.5).astype(np.int64)
    counts, weights = np.bincount(nearest, minlength=mask_width), np.abs(centres - nearest)
    sides = np.where(centres < nearest, -1, 1)
    return _Columns(counts.cumsum() - counts, counts, sides, weights / (2 - 2 * weights))
