"""Masks from prototypes in numpy. A mask is zero outside its box, so only the box is computed."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from trtsurgeon.pipeline.arrays import Array


class Patch(NamedTuple):
    """A mask's logits in a window of the network's input. The mask is where they are above 0."""

    window: tuple[slice, slice]  # rows, columns
    logits: Array


def mask_patches(
    prototypes: Array, coefficients: Array, boxes: Array, size: tuple[int, int]
) -> list[Patch]:
    planes = np.tensordot(coefficients, prototypes, 1)
    height, width = size
    patches = []
    for plane, (x1, y1, x2, y2) in zip(planes, boxes, strict=True):
        rows, columns = _span(y1, y2, height), _span(x1, x2, width)
        wide = np.ascontiguousarray(_upsampled(plane.T, width, columns).T)
        patches.append(Patch((rows, columns), _upsampled(wide, height, rows)))
    return patches


def full_masks(patches: Sequence[Patch], size: tuple[int, int]) -> Array:
    masks = np.zeros((len(patches), *size), bool)
    for mask, patch in zip(masks, patches, strict=True):
        mask[patch.window] = patch.logits > 0
    return masks


def _span(low: float, high: float, side: int) -> slice:
    """The pixels from `low` on and before `high`."""
    inside = np.flatnonzero((low <= np.arange(side)) & (np.arange(side) < high))
    return slice(int(inside[0]), int(inside[-1]) + 1) if len(inside) else slice(0, 0)


def _upsampled(plane: Array, length: int, part: slice) -> Array:
    """Linearly along the first axis, with half-pixel centres and clamped edges."""
    last = len(plane) - 1
    positions = np.clip((np.arange(length)[part] + 0.5) * len(plane) / length - 0.5, 0, last)
    before = positions.astype(np.intp)
    share = (positions - before).astype(np.float32)[:, None]
    return np.asarray(plane[before] * (1 - share) + plane[np.minimum(before + 1, last)] * share)
