"""Rows that only fill an output up to its fixed length, and the counts of the others."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from itertools import filterfalse

import numpy as np

from trtsurgeon.compare.tables import Table
from trtsurgeon.graph import Array, Tensors
from trtsurgeon.heads import Field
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


def real_rows(table: Table, reference: Table) -> Table:
    """The table without what the reference pads with: rows with no box and no score, all alike."""
    head = reference.head
    telling = [field for field in head.fields if field.role in ("box", "score")]
    if not telling and head.per_image:
        telling = [field for field in head.fields if reference.whole(field).dtype.kind == "f"]
    if not telling or (head.selection != "nms" and head.field("box") is None):
        return table
    examples = np.flatnonzero(_are_blank(reference, telling))
    if not len(examples) and table.capacity != reference.capacity:
        return table  # these outputs have a row for each detection
    is_padding = _are_blank(table, telling)
    for field in filterfalse(table.holds_drawn_masks, table.head.fields):
        if len(examples):
            example = reference.cell(field, examples[-1])
            is_padding[is_padding] = (table.whole(field)[is_padding] == example).all(1)
        elif field.role not in ("class", "index"):
            is_padding[is_padding] = _are_blank(table.take(is_padding), [field])
    return table.take(~is_padding)


def _are_blank(table: Table, fields: Iterable[Field]) -> Array:
    parts = (table.columns(field) for field in fields if field in table.head.fields)
    blank = [(numbers == 0).all(1) | (numbers == -1).all(1) for numbers in parts]
    return np.asarray(np.all([np.ones(len(table), bool), *blank], 0))


def count_fault(count: Array, table: Table) -> str | None:
    """Why this is not the number of the table's rows, which must come first in each image."""
    rows = table.lengths(count.size)
    if count.reshape(-1).tolist() != rows.tolist():
        return f"it is {count.reshape(-1).tolist()}, but there are {rows.tolist()} rows"
    if (table.rows % max(table.capacity, 1) >= rows[table.images]).any():
        return "some of the rows that it counts are padding"
    return None
