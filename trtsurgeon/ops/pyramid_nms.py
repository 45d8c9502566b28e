"""NMS that decodes a YOLO's boxes itself, from the head's feature maps."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from trtsurgeon.graph import Builder, Signature, Value
from trtsurgeon.ops.base import FLOAT32, PluginOp, dims
from trtsurgeon.ops.detection_nms import DetectionNms, detection_signatures

_SELECTING = (
    *("max_output", "score_threshold", "iou_threshold"),
    *("background_class", "class_agnostic", "best_class"),
)


@dataclass(frozen=True)
class PyramidNms(PluginOp):
    """DetectionNms of a YOLO's maps, before their decoding; see docs/ops/pyramid_nms.md.

    Inputs: each level's sides [B, 4 * bins, H, W], then each level's logits [B, classes, H, W].
    Outputs: those of DetectionNms, in FP32.
    """

    op_type = "SurgeonPyramidNms"
    rounds = True
    feature_inputs = slice(None)

    strides: tuple[float, ...]
    max_output: int
    score_threshold: float
    iou_threshold: float
    background_class: int = -1
    class_agnostic: bool = False
    best_class: bool = False

    def signatures(self, inputs: Sequence[Value]) -> list[Signature]:
        return detection_signatures(dims(inputs[0], 4)[0], self.max_output, FLOAT32, FLOAT32)

    def define(self, b: Builder, inputs: Sequence[Value]) -> Sequence[Value]:
        suppression = suppression_of(self)
        return suppression.define(b, self.decode(b, inputs))

    def decode(self, b: Builder, inputs: Sequence[Value]) -> list[Value]:
        """Corners [B, anchors, 4] and scores [B, anchors, classes]."""
        levels = len(self.strides)
        sides = zip(inputs[:levels], self.strides, strict=True)
        corners = b.concat([_corners(b, level, stride) for level, stride in sides], 1)
        logits = b.concat([pixel_rows(b, level) for level in inputs[levels:]], 1)
        return [corners, b.op("Sigmoid", logits)]


class HalfPyramidNms(PyramidNms):
    """For half maps, which its plugin takes channels-last alone."""

    op_type = "SurgeonHalfPyramidNms"


def suppression_of(op: PluginOp, pixel_offset: float = 0) -> DetectionNms:
    """The NMS of decoded rows that has this op's thresholds."""
    return DetectionNms(
        **{name: getattr(op, name) for name in _SELECTING}, pixel_offset=pixel_offset
    )


def pixel_rows(b: Builder, level: Value) -> Value:
    """[B, pixels, channels] in FP32"""
    pixels = b.op("Mul", b.length(level, 2), b.length(level, 3))
    return b.transpose(b.reshape(b.cast(level, np.float32), 0, 0, pixels), 0, 2, 1)


def cell_places(b: Builder, level: Value) -> Value:
    """[pixels, 2] in FP32: the column and the row of each."""
    places = b.positions(b.op("Mul", b.length(level, 2), b.length(level, 3)))
    width = b.larger(b.length(level, 3), 1)
    cells = b.stack([b.op("Mod", places, width), b.op("Div", places, width)])
    return b.cast(b.transpose(cells, 1, 0), np.float32)


def _corners(b: Builder, sides: Value, stride: float) -> Value:
    rows, bins = pixel_rows(b, sides), b.op("Div", b.length(sides, 1), 4)
    logits = b.reshape(rows, 0, 0, 4, bins)
    weighted = b.op("Mul", b.op("Softmax", logits, axis=3), b.cast(b.positions(bins), np.float32))
    distances = b.op("Where", b.op("Equal", bins, 1), logits, weighted)

    centres = b.op("Add", b.concat([cell_places(b, sides)] * 2, 1), 0.5)
    reach = b.op("Mul", b.reduce("ReduceSum", distances, 3), np.array([-1, -1, 1, 1], np.float32))
    return b.op("Mul", b.op("Add", centres, reach), stride)
