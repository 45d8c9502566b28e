"""Gathers and scatters. An index in a padded row never leaves its axis or changes a real row."""

from __future__ import annotations

import numpy as np

from trtsurgeon.graph import Builder, Node, Value
from trtsurgeon.rules.padding.rows import Blocked
from trtsurgeon.rules.padding.walker import Handler, Walker


def _may_be_empty(walker: Walker, data: Value, axis: int, indices: Value) -> bool:
    """Whether even 0, which padded indices hold, may lie outside the axis."""
    length, known = (data.shape or ())[axis], walker.indices.get(indices)
    if not walker.padded_axes(indices) or (known is not None and known.into == length):
        return False
    if walker.rows.depends_on_data(length) and walker.rows[length].capacity.scalar is not None:
        length = walker.rows[length].capacity.scalar
    return length == 0 or (isinstance(length, str) and data in walker.origins.maybe_empty)


def _with_spare_row(b: Builder, data: Value, axis: int) -> Value:
    lengths = [1 if i == axis else b.length(data, i) for i in range(data.rank or 0)]
    # TensorRT 8 cannot join booleans everywhere.
    numbers = b.cast(data, np.int32) if data.dtype == np.bool_ else data
    zeros = b.full(b.shape(*lengths), 0, numbers.dtype)
    return b.cast(b.concat([numbers, zeros], axis), data.dtype)


def _positions(walker: Walker, data: Value, axis: int, indices: Value) -> Value:
    """Where the indices point along an axis of `data`, which may be padded."""
    length = (data.shape or ())[axis]
    known = walker.indices.get(indices)
    if known is not None and known.into == length:
        return known.positions
    b, places = walker.b, walker.zeroed(indices)
    rows = walker.rows[length] if walker.rows.depends_on_data(length) else None
    may_be_empty = _may_be_empty(walker, data, axis, indices)
    if rows is None and not may_be_empty:
        return places
    if indices.constant is None or (indices.constant < 0).any():
        count = b.cast(b.squeeze(rows.count if rows else b.length(data, axis), 0), indices.dtype)
        places = b.op("Where", b.op("Less", places, 0), b.op("Add", places, count), places)
    if rows and not rows.is_prefix:
        order = _with_spare_row(b, rows.order, 0) if may_be_empty else rows.order
        places = b.cast(b.take(order, 0, places), indices.dtype)
    places.shape = indices.shape
    return places


def _looked_up(walker: Walker, data: Value, axis: int, indices: Value) -> tuple[Value, Value]:
    """The tensor to read, and where."""
    places = _positions(walker, data, axis, indices)
    if _may_be_empty(walker, data, axis, indices):
        data = _with_spare_row(walker.b, data, axis)
    return data, places


def _coordinates(
    walker: Walker, data: Value, indices: Value, first: int
) -> tuple[Value, list[int]]:
    """`_positions` for each column of ND indices, and the axes among them that may be empty."""
    b, depth = walker.b, int((indices.shape or ())[-1])
    axes = range(first, first + depth)
    empty = [axis for axis in axes if _may_be_empty(walker, data, axis, indices)]
    if not empty and not set(walker.padded_axes(data)) & set(axes):
        return walker.zeroed(indices), []
    columns = [
        _positions(walker, data, axis, b.slice(indices, -1, column, column + 1))
        for column, axis in enumerate(axes)
    ]
    places = b.concat(columns, (indices.rank or 0) - 1)
    places.shape = indices.shape
    return places, empty


def _require_plain_operands(walker: Walker, node: Node) -> None:
    is_odd = (value.shape is None or walker.holds_counts(value) for value in node.inputs)
    if any(is_odd) or node.inputs[0].rank == 0:
        raise Blocked(f"{node.op} depends on the number of rows, or its shapes are not known")


def _gather(walker: Walker, node: Node) -> list[Value]:
    _require_plain_operands(walker, node)
    data, indices = node.inputs
    axis = node.attrs.get("axis", 0) % (data.rank or 1)
    if walker.padded_axes(node.output):
        walker.require_padded_outputs(node)
    shape = node.output.shape or ()
    known, source = walker.indices.get(indices), walker.indices.get(data)
    if (
        known
        and known.is_every_row
        and known.into == (data.shape or ())[axis]
        and indices.rank == 1
    ):
        return [walker.label(data, axis, shape[axis])]
    table, places = _looked_up(walker, data, axis, indices)
    if (
        source
        and source.is_every_row
        and source.positions is data
        and data.rank == 1
        and known
        and places is known.positions
    ):
        result = walker.b.op("Identity", walker.b.cast(places, data.dtype))
    else:
        result = walker.b.take(table, axis, places)
    result.shape, result.constant = shape, None
    return [result]


