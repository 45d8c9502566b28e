"""Filters rewritten so that one kernel runs them all."""

from __future__ import annotations

import numpy as np

from trtsurgeon.graph import Array
from trtsurgeon.ops.chain.steps import BLOCK_CHANNELS, PACK, Pads, Pair, Window


def merge_groups(filters: Array, groups: int, merged: int) -> Array:
    """The same convolution with fewer groups, `merged` of them, and zeros between the old ones."""
    count, depth, *kernel = filters.shape
    each = groups // merged
    blocks = filters.reshape(merged, each, count // groups, 1, depth, *kernel)
    diagonal = np.eye(each, dtype=filters.dtype).reshape(each, 1, each, 1, 1, 1)
    return np.reshape(blocks * diagonal, (count, each * depth, *kernel))


def runnable_groups(filters: Array, groups: int) -> int:
    """A group reads and writes whole packs."""
    count, channels = len(filters), filters.shape[1] * groups
    fitting = [
        merged
        for merged in range(2, groups + 1)
        if not (groups % merged or channels // merged % PACK or count // merged % PACK)
    ]
    return max(fitting, default=1)


def on_blocks(filters: Array, window: Window) -> tuple[Array, Window, Pads]:
    """A convolution of even strides as one on blocks of 2x2 pixels, and the image's pads."""
    count, _, height, width = filters.shape
    even = np.pad(filters[:, :BLOCK_CHANNELS], [(0, 0), (0, 0), (0, height % 2), (0, width % 2)])
    kernel = (height + 1) // 2, (width + 1) // 2
    split = even.reshape(count, BLOCK_CHANNELS, kernel[0], 2, kernel[1], 2)
    top, left, bottom, right = window.pads
    return (
        split.transpose(0, 3, 5, 1, 2, 4).reshape(count, -1, *kernel),
        Window(kernel, (window.strides[0] // 2, window.strides[1] // 2)),
        (top, left, bottom + height % 2, right + width % 2),
    )


def untranspose(
    filters: Array, strides: Pair, pads: Pads, output_padding: Pair
) -> tuple[Array, Window, Pads]:
    """A ConvTranspose as a convolution that makes each phase of the strides, and the crop."""
    depth, count, *kernel = filters.shape
    taps = [-(-side // stride) for side, stride in zip(kernel, strides, strict=True)]
    spare = [taps[axis] * strides[axis] - kernel[axis] for axis in (0, 1)]
    whole = np.pad(filters, [(0, 0), (0, 0), (0, spare[0]), (0, spare[1])])
    phases = whole.reshape(depth, count, taps[0], strides[0], taps[1], strides[1])
    flipped = phases[:, :, ::-1, :, ::-1].transpose(3, 5, 1, 0, 2, 4).reshape(-1, depth, *taps)
    after = [pads[2 + axis] + spare[axis] - output_padding[axis] for axis in (0, 1)]
    more = [max(-(after[axis] // strides[axis]), 0) for axis in (0, 1)]  # pixels, to crop from
    top, left = taps[0] - 1, taps[1] - 1
    return (
        flipped,
        Window((taps[0], taps[1]), pads=(top, left, top + more[0], left + more[1])),
        (pads[0], pads[1], after[0] + more[0] * strides[0], after[1] + more[1] * strides[1]),
    )
