"""Pasting each detection's mask into the image, as in Mask R-CNN."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from trtsurgeon.graph import Builder, Signature, Value
from trtsurgeon.ops.base import PluginOp, dims


@dataclass(frozen=True)
class PasteMasks(PluginOp):
    """Resizes each mask [N, h, w] to its box, linearly, on an image of zeros [N, H, W].

    Boxes are int32 and include their last pixel. The other two inputs are 0..H-1 and 0..W-1.
    """

    op_type = "SurgeonPasteMasks"
    rounds = True
    row_inputs = slice(2)
    costly_inputs = slice(1, 2)

    def signatures(self, inputs: Sequence[Value]) -> list[Signature]:
        masks, _, rows, columns = inputs
        return [(masks.dtype, [dims(masks, 3)[0], *dims(rows, 1), *dims(columns, 1)])]

    def define(self, b: Builder, inputs: Sequence[Value]) -> Sequence[Value]:
        masks, boxes, *pixels = inputs
        rows, columns = (b.cast(value, np.int64) for value in pixels)

        def paste(b: Builder, mask: Value, box: Value) -> list[Value]:
            x1, y1, x2, y2 = (b.slice(box, 0, i, i + 1) for i in range(4))
            sides = [
                b.op("Add", b.op("Sub", last, first), 1) for first, last in ((y1, y2), (x1, x2))
            ]
            image = b.resize(mask, [b.larger(side, 1) for side in sides], "linear")
            # What lies outside the box reads a border of zeros.
            image = b.pad(image, [1, 1, 1, 1])
            for axis, (at, first, side) in enumerate(
                zip((rows, columns), (y1, x1), sides, strict=True)
            ):
                offset = b.op("Sub", at, first)
                inside = b.all_of(b.op("Greater", offset, -1), b.op("Less", offset, side))
                image = b.take(image, axis, b.where(inside, b.op("Add", offset, 1), 0))
            return [image]

        (images,) = b.for_each(paste, b.cast(masks, np.float32), b.cast(boxes, np.int64))
        shape = b.shape(b.length(masks, 0), b.length(rows, 0), b.length(columns, 0))
        return [b.cast(b.op("Reshape", images, shape), masks.dtype)]
