"""Which level of a feature pyramid a box belongs to."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from trtsurgeon.graph import Builder, Value
from trtsurgeon.ops.base import PluginOp

MOST_LEVELS = 16


@dataclass(frozen=True, kw_only=True)
class Levels(PluginOp):
    """Each level takes a closed range of areas, (x2 - x1 + offset) * (y2 - y1 + offset)."""

    least_areas: tuple[float, ...]
    most_areas: tuple[float, ...]
    pixel_offset: float = 0.0
    flipped_is_empty: bool = False  # a box flipped on either axis has area 0
    other_level: int = -1  # for a negative or NaN area; -1 for none

    def level_masks(self, b: Builder, boxes: Value) -> list[Value]:
        boxes = b.cast(boxes, np.float32)
        width, height = (b.op("Sub", b.take(boxes, 1, i + 2), b.take(boxes, 1, i)) for i in (0, 1))
        area = b.op("Mul", *(b.op("Add", side, self.pixel_offset) for side in (width, height)))
        if self.flipped_is_empty:
            area = b.op(
                "Where", b.op("Or", b.op("Less", width, 0), b.op("Less", height, 0)), 0, area
            )
        is_other = b.op("Or", b.op("IsNaN", area), b.op("Less", area, 0))
        masks = []
        for level, (least, most) in enumerate(zip(self.least_areas, self.most_areas, strict=True)):
            outside = b.op("Or", b.op("Less", area, least), b.op("Greater", area, most))
            inside = b.op("Not", b.op("Or", outside, is_other))
            masks.append(b.op("Or", inside, is_other) if level == self.other_level else inside)
        return masks
