"""Which rows along a padded axis are real."""

from __future__ import annotations

import math
from functools import cached_property, reduce

import numpy as np

from trtsurgeon import ops
from trtsurgeon.graph import Builder, Dim, Value
from trtsurgeon.graph.symbols import Capped, Repeated, Spare, Total
from trtsurgeon.ops.base import INT32_MAX

_MOST_STEPPED_PARTS = 3


class Blocked(Exception):
    """A node cannot work on padded rows. The message says why."""


class Rows:
    """Subclasses define `count` or `mask`, or both; the rest is built when it is first used."""

    is_prefix = False  # the real rows come first

    def __init__(self, b: Builder, symbol: str, capacity: Value) -> None:
        self.b = b
        self.symbol = symbol
        self.capacity = capacity  # int64[1]
        self.largest_capacity = math.inf if capacity.scalar is None else capacity.scalar

    @cached_property
    def count(self) -> Value:
        """int32[1]"""
        return self.b.reduce("ReduceSum", self.b.cast(self.mask, np.int32), 0, keep=True)

    @cached_property
    def mask(self) -> Value:
        """bool[capacity]"""
        return self.b.op("Less", self.b.cast(self.positions, np.int32), self.count)

    @cached_property
    def positions(self) -> Value:
        return self.b.positions(self.capacity)

    @cached_property
    def ranks(self) -> Value:
        """For each real row, its index in the unpadded tensor."""
        flags = self.b.cast(self.mask, np.int32)
        ranks = self.b.op("CumSum", flags, np.array(0, np.int32), exclusive=1)
        return self.b.cast(ranks, np.int64)

    @cached_property
    def order(self) -> Value:
        """The positions of the real rows, then zeros: the inverse of `ranks`."""
        flags = self.b.unsqueeze(self.b.cast(self.mask, np.int32), 0)
        indices = ops.TopK(INT32_MAX, masked=True).add(self.b, flags, flags)[1]
        return self.b.cast(self.b.squeeze(indices, 0), np.int64)

    def mask_for(self, value: Value, axis: int) -> Value:
        """The mask, shaped to broadcast against a tensor."""
        return self.b.unsqueeze(self.mask, *range(1, (value.rank or 0) - axis))


class Counted(Rows):
    is_prefix = True

    def __init__(self, b: Builder, symbol: str, capacity: Value, count: Value) -> None:
        super().__init__(b, symbol, capacity)
        self.count = count


class Masked(Rows):
    def __init__(self, b: Builder, symbol: str, capacity: Value, mask: Value) -> None:
        super().__init__(b, symbol, capacity)
        self.mask = mask


class _Whole(Counted):
    """A part of a Concat that has no padding."""

    def __init__(self, b: Builder, length: int | Value) -> None:
        super().__init__(b, "", b.shape(length), b.cast(b.shape(length), np.int32))


class _Spare(Rows):
    """The rows that fill others up to a size."""

    is_prefix = True

    def __init__(self, symbol: str, base: Rows, size: int) -> None:
        super().__init__(base.b, symbol, base.b.shape(size))
        self._base, self._size = base, size

    @cached_property
    def count(self) -> Value:
        return self.b.op("Sub", self._size, self._base.count)


class _Joined(Rows):
    def __init__(self, b: Builder, symbol: str, parts: list[Rows]) -> None:
        super().__init__(b, symbol, _sum(b, [part.capacity for part in parts]))
        self._parts = parts
        self.is_prefix = parts[-1].is_prefix and all(isinstance(p, _Whole) for p in parts[:-1])

    @cached_property
    def count(self) -> Value:
        return _sum(self.b, [part.count for part in self._parts])

    @cached_property
    def mask(self) -> Value:
        # TensorRT 8 cannot join booleans everywhere.
        flags = [self.b.cast(part.mask, np.int32) for part in self._parts]
        return self.b.op("Greater", self.b.concat(flags, 0), 0)

    @cached_property
    def order(self) -> Value:
        """With few gaps, stepping over each is cheaper than a sort."""
        if len(self._parts) > _MOST_STEPPED_PARTS or not all(p.is_prefix for p in self._parts):
            return super().order
        b = self.b
        order = places = b.cast(self.positions, np.int32)
        for index, part in enumerate(self._parts[:-1]):
            end = _sum(b, [earlier.count for earlier in self._parts[: index + 1]])
            gap = b.op("Sub", b.cast(part.capacity, np.int32), part.count)
            order = b.op("Where", b.op("Less", places, end), order, b.op("Add", order, gap))
        return b.cast(b.op("Where", b.op("Less", places, self.count), order, 0), np.int64)


