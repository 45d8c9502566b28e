"""Recognising a formula on a length, however it spells min, max and Where.

Exporters write min(k, n) as Min, Clip, Where and Less, or a sum of products of flags, some of it in
floats. None of those is matched. Each number is kept as an exact function of the one length that it
depends on, linear between breaks, and the result is compared with the formulas that symbols have.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import reduce

import numpy as np

from trtsurgeon.graph.evaluate import MOVES, move, moved_inputs
from trtsurgeon.graph.ir import Array, Node, Value
from trtsurgeon.graph.symbols import LONGEST_AXIS, Capped, Dim, Spare, Symbols

_MOST_VALUES, _MOST_ELEMENTS = 64, 8
_EXACT_IN_FLOAT = 1 << 24
_TYPES = (np.bool_, np.int32, np.int64, np.float32, np.float64)
# Each is linear wherever its operands, and their difference, keep their signs.
_FUNCTIONS: dict[str, Callable[..., int]] = {
    "Add": lambda a, b: a + b,
    "Sub": lambda a, b: a - b,
    "Mul": lambda a, b: a * b,
    "Neg": lambda a: -a,
    "Abs": abs,
    "Relu": lambda a: max(a, 0),
    "Min": min,
    "Max": max,
    "Less": lambda a, b: a < b,
    "Greater": lambda a, b: a > b,
    "LessOrEqual": lambda a, b: a <= b,
    "GreaterOrEqual": lambda a, b: a >= b,
    "Equal": lambda a, b: a == b,
    "Not": lambda a: not a,
    "And": lambda a, b: a and b,
    "Or": lambda a, b: a or b,
    "Where": lambda condition, a, b: a if condition else b,
}
_REARRANGING = MOVES - {"Expand", "Tile"}
ARITHMETIC = frozenset({*_FUNCTIONS, "Cast", "Clip", "ReduceMin", "ReduceMax"})


class _Unknown(Exception):
    """The number is no such function."""


@dataclass(frozen=True)
class _Curve:
    length: str | None  # None for a constant
    pieces: tuple[tuple[int, int, int], ...]  # the first n, and slope * n + offset from there on

    def piece_at(self, n: int) -> tuple[int, int]:
        return next(piece[1:] for piece in reversed(self.pieces) if piece[0] <= n)

    def at(self, n: int) -> int:
        slope, offset = self.piece_at(n)
        return slope * n + offset


def _constant(number: int) -> _Curve:
    return _Curve(None, ((0, 0, number),))


def _apply(op: str, *operands: _Curve) -> _Curve:
    lengths = {curve.length for curve in operands} - {None}
    if len(lengths) > 1:
        raise _Unknown
    breaks = {start for curve in operands for start, _, _ in curve.pieces}
    for start in list(breaks):
        lines = [curve.piece_at(start) for curve in operands]
        if op == "Mul" and all(slope for slope, _ in lines):
            raise _Unknown
        gap = (lines[0][0] - lines[-1][0], lines[0][1] - lines[-1][1])
        roots = [-offset // slope for slope, offset in (*lines, gap) if slope]
        breaks.update(n for root in roots for n in (root, root + 1) if 0 < n <= LONGEST_AXIS)
    pieces: list[tuple[int, int, int]] = []
    for start in sorted(breaks):
        first, second = (
            int(_FUNCTIONS[op](*(curve.at(n) for curve in operands))) for n in (start, start + 1)
        )
        slope = 0 if start + 1 in breaks else second - first
        if not pieces or pieces[-1][1:] != (slope, first - slope * start):
            pieces.append((start, slope, first - slope * start))
    return _Curve(lengths.pop() if lengths else None, tuple(pieces))


def _curve_of(symbols: Symbols, dim: Dim) -> _Curve:
    if isinstance(dim, int):
        return _constant(dim)
    formula = symbols.formula(dim)
    if isinstance(formula, Capped):
        return _apply("Min", _curve_of(symbols, formula.length), _constant(formula.cap))
    if isinstance(formula, Spare):
        return _apply("Sub", _constant(formula.size), _curve_of(symbols, formula.length))
    if symbols.may_be_negative(dim):
        raise _Unknown
    return _apply("Max", _Curve(dim, ((0, 1, 0),)), _constant(symbols.least(dim)))


def _candidates(symbols: Symbols, curve: _Curve, read: Sequence[Dim]) -> Iterator[Dim]:
    first, last = curve.at(0), curve.at(LONGEST_AXIS)
    yield first
    yield from read
    if curve.length is not None and last > first >= 0:
        yield symbols.capped(curve.length, last)
    if curve.length is not None and last < first:
        size = first + symbols.least(curve.length)
        yield symbols.spare(size, curve.length)
        if isinstance(capped := symbols.capped(curve.length, size - last), str):
            yield symbols.spare(size, capped)


def _formula_for(symbols: Symbols, curve: _Curve, read: Sequence[Dim]) -> Dim:
    for dim in _candidates(symbols, curve, read):
        other = _curve_of(symbols, dim)
        is_comparable = other.length in (None, curve.length)
        if is_comparable and _apply("Sub", curve, other).pieces == ((0, 0, 0),):
            return dim
    raise _Unknown


def followed_lengths(node: Node, known: Mapping[Value, Array] | None = None) -> Array | None:
    """The node's output as Dims. `known` holds the Dims of values that do not carry them."""
    if node.kind not in ARITHMETIC or node.output.dtype not in (np.int32, np.int64):
        return None
    trace = _Trace(node.output, known or {})
    dims = trace.dims(node.graph.model.symbols) if trace.is_complete else None
    return None if dims is None or any(dim is None for dim in dims.flat) else dims


