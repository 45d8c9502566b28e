"""Two lists of detections, paired, and the rows that are left over."""

from __future__ import annotations

from collections.abc import Mapping
from functools import cached_property

import numpy as np

from trtsurgeon.compare.evidence import Errors
from trtsurgeon.compare.gauge import Gauge, Terms
from trtsurgeon.compare.padding import Padding
from trtsurgeon.compare.pairing import as_arrays, match_rows, rest, rivals
from trtsurgeon.compare.tables import Table
from trtsurgeon.compare.tolerance import distance
from trtsurgeon.graph import Array
from trtsurgeon.heads import Head


class PairedRows:
    """Rows are numbered within each side's table, which leaves the padding out."""

    def __init__(
        self, head: Head, expected: Mapping[str, Array], found: Mapping[str, Array], terms: Terms
    ) -> None:
        self.head, self.terms = head, terms
        self.padding = Padding(Table.of(head, expected))
        self.ours, self.theirs = (
            self.padding.real_rows(Table.of(head, side)) for side in (expected, found)
        )
        gauge = Gauge(self.ours, self.theirs, terms)
        self.matches = match_rows(gauge)
        self.pairs = self.matches.pairs
        self.faint = self._faint_rows()
        self.lost = rest(len(self.ours), self.pairs, self.faint[0])
        self.extra = rest(len(self.theirs), self.pairs.values(), self.faint[1])
        # The same detection with other numbers, which is both lost and extra.
        near = rivals(self.ours, self.lost, self.theirs, self.extra)
        back = rivals(self.theirs, self.extra, self.ours, self.lost)
        self.off = {row: other for row, other in near.items() if back.get(other) == row}
        taken = set(self.matches.off.values())
        self.off = {r: o for r, o in self.off.items() if o not in taken} | {
            row: other for row, other in self.matches.off.items() if row not in self.faint[0]
        }
        self.off_reading = gauge.read(*as_arrays(self.off))

    def _faint_rows(self) -> tuple[set[int], set[int]]:
        """A TopK fills its rows with background, which is judged by its scores alone."""
        sides, tolerance = (self.ours, self.theirs), self.terms.tolerance
        ours, theirs = (side.confidence for side in sides)
        is_filled = self.head.selection == "topk" and self.head.field("box") is not None
        if not is_filled or ours is None or theirs is None or not ((ours >= 0) & (ours <= 1)).all():
            return set(), set()
        if not np.array_equal(self.ours.images, self.theirs.images):
            return set(), set()
        ours, theirs = (s[np.lexsort((s, self.ours.images))] for s in (ours, theirs))
        is_off = distance(ours, theirs) > tolerance.for_scores(ours)
        if (is_off & (np.fmax(ours, theirs) < tolerance.floor)).any():
            return set(), set()

        def faint(side: Table) -> set[int]:
            is_finite = [np.isfinite(side.columns(field)).all(1) for field in self.head.fields]
            assert side.confidence is not None
            return set(
                np.flatnonzero((side.confidence < tolerance.floor) & np.all(is_finite, 0)).tolist()
            )

        return faint(self.ours), faint(self.theirs)

    def table_of(self, outputs: Mapping[str, Array]) -> Table:
        """The rows of a rerun, in those fields that its outputs hold."""
        ours = self.ours.within(outputs)
        return self.padding.real_rows(Table.of(ours.head, {**ours.tensors, **outputs}))

    def twins(self, theirs: Table, extra: Array, other: Table, new: Array) -> dict[int, int]:
        """For the candidate's `extra` rows, the `new` rows of a rerun that they match."""
        pairs = match_rows(Gauge(other.take(new), theirs.take(extra), self.terms)).pairs
        return {int(extra[row]): int(new[twin]) for twin, row in pairs.items()}

    @property
    def detections(self) -> int:
        """The reference's."""
        return len(self.ours) - len(self.faint[0])

    @cached_property
    def errors(self) -> Errors:
        return self.errors_among(self.pairs)

    def errors_among(self, pairs: dict[int, int]) -> Errors:
        rows, others = as_arrays({r: o for r, o in pairs.items() if r not in self.faint[0]})
        return Errors.between(self.ours, rows, self.theirs, others)
