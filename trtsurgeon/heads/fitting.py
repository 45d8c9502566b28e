"""Checking how a head was read against a real run, and correcting or refusing it.

The limits lie far from what trained detectors give on a drawn picture, and on the side that leaves
a network with random weights as it was read.
"""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from trtsurgeon.errors import BadInput
from trtsurgeon.graph import Array
from trtsurgeon.heads.choices import Choices
from trtsurgeon.heads.correcting import head_flags, refusal
from trtsurgeon.heads.evidence import Evidence
from trtsurgeon.heads.trial import Trial
from trtsurgeon.pipeline import Field, Head, Pipeline, Preparation, Role, Selection, reference
from trtsurgeon.pipeline.head import OPEN_END
from trtsurgeon.pipeline.suppression import iou, prob_iou

FOUND = 0.25  # a score that shows that the network responds
# Medians over the anchors. What is trained on the background too is near 0 there: an objectness,
# or the classes of a head without one. Classes behind an objectness are not, and reach 0.15 to 0.5.
SILENT, _UNTRAINED = 0.005, 0.1
_LARGEST_SHARE = 1.5  # of a normalized coordinate
_FULL_TURN = 6.5  # in radians, with room for a layer that overshoots
_ENOUGH_ROWS = 8
_MOST_ROWS = 1000  # that are set against each other


def fit_head(
    head: Head,
    trial: Trial | None,
    evidence: Evidence,
    choices: Choices,
    weighs_lone_class: bool = False,
) -> Head:
    """With its class names. What the user has named stands, unless it cannot be right."""
    if trial is None:
        return replace(head, class_names=evidence.class_names(head))
    head = _without_spare_score(_with_activation(head, trial, evidence, choices), trial, evidence)
    is_open = head.selection is None and not (
        head.activation or head.field("class") or choices.head
    )
    if is_open and not choices.layout and head.background is None and not evidence.names_fit(head):
        head = _with_objectness(head, trial)
    head = replace(head, class_names=evidence.class_names(head))
    if is_open and _has_untrained_class(head, trial, evidence, weighs_lone_class):
        roles = {"objectness": "score", "score": "unknown"}
        fields = (replace(f, role=roles.get(f.role, f.role)) for f in head.fields)  # type: ignore[arg-type]
        head = replace(head, fields=tuple(fields))
    _check_classes(head, trial, choices)
    _check_angles(head, trial)
    _check_box_format(head, trial, evidence, choices)
    return head


def _are_chances(values: Array) -> bool:
    """Padded rows may have -1."""
    return bool((((values >= 0) & (values <= 1.001)) | (values == -1)).all())


def _with_activation(head: Head, trial: Trial, evidence: Evidence, choices: Choices) -> Head:
    scores = trial.columns(head, "score")
    objectness = trial.columns(head, "objectness") if head.field("objectness") else np.ones(1)
    if np.isnan(scores).any() or np.isnan(objectness).any():
        cure = "Check how its images are prepared, or export it in FP32."
        raise refusal(head, "On a test picture its scores are not numbers.", cure)
    if head.activation and not _are_chances(objectness):
        activation = None if _are_chances(scores) else head.activation
        return replace(head, activation=activation, objectness_is_logit=True)
    if choices.score_activation and head.activation and evidence.has_probabilities(head):
        problem = "Its scores come from a Sigmoid or a Softmax already."
        raise refusal(head, problem, "Leave out --score-activation.")
    if evidence.is_activated_twice(head):
        problem = "Its scores pass a second Sigmoid, which lifts them all to 0.5 or more."
        raise refusal(head, problem, "Export it without that.")
    if not head.activation and not (_are_chances(scores) and _are_chances(objectness)):
        low, high = min(scores.min(), objectness.min()), max(scores.max(), objectness.max())
        raise refusal(
            head,
            f"On a test picture its scores run from {low:.3g} to {high:.3g}, not from 0 to 1.",
            "If they are logits, add --score-activation sigmoid, or softmax for a model that was "
            "trained with a background class. If they are no scores, name the columns with --head.",
        )
    return head


