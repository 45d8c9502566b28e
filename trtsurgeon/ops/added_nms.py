"""The note in a model's metadata that says what --add-nms did, so that `compare` can check it."""

from __future__ import annotations

import json
from collections.abc import Mapping, MutableMapping
from dataclasses import asdict, dataclass

from trtsurgeon.errors import REPLACE_AGAIN, BadInput

_KEY = "trtsurgeon.added_nms"
OUTPUT_NAMES = ("num_detections", "detection_boxes", "detection_scores", "detection_classes")


@dataclass(frozen=True)
class HeadLayout:
    shapes: str
    channels_first: bool
    first_score: int = 0
    objectness: bool = False
    is_guessed: bool = True  # from shapes alone


LAYOUTS = {
    "yolov8": HeadLayout("[B,4+C,N]", channels_first=True, first_score=4),
    "yolov5": HeadLayout("[B,N,5+C]", channels_first=False, first_score=5, objectness=True),
    "yolov8-transposed": HeadLayout(
        "[B,N,4+C]", channels_first=False, first_score=4, is_guessed=False
    ),
    "separate": HeadLayout("[B,N,4] and [B,N,C]", channels_first=False),
    "separate-transposed": HeadLayout("[B,N,4] and [B,C,N]", channels_first=True),
}


@dataclass(frozen=True)
class AddedNms:
    boxes: str  # the outputs of the original model; the same one for a single head
    scores: str
    layout: str
    center_size: bool
    score_threshold: float
    iou_threshold: float
    max_detections: int
    best_class: bool = False
    class_agnostic: bool = False
    background_class: int = -1

    def write(self, metadata: MutableMapping[str, str]) -> None:
        metadata[_KEY] = json.dumps(asdict(self))

    @classmethod
    def read(cls, metadata: Mapping[str, str]) -> AddedNms | None:
        try:
            return cls(**json.loads(metadata[_KEY])) if _KEY in metadata else None
        except (ValueError, TypeError) as error:
            raise BadInput(f"The model's '{_KEY}' metadata is damaged. {REPLACE_AGAIN}") from error
