"""Giving all models the thresholds that some have built in, so that their mAPs compare."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

from trtsurgeon.accuracy.detectors import Detector
from trtsurgeon.pipeline import Selection

_HIGHEST_HARMLESS_SCORE = 0.01  # the highest that a library validates with


def level(detectors: Sequence[Detector]) -> tuple[list[Detector], list[str]]:
    """Each with the selection of those that cannot change theirs, and what to tell the user."""
    notes = [note for detector in detectors if (note := _lowers_figure(detector))]
    if len({replace(d.pipeline.preparation, input="", dtype="") for d in detectors}) > 1:
        notes.append("The models prepare their images differently, which also moves the mAP.")
    fixed = [detector.fixed for detector in detectors if detector.fixed]
    if not fixed or len(detectors) == 1:
        return list(detectors), notes
    common = replace(
        fixed[0],
        score_threshold=max(each.score_threshold for each in fixed),
        max_detections=min(each.max_detections for each in fixed),
    )
    notes.append(
        f"To compare like with like, every model is held to scores above "
        f"{common.score_threshold:g} and {common.max_detections} detections, and raw heads get "
        "the same NMS. Evaluate a raw model by itself for its full mAP."
    )
    if len({(s.iou_threshold, s.best_class, s.class_agnostic) for s in fixed if s.suppression}) > 1:
        notes.append("The models have different NMS settings inside, which also moves the mAP.")
    return [_held_to(detector, common) for detector in detectors], notes


def _lowers_figure(detector: Detector) -> str | None:
    fixed, path = detector.fixed, detector.path
    if fixed is None:
        unknown = f"{path} has thresholds inside that lower its mAP, and that the others lack."
        return unknown if detector.has_nms else None
    if fixed.score_threshold <= _HIGHEST_HARMLESS_SCORE and not (
        fixed.best_class and fixed.suppression
    ):
        return None
    cure = "evaluate the raw head, or make it with a score threshold of 0.001"
    if detector.takes_frames:
        every_class = " --every-class" if fixed.suppression else ""
        cure = f"add --score-threshold 0.001{every_class} to `replace --end-to-end`"
    return (
        f"{path} has its thresholds fixed inside, and they lower its mAP: {fixed.describe()}. "
        f"For its full mAP, {cure}."
    )


def _held_to(detector: Detector, common: Selection) -> Detector:
    own = detector.pipeline.selection
    limits = min(own.max_detections, common.max_detections)
    selection = replace(own, score_threshold=common.score_threshold, max_detections=limits)
    if detector.fixed is None and bool(own.suppression) == bool(common.suppression):
        is_fit = detector.pipeline.is_rotated or common.suppression != "fast"
        selection = common if is_fit else replace(common, suppression=own.suppression)
    elif detector.fixed is None and common.best_class:
        selection = replace(selection, best_class=True)
    return replace(detector, pipeline=replace(detector.pipeline, selection=selection))


def describe_settings(detector: Detector) -> str:
    own = detector.pipeline.selection
    if detector.fixed:
        own = replace(
            detector.fixed,
            score_threshold=max(own.score_threshold, detector.fixed.score_threshold),
            max_detections=min(own.max_detections, detector.fixed.max_detections),
        )
    return f"{detector.pipeline.preparation.describe()}; {own.describe()}"
