"""Whether rows without a cause may come from a flip that rounding seldom makes.

Four runs with noise show few of the close calls among a first stage's proposals, and few rows that
need two close calls at once. A longer search can also hit on a wrong row, so what it finds is no
excuse: it only keeps the candidate from being called wrong.
"""

from __future__ import annotations

from collections.abc import Set

import numpy as np

from trtsurgeon.compare.evidence import Rerun
from trtsurgeon.compare.gauge import Gauge
from trtsurgeon.compare.paired_rows import PairedRows
from trtsurgeon.compare.pairing import match_rows, rest


class FlipSearch:
    def __init__(self, rows: PairedRows, lost: Set[int], extra: Set[int]) -> None:
        self._rows, self._lost, self._extra = rows, set(lost), set(extra)
        self._sought = np.array(sorted(extra), int)

    @property
    def doubts(self) -> int:
        return len(self._lost) + len(self._extra)

    def consider(self, rerun: Rerun) -> None:
        """A run counts only where it has a row of the candidate's that the reference lacks."""
        ours, theirs = (side.within(rerun.outputs) for side in (self._rows.ours, self._rows.theirs))
        other = self._rows.table_of(rerun.outputs)
        kept = match_rows(Gauge(ours, other, self._rows.terms)).pairs
        if twins := self._rows.twins(theirs, self._sought, other, rest(len(other), kept.values())):
            self._extra -= set(twins)
            self._lost &= set(kept)

    def why_unsettled(self) -> str | None:
        if self.doubts:
            return None
        return (
            f"{len(self._sought)} rows may come from rounding, "
            "but only a longer search among runs of the reference with noise gives them"
        )
