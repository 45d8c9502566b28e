"""Thresholding, NMS and top-k in one op, from a raw head to final detections."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from trtsurgeon.graph import Builder, Dim, Signature, Value
from trtsurgeon.ops.base import INT32, PluginOp, dims, pad_rows
from trtsurgeon.ops.grouped_nms import GroupedNms

MOST_DETECTIONS = 1 << 24


def detection_signatures(
    images: Dim | None, most: int, boxes: np.dtype | None, scores: np.dtype | None, width: int = 4
) -> list[Signature]:
    """Of the count, the boxes, the scores, the classes and the source indices."""
    rows = [images, most]
    found: list[Signature] = [(boxes, [*rows, width]), (scores, rows)]
    return [(INT32, [images, 1]), *found, (INT32, rows), (INT32, rows)]


@dataclass(frozen=True)
class DetectionNms(PluginOp):
    """From a detector's head to its best detections per image; see docs/ops/detection_nms.md.

    Inputs: boxes, scores and, if `anchored`, anchors. Outputs, padded with zeros: the count [B, 1],
    corner boxes [B, M, 4], scores, int32 classes and int32 source indices [B, M].
    """

    op_type = "SurgeonDetectionNms"
    rounds = True

    max_output: int
    score_threshold: float
    iou_threshold: float
    center_size: bool = False
    boxes_channels_first: bool = False
    scores_channels_first: bool = False
    first_score: int = 0
    objectness: bool = False
    background_class: int = -1
    class_agnostic: bool = False
    best_class: bool = False
    sigmoid: bool = False
    anchored: bool = False
    clip: bool = False
    clip_width: float = 0.0
    clip_height: float = 0.0
    pixel_offset: float = 0.0

    def signatures(self, inputs: Sequence[Value]) -> list[Signature]:
        boxes, scores = inputs[:2]
        return detection_signatures(dims(scores, 3)[0], self.max_output, boxes.dtype, scores.dtype)

    def define(self, b: Builder, inputs: Sequence[Value]) -> Sequence[Value]:
        floats = [b.cast(value, np.float32) for value in inputs]
        boxes, scores = self._corners(b, floats), self.candidate_scores(b, floats[1])
        count, boxes, scores, *rest = b.for_each(self._detect, boxes, scores)
        return [count, b.cast(boxes, inputs[0].dtype), b.cast(scores, inputs[1].dtype), *rest]

    def _corners(self, b: Builder, inputs: Sequence[Value]) -> Value:
        """[B, N, 1 or C, 4]"""
        boxes = b.transpose(inputs[0], 0, 2, 1) if self.boxes_channels_first else inputs[0]
        if boxes.rank == 3:
            boxes = b.unsqueeze(b.slice(boxes, 2, 0, 4), 2)
        first, second = _halves(b, boxes)
        if self.anchored:
            prior = _halves(b, b.unsqueeze(inputs[2], 2))
            if self.center_size:
                first = b.op("Add", b.op("Mul", first, prior[1]), prior[0])
                second = b.op("Mul", prior[1], b.op("Exp", second))
            else:
                first, second = (
                    b.op("Add", b.op(op, first, second), b.op(op, *prior)) for op in ("Min", "Max")
                )
        if self.center_size:
            first, second = (b.op(op, first, b.op("Div", second, 2)) for op in ("Sub", "Add"))
        corners = b.concat([first, second], 3)
        if not self.clip:
            return corners
        limits = np.array([self.clip_width, self.clip_height] * 2, np.float32)
        return b.op("Min", b.op("Max", corners, 0), limits)

    def candidate_scores(self, b: Builder, head: Value) -> Value:
        """[B, N, C], with minus infinity for what is no candidate."""
        head = b.transpose(head, 0, 2, 1) if self.scores_channels_first else head
        scores = b.slice(head, 2, self.first_score)
        if self.objectness:
            scores = b.op("Mul", scores, b.slice(head, 2, self.first_score - 1, self.first_score))
        classes = b.positions(b.length(scores, 2))
        is_object = b.op("Not", b.op("Equal", classes, self.background_class))
        passes = b.all_of(b.op("Greater", scores, self.score_threshold), is_object)
        scores = b.op("Where", passes, scores, -math.inf)
        if self.best_class:
            scores = b.op(
                "Where", b.op("Equal", classes, b.op("ArgMax", scores, axis=2)), scores, -math.inf
            )
        return scores

    def _detect(self, b: Builder, boxes: Value, scores: Value) -> list[Value]:
        """One image."""
        candidates = b.op("NonZero", b.op("Greater", scores, -math.inf))
        anchors, classes = (b.take(candidates, 0, axis) for axis in (0, 1))
        scores = b.op("GatherND", scores, b.transpose(candidates, 1, 0))
        sets = b.op("Mod", classes, b.length(boxes, 1))
        boxes = b.op("GatherND", boxes, b.transpose(b.stack([anchors, sets]), 1, 0))
        halves = _halves(b, boxes)
        grown = b.concat(
            [b.op("Min", *halves), b.op("Add", b.op("Max", *halves), self.pixel_offset)], 1
        )
        groups = b.op("Mul", classes, int(not self.class_agnostic))
        suppression = GroupedNms(
            max_output=self.max_output, iou_threshold=self.iou_threshold, grouped=True
        )
        kept = suppression.per_group(b, grown, scores, groups)
        scores = b.op("Sigmoid", scores) if self.sigmoid else scores
        capacity = b.shape(self.max_output)
        boxes, count = pad_rows(b, b.take(boxes, 0, kept), capacity, 4)
        columns = scores, b.cast(classes, np.int32), b.cast(anchors, np.int32)
        return [
            count,
            boxes,
            *(pad_rows(b, b.take(column, 0, kept), capacity)[0] for column in columns),
        ]


def _halves(b: Builder, boxes: Value) -> tuple[Value, Value]:
    return b.slice(boxes, -1, 0, 2), b.slice(boxes, -1, 2, 4)