def _without_spare_score(head: Head, trial: Trial, evidence: Evidence) -> Head:
    """In YOLOv5's layout, the column before the classes may add nothing to their scores.

    Exports put the best of those there, or an objectness that they have multiplied in already.
    """
    role: Role = "objectness" if head.field("objectness") else "score"
    start = 0 if role == "objectness" else 1
    first, column = head.field(role), trial.columns(head, role)[:, 0]
    classes = trial.columns(head, "score")[:, start:]
    if first is None or not classes.size:
        return head
    is_best = np.ptp(column) > 0 and (column == classes.max(1)).all()
    if not is_best and not evidence.is_factor(head, role, start):
        return head
    spare = replace(first, role="unknown", stop=first.start + 1)
    rest = [replace(first, start=spare.stop)] if first.width > 1 else []
    return _with_fields(head, *(field for field in head.fields if field != first), spare, *rest)


def _with_objectness(head: Head, trial: Trial) -> Head:
    """One Sigmoid may cover an objectness and the classes alike, so the graph can mislead."""
    scores, objectness = head.field("score"), head.field("objectness")
    assert scores is not None
    classes = trial.columns(head, "score")
    others = [field for field in head.fields if field not in (scores, objectness)]
    if objectness == Field(scores.output, "objectness", scores.start - 1, scores.start):
        every = np.hstack([trial.columns(head, "objectness"), classes])
        # Before any training, YOLOv5's classes share a chance of 0.6.
        if np.median(every.max(1)) < min(SILENT, 0.3 / classes.shape[1]):
            return _with_fields(head, *others, replace(scores, start=scores.start - 1))
        if np.median(every[:, -1]) < SILENT and np.median(every[:, 0]) > _UNTRAINED:
            last = replace(objectness, start=scores.stop - 1, stop=scores.stop)
            moved = replace(scores, start=objectness.start, stop=last.start)
            raise _which_objectness(head, _with_fields(head, *others, moved, last), "last")
    elif objectness is None and classes.shape[1] > 1 and scores.stop != OPEN_END:
        first, rest = classes[:, 0], classes[:, 1:].max(1)
        if np.median(first) < SILENT and np.median(rest) > _UNTRAINED:
            objectness = Field(scores.output, "objectness", scores.start, scores.start + 1)
            split = _with_fields(head, *others, objectness, replace(scores, start=objectness.stop))
            usual = np.median(classes, 0)
            if usual[0] < usual[1:].min() / 10:  # the first of many classes may be silent by chance
                return split
            raise _which_objectness(head, split, "first")
    return head


def _which_objectness(head: Head, other: Head, place: str) -> BadInput:
    return refusal(
        head,
        f"On a test picture its {place} score could be an objectness.",
        f"If it is, add {head_flags(other.spelled())}. If it is a class, add "
        f"{head_flags(head.spelled())}.",
    )


def _with_fields(head: Head, *fields: Field) -> Head:
    ordered = sorted(fields, key=lambda field: (head.outputs.index(field.output), field.start))
    return replace(head, fields=tuple(ordered))


def _has_untrained_class(
    head: Head, trial: Trial, evidence: Evidence, weighs_lone_class: bool
) -> bool:
    """With one class, YOLOv5 and YOLOv7 have no class loss.

    YOLOv5's column stays near 1, and is multiplied in. YOLOv7's stays anywhere, and is ignored.
    YOLOX trains its own in another layer, and one class that was cut from many is trained too.
    """
    if head.field("objectness") is None or (scores := trial.columns(head, "score")).shape[1] > 1:
        return False
    likeliest = np.argsort(-trial.columns(head, "objectness")[:, 0])[:_ENOUGH_ROWS]
    is_near_one = np.median(scores[likeliest]) > 0.9
    if is_near_one and weighs_lone_class:
        return False
    low, high = np.percentile(scores, [1, 99])
    is_constant = low > _UNTRAINED and high - low < 0.1
    return bool(is_constant or (evidence.has_lone_class(head) and not is_near_one))


