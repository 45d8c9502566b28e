"""Planning the NMS that --add-nms appends to a raw head."""

from __future__ import annotations

from dataclasses import replace

from trtsurgeon.errors import BadInput
from trtsurgeon.graph import Array, Model, Value
from trtsurgeon.graph.raising import EXPORT_AGAIN, RAISED_OPSET
from trtsurgeon.heads.choices import Choices
from trtsurgeon.heads.companions import without_training_heads
from trtsurgeon.heads.correcting import (
    check_columns,
    check_outputs,
    corrected_head,
    declared_shapes,
    refusal,
    with_background,
)
from trtsurgeon.heads.evidence import Evidence
from trtsurgeon.heads.fitting import fit_head
from trtsurgeon.heads.level_maps import trace_maps
from trtsurgeon.heads.libraries import library_of
from trtsurgeon.heads.metadata import Declared
from trtsurgeon.heads.network_inputs import settle_inputs
from trtsurgeon.heads.preparing import library_preparation
from trtsurgeon.heads.reading import read_heads
from trtsurgeon.heads.selecting import (
    above_own_threshold,
    choose_selection,
    needs_nms,
    with_class_count,
)
from trtsurgeon.heads.trial import Trial, run_trial
from trtsurgeon.pipeline import Head, Pipeline, Selection
from trtsurgeon.pipeline.head import OPEN_END, BoxFormat
from trtsurgeon.pipeline.layouts import LAYOUTS, Layout
from trtsurgeon.pipeline.results import BOXES, CLASSES, COUNT, SCORES

_DEFAULTS = Selection(0.25, 0.45, 100, best_class=False)
_CODINGS: dict[str | None, BoxFormat] = {"corners": "xyxy", "center": "cxcywh"}
_EXTRAS = {"keypoint": "keypoints", "angle": "an angle", "coefficient": "mask coefficients"}
_END_TO_END = "Use --end-to-end in place of --add-nms."
_TRIAL_SIZE = (640, 640)  # where the model leaves it open
_LAYOUTS = "; ".join(f"{name} for {layout.shapes}" for name, layout in LAYOUTS.items())


def plan_nms(model: Model, choices: Choices, picture: Array) -> Pipeline:
    """`model` is in standard ONNX. It is run on `picture` if it takes one."""
    _check_model(model)
    heads, shapes = read_heads(model), declared_shapes(model)
    if choices.box_coding and choices.box_format:
        raise BadInput("--box-coding and --box-format say the same. Leave out one of the two.")
    choices = replace(choices, box_format=choices.box_format or _CODINGS.get(choices.box_coding))
    if len(heads) != 1 and not (choices.head or choices.layout) and _has_levels(model):
        raise BadInput.of("The outputs are maps of several levels, and not decoded.", _END_TO_END)
    choices = without_training_heads(heads, choices)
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
    if head.box_format is None:
        is_centred = len(head.outputs) == 1 and not head.field("class")
        head = replace(head, box_format="cxcywh" if is_centred else "xyxy")
    check_columns(head, shapes, choices)
    check_outputs(model, head, choices)
    head, evidence = with_background(head, choices.background_class), Evidence(model)
    trial = _run(model, head, picture)
    library = library_of(head, Declared.read(model.metadata))
    head = fit_head(head, trial, evidence, choices, library.weighs_lone_class)
    if head.field("class") and not needs_nms(model, head, trial, choices):
        raise refusal(head, "Its rows are final and need no NMS.", "Run without --add-nms.")
    selection = choose_selection(model, head, _DEFAULTS, choices)
    selection = above_own_threshold(head, selection, evidence, choices)
    return Pipeline(None, None, with_class_count(head, selection, evidence, trial), selection)


def _has_levels(model: Model) -> bool:
    traced = trace_maps(model.graph.outputs)
    return traced is not None and len({run.cells for run in traced.runs}) > 1


def _run(model: Model, head: Head, picture: Array) -> Trial | None:
    """No flag says how its images are prepared, so it gets its library's, or else 0 to 1."""
    try:
        inputs = settle_inputs(model, None, _TRIAL_SIZE)
    except BadInput:
        return None  # it takes no picture
    preparation = replace(inputs.blank, **library_preparation(model, [head], inputs.blank))
    return run_trial(model, inputs, preparation, picture, head)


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
    if head.has_queries and (head.activation or head.field("class")):
        kind = "queries with logits" if head.activation else "final"
        raise refusal(head, f"Its rows are {kind}, and need no NMS.", _END_TO_END)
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
