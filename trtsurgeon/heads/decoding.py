"""The nodes from a network's head to final results. `pipeline.reference` does it in numpy."""

from __future__ import annotations

from dataclasses import replace
from functools import cached_property

import numpy as np

from trtsurgeon import ops
from trtsurgeon.graph import Array, Builder, Value
from trtsurgeon.pipeline import Field, FramePipeline, Pipeline, Role
from trtsurgeon.pipeline.head import OPEN_END
from trtsurgeon.pipeline.reference import cells
from trtsurgeon.pipeline.results import BOXES, CLASSES, COUNT, KEYPOINTS, MASKS, SCORES


class Decoder:
    """Columns stay on the axis that the head has them on, until the rows are selected."""

    def __init__(self, b: Builder, pipeline: Pipeline, placement: Value | None) -> None:
        """`placement` is the Letterbox's, if the pipeline has a preparation."""
        self._b, self._pipeline, self._head = b, pipeline, pipeline.head
        self._outputs = {value.name: value for value in b.graph.outputs}
        self._has_frames = placement is not None
        if placement is not None:
            parts = (b.slice(placement, 0, i, i + 2) for i in (0, 2, 4))
            self._corner, self._gain, self._frame = parts
        # Only boxes that are read as they are gain from staying where they are.
        self._is_decoded = self._head.box_format in ("xyxy", "cxcywh") and not pipeline.in_shares
        self._axis = self._own_axis(self._field("box")) if self._is_decoded else 2
        scores = self._field("score")
        self._score_axis = self._axis if pipeline.is_rotated else self._own_axis(scores)

    @cached_property
    def selector(self) -> ops.DetectionNms | ops.RotatedNms:
        head, selection = self._head, self._pipeline.selection
        threshold = selection.iou_threshold if selection.suppression else 1.0  # none is above 1
        common = selection.max_detections, selection.score_threshold, threshold
        background = -1 if head.background is None else head.background
        if self._pipeline.is_rotated:
            return ops.RotatedNms(
                *common,
                fast=selection.suppression == "fast",
                best_class=selection.best_class,
                class_agnostic=selection.class_agnostic,
                background_class=background,
                channels_first=self._axis == 1,
            )
        return ops.DetectionNms(
            *common,
            center_size=head.box_format in ("cxcywh", "yolox"),
            boxes_channels_first=self._axis == 1,
            scores_channels_first=self._score_axis == 1,
            first_score=self._scores[1],
            objectness=self._joins_objectness,
            background_class=background,
            class_agnostic=selection.class_agnostic,
            best_class=selection.best_class,
            pixel_offset=selection.pixel_offset,
        )

    def results(self) -> dict[str, Value]:
        b, head, pipeline = self._b, self._head, self._pipeline
        count, boxes, scores, classes, rows = self.selector.add(b, self._boxes(), self._scores[0])
        masks = None
        if head.prototypes:
            assert isinstance(pipeline, FramePipeline)
            size = pipeline.preparation.height, pipeline.preparation.width
            masking = ops.PrototypeMasks(*size, pipeline.packed_masks)
            prototypes = b.cast(self._outputs[head.prototypes], np.float32)
            if head.has_row_masks:
                coefficients, windows = self._own_prototypes(prototypes, rows, boxes)
            else:
                coefficients, windows = self._of_rows("coefficient", rows), boxes
            masks, count, order = masking.add(b, prototypes, coefficients, windows, count)
            boxes = self._gather(boxes, order, 2, 4)
            scores, classes, rows = (
                b.op("GatherElements", value, order, axis=1) for value in (scores, classes, rows)
            )
        if head.field("class"):
            classes = b.cast(b.squeeze(self._of_rows("class", rows), 2), np.int32)
        places = np.arange(self._pipeline.selection.max_detections, dtype=np.int32)
        counts = b.op("Less", b.weights(places), count)
        if self._has_frames:
            boxes = b.where(b.unsqueeze(counts, 2), self._boxes_in_frame(boxes), 0)
        results = {
            COUNT: count,
            BOXES: boxes,
            SCORES: b.where(counts, scores, 0) if masks else scores,
            CLASSES: b.where(counts, classes, 0) if masks or head.field("class") else classes,
        }
        if head.field("keypoint"):
            results[KEYPOINTS] = b.where(b.unsqueeze(counts, 2, 3), self._keypoints(rows), 0)
        return results | ({MASKS: masks} if masks else {})

    def _own_prototypes(self, prototypes: Value, rows: Value, boxes: Value) -> tuple[Value, Value]:
        """Coefficients that pick each row's prototype, and boxes that cut nothing off."""
        b = self._b
        every = b.cast(b.positions(b.length(prototypes, 1)), np.int32)
        picks = b.cast(b.op("Equal", b.unsqueeze(rows, 2), every), np.float32)
        whole = np.array([0, 0, *self._sides], np.float32)
        return picks, b.op("Expand", whole, b.op("Shape", boxes))

    def _field(self, role: Role) -> Field:
        field = self._head.field(role)
        assert field is not None
        return field

    def _own_axis(self, field: Field) -> int:
        return 1 if field.output in self._head.channels_first else 2

    def _holder(self, field: Field) -> tuple[Value, int, int]:
        """The smallest tensor that has these columns, and where they start and stop in it."""
        value, axis = self._outputs[field.output], self._own_axis(field)
        if value.rank != 3:
            width = self._head.width_of(field.output)
            value = self._b.reshape(value, *((0, width, -1) if axis == 1 else (0, -1, width)))
        if not self._has_frames:  # the head stays in the model, where `evaluate` reads its units
            return value, field.start, field.stop
        return _before_concat(value, axis, field.start, field.stop)

    def _typed(self, value: Value) -> Value:
        """Pixels of a frame need FP32. Without frames, results keep the head's type."""
        return self._b.cast(value, np.float32) if self._has_frames else value

    def _columns(self, field: Field, axis: int) -> Value:
        """[images, rows, columns], or with `axis` 1, [images, columns, rows]."""
        b, own = self._b, self._own_axis(field)
        value, start, stop = self._holder(field)
        if (start, stop) != (0, _length(value, own)):
            value = b.slice(value, own, start, stop)
        value = self._typed(value)
        return value if own == axis else b.transpose(value, 0, 2, 1)

    @property
    def _class_columns(self) -> int | None:
        """How many an NMS by class needs, for rows that have one score and a class."""
        return self._head.class_count if self._pipeline.selection.suppression else None

    @property
    def _are_plain(self) -> bool:
        """Whether the NMS can take the score columns as they are."""
        return not (self._head.activation or self._class_columns or self._pipeline.is_rotated)

    @cached_property
    def _joins_objectness(self) -> bool:
        """Whether the NMS can multiply it in, which spares a pass over all the scores."""
        objectness, scores = self._head.field("objectness"), self._field("score")
        is_next = objectness == Field(scores.output, "objectness", scores.start - 1, scores.start)
        return is_next and self._are_plain and not self._head.objectness_is_logit

    @cached_property
    def _scores(self) -> tuple[Value, int]:
        """A tensor that ends in the scores, and the first one's column."""
        b, head, field, axis = self._b, self._head, self._field("score"), self._score_axis
        if self._joins_objectness or (self._are_plain and not head.field("objectness")):
            before = int(self._joins_objectness)
            field = replace(field, start=field.start - before)
            value, start, stop = self._holder(field)
            if stop in (_length(value, axis), OPEN_END):  # the NMS reads them in place
                return self._typed(value), start + before
            return self._columns(field, axis), before
        scores = self._columns(field, axis)
        if head.activation == "sigmoid":
            scores = b.op("Sigmoid", scores)
        elif head.activation == "softmax":  # along the last axis, the same in every opset
            order = (0, 2, 1) if axis == 1 else (0, 1, 2)
            scores = b.transpose(b.op("Softmax", b.transpose(scores, *order), axis=2), *order)
        if objectness := head.field("objectness"):
            chance = self._columns(objectness, axis)
            chance = b.op("Sigmoid", chance) if head.objectness_is_logit else chance
            scores = b.op("Mul", scores, chance)
        if self._class_columns:  # each row's score goes to its class's column
            labels = b.cast(self._columns(self._field("class"), axis), np.int32)
            every = np.arange(self._class_columns, dtype=np.int32)
            is_own = b.op(
                "Equal", labels, b.weights(every.reshape((1, -1, 1) if axis == 1 else (1, 1, -1)))
            )
            scores = b.op("Where", is_own, scores, 0)
        return scores, 0

    def _boxes(self) -> Value:
        """In the network's pixels, or in the frame's where the overlap counts those."""
        b, head, pipeline = self._b, self._head, self._pipeline
        holder, start, _ = self._holder(self._field("box"))
        if self._is_decoded and not pipeline.is_rotated and start == 0:
            return self._typed(holder)  # the NMS reads the first four columns in place
        boxes = self._columns(self._field("box"), self._axis)
        if head.box_format == "yxyx":
            boxes = b.take(boxes, 2, b.shape(1, 0, 3, 2))
        if head.box_format == "ltwh":
            corner = b.slice(boxes, 2, 0, 2)
            boxes = b.concat([corner, b.op("Add", corner, b.slice(boxes, 2, 2, 4))], 2)
        if pipeline.in_shares:
            boxes = b.op("Mul", boxes, np.tile(self._sides, 2))
        if head.box_format == "yolox":
            places, strides = map(b.weights, cells(pipeline))
            centres = b.op("Mul", b.op("Add", b.slice(boxes, 2, 0, 2), places), strides)
            sizes = b.op("Mul", b.op("Exp", b.slice(boxes, 2, 2, 4)), strides)
            if pipeline.overlaps_in_frame:
                centres, sizes = self._in_frame(centres, False), b.op("Div", sizes, self._gain)
            boxes = b.concat([centres, sizes], 2)
        if pipeline.is_rotated:
            boxes = b.concat([boxes, self._columns(self._field("angle"), self._axis)], self._axis)
        return boxes

    @property
    def _sides(self) -> Array:
        preparation = self._pipeline.preparation
        assert preparation is not None
        return np.array([preparation.width, preparation.height], np.float32)

    def _of_rows(self, role: Role, rows: Value) -> Value:
        """[images, detections, columns]"""
        field = self._field(role)
        axis = self._own_axis(field)
        taken = self._gather(self._columns(field, axis), rows, axis, field.width)
        return self._b.transpose(taken, 0, 2, 1) if axis == 1 else taken

    def _gather(self, value: Value, rows: Value, axis: int, width: int) -> Value:
        """`axis` is that of the value's columns."""
        b = self._b
        places = b.op(
            "Tile", b.unsqueeze(rows, axis), [1, width, 1] if axis == 1 else [1, 1, width]
        )
        return b.op("GatherElements", value, places, axis=3 - axis)

    def _in_frame(self, points: Value, clip: bool) -> Value:
        """Of [..., 2] in the network's pixels."""
        b = self._b
        points = b.op("Div", b.op("Sub", points, self._corner), self._gain)
        return b.op("Min", b.op("Max", points, 0), self._frame) if clip else points

    def _boxes_in_frame(self, boxes: Value) -> Value:
        b, selection = self._b, self._pipeline.selection
        if self._pipeline.overlaps_in_frame:
            return boxes
        if self._pipeline.is_rotated:
            centres = self._in_frame(b.slice(boxes, 2, 0, 2), clip=False)
            sizes = b.op("Div", b.slice(boxes, 2, 2, 4), self._gain)
            return b.concat([centres, sizes, b.slice(boxes, 2, 4, 5)], 2)
        return b.reshape(self._in_frame(b.reshape(boxes, 0, 0, 2, 2), selection.clip), 0, 0, 4)

    def _keypoints(self, rows: Value) -> Value:
        b, width = self._b, self._head.keypoint_width
        count = self._field("keypoint").width // width
        keypoints = b.reshape(self._of_rows("keypoint", rows), 0, 0, count, width)
        points = b.slice(keypoints, 3, 0, 2)
        points = b.op("Mul", points, self._sides) if self._pipeline.keypoints_in_shares else points
        points = self._in_frame(points, self._pipeline.selection.clip)
        return b.concat([points, b.slice(keypoints, 3, 2, 3)], 3) if width == 3 else points


def _length(value: Value, axis: int) -> int | None:
    length = (value.shape or [None] * 3)[axis]
    return length if isinstance(length, int) else None


def _before_concat(value: Value, axis: int, start: int, stop: int) -> tuple[Value, int, int]:
    """The same columns in an input of a Concat, so that a head's last copy is not made."""
    join, offset = value.made_by("Concat"), 0
    for part in join.inputs if join and join.attrs["axis"] % 3 == axis else ():
        if (length := _length(part, axis)) is None:
            break
        if offset <= start and stop <= offset + length:
            return _before_concat(part, axis, start - offset, stop - offset)
        offset += length
    return value, start, stop
