"""The dataclasses that hold the results of a comparison."""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Literal

import numpy as np

from trtsurgeon.graph import Array

Status = Literal["match", "rounding", "empty", "differs", "missing"]
Verdict = Literal["pass", "differ", "inconclusive"]
NOTHING_DETECTED = "nothing was detected"
MISSING, EXTRA = "missing", "extra"


@dataclass(frozen=True)
class RowCounts:
    reference: int
    candidate: int
    matched: int
    explained: int  # without a match, by a close call or by rounding
    unexplained: int
    same_order: bool


@dataclass(frozen=True)
class OutputResult:
    name: str
    status: Status
    max_error: float | None = None  # None where nothing could be subtracted, or it is not finite
    detail: str = ""
    rows: RowCounts | None = None

    def failing(self, why: str) -> OutputResult:
        return replace(self, status="differs", detail="; ".join(filter(None, [self.detail, why])))

    def as_rounding(self) -> OutputResult:
        if self.status != "differs":
            return self
        rows = self.rows and replace(
            self.rows, explained=self.rows.explained + self.rows.unexplained, unexplained=0
        )
        return replace(self, status="rounding", rows=rows)


@dataclass(frozen=True)
class Detections:
    """How one head's detections came out. In a raw head they are the anchors that score."""

    outputs: tuple[str, ...]
    noun: str
    reference: int
    matched: int
    lowest_iou: float | None
    largest_score_change: float | None
    lowest_mask_iou: float | None
    excused: dict[str, int]  # rows of either side, by cause
    strays: dict[str, int]  # those beyond the tolerance, by what is off
    summary: str = field(init=False)

    def __post_init__(self) -> None:
        figures = {
            "lowest IoU {:.3g}": self.lowest_iou,
            "largest score change {:.2g}": self.largest_score_change,
            "lowest mask IoU {:.3g}": self.lowest_mask_iou,
        }
        parts = [
            f"{self.matched} of {self.reference} {self.noun} match",
            *self.describe_strays(),
            *(title.format(n) for title, n in figures.items() if n is not None),
            *(f"{count} {cause}" for cause, count in self.excused.items()),
        ]
        object.__setattr__(self, "summary", "; ".join(parts))

    def describe_strays(self) -> list[str]:
        strays = dict(self.strays)
        missing, extra = strays.pop(MISSING, 0), strays.pop(EXTRA, 0)
        alone = [f"{missing} missing, {extra} extra"] if missing or extra else []
        return alone + [f"{count} {what}" for what, count in strays.items()]

    @classmethod
    def total(cls, parts: Sequence[Detections]) -> Detections:
        """Of one head on many inputs."""

        def known(figure: str) -> list[float]:
            return [n for part in parts if (n := getattr(part, figure)) is not None]

        return replace(
            parts[0],
            reference=sum(part.reference for part in parts),
            matched=sum(part.matched for part in parts),
            lowest_iou=min(known("lowest_iou"), default=None),
            largest_score_change=max(known("largest_score_change"), default=None),
            lowest_mask_iou=min(known("lowest_mask_iou"), default=None),
            excused=dict(sum((Counter(part.excused) for part in parts), Counter[str]())),
            strays=dict(sum((Counter(part.strays) for part in parts), Counter[str]())),
        )


@dataclass(frozen=True)
class Case:
    """One set of inputs, and how each output came out on it."""

    inputs: str
    verdict: Verdict
    outputs: tuple[OutputResult, ...]
    detections: tuple[Detections, ...] = ()
    reason: str | None = None  # why it is inconclusive
    worst: float = 0  # its largest error, as a multiple of the tolerance

    @property
    def is_empty(self) -> bool:
        return self.reason == NOTHING_DETECTED

    @property
    def faults(self) -> dict[str, str]:
        """How its wrong outputs differ, by name."""
        return {o.name: o.detail for o in self.outputs if o.status in ("differs", "missing")}

    def failing(self, name: str, why: str) -> Case:
        outputs = (o.failing(why) if o.name == name else o for o in self.outputs)
        return replace(self, verdict="differ", outputs=tuple(outputs), reason=None)


def largest(errors: Array) -> float | None:
    return float(errors.max()) if errors.size and np.isfinite(errors.max()) else None
