"""NMS of rotated boxes."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import ClassVar, Protocol

import numpy as np
from onnx import GraphProto

from trtsurgeon.graph import Builder, Graph, Signature, Value
from trtsurgeon.graph.convert import value_info
from trtsurgeon.ops import polygon_iou, prob_iou
from trtsurgeon.ops.base import PluginOp, dims, pad_rows
from trtsurgeon.ops.detection_nms import DetectionNms, detection_signatures


class _Overlap(Protocol):
    def columns(self, b: Builder, boxes: Value) -> Sequence[Value]:
        """What it needs of the boxes [N, 5], each with N rows."""

    def exceeds(
        self, b: Builder, one: Sequence[Value], others: Sequence[Value], threshold: float
    ) -> Value:
        """Whether one row of those columns overlaps each of the others by more than that."""


@dataclass(frozen=True)
class RotatedNms(PluginOp):
    """Each image's best rotated boxes by ProbIoU; see docs/ops/rotated_nms.md.

    Inputs: boxes as cx, cy, w, h, radians, and scores. Outputs, padded with zeros: the count
    [B, 1], boxes [B, M, 5], scores, int32 classes and int32 source indices [B, M].
    """

    op_type = "SurgeonRotatedNms"
    rounds = True
    overlap: ClassVar[_Overlap] = prob_iou

    max_output: int
    score_threshold: float
    iou_threshold: float
    fast: bool = False
    best_class: bool = False
    class_agnostic: bool = False
    background_class: int = -1
    sigmoid: bool = False
    channels_first: bool = False

    @property
    def upright(self) -> DetectionNms:
        """The op that reads the scores as this one does."""
        return DetectionNms(
            self.max_output,
            self.score_threshold,
            self.iou_threshold,
            scores_channels_first=self.channels_first,
            background_class=self.background_class,
            best_class=self.best_class,
        )

    def signatures(self, inputs: Sequence[Value]) -> list[Signature]:
        boxes, scores = inputs
        images = dims(scores, 3)[0]
        return detection_signatures(images, self.max_output, boxes.dtype, scores.dtype, width=5)

    def define(self, b: Builder, inputs: Sequence[Value]) -> Sequence[Value]:
        boxes, scores = (b.cast(value, np.float32) for value in inputs)
        boxes = b.transpose(boxes, 0, 2, 1) if self.channels_first else boxes
        boxes = b.unsqueeze(boxes, 2) if boxes.rank == 3 else boxes
        scores = self.upright.candidate_scores(b, scores)
        count, boxes, scores, *rest = b.for_each(self._detect, boxes, scores)
        return [count, b.cast(boxes, inputs[0].dtype), b.cast(scores, inputs[1].dtype), *rest]

    def _detect(self, b: Builder, boxes: Value, scores: Value) -> list[Value]:
        """One image."""
        places = b.transpose(b.op("NonZero", b.op("Greater", scores, -math.inf)), 1, 0)
        scores, ranked = b.node(
            "TopK", [b.op("GatherND", scores, places), b.length(places, 0)], 2
        ).outputs
        anchors, classes = (b.take(b.take(places, 0, ranked), 1, axis) for axis in (0, 1))
        sets = b.op("Mod", classes, b.length(boxes, 1))
        boxes = b.op("GatherND", boxes, b.transpose(b.stack([anchors, sets]), 1, 0))
        kept = self._suppress(b, boxes, b.op("Mul", classes, int(not self.class_agnostic)))

        scores = b.op("Sigmoid", scores) if self.sigmoid else scores
        capacity = b.shape(self.max_output)
        boxes, count = pad_rows(b, b.take(boxes, 0, kept), capacity, 5)
        columns = scores, b.cast(classes, np.int32), b.cast(anchors, np.int32)
        return [count, boxes, *(pad_rows(b, b.take(x, 0, kept), capacity)[0] for x in columns)]

    def _suppress(self, b: Builder, boxes: Value, groups: Value) -> Value:
        """The places of the survivors among boxes that are sorted best first."""
        columns, places = self.overlap.columns(b, boxes), b.positions(b.length(boxes, 0))

        def settle_best(b: Builder, undecided: Value, kept: Value) -> list[Value]:
            best = b.op("ArgMax", b.cast(undecided, np.int32), keepdims=0)
            one = [b.take(column, 0, best) for column in columns]
            overlaps = b.op(
                "And",
                self.overlap.exceeds(b, one, columns, self.iou_threshold),
                b.op("Equal", groups, b.take(groups, 0, best)),
            )
            is_best = wins = b.op("Equal", places, best)
            if self.fast:  # a box also falls to a better one that has fallen itself
                rivals = _count(b, b.op("And", overlaps, b.op("Less", places, best)))
                wins = b.op("And", is_best, b.op("Equal", rivals, 0))
            decided = b.op("Or", is_best, overlaps)
            return [b.op("And", undecided, b.op("Not", decided)), b.op("Or", kept, wins)]

        def goes_on(b: Builder, undecided: Value, kept: Value) -> Value:
            has_room = b.op("Less", _count(b, kept), self.max_output)
            return b.op("And", has_room, b.op("Greater", _count(b, undecided), 0))

        none = b.op("Less", places, 0)
        _, kept = _while(b, goes_on, settle_best, b.op("Not", none), none)
        return b.squeeze(b.op("NonZero", kept), 0)


class PolygonNms(RotatedNms):
    """By the true overlap of the two rectangles."""

    op_type = "SurgeonPolygonNms"
    overlap: ClassVar[_Overlap] = polygon_iou


def _count(b: Builder, flags: Value) -> Value:
    return b.reduce("ReduceSum", b.cast(flags, np.int32), 0)


def _while(
    b: Builder,
    condition: Callable[..., Value],
    step: Callable[..., Sequence[Value]],
    *state: Value,
) -> list[Value]:
    """Replace the state by `step(builder, *state)` while `condition(builder, *state)` holds."""
    model = b.graph.model
    body = Graph(model, GraphProto(name=model.new_name("while")))
    counters = (np.dtype(np.int64), ()), (np.dtype(np.bool_), ())
    for dtype, shape in (*counters, *((value.dtype, value.shape) for value in state)):
        value = Value(model.new_name(f"{body.proto.name}_input"))
        value.dtype, value.shape = dtype, shape
        value.declared = value_info(value)
        body.inputs.append(value)
    inner = Builder(body)
    results = step(inner, *body.inputs[2:])
    body.outputs.extend([condition(inner, *results), *results])
    loop = b.node("Loop", [None, condition(b, *state), *state], len(state), body=body)
    return list(loop.outputs)
