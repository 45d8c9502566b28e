"""The steps around a network in plain numpy. End-to-end models are checked against these."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np

from trtsurgeon.graph import Array, Tensors
from trtsurgeon.heads.head import Head, Role
from trtsurgeon.heads.pipeline import Pipeline, Preparation
from trtsurgeon.heads.resizing import Placement, fit
from trtsurgeon.heads.results import Detections, class_names
from trtsurgeon.heads.suppression import Overlap, iou, prob_iou, suppress


@dataclass(frozen=True)
class Jitter:
    """Noise on the scores, for their ranks alone."""

    size: float
    seed: int


def prepare(frame: Array, preparation: Preparation) -> tuple[Array, Placement]:
    """One image as the network takes it, from a frame of RGB bytes."""
    pixels, placement = fit(frame, preparation)
    mean, std = preparation.in_bytes
    image = ((pixels[..., ::-1] if preparation.bgr else pixels) - mean) / std
    image = image if preparation.channels_last else image.transpose(2, 0, 1)
    return np.ascontiguousarray(image, preparation.dtype), placement


def network_feed(frames: Sequence[Array], pipeline: Pipeline) -> tuple[Tensors, list[Placement]]:
    images, placements = zip(*(prepare(f, pipeline.preparation) for f in frames), strict=True)
    feed = {fixed.name: fixed.array(len(frames)) for fixed in pipeline.fixed_inputs}
    return feed | {pipeline.preparation.input: np.stack(images)}, list(placements)


def columns(outputs: Mapping[str, Array], head: Head, role: Role) -> Array:
    """[images, rows, columns] in FP32."""
    field = head.field(role)
    assert field is not None
    array = outputs[field.output]
    matrix = head.matrix(field.output, array)[:, field.start : field.stop]
    return matrix.reshape(len(array), -1, field.width).astype(np.float32)


def class_scores(outputs: Mapping[str, Array], head: Head) -> Array:
    scores = columns(outputs, head, "score")
    if head.activation == "sigmoid":
        scores = np.exp(-np.logaddexp(np.float32(0), -scores))
    elif head.activation == "softmax":
        powers = np.exp(scores - scores.max(-1, keepdims=True))
        scores = powers / powers.sum(-1, keepdims=True)
    return scores * columns(outputs, head, "objectness") if head.field("objectness") else scores


def cells(pipeline: Pipeline) -> tuple[Array, Array]:
    """YOLOX's anchors: the column and the row of each, and its stride."""
    places, strides = [], []
    for rows, across in pipeline.head.grids:
        places.append(np.indices((rows, across))[::-1].reshape(2, -1).T)
        strides.append(np.full((rows * across, 1), pipeline.preparation.height / rows))
    return np.vstack(places).astype(np.float32), np.vstack(strides).astype(np.float32)


def detections(
    outputs: Mapping[str, Array],
    pipeline: Pipeline,
    placement: Placement | Sequence[Placement],
    jitter: Jitter | None = None,
) -> list[Detections]:
    """Each image's, from the network's outputs."""
    return [found for found, _ in detections_and_crops(outputs, pipeline, placement, jitter)]


def detections_and_crops(
    outputs: Mapping[str, Array],
    pipeline: Pipeline,
    placement: Placement | Sequence[Placement],
    jitter: Jitter | None = None,
) -> list[tuple[Detections, Array]]:
    """With the boxes in the network's pixels, which is what masks are cut to."""
    images = len(outputs[pipeline.head.outputs[0]])
    placements = [placement] * images if isinstance(placement, Placement) else placement
    return [
        _detect({name: a[image : image + 1] for name, a in outputs.items()}, pipeline, at, jitter)
        for image, at in enumerate(placements)
    ]


def _detect(
    outputs: Mapping[str, Array], pipeline: Pipeline, placement: Placement, jitter: Jitter | None
) -> tuple[Detections, Array]:
    head, clip = pipeline.head, pipeline.selection.clip
    boxes, scores = _boxes(outputs, pipeline), class_scores(outputs, head)[0]
    rows, classes = _select(boxes, scores, pipeline, placement, jitter)
    masks = keypoints = None
    if head.prototypes:
        coefficients = columns(outputs, head, "coefficient")[0, rows]
        masks = _masks(outputs[head.prototypes][0], coefficients, boxes[rows], pipeline.preparation)
        has_pixels = masks.any((1, 2))
        if not has_pixels.all():  # a copy of the masks is costly
            rows, classes, masks = rows[has_pixels], classes[has_pixels], masks[has_pixels]
    if points := head.field("keypoint"):
        shape = len(rows), points.width // head.keypoint_width, head.keypoint_width
        keypoints = columns(outputs, head, "keypoint")[0, rows].reshape(shape)
        keypoints[..., :2] = placement.to_frame(keypoints[..., :2] * _units(pipeline), clip)
    best = scores[rows, classes]
    classes = columns(outputs, head, "class")[0, rows, 0] if head.field("class") else classes
    classes = classes.astype(np.int32)
    in_frame = _to_frame(boxes[rows], placement, clip)
    window = placement.window if head.prototypes else None
    found = Detections(
        in_frame, best, classes, class_names(classes, head), keypoints, masks, window
    )
    return found, boxes[rows]


