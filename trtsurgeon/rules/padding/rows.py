"""Which rows along a padded axis are real."""

from __future__ import annotations

import math
from functools import cached_property, reduce

import numpy as np

from trtsurgeon import ops
from trtsurgeon.graph import Builder, Dim, Value
from trtsurgeon.graph.symbols import Capped, Repeated, Spare, Total
from trtsurgeon.ops.base import INT32_MAX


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

    def __init__(self, b: Builder, length: int) -> None:
        super().__init__(b, "", b.shape(length), b.constant([length], np.int32))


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
    def __init__(self, symbol: str, base: Rows, outer: int, inner: int) -> None:
        super().__init__(base.b, symbol, base.b.op("Mul", base.capacity, outer * inner))
        self._base, self._outer, self._inner = base, outer, inner
        self.is_prefix = base.is_prefix and outer == 1
        self.largest_capacity = base.largest_capacity * outer * inner

    @cached_property
    def count(self) -> Value:
        return self.b.op("Mul", self._base.count, self._outer * self._inner)

    @cached_property
    def mask(self) -> Value:
        b = self.b
        rows = b.op("Div", self.positions, self._inner)
        if self._outer > 1:
            rows = b.op("Mod", rows, self._base.capacity)
        return b.op("Greater", b.take(b.cast(self._base.mask, np.int32), 0, rows), 0)


def _sum(b: Builder, values: list[Value]) -> Value:
    return reduce(lambda total, value: b.op("Add", total, value), values)


class RowTable:
    """The rows behind each symbol, derived from its formula where it has one."""

    def __init__(self, b: Builder) -> None:
        self._b = b
        self._symbols = b.graph.model.symbols
        self._rows: dict[Dim, Rows] = {}

    def add(self, rows: Rows) -> Rows:
        return self._rows.setdefault(rows.symbol, rows)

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
        formula = self._symbols.formula(dim)
        if isinstance(formula, Total):
            return self.add(_Joined(self._b, dim, [self[part] for part in formula.parts]))
        if isinstance(formula, Capped):
            return self.add(_First(dim, self[formula.length], formula.cap))
        if isinstance(formula, Repeated):
            return self.add(_Merged(dim, self[formula.length], formula.outer, formula.inner))
        raise Blocked("its length mixes counted rows with another length that varies")

    def has(self, dim: Dim) -> bool:
        try:
            self[dim]
        except Blocked:
            return False
        return True

    def true_length(self, dim: Dim) -> Value:
        """The length without padding, as int32[1]."""
        formula = self._symbols.formula(dim)
        if isinstance(formula, Spare):
            return self._b.op("Sub", formula.size, self.true_length(formula.length))
        return self[dim].count

    def has_true_length(self, dim: Dim) -> bool:
        formula = self._symbols.formula(dim)
        return self.has_true_length(formula.length) if isinstance(formula, Spare) else self.has(dim)
