"""The reference's and the candidate's detections of one head, as the report draws them."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Literal

import numpy as np

from trtsurgeon.compare.results import Pairing
from trtsurgeon.compare.tables import Table
from trtsurgeon.graph import Array
from trtsurgeon.heads import BOX_FORMATS

_VISIBLE = 0.5  # of a keypoint or a mask's pixel
_MOST_LISTED = 8  # numbers of one field


@dataclass(frozen=True)
class Detection:
    side: Literal["reference", "candidate"]
    fate: Literal["matched", "rounding", "unmatched"]
    image: int
    corners: tuple[float, ...]  # left, top, right, bottom
    angle: float  # in radians, about its centre
    numbers: str
    label: str = ""  # its class and score, where the rows are detections
    keypoints: tuple[tuple[float, float], ...] = ()  # the visible ones
    mask: Array | None = None


@dataclass(frozen=True)
class Boxes:
    caption: str
    per_image: bool
    are_shares: bool  # of the picture's sides, in place of pixels
    detections: list[Detection]


def boxes_of(pairing: Pairing) -> Boxes | None:
    """None if the head has no boxes in the picture's coordinates."""
    head, pairs = pairing.reference.head, pairing.pairs
    box = head.field("box")
    if box is None or head.box_format not in BOX_FORMATS:
        return None
    expected = list(_detections("reference", pairing.reference, set(pairs), pairing))
    actual = list(_detections("candidate", pairing.candidate, set(pairs.values()), pairing))
    are_shares = (pairing.reference if expected else pairing.candidate).is_normalized
    caption = (
        f"{box.output}, columns {box.start} to {box.stop - 1}, as {head.box_format} in "
        + ("normalized coordinates" if are_shares else "pixels")
        + ("" if head.selection else "; every anchor from --min-score up, before any NMS")
    )
    return Boxes(caption, head.per_image, are_shares, expected + actual)


def _detections(
    side: Literal["reference", "candidate"], table: Table, matched: set[int], pairing: Pairing
) -> Iterator[Detection]:
    assert table.corners is not None
    unexplained = pairing.lost if side == "reference" else pairing.extra
    hidden = pairing.hidden[side == "candidate"]
    angles = table.get("angle")
    short = [field for field in table.head.fields if field.width <= _MOST_LISTED]
    listed = [(f.role, table.scores(f)) for f in short if f.role != "keypoint"]
    if table.confidence is not None and "score" not in dict(listed):
        listed.append(("score", table.confidence[:, None]))
    for row in (row for row in range(len(table)) if row not in hidden):
        yield Detection(
            side,
            "matched" if row in matched else "unmatched" if row in unexplained else "rounding",
            int(table.images[row]),
            tuple(table.corners[row].tolist()),
            0 if angles is None else float(angles[row, 0]),
            "; ".join(f"{role} {' '.join(f'{n:.5g}' for n in part[row])}" for role, part in listed),
            _label(table, row) if table.head.selection else "",
            _keypoints(table, row),
            _mask(table, row),
        )


def _label(table: Table, row: int) -> str:
    field, names = table.head.field("class"), table.head.class_names
    words = [] if table.confidence is None else [f"{table.confidence[row]:.2f}"]
    if field is not None:
        number = table.whole(field)[table.rows[row], 0]
        words.insert(0, names[int(number)] if 0 <= number < len(names) else f"{number:g}")
    return " ".join(words)


def _keypoints(table: Table, row: int) -> tuple[tuple[float, float], ...]:
    field = table.head.field("keypoint")
    if field is None:
        return ()
    points = table.whole(field)[table.rows[row]].reshape(-1, table.head.keypoint_width)
    is_drawn = np.isfinite(points).all(1) & (points[:, 2:] >= _VISIBLE).all(1)
    return tuple((x, y) for x, y in points[is_drawn, :2].tolist())


def _mask(table: Table, row: int) -> Array | None:
    field = table.head.field("mask")
    if field is None:
        return None
    plane = table.tensors[field.output].shape[-2:]
    pixels = table.whole(field)[table.rows[row]]
    return np.asarray(pixels.reshape(plane) > _VISIBLE) if pixels.size == np.prod(plane) else None