def _units(pipeline: Pipeline) -> Array:
    sides = pipeline.preparation.width, pipeline.preparation.height
    return np.array(sides if pipeline.in_shares else (1, 1), np.float32)


def _boxes(outputs: Mapping[str, Array], pipeline: Pipeline) -> Array:
    """One image's, in the network's pixels: corners, or centre, size and angle."""
    head = pipeline.head
    boxes = columns(outputs, head, "box")[0]
    boxes = boxes[:, [1, 0, 3, 2]] if head.box_format == "yxyx" else boxes
    first, second = boxes[:, :2] * _units(pipeline), boxes[:, 2:] * _units(pipeline)
    if pipeline.is_rotated:
        return np.hstack([first, second, columns(outputs, head, "angle")[0]])
    if head.box_format == "yolox":
        places, strides = cells(pipeline)
        first, second = (first + places) * strides, np.exp(second) * strides
    if head.box_format in ("cxcywh", "yolox"):
        first, second = first - second / 2, first + second / 2
    return np.hstack([first, second])


def _to_frame(boxes: Array, placement: Placement, clip: bool) -> Array:
    if boxes.shape[1] == 5:
        sizes = boxes[:, 2:4] / np.array(placement.gain, np.float32)
        return np.hstack([placement.to_frame(boxes[:, :2]), sizes, boxes[:, 4:]])
    return placement.to_frame(boxes.reshape(-1, 2, 2), clip).reshape(-1, 4)


def _select(
    boxes: Array, scores: Array, pipeline: Pipeline, placement: Placement, jitter: Jitter | None
) -> tuple[Array, Array]:
    """The row and the score's column of each detection, best first."""
    selection, ranks = pipeline.selection, scores.astype(np.float64)
    if jitter:
        ranks += np.random.default_rng(jitter.seed).uniform(-1, 1, ranks.shape) * jitter.size
    passes = scores > np.float32(selection.score_threshold)
    if pipeline.head.background is not None:
        passes[:, pipeline.head.background] = False
    if selection.best_class:
        passes &= np.arange(scores.shape[1]) == np.where(passes, ranks, -np.inf).argmax(1)[:, None]
    rows, classes = np.nonzero(passes)
    order = np.argsort(-ranks[rows, classes], kind="stable")
    rows, classes = rows[order], classes[order]
    if selection.suppression is None:
        return rows[: selection.max_detections], classes[: selection.max_detections]
    overlap: Overlap = prob_iou if pipeline.is_rotated else iou
    if selection.pixel_offset:
        boxes = _to_frame(boxes, placement, clip=False)
        overlap = partial(iou, pixel_offset=selection.pixel_offset)
    kept = suppress(
        boxes[rows],
        np.zeros_like(classes) if selection.class_agnostic else classes,
        overlap,
        selection.iou_threshold,
        selection.max_detections,
        fast=selection.suppression == "fast",
    )
    return rows[kept], classes[kept]


def _masks(prototypes: Array, coefficients: Array, boxes: Array, size: Preparation) -> Array:
    """A mask is zero outside its box, so only the box is upsampled."""
    logits = np.tensordot(coefficients, prototypes.astype(np.float32), 1)
    masks = np.zeros((len(boxes), size.height, size.width), bool)
    for mask, plane, (x1, y1, x2, y2) in zip(masks, logits, boxes, strict=True):
        rows, lines = _span(y1, y2, size.height), _span(x1, x2, size.width)
        wide = _upsampled(plane.T, size.width, lines).T
        mask[rows, lines] = _upsampled(np.ascontiguousarray(wide), size.height, rows) > 0
    return masks


def _span(low: float, high: float, side: int) -> slice:
    """The pixels from `low` on and before `high`."""
    inside = np.flatnonzero((low <= np.arange(side)) & (np.arange(side) < high))
    return slice(inside[0], inside[-1] + 1) if len(inside) else slice(0)


def _upsampled(plane: Array, length: int, part: slice) -> Array:
    """Linearly along the first axis, with half-pixel centres and clamped edges."""
    last = len(plane) - 1
    positions = np.clip((np.arange(length)[part] + 0.5) * len(plane) / length - 0.5, 0, last)
    before = positions.astype(np.intp)
    share = (positions - before).astype(np.float32)[:, None]
    return np.asarray(plane[before] * (1 - share) + plane[np.minimum(before + 1, last)] * share)