def _check_classes(head: Head, trial: Trial, choices: Choices) -> None:
    if head.field("class"):
        labels = trial.columns(head, "class")
        if (labels != np.rint(labels)).any():
            problem = "On a test picture its class column does not hold whole numbers."
            raise refusal(head, problem, "Name the columns in their order with --head.")
    elif choices.background_class is None and head.selection is None:
        chances = reference.class_scores(trial.outputs, head)[0]
        usual = np.median(chances, 0)
        is_softmax = len(usual) > 1 and np.allclose(chances.sum(1), 1, atol=0.01)
        if is_softmax and usual.max() > 0.8 and usual.argmax() != head.background:
            raise refusal(
                head,
                f"On a test picture most rows have score {usual.argmax()} near 1, as a background "
                "has.",
                f"Add --background-class {usual.argmax()}, or -1 if it has none.",
            )


def _used_rows(head: Head, trial: Trial) -> Array:
    """Selected rows may be padding."""
    is_finite = np.isfinite(trial.columns(head, "box")).all(1)
    return np.asarray(is_finite & ((trial.scores(head) > 0) | (head.selection is None)))


def _check_angles(head: Head, trial: Trial) -> None:
    if head.field("angle") is None:
        return
    angles = [trial.columns(head, "angle")[_used_rows(head, trial), 0]]
    # Behind an NMS, the picture may have left no row.
    for anchor in trial.anchors.anchors if trial.anchors else ():
        angles.append(reference.columns(anchor.outputs, head, "angle")[0, anchor.row])
    if len(every := np.abs(np.hstack(angles))) and (most := np.percentile(every, 90)) > _FULL_TURN:
        problem = f"Its angles reach {most:.3g}, so they are not radians."
        raise refusal(head, problem, "Export it without the step that turns them into degrees.")


def _check_box_format(head: Head, trial: Trial, evidence: Evidence, choices: Choices) -> None:
    """Each box lies by its anchor.

    Where no anchors show: a second corner lies past the first and moves with it, unlike a size.
    """
    fitting = trial.anchors.fitting_format(head) if trial.anchors else None
    if trial.anchors and fitting:
        # An NMS alone does not ask whether x comes first.
        if fitting != head.box_format and (head.box_format, fitting) != ("xyxy", "yxyx"):
            raise other_format(head, fitting, choices)
        return
    boxes = trial.columns(head, "box")[_used_rows(head, trial)].astype(np.float64)
    if not len(boxes) or head.field("angle"):
        return
    if choices.box_format and _are_offsets(head, trial) and evidence.box_formats() == ["encoded"]:
        problem = (
            "On a test picture most of its boxes have a side below 0, so they are not decoded."
        )
        raise refusal(head, problem, "Export the model with its decoding.")
    in_order = (boxes[:, 2:] >= boxes[:, :2]).all(1).mean()
    if head.box_format in ("xyxy", "yxyx") and in_order < 0.5:
        problem, fitting = "Most of its boxes' second corners lie before the first", "cxcywh"
    elif head.box_format in ("cxcywh", "ltwh") and in_order > 0.98 and _move_together(boxes):
        problem, fitting = "Its boxes' sizes look like second corners", "xyxy"
    else:
        return
    cure = format_cure(fitting, choices)
    if choices.box_format is None:
        cure += f" If the reading is right after all, add --box-format {head.box_format}."
    elif evidence.box_formats() != [fitting]:
        return  # a flag gives way only to the run and the graph together
    raise refusal(head, f"{problem} on a test picture.", cure)


def _are_offsets(head: Head, trial: Trial) -> bool:
    """Those from an anchor take either sign. An untrained layer's do too, but it finds objects."""
    boxes = trial.columns(head, "box")
    sides = boxes[:, 2:] - boxes[:, :2] * (head.box_format in ("xyxy", "yxyx"))
    return bool(np.median(trial.scores(head)) < FOUND and (sides < 0).any(1).mean() > 0.5)


def other_format(head: Head, fitting: str, choices: Choices) -> BadInput:
    problem = f"Its boxes lie by their anchors only if they are read as {fitting}."
    return refusal(head, problem, format_cure(fitting, choices))


