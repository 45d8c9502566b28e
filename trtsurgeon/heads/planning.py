"""From a raw model and the user's flags to a pipeline, or to a refusal that names the flags."""

from __future__ import annotations

import math
import shlex
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from trtsurgeon.errors import BadInput
from trtsurgeon.graph import Model
from trtsurgeon.heads import plain
from trtsurgeon.heads.choices import Choices, first_flag
from trtsurgeon.heads.head import Head
from trtsurgeon.heads.libraries import library_of
from trtsurgeon.heads.metadata import Declared
from trtsurgeon.heads.network_inputs import (
    TARGET_SIZES,
    NetworkInputs,
    choose_preparation,
    settle_inputs,
)
from trtsurgeon.heads.overrides import Overrides
from trtsurgeon.heads.pipeline import PIPELINE_KEY, Pipeline, Preparation, Selection
from trtsurgeon.heads.reading import read_heads
from trtsurgeon.ops.cpu import cpu_runner

_KNOWN_ROLES = ("box", "angle", "objectness", "score", "class", "keypoint", "coefficient")
_LARGEST_SHARE = 1.5  # of a box's centre
_HEAD_CURE = (
    "If an output holds a decoded box and scores in each row, name its columns, as in --head {} "
    "--box-format cxcywh. Otherwise export the model with its decoding."
)


