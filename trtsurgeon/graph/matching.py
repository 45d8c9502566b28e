"""Looking through the nodes that exporters leave in and that change nothing."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

import numpy as np

from trtsurgeon.graph.ir import Node, Value
from trtsurgeon.graph.lengths import lengths_of

FAR_END = 2**31 - 1  # exporters write this, or more, for "to the end"


def slice_ranges(node: Node) -> dict[int, tuple[int, int, int]] | None:
    """Start, end and step for each axis of a Slice, if all are constant."""
    names = ("starts", "ends", "axes", "steps")
    starts, ends, axes, steps = (node.integers(name, i) for i, name in enumerate(names, 1))
    rank = node.inputs[0].rank
    if starts is None or ends is None or axes is None or steps is None or not rank:
        return None
    ranges = zip(starts, ends, steps or [1] * len(starts), strict=False)
    return dict(zip((axis % rank for axis in axes or range(len(starts))), ranges, strict=False))


def changes_nothing(node: Node) -> bool:
    if len(node.outputs) != 1 or not node.inputs:
        return False
    source, result = node.inputs[0], node.output
    if node.is_op("Identity") or (node.is_op("Split") and len(node.inputs) == 1):
        return True
    if node.is_op("Concat"):
        axis = node.attrs.get("axis", 0)
        return all((other.shape or ())[axis:][:1] == (0,) for other in node.inputs[1:])
    if node.is_op("Cast", "CastLike"):
        return (
            source.dtype is not None and result.dtype is not None and source.dtype == result.dtype
        )
    if node.is_op("Reshape", "Flatten", "Expand", "Split"):
        return source.shape is not None and source.shape == result.shape
    if node.is_op("Slice") and (ranges := slice_ranges(node)) is not None and source.shape:
        lengths = [dim if isinstance(dim, int) else FAR_END for dim in source.shape]
        return all(
            start == 0 and step == 1 and end >= lengths[axis]
            for axis, (start, end, step) in ranges.items()
        )
    return False


def origin(value: Value) -> Value:
    while value.producer is not None and changes_nothing(value.producer):
        value = value.producer.inputs[0]
    return value


def produced_by(value: Value, *ops: str) -> Node | None:
    return origin(value).made_by(*ops)


def half_before_cast(value: Value) -> Value | None:
    cast = value.made_by("Cast")
    return cast.inputs[0] if cast and cast.inputs[0].dtype == np.float16 else None


def uncast(value: Value) -> Value:
    """The value before its casts from one type of float to another."""
    while (cast := value.made_by("Cast")) and value.is_float and cast.inputs[0].is_float:
        value = cast.inputs[0]
    return value


def readers(value: Value) -> list[Node]:
    """The nodes that do something with the value."""
    found = []
    pending = [(node, value) for node in reversed(value.consumers)]
    while pending:
        node, source = pending.pop()
        if changes_nothing(node) and node.inputs[0] is source:
            pending.extend((later, node.output) for later in reversed(node.output.consumers))
        else:
            found.append(node)
    return found


def is_read_only_by(value: Value, *nodes: Node) -> bool:
    return all(reader in nodes for reader in readers(value))


def either_way(node: Node | None) -> Iterator[tuple[Value, Value]]:
    """The two operands of a commutative node, in both orders."""
    if node is not None and len(node.inputs) == 2:
        a, b = map(origin, node.inputs)
        yield from ((a, b), (b, a))


def uniform(value: Value, against: Value) -> float | None:
    """The number that fills a constant, if broadcasting it leaves the shape of `against` alone."""
    content = value.constant
    if content is None or content.size == 0 or not (content == content.flat[0]).all():
        return None
    shape = against.shape or ()
    fits = content.ndim <= len(shape) and all(
        own in (1, other) for own, other in zip(content.shape[::-1], shape[::-1], strict=False)
    )
    return content.flat[0].item() if fits else None


def with_number(value: Value, op: str) -> tuple[Value, float] | None:
    """x and c, if the value is the commutative `op` of a tensor x and a constant c."""
    for tensor, other in either_way(produced_by(value, op)):
        if (number := uniform(other, tensor)) is not None:
            return tensor, number
    return None


def unwrapped(value: Value) -> Value:
    """The value before axes of length 1 were added to it or taken from it."""
    while node := produced_by(value, "Unsqueeze", "Squeeze", "Reshape", "Flatten"):
        before, after = (
            v.shape and [dim for dim in v.shape if dim != 1] for v in (node.inputs[0], node.output)
        )
        if node.is_op("Reshape", "Flatten") and (before is None or before != after):
            break
        value = node.inputs[0]
    return origin(value)


def picked_columns(node: Node, width: int) -> list[int] | None:
    """The columns that a Gather or a Slice takes from a matrix, keeping all of its rows."""
    if not node.is_op("Gather", "Slice") or node.inputs[0].rank != 2:
        return None
    if node.is_op("Gather"):
        indices = node.inputs[1].constant
        if indices is None or indices.ndim > 1 or node.attrs.get("axis", 0) not in (1, -1):
            return None
        return [index + width if index < 0 else index for index in indices.reshape(-1).tolist()]
    ranges = slice_ranges(node) or {}
    start, end, step = ranges.get(0, (0, FAR_END, 1))
    if 1 not in ranges or not ranges[1][2] or start != 0 or end < FAR_END or step != 1:
        return None
    return list(range(width)[slice(*ranges[1])])


def pad_amounts(node: Node) -> list[tuple[Any, Any]] | None:
    """What a Pad adds before and after each axis, as Dims."""
    rank, operand = node.inputs[0].rank, node.input(1)
    lengths = (
        np.array(node.attrs.get("pads", ()), object) if operand is None else lengths_of(operand)
    )
    axes = node.integers("axes", 3)
    if not rank or lengths is None or axes is None or lengths.size != 2 * len(axes or range(rank)):
        return None
    pairs = zip(*lengths.reshape(2, -1).tolist(), strict=True)
    given = dict(zip((axis % rank for axis in axes or range(rank)), pairs, strict=True))
    return [given.get(axis, (0, 0)) for axis in range(rank)]
