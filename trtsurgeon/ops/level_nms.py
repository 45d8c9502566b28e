"""NMS that decodes a head's maps in any of the usual codings, and gives results in the frame."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import ClassVar, NamedTuple

import numpy as np

from trtsurgeon.graph import Builder, Signature, Value
from trtsurgeon.ops.base import FLOAT32, PluginOp, dims
from trtsurgeon.ops.detection_nms import detection_signatures
from trtsurgeon.ops.pyramid_nms import cell_places, pixel_rows, suppression_of

_SCORES, _OBJECTNESS, _BOX, _KEYPOINTS, _PARTS = 0, 1, 2, 6, 7


@dataclass(frozen=True)
class LevelNms(PluginOp):
    """From a head's undecoded maps to a frame's detections; see docs/ops/level_nms.md.

    Inputs: the Letterbox's placement, then maps [B, C, H, W]. Outputs: those of DetectionNms in
    FP32, and any keypoints [B, M, K, D].
    """

    op_type = "SurgeonLevelNms"
    rounds = True
    feature_inputs = slice(1, None)

    DISTANCES: ClassVar[int] = 0
    LOG_SIZE: ClassVar[int] = 1
    SIZE: ClassVar[int] = 2
    SQUASHED: ClassVar[int] = 3
    FREE: ClassVar[int] = 0
    CLIPPED: ClassVar[int] = 1
    SHIFTED: ClassVar[int] = 2

    strides: tuple[float, ...]
    anchor_sizes: tuple[float, ...]
    maps: tuple[int, ...]
    channels: tuple[int, ...]
    classes: int
    max_output: int
    score_threshold: float
    iou_threshold: float
    background_class: int = -1
    class_agnostic: bool = False
    best_class: bool = False
    box_coding: int = DISTANCES
    bins: int = 1
    cell_offset: float = 0.0
    sigmoid: bool = True
    root: bool = False
    peaks: bool = False
    bounds: int = FREE
    input_width: float = 0.0
    input_height: float = 0.0
    keypoints: int = 0
    keypoint_width: int = 2
    keypoint_scale: float = 1.0
    keypoints_in_box: bool = False
    pixel_offset: float = 0.0
    clip: bool = False

    def signatures(self, inputs: Sequence[Value]) -> list[Signature]:
        images = dims(inputs[1], 4)[0]
        found = detection_signatures(images, self.max_output, FLOAT32, FLOAT32)
        points = [images, self.max_output, self.keypoints, self.keypoint_width]
        return [*found, (FLOAT32, points)] if self.keypoints else found

    def define(self, b: Builder, inputs: Sequence[Value]) -> Sequence[Value]:
        corners, scores, *points = self.decode(b, inputs[1:])
        suppression = suppression_of(self, self.pixel_offset)
        count, boxes, scores, classes, rows = suppression.define(b, [corners, scores])
        boxes, *points = self.finish(b, inputs[0], count, boxes, rows, points)
        return [count, boxes, scores, classes, rows, *points]

    def decode(self, b: Builder, maps: Sequence[Value]) -> list[Value]:
        """Corners [B, N, 4], scores [B, N, classes] and any keypoints [B, N, K, D]."""
        floats = [b.cast(value, np.float32) for value in maps]
        levels = (_Level(self, b, floats, index).decode() for index in range(len(self.strides)))
        return [b.concat(parts, 1) for parts in zip(*levels, strict=True)]

    def finish(
        self,
        b: Builder,
        placement: Value,
        count: Value,
        boxes: Value,
        rows: Value,
        points: Sequence[Value],
    ) -> list[Value]:
        """The kept boxes, and those rows of any keypoints, in the frame's pixels."""
        places = b.cast(b.positions(b.shape(self.max_output)), np.int32)
        counts = b.unsqueeze(b.op("Less", places, count), 2, 3)
        corner, gain, frame = (b.slice(placement, 0, i, i + 2) for i in (0, 2, 4))

        def in_frame(values: Value, width: int) -> Value:
            """Of [B, M, so many points, width]."""
            xy = b.op("Div", b.op("Sub", b.slice(values, 3, 0, 2), corner), gain)
            xy = _within(b, xy, frame) if self.clip else xy
            whole = b.concat([xy, b.slice(values, 3, 2)], 3) if width == 3 else xy
            return b.where(counts, whole, 0)

        results = [b.reshape(in_frame(b.reshape(boxes, 0, 0, 2, 2), 2), 0, 0, 4)]
        for every in points:
            shape = self.keypoints, self.keypoint_width
            spread = b.op("Tile", b.unsqueeze(rows, 2, 3), [1, 1, *shape])
            results.append(in_frame(b.op("GatherElements", every, spread, axis=1), shape[1]))
        return results


