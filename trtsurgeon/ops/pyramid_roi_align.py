"""RoiAlign over all levels of a feature pyramid."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from functools import reduce

from trtsurgeon.graph import Builder, Signature, Value
from trtsurgeon.ops.levels import Levels
from trtsurgeon.ops.roi_align import RoiSampling


@dataclass(frozen=True, kw_only=True)
class PyramidRoiAlign(RoiSampling, Levels):
    """RoiAlign from each ROI's level. Inputs: the maps, float32 ROIs, int32 batch indices."""

    op_type = "SurgeonPyramidRoiAlign"
    rounds = True
    feature_inputs = slice(-2)
    row_inputs = slice(-2, None)

    spatial_scales: tuple[float, ...]

    def signatures(self, inputs: Sequence[Value]) -> list[Signature]:
        return [self.pooled_signature(inputs[0], inputs[-2])]

    def define(self, b: Builder, inputs: Sequence[Value]) -> Sequence[Value]:
        *maps, rois, images = inputs
        levels = zip(maps, self.spatial_scales, self.level_masks(b, rois), strict=True)
        pooled = [
            self.pool(b, features, rois, images, scale, [mask]) for features, scale, mask in levels
        ]
        return [reduce(lambda total, level: b.op("Add", total, level), pooled)]
