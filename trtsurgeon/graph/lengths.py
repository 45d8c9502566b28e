"""Following symbols through the arithmetic that graphs do on shapes."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from functools import reduce
from typing import Any

import numpy as np

from trtsurgeon.graph.evaluate import MOVES, evaluate, move, moved_inputs
from trtsurgeon.graph.ir import Array, Node, Value
from trtsurgeon.graph.symbols import Dim, Spare, Symbols

LONGEST_SHAPE = 64


def lengths_of(value: Value) -> Array | None:
    """The content of a small integer tensor as Dims, if each element is a number or a length."""
    if value.lengths is not None:
        return value.lengths
    content = value.constant
    if content is None or content.dtype.kind not in "iub" or content.size > LONGEST_SHAPE:
        return None
    return content.astype(object)


def single_length(value: Value) -> Dim | None:
    lengths = lengths_of(value)
    return lengths.item() if lengths is not None and lengths.size == 1 else None


def set_lengths(value: Value, lengths: Array) -> None:
    value.shape = lengths.shape
    bits = 32 if value.dtype == np.int32 else 64
    numbers = (dim for dim in lengths.flat if isinstance(dim, int))
    if lengths.size > LONGEST_SHAPE or not all(
        -(2 ** (bits - 1)) <= n < 2 ** (bits - 1) for n in numbers
    ):
        return  # it is no shape, or wraps around at run time
    if all(isinstance(dim, int) for dim in lengths.flat):
        value.constant, value.lengths = lengths.astype(value.dtype), None
    else:
        value.constant, value.lengths = None, lengths


def _add(symbols: Symbols, a: Dim, b: Dim) -> Dim | None:
    if isinstance(a, int) and isinstance(b, int):
        return a + b
    return None if any(isinstance(x, int) and x < 0 for x in (a, b)) else symbols.total([a, b])


def _subtract(symbols: Symbols, a: Dim, b: Dim) -> Dim | None:
    if isinstance(a, int):
        return a - b if isinstance(b, int) else symbols.spare(a, b)
    return a if b == 0 else None


def _multiply(symbols: Symbols, a: Dim, b: Dim) -> Dim | None:
    if isinstance(a, int) and isinstance(b, int):
        return a * b
    if isinstance(a, int):
        a, b = b, a
    formula = symbols.formula(a)
    if isinstance(formula, Spare) and isinstance(b, int) and b > 0:  # as a flattened Pad has it
        rows = symbols.factors(formula.length)
        return symbols.spare(
            formula.size * b, symbols.repeated(rows.outer, rows.length, rows.inner * b, rows.batch)
        )
    return a if b == 1 else None


def _minimum(symbols: Symbols, a: Dim | None, b: Dim | None) -> Dim | None:
    if isinstance(a, int):
        a, b = b, a
    if a is None or not isinstance(b, int) or (isinstance(a, str) and b < 0):
        return a if a == b else None
    return symbols.capped(a, b)


def _equal(symbols: Symbols, a: Dim, b: Dim) -> bool | None:
    if a == b or (isinstance(a, int) and isinstance(b, int)):
        return a == b
    is_length = not any(isinstance(x, str) and symbols.may_be_negative(x) for x in (a, b))
    return False if is_length and any(isinstance(x, int) and x < 0 for x in (a, b)) else None


_ARITHMETIC: dict[str, Callable[..., Dim | None]] = {
    "Add": _add,
    "Sub": _subtract,
    "Mul": _multiply,
    "Min": _minimum,
    "Equal": _equal,
    "Where": lambda symbols, condition, a, b: a if condition else b,
}


def computed_lengths(node: Node) -> list[Array] | None:
    """The outputs of a node that works on lengths, where they are lengths too."""
    symbols = node.graph.model.symbols
    if node.is_op("OneHot"):
        return _one_hot(node)
    sources = moved_inputs(node) if node.kind in MOVES or node.is_op("ReduceMin") else node.inputs
    operands = [lengths for value in sources if (lengths := lengths_of(value)) is not None]
    if len(operands) != len(sources):
        return None
    if node.is_op("Cast"):
        return operands if node.output.dtype in (np.int32, np.int64) else None
    if node.kind in MOVES:
        return None if node.is_op("Expand", "Tile") else move(node, operands)
    shape = node.output.static_shape
    if shape is None:
        return None
    if node.is_op("ReduceMin") and node.output.size == 1:
        results = [reduce(lambda a, b: _minimum(symbols, a, b), operands[0].flat)]
    elif node.kind in _ARITHMETIC and len(operands) == (3 if node.is_op("Where") else 2):
        results = [_ARITHMETIC[node.op](symbols, *dims) for dims in np.broadcast(*operands)]
    else:
        return None
    return None if None in results else [np.array(results, dtype=object).reshape(shape)]


def _one_hot(node: Node) -> list[Array] | None:
    """torch's repeat_interleave places a count among ones with it."""
    values = lengths_of(node.inputs[2])
    places, depth = node.inputs[0].size, node.inputs[1].scalar
    if values is None or values.shape != (2,) or not places or depth is None:
        return None
    flags = evaluate(node, {2: np.array([0, 1])}) if places * depth <= LONGEST_SHAPE else None
    return [values[flags[0].astype(np.int64)]] if flags else None


