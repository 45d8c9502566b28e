"""Appending Detection NMS to a model that ends in a raw head."""

from __future__ import annotations

import math

from trtsurgeon import ops
from trtsurgeon.errors import BadInput
from trtsurgeon.graph import Builder, Model, Value
from trtsurgeon.ops.added_nms import LAYOUTS, OUTPUT_NAMES, AddedNms, HeadLayout
from trtsurgeon.ops.base import INT32_MAX
from trtsurgeon.ops.detection_nms import MOST_DETECTIONS
from trtsurgeon.rules.base import Replaced

_OLDEST_OPSET = 11


def append_nms(
    model: Model,
    layout: str | None = None,
    box_coding: str | None = None,
    score_threshold: float = 0.25,
    iou_threshold: float = 0.45,
    max_detections: int = 100,
    best_class: bool = False,
    class_agnostic: bool = False,
    background_class: int | None = None,
) -> Replaced:
    if not math.isfinite(score_threshold) or not 0 <= iou_threshold <= 1:
        raise BadInput("--score-threshold must be a number, and --iou-threshold lie from 0 to 1.")
    if not 1 <= max_detections <= MOST_DETECTIONS:
        raise BadInput(f"--max-detections must lie from 1 to {MOST_DETECTIONS}.")
    if layout not in (None, *LAYOUTS) or box_coding not in (None, "corners", "center"):
        raise BadInput(
            f"--layout is one of {', '.join(LAYOUTS)}, and --box-coding is corners or center."
        )
    if model.opset < _OLDEST_OPSET:
        raise BadInput(
            f"--add-nms needs opset {_OLDEST_OPSET} or later, and the model has {model.opset}. "
            "Export it with a later one."
        )
    has_nms = any(
        "nms" in node.op.lower() or node.is_op("NonMaxSuppression") for node in model.graph.walk()
    )
    if has_nms:
        raise BadInput("The model has an NMS already. Run without --add-nms.")
    if taken := model.names & set(OUTPUT_NAMES):
        raise BadInput(
            f"The model uses the name '{min(taken)}' already, which --add-nms gives to an output. "
            "Rename it in the export, or run without --add-nms."
        )

    boxes, scores, layout = _find_head(model.graph.outputs, layout)
    centred = boxes is scores if box_coding is None else box_coding == "center"
    form = LAYOUTS[layout]
    added = AddedNms(
        *(boxes.name, scores.name, layout, centred, score_threshold, iou_threshold, max_detections),
        best_class=best_class,
        class_agnostic=class_agnostic,
        background_class=_checked_class(background_class, scores, form),
    )
    op = ops.DetectionNms(
        max_output=max_detections,
        score_threshold=score_threshold,
        iou_threshold=iou_threshold,
        center_size=centred,
        boxes_channels_first=boxes is scores and form.channels_first,
        scores_channels_first=form.channels_first,
        first_score=form.first_score,
        objectness=form.objectness,
        best_class=best_class,
        class_agnostic=class_agnostic,
        background_class=added.background_class,
    )
    results = op.add(Builder(model.graph, "nms"), boxes, scores)[: len(OUTPUT_NAMES)]
    for value, name in zip(results, OUTPUT_NAMES, strict=True):
        value.name, value.named_by_us = name, False
    model.graph.outputs.clear()
    model.graph.outputs.extend(results)
    added.write(model.metadata)
    return Replaced("nms", op.op_type, tuple(dict.fromkeys([boxes.name, scores.name])))


def _checked_class(number: int | None, scores: Value, form: HeadLayout) -> int:
    channels = (scores.shape or ())[1 if form.channels_first else 2]
    classes = channels - form.first_score if isinstance(channels, int) else INT32_MAX
    if number is not None and not -1 <= number < classes:
        raise BadInput(f"--background-class must lie from 0 to {classes - 1}, or be -1 for none.")
    return -1 if number is None else number


def _find_head(outputs: list[Value], layout: str | None) -> tuple[Value, Value, str]:
    described = ", ".join(
        f"'{value.name}' {[d if isinstance(d, int) else '?' for d in value.shape or ()]}"
        for value in outputs
    )
    if len(outputs) > 2 or not all(value.is_float and value.rank == 3 for value in outputs):
        raise BadInput(
            f"--add-nms needs one head, or boxes and scores, each with three axes. The outputs are "
            f"{described}. Cut the model down to those with `polygraphy surgeon extract`."
        )
    orders = dict.fromkeys([(outputs[0], outputs[-1]), (outputs[-1], outputs[0])])
    readings = [
        (boxes, scores, name)
        for boxes, scores in orders
        for name in ([layout] if layout else LAYOUTS)
        if _fits(boxes, scores, name, guessing=layout is None)
    ]
    if len(readings) == 1 or (readings and layout):
        return readings[0]
    if layout:
        problem = f"do not fit --layout {layout}"
    else:
        problem = "fit more than one layout" if readings else "fit no layout for certain"
    choices = "; ".join(f"{name} for {form.shapes}" for name, form in LAYOUTS.items())
    raise BadInput(f"The outputs {described} {problem}. Choose one with --layout: {choices}.")


def _fits(boxes: Value, scores: Value, layout: str, guessing: bool) -> bool:
    form = LAYOUTS[layout]
    _, *lengths = scores.shape or ()
    anchors, channels = lengths[::-1] if form.channels_first else lengths
    if (boxes is scores) != (form.first_score > 0) or (guessing and not form.is_guessed):
        return False
    if isinstance(channels, str):
        return not guessing
    if boxes is scores:
        # A head has far more anchors than channels.
        return channels > form.first_score and (
            not guessing or isinstance(anchors, str) or anchors >= 2 * channels
        )
    _, rows, width = boxes.shape or ()
    return width == 4 and (rows == anchors or (isinstance(rows, str) and isinstance(anchors, str)))
