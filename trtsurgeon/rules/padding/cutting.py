"""Nodes that cut the padded axis, or fill it up."""

from __future__ import annotations

import numpy as np

from trtsurgeon.graph import Dim, Node, Value
from trtsurgeon.graph.lengths import lengths_of, single_length
from trtsurgeon.graph.matching import pad_amounts
from trtsurgeon.graph.symbols import LONGEST_AXIS, Spare
from trtsurgeon.rules.padding.rows import Blocked, Counted, Rows
from trtsurgeon.rules.padding.rowwise import along_other_axes
from trtsurgeon.rules.padding.walker import Handler, Walker


def _slice(walker: Walker, node: Node) -> list[Value] | None:
    x, *bounds = node.inputs[:3]
    axes, steps = node.integers("axes", 3), node.integers("steps", 4)
    if not x.shape or axes is None or steps is None or walker.holds_counts(x):
        raise Blocked("Slice depends on the number of rows, or its shapes are not known")
    if len(bounds) != 2 or not bounds[0].size or bounds[0].size != bounds[1].size:
        raise Blocked("it is not known which axes Slice cuts")
    axes = [axis % len(x.shape) for axis in axes or range(bounds[0].size)]
    steps = steps or [1] * len(axes)
    padded = walker.padded_axes(x)
    is_steered = walker.origins.is_steered(node) or any(map(walker.holds_counts, bounds))
    if not is_steered and not set(padded) & set(axes):
        walker.require_padded_outputs(node)
        return None
    if len(axes) > 1:
        for axis, step, *span in zip(axes, steps, *map(walker.elements, bounds), strict=False):
            x = walker.apply("Slice", x, *span, [axis], [step])
        return [x]
    if padded not in ([], axes) or steps != [1]:
        raise Blocked("Slice works across the rows")
    (axis,), (start, end) = axes, map(single_length, bounds)
    whole, length = (x.shape or ())[axis], (node.output.shape or ())[axis]
    if length == whole:
        return [walker.label(x, axis, whole)]
    if padded and walker.symbols.between(whole, start, end) == length:
        return None  # a cut between the parts of a Concat, whose capacities add up as counts do
    if start != 0:
        raise Blocked("Slice works across the rows")
    is_known = isinstance(length, int) or walker.rows.depends_on_data(length)
    if is_known and walker.rows[length].is_prefix:
        return [walker.first(x, axis, length)]
    return [_first_by_value(walker, x, axis, bounds[1])]


def _first_by_value(walker: Walker, x: Value, axis: int, end: Value) -> Value:
    """x[:end], whatever `end` is computed from."""
    b, (end,) = walker.b, walker.unpadded(end)
    _, rows = walker.padding(x) or (0, None)
    capacity = b.length(x, axis) if rows is None else rows.capacity
    whole = b.cast(capacity, np.int32) if rows is None else rows.count
    end = b.cast(b.larger(b.smaller(end, LONGEST_AXIS), -LONGEST_AXIS), np.int32)
    from_the_back = b.larger(b.op("Add", b.smaller(end, 0), whole), 0)
    count = b.op("Where", b.op("Less", end, 0), from_the_back, b.smaller(end, whole))
    first = walker.rows.add(Counted(b, walker.symbols.fresh(), capacity, count))
    return walker.label(walker.compacted(x), axis, first.symbol)


def _split(walker: Walker, node: Node) -> None:
    x, sizes = node.inputs[0], node.input(1)
    lengths = lengths_of(sizes) if sizes and walker.holds_counts(sizes) else None
    if lengths is None or x.shape is None:
        return along_other_axes(walker, node)
    axis = node.attrs.get("axis", 0) % len(x.shape)
    if walker.symbols.total(lengths.flat) != x.shape[axis] or walker.padded_axes(x) != [axis]:
        raise Blocked("Split does not cut where the rows were joined")
    for value, length in zip(node.outputs, lengths.flat, strict=True):
        value.shape = (*x.shape[:axis], length, *x.shape[axis + 1 :])
    return None


def _pad(walker: Walker, node: Node) -> list[Value] | None:
    x, amounts, symbols = node.inputs[0], pad_amounts(node), walker.symbols
    axis, rows = walker.padding(x) or (0, None)
    if (
        rows is None
        or amounts is None
        or x.shape is None
        or any(map(walker.holds_counts, node.inputs[2:]))
    ):
        raise Blocked("Pad depends on the number of rows")
    before, after = amounts.pop(axis)
    if not all(isinstance(amount, int) for pair in amounts for amount in pair):
        raise Blocked("Pad depends on the number of rows")
    if (before, after) != (0, 0) and (
        symbols.may_be_negative(before) or node.attrs.get("mode", "constant") != "constant"
    ):
        raise Blocked("Pad works across the rows")
    others = [
        dim if pair == (0, 0) else dim + sum(pair) if isinstance(dim, int) else symbols.fresh()
        for dim, pair in zip(x.shape[:axis] + x.shape[axis + 1 :], amounts, strict=True)
    ]

    def with_length(value: Value, length: Dim) -> Value:
        value.shape = (*others[:axis], length, *others[axis:])
        return value

    # Filling up to a fixed size, as in pad(dets, max_det - len(dets)). Less than 0 cuts rows off.
    spare = symbols.formula(after)
    if (
        isinstance(spare, Spare)
        and isinstance(before, int)
        and spare.size >= 0
        and symbols.are_equal(spare.length, rows.symbol)
    ):
        filled = _filled_up(walker, node, axis, rows, spare.size)
        return [with_length(filled, before + spare.size)]
    length = symbols.total([before, rows.symbol, after])
    if symbols.may_be_negative(after) or not walker.rows.has(length):
        raise Blocked("Pad depends on the number of rows")
    if (size := symbols.fixed(length)) is not None:
        return [
            walker.first(with_length(walker.b.copy(node, node.inputs).output, length), axis, size)
        ]
    with_length(node.output, length)
    return None


def _filled_up(walker: Walker, node: Node, axis: int, rows: Rows, size: int) -> Value:
    b, x = walker.b, node.inputs[0]
    if rows.largest_capacity > size:
        x = walker.first(x, axis, walker.symbols.capped(rows.symbol, size))
    x = walker.compacted(x)
    befores, afters = map(list, zip(*(pad_amounts(node) or ()), strict=True))
    afters[axis] = b.op("Sub", size, b.length(x, axis))
    filler = node.input(2)
    clean = walker.zeroed(x, filler or 0)
    return b.op("Pad", clean, b.shape(*befores, *afters), *([filler] if filler else []))


HANDLERS: dict[str, Handler] = {"Slice": _slice, "Split": _split, "Pad": _pad}
