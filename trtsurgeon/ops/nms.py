"""ONNX's NonMaxSuppression with outputs of a fixed size."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from trtsurgeon.graph import Builder, Signature, Value
from trtsurgeon.ops.base import INT32, INT32_MAX, PluginOp, at_most, dims, pad_rows, product


@dataclass(frozen=True)
class NmsSettings(PluginOp):
    """The attributes of the ops that stand in for NonMaxSuppression."""

    center_point_box: bool = False
    max_output: int = INT32_MAX
    iou_threshold: float = 0.0
    filter_scores: bool = False
    score_threshold: float = 0.0


@dataclass(frozen=True)
class Nms(NmsSettings):
    """ONNX's NonMaxSuppression, giving int32 rows padded with zeros, and their count.

    With `runtime_settings`, three more inputs hold the limit (int32) and the IoU and score
    thresholds (float32); `max_output` then only sizes the output.
    """

    op_type = "SurgeonNms"

    runtime_settings: bool = False

    def signatures(self, inputs: Sequence[Value]) -> list[Signature]:
        batch, classes, boxes = dims(inputs[1], 3)
        rows = product(batch, classes, at_most(boxes, self.max_output))
        return [(INT32, [rows, 3]), (INT32, [1])]

    def define(self, b: Builder, inputs: Sequence[Value]) -> Sequence[Value]:
        boxes, scores = (b.cast(value, np.float32) for value in inputs[:2])
        if self.runtime_settings:
            limit, iou, score = inputs[2:]
            limit = b.smaller(b.cast(limit, np.int64), self.max_output)
        else:
            limit = b.shape(self.max_output)
            iou = b.constant([self.iou_threshold], np.float32)
            score = b.constant([self.score_threshold], np.float32)
        settings = [limit, iou, score] if self.filter_scores else [limit, iou]
        rows = b.op(
            "NonMaxSuppression",
            boxes,
            scores,
            *settings,
            center_point_box=int(self.center_point_box),
        )
        lists = b.op("Mul", b.length(scores, 0), b.length(scores, 1))
        capacity = b.op("Mul", lists, b.smaller(b.length(scores, 2), self.max_output))
        return pad_rows(b, b.cast(rows, np.int32), capacity, 3)
