"""A mask cut to its bounds, so that the work on it does not grow with the frame."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from trtsurgeon.pipeline.arrays import Array
from trtsurgeon.pipeline.packed_masks import WORD, PackedMasks

Bounds = tuple[int, int, int, int]  # left, top, right, bottom


class Cutout(NamedTuple):
    left: int
    top: int
    pixels: Array  # bool [h, w]

    @classmethod
    def of_edges(cls, edges: Array, height: int) -> Cutout:
        """From where it begins and ends in turn, counting down the columns of such a frame."""
        if not len(edges):
            return cls(0, 0, np.zeros((0, 0), bool))
        columns, rows = np.divmod(edges - np.arange(len(edges)) % 2, height)  # of pixels within
        is_wrapped = (columns[::2] != columns[1::2]).any()
        top, bottom = (0, height) if is_wrapped else (int(rows.min()), int(rows.max()) + 1)
        shape = int(columns[-1] - columns[0]) + 1, bottom - top
        places = edges - columns * (height - shape[1]) - columns[0] * shape[1] - top
        lengths = np.diff(places, prepend=0, append=shape[0] * shape[1])
        pixels = np.repeat(np.arange(len(lengths)) % 2 == 1, lengths)
        return cls(int(columns[0]), top, pixels.reshape(shape).T)

    @property
    def bounds(self) -> Bounds:
        height, width = self.pixels.shape
        return self.left, self.top, self.left + width, self.top + height

    def within(self, bounds: Bounds) -> Array:
        """The mask's pixels there, whether that is more or less than the cutout."""
        left, top, right, bottom = bounds
        pixels = np.zeros((bottom - top, right - left), bool)
        x, y = self.left - left, self.top - top
        own, there = self.pixels[max(-y, 0) :, max(-x, 0) :], pixels[max(y, 0) :, max(x, 0) :]
        height, width = map(min, own.shape, there.shape)
        there[:height, :width] = own[:height, :width]
        return pixels


def packed(cutouts: Sequence[Cutout], size: tuple[int, int]) -> PackedMasks:
    """As masks of this height and width."""
    windows, words = np.zeros((len(cutouts), 4), np.int32), [np.zeros(0, np.uint32)]
    for window, cutout in zip(windows, cutouts, strict=True):
        left, top, right, bottom = cutout.bounds
        own = PackedMasks.of(cutout.within((left - left % WORD, top, right, bottom))[None])
        if own.have_pixels()[0]:
            window[:] = own.windows[0] + [left // WORD, top] * 2
            words.append(own.words)
    return PackedMasks.in_turn(size, windows, np.concatenate(words))
