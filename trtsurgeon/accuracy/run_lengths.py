"""Masks as COCO's run lengths, at the frame's size."""

from __future__ import annotations

import math
from collections.abc import Mapping
from typing import Any

import numpy as np
from PIL import Image

from trtsurgeon.accuracy.dataset import Label, Rle, from_extra
from trtsurgeon.graph import Array


def _codec() -> Any:
    return from_extra("faster_coco_eval").mask


def checked_rle(given: Mapping[str, Any], size: tuple[int, int]) -> Rle:
    """The metric would give a damaged one an IoU of -1, and say nothing."""
    counts = given["counts"]
    if list(given["size"]) != list(size):
        raise ValueError(f"its RLE has the size {given['size']}, and its image {list(size)}")
    if isinstance(counts, list):
        if min(counts, default=0) < 0 or sum(counts) != math.prod(size):
            raise ValueError("its RLE's counts do not add up to its size")
        return _compressed([int(count) for count in counts], size)
    rle = {"size": list(size), "counts": counts.encode()}
    try:
        _codec().decode([rle])
    except (ValueError, RuntimeError) as error:
        raise ValueError("its RLE's counts do not add up to its size") from error
    return rle


def label_rle(label: Label, size: tuple[int, int]) -> Rle:
    if isinstance(label.outline, dict):
        return label.outline
    if not label.outline:
        return _compressed([math.prod(size)], size)
    polygons = [polygon.ravel().tolist() for polygon in label.outline]
    return dict(_codec().merge(_codec().frPyObjects(polygons, *size)))


def frame_rle(mask: Array, size: tuple[int, int]) -> Rle:
    """A mask of the whole frame, resized bilinearly to `size`. Only its extent takes any work."""
    spans = [_span(np.any(mask, 1 - axis), size[axis]) for axis in (0, 1)]
    (top, bottom), (left, right) = spans
    if top == bottom:
        return _compressed([math.prod(size)], size)
    along_y, along_x = (mask.shape[axis] / size[axis] for axis in (0, 1))
    source = (
        left * along_x,
        top * along_y,
        min(right * along_x, mask.shape[1]),
        min(bottom * along_y, mask.shape[0]),
    )
    image = Image.fromarray(mask.astype(np.uint8) * np.uint8(255))
    patch = image.resize((right - left, bottom - top), Image.Resampling.BILINEAR, source)
    # Runs go down the columns. One that goes on in the next column ends and starts at one place.
    columns, rows = np.nonzero(np.diff(np.pad(np.asarray(patch).T > 127, [(0, 0), (1, 1)])))
    edges, repeats = np.unique((left + columns) * size[0] + top + rows, return_counts=True)
    edges = edges[(repeats == 1) & (edges < math.prod(size))]
    return _compressed(np.diff(edges, prepend=0, append=math.prod(size)).tolist(), size)


def _span(is_set: Array, length: int) -> tuple[int, int]:
    """What these pixels of the mask can reach among `length` of the frame."""
    (places,), gain = np.nonzero(is_set), length / len(is_set)
    if not places.size:
        return 0, 0
    return max(math.floor(places[0] * gain) - 1, 0), min(
        math.ceil((places[-1] + 1) * gain) + 1, length
    )


def _compressed(counts: list[int], size: tuple[int, int]) -> Rle:
    return dict(_codec().frPyObjects({"size": list(size), "counts": counts}, *size))
