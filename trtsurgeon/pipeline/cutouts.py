"""A mask cut to its bounds, so that the work on it does not grow with the frame."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from trtsurgeon.pipeline.arrays import Array
from trtsurgeon.pipeline.coco import Rle, coco_rle
from trtsurgeon.pipeline.packed_masks import WORD, PackedMasks

Bounds = tuple[int, int, int, int]  # left, top, right, bottom


class Cutout(NamedTuple):
    left: int
    top: int
    pixels: Array  # bool [h, w]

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

    def resized(self, window: Bounds, size: tuple[int, int]) -> Cutout:
        """As if all of `window` were resized bilinearly to this height and width."""
        from PIL import Image

        (left, right), (x1, x2), (from_x, to_x) = _reach(self.bounds[::2], window[::2], size[1])
        (top, bottom), (y1, y2), (from_y, to_y) = _reach(self.bounds[1::2], window[1::2], size[0])
        if not self.pixels.size or left >= right or top >= bottom:
            return Cutout(0, 0, np.zeros((0, 0), bool))
        image = Image.fromarray(self.within((x1, y1, x2, y2)) * np.uint8(255))
        box = from_x, from_y, to_x, to_y
        image = image.resize((right - left, bottom - top), Image.Resampling.BILINEAR, box)
        return Cutout(left, top, np.asarray(image) > 127)

    def run_lengths(self, size: tuple[int, int]) -> Rle:
        """In a frame of this height and width."""
        # A run that goes on in the next column ends and starts at one place.
        columns, rows = np.nonzero(np.diff(self.pixels.T, prepend=False, append=False))
        places = (self.left + columns) * size[0] + self.top + rows
        edges, repeats = np.unique(places, return_counts=True)
        edges = edges[(repeats == 1) & (edges < math.prod(size))]
        return coco_rle(np.diff(edges, prepend=0, append=math.prod(size)), size)

    def polygons(self) -> list[Array]:
        """The outline of each separate part as [points, 2], the longest first."""
        from contourpy import contour_generator

        tracer = contour_generator(z=np.pad(self.pixels, 1), fill_type="OuterOffset")
        outlines = []
        for points, starts in zip(*tracer.filled(0.5, 1.5), strict=True):
            ring = points[: starts[1] - 1]  # holes follow it
            steps = np.roll(ring, -1, 0) - ring
            bends = ring[(steps != np.roll(steps, 1, 0)).any(1)]
            outlines.append((len(ring), bends + np.array([self.left, self.top]) - 0.5))
        return [ring.astype(np.float32) for _, ring in sorted(outlines, key=lambda pair: -pair[0])]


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


def _reach(
    span: tuple[int, ...], window: tuple[int, ...], length: int
) -> tuple[tuple[int, int], tuple[int, int], tuple[float, float]]:
    """Along one axis: the new pixels that the span touches, the old ones that those read, and
    where the first lie among the second."""
    start, end = window
    step = (end - start) / length
    first = max(math.floor((span[0] - start) / step) - 1, 0)
    last = min(math.ceil((span[1] - start) / step) + 1, length)
    low, high, margin = start + first * step, min(start + last * step, end), math.ceil(step) + 1
    read = max(math.floor(low) - margin, start), min(math.ceil(high) + margin, end)
    return (first, last), read, (low - read[0], high - read[0])
