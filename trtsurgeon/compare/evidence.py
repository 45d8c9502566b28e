"""What can show the cause of a difference: measured errors, and reruns of the reference."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from trtsurgeon.compare.results import largest, lowest
from trtsurgeon.compare.tables import Table, overlap
from trtsurgeon.compare.tolerance import Tolerance, distance, magnitude
from trtsurgeon.graph import Array

AT_THRESHOLD = "at the threshold"
AT_IOU_THRESHOLD = "at the IoU threshold"
TIED = "in a near tie"
ROUNDED = "that rounding in the network flips"
SENSITIVE = "that rounding in the network moves as far"
_HEADROOM = 3  # the rows that were measured are not the ones that flipped


@dataclass(frozen=True)
class Rerun:
    outputs: Mapping[str, Array]  # it may leave out those that it cannot change
    cause: str
    has_early_choices: bool = False  # it ranks before its last layers, as for proposals

    @property
    def is_noisy(self) -> bool:
        return self.cause == ROUNDED


@dataclass(frozen=True)
class Errors:
    """Measured on the rows that match."""

    score: float | None = None
    lowest_iou: float | None = None
    score_scale: float = 1  # above 1 for logits

    @classmethod
    def between(cls, ours: Table, rows: Array, theirs: Table, others: Array) -> Errors:
        iou = lowest(overlap(ours, rows, theirs, others))
        if ours.confidence is None or theirs.confidence is None:
            return cls(None, iou)
        change = largest(distance(ours.confidence[rows], theirs.confidence[others]))
        return cls(change, iou, max(magnitude(ours.confidence).max(initial=0), 1))


@dataclass(frozen=True)
class Margins:
    """How near to a threshold or to a rival a number may fall either way."""

    score: float  # as a share of the score, where that is above 1
    iou: float

    @classmethod
    def of(cls, errors: Sequence[Errors], tolerance: Tolerance, is_exact: bool) -> Margins:
        """Never beyond the tolerance. A model that `is_exact` rounds nothing by itself."""
        least = 0 if is_exact else 2 * tolerance.defaults.unit
        scores = [e.score / e.score_scale for e in errors if e.score is not None]
        ious = [1 - e.lowest_iou for e in errors if e.lowest_iou is not None]
        # With nothing to measure, a quarter of the tolerance stands in.
        score = _HEADROOM * max(scores) if scores else 0 if is_exact else tolerance.score / 4
        iou = _HEADROOM / 2 * max(ious) if ious else 0 if is_exact else tolerance.box / 4
        box = tolerance.box if tolerance.atol != 0 else 0
        return cls(min(max(score, least), tolerance.score), min(max(iou, 2 * least), box))


def sensitivity(moves: Array, errors_elsewhere: Array, moves_elsewhere: Array) -> Array:
    """How far the candidate's own rounding can move rows that a run with noise moves by `moves`.

    The other rows tell how the two compare. A candidate that is exact there gets nothing.
    """
    moves = np.nan_to_num(moves, posinf=0)
    if not errors_elsewhere.size or not moves_elsewhere.any():
        return moves
    share = _HEADROOM * errors_elsewhere.mean() / np.minimum(moves_elsewhere, _HEADROOM).mean()
    return np.asarray(moves * min(share, 1))
