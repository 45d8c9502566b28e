"""Rows that only fill an output up to its fixed length, and the counts of the others."""

from __future__ import annotations

from collections.abc import Mapping
from itertools import filterfalse

import numpy as np

from trtsurgeon.compare.tables import Table
from trtsurgeon.graph import Array, Tensors
from trtsurgeon.ops.counts import Count


def trim(outputs: Tensors, counts: Mapping[str, Count]) -> dict[str, str]:
    """Cut the outputs that --static padded down to their counts. Returns their faults."""
    faults = {}
    for name, count in counts.items():
        padded, number = outputs[name], outputs.get(count.output)
        if number is None or number.size != 1 or number.dtype.kind not in "iu":
            faults[name] = f"{count.output!r} is missing, or is not one whole number"
            continue
        rows = int(number.item())
        capacity = padded.shape[count.axis] if count.axis < padded.ndim else 0
        if not 0 <= rows <= capacity or count.axis >= padded.ndim:
            faults[name] = f"{count.output!r} is {rows}, but it has room for {capacity} rows"
            continue
        outputs[name], padding = np.split(padded, [rows], count.axis)
        if padding.any():
            faults[name] = f"{count.output!r} is {rows}, but the rows after those are not zeros"
    return faults


class Padding:
    """What the reference pads a head with: rows with no box and no score, all alike."""

    def __init__(self, reference: Table) -> None:
        self._reference = reference
        head = reference.head
        telling = [field for field in head.fields if field.role in ("box", "score")]
        floats = [f for f in head.fields if reference.whole(f).dtype.kind == "f"]
        may_pad = head.selection == "nms" or head.field("box") is not None
        self._telling = (telling or (floats if head.per_image else [])) if may_pad else []
        blank = np.flatnonzero(self._are_blank(reference))
        self._example = int(blank[-1]) if len(blank) else None

    def _are_blank(self, table: Table) -> Array:
        blank = np.full(len(table), bool(self._telling))
        for field in self._telling:
            if field.output in table.head.outputs:
                numbers = table.columns(field)
                blank &= (numbers == 0).all(1) | (numbers == -1).all(1)
        return blank

    def real_rows(self, table: Table) -> Table:
        if self._example is None and table.capacity != self._reference.capacity:
            return table  # these outputs have a row for each detection
        is_padding = self._are_blank(table)
        for field in filterfalse(table.holds_drawn_masks, table.head.fields):
            numbers = table.whole(field)[is_padding]
            if self._example is not None:
                example = self._reference.whole(field)[self._example]
                is_padding[is_padding] = (numbers == example).all(1)
            elif field.role not in ("class", "index"):
                is_padding[is_padding] = (numbers == 0).all(1) | (numbers == -1).all(1)
        return table.take(~is_padding)


def rows_by_image(table: Table, images: int) -> Array:
    return np.bincount(table.images, minlength=images)


def count_fault(count: Array, table: Table) -> str | None:
    """Why this is not the number of the table's rows, which must come first in each image."""
    rows = rows_by_image(table, count.size)
    if count.reshape(-1).tolist() != rows.tolist():
        return f"it is {count.reshape(-1).tolist()}, but there are {rows.tolist()} rows"
    if (table.rows % max(table.capacity, 1) >= rows[table.images]).any():
        return "some of the rows that it counts are padding"
    return None
