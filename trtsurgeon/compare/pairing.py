"""Pairing two lists of detections one to one, whatever their order."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Collection
from dataclasses import dataclass

import numpy as np

from trtsurgeon.compare.differences import Reading, RowDifferences, Terms
from trtsurgeon.compare.padding import Padding
from trtsurgeon.compare.tables import Table, overlap
from trtsurgeon.compare.tolerance import distance, excess
from trtsurgeon.graph import Array

_MOST_PAIRS_AT_ONCE = 1 << 20
_MOST_ALONE = 1024  # rows of each side that are set against each other
_SAME_OBJECT = 0.3  # IoU
_SAME_BOX = 0.7


@dataclass(frozen=True)
class Matches:
    """Pairs that agree in everything, and pairs that only look like the same detection."""

    pairs: dict[int, int]
    off: dict[int, int]
    reading: Reading  # of the pairs


class PairedRows:
    """Both sides of a head. Rows are numbered within each table, which leaves the padding out."""

    def __init__(self, expected: Table, found: Table, terms: Terms) -> None:
        self.terms, self.padding = terms, Padding(expected)
        self.expected, self.found = map(self.padding.real_rows, (expected, found))
        differences = RowDifferences(self.expected, self.found, terms)
        self.matches = match_rows(differences)
        self.pairs = self.matches.pairs
        self.faint = self._faint_rows()
        self.lost = rest(len(self.expected), self.pairs, self.faint[0])
        self.extra = rest(len(self.found), self.pairs.values(), self.faint[1])
        # The same detection with other numbers, which is both lost and extra.
        alike = {
            row: other
            for row, other in self.matches.off.items()
            if row not in self.faint[0] and other not in self.faint[1]
        }
        alone = np.setdiff1d(self.lost, list(alike)), np.setdiff1d(self.extra, list(alike.values()))
        self.off = alike | _same_objects(self.expected, alone[0], self.found, alone[1])
        self.off_reading = differences.read(*as_arrays(self.off))

    def _faint_rows(self) -> tuple[set[int], set[int]]:
        """A TopK fills its rows with background, which is judged by its scores alone."""
        sides, tolerance, head = (self.expected, self.found), self.terms.tolerance, self.found.head
        own, other = (side.confidence for side in sides)
        is_filled = head.selection == "topk" and head.field("box") is not None
        if not is_filled or own is None or other is None or not ((own >= 0) & (own <= 1)).all():
            return set(), set()
        if not np.array_equal(self.expected.images, self.found.images):
            return set(), set()
        own, other = (s[np.lexsort((s, self.expected.images))] for s in (own, other))
        is_off = distance(own, other) > tolerance.for_scores(own)
        if (is_off & (np.fmax(own, other) < tolerance.floor)).any():
            return set(), set()

        def faint(side: Table) -> set[int]:
            assert side.confidence is not None
            is_faint = (side.confidence < tolerance.floor) & side.are_finite()
            return set(np.flatnonzero(is_faint).tolist())

        return faint(self.expected), faint(self.found)


def match_rows(differences: RowDifferences) -> Matches:
    paired = pair_rows(differences)
    reading = differences.read(*as_arrays(paired))
    agree = reading.worst <= 1
    if agree.all():
        return Matches(paired, {}, reading)
    pairs = {row: other for (row, other), ok in zip(paired.items(), agree, strict=True) if ok}
    off = {row: other for row, other in paired.items() if row not in pairs}
    return Matches(pairs, off, differences.read(*as_arrays(pairs)))


def as_arrays(pairs: dict[int, int]) -> tuple[Array, Array]:
    return np.array(list(pairs), int), np.array(list(pairs.values()), int)


def pair_rows(differences: RowDifferences) -> dict[int, int]:
    """As many pairs with their keys within tolerance as there can be, closest first."""
    expected, found, allowed = _keys(differences)
    rows, others = _equal_rows(expected, found)
    pairs = dict(zip(rows.tolist(), others.tolist(), strict=True))
    rows, others = rest(len(expected), rows), rest(len(found), others)
    choices: dict[int, list[int]] = defaultdict(list)
    for row, other in _within(expected[rows], found[others], allowed[rows]).tolist():
        choices[int(rows[row])].append(int(others[other]))
    owner: dict[int, int] = {}
    for row in choices:
        _augment(row, choices, owner)
    return dict(sorted((pairs | {row: other for other, row in owner.items()}).items()))


def nearest_rows(differences: RowDifferences, tolerances: float, most: int) -> tuple[Array, Array]:
    """Pairs with their keys within so many tolerances: the nearest few for each row found."""
    expected, found, allowed = _keys(differences)
    pairs = _within(expected, found, allowed * tolerances)
    rows, others = pairs[np.argsort(pairs[:, 1], kind="stable")].T
    is_near = np.arange(len(others)) - np.searchsorted(others, others) < most
    return rows[is_near], others[is_near]


def equal_rows(differences: RowDifferences) -> tuple[Array, Array]:
    return _equal_rows(*_keys(differences)[:2])


def _keys(differences: RowDifferences) -> tuple[Array, Array, Array]:
    """The columns that rows are paired by, on each side, and how far each may be off."""
    expected = np.column_stack(
        [differences.expected.images, *(key.expected for key in differences.keys)]
    )
    found = np.column_stack([differences.found.images, *(key.found for key in differences.keys)])
    allowed = np.column_stack([np.zeros(len(expected)), *(key.allowed for key in differences.keys)])
    return expected.astype(float), found.astype(float), allowed


def rest(length: int, *taken: Collection[int] | Array) -> Array:
    is_free = np.ones(length, bool)
    for rows in taken:
        is_free[np.fromiter(rows, int, len(rows))] = False
    return np.flatnonzero(is_free)


def _equal_rows(expected: Array, found: Array) -> tuple[Array, Array]:
    """Pairs that are equal bit for bit. The nth copy of a row goes with the nth."""
    both = np.ascontiguousarray(np.vstack([expected, found]))
    kinds = np.unique(both.view(f"V{both.shape[1] * both.itemsize}")[:, 0], return_inverse=True)[1]
    names = []
    for side in np.split(kinds, [len(expected)]):
        order = np.argsort(side, kind="stable")
        copies = np.empty(len(side), int)
        copies[order] = np.arange(len(side)) - np.searchsorted(side[order], side[order])
        names.append(side * len(both) + copies)
    _, rows, others = np.intersect1d(names[0], names[1], assume_unique=True, return_indices=True)
    return rows, others


def _within(expected: Array, found: Array, allowed: Array) -> Array:
    """Every pair of rows within tolerance, closest first."""
    if not len(expected) or not len(found):
        return np.zeros((0, 2), int)
    windows = []
    for column in range(min(expected.shape[1], 16)):
        order = np.argsort(found[:, column], kind="stable")
        reach = allowed[:, column] * (1 + 1e-9)
        starts = np.searchsorted(found[order, column], expected[:, column] - reach, "left")
        ends = np.searchsorted(found[order, column], expected[:, column] + reach, "right")
        windows.append((order, starts, ends - starts))
    # The column that rules out the most keeps long lists quick.
    order, starts, counts = min(windows, key=lambda window: window[2].sum())
    parts = []
    batches = int(counts.sum()) // _MOST_PAIRS_AT_ONCE + 1
    for batch in np.array_split(np.arange(len(expected)), batches):
        rows = batch.repeat(counts[batch])
        firsts = (np.cumsum(counts[batch]) - counts[batch]).repeat(counts[batch])
        others = order[starts[rows] + np.arange(len(rows)) - firsts]
        costs = np.zeros(len(rows))
        for column in range(expected.shape[1]):
            gaps = distance(expected[rows, column], found[others, column])
            errors = excess(gaps, allowed[rows, column])
            keep = errors <= 1
            rows, others, costs = rows[keep], others[keep], (costs + errors)[keep]
        parts.append((rows, others, costs))
    rows, others, costs = map(np.concatenate, zip(*parts, strict=True))
    return np.column_stack([rows, others])[np.argsort(costs, kind="stable")]


def _augment(start: int, choices: dict[int, list[int]], owner: dict[int, int]) -> None:
    """Give `start` a partner, moving other rows on to their next choices if need be."""
    reached_from: dict[int, int] = {}
    held: dict[int, int] = {}
    queue = [start]
    for row in queue:
        for other in choices[row]:
            if other in reached_from:
                continue
            reached_from[other] = row
            if other in owner:
                held[owner[other]] = other
                queue.append(owner[other])
                continue
            while True:
                row = owner[other] = reached_from[other]
                if row == start:
                    return
                other = held[row]


def _same_objects(expected: Table, rows: Array, found: Table, others: Array) -> dict[int, int]:
    """The pairs whose boxes overlap each other best. Those of one class go first."""
    rows, others = rows[:_MOST_ALONE, None], others[:_MOST_ALONE]
    ious = overlap(expected, rows, found, others)
    if ious is None or not ious.size:
        return {}
    ious *= expected.images[rows] == found.images[others]
    if expected.classes is not None and found.classes is not None:
        is_other = expected.classes[rows] != found.classes[others]
        ious = np.where(is_other, (ious >= _SAME_BOX) * _SAME_OBJECT, ious)
    best = ious.argmax(1)
    is_pair = (ious.argmax(0)[best] == np.arange(len(rows))) & (ious.max(1) >= _SAME_OBJECT)
    return dict(zip(rows[is_pair, 0].tolist(), others[best[is_pair]].tolist(), strict=True))
