"""Sizes to suggest: those that a network can take, and one that leaves a letterbox no bars."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence

from trtsurgeon.pipeline import FramePipeline

_USUAL_STRIDE = 32
_LARGEST_SHARE = 0.8  # of the pixels: a smaller gain is not worth a remark


def rounded_up(size: tuple[int, int]) -> list[tuple[int, int]]:
    """The next sizes that the usual largest strides divide."""
    strides = _USUAL_STRIDE, 2 * _USUAL_STRIDE, 4 * _USUAL_STRIDE
    sizes = ((-(-size[0] // n) * n, -(-size[1] // n) * n) for n in strides)
    return [each for each in dict.fromkeys(sizes) if each != size]


def fitting_size(
    pipeline: FramePipeline, metadata: Mapping[str, str], frame: Sequence[int]
) -> tuple[int, int] | None:
    """For frames of this height and width. None unless that saves much, and can be had."""
    preparation, stated = pipeline.preparation, metadata.get("stride", "")
    side = preparation.height
    if preparation.width != side or preparation.resize == "stretch" or pipeline.head.has_queries:
        return None
    stride = max(int(stated) if stated.isdecimal() and len(stated) < 5 else 0, _USUAL_STRIDE)
    height, width = (math.ceil(round(n * side / max(frame)) / stride) * stride for n in frame)
    return (height, width) if 0 < height * width <= _LARGEST_SHARE * side * side else None
