"""Which numbers of a detection are its box, and which picture it belongs on. Only for drawing."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Literal

import numpy as np

from trtsurgeon.graph import Array
from trtsurgeon.verify.detections import Table, key_names
from trtsurgeon.verify.layout import LARGEST_KEY
from trtsurgeon.verify.verdict import Pairing

BOX_FORMATS = ("xyxy", "yxyx", "cxcywh")
_LARGEST_SHARE = 2  # boxes given as shares of the picture may reach a little beyond it


@dataclass(frozen=True)
class Detection:
    side: Literal["reference", "candidate"]
    fate: Literal["matched", "rounding", "unmatched"]
    image: int
    corners: tuple[float, ...]  # left, top, right, bottom
    numbers: str


@dataclass(frozen=True)
class Boxes:
    output: str
    first_column: int
    per_image: bool
    are_shares: bool  # of the picture's sides, in place of pixels
    detections: list[Detection]


def find_boxes(pairing: Pairing, box_format: str) -> Boxes | None:
    """The four neighbouring columns that look most like boxes, if the group has any."""
    tables = pairing.reference, pairing.candidate
    windows = [
        (_likeness(corners), name, start, corners)
        for name, start, columns in _windows(tables)
        for corners in [_corners(columns, box_format)]
    ]
    if not windows:
        return None
    _, name, start, corners = max(windows, key=lambda window: window[0])
    ours, theirs = np.split(corners, [len(pairing.reference)])
    detections = [
        *_detections("reference", tables[0], ours, set(pairing.pairs), pairing.lost),
        *_detections("candidate", tables[1], theirs, set(pairing.pairs.values()), pairing.extra),
    ]
    sizes = np.abs(ours if len(ours) else theirs)
    are_shares = 0 < sizes[np.isfinite(sizes)].max(initial=0) <= _LARGEST_SHARE
    return Boxes(name, start, pairing.group.per_image, bool(are_shares), detections)


def _windows(tables: Sequence[Table]) -> Iterator[tuple[str, int, Array]]:
    columns = tables[0].columns
    for name in key_names(columns):
        if columns[name].dtype.kind == "f" and columns[name].shape[1] <= LARGEST_KEY:
            rows = np.concatenate([table.columns[name] for table in tables]).astype(np.float64)
            for start in range(rows.shape[1] - 3):
                yield name, start, rows[:, start : start + 4]


def _corners(columns: Array, box_format: str) -> Array:
    if box_format == "cxcywh":
        centres, halves = columns[:, :2], columns[:, 2:] / 2
        with np.errstate(invalid="ignore"):
            return np.hstack([centres - halves, centres + halves])
    return columns[:, [1, 0, 3, 2]] if box_format == "yxyx" else columns


def _likeness(corners: Array) -> tuple[bool, float]:
    """A box's corners are in order, and of one size, unlike a score or a class beside them."""
    corners = corners[np.isfinite(corners).all(1)]
    in_order = (corners[:, 2:] >= corners[:, :2]).all(1)
    peaks = np.abs(corners).max(0, initial=0)
    return 2 * in_order.sum() >= len(corners), peaks.min() / max(peaks.max(), 1e-30)


def _detections(
    side: Literal["reference", "candidate"],
    table: Table,
    corners: Array,
    matched: set[int],
    unexplained: set[int],
) -> Iterator[Detection]:
    for row, box in enumerate(corners):
        numbers = "; ".join(
            f"{name} {' '.join(f'{number:.5g}' for number in table.columns[name][row].tolist())}"
            for name in key_names(table.columns)
        )
        yield Detection(
            side,
            "matched" if row in matched else "unmatched" if row in unexplained else "rounding",
            int(table.keys[row, 0]),
            tuple(box.tolist()),
            numbers,
        )
