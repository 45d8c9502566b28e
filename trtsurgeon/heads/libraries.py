"""Recognising the library that exported a model, and its pre- and postprocessing."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any

from trtsurgeon.heads.metadata import Declared
from trtsurgeon.pipeline import Head, Selection

IMAGENET = {"mean": (0.485, 0.456, 0.406), "std": (0.229, 0.224, 0.225)}
_EVERY_CANDIDATE = 0.001  # the threshold of a validation


@dataclass(frozen=True)
class Library:
    name: str | None
    predicts: Selection
    validates: Selection
    # Fields of a Preparation. Empty where models with this head differ in it.
    prepares: Mapping[str, Any] = field(default_factory=dict)
    in_shares: bool | None = None


def library_of(head: Head, declared: Declared) -> Library:
    if head.has_queries or (head.field("class") and head.selection):
        return _without_nms(head, declared)
    if declared.task and head.box_format != "yolox":
        is_rotated = head.field("angle") is not None
        kind = Selection(0.25, 0.7, suppression="fast" if is_rotated else "greedy")
        predicts = replace(kind, clip=not is_rotated)
        lowest = 0.01 if is_rotated else _EVERY_CANDIDATE
        validates = replace(predicts, score_threshold=lowest, best_class=False)
        return Library("ultralytics", predicts, validates, {"resize": "letterbox"}, False)
    if declared.names and declared.has_stride and head.field("objectness"):
        return Library(
            "YOLOv5",
            Selection(0.25, 0.45, 1000, clip=True),
            Selection(_EVERY_CANDIDATE, 0.6, best_class=False, clip=True),
            {"resize": "letterbox"},
            False,
        )
    if head.box_format == "yolox":
        return Library(
            "YOLOX",
            Selection(0.3, 0.45, class_agnostic=True, pixel_offset=1),
            Selection(_EVERY_CANDIDATE, 0.65),
            {"resize": "top-left", "bgr": True, "pixel_max": 255},
            False,
        )
    if head.background is not None:
        predicts = Selection(0.7, 0.5, best_class=False)
        return Library("UltraFace", predicts, replace(predicts, score_threshold=0.01))
    return Library(None, Selection(0.25, 0.45), Selection(_EVERY_CANDIDATE, 0.6, best_class=False))


def _without_nms(head: Head, declared: Declared) -> Library:
    """Rows that are final, or a DETR's queries."""
    name = None
    in_shares: bool | None = head.has_queries or None
    prepares: dict[str, Any] = {}
    predicts = Selection(0.5 if head.has_queries else 0.25, suppression=None)
    if declared.task:
        name, in_shares = "ultralytics", head.has_queries
        prepares = {"resize": "stretch" if head.has_queries else "letterbox"}
        clip = not head.has_queries and not head.field("angle")
        predicts = replace(predicts, score_threshold=0.25, clip=clip)
    elif head.activation == "softmax":
        name, prepares = "DETR", {"resize": "stretch", **IMAGENET}
    elif head.activation == "sigmoid":
        # RT-DETR and D-FINE take plain pixels, and Deformable DETR and RF-DETR normalised ones.
        name, predicts = "RT-DETR", replace(predicts, best_class=False)
    validates = replace(predicts, score_threshold=_EVERY_CANDIDATE)
    return Library(name, predicts, validates, prepares, in_shares)
