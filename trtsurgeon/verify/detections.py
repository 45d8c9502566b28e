"""Pairing two lists of detections, whatever their order."""

from __future__ import annotations

import math
from collections.abc import Container, Mapping
from dataclasses import dataclass

import numpy as np

from trtsurgeon.graph import Array
from trtsurgeon.verify.layout import LARGEST_KEY, Group
from trtsurgeon.verify.tolerance import Tolerance, distance


@dataclass(frozen=True)
class Table:
    """The real rows of a group, each output as a matrix."""

    columns: dict[str, Array]
    keys: Array  # what identifies a detection: its image, then the short outputs side by side

    @classmethod
    def of(cls, group: Group, outputs: Mapping[str, Array]) -> Table:
        axes = 1 + group.per_image
        leading = outputs[group.names[0]].shape[:axes]
        rows = math.prod(leading)
        columns = {
            name: outputs[name].reshape(rows, math.prod(outputs[name].shape[axes:]))
            for name in group.names
        }
        images = np.arange(rows) // max(leading[-1], 1) if group.per_image else np.zeros(rows)
        keys = np.column_stack([images, *(columns[name] for name in key_names(columns))]).astype(
            np.float64
        )
        if group.per_image and any(column.dtype.kind == "f" for column in columns.values()):
            real = keys[:, 1:].any(1)  # rows of zeros are padding
            return cls({name: column[real] for name, column in columns.items()}, keys[real])
        return cls(columns, keys)

    def __len__(self) -> int:
        return len(self.keys)

    def allowance(self, name: str, other: Table, tolerance: Tolerance) -> Array:
        column = self.columns[name]
        along = 0 if column.shape[1] <= LARGEST_KEY else None
        return tolerance.allowance(column, other.columns[name], along)


def key_names(columns: Mapping[str, Array]) -> list[str]:
    return [name for name, column in columns.items() if column.shape[1] <= LARGEST_KEY] or list(
        columns
    )


def pair_rows(
    ours: Table, theirs: Table, tolerance: Tolerance, last: Container[int] = ()
) -> dict[int, int]:
    """As many pairs within tolerance as there can be, from our row to theirs, closest first."""
    allowances = (ours.allowance(name, theirs, tolerance) for name in key_names(ours.columns))
    allowed = np.column_stack([np.zeros(len(ours)), *allowances])
    if len(ours) == len(theirs) and not distance(ours.keys, theirs.keys).any():
        return {row: row for row in range(len(ours))}
    choices = [
        _near(key, slack, theirs.keys) for key, slack in zip(ours.keys, allowed, strict=True)
    ]
    options = [rows for _, rows in choices]
    owner: dict[int, int] = {}
    for row in sorted(range(len(ours)), key=lambda row: (row in last, choices[row][0])):
        _augment(row, options, owner)
    return dict(sorted((row, other) for other, row in owner.items()))


def _near(key: Array, slack: Array, others: Array) -> tuple[float, list[int]]:
    """The rows within tolerance, closest first, and how far the closest is."""
    rows = np.arange(len(others))
    for column in np.argsort(slack)[::-1][:4]:  # narrowing first keeps long lists quick
        rows = rows[distance(others[rows, column], key[column : column + 1]) <= slack[column]]
    gaps = distance(others[rows], key)
    within = (gaps <= slack).all(1)
    scores = (gaps[within] / np.maximum(slack, 1e-30)).sum(1)
    return scores.min(initial=np.inf), rows[within][np.argsort(scores, kind="stable")].tolist()


def _augment(start: int, choices: list[list[int]], owner: dict[int, int]) -> None:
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
