"""Labelled masks as COCO's run lengths."""

from __future__ import annotations

import math
from collections.abc import Mapping
from typing import Any

from trtsurgeon.accuracy.dataset import Label, from_extra
from trtsurgeon.pipeline.coco import Rle


def _codec() -> Any:
    return from_extra("faster_coco_eval").mask


def _rle(counts: list[int], size: tuple[int, int]) -> Rle:
    return dict(_codec().frPyObjects({"size": list(size), "counts": counts}, *size))


def checked_rle(given: Mapping[str, Any], size: tuple[int, int]) -> Rle:
    """The metric would give a damaged one an IoU of -1, and say nothing."""
    counts = given["counts"]
    if list(given["size"]) != list(size):
        raise ValueError(f"its RLE has the size {given['size']}, and its image {list(size)}")
    if isinstance(counts, list):
        if min(counts, default=0) < 0 or sum(counts) != math.prod(size):
            raise ValueError("its RLE's counts do not add up to its size")
        return _rle([int(count) for count in counts], size)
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
        return _rle([math.prod(size)], size)
    polygons = [polygon.ravel().tolist() for polygon in label.outline]
    return dict(_codec().merge(_codec().frPyObjects(polygons, *size)))
