"""Tracing a column of a matrix of boxes back through slices, splits and joins."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import NamedTuple

from trtsurgeon.graph.builder import Builder
from trtsurgeon.graph.ir import Node, Value
from trtsurgeon.graph.matching import origin, picked_columns, unwrapped


class Column(NamedTuple):
    source: Value  # [N, width], or [N] for a column by itself
    place: int


def trace_column(
    value: Value, place: int = 0, through: Callable[[Node], bool] = lambda node: False
) -> Column:
    """The earliest tensor that holds the column. It also passes nodes that `through` accepts."""
    while True:
        bare = unwrapped(value)
        # A row [1, N] has the same elements, but would be read as N columns.
        is_column = (value.shape or ())[1:] in ((), (1,)) and not _is_row(bare)
        value = bare if is_column else origin(value)
        node = value.producer
        if node is None or not node.inputs:
            return Column(value, place)
        source = node.inputs[0]
        width = source.shape[1] if source.shape and source.rank == 2 else None
        picked = picked_columns(node, width) if isinstance(width, int) else None
        if through(node):
            value = source
        elif picked and place < len(picked):
            value, place = source, picked[place]
        elif node.is_op("Split", "Concat") and width and node.attrs.get("axis") in (1, -1):
            parts = node.outputs if node.is_op("Split") else node.inputs
            widths = [(part.shape or ("",))[-1] for part in parts]
            columns = [
                (part, i)
                for part, n in zip(parts, widths, strict=True)
                if isinstance(n, int)
                for i in range(n)
            ]
            is_inside = (value, place) in columns if node.is_op("Split") else place < len(columns)
            if not all(isinstance(n, int) for n in widths) or not is_inside:
                return Column(value, place)
            value, place = (
                (source, columns.index((value, place))) if node.is_op("Split") else columns[place]
            )
        else:
            return Column(value, place)


def _is_row(value: Value) -> bool:
    return value.rank == 2 and (value.shape or ())[1] != 1


def segments(column: Column) -> tuple[Column, ...]:
    """The columns that were joined end to end to make this one, as a batch's images are."""
    concat = column.source.made_by("Concat")
    if concat is None or concat.attrs.get("axis", 0) % (column.source.rank or 1):
        return (column,)
    return tuple(
        part for value in concat.inputs for part in segments(trace_column(value, column.place))
    )


def join_columns(b: Builder, columns: Sequence[Column]) -> Value:
    """[N, len(columns)]"""
    source, first = columns[0]
    if source.rank == 2 and list(columns) == [
        Column(source, first + i) for i in range(len(columns))
    ]:
        whole = (source.shape or ())[1] == len(columns)
        return source if whole else b.slice(source, 1, first, first + len(columns))
    parts = [b.slice(v, 1, i, i + 1) if v.rank == 2 else b.reshape(v, -1, 1) for v, i in columns]
    return b.concat(parts, 1)
