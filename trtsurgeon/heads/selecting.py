"""Choosing a head's thresholds and NMS. An option that would have no effect is refused."""

from __future__ import annotations

import math
from dataclasses import replace

from trtsurgeon.graph import Model
from trtsurgeon.heads.choices import SELECTING, Choices, first_flag
from trtsurgeon.heads.correcting import refusal
from trtsurgeon.heads.evidence import Evidence
from trtsurgeon.heads.fitting import holds_duplicates
from trtsurgeon.heads.trial import Trial
from trtsurgeon.pipeline import Head, Selection
from trtsurgeon.progress import log

_FOR_NMS = ("iou_threshold", "class_agnostic", "rotated_nms")


def needs_nms(model: Model, head: Head, trial: Trial | None, choices: Choices) -> bool:
    """Rows with a class each are final only if something has chosen them, and no two are alike."""
    if head.has_queries:
        return False
    if head.field("class") is None or head.selection is None:
        return True
    if any(node.is_op("NonMaxSuppression") for node in model.graph.walk()):
        return False
    is_asked_for = head.selection == "topk" and choices.iou_threshold is not None
    return is_asked_for or (trial is not None and holds_duplicates(head, trial))


def choose_selection(
    model: Model, head: Head, defaults: Selection, choices: Choices, limit: int | None = None
) -> Selection:
    """Without an NMS, all of the model's rows may pass, or as many as its library's `limit`."""
    given = choices.given_of(SELECTING)
    if choices.rotated_nms:
        if not head.field("angle"):
            raise refusal(head, "Its boxes are not rotated.", "Leave out --rotated-nms.")
        given["suppression"] = choices.rotated_nms
    if defaults.suppression is None and (idle := choices.given_of(_FOR_NMS)):
        raise refusal(head, "It needs no NMS.", f"Leave out {first_flag(idle)}.")
    if head.field("class") and choices.best_class is False:
        raise refusal(head, "Its rows have one class each.", "Leave out --every-class.")
    if head.field("class") and choices.best_class and head.selection == "topk":
        log.warning("The model has chosen each row's class itself, so --best-class does nothing.")
    rows = _rows(model, head)
    if rows and defaults.suppression is None:
        defaults = replace(defaults, max_detections=min(rows, limit or rows))
    elif rows and head.field("class") and head.selection:
        defaults = replace(defaults, max_detections=min(rows, defaults.max_detections))
    if rows and head.field("class") and head.selection and (choices.max_detections or 0) > rows:
        raise refusal(
            head,
            f"The model keeps only {rows} rows.",
            f"Use --max-detections {rows} or less, or export it with a higher limit.",
        )
    return replace(defaults, **given)


def above_own_threshold(
    head: Head, selection: Selection, evidence: Evidence, choices: Choices
) -> Selection:
    own = evidence.own_threshold(head)
    if own is None or head.activation or own <= selection.score_threshold:
        return selection
    if choices.score_threshold is not None:
        raise refusal(
            head,
            f"The model drops scores up to {own:g} by itself.",
            f"Use --score-threshold {own:g} or more, or export it without its NMS or with a lower "
            "threshold.",
        )
    return replace(selection, score_threshold=own)


def with_class_count(
    head: Head, selection: Selection, evidence: Evidence, trial: Trial | None
) -> Head:
    """An NMS by class takes a score column for each class, so it must know how many there are.

    With no NMS, the count only serves `predict`, and may stay unknown.
    """
    if not head.field("class") or (selection.suppression and selection.class_agnostic):
        return head
    count = evidence.class_count(head) or len(head.class_names)
    labels = trial.columns(head, "class")[trial.scores(head) > 0] if trial else ()
    if not count or any(not 0 <= label < count for label in labels):
        if not selection.suppression:
            return head
        raise refusal(
            head,
            "Its rows need an NMS, and the graph does not show how many classes they have.",
            "Export the model with a score for each class, or rewrite it with `trtsurgeon replace` "
            "and --class-agnostic.",
        )
    return replace(head, class_count=count)


def _rows(model: Model, head: Head) -> int | None:
    if head.levels:
        return None
    name = head.outputs[0]
    shape = next(value.shape for value in model.graph.outputs if value.name == name) or ()
    rows = shape[2:] if name in head.channels_first else shape[1 : head.row_axes]
    lengths = [n for n in rows if isinstance(n, int)]
    return math.prod(lengths) if shape and len(lengths) == len(rows) else None
