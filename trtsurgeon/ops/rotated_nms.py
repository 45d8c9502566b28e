"""NMS of rotated boxes."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from onnx import GraphProto

from trtsurgeon.graph import Builder, Graph, Signature, Value
from trtsurgeon.graph.convert import value_info
from trtsurgeon.ops.base import PluginOp, dims, pad_rows
from trtsurgeon.ops.detection_nms import DetectionNms, detection_signatures

_EPSILON = 1e-7  # ProbIoU's guard against division by zero


class _Gaussians(NamedTuple):
    """Boxes as distributions: the mean, the covariance, and its determinant."""

    x: Value
    y: Value
    xx: Value
    yy: Value
    xy: Value
    determinant: Value


@dataclass(frozen=True)
class RotatedNms(PluginOp):
    """Each image's best rotated boxes by ProbIoU; see docs/ops/rotated_nms.md.

    Inputs: boxes as cx, cy, w, h, radians, and scores. Outputs, padded with zeros: the count
    [B, 1], boxes [B, M, 5], scores, int32 classes and int32 source indices [B, M].
    """

    op_type = "SurgeonRotatedNms"
    rounds = True

    max_output: int
    score_threshold: float
    iou_threshold: float
    fast: bool = False
    best_class: bool = False
    class_agnostic: bool = False
    background_class: int = -1
    sigmoid: bool = False
    channels_first: bool = False

    def signatures(self, inputs: Sequence[Value]) -> list[Signature]:
        boxes, scores = inputs
        images = dims(scores, 3)[0]
        return detection_signatures(images, self.max_output, boxes.dtype, scores.dtype, width=5)

    def define(self, b: Builder, inputs: Sequence[Value]) -> Sequence[Value]:
        boxes, scores = (b.cast(value, np.float32) for value in inputs)
        boxes = b.transpose(boxes, 0, 2, 1) if self.channels_first else boxes
        boxes = b.unsqueeze(boxes, 2) if boxes.rank == 3 else boxes
        scores = DetectionNms(
            self.max_output,
            self.score_threshold,
            self.iou_threshold,
            scores_channels_first=self.channels_first,
            background_class=self.background_class,
            best_class=self.best_class,
        ).candidate_scores(b, scores)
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
        gaussians, places = _gaussians(b, boxes), b.positions(b.length(boxes, 0))

        def settle_best(b: Builder, undecided: Value, kept: Value) -> list[Value]:
            best = b.op("ArgMax", b.cast(undecided, np.int32), keepdims=0)
            one = _Gaussians(*(b.take(column, 0, best) for column in gaussians))
            overlaps = b.op(
                "And",
                b.op("Less", _distance(b, one, gaussians), self._distance_threshold()),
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

    def _distance_threshold(self) -> float:
        """ProbIoU falls as the distance grows, and exceeds its threshold below this one."""
        hellinger = 1 - float(np.float32(self.iou_threshold))
        distance = -math.log(1 + _EPSILON - hellinger * hellinger)
        return distance if distance > _EPSILON else -math.inf  # ProbIoU clamps it there


def _gaussians(b: Builder, boxes: Value) -> _Gaussians:
    x, y, width, height, angle = (b.take(boxes, 1, i) for i in range(5))
    along, across = (b.op("Div", _square(b, side), 12) for side in (width, height))
    cos, sin = b.op("Cos", angle), b.op("Sin", angle)
    xx, yy = (
        b.op("Add", b.op("Mul", along, _square(b, u)), b.op("Mul", across, _square(b, v)))
        for u, v in ((cos, sin), (sin, cos))
    )
    xy = b.op("Mul", b.op("Mul", b.op("Sub", along, across), cos), sin)
    return _Gaussians(x, y, xx, yy, xy, b.op("Max", _determinant(b, xx, yy, xy), 0))


def _distance(b: Builder, p: _Gaussians, q: _Gaussians) -> Value:
    """Bhattacharyya's."""
    dx, dy = b.op("Sub", p.x, q.x), b.op("Sub", p.y, q.y)
    xx, yy, xy = b.op("Add", p.xx, q.xx), b.op("Add", p.yy, q.yy), b.op("Add", p.xy, q.xy)
    joint = _determinant(b, xx, yy, xy)
    straight = b.op("Add", b.op("Mul", xx, _square(b, dy)), b.op("Mul", yy, _square(b, dx)))
    offset = b.op("Sub", straight, b.op("Mul", b.op("Mul", xy, 2), b.op("Mul", dx, dy)))
    by_position = b.op("Div", offset, b.op("Mul", b.op("Add", joint, _EPSILON), 4))
    own = b.op("Mul", b.op("Sqrt", b.op("Mul", p.determinant, q.determinant)), 4)
    growth = b.op("Add", b.op("Div", joint, b.op("Add", own, _EPSILON)), _EPSILON)
    return b.op("Add", by_position, b.op("Mul", b.op("Log", growth), 0.5))


def _square(b: Builder, x: Value) -> Value:
    return b.op("Mul", x, x)


def _determinant(b: Builder, xx: Value, yy: Value, xy: Value) -> Value:
    return b.op("Sub", b.op("Mul", xx, yy), _square(b, xy))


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
