"""From a raw model and the user's flags to a pipeline, or to a refusal that names the flags."""

from __future__ import annotations

import math
from dataclasses import replace

import numpy as np

from trtsurgeon.errors import BadInput
from trtsurgeon.graph import Model
from trtsurgeon.heads.choices import SELECTING, Choices, first_flag
from trtsurgeon.heads.correcting import (
    check_columns,
    corrected_head,
    declared_shapes,
    refusal,
    with_background,
)
from trtsurgeon.heads.libraries import library_of
from trtsurgeon.heads.metadata import Declared
from trtsurgeon.heads.network_inputs import (
    TARGET_SIZES,
    NetworkInputs,
    settle_inputs,
)
from trtsurgeon.heads.preparing import choose_preparation, library_preparation
from trtsurgeon.heads.reading import read_heads
from trtsurgeon.ops.cpu import cpu_runner
from trtsurgeon.pipeline import FramePipeline, Head, Preparation, Selection, reference
from trtsurgeon.pipeline.steps import END_TO_END_KEY

_LARGEST_SHARE = 1.5  # of a box's centre


def plan(model: Model, choices: Choices, validation: bool = False) -> FramePipeline:
    """`model` is in standard ONNX, and gets a fixed size if it has none.

    With `validation`, the defaults are those that its library measures mAP with.
    """
    if END_TO_END_KEY in model.metadata:
        raise BadInput.of("The model is end-to-end already.", "Start from the original model.")
    inputs = settle_inputs(model, choices.size)
    head = _read_head(model, inputs, choices)
    library = library_of(head, Declared.read(model.metadata))
    preparation = choose_preparation(
        inputs.blank, library_preparation(model, [head], inputs.blank), choices
    )
    defaults = library.validates if validation else library.predicts
    if choices.packed_masks and not head.prototypes:
        raise refusal(head, "It has no masks.", "Leave out --packed-masks.")
    pipeline = FramePipeline(
        library.name,
        preparation,
        head,
        _selection(model, head, defaults, choices),
        in_shares=choices.box_units == "shares" if choices.box_units else bool(library.in_shares),
        fixed_inputs=inputs.fixed,
        bgr_frames=choices.frames == "bgr",
        packed_masks=bool(choices.packed_masks),
    )
    has_units = library.in_shares is not None or choices.box_units is not None
    is_settled = has_units and not choices.given.keys() & {"head", "score_activation"}
    return pipeline if is_settled else _checked_by_a_run(model, pipeline, inputs.batch, has_units)


def plan_preparation(model: Model, choices: Choices) -> Preparation:
    """For a model with any head, or none."""
    inputs = settle_inputs(model, choices.size)
    defaults = library_preparation(model, read_heads(model), inputs.blank)
    return choose_preparation(inputs.blank, defaults, choices)


def _read_head(model: Model, inputs: NetworkInputs, choices: Choices) -> Head:
    shapes, fed = declared_shapes(model), None
    lengths = (n for value in model.graph.outputs for n in (value.shape or ["?"] * 2)[1:])
    if not all(isinstance(n, int) for n in lengths):  # inference cannot follow every computed shape
        feed = inputs.blank_feed()
        with cpu_runner(model, "the model") as run:
            shapes = {name: list(array.shape) for name, array in run(feed).items()}
        fed = {name: list(array.shape) for name, array in feed.items()} | shapes
    head = corrected_head(model, read_heads(model, fed), shapes, choices)
    if head.box_format is None and any(fixed.name == TARGET_SIZES for fixed in inputs.fixed):
        head = replace(head, box_format="xyxy")  # that input is for scaling corners
    check_columns(head, shapes, bool(choices.head))
    if inputs.channels_last and head.box_format == "xyxy" and not choices.box_format:
        problem = "With channels last, as in TensorFlow, y may come before x."
        raise refusal(head, problem, "Add --box-format yxyx, or else --box-format xyxy.")
    return with_background(head, choices.background_class)


def _selection(model: Model, head: Head, defaults: Selection, choices: Choices) -> Selection:
    given = choices.given_of(SELECTING)
    if choices.rotated_nms:
        if not head.field("angle"):
            raise refusal(head, "Its boxes are not rotated.", "Leave out --rotated-nms.")
        given["suppression"] = choices.rotated_nms
    if defaults.suppression is not None:
        return replace(defaults, **given)
    for_nms = ("iou_threshold", "class_agnostic", "rotated_nms")
    if idle := choices.given_of(for_nms):
        raise refusal(head, "It needs no NMS.", f"Leave out {first_flag(idle)}.")
    if head.field("class") and given.get("best_class") is False:
        raise refusal(head, "Its rows have one class each.", "Leave out --every-class.")
    name = head.outputs[0]
    shape = next(value.shape for value in model.graph.outputs if value.name == name) or ()
    rows = shape[2:] if name in head.channels_first else shape[1 : head.row_axes]
    lengths = [n for n in rows if isinstance(n, int)]
    if len(lengths) == len(rows):
        defaults = replace(defaults, max_detections=math.prod(lengths))
    return replace(defaults, **given)


def _checked_by_a_run(
    model: Model, pipeline: FramePipeline, batch: int, has_units: bool
) -> FramePipeline:
    """Anchors and queries spread over the image whatever it shows, which gives away their units."""
    head, preparation = pipeline.head, pipeline.preparation
    noise = np.random.default_rng(0).integers(0, 256, (preparation.height, preparation.width, 3))
    frames = [noise.astype(np.uint8)] * batch
    with cpu_runner(model, "the model") as run:
        outputs = run(reference.network_feed(frames, pipeline)[0])
    scores = reference.class_scores(outputs, head)
    if not ((scores >= 0) & (scores <= 1)).all():
        cure = "Add --score-activation sigmoid or softmax, or correct the columns with --head."
        raise refusal(head, "Its scores do not lie from 0 to 1.", cure)
    if has_units:
        return pipeline
    boxes = reference.columns(outputs, head, "box").reshape(-1, 4)
    centres = boxes[:, :2] if head.box_format == "cxcywh" else (boxes[:, :2] + boxes[:, 2:]) / 2
    reach = np.percentile(centres, 95)
    if 0.5 < reach < _LARGEST_SHARE:
        return replace(pipeline, in_shares=True)
    sides = preparation.height, preparation.width
    if min(sides) / 2 < reach < _LARGEST_SHARE * max(sides):
        return pipeline
    problem = (
        f"On a test image its boxes' centres reach {reach:.3g}, which fits neither pixels nor "
        "normalized coordinates."
    )
    raise refusal(head, problem, "Add --box-units pixels, or --box-units shares for 0 to 1.")