class HalfLevelNms(LevelNms):
    """For half maps, which its plugin takes channels-last alone."""

    op_type = "SurgeonHalfLevelNms"


class _Level(NamedTuple):
    op: LevelNms
    b: Builder
    maps: Sequence[Value]
    number: int

    def decode(self) -> list[Value]:
        op, b = self.op, self.b
        stride, cells = op.strides[self.number], cell_places(b, self._map(_SCORES, op.classes))
        anchor = np.array(op.anchor_sizes[2 * self.number :][:2], np.float32)
        origins = b.op("Add", cells, op.cell_offset)
        sides = [self._side(part) for part in range(_BOX, _KEYPOINTS)]
        first, second = b.concat(sides[:2], 2), b.concat(sides[2:], 2)
        limits = b.constant([op.input_width, op.input_height], np.float32)
        if op.box_coding == op.DISTANCES:
            low = b.op("Mul", b.op("Sub", origins, first), stride)
            high = b.op("Mul", b.op("Add", origins, second), stride)
            sizes = b.op("Sub", high, low)
        else:
            if op.box_coding == op.SQUASHED:
                first, root = (b.op("Mul", b.op("Sigmoid", each), 2) for each in (first, second))
                second = b.op("Mul", root, root)
            elif op.box_coding == op.LOG_SIZE:
                second = b.op("Exp", second)
            sizes = b.op("Mul", second, anchor)
            low = b.op("Mul", b.op("Add", origins, first), stride)
            low = b.op("Sub", low, b.op("Div", sizes, 2))
            low = _within(b, low, limits) if op.bounds == op.SHIFTED else low
            high = b.op("Add", low, sizes)
        if op.bounds != op.FREE:
            low, high = (_within(b, corner, limits) for corner in (low, high))
        decoded = [b.concat([low, high], 2), self._scores()]
        if op.keypoints_in_box and op.keypoints:
            decoded.append(self._keypoints([1, 0], low, b.unsqueeze(sizes, 2)))
        elif op.keypoints:
            unit = b.constant(anchor * np.float32(op.keypoint_scale))
            decoded.append(self._keypoints([0, 1], b.op("Mul", cells, stride), unit))
        return decoded

    def _map(self, part: int, width: int) -> Value:
        place = _PARTS * self.number + part
        first = self.op.channels[place]
        return self.b.slice(self.maps[self.op.maps[place]], 1, first, first + width)

    def _side(self, part: int) -> Value:
        b, bins = self.b, self.op.bins
        rows = pixel_rows(b, self._map(part, bins))
        if bins == 1:
            return rows
        weighted = b.op("Mul", b.op("Softmax", rows, axis=2), np.arange(bins, dtype=np.float32))
        return b.reduce("ReduceSum", weighted, 2, keep=True)

    def _scores(self) -> Value:
        op, b = self.op, self.b
        stored = self._map(_SCORES, op.classes)
        scores = b.op("Sigmoid", stored) if op.sigmoid else stored
        if op.maps[_PARTS * self.number + _OBJECTNESS] >= 0:
            scores = b.op("Mul", scores, b.op("Sigmoid", self._map(_OBJECTNESS, 1)))
        scores = b.op("Sqrt", scores) if op.root else scores
        if op.peaks:
            highest = b.op("MaxPool", stored, kernel_shape=[3, 3], pads=[1] * 4)
            scores = b.op("Where", b.op("Less", stored, highest), -math.inf, scores)
        return pixel_rows(b, scores)

    def _keypoints(self, order: Sequence[int], origins: Value, units: Value) -> Value:
        b, count, width = self.b, self.op.keypoints, self.op.keypoint_width
        stored = b.reshape(pixel_rows(b, self._map(_KEYPOINTS, count * width)), 0, 0, count, width)
        steps = b.op("Mul", b.take(stored, 3, b.shape(*order)), units)
        xy = b.op("Add", b.unsqueeze(origins, -2), steps)
        return b.concat([xy, b.op("Sigmoid", b.slice(stored, 3, 2))], 3) if width == 3 else xy


def _within(b: Builder, points: Value, limits: Value) -> Value:
    return b.op("Min", b.op("Max", points, 0), limits)
