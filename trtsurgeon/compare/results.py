"""What a comparison finds."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from typing import Literal

import numpy as np

from trtsurgeon.compare.tables import Table
from trtsurgeon.graph import Array

Status = Literal["match", "rounding", "empty", "differs", "missing"]
Verdict = Literal["pass", "differ", "inconclusive"]
_MOST_EXCUSED_SHARE = 0.15
_ALWAYS_EXCUSABLE = 2  # a photo may hold only a few objects


@dataclass(frozen=True)
class RowCounts:
    reference: int
    candidate: int
    matched: int
    explained: int  # on one side only, for a cause that was shown
    unexplained: int
    same_order: bool


@dataclass(frozen=True)
class OutputResult:
    name: str
    status: Status
    max_error: float | None = None  # None where nothing could be subtracted, or it is not finite
    detail: str = ""
    rows: RowCounts | None = None


@dataclass(frozen=True)
class Detections:
    """How one head's detections came out. In a raw head they are the anchors that score."""

    outputs: tuple[str, ...]
    summary: str
    reference: int
    matched: int
    lowest_iou: float | None
    largest_score_change: float | None
    lowest_mask_iou: float | None
    excused: dict[str, int]  # rows of either side, by cause


@dataclass(frozen=True)
class Pairing:
    """What became of each row of a head. Rows in none of the three are excused."""

    reference: Table
    candidate: Table
    pairs: dict[int, int]
    lost: set[int]
    extra: set[int]
    hidden: tuple[set[int], set[int]]  # each side's rows that are too faint to be detections


@dataclass
class Findings:
    outputs: list[OutputResult] = field(default_factory=list)
    detections: list[Detections] = field(default_factory=list)
    pairings: list[Pairing] = field(default_factory=list)
    doubts: list[str] = field(default_factory=list)  # why a pass would say too much
    excused: int = 0
    judged: int = 0
    is_unsettled: bool = False  # some difference has neither a cause nor a verdict

    def add(self, other: Findings) -> None:
        self.outputs += other.outputs
        self.detections += other.detections
        self.pairings += other.pairings
        self.doubts += other.doubts
        self.excused += other.excused
        self.judged += other.judged
        self.is_unsettled |= other.is_unsettled

    def count(self, excused: int, judged: int, what: str) -> None:
        self.excused, self.judged = excused, judged
        if are_too_many(excused, judged) or (excused and excused >= judged):
            self.doubts.append(f"{excused} of {max(judged, excused)} {what} differ by rounding")


def are_too_many(excused: int, judged: int) -> bool:
    return excused > max(_ALWAYS_EXCUSABLE, _MOST_EXCUSED_SHARE * judged)


def wrong_outputs(outputs: Iterable[OutputResult]) -> list[OutputResult]:
    return [output for output in outputs if output.status in ("differs", "missing")]


def largest(errors: Array | None) -> float | None:
    if errors is None or not errors.size:
        return None
    return float(errors.max()) if np.isfinite(errors.max()) else None


def lowest(overlaps: Array | None) -> float | None:
    known = None if overlaps is None else overlaps[np.isfinite(overlaps)]
    return float(known.min()) if known is not None and known.size else None


def summarize(
    outputs: Iterable[str],
    noun: str,
    counts: tuple[int, int],
    figures: tuple[float | None, float | None, float | None],
    excused: Mapping[str, int],
    faults: Iterable[str],
) -> Detections:
    """`counts` are of the matched and of all, and `figures` those of `Detections`."""
    titles = "lowest IoU {:.3g}", "largest score change {:.2g}", "lowest mask IoU {:.3g}"
    parts = [
        f"{counts[0]} of {counts[1]} {noun} match",
        *faults,
        *(title.format(n) for title, n in zip(titles, figures, strict=True) if n is not None),
        *(f"{count} {cause}" for cause, count in excused.items()),
    ]
    return Detections(tuple(outputs), "; ".join(parts), *counts[::-1], *figures, dict(excused))
