"""The pipeline of --add-nms, which has no preparation, or a refusal that names the flags."""

from __future__ import annotations

from dataclasses import replace

from trtsurgeon.errors import BadInput
from trtsurgeon.graph import Model, Value
from trtsurgeon.graph.raising import EXPORT_AGAIN, RAISED_OPSET
from trtsurgeon.heads.choices import SELECTING, Choices
from trtsurgeon.heads.correcting import (
    check_columns,
    corrected_head,
    declared_shapes,
    refusal,
    with_background,
)
from trtsurgeon.heads.reading import read_heads
from trtsurgeon.pipeline import Head, Pipeline, Selection
from trtsurgeon.pipeline.head import OPEN_END, BoxFormat
from trtsurgeon.pipeline.layouts import LAYOUTS, Layout
from trtsurgeon.pipeline.results import BOXES, CLASSES, COUNT, SCORES

_DEFAULTS = Selection(0.25, 0.45, 100, best_class=False)
_CODINGS: dict[str | None, BoxFormat] = {"corners": "xyxy", "center": "cxcywh"}
_EXTRAS = {"keypoint": "keypoints", "angle": "an angle", "coefficient": "mask coefficients"}
_END_TO_END = "Use --end-to-end in place of --add-nms."
_LAYOUTS = "; ".join(f"{name} for {layout.shapes}" for name, layout in LAYOUTS.items())


def plan_nms(model: Model, choices: Choices) -> Pipeline:
    """`model` is in standard ONNX."""
    _check_model(model)
    heads, shapes = read_heads(model), declared_shapes(model)
    choices = replace(choices, box_format=choices.box_format or _CODINGS.get(choices.box_coding))
    if heads and not choices.head:
        _check_kind(heads[0], choices)
    if choices.layout:
        named = _named_head(model.graph.outputs, choices.layout)
        shown = heads[0] if heads else named
        heads = [replace(named, background=shown.background, box_format=shown.box_format)]
    elif not heads and not choices.head:
        raise BadInput.of(
            f"The outputs {_listed(model.graph.outputs)} show no sign of a head.",
            f"Say what they hold with --layout: {_LAYOUTS}.",
        )
    head = corrected_head(model, heads, shapes, choices)
    _check_kind(head, choices)
    head = _with_coding(head, choices)
    check_columns(head, shapes, bool(choices.head))
    selection = replace(_DEFAULTS, **choices.given_of(SELECTING))
    return Pipeline(None, None, with_background(head, choices.background_class), selection)


def _check_model(model: Model) -> None:
    if model.opset < RAISED_OPSET:
        raise BadInput.of(f"--add-nms cannot work at opset {model.opset}.", EXPORT_AGAIN)
    if any("nms" in n.op.lower() or n.is_op("NonMaxSuppression") for n in model.graph.walk()):
        raise BadInput("The model has an NMS already. Run without --add-nms.")
    if taken := {value.name for value in model.graph.inputs} & {COUNT, BOXES, SCORES, CLASSES}:
        raise BadInput(
            f"The model uses the name '{min(taken)}' already, which --add-nms gives to an output. "
            "Rename it in the export, or run without --add-nms."
        )


def _check_kind(head: Head, choices: Choices) -> None:
    """What the four outputs of --add-nms cannot hold, or its NMS would get wrong."""
    if head.field("class"):
        raise refusal(head, "Its rows are final and need no NMS.", "Run without --add-nms.")
    if head.activation and head.has_queries:
        raise refusal(head, "Its rows are queries with logits, and need no NMS.", _END_TO_END)
    for field in head.fields:
        if field.role in _EXTRAS:
            problem = f"Its rows hold {_EXTRAS[field.role]}, which --add-nms has no output for."
            raise refusal(head, problem, _END_TO_END)
    if head.box_format in ("yolox", "encoded") and choices.box_format is None:
        raise refusal(
            head,
            "Its boxes come straight from a layer, and are not decoded.",
            f"{_END_TO_END if head.grids else 'Export the model with its decoding.'} If they are "
            "coordinates after all, add --box-coding corners or --box-coding center.",
        )


def _with_coding(head: Head, choices: Choices) -> Head:
    """A size that is added to an anchor's looks like a corner, so that is the user's to settle."""
    usual = "center" if len(head.outputs) == 1 else "corners"
    if head.box_format is None:
        return replace(head, box_format=_CODINGS[usual])
    if choices.box_format is None and head.box_format != _CODINGS[usual]:
        shown = "corners" if usual == "center" else "center"
        raise refusal(
            head,
            f"The default for such outputs is --box-coding {usual}.",
            f"Add --box-coding {shown} if the reading is right, or else --box-coding {usual}.",
        )
    return head


def _listed(outputs: list[Value]) -> str:
    return ", ".join(
        f"'{value.name}' {[d if isinstance(d, int) else '?' for d in value.shape or ()]}"
        for value in outputs
    )


def _named_head(outputs: list[Value], name: str) -> Head:
    if len(outputs) > 2 or not all(value.is_float and value.rank == 3 for value in outputs):
        raise BadInput(
            f"--layout needs one head, or boxes and scores, each with three axes. The outputs are "
            f"{_listed(outputs)}. Cut the model down to those with `polygraphy surgeon extract`."
        )
    layout = LAYOUTS[name]
    for boxes, scores in ((outputs[0], outputs[-1]), (outputs[-1], outputs[0])):
        if columns := _score_columns(boxes, scores, layout):
            return layout.head(boxes.name, scores.name, boxes is scores, columns)
    raise BadInput(
        f"The outputs {_listed(outputs)} do not fit --layout {name}. Choose from: {_LAYOUTS}."
    )


def _score_columns(boxes: Value, scores: Value, layout: Layout) -> int | None:
    """The width of the output with the scores, if the two fit the layout."""
    _, *lengths = scores.shape or ()
    anchors, columns = lengths[::-1] if layout.channels_first else lengths
    if (boxes is scores) != (layout.first_score > 0):
        return None
    if not isinstance(columns, int):
        return OPEN_END
    if boxes is scores:
        return columns if columns > layout.first_score else None
    _, rows, width = boxes.shape or ()
    is_open = isinstance(rows, str) and isinstance(anchors, str)
    return columns if width == 4 and (rows == anchors or is_open) else None
