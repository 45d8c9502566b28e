"""Nodes that make, join or merge the padded axis."""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Sequence

from trtsurgeon.graph import Dim, Node, Value
from trtsurgeon.graph.lengths import lengths_of, with_copied_lengths
from trtsurgeon.rules.padding.rows import Blocked
from trtsurgeon.rules.padding.walker import Handler, Indices, Walker


def _fill(walker: Walker, node: Node) -> None:
    """Expand and ConstantOfShape read the capacity from the shape, as they should."""
    if walker.origins.is_steered(node) or (
        node.is_op("Expand") and walker.holds_counts(node.inputs[0])
    ):
        raise Blocked(f"{node.op} depends on the number of rows")
    walker.require_padded_outputs(node)
    asked = [dim for dim in walker.dims_in(node.inputs[-1]) if walker.rows.depends_on_data(dim)]
    if not set(asked) <= set(node.output.shape or ()):
        raise Blocked(f"{node.op} works across the rows")


def _tile(walker: Walker, node: Node) -> None:
    """Inference gives a symbol only where whole rows are repeated, or repeat something else."""
    if not walker.dims_in(node.inputs[1]) or walker.holds_counts(node.inputs[0]):
        raise Blocked("Tile depends on the number of rows")
    walker.require_padded_outputs(node)
    asked = [dim for dim in walker.dims_in(node.inputs[1]) if walker.rows.depends_on_data(dim)]
    if len(asked) + len(walker.padded_axes(node.inputs[0])) != 1:
        raise Blocked("Tile works across the rows")


def _size(walker: Walker, node: Node) -> list[Value]:
    if walker.holds_counts(node.inputs[0]):
        raise Blocked("Size depends on the number of rows")
    lengths = walker.apply("Shape", node.inputs[0])
    if node.inputs[0].rank == 1:
        return walker.adopt(lambda b: [b.squeeze(lengths, 0)])
    return walker.adopt(lambda b: [b.reduce("ReduceProd", lengths, 0)])


def _range(walker: Walker, node: Node) -> list[Value]:
    walker.require_padded_outputs(node)
    rows = walker.rows[(node.output.shape or ())[0]]
    positions = walker.label(rows.positions, 0, rows.symbol)
    numbers = positions if rows.is_prefix else walker.label(rows.ranks, 0, rows.symbol)
    result = walker.label(walker.b.cast(numbers, node.output.dtype), 0, rows.symbol)
    walker.indices[result] = Indices(positions, rows.symbol, is_every_row=True)
    return [result]


def _concat(walker: Walker, node: Node) -> list[Value] | None:
    for value in node.reads():
        if walker.holds_counts(value):
            node.rewire(value, *walker.unpadded(value))
    if not any(map(walker.padded_axes, node.inputs)):
        return None
    for value in node.inputs if node.output.shape else ():
        if value.rank == node.output.rank:
            walker.rows.measure(value, node.attrs["axis"])
    walker.require_padded_outputs(node)
    (axis,) = walker.padded_axes(node.output)
    lengths = {
        (value.shape or ())[axis] if value.rank == node.output.rank else None
        for value in node.inputs
    }
    if axis != node.attrs["axis"] % (node.output.rank or 1) and len(lengths) != 1:
        raise Blocked("Concat joins rows that were filtered separately")
    size = walker.symbols.fixed((node.output.shape or ())[axis])
    if size is None:
        return None
    # Filled up to a fixed size, as in concat(dets, zeros(max_det - len(dets))).
    return [walker.first(walker.b.copy(node, node.inputs).output, axis, size)]


def _reshape(walker: Walker, node: Node) -> list[Value] | None:
    """Axes may be merged into the padded one or split off it, as long as the rows stay whole."""
    x = node.inputs[0]
    axis, rows = walker.padding(x) or (0, None)
    if rows is None or x.shape is None:
        raise Blocked(f"{node.op} depends on the number of rows")
    if len(walker.padded_axes(x)) > 1 or walker.origins.is_steered(node):
        raise Blocked(f"{node.op} mixes the rows")
    if node.is_op("Reshape") and _keeps_the_rows(walker, node, axis):
        return None
    for earlier in range(axis):
        walker.rows.measure(x, earlier)
    source = walker.symbols.factors(rows.symbol)
    outer, batch = _factors(x.shape[:axis])
    outer, batch = outer * source.outer, [*batch, *source.batch]
    inner = _product(x.shape[axis + 1 :]) * source.inner
    target = _target(node, axis)
    asked = next((dim for dim in target if walker.rows.depends_on_data(dim)), -1)
    if asked not in target:
        raise Blocked(f"{node.op} asks for a fixed number of rows")
    place = target.index(asked)
    if isinstance(asked, str) and -1 in target:
        merged = walker.symbols.factors(asked)
        others, names = _factors(target[:place] + target[place + 1 :])
        if sorted([*names, *merged.batch]) != sorted(batch):
            raise Blocked("it reshapes the rows together with an axis that varies")
        target[target.index(-1)] = outer * inner // (-others * merged.outer * merged.inner)
    (before, names), after = _factors(target[:place]), _product(target[place + 1 :])
    if outer % before or inner % after or Counter(names) - Counter(batch):
        raise Blocked(f"{node.op} mixes the rows")
    rest = tuple(sorted((Counter(batch) - Counter(names)).elements()))
    length = walker.symbols.repeated(outer // before, source.length, inner // after, rest)
    if asked not in (-1, length):
        raise Blocked(f"{node.op} mixes the rows")
    target[place] = -1
    sizes = [dim if isinstance(dim, int) else walker.rows[dim].capacity for dim in target]
    result = walker.b.reshape(x, *sizes)
    result.shape = (*target[:place], length, *target[place + 1 :])
    return [result]


def _keeps_the_rows(walker: Walker, node: Node, axis: int) -> bool:
    """Only axes after the padded one are reshaped, and some of them vary."""
    source, result = node.inputs[0].shape or (), node.output.shape or ()
    return (
        any(isinstance(dim, str) for dim in source[axis + 1 :])
        and source[: axis + 1] == result[: axis + 1]
        and walker.padded_axes(node.output) == [axis]
    )


def _target(node: Node, padded_axis: int) -> list[Dim]:
    shape = node.inputs[0].shape or ()
    if node.is_op("Flatten"):
        cut = len(shape[: node.attrs.get("axis", 1)])
        if padded_axis < cut:
            return [-1, _product(shape[cut:])]
        return [shape[0] if cut == 1 else _product(shape[:cut]), -1]
    lengths = lengths_of(node.inputs[1])
    if lengths is None:
        raise Blocked("the shape that Reshape asks for is only known at run time")
    return with_copied_lengths(node, lengths.reshape(-1).tolist())


def _factors(dims: Sequence[Dim]) -> tuple[int, list[str]]:
    """The product of the fixed lengths, and the others."""
    return _product([d for d in dims if isinstance(d, int)]), [
        d for d in dims if isinstance(d, str)
    ]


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
    "Tile": _tile,
    "Size": _size,
    "Reshape": _reshape,
    "Flatten": _reshape,
    "CumSum": _cumulative_sum,
}
