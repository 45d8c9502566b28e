"""The causes of rows that are on one side only.

Such a row is excused if a rerun of the reference differs in that very row, and in what took its
place.
"""

from __future__ import annotations

from collections.abc import Mapping

import numpy as np

from trtsurgeon.compare.evidence import SENSITIVE, Rerun, sensitivity
from trtsurgeon.compare.gauge import Gauge, Reading
from trtsurgeon.compare.padding import rows_by_image
from trtsurgeon.compare.paired_rows import PairedRows
from trtsurgeon.compare.pairing import SAME_BOX, SAME_OBJECT, as_arrays, match_rows, rest, rivals
from trtsurgeon.compare.results import are_too_many
from trtsurgeon.compare.tables import Table
from trtsurgeon.graph import Array

_FOLLOWS = "at the last place, after those"
_FEW_ROWS = 2
_WIDEST_SORTED = 16
_FURTHEST_AFTER_NMS = 2  # tolerances


class Excuses:
    def __init__(self, rows: PairedRows) -> None:
        self._rows = rows
        self._causes: tuple[dict[int, str], dict[int, str]] = {}, {}  # of the lost and the extra
        self._images = (
            int(max(side.images.max(initial=0) for side in (self._rows.ours, self._rows.theirs)))
            + 1
        )
        self._surplus = self._counts(self._rows.theirs) - self._counts(self._rows.ours)
        # Where the candidate has fewer rows or more, some rerun must have that too.
        self._is_shown = self._surplus == 0
        self._is_full = np.ones(self._images, bool)
        self._shaken: list[int] = []  # how many rows each run with noise has changed
        self._has_early_choices = False
        self._best_flip = -np.inf  # the highest score among those, in a model of two stages

    def _counts(self, table: Table) -> Array:
        return rows_by_image(table, self._images)[: self._images]

    def consider(self, rerun: Rerun) -> None:
        ours, theirs = (side.within(rerun.outputs) for side in (self._rows.ours, self._rows.theirs))
        if not ours.head.fields:
            return
        other = self._rows.table_of(rerun.outputs)
        if not rerun.is_noisy and _hold_the_same_numbers(ours, other):
            return
        gauge = Gauge(ours, other, self._rows.terms)
        matches = match_rows(gauge)
        kept = matches.pairs
        gone, new = rest(len(ours), kept, self._rows.faint[0]), rest(len(other), kept.values())
        if rerun.is_noisy:
            if self._rows.terms.tolerance.is_given and 10 * len(gone) > len(ours):
                return  # its noise is beyond what the user allows
            self._shaken.append(len(gone))
            self._has_early_choices = rerun.has_early_choices
            if rerun.has_early_choices and ours.confidence is not None:
                self._best_flip = ours.confidence[gone].max(initial=self._best_flip)
        surplus = self._counts(other) - self._counts(ours)
        self._is_shown |= np.sign(surplus) == np.sign(self._surplus)
        self._is_full &= surplus == 0
        twin_of = self._rows.twins(theirs, self._rows.extra, other, new)
        shared, lost = set(twin_of.values()), set(self._rows.lost.tolist())

        wanted = np.intersect1d(gone, self._rows.lost)
        # Without an NMS, no row takes the place of another that it only overlaps.
        least_iou = SAME_OBJECT if self._rows.head.selection == "nms" else SAME_BOX
        heirs = rivals(ours, wanted, other, new, least_iou)
        for row in wanted.tolist():
            if row not in heirs or heirs[row] in shared:
                self._causes[0].setdefault(row, rerun.cause)
        ousted = rivals(other, np.array(sorted(shared), int), ours, gone, least_iou)
        for row, twin in twin_of.items():
            if twin not in ousted or ousted[twin] in lost:
                self._causes[1].setdefault(row, rerun.cause)
        if rerun.is_noisy and not self._rows.terms.tolerance.is_given:
            self._excuse_sensitive(gauge, heirs | kept, matches.reading)

    def _excuse_sensitive(self, gauge: Gauge, partners: dict[int, int], usual: Reading) -> None:
        """Rows that are beyond the tolerance by no more than the noise moves them."""
        # After an NMS, what looks like a long move may be another box that won.
        most = _FURTHEST_AFTER_NMS if self._rows.head.selection == "nms" else np.finfo(float).max
        rows, others = as_arrays(self._rows.off)
        is_near = np.isin(rows, list(partners)) & (self._rows.off_reading.worst <= most)
        near = np.flatnonzero(is_near)
        moves = gauge.read(*as_arrays({row: partners[row] for row in rows[near].tolist()})).excess
        own = self._rows.matches.reading.excess
        within = [
            errors[near] <= 1 + sensitivity(moves[field], own[field], usual.excess[field])
            for field, errors in self._rows.off_reading.excess.items()
            if field in moves
        ]
        shown = near[np.all(within, 0)]
        for row, other in zip(rows[shown].tolist(), others[shown].tolist(), strict=True):
            if row not in self._causes[0] or other not in self._causes[1]:
                self._causes[0][row] = self._causes[1][other] = SENSITIVE

    def granted(self) -> tuple[dict[int, str], dict[int, str]]:
        sides = self._rows.ours, self._rows.theirs
        excuses = dict(self._causes[0]), dict(self._causes[1])
        for image in range(self._images):
            own = [
                [r for r in e if s.images[r] == image] for e, s in zip(excuses, sides, strict=True)
            ]
            longer = int(len(own[1]) > len(own[0]))
            spare = len(own[longer]) - len(own[1 - longer])
            if spare and not self._is_shown[image] and longer == (self._surplus[image] > 0):
                for row in own[longer][-min(spare, abs(self._surplus[image])) :]:
                    del excuses[longer][row]
            elif spare and self._is_full[image] and not self._surplus[image]:
                for row in self._beyond_the_last(1 - longer, image, excuses[1 - longer])[:spare]:
                    excuses[1 - longer][row] = _FOLLOWS
        return excuses

    def _beyond_the_last(self, side: int, image: int, excused: Mapping[int, str]) -> list[int]:
        """In two full lists, the rows that fill places which excused rows have left."""
        own, other = (self._rows.ours, self._rows.theirs)[:: -1 if side else 1]
        if own.confidence is None or other.confidence is None:
            return []
        last = other.confidence[other.images == image].min(initial=np.inf)
        moved = set(self._rows.off.values() if side else self._rows.off)
        return [
            row
            for row in (self._rows.lost, self._rows.extra)[side].tolist()
            if own.images[row] == image
            and own.confidence[row] <= last + (self._rows.errors.score or 0)
            and row not in excused
            and row not in moved
        ]

    def unexplained(self) -> tuple[set[int], set[int]]:
        lost, extra = self.granted()
        return set(self._rows.lost.tolist()) - set(lost), set(self._rows.extra.tolist()) - set(
            extra
        )

    def may_miss_a_flip(self) -> bool:
        """Whether a few rows are left, in a network whose rows rounding can change."""
        lost, extra = self.unexplained()
        can_flip = self._has_early_choices or any(self._shaken)
        are_few = 0 < len(extra) <= _FEW_ROWS and len(lost) <= _FEW_ROWS
        return can_flip and are_few and self._rows.errors.score != 0

    def why_unsettled(self) -> str | None:
        """A few reruns cannot show every flip of a network that rounding shakes."""
        excuses, (lost, extra) = self.granted(), self.unexplained()
        left, shown = max(len(lost), len(extra)), max(map(len, excuses))
        numbers = (
            self._rows.theirs.whole(f)[self._rows.theirs.rows[sorted(extra)]]
            for f in self._rows.head.fields
        )
        is_finite = all(np.isfinite(part).all() for part in numbers)
        # A candidate that is exact in the rows that match has no rounding to blame.
        if not left or not is_finite or self._rows.errors.score == 0:
            return None
        if left > max(self._shaken, default=0):
            return None
        is_unstable = are_too_many(max(min(self._shaken), shown), self._rows.detections)
        sides = (self._rows.ours.confidence, lost), (self._rows.theirs.confidence, extra)
        is_low = all(
            s is not None and (s[list(rows)] <= self._best_flip).all() for s, rows in sides
        )
        if not is_unstable and not (is_low and left <= shown and self._is_shown.all()):
            return None
        return (
            f"{len(lost) + len(extra)} rows differ for no cause that could be shown, "
            f"while noise as small as rounding changes {max(self._shaken)} in the reference"
        )


def _hold_the_same_numbers(ours: Table, theirs: Table) -> bool:
    """Most reruns only change the order, which is quicker to see than to pair the rows."""
    fields = ours.head.fields
    if len(ours) != len(theirs) or sum(field.width for field in fields) > _WIDEST_SORTED:
        return False
    tables = [np.column_stack([t.images, *map(t.columns, fields)]) for t in (ours, theirs)]
    first, second = (table[np.lexsort(table.T)] for table in tables)
    return np.array_equal(first, second)
