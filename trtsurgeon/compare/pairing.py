"""Pairing two lists of detections one to one, whatever their order."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Collection
from dataclasses import dataclass

import numpy as np

from trtsurgeon.compare.gauge import Gauge, Reading
from trtsurgeon.compare.tables import Table, overlap
from trtsurgeon.compare.tolerance import distance, excess
from trtsurgeon.graph import Array

_MOST_PAIRS_AT_ONCE = 1 << 20
SAME_OBJECT = 0.3  # IoU
SAME_BOX = 0.7


@dataclass(frozen=True)
class Matches:
    """Pairs that agree in everything, and pairs that only look like the same detection."""

    pairs: dict[int, int]
    off: dict[int, int]
    reading: Reading  # of the pairs


def match_rows(gauge: Gauge) -> Matches:
    paired = pair_rows(gauge)
    reading = gauge.read(*as_arrays(paired))
    agree = reading.worst <= 1
    if agree.all():
        return Matches(paired, {}, reading)
    pairs = {row: other for (row, other), ok in zip(paired.items(), agree, strict=True) if ok}
    off = {row: other for row, other in paired.items() if row not in pairs}
    return Matches(pairs, off, gauge.read(*as_arrays(pairs)))


def as_arrays(pairs: dict[int, int]) -> tuple[Array, Array]:
    return np.array(list(pairs), int), np.array(list(pairs.values()), int)


def pair_rows(gauge: Gauge) -> dict[int, int]:
    """As many pairs with their keys within tolerance as there can be, closest first."""
    ours = np.column_stack([gauge.ours.images, *(key.ours for key in gauge.keys)]).astype(float)
    theirs = np.column_stack([gauge.theirs.images, *(k.theirs for k in gauge.keys)]).astype(float)
    allowed = np.column_stack([np.zeros(len(ours)), *(key.allowed for key in gauge.keys)])
    rows, others = _equal_rows(ours, theirs)
    pairs = dict(zip(rows.tolist(), others.tolist(), strict=True))
    rows, others = rest(len(ours), rows), rest(len(theirs), others)
    choices: dict[int, list[int]] = defaultdict(list)
    for row, other in _within(ours[rows], theirs[others], allowed[rows]).tolist():
        choices[int(rows[row])].append(int(others[other]))
    owner: dict[int, int] = {}
    for row in choices:
        _augment(row, choices, owner)
    return dict(sorted((pairs | {row: other for other, row in owner.items()}).items()))


def rest(length: int, *taken: Collection[int] | Array) -> Array:
    is_free = np.ones(length, bool)
    for rows in taken:
        is_free[np.fromiter(rows, int, len(rows))] = False
    return np.flatnonzero(is_free)


def _equal_rows(ours: Array, theirs: Array) -> tuple[Array, Array]:
    """Pairs that are equal bit for bit. The nth copy of a row goes with the nth."""
    both = np.ascontiguousarray(np.vstack([ours, theirs]))
    kinds = np.unique(both.view(f"V{both.shape[1] * both.itemsize}")[:, 0], return_inverse=True)[1]
    names = []
    for side in np.split(kinds, [len(ours)]):
        order = np.argsort(side, kind="stable")
        copies = np.empty(len(side), int)
        copies[order] = np.arange(len(side)) - np.searchsorted(side[order], side[order])
        names.append(side * len(both) + copies)
    _, rows, others = np.intersect1d(names[0], names[1], assume_unique=True, return_indices=True)
    return rows, others


def _within(ours: Array, theirs: Array, allowed: Array) -> Array:
    """Every pair of rows within tolerance, closest first."""
    if not len(ours) or not len(theirs):
        return np.zeros((0, 2), int)
    windows = []
    for column in range(min(ours.shape[1], 16)):
        order = np.argsort(theirs[:, column], kind="stable")
        reach = allowed[:, column] * (1 + 1e-9)
        starts = np.searchsorted(theirs[order, column], ours[:, column] - reach, "left")
        ends = np.searchsorted(theirs[order, column], ours[:, column] + reach, "right")
        windows.append((order, starts, ends - starts))
    # The column that rules out the most keeps long lists quick.
    order, starts, counts = min(windows, key=lambda window: window[2].sum())
    found = []
    batches = int(counts.sum()) // _MOST_PAIRS_AT_ONCE + 1
    for batch in np.array_split(np.arange(len(ours)), batches):
        rows = batch.repeat(counts[batch])
        firsts = (np.cumsum(counts[batch]) - counts[batch]).repeat(counts[batch])
        others = order[starts[rows] + np.arange(len(rows)) - firsts]
        costs = np.zeros(len(rows))
        for column in range(ours.shape[1]):
            gaps = distance(ours[rows, column], theirs[others, column])
            errors = excess(gaps, allowed[rows, column])
            keep = errors <= 1
            rows, others, costs = rows[keep], others[keep], (costs + errors)[keep]
        found.append((rows, others, costs))
    rows, others, costs = map(np.concatenate, zip(*found, strict=True))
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


def rivals(
    ours: Table, rows: Array, theirs: Table, others: Array, least_iou: float = SAME_OBJECT
) -> dict[int, int]:
    """For each of `rows` that has one, the row among `others` that claims the same object."""
    if ours.corners is None or theirs.corners is None or not len(rows) or not len(others):
        return {}
    # Boxes that overlap that much have their centres within two sides of each other.
    centres = [
        np.column_stack([side.images[which], (box[:, :2] + box[:, 2:]) / 2])
        for side, which, box in (
            (ours, rows, np.nan_to_num(ours.corners[rows], posinf=0, neginf=0)),
            (theirs, others, np.nan_to_num(theirs.corners[others], posinf=0, neginf=0)),
        )
    ]
    longer = np.nan_to_num(np.ptp(ours.corners[rows].reshape(-1, 2, 2), axis=1), posinf=0).max(1)
    near = _within(centres[0], centres[1], np.outer(longer, [0, 2, 2]))
    rows, others = rows[near[:, 0]], others[near[:, 1]]
    ious = overlap(ours, rows, theirs, others)
    assert ious is not None
    classes = ours.get("class"), theirs.get("class")
    if classes[0] is not None and classes[1] is not None:  # its own class goes first
        is_other = classes[0][rows, 0] != classes[1][others, 0]
        ious = np.where(is_other, (ious >= SAME_BOX) * least_iou, ious)
    best_last = np.argsort(ious, kind="stable")[(ious < least_iou).sum() :]
    return dict(zip(rows[best_last].tolist(), others[best_last].tolist(), strict=True))
