"""What a comparison finds on one set of inputs, before the verdict."""

from __future__ import annotations

from collections import Counter
from dataclasses import dataclass, field
from functools import cached_property
from typing import NamedTuple

import numpy as np

from trtsurgeon.compare.differences import Pairs
from trtsurgeon.compare.results import EXTRA, MISSING, Detections, OutputResult, largest
from trtsurgeon.compare.strays import NEAR, RELABELLED, Errors
from trtsurgeon.compare.tables import Table, overlap
from trtsurgeon.compare.tolerance import distance
from trtsurgeon.graph import Array

_WORDS = {"unknown": "value", "coefficient": "mask", "peak": "keypoint score"}
_CLOSE_CALLS = {"mask": "masks pasted a pixel apart", "keypoint": "keypoints on an equal peak"}
_LEAST_DRIFTING = 0.25  # lower scores barely move with their logits


class Ruling(NamedTuple):
    """On a row that only one side has."""

    excess: float  # the multiple of the tolerance that it takes; legal up to 1
    cause: str = ""


Rulings = tuple[dict[int, Ruling], dict[int, Ruling]]  # of the lost rows and of the new ones


@dataclass(frozen=True, eq=False)
class Pairing:
    """What became of each row of a head."""

    expected: Table
    found: Table
    pairs: Pairs  # the same detection on both sides, within tolerance or not
    alone: Rulings
    faint: tuple[Array, Array]  # whether each side's rows are too faint to be detections
    noun: str

    @cached_property
    def detections(self) -> Detections:
        expected, pairs = self.expected, self.pairs
        missing, extra = (sum(not r.excess <= 1 for r in side.values()) for side in self.alone)
        strays = Counter({MISSING: missing, EXTRA: extra})
        excused = Counter(r.cause for side in self.alone for r in side.values() if r.excess <= 1)
        for at, role in enumerate(part.role for part in expected.head.fields):
            strays[f"with another {_WORDS.get(role, role)}"] += int((pairs.excess[:, at] > 1).sum())
            if role in _CLOSE_CALLS:
                excused[_CLOSE_CALLS[role]] += int(pairs.close_calls[:, at].sum())
        shown = pairs.take(~self.faint[0][pairs.rows])
        return Detections(
            tuple(expected.head.outputs),
            self.noun,
            int((~self.faint[0]).sum()),
            int((shown.worst <= 1).sum()),
            _lowest(overlap(expected, shown.rows, self.found, shown.others)),
            largest(distance(*self._scores())),
            _lowest(shown.mask_ious),
            dict(+excused),
            dict(+strays),
        )

    def errors(self) -> Errors:
        head, pairs = self.expected.head, self.pairs
        is_relabelled = (pairs.excess[:, [f.role == "class" for f in head.fields]] > 1).any(1)
        groups = [(RELABELLED, pairs.worst[is_relabelled])]
        lost, new = ({row: r.excess for row, r in side.items()} for side in self.alone)
        lost |= dict(zip(pairs.rows, pairs.worst, strict=True))
        for table, errors in ((self.expected, lost), (self.found, new)):
            large = {row: error for row, error in errors.items() if not error <= NEAR}
            rows = table.take(np.array(list(large), int))
            groups += rows.grouped(np.fmin(list(large.values()), np.inf))  # NaN is infinite
        matching = pairs.worst[(pairs.worst <= 1) & ~self.faint[0][pairs.rows]]
        return Errors(tuple(head.outputs), self.detections.reference, matching, groups)

    def mean_changes(self) -> dict[str, float]:
        """Of the scores: over all, and in each class, size and place."""
        wanted, got = self._scores()
        counts = np.flatnonzero(
            np.isfinite(wanted + got) & (np.fmax(wanted, got) >= _LEAST_DRIFTING)
        )
        groups = self.expected.take(self.pairs.rows[counts]).grouped(got[counts] - wanted[counts])
        return {name: float(changes.mean()) for name, changes in groups}

    def fates(self, side: int, stray: str) -> Array:
        """Of one side's rows: "matched", "rounding" for a close call, or the word `stray`."""
        fates = np.full(len(self.faint[side]), "rounding", object)
        paired = self.pairs.others if side else self.pairs.rows
        fates[paired] = np.where(self.pairs.worst <= 1, "matched", stray)
        fates[[row for row, ruling in self.alone[side].items() if not ruling.excess <= 1]] = stray
        return fates

    def _scores(self) -> tuple[Array, Array]:
        wanted, got = self.expected.confidence, self.found.confidence
        if wanted is None or got is None:
            return np.zeros(0), np.zeros(0)
        return wanted[self.pairs.rows], got[self.pairs.others]


def _lowest(overlaps: Array | None) -> float | None:
    known = () if overlaps is None else overlaps[np.isfinite(overlaps)].tolist()
    return min(known, default=None)


@dataclass
class Findings:
    """An output with strays "differs" here, and may yet pass."""

    outputs: list[OutputResult]
    is_broken: bool = False  # in a way that no rounding accounts for
    errors: list[Errors] = field(default_factory=list)
    pairings: list[Pairing] = field(default_factory=list)
    is_rounding: bool = False  # noise has given as many strays

    @property
    def detections(self) -> list[Detections]:
        return [pairing.detections for pairing in self.pairings]

    def add(self, other: Findings) -> None:
        self.outputs += other.outputs
        self.is_broken |= other.is_broken
        self.errors += other.errors
        self.pairings += other.pairings
