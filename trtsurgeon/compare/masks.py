"""Comparing two masks of one detection."""

from __future__ import annotations

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from trtsurgeon.compare.tables import Table
from trtsurgeon.graph import Array
from trtsurgeon.pipeline.arrays import sigmoid

_PASTE_MARGIN = 0.25  # of the box: a mask is padded before it is pasted


def mask_iou(expected: Array, found: Array, spare_pixels: int = 0) -> float:
    """Of masks from 0 to 1. A soft pixel counts by its value, so none flips at a threshold."""
    if expected.dtype == found.dtype == np.bool_:
        both, some = np.count_nonzero(expected & found), np.count_nonzero(expected | found)
        return min((both + spare_pixels * bool(both)) / some, 1.0) if some else 1.0
    if np.array_equal(expected, found, equal_nan=expected.dtype.kind == "f"):
        return 1.0
    if min(expected.min(), found.min()) < 0:  # no mask after all
        return 0.0
    shared, either = (
        float(pick(expected, found).sum(dtype=np.float64)) for pick in (np.minimum, np.maximum)
    )
    is_hard = spare_pixels and shared and np.isin([expected, found], (0, 1)).all()
    iou = (shared + (spare_pixels if is_hard else 0)) / either if either else 0.0
    return min(iou, 1.0) if np.isfinite(iou) else 0.0


def iou_if_pasted_apart(expected: Array, found: Array, box: Array) -> float:
    """The IoU, allowing for a shift of one pixel, if the masks were pasted that far apart.

    Pasting rounds the box to whole pixels, and resizes the mask to that.
    """
    expected, found = (
        mask.reshape(-1, *mask.shape[-2:]).astype(np.float32) for mask in (expected, found)
    )
    if not expected.any() or not found.any() or not np.isfinite(found).all():
        return 0.0
    extents = np.array([_extent(expected), _extent(found)])
    apart = np.abs(extents[0] - extents[1]).max()
    (top, left), (bottom, right) = extents[:, :2].min(0), extents[:, 2:].max(0)
    is_cut = [top == 0, left == 0, bottom == expected.shape[1], right == expected.shape[2]]
    margin = _PASTE_MARGIN * np.tile(box[2:] - box[:2], 2) + 3
    fills_its_box = (np.abs([left, top, right, bottom] - box) <= margin).all()
    if apart > 1 or not (apart or any(is_cut)) or not fills_its_box:
        return 0.0
    window = np.s_[:, max(top - 1, 0) : bottom + 1, max(left - 1, 0) : right + 1]
    low = high = np.pad(expected[window], [(0, 0), (1, 1), (1, 1)], "edge")
    for axis in (1, 2):
        low, high = (
            sliding_window_view(low, 3, axis).min(-1),
            sliding_window_view(high, 3, axis).max(-1),
        )
    return mask_iou(np.clip(found[window], low, high), found[window])


def _extent(mask: Array) -> list[int]:
    rows, columns = np.flatnonzero(mask.any((0, 2))), np.flatnonzero(mask.any((0, 1)))
    return [rows[0], columns[0], rows[-1] + 1, columns[-1] + 1]


def prototype_iou(expected: Table, row: int, found: Table, other: int) -> float:
    """Of the masks that coefficients and prototypes make, within the reference's box.

    Whole masks are compared where the size of the model's input is not known.
    """
    name, field = expected.head.prototypes or "", expected.head.field("coefficient")
    assert field is not None
    maps, window = expected.tensors[name], np.s_[:, :, :]
    image = min(expected.images[row], len(maps) - 1)
    box = np.full(4, np.nan) if expected.corners is None else expected.corners[row]
    if found.image_size and np.isfinite(box).all():
        lengths = np.array(maps.shape[:1:-1])
        low, high = box.reshape(2, 2) * lengths / found.image_size[::-1]
        low = np.clip(np.floor(low), 0, lengths - 1).astype(int)
        high = np.clip(np.ceil(high), low + 1, lengths).astype(int)
        window = np.s_[:, low[1] : high[1], low[0] : high[0]]

    def mask(side: Table, row: int) -> Array:
        weights, planes = side.cell(field, row).astype(float), side.tensors[name][image][window]
        # A mask of next to nothing has no IoU to speak of, so both get one more pixel.
        return np.append(sigmoid(np.tensordot(weights, planes, 1)), 1)

    with np.errstate(invalid="ignore", over="ignore"):
        return mask_iou(mask(expected, row), mask(found, other))
