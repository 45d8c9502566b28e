"""A pipeline's steps in plain numpy. Rewritten models are checked against these.

For one image they are `candidates`, then `select`, then `finish`. `detections` does all three.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import NamedTuple

import numpy as np

from trtsurgeon.pipeline.arrays import Array, Tensors, sigmoid, softmax
from trtsurgeon.pipeline.head import Head, Role
from trtsurgeon.pipeline.masks import Patch, full_masks, mask_patches
from trtsurgeon.pipeline.packed_masks import PackedMasks
from trtsurgeon.pipeline.preparation import Placement, prepare
from trtsurgeon.pipeline.results import BOXES, CLASSES, KEYPOINTS, SCORES, Detections, in_frame
from trtsurgeon.pipeline.steps import FramePipeline, Pipeline
from trtsurgeon.pipeline.suppression import Overlap, iou, prob_iou, suppress


class Picks(NamedTuple):
    """Places in `Candidates.scores`."""

    anchors: Array
    columns: Array

    def at(self, places: Array | slice) -> Picks:
        return Picks(self.anchors[places], self.columns[places])


@dataclass(frozen=True, eq=False)
class Candidates:
    """Every row of one image's head, in FP32 and in the network's pixels."""

    boxes: Array  # [N, 4] as corners; or [N, 5] as cx, cy, w, h, radians
    scores: Array  # [N, C], after activation and objectness. A background column is -inf
    labels: Array | None = None  # [N], where each row names its class; C is then 1
    keypoints: Array | None = None  # [N, K, D]
    coefficients: Array | None = None  # [N, P]
    prototypes: Array | None = None  # [P, h, w]

    def classes(self, picks: Picks) -> Array:
        classes = picks.columns if self.labels is None else self.labels[picks.anchors]
        return classes.astype(np.int32)


def network_feed(
    frames: Sequence[Array], pipeline: FramePipeline
) -> tuple[Tensors, list[Placement]]:
    images, placements = zip(*(prepare(f, pipeline.preparation) for f in frames), strict=True)
    feed = {fixed.name: fixed.array(len(frames)) for fixed in pipeline.fixed_inputs}
    return feed | {pipeline.preparation.input: np.stack(images)}, list(placements)


def detections(
    outputs: Mapping[str, Array], pipeline: Pipeline, placements: Sequence[Placement] | None = None
) -> list[Detections]:
    """Each image's, from the network's outputs. With `placements`, only of that many images."""
    images = image_count(outputs, pipeline.head)
    found = []
    for image, placement in enumerate(placements or [None] * images):
        rows = candidates(outputs, pipeline, image)
        each = finish(rows, select(rows, pipeline, placement), pipeline, placement)
        found.append(each[each.are_shown()])
    return found


def image_count(outputs: Mapping[str, Array], head: Head) -> int:
    return head.levels.image_count(outputs) if head.levels else len(outputs[head.outputs[0]])


def candidates(outputs: Mapping[str, Array], pipeline: Pipeline, image: int = 0) -> Candidates:
    head = pipeline.head
    if head.levels:
        boxes, scores, keypoints = head.levels.decode(outputs, image, _size(pipeline))
        rows = Candidates(boxes, scores, keypoints=keypoints)
    else:
        rows = _decoded_rows(outputs, pipeline, image)
    if head.background is not None:
        rows.scores[:, head.background] = -np.inf
    return rows


def _decoded_rows(outputs: Mapping[str, Array], pipeline: Pipeline, image: int) -> Candidates:
    head = pipeline.head
    own = {name: outputs[name][image : image + 1] for name in head.outputs}

    def optional(role: Role) -> Array | None:
        return columns(own, head, role)[0] if head.field(role) else None

    scores, labels = class_scores(own, head)[0], optional("class")
    return Candidates(
        decoded_boxes(own, pipeline),
        scores,
        None if labels is None else labels[:, 0],
        decoded_keypoints(own, pipeline),
        np.eye(len(scores), dtype=np.float32) if head.has_row_masks else optional("coefficient"),
        outputs[head.prototypes][image].astype(np.float32) if head.prototypes else None,
    )


def select(rows: Candidates, pipeline: Pipeline, placement: Placement | None = None) -> Picks:
    """Best first."""
    selection, scores = pipeline.selection, rows.scores
    passes = scores > np.float32(selection.score_threshold)
    if selection.best_class:
        passes &= np.arange(scores.shape[1]) == np.where(passes, scores, -np.inf).argmax(1)[:, None]
    picks = Picks(*np.nonzero(passes))
    picks = picks.at(np.argsort(-scores[picks], kind="stable"))
    if selection.suppression is None:
        return picks.at(slice(selection.max_detections))
    boxes, overlap = nms_geometry(rows.boxes[picks.anchors], pipeline, placement)
    kept = suppress(
        boxes,
        np.zeros_like(picks.columns) if selection.class_agnostic else rows.classes(picks),
        overlap,
        selection.iou_threshold,
        selection.max_detections,
        fast=selection.suppression == "fast",
    )
    return picks.at(kept)


def peaks_as_nms(pipeline: Pipeline) -> tuple[Pipeline, Array | None]:
    """Picking a heatmap's peaks is a fast NMS among the cells' squares, which come with it.

    Any other pipeline stays as it is.
    """
    levels = pipeline.head.levels
    if levels is None or not levels.coding.peaks:
        return pipeline, None
    head = replace(
        pipeline.head, levels=replace(levels, coding=replace(levels.coding, peaks=False))
    )
    selection = replace(pipeline.selection, suppression="fast", iou_threshold=0)
    return replace(pipeline, head=head, selection=selection), levels.cell_squares()


def nms_geometry(
    boxes: Array, pipeline: Pipeline, placement: Placement | None = None
) -> tuple[Array, Overlap]:
    """Candidates' boxes as the NMS sees them, and how it measures their overlap."""
    if pipeline.is_rotated:
        return boxes, prob_iou
    if placement and pipeline.overlaps_in_frame:
        boxes = placement.boxes_in_frame(boxes, clip=False)
    return boxes, partial(iou, pixel_offset=pipeline.selection.pixel_offset)