def known_numbers(value: Value, known: Mapping[Value, Array]) -> list[int | None]:
    """The elements of a short vector that are fixed, though others depend on the data."""
    node = value.producer
    dims = _Trace(value, known).dims(node.graph.model.symbols) if node else None
    found = [None] * (value.size or 0) if dims is None else dims.flat
    return [dim if isinstance(dim, int) else None for dim in found]


class _Trace:
    """What a value is computed from, and the nodes on the way. An unknown element is None."""

    def __init__(self, value: Value, known: Mapping[Value, Array]) -> None:
        self.is_complete = True
        self._value, self._known = value, known
        self._seen: set[Value] = set()
        self._leaves: dict[Value, Array] = {}
        self._steps: dict[Value, Node] = {}
        if _is_short(value):
            self._visit(value)
        else:
            self.is_complete = False

    def _visit(self, value: Value) -> None:
        if value in self._seen:
            return
        self._seen.add(value)
        node = value.producer
        if (dims := self._known.get(value, value.lengths)) is not None:
            self._leaves[value] = dims
        elif value.constant is not None:
            self._leaves[value] = _each(_whole_number, value.constant.astype(object))
        elif (
            node is not None
            and node.kind in ARITHMETIC | _REARRANGING
            and len(self._seen) < _MOST_VALUES
            and all(map(_is_short, _operands(node)))
        ):
            for operand in _operands(node):
                self._visit(operand)
            self._steps[value] = node
        else:
            self._leaves[value] = np.full(value.static_shape or (), None, object)
            self.is_complete = False

    def dims(self, symbols: Symbols) -> Array | None:
        if not self._seen:
            return None
        curves = {
            value: _each(lambda dim: _curve_of(symbols, dim), dims)
            for value, dims in self._leaves.items()
        }
        try:
            for value, step in self._steps.items():
                curves[value] = _computed(step, value, curves)
        except _Unknown:
            return None
        read = [d for dims in self._leaves.values() for d in dims.flat if isinstance(d, str)]
        has_floats = any(value.is_float for value in self._steps)

        def recognised(curve: _Curve) -> Dim:
            if has_floats and curve.pieces[-1][1]:
                raise _Unknown  # floats round long lengths, which only a cap makes up for
            return _formula_for(symbols, curve, read)

        return _each(recognised, curves[self._value])


def _is_short(value: Value) -> bool:
    is_exact = value.dtype is not None and value.dtype in _TYPES
    return is_exact and 0 < (value.size or 0) <= _MOST_ELEMENTS


def _whole_number(number: float) -> int:
    if isinstance(number, float) and not (number.is_integer() and abs(number) < _EXACT_IN_FLOAT):
        raise _Unknown
    return int(number)


def _operands(node: Node) -> list[Value]:
    if node.kind in _REARRANGING or node.is_op("ReduceMin", "ReduceMax"):
        return moved_inputs(node)
    return [value for value in node.inputs if value]


def _each(function: Callable[..., object], *arrays: Array) -> Array:
    def result(items: Sequence[object]) -> object:
        try:
            return None if any(item is None for item in items) else function(*items)
        except _Unknown:
            return None

    spread = np.broadcast_arrays(*arrays)
    results = [result(items) for items in zip(*(array.flat for array in spread), strict=True)]
    return np.array(results, dtype=object).reshape(spread[0].shape)


def _computed(node: Node, output: Value, curves: Mapping[Value, Array]) -> Array:
    operands = [curves[value] for value in _operands(node)]
    if node.kind in _REARRANGING:
        if (results := move(node, operands)) is None:
            raise _Unknown
        return results[node.outputs.index(output)]
    if node.is_op("Cast"):
        is_flag = output.dtype == np.bool_
        return _each(lambda a: _apply("Not", _apply("Not", a)) if is_flag else a, *operands)
    if node.is_op("Clip"):
        if node.attrs:  # its bounds before opset 11
            raise _Unknown
        result = operands[0]
        for op, bound in (("Max", node.input(1)), ("Min", node.input(2))):
            result = _each(_chain(op), result, curves[bound]) if bound else result
        return result
    if node.is_op("ReduceMin", "ReduceMax"):
        if output.size != 1:
            raise _Unknown
        elements = operands[0].reshape(-1, 1)
        extreme = _each(_chain(node.op.removeprefix("Reduce")), *elements)
        return extreme.reshape(output.static_shape or ())
    if node.is_op("Min", "Max"):
        return _each(_chain(node.op), *operands)
    return _each(lambda *items: _apply(node.op, *items), *operands)


def _chain(op: str) -> Callable[..., _Curve]:
    return lambda *curves: reduce(lambda a, b: _apply(op, a, b), curves)
