"""The thresholds and limits that decide which boxes become detections."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Literal

Suppression = Literal["greedy", "fast"]


@dataclass(frozen=True)
class Selection:
    score_threshold: float
    iou_threshold: float = 1
    max_detections: int = 300
    suppression: Suppression | None = "greedy"  # None where the rows need no NMS
    best_class: bool = True
    class_agnostic: bool = False
    pixel_offset: float = 0  # added to each side for the overlap
    clip: bool = False  # boxes and keypoints, to the frame

    def describe(self, has_class_scores: bool = True) -> str:
        words = [f"score above {self.score_threshold:g}"]
        if has_class_scores:
            words.append("best class" if self.best_class else "every class")
        if self.suppression:
            among = "across classes" if self.class_agnostic else "by class"
            words.append(f"{self.suppression} NMS {among} at IoU above {self.iou_threshold:g}")
        else:
            words.append("no NMS added")
        words.append(f"at most {self.max_detections}")
        if self.clip:
            words.append("clipped to the frame")
        return ", ".join(words)
