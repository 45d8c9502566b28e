"""Nodes that make, join, cut or merge the padded axis."""

from __future__ import annotations

import math
from collections.abc import Sequence

from trtsurgeon.graph import Dim, Node, Value
from trtsurgeon.graph.lengths import lengths_of, with_copied_lengths
from trtsurgeon.graph.matching import pad_amounts, slice_ranges
from trtsurgeon.graph.symbols import Capped, Spare
from trtsurgeon.rules.padding.rows import Blocked
from trtsurgeon.rules.padding.rowwise import along_other_axes
from trtsurgeon.rules.padding.walker import Handler, Indices, Walker


def _fill(walker: Walker, node: Node) -> None:
    """Expand and ConstantOfShape read the capacity from the shape, as they should."""
    walker.require_padded_outputs(node)
    asked = [dim for dim in walker.dims_in(node.inputs[-1]) if walker.rows.depends_on_data(dim)]
    if not set(asked) <= set(node.output.shape or ()):
        raise Blocked(f"{node.op} works across the rows")


def _range(walker: Walker, node: Node) -> list[Value]:
    walker.require_padded_outputs(node)
    rows = walker.rows[(node.output.shape or ())[0]]
    positions = walker.label(rows.positions, 0, rows.symbol)
    numbers = positions if rows.is_prefix else walker.label(rows.ranks, 0, rows.symbol)
    result = walker.label(walker.b.cast(numbers, node.output.dtype), 0, rows.symbol)
    walker.indices[result] = Indices(positions, rows.symbol, is_every_row=True)
    return [result]


def _concat(walker: Walker, node: Node) -> None:
    if any(map(walker.holds_counts, node.inputs)):
        raise Blocked("Concat joins a count to other values")
    walker.require_padded_outputs(node)
    (axis,) = walker.padded_axes(node.output)
    lengths = {
        (value.shape or ())[axis] if value.rank == node.output.rank else None
        for value in node.inputs
    }
    if axis != node.attrs["axis"] % (node.output.rank or 1) and len(lengths) != 1:
        raise Blocked("Concat joins rows that were filtered separately")


def _slice(walker: Walker, node: Node) -> list[Value] | None:
    x = node.inputs[0]
    walker.require_padded_outputs(node)
    axis, rows = walker.padding(x) or (0, None)
    if rows is None:
        raise Blocked("Slice is steered by the number of rows")
    length = (node.output.shape or ())[axis]
    is_cap = isinstance(walker.symbols.formula(length), Capped) and slice_ranges(node) is not None
    if length == rows.symbol or not is_cap or rows.is_prefix:
        # Also a cut between the parts of a Concat, whose capacities add up as their counts do.
        steering = [value for value in node.inputs[1:] if walker.holds_counts(value)]
        if steering and [a % len(x.shape or ()) for a in node.integers("axes", 3) or [0]] != [axis]:
            raise Blocked("Slice is steered by the number of rows")
        return None
    cut = walker.b.copy(node, [walker.compacted(x), *node.inputs[1:]])
    return [walker.label(cut.output, axis, length)]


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
    x, amounts = node.inputs[0], pad_amounts(node)
    axis, rows = walker.padding(x) or (0, None)
    if (
        rows is None
        or amounts is None
        or x.shape is None
        or any(map(walker.holds_counts, node.inputs[2:]))
    ):
        raise Blocked("Pad is steered by the number of rows")
    before, after = amounts.pop(axis)
    if not all(isinstance(amount, int) for pair in [*amounts, (before,)] for amount in pair):
        raise Blocked("Pad is steered by the number of rows")
    if (before, after) != (0, 0) and (
        before < 0 or node.attrs.get("mode", "constant") != "constant"
    ):
        raise Blocked("Pad works across the rows")
    others = [
        dim
        if pair == (0, 0)
        else dim + sum(pair)
        if isinstance(dim, int)
        else walker.symbols.fresh()
        for dim, pair in zip(x.shape[:axis] + x.shape[axis + 1 :], amounts, strict=True)
    ]
    if isinstance(after, int) and after >= 0:
        length = walker.symbols.total([before, rows.symbol, after])
        node.output.shape = (*others[:axis], length, *others[axis:])
        return None
    # Filling up to a fixed size, as in dets + zeros(max_det - len(dets)).
    spare = walker.symbols.formula(after)
    if (
        not isinstance(spare, Spare)
        or spare.length != rows.symbol
        or rows.largest_capacity > spare.size
    ):
        raise Blocked("Pad is steered by the number of rows")
    filled = walker.b.copy(
        node, [walker.zeroed(walker.compacted(x), node.input(2) or 0), *node.inputs[1:]]
    ).output
    filled.shape = (*others[:axis], before + spare.size, *others[axis:])
    return [filled]


def _reshape(walker: Walker, node: Node) -> list[Value]:
    """Axes may be merged into the padded one or split off it, as long as the rows stay whole."""
    x = node.inputs[0]
    axis, rows = walker.padding(x) or (0, None)
    if rows is None or x.shape is None:
        raise Blocked(f"{node.op} is steered by the number of rows")
    source = walker.symbols.factors(rows.symbol)
    outer = _product(x.shape[:axis]) * source.outer
    inner = _product(x.shape[axis + 1 :]) * source.inner
    target = _target(node, axis)
    asked = next((dim for dim in target if walker.rows.depends_on_data(dim)), -1)
    if asked not in target:
        raise Blocked(f"{node.op} asks for a fixed number of rows")
    place = target.index(asked)
    if isinstance(asked, str) and -1 in target:
        merged = walker.symbols.factors(asked)
        known = -_product(target[:place] + target[place + 1 :]) * merged.outer * merged.inner
        target[target.index(-1)] = outer * inner // known
    before, after = _product(target[:place]), _product(target[place + 1 :])
    if outer % before or inner % after:
        raise Blocked(f"{node.op} mixes the rows")
    length = walker.symbols.repeated(outer // before, source.length, inner // after)
    if asked not in (-1, length):
        raise Blocked(f"{node.op} mixes the rows")
    result = walker.b.reshape(x, *(dim if isinstance(dim, int) else -1 for dim in target))
    result.shape = (*target[:place], length, *target[place + 1 :])
    return [result]


def _target(node: Node, padded_axis: int) -> list[Dim]:
    shape = node.inputs[0].shape or ()
    if node.is_op("Flatten"):
        cut = len(shape[: node.attrs.get("axis", 1)])
        return [-1, _product(shape[cut:])] if padded_axis < cut else [_product(shape[:cut]), -1]
    lengths = lengths_of(node.inputs[1])
    if lengths is None:
        raise Blocked("the shape that Reshape asks for is only known at run time")
    return with_copied_lengths(node, lengths.reshape(-1).tolist())


def _product(dims: Sequence[Dim]) -> int:
    numbers = [dim for dim in dims if isinstance(dim, int) and dim != 0]
    if len(numbers) != len(dims):
        raise Blocked("it reshapes the rows together with an axis that varies or is empty")
    return math.prod(numbers)


def _cumulative_sum(walker: Walker, node: Node) -> None:
    walker.require_padded_outputs(node)
    node.inputs[0] = walker.zeroed(node.inputs[0])


HANDLERS: dict[str, Handler] = {
    "Expand": _fill,
    "ConstantOfShape": _fill,
    "Range": _range,
    "Concat": _concat,
    "Slice": _slice,
    "Split": _split,
    "Pad": _pad,
    "Reshape": _reshape,
    "Flatten": _reshape,
    "CumSum": _cumulative_sum,
}
