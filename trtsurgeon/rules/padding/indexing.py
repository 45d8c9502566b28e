"""Gathers and scatters. An index in a padded row never leaves its axis or changes a real row."""

from __future__ import annotations

from trtsurgeon.graph import Node, Value
from trtsurgeon.rules.padding.rows import Blocked
from trtsurgeon.rules.padding.walker import Handler, Walker


def _positions(walker: Walker, data: Value, axis: int, indices: Value) -> Value:
    """Where the indices point along an axis of `data`, which may be padded."""
    length = (data.shape or ())[axis]
    known = walker.indices.get(indices)
    if known is not None and known.into == length:
        return known.positions
    b, places = walker.b, walker.zeroed(indices)
    if walker.rows.depends_on_data(length):
        rows = walker.rows[length]
        if indices.constant is None or (indices.constant < 0).any():
            count = b.cast(b.squeeze(rows.count, 0), indices.dtype)
            places = b.op("Where", b.op("Less", places, 0), b.op("Add", places, count), places)
        if not rows.is_prefix:
            places = b.cast(b.take(rows.order, 0, places), indices.dtype)
        places.shape = indices.shape
    return places


def _require_plain_operands(walker: Walker, node: Node) -> None:
    is_odd = (value.shape is None or walker.holds_counts(value) for value in node.inputs)
    if any(is_odd) or node.inputs[0].rank == 0:
        raise Blocked(f"{node.op} is steered by the number of rows, or its shapes are not known")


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
    places = _positions(walker, data, axis, indices)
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
        result = walker.b.take(data, axis, places)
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
    if walker.padded_axes(data) and not shares_rows:
        raise Blocked("GatherND indexes the padded rows along with other axes")
    walker.require_padded_outputs(node)
    node.inputs[1] = walker.zeroed(indices)
    return None


def _gather_elements(walker: Walker, node: Node) -> None:
    _require_plain_operands(walker, node)
    data, indices = node.inputs
    axis = node.attrs.get("axis", 0) % (data.rank or 1)
    for padded in {*walker.padded_axes(data), *walker.padded_axes(indices)} - {axis}:
        if (data.shape or ())[padded] != (indices.shape or ())[padded]:
            raise Blocked("GatherElements pairs rows that were filtered separately")
    node.inputs[1] = _positions(walker, data, axis, indices)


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
    if not isinstance(depth, int) or (depth > 1 and walker.padded_axes(data)):
        raise Blocked("ScatterND indexes the padded rows along with other axes")

    length = b.length(data, 0)
    spare_row = b.cast(b.shape(length, *[0] * (depth - 1)), indices.dtype)
    # Counted from the end, an index would now be one row off.
    places = _positions(walker, data, 0, indices)
    places = b.op("Where", b.op("Less", places, 0), b.op("Add", places, spare_row), places)
    places.shape = shapes[1]
    extended = b.concat([data, b.slice(data, 0, 0, 1)], 0)
    scattered = b.copy(node, [extended, walker.zeroed(places, spare_row), updates]).output
    result = b.slice(scattered, 0, 0, length)
    result.shape = shapes[0]
    return [result]


HANDLERS: dict[str, Handler] = {
    "Gather": _gather,
    "GatherND": _gather_nd,
    "GatherElements": _gather_elements,
    "ScatterND": _scatter,
    "ScatterElements": _scatter,
}
