"""Assigning ROIs to the levels of a feature pyramid."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from trtsurgeon.graph import Builder, Signature, Value
from trtsurgeon.ops.base import INT32, dims, pad_rows
from trtsurgeon.ops.levels import Levels


@dataclass(frozen=True, kw_only=True)
class DistributeFpnProposals(Levels):
    """Sorts ROIs [N, 4] into L levels, keeping their order within each.

    With `counted`, an int32 [B] input holds the ROIs per image; rows beyond its sum go nowhere.
    Outputs, padded with zeros: the ROIs [L, N, 4], their input rows [L, N], the counts [L, B], and
    for each input its row among the levels joined without padding [N, 1].
    """

    op_type = "SurgeonDistributeFpnProposals"

    counted: bool = False

    def signatures(self, inputs: Sequence[Value]) -> list[Signature]:
        levels, rois = len(self.least_areas), dims(inputs[0], 2)[0]
        images = dims(inputs[1], 1)[0] if self.counted else 1
        shapes = [levels, rois], [levels, images], [rois, 1]
        return [(inputs[0].dtype, [levels, rois, 4]), *((INT32, shape) for shape in shapes)]

    def define(self, b: Builder, inputs: Sequence[Value]) -> Sequence[Value]:
        rois = inputs[0]
        length = b.length(rois, 0)
        sizes = b.larger(b.cast(inputs[1], np.int64), 0) if self.counted else length
        ends = b.unsqueeze(b.op("CumSum", sizes, 0), 1)
        rows = b.positions(length)
        starts = b.op("Sub", ends, b.unsqueeze(sizes, 1))
        in_image = b.cast(
            b.all_of(b.op("Less", rows, ends), b.op("Not", b.op("Less", rows, starts))), np.int32
        )
        boxes, sources, counts, order = [], [], [], []
        for mask in self.level_masks(b, rois):
            members = b.op("Mul", in_image, b.cast(mask, np.int32))
            chosen = b.squeeze(b.op("NonZero", b.reduce("ReduceSum", members, 0)), 0)
            boxes.append(pad_rows(b, b.take(rois, 0, chosen), length, 4)[0])
            sources.append(pad_rows(b, b.cast(chosen, np.int32), length)[0])
            counts.append(b.reduce("ReduceSum", members, 1))
            order.append(chosen)
        joined = b.concat(order, 0)
        places = b.cast(b.positions(b.length(joined, 0)), np.int32)
        restore = b.op("ScatterElements", b.full(length, 0, np.int32), joined, places)
        return [*map(b.stack, (boxes, sources, counts)), b.unsqueeze(restore, 1)]
