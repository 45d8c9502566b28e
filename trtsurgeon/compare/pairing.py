"""Pairing two lists of detections one to one, whatever their order."""

from __future__ import annotations

import itertools
from collections import defaultdict

import numpy as np

from trtsurgeon.compare.differences import Pairs, RowDifferences
from trtsurgeon.compare.padding import real_rows
from trtsurgeon.compare.tables import Table, overlap
from trtsurgeon.compare.tolerance import Tolerance, distance, excess
from trtsurgeon.graph import Array

_MOST_PAIRS_AT_ONCE = 1 << 20
_MOST_ALONE = 1024  # rows of each side that are set against each other
_SAME_OBJECT = 0.3  # IoU
_SAME_BOX = 0.7


class PairedRows:
    """Both sides of a head. Rows are numbered within each table, which leaves the padding out."""

    def __init__(self, expected: Table, found: Table, tolerance: Tolerance) -> None:
        self.padded, self.tolerance = expected, tolerance
        self.expected, self.found = real_rows(expected, expected), real_rows(found, expected)
        self.faint = _faint_rows(self.expected, self.found, tolerance)
        shown, other_shown = (np.flatnonzero(~is_faint) for is_faint in self.faint)
        differences = RowDifferences(self.expected, self.found, tolerance)
        rows, others = close = pair_rows(differences)
        alone = np.setdiff1d(shown, rows), np.setdiff1d(other_shown, others)
        alike = _same_objects(self.expected, alone[0], self.found, alone[1])
        pairs = differences.of(*np.hstack([close, alike]))
        self.matches = pairs.take(pairs.worst <= 1)
        # A pair is as faint as the reference's row.
        self.faint[1][self.matches.others[self.faint[0][self.matches.rows]]] = True
        self.lost = np.setdiff1d(shown, self.matches.rows)
        self.extra = np.setdiff1d(other_shown, self.matches.others)
        # The same detection with other numbers, which is both lost and extra.
        self.off = pairs.take(np.isin(pairs.rows, self.lost) & np.isin(pairs.others, self.extra))


def _faint_rows(expected: Table, found: Table, tolerance: Tolerance) -> tuple[Array, Array]:
    """A TopK fills its rows with background, which is judged by its scores alone."""
    wanted, got, floor = expected.confidence, found.confidence, tolerance.floor
    is_filled = found.head.selection == "topk" and found.head.field("box") is not None
    is_filled &= np.array_equal(expected.images, found.images)
    if (
        is_filled
        and wanted is not None
        and got is not None
        and ((wanted >= 0) & (wanted <= 1)).all()
    ):
        a, b = (scores[np.lexsort((scores, expected.images))] for scores in (wanted, got))
        if not ((distance(a, b) > tolerance.for_scores(a)) & (np.fmax(a, b) < floor)).any():
            return (wanted < floor) & expected.are_finite(), (got < floor) & found.are_finite()
    return np.zeros(len(expected), bool), np.zeros(len(found), bool)


def matches(expected: Table, found: Table, tolerance: Tolerance) -> Pairs:
    """The pairs that agree in everything."""
    differences = RowDifferences(expected, found, tolerance)
    pairs = differences.of(*pair_rows(differences))
    return pairs.take(pairs.worst <= 1)


def pair_rows(differences: RowDifferences) -> Array:
    """[2, pairs]: as many with their keys within tolerance as there can be, closest first."""
    expected, found, allowed = differences.keys()
    places = {name: row for row, name in enumerate(identities(expected))}
    equal = {other: places[name] for other, name in enumerate(identities(found)) if name in places}
    rows = np.setdiff1d(np.arange(len(expected)), list(equal.values()))
    others = np.setdiff1d(np.arange(len(found)), list(equal))
    choices: dict[int, list[int]] = defaultdict(list)
    for row, other in _within(expected[rows], found[others], allowed[rows]).tolist():
        choices[int(rows[row])].append(int(others[other]))
    owner: dict[int, int] = {}
    for row in choices:
        _augment(row, choices, owner)
    pairs = sorted((row, other) for other, row in (equal | owner).items())
    return np.array(pairs, int).reshape(-1, 2).T


def nearest_rows(differences: RowDifferences, tolerances: float, most: int) -> tuple[Array, Array]:
    """Pairs with their keys within so many tolerances: the nearest few for each row found."""
    expected, found, allowed = differences.keys()
    pairs = _within(expected, found, allowed * tolerances)
    rows, others = pairs[np.argsort(pairs[:, 1], kind="stable")].T
    is_near = np.arange(len(others)) - np.searchsorted(others, others) < most
    return rows[is_near], others[is_near]


def identities(matrix: Array) -> list[tuple[bytes, int]]:
    """Equal for rows that are equal bit for bit. The nth copy of a row goes with the nth."""
    copies: dict[bytes, itertools.count[int]] = defaultdict(itertools.count)
    return [(content, next(copies[content])) for content in map(np.ndarray.tobytes, matrix)]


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


def _same_objects(expected: Table, rows: Array, found: Table, others: Array) -> Array:
    """[2, pairs]: those whose boxes overlap each other best. Those of one class go first."""
    rows, others = rows[:_MOST_ALONE, None], others[:_MOST_ALONE]
    ious = overlap(expected, rows, found, others)
    if ious is None or not ious.size:
        return np.zeros((2, 0), int)
    ious *= expected.images[rows] == found.images[others]
    if expected.classes is not None and found.classes is not None:
        is_other = expected.classes[rows] != found.classes[others]
        ious = np.where(is_other, (ious >= _SAME_BOX) * _SAME_OBJECT, ious)
    best = ious.argmax(1)
    is_pair = (ious.argmax(0)[best] == np.arange(len(rows))) & (ious.max(1) >= _SAME_OBJECT)
    return np.stack([rows[is_pair, 0], others[best[is_pair]]])
