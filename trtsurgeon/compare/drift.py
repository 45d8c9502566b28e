"""Scores that all move one way. Each may be within tolerance, but rounding has no direction."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Mapping

import numpy as np

from trtsurgeon.compare.tables import Table
from trtsurgeon.graph import Array

_FAINT = 0.25  # lower scores barely move with their logits
_LEAST_INPUTS = 4
_SHARE = 0.5  # of the tolerance


def mean_changes(
    expected: Table, rows: Array, found: Table, others: Array, size: tuple[int, int] | None
) -> list[dict[str, float]]:
    """Of these pairs' scores: over all, and in each class, size and place. Empty without scores."""
    if expected.confidence is None or found.confidence is None:
        return []
    own = expected.confidence[rows]
    changes = found.confidence[others] - own
    counts = np.isfinite(changes) & (own + np.maximum(changes, 0) >= _FAINT)
    changes, groups = changes[counts], expected.take(rows[counts]).groups(size)
    means = {
        str(name): float(changes[names == name].mean())
        for names in (np.full(len(changes), ""), *groups)
        for name in set(names)
    }
    return [means]


class Drift:
    """Rows of one image move together, so each set of inputs counts once."""

    def __init__(self, score_tolerance: float) -> None:
        self._limit = _SHARE * score_tolerance
        self._sums: dict[str, Array] = defaultdict(lambda: np.zeros(3))

    def add(self, changes: Mapping[str, float]) -> None:
        for group, change in changes.items():
            self._sums[group] += 1, change, change**2

    def found(self) -> str | None:
        """The surest drift, if any is beyond the limit by three standard errors, or more of few."""
        sure = {}
        for group, (inputs, total, squares) in self._sums.items():
            if inputs >= _LEAST_INPUTS:
                mean = total / inputs
                error = np.sqrt(max(squares / inputs - mean**2, 0) / (inputs - 1))
                sure[group, mean] = abs(mean) - (3 + 8 / inputs) * error
        if not sure or max(sure.values()) <= self._limit:
            return None
        group, mean = max(sure, key=sure.__getitem__)
        where, way = f" in {group}" if group else "", "higher" if mean > 0 else "lower"
        return f"scores{where} are {abs(mean):.2g} {way} on average"
