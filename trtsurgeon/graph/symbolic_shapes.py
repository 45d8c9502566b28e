"""Output shapes with symbols in them, for the ops where ONNX's inference loses those."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from trtsurgeon.graph.ir import Node, Shape
from trtsurgeon.graph.lengths import (
    lengths_of,
    shape_from_operand,
    single_length,
)
from trtsurgeon.graph.matching import FAR_END, origin, slice_ranges
from trtsurgeon.graph.symbols import Dim, Symbols

_BROADCASTING = (
    *("Add", "Sub", "Mul", "Div", "Mod", "Pow", "Min", "Max", "And", "Or", "Xor", "Where"),
    *("Equal", "Less", "Greater", "LessOrEqual", "GreaterOrEqual"),
)


def symbolic_shape(
    node: Node, inferred: Sequence[Dim | None] | None
) -> Sequence[Dim | None] | None:
    """None where there is nothing to add to `inferred`, which is ONNX's answer."""
    symbols = node.graph.model.symbols
    if node.is_op("Reshape", "Expand", "Tile", "ConstantOfShape"):
        return shape_from_operand(node)
    if node.is_op("Range") and node.inputs[0].scalar == 0 and node.inputs[2].scalar == 1:
        limit = single_length(node.inputs[1])
        return [limit] if isinstance(limit, str) and not symbols.may_be_negative(limit) else None
    shapes = [value.shape or () for value in node.inputs]
    if node.is_op(*_BROADCASTING) and inferred and None in inferred:
        return [
            _met(symbols, [shape[axis] for shape in shapes if len(shape) >= -axis])
            if dim is None
            else dim
            for axis, dim in enumerate(inferred, -len(inferred))
        ]
    if not shapes or not shapes[0]:
        return None
    if node.is_op("NonZero"):
        return [len(shapes[0]), symbols.count_of(origin(node.inputs[0]))]
    if node.is_op("Slice"):
        return _sliced(node, shapes[0], inferred)
    if (
        node.is_op("Resize")
        and inferred
        and len(inferred) == len(shapes[0])
        and "axes" not in node.attrs
    ):
        target = node.inputs[-1]
        if target.is_float and target.constant is not None and target.size == len(inferred):
            return [
                old if scale == 1 else new
                for old, new, scale in zip(shapes[0], inferred, target.constant, strict=True)
            ]
        sizes = lengths_of(target)
        return None if sizes is None or target.size != len(inferred) else sizes.tolist()
    if node.is_op("TopK") and isinstance(k := single_length(node.inputs[-1]), str):
        axis = node.attrs.get("axis", -1) % len(shapes[0])
        return [*shapes[0][:axis], k, *shapes[0][axis + 1 :]]
    if node.is_op("Concat") and inferred and all(len(shape) == len(inferred) for shape in shapes):
        axis = node.attrs["axis"] % len(inferred)
        return [*inferred[:axis], symbols.total(s[axis] for s in shapes), *inferred[axis + 1 :]]
    return None


def _met(symbols: Symbols, dims: Sequence[Dim]) -> Dim | None:
    names = [dim for dim in dims if isinstance(dim, str)]
    return symbols.broadcast(names) if names and set(dims) <= {1, *names} else None


def _sliced(node: Node, source: Shape, inferred: Sequence[Dim | None] | None) -> list[Dim | None]:
    symbols = node.graph.model.symbols
    if inferred is not None and len(inferred) == len(source) and None not in inferred:
        return list(inferred)
    axes = node.integers("axes", 3)
    if axes == [] and node.inputs[1].size is not None:
        axes = list(range(node.inputs[1].size))
    if not axes:
        return [None] * len(source)
    shape: list[Dim | None] = list(source)
    ranges: dict[int, tuple[Any, Any, int]] = dict(slice_ranges(node) or {})
    steps = node.integers("steps", 4)
    starts, ends = (lengths_of(v) if (v := node.input(i)) else None for i in (1, 2))
    if not ranges and starts is not None and ends is not None and steps is not None:
        bounds = zip(starts.flat, ends.flat, steps or [1] * len(axes), strict=False)
        ranges = dict(zip((axis % len(source) for axis in axes), bounds, strict=False))
    for axis in (axis % len(source) for axis in axes):
        length, shape[axis] = source[axis], None
        if axis in ranges:
            start, end, step = ranges[axis]
            if isinstance(start, str) or isinstance(end, str):
                shape[axis] = _span(symbols, length, start, end) if step == 1 else None
            elif isinstance(length, int) and step:
                shape[axis] = len(range(length)[start:end:step])
            elif start == 0 and step == 1 and end >= 0:
                shape[axis] = length if end >= FAR_END else symbols.capped(length, end)
    return shape


def _span(symbols: Symbols, length: Dim, start: Dim, end: Dim) -> Dim | None:
    part = symbols.between(length, start, end)
    return symbols.smaller(length, end) if part is None and start == 0 else part