def plan(model: Model, choices: Choices, validation: bool = False) -> Pipeline:
    """`model` is in standard ONNX, and gets a fixed size if it has none.

    With `validation`, the defaults are those that its library measures mAP with.
    """
    if PIPELINE_KEY in model.metadata:
        raise BadInput.of("The model is end-to-end already.", "Start from the original model.")
    inputs = settle_inputs(model, choices.size)
    head = _read_head(model, inputs, choices)
    library = library_of(head, Declared.read(model.metadata))
    preparation = choose_preparation(inputs, library.prepares, choices)
    defaults = library.validates if validation else library.predicts
    if choices.packed_masks and not head.prototypes:
        raise _refusal(head, "It has no masks.", "Leave out --packed-masks.")
    pipeline = Pipeline(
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
    heads, declared = read_heads(model), Declared.read(model.metadata)
    defaults = library_of(heads[0], declared).prepares if len(heads) == 1 else {}
    return choose_preparation(inputs, defaults, choices)


def _refusal(head: Head, problem: str, cure: str) -> BadInput:
    return BadInput.of(f"The head is {head.describe()}. {problem}", cure)


def _read_head(model: Model, inputs: NetworkInputs, choices: Choices) -> Head:
    overrides = Overrides.parse(choices.head, choices.box_format)
    known = {value.name: value.shape or ["?"] * 2 for value in model.graph.outputs}
    shapes = {
        name: [n if isinstance(n, int) else 1 for n in shape] for name, shape in known.items()
    }
    if all(isinstance(n, int) for shape in known.values() for n in shape[1:]):
        heads = overrides.apply(read_heads(model), shapes)
    else:  # inference cannot follow every way of computing a shape
        feed = inputs.blank_feed()
        with cpu_runner(model, "the model") as run:
            shapes = {name: list(array.shape) for name, array in run(feed).items()}
        fed = {name: list(array.shape) for name, array in feed.items()}
        heads = overrides.apply(read_heads(model, fed | shapes), shapes)
    if len(heads) != 1:
        listed = ", ".join(f"'{name}' {shape}" for name, shape in shapes.items())
        seen = "; ".join(head.describe() for head in heads)
        problem = f"hold {len(heads)} heads, not one: {seen}" if heads else "show no sign of a head"
        example = shlex.quote(f"{next(iter(shapes))}=box,score:CLASSES")
        raise BadInput.of(f"The outputs {listed} {problem}.", _HEAD_CURE.format(example))
    head = replace(heads[0], class_names=Declared.read(model.metadata).names)
    if choices.score_activation:
        activation: Any = None if choices.score_activation == "none" else choices.score_activation
        is_kept = activation == head.activation or head.activation is None
        head = replace(head, activation=activation, background=head.background if is_kept else None)
    if head.box_format is None and any(fixed.name == TARGET_SIZES for fixed in inputs.fixed):
        head = replace(head, box_format="xyxy")  # that input is for scaling corners
    _check_columns(head, shapes, bool(overrides.fields))
    if inputs.channels_last and head.box_format == "xyxy" and not choices.box_format:
        problem = "With channels last, as in TensorFlow, y may come before x."
        raise _refusal(head, problem, "Add --box-format yxyx, or else --box-format xyxy.")
    return _with_background(head, choices.background_class)


def _check_columns(head: Head, shapes: Mapping[str, list[int]], is_named: bool) -> None:
    roles: list[str] = [field.role for field in head.fields]
    spelled = " --head ".join(map(shlex.quote, head.spelled()))
    named = _HEAD_CURE.format(spelled)
    scores = head.field("score")
    if not head.per_image or head.count:
        problem = "Its rows are a list of any length, so the model has its own post-processing."
        raise _refusal(head, problem, "Run without --end-to-end; --static fixes its shapes.")
    if scores is None or "box" not in roles or any(roles.count(r) > 1 for r in _KNOWN_ROLES):
        raise _refusal(head, "It needs one box and one group of score columns in each row.", named)
    if strange := [role for role in roles if role not in _KNOWN_ROLES and not is_named]:
        problem = f"Its {strange[0]} columns would be left out of the results."
        raise _refusal(head, problem, f"To accept that, or to name them, add --head {spelled}.")
    if "class" in roles and scores.width > 1:
        raise _refusal(head, "It has both a class and a score for each class.", named)
    if "coefficient" in roles and not head.prototypes:
        raise _refusal(head, "No output holds the prototypes for its mask coefficients.", named)
    if "angle" in roles and ("coefficient" in roles or head.box_format != "cxcywh"):
        raise _refusal(head, "A rotated box needs a centre and a size, and has no mask.", named)
    cells = sum(rows * columns for rows, columns in head.grids)
    is_yolox = head.box_format == "yolox" and cells == shapes[scores.output][1]
    if head.box_format in ("encoded", "yolox") and not is_yolox:
        problem = "Its boxes come straight from a layer, in a coding that the graph does not show."
        cure = (
            "Export the model with its decoding. If they are coordinates after all, add "
            "--box-format xyxy or --box-format cxcywh."
        )
        raise _refusal(head, problem, cure)
    if head.box_format is None:
        problem = "The graph does not show how its boxes are coded."
        raise _refusal(head, problem, "Add --box-format xyxy, yxyx or cxcywh.")


def _with_background(head: Head, number: int | None) -> Head:
    scores = head.field("score")
    assert scores is not None
    if number is None:
        return head
    if head.field("class"):
        raise _refusal(head, "Its rows have one class each.", "Leave out --background-class.")
    if not -1 <= number < scores.width:
        raise BadInput(
            f"--background-class must lie from 0 to {scores.width - 1}, or be -1 for none."
        )
    return replace(head, background=None if number < 0 else number)


def _selection(model: Model, head: Head, defaults: Selection, choices: Choices) -> Selection:
    names = ("score_threshold", "iou_threshold", "max_detections", "best_class", "class_agnostic")
    given = {name: value for name, value in choices.given.items() if name in names}
    if choices.rotated_nms:
        if not head.field("angle"):
            raise _refusal(head, "Its boxes are not rotated.", "Leave out --rotated-nms.")
        given["suppression"] = choices.rotated_nms
    if defaults.suppression is not None:
        return replace(defaults, **given)
    for_nms = ("iou_threshold", "class_agnostic", "rotated_nms")
    if idle := {name: value for name, value in choices.given.items() if name in for_nms}:
        raise _refusal(head, "It needs no NMS.", f"Leave out {first_flag(idle)}.")
    if head.field("class") and given.get("best_class") is False:
        raise _refusal(head, "Its rows have one class each.", "Leave out --every-class.")
    name = head.outputs[0]
    shape = next(value.shape for value in model.graph.outputs if value.name == name) or ()
    rows = shape[2:] if name in head.channels_first else shape[1 : head.row_axes]
    lengths = [n for n in rows if isinstance(n, int)]
    if len(lengths) == len(rows):
        defaults = replace(defaults, max_detections=math.prod(lengths))
    return replace(defaults, **given)


def _checked_by_a_run(model: Model, pipeline: Pipeline, batch: int, has_units: bool) -> Pipeline:
    """Anchors and queries spread over the image whatever it shows, which gives away their units."""
    head, preparation = pipeline.head, pipeline.preparation
    noise = np.random.default_rng(0).integers(0, 256, (preparation.height, preparation.width, 3))
    frames = [noise.astype(np.uint8)] * batch
    with cpu_runner(model, "the model") as run:
        outputs = run(plain.network_feed(frames, pipeline)[0])
    scores = plain.class_scores(outputs, head)
    if not ((scores >= 0) & (scores <= 1)).all():
        cure = "Add --score-activation sigmoid or softmax, or correct the columns with --head."
        raise _refusal(head, "Its scores do not lie from 0 to 1.", cure)
    if has_units:
        return pipeline
    boxes = plain.columns(outputs, head, "box").reshape(-1, 4)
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
    raise _refusal(head, problem, "Add --box-units pixels, or --box-units shares for 0 to 1.")
