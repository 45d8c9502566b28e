"""The outputs of a model with a pipeline in it, and each image's results."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import compress

import numpy as np

from trtsurgeon.pipeline.arrays import Array, Tensors
from trtsurgeon.pipeline.head import Field, Head
from trtsurgeon.pipeline.packed_masks import PackedMasks
from trtsurgeon.pipeline.preparation import Placement
from trtsurgeon.pipeline.steps import Pipeline

COUNT, BOXES = "num_detections", "detection_boxes"
SCORES, CLASSES = "detection_scores", "detection_classes"
KEYPOINTS, MASKS = "detection_keypoints", "detection_masks"
_ROW_FIELDS = "boxes", "scores", "classes", "keypoints", "packed_masks"


@dataclass(frozen=True, eq=False)
class Detections:
    """What was found in one frame, best first, in the frame's pixels."""

    boxes: Array  # [N, 4] as x1, y1, x2, y2; or [N, 5] as cx, cy, w, h, radians
    scores: Array
    classes: Array
    names: tuple[str, ...] | None = None  # of those classes, if the model has names
    keypoints: Array | None = None  # [N, K, D]
    packed_masks: PackedMasks | None = None
    # The frame's part of each mask, without the letterbox's padding: left, top, right, bottom.
    mask_window: tuple[int, int, int, int] | None = None
    frame_size: tuple[int, int] | None = None  # height, width

    @cached_property
    def masks(self) -> Array | None:
        """bool [N, h, w], at the network's input size. They are unpacked on first use."""
        return None if self.packed_masks is None else self.packed_masks.unpack()

    def __len__(self) -> int:
        return len(self.scores)

    def are_shown(self) -> Array:
        """False for each detection with an empty mask, which a model drops."""
        if self.packed_masks is None:
            return np.ones(len(self), bool)
        return self.packed_masks.have_pixels()

    def where(self, kept: Array) -> Detections:
        """Those for which the booleans hold."""
        names = None if self.names is None else tuple(compress(self.names, kept))
        rows = {name: getattr(self, name) for name in _ROW_FIELDS}
        return replace(self, names=names, **{k: a[kept] for k, a in rows.items() if a is not None})

    @classmethod
    def of(
        cls,
        rows: Mapping[str, Array],
        masks: PackedMasks | None,
        pipeline: Pipeline,
        placement: Placement | None = None,
    ) -> Detections:
        """From one frame's rows of each output, without padding. It keeps no view of them."""
        return cls(
            rows[BOXES].copy(),
            rows[SCORES].copy(),
            rows[CLASSES].copy(),
            class_names(rows[CLASSES], pipeline.head),
            rows[KEYPOINTS].copy() if KEYPOINTS in rows else None,
            masks,
            placement.window if placement and masks is not None else None,
            placement.frame[::-1] if placement else None,
        )


def in_frame(rows: Tensors, placement: Placement, clip: bool) -> Tensors:
    """One frame's rows of each output, from the network's pixels to the frame's."""
    moved = {BOXES: placement.boxes_in_frame(rows[BOXES], clip)}
    if KEYPOINTS in rows:
        points = moved[KEYPOINTS] = rows[KEYPOINTS].copy()
        points[..., :2] = placement.to_frame(points[..., :2], clip)
    return rows | moved


def class_names(classes: Array, head: Head) -> tuple[str, ...] | None:
    names = head.class_names
    if not names:
        return None
    return tuple(names[n] if 0 <= n < len(names) else str(n) for n in classes.tolist())


def as_booleans(masks: Array, width: int) -> Array:
    """From half, or from words of 32 pixels."""
    if masks.dtype == np.float16:
        return np.asarray(masks.view(np.uint16) != 0)  # numpy is slow in half
    octets = np.ascontiguousarray(masks).view(np.uint8)
    return np.unpackbits(octets, -1, width, "little").view(np.bool_)


def unpack(
    outputs: Mapping[str, Array], pipeline: Pipeline, placement: Placement | None = None
) -> list[Detections]:
    found = []
    for image, count in enumerate(outputs[COUNT][:, 0]):
        rows = {name: array[image, :count] for name, array in outputs.items() if name != COUNT}
        masks = None
        if MASKS in rows and pipeline.preparation:
            masks = PackedMasks.of(as_booleans(rows[MASKS], pipeline.preparation.width))
        found.append(Detections.of(rows, masks, pipeline, placement))
    return found


def pad(found: Sequence[Detections], pipeline: Pipeline) -> Tensors:
    """As a rewritten model gives them, but with masks as booleans."""
    outputs = {COUNT: np.array([[len(each)] for each in found], np.int32)}
    fields = {BOXES: "boxes", SCORES: "scores", CLASSES: "classes"}
    for name, field in (fields | {KEYPOINTS: "keypoints", MASKS: "masks"}).items():
        parts = [getattr(each, field) for each in found]
        if parts[0] is not None:
            shape = len(found), pipeline.selection.max_detections, *parts[0].shape[1:]
            outputs[name] = np.zeros(shape, parts[0].dtype)
            for padded, part in zip(outputs[name], parts, strict=True):
                padded[: len(part)] = part
    return outputs


def results_head(pipeline: Pipeline) -> Head:
    """What the columns of a rewritten model's outputs are."""
    fields = [Field(BOXES, "box", 0, 4)]
    if pipeline.is_rotated:
        fields.append(Field(BOXES, "angle", 4, 5))
    fields += [Field(SCORES, "score", 0, 1), Field(CLASSES, "class", 0, 1)]
    if points := pipeline.head.field("keypoint"):
        fields.append(Field(KEYPOINTS, "keypoint", 0, points.width))
    if pipeline.has_masks and pipeline.preparation:
        pixels = pipeline.preparation.height * pipeline.preparation.width
        fields.append(Field(MASKS, "mask", 0, pixels))
    return Head(
        tuple(fields),
        row_axes=2,
        selection="nms",
        box_format="cxcywh" if pipeline.is_rotated else "xyxy",
        keypoint_width=pipeline.head.keypoint_width,
        count=COUNT,
        class_names=pipeline.head.class_names,
    )