def finish(
    rows: Candidates,
    picks: Picks,
    pipeline: Pipeline,
    placement: Placement | None = None,
    with_masks: bool = True,
) -> Detections:
    """A result for each of any picks, also for those with an empty mask, which a model drops."""
    kept = {
        BOXES: rows.boxes[picks.anchors],
        SCORES: rows.scores[picks],
        CLASSES: rows.classes(picks),
    }
    if rows.keypoints is not None:
        kept[KEYPOINTS] = rows.keypoints[picks.anchors]
    masks = None
    if with_masks and pipeline.has_masks:
        masks = PackedMasks.of(full_masks(patches(rows, picks.anchors, pipeline), _size(pipeline)))
    if placement:
        kept = in_frame(kept, placement, pipeline.selection.clip)
    return Detections.of(kept, masks, pipeline, placement)


def patches(rows: Candidates, anchors: Array, pipeline: Pipeline, margin: float = 0) -> list[Patch]:
    """These anchors' mask logits inside their boxes, which `margin` widens by so many pixels."""
    assert rows.prototypes is not None
    assert rows.coefficients is not None
    boxes = rows.boxes[anchors] + np.array([-margin, -margin, margin, margin], np.float32)
    if pipeline.head.has_row_masks:
        boxes[:] = 0, 0, *_size(pipeline)[::-1]
    return mask_patches(rows.prototypes, rows.coefficients[anchors], boxes, _size(pipeline))


def columns(outputs: Mapping[str, Array], head: Head, role: Role) -> Array:
    """[images, rows, columns] in FP32."""
    field = head.field(role)
    assert field is not None
    array = outputs[field.output]
    matrix = head.matrix(field.output, array)[:, field.start : field.stop]
    return matrix.reshape(len(array), -1, matrix.shape[1]).astype(np.float32)


def class_scores(outputs: Mapping[str, Array], head: Head) -> Array:
    scores = columns(outputs, head, "score")
    if head.activation == "sigmoid":
        scores = sigmoid(scores)
    elif head.activation == "softmax":
        scores = softmax(scores)
    if head.field("objectness") is None:
        return scores
    objectness = columns(outputs, head, "objectness")
    return np.asarray(scores * (sigmoid(objectness) if head.objectness_is_logit else objectness))


def cells(pipeline: Pipeline) -> tuple[Array, Array]:
    """YOLOX's anchors: the column and the row of each, and its stride."""
    places, strides = [], []
    for rows, across in pipeline.head.grids:
        places.append(np.indices((rows, across))[::-1].reshape(2, -1).T)
        strides.append(np.full((rows * across, 1), _size(pipeline)[0] / rows))
    return np.vstack(places).astype(np.float32), np.vstack(strides).astype(np.float32)


def _size(pipeline: Pipeline) -> tuple[int, int]:
    """The network's height and width. Only a pipeline with a preparation has steps that ask."""
    assert pipeline.preparation is not None
    return pipeline.preparation.height, pipeline.preparation.width


def _units(pipeline: Pipeline, in_shares: bool) -> Array:
    return np.array(_size(pipeline)[::-1] if in_shares else (1, 1), np.float32)


def decoded_keypoints(outputs: Mapping[str, Array], pipeline: Pipeline) -> Array | None:
    """One image's, in the network's pixels: [rows, points, 2 or 3]."""
    head = pipeline.head
    if head.field("keypoint") is None:
        return None
    flat = columns(outputs, head, "keypoint")[0]
    keypoints = flat.reshape(-1, flat.shape[1] // head.keypoint_width, head.keypoint_width)
    keypoints[..., :2] *= _units(pipeline, pipeline.keypoints_in_shares)
    return np.asarray(keypoints)


def decoded_boxes(outputs: Mapping[str, Array], pipeline: Pipeline) -> Array:
    """One image's, in the network's pixels: corners, or centre, size and angle."""
    head = pipeline.head
    boxes = columns(outputs, head, "box")[0]
    boxes = boxes[:, [1, 0, 3, 2]] if head.box_format == "yxyx" else boxes
    units = _units(pipeline, pipeline.in_shares)
    first, second = boxes[:, :2] * units, boxes[:, 2:] * units
    if pipeline.is_rotated:
        return np.hstack([first, second, columns(outputs, head, "angle")[0]])
    if head.box_format == "yolox":
        places, strides = cells(pipeline)
        first, second = (first + places) * strides, np.exp(second) * strides
    if head.box_format in ("cxcywh", "yolox"):
        first, second = first - second / 2, first + second / 2
    return np.hstack([first, first + second if head.box_format == "ltwh" else second])