class _First(Rows):
    is_prefix = True

    def __init__(self, symbol: str, base: Rows, cap: int) -> None:
        super().__init__(base.b, symbol, base.b.smaller(base.capacity, cap))
        self._base, self._cap = base, cap
        self.largest_capacity = min(base.largest_capacity, cap)

    @cached_property
    def count(self) -> Value:
        return self.b.smaller(self._base.count, min(self._cap, INT32_MAX))


class _Merged(Rows):
    def __init__(self, symbol: str, base: Rows, formula: Repeated, batch: list[Value]) -> None:
        b, fixed = base.b, formula.outer * formula.inner
        self._times = reduce(
            lambda total, length: b.op("Mul", total, length), batch, b.shape(fixed)
        )
        super().__init__(b, symbol, b.op("Mul", base.capacity, self._times))
        self._base, self._inner = base, formula.inner
        self._has_outer = formula.outer > 1 or bool(batch)
        self.is_prefix = base.is_prefix and not self._has_outer
        self.largest_capacity = math.inf if batch else base.largest_capacity * fixed

    @cached_property
    def count(self) -> Value:
        return self.b.op("Mul", self._base.count, self.b.cast(self._times, np.int32))

    @cached_property
    def mask(self) -> Value:
        b = self.b
        rows = b.op("Div", self.positions, self._inner)
        if self._has_outer:
            rows = b.op("Mod", rows, b.larger(self._base.capacity, 1))
        return b.op("Greater", b.take(b.cast(self._base.mask, np.int32), 0, rows), 0)


def _sum(b: Builder, values: list[Value]) -> Value:
    return reduce(lambda total, value: b.op("Add", total, value), values)


class RowTable:
    """The rows behind each symbol, derived from its formula where it has one."""

    def __init__(self, b: Builder) -> None:
        self._b = b
        self._symbols = b.graph.model.symbols
        self._rows: dict[Dim, Rows] = {}
        self._plain: dict[str, Value] = {}

    def add(self, rows: Rows) -> Rows:
        return self._rows.setdefault(rows.symbol, rows)

    def measure(self, value: Value, axis: int) -> None:
        """Note where to read a varying length without padding, as of a batch, that meets rows."""
        dim = (value.shape or ())[axis]
        if isinstance(dim, str) and dim not in self._plain and not self.depends_on_data(dim):
            self._plain[dim] = self._b.length(value, axis)

    def depends_on_data(self, dim: Dim) -> bool:
        seen, pending = {dim}, [dim]
        while pending:
            if (dim := pending.pop()) in self._rows:
                return True
            if formula := self._symbols.formula(dim):
                operands = formula.parts if isinstance(formula, Total) else (formula.length,)
                pending.extend(set(operands) - seen)
                seen.update(operands)
        return False

    def __getitem__(self, dim: Dim) -> Rows:
        if isinstance(dim, int):
            return _Whole(self._b, dim)
        if dim in self._rows:
            return self._rows[dim]
        if dim in self._plain:
            return _Whole(self._b, self._plain[dim])
        formula = self._symbols.formula(dim)
        if isinstance(formula, Total):
            return self.add(_Joined(self._b, dim, [self[part] for part in formula.parts]))
        if isinstance(formula, Capped):
            return self.add(_First(dim, self[formula.length], formula.cap))
        if isinstance(formula, Repeated):
            batch = [self._plain[name] for name in formula.batch]
            return self.add(_Merged(dim, self[formula.length], formula, batch))
        if isinstance(formula, Spare) and formula.size >= 0:
            return self.add(_Spare(dim, self[formula.length], formula.size))
        raise Blocked("its length mixes a valid count with another dynamic length")

    def has(self, dim: Dim) -> bool:
        try:
            self[dim]
        except Blocked:
            return False
        return True