def _gather_nd(walker: Walker, node: Node) -> list[Value] | None:
    _require_plain_operands(walker, node)
    data, indices = node.inputs
    depth, batch = (indices.shape or (0,))[-1], node.attrs.get("batch_dims", 0)
    if depth == 1 and batch == 0 and (indices.rank or 0) > 1:
        squeeze = walker.b.squeeze(indices, (indices.rank or 0) - 1).producer
        assert squeeze is not None
        (flat,) = walker.visit(squeeze)
        return [walker.apply("Gather", data, flat, axis=0)]
    shares_rows = (
        batch > 0
        and walker.padded_axes(data) == [0]
        and (data.shape or ())[0] == (indices.shape or ())[0]
    )
    if not isinstance(depth, int) or not 0 < batch + depth <= (data.rank or 0):
        raise Blocked("it is not known which axes GatherND indexes")
    if any(axis < batch for axis in walker.padded_axes(data)) and not shares_rows:
        raise Blocked("GatherND pairs rows that were filtered separately")
    if walker.padded_axes(node.output):
        walker.require_padded_outputs(node)
    node.inputs[1], empty = _coordinates(walker, data, indices, batch)
    for axis in empty:
        node.inputs[0] = _with_spare_row(walker.b, node.inputs[0], axis)
    return None


def _gather_elements(walker: Walker, node: Node) -> None:
    _require_plain_operands(walker, node)
    data, indices = node.inputs
    axis = node.attrs.get("axis", 0) % (data.rank or 1)
    for padded in {*walker.padded_axes(data), *walker.padded_axes(indices)} - {axis}:
        if (data.shape or ())[padded] != (indices.shape or ())[padded]:
            raise Blocked("GatherElements pairs rows that were filtered separately")
    node.inputs[0], node.inputs[1] = _looked_up(walker, data, axis, indices)


def _scatter(walker: Walker, node: Node) -> list[Value]:
    """Padded updates go to an extra row, which is then cut off."""
    _require_plain_operands(walker, node)
    b, (data, indices, updates) = walker.b, node.inputs
    shapes = [value.shape or () for value in node.inputs]
    by_element = node.is_op("ScatterElements")
    if (
        not walker.padded_axes(updates) == walker.padded_axes(indices) == [0]
        or shapes[1][0] != shapes[2][0]
    ):
        raise Blocked(f"the indices and updates of {node.op} are not the same rows")
    if walker.padded_axes(data) not in ([], [0]) or (
        by_element and node.attrs.get("axis", 0) % len(shapes[0])
    ):
        raise Blocked(f"{node.op} works across the rows")
    depth = 1 if by_element else shapes[1][-1]
    if not isinstance(depth, int) or not 0 < depth <= len(shapes[0]):
        raise Blocked("it is not known which axes ScatterND indexes")

    length = b.length(data, 0)
    spare_row = b.cast(b.shape(length, *[0] * (depth - 1)), indices.dtype)
    if depth == 1:
        places = _positions(walker, data, 0, indices)
        empty = [0] if _may_be_empty(walker, data, 0, indices) else []
    else:
        places, empty = _coordinates(walker, data, indices, 0)
    # Counted from the end, an index would now be one row off.
    places = b.op("Where", b.op("Less", places, 0), b.op("Add", places, spare_row), places)
    places.shape = shapes[1]
    extended = (
        _with_spare_row(b, data, 0) if 0 in empty else b.concat([data, b.slice(data, 0, 0, 1)], 0)
    )
    others = [axis for axis in empty if axis]
    for axis in others:
        extended = _with_spare_row(b, extended, axis)
    scattered = b.copy(node, [extended, walker.zeroed(places, spare_row), updates]).output
    result = b.slice(scattered, 0, 0, length)
    for axis in others:
        result = b.slice(result, axis, 0, b.length(data, axis))
    result.shape = shapes[0]
    return [result]


HANDLERS: dict[str, Handler] = {
    "Gather": _gather,
    "GatherND": _gather_nd,
    "GatherElements": _gather_elements,
    "ScatterND": _scatter,
    "ScatterElements": _scatter,
}