def _known_lengths(operand: Value) -> list[Any] | None:
    """A vector's elements. Of one that is known in part, the fixed lengths, and None elsewhere."""
    if (lengths := lengths_of(operand)) is not None:
        return list(lengths.flat)
    if operand.rank != 1 or operand.size is None or operand.size > LONGEST_SHAPE:
        return None
    join = operand.made_by("Concat")
    known = [dim for part in (join.inputs if join else ()) for dim in _known_lengths(part) or ()]
    numbers = [dim if isinstance(dim, int) and dim > 0 else None for dim in known]
    return numbers if len(numbers) == operand.size else [None] * operand.size


def shape_from_operand(node: Node) -> list[Dim | None] | None:
    """The output shape of a Reshape, an Expand, a Tile or a ConstantOfShape."""
    operand = node.inputs[-1]
    target = _known_lengths(operand)
    if target is None:
        return None
    source = node.inputs[0].shape
    if node.is_op("ConstantOfShape"):
        return list(target)
    if node.is_op("Reshape"):
        shape = with_copied_lengths(node, target)
        if -1 in shape:
            axis = shape.index(-1)
            shape[axis] = (
                None if source is None else _quotient(source, shape[:axis] + shape[axis + 1 :])
            )
        return shape
    if source is None:
        return None
    if node.is_op("Tile"):
        symbols = node.graph.model.symbols
        tiled = [_tiled(symbols, *pair) for pair in zip(source, target, strict=False)]
        return tiled if len(source) == len(target) else None
    rank = max(len(source), len(target))
    pairs = zip(*([1] * (rank - len(dims)) + list(dims) for dims in (source, target)), strict=True)
    return [_broadcast(a, b) for a, b in pairs]


def with_copied_lengths(reshape: Node, target: Sequence[Dim | None]) -> list[Any]:
    """A Reshape's target with each 0 spelled out."""
    source = dict(enumerate(reshape.inputs[0].shape or ()))
    copies = not reshape.attrs.get("allowzero")
    return [source.get(axis) if copies and dim == 0 else dim for axis, dim in enumerate(target)]


def _tiled(symbols: Symbols, length: Dim, times: Dim | None) -> Dim | None:
    if isinstance(length, int) and isinstance(times, int):
        return length * times
    if isinstance(length, str) and isinstance(times, int) and times > 0:
        rows = symbols.factors(length)
        return symbols.repeated(rows.outer * times, rows.length, rows.inner, rows.batch)
    if isinstance(times, str) and isinstance(length, int) and length > 0:
        rows = symbols.factors(times)
        return symbols.repeated(rows.outer, rows.length, rows.inner * length, rows.batch)
    return None


def _broadcast(a: Dim | None, b: Dim | None) -> Dim | None:
    if a in (1, b):
        return b
    if b == 1 or isinstance(a, int):
        return a
    return b if isinstance(b, int) else None


def _quotient(dividend: Sequence[Dim], divisor: Sequence[Dim | None]) -> Dim | None:
    symbols = [dim for dim in dividend if isinstance(dim, str)]
    for dim in divisor:
        if not isinstance(dim, int):
            if dim not in symbols:
                return None
            symbols.remove(dim)
    above, below = (
        math.prod(d for d in dims if isinstance(d, int)) for dims in (dividend, divisor)
    )
    if below <= 0 or above % below:
        return None
    if not symbols:
        return above // below
    return symbols[0] if len(symbols) == 1 and above == below else None
