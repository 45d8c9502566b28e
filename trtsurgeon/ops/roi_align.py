"""RoiAlign as a plugin."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from trtsurgeon.errors import BadInput
from trtsurgeon.graph import Builder, Signature, Value
from trtsurgeon.ops.base import PluginOp, dims

HALF_PIXEL_OPSET = 16


@dataclass(frozen=True)
class RoiSampling(PluginOp):
    """The attributes of the ops that pool ROIs."""

    output_height: int
    output_width: int
    sampling_ratio: int
    half_pixel: bool
    take_max: bool

    def pooled_signature(self, features: Value, rois: Value) -> Signature:
        shape = [dims(rois, 2)[0], dims(features, 4)[1], self.output_height, self.output_width]
        return features.dtype, shape

    def pool(
        self,
        b: Builder,
        features: Value,
        rois: Value,
        images: Value,
        scale: float,
        wanted: Sequence[Value] = (),
    ) -> Value:
        """ONNX's RoiAlign, but zeros for ROIs that onnxruntime refuses or that are not wanted."""
        if self.half_pixel and b.opset < HALF_PIXEL_OPSET:
            raise BadInput(
                f"Opset {b.opset} has no half-pixel RoiAlign. Raise the model to opset "
                f"{HALF_PIXEL_OPSET} with onnx.version_converter."
            )
        images = b.cast(images, np.int64)
        faults = [b.op("Not", b.op("Less", b.op("Abs", rois), np.inf))]
        if self.half_pixel and self.sampling_ratio == 0:
            faults.append(b.op("Less", b.slice(rois, 1, 2), b.slice(rois, 1, 0, 2)))
        fault_count = b.reduce("ReduceSum", b.cast(b.concat(faults, 1), np.float32), 1)
        valid = b.all_of(
            b.op("Less", fault_count, 1),
            b.op("Greater", images, -1),
            b.op("Less", images, b.length(features, 0)),
            *wanted,
        )
        coordinates = "half_pixel" if self.half_pixel else "output_half_pixel"
        pooled = b.op(
            "RoiAlign",
            b.cast(features, np.float32),
            b.op("Where", b.unsqueeze(valid, 1), rois, 0),
            b.op("Where", valid, images, 0),
            mode="max" if self.take_max else "avg",
            output_height=self.output_height,
            output_width=self.output_width,
            sampling_ratio=self.sampling_ratio,
            spatial_scale=scale,
            **(
                {"coordinate_transformation_mode": coordinates}
                if b.opset >= HALF_PIXEL_OPSET
                else {}
            ),
        )
        return b.cast(b.op("Where", b.unsqueeze(valid, 1, 2, 3), pooled, 0), features.dtype)


@dataclass(frozen=True)
class RoiAlign(RoiSampling):
    """Inputs: features, float32 ROIs, int32 batch indices."""

    op_type = "SurgeonRoiAlign"
    rounds = True
    feature_inputs = slice(1)
    row_inputs = slice(1, None)

    spatial_scale: float

    def signatures(self, inputs: Sequence[Value]) -> list[Signature]:
        return [self.pooled_signature(inputs[0], inputs[1])]

    def define(self, b: Builder, inputs: Sequence[Value]) -> Sequence[Value]:
        features, rois, images = inputs
        return [self.pool(b, features, rois, images, self.spatial_scale)]


@dataclass(frozen=True)
class HalfRoiAlign(RoiAlign):
    """For features and ROIs that are both half, to spare an engine the cast of the ROIs."""

    op_type = "SurgeonHalfRoiAlign"

    def define(self, b: Builder, inputs: Sequence[Value]) -> Sequence[Value]:
        features, rois, images = inputs
        return super().define(b, [features, b.cast(rois, np.float32), images])