def format_cure(fitting: str, choices: Choices) -> str:
    if choices.box_coding:
        return f"Use --box-format {fitting} in place of --box-coding."
    return f"{'Use' if choices.box_format else 'Add'} --box-format {fitting}."


def _move_together(boxes: Array) -> bool:
    if len(boxes) < 2 * _ENOUGH_ROWS or not boxes.std(0).all():
        return False
    return bool((np.diag(np.corrcoef(boxes.T), 2) > 0.5).all())


def boxes_are_normalized(
    head: Head, trial: Trial | None, size: Preparation, usual: bool | None, is_trusted: bool
) -> bool:
    """Anchors and queries spread over the image whatever it shows, which gives away their units.

    `usual` is what its library does. It stands where the run shows nothing, and if `is_trusted`
    also where the run fits neither unit.
    """
    if head.box_format == "yolox":
        return False
    cure = "Add --box-units pixels, or --box-units shares for 0 to 1."
    boxes = trial.columns(head, "box")[_used_rows(head, trial)] if trial else np.zeros((0, 4))
    if not len(boxes):
        if usual is None:
            raise refusal(head, "No run showed the units of its boxes.", cure)
        return usual
    reach, sides = _reach(head, boxes), (size.height, size.width)
    covers = head.selection is None and not head.has_queries  # other rows may all be in a corner
    if 0.5 * covers < reach < _LARGEST_SHARE:
        return True
    if max(min(sides) / 3 * covers, _LARGEST_SHARE) < reach < _LARGEST_SHARE * max(sides):
        return False
    if usual is not None and is_trusted:
        return usual
    raise refusal(
        head,
        f"On a test picture its boxes' centres reach {reach:.3g}, which fits neither the pixels of "
        f"its {size.height}x{size.width} input nor normalized coordinates.",
        f"If the graph rescales them, export it without that. Otherwise a{cure[1:]}",
    )


def check_units(head: Head, trial: Trial | None, usual: bool | None, in_shares: bool) -> None:
    """Refuse a flag that both the model's library and the run contradict."""
    if trial is None or trial.anchors or usual in (None, in_shares):
        return
    boxes = trial.columns(head, "box")[_used_rows(head, trial)]
    if len(boxes) and ((reach := _reach(head, boxes)) < _LARGEST_SHARE) == usual:
        problem = f"On a test picture its boxes' centres reach {reach:.3g}."
        raise refusal(head, problem, f"Use --box-units {'shares' if usual else 'pixels'}.")


def _reach(head: Head, boxes: Array) -> float:
    first, second = boxes[:, :2], boxes[:, 2:]
    centres = {"cxcywh": first, "ltwh": first + second / 2}
    return float(np.percentile(centres.get(str(head.box_format), (first + second) / 2), 95))


def keypoints_are_normalized(head: Head, trial: Trial | None) -> bool | None:
    """None where nothing shows it."""
    if trial is None or head.field("keypoint") is None:
        return None
    points = trial.columns(head, "keypoint")[_used_rows(head, trial)]
    points = points.reshape(-1, head.keypoint_width)[:, :2]
    return bool(np.percentile(points, 90) < 2 * _LARGEST_SHARE) if len(points) else None


def holds_duplicates(head: Head, trial: Trial) -> bool:
    """Whether most rows repeat a better one, as where a TopK has cut a head that needs an NMS."""
    rows = reference.candidates(trial.outputs, Pipeline(None, None, head, Selection(0)))
    scores = rows.scores[:, 0]
    best = np.argsort(-scores)[: min((scores > FOUND).sum(), _MOST_ROWS)]
    if rows.labels is None or len(best) < _ENOUGH_ROWS // 2:
        return False
    boxes, labels = rows.boxes[best], rows.labels[best]
    overlaps = (prob_iou if head.field("angle") else iou)(boxes[:, None], boxes[None])
    return bool(np.tril((overlaps > 0.7) & (labels[:, None] == labels), -1).any(1).mean() > 0.5)
