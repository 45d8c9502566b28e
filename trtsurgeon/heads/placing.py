"""Checking that a head's boxes, as they are read, lie where their objects are in the picture."""

from __future__ import annotations

from dataclasses import replace
from itertools import product

import numpy as np

from trtsurgeon.graph import Array, Model, Tensors
from trtsurgeon.heads.choices import Choices
from trtsurgeon.heads.correcting import refusal
from trtsurgeon.heads.fitting import FOUND, format_cure, other_format
from trtsurgeon.heads.preparing import stem_of
from trtsurgeon.heads.trial import Trial
from trtsurgeon.pipeline import BOX_FORMATS, FramePipeline, reference
from trtsurgeon.pipeline.suppression import iou

_LAYERS_PADDING = 4  # in pixels: TensorFlow pads for its first layer in a node of its own
_MOST_BOXES, _CONVINCING, _BY_CHANCE = 12, 4, 1  # of the best, found again in a mirror image
_CENTRED = ("ultralytics", "YOLOv5", "YOLOv7")  # libraries whose anchors are the cells' centres
_UNMOVED = "Export it without that: a frame of any size is fitted to the network anyway."
_UNEDITED = "Export it without the steps that scale, shift or reorder its coordinates."


def check_places(
    model: Model, pipeline: FramePipeline, trial: Trial | None, choices: Choices
) -> None:
    head, size = pipeline.head, pipeline.preparation
    anchors = trial.anchors if trial else None
    is_shifted = is_stretched = False
    if view := stem_of(model, size).view(size):
        errors = view.in_input(np.array([[0, 0], [1, 1]])) - [[0, 0], [size.width, size.height]]
        is_shifted, is_stretched = (np.abs(errors) > _LAYERS_PADDING).any(1)
    is_moved = is_shifted or is_stretched
    moves = "The graph pads, crops or turns its image"
    if is_moved and head.prototypes:
        raise refusal(head, f"{moves}, so its masks would not lie on the frame.", _UNMOVED)
    if is_moved and head.levels:
        raise refusal(head, f"{moves}, so its cells would not lie on the frame.", _UNMOVED)
    if head.grids and head.box_format != "yolox" and anchors is None:
        cause = "Its boxes are YOLOX's offsets from each cell, and no coordinates."
        raise refusal(head, cause, "Leave out --box-format.")
    if anchors is None:
        if (is_shifted or (is_stretched and pipeline.in_shares)) and not choices.box_units:
            units = "shares" if pipeline.in_shares else "pixels"
            cure = f"{_UNMOVED} If it moves the boxes back, add --box-units {units}."
            raise refusal(head, f"{moves}, so its boxes may be those of another picture.", cure)
        if trial and trial.mirrored and not pipeline.is_rotated:
            _check_mirrored(pipeline, trial.outputs, trial.mirrored, choices)
        return
    if (fitting := anchors.fitting_format(head)) and fitting != head.box_format:
        raise other_format(head, fitting, choices)
    problem = anchors.misplaced_box(head, pipeline.in_shares)
    if problem and not anchors.misplaced_box(head, not pipeline.in_shares):
        units = "pixels" if pipeline.in_shares else "shares"
        raise refusal(head, problem, f"Use --box-units {units}.")
    if pipeline.library in _CENTRED:
        problem = problem or anchors.inexact_box(head, pipeline.in_shares)
    if problem := problem or anchors.misplaced_keypoint(pipeline):
        if is_moved:
            raise refusal(head, f"{moves}. {problem}", _UNMOVED)
        raise refusal(head, problem, _UNEDITED)


def _check_mirrored(
    pipeline: FramePipeline, outputs: Tensors, mirrored: Tensors, choices: Choices
) -> None:
    """A DETR has no anchors, but finds its objects again in a mirror image.

    Not every model does, so a reading is refused only where another one finds them.
    """
    head, width = pipeline.head, pipeline.preparation.width

    def both(reading: FramePipeline) -> tuple[Array, Array]:
        return _best_boxes(outputs, reading), _best_boxes(mirrored, reading)

    boxes, twins = both(pipeline)
    if _matches(boxes, _mirror(twins, width)) > _BY_CHANCE:
        return
    problem = "Its boxes do not follow their objects into a test picture's mirror image."
    for other in BOX_FORMATS:
        first, second = both(replace(pipeline, head=replace(head, box_format=other)))
        if _follow(first, second, width):
            raise refusal(head, problem, format_cure(other, choices))
    # With y first, scaled or shifted, they are mirrored about another line.
    for order, span in product([[0, 1, 2, 3], [1, 0, 3, 2]], np.arange(0.25, 2, 0.01) * width):
        if _follow(boxes[:, order], twins[:, order], span):
            raise refusal(head, problem, _UNEDITED)


def _best_boxes(outputs: Tensors, pipeline: FramePipeline) -> Array:
    rows = reference.candidates(outputs, pipeline)
    scores = rows.scores.max(1)
    return rows.boxes[np.argsort(-scores)[: min((scores > FOUND).sum(), _MOST_BOXES)]]


def _follow(boxes: Array, twins: Array, width: float) -> bool:
    """An untrained model's boxes stay where they are, whatever the picture."""
    moved = _matches(boxes, _mirror(twins, width))
    return moved >= _CONVINCING and moved > 2 * _matches(boxes, twins)


def _mirror(boxes: Array, width: float) -> Array:
    return np.asarray(boxes[:, [2, 1, 0, 3]] * [-1, 1, -1, 1] + [width, 0, width, 0])


def _matches(boxes: Array, others: Array) -> int:
    pairs = iou(boxes[:, None], others[None]) > 0.7
    return int(min(pairs.any(0).sum(), pairs.any(1).sum()))
