"""Lengths that are not known until run time. The same formula always gives the same symbol."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Iterable
from dataclasses import dataclass

from trtsurgeon.errors import BadInput

_MOST_PARTS = 1 << 16  # joining a tensor to itself doubles them
LONGEST_AXIS = 2**31 - 1

Dim = int | str  # equal strings stand for equal lengths


@dataclass(frozen=True)
class Total:
    parts: tuple[Dim, ...]  # in the order in which they are joined


@dataclass(frozen=True)
class Capped:
    length: str
    cap: int


@dataclass(frozen=True)
class Spare:
    """What `length` lacks to reach `size`."""

    size: int
    length: str


@dataclass(frozen=True)
class Repeated:
    """Axes of `outer`, `length` and `inner` elements, merged into one."""

    outer: int
    length: str
    inner: int
    batch: tuple[str, ...] = ()  # more outer axes, whose lengths vary


Formula = Total | Capped | Spare | Repeated


class Symbols:
    def __init__(self, fresh: Callable[[], str]) -> None:
        self.fresh = fresh
        self._symbols: dict[Formula, str] = {}
        self._formulas: dict[Dim, Formula] = {}
        self._counts: dict[Hashable, str] = {}
        self._broadcasts: dict[frozenset[str], str] = {}
        self._broadcast_from: dict[str, frozenset[str]] = {}
        # Whether lengths that the file gives one name are taken to be equal.
        self.trusts_names = True

    def formula(self, dim: Dim) -> Formula | None:
        return self._formulas.get(dim)

    def parts(self, dim: Dim) -> tuple[Dim, ...]:
        formula = self.formula(dim)
        return formula.parts if isinstance(formula, Total) else (dim,) if dim else ()

    def total(self, dims: Iterable[Dim]) -> Dim:
        parts: list[Dim] = []
        for part in (part for dim in dims for part in self.parts(dim)):
            if parts and isinstance(part, int) and isinstance(parts[-1], int):
                parts[-1] += part
            else:
                parts.append(part)
            if len(parts) > _MOST_PARTS:
                raise BadInput(
                    f"The model joins over {_MOST_PARTS} parts of varying length along one axis. "
                    "Export it with fixed shapes."
                )
        return self._name(Total(tuple(parts))) if len(parts) > 1 else parts[0] if parts else 0

    def capped(self, dim: Dim, cap: int) -> Dim:
        if isinstance(dim, int):
            return min(dim, cap)
        if 0 < cap <= self.least(dim):
            return cap
        formula = self.formula(dim)
        if isinstance(formula, Capped):
            return self._name(Capped(formula.length, min(formula.cap, cap)))
        return self._name(Capped(dim, cap))

    def smaller(self, a: Dim, b: Dim) -> Dim | None:
        if self.may_be_negative(a) or self.may_be_negative(b):
            return None
        if isinstance(a, int):
            return self.capped(b, a)
        if isinstance(b, int):
            return self.capped(a, b)
        (first, cap), (second, other_cap) = self._uncapped(a), self._uncapped(b)
        if first != second:
            return None
        return a if cap <= other_cap else b

    def are_equal(self, a: Dim, b: Dim) -> bool:
        """Also for the same rows in another order, which have a symbol of their own."""
        return self._uncapped(a) == self._uncapped(b)

    def _uncapped(self, dim: Dim) -> tuple[Dim, int]:
        formula = self.formula(dim)
        if isinstance(formula, Capped):
            return formula.length, min(formula.cap, LONGEST_AXIS)
        return dim, LONGEST_AXIS

    def most(self, dim: Dim) -> int:
        return dim if isinstance(dim, int) else self._uncapped(dim)[1]

    def least(self, dim: Dim) -> int:
        """A lower bound, for a length that is not negative."""
        return self._filled(dim)[0]

    def fixed(self, dim: Dim) -> int | None:
        """The length, if it is made of rows and of just what fills them up to some size."""
        least, is_exact = self._filled(dim)
        return least if is_exact else None

    def _filled(self, dim: Dim) -> tuple[int, bool]:
        parts = self.parts(dim)
        least, is_exact = sum(part for part in parts if isinstance(part, int)), True
        rows = [part for part in parts if isinstance(part, str)]
        spares = [formula for formula in map(self.formula, rows) if isinstance(formula, Spare)]
        rows = [part for part in rows if not isinstance(self.formula(part), Spare)]
        for spare in spares:
            # What it fills up: a part that is at least as long as the one that it counts from.
            filled = self._covering(rows, spare.length)
            if filled is None:
                return 0, False
            least += spare.size
            is_exact &= self.are_equal(self.total(rows[filled]), spare.length)
            del rows[filled]
        return least, is_exact and not rows

    def _covering(self, rows: list[str], length: str) -> slice | None:
        wanted = list(self.parts(length))
        for start, part in enumerate(rows):
            if rows[start : start + len(wanted)] == wanted:
                return slice(start, start + len(wanted))
            if self.smaller(length, part) == length:
                return slice(start, start + 1)
        return None

    def may_be_negative(self, dim: Dim) -> bool:
        formula = self.formula(dim)
        if isinstance(formula, Spare):
            return self.most(formula.length) > formula.size
        if isinstance(formula, Capped):
            return self.may_be_negative(formula.length)
        if isinstance(formula, Total):
            return any(map(self.may_be_negative, formula.parts))
        return isinstance(dim, int) and dim < 0

    def broadcast(self, dims: Iterable[str]) -> str:
        """The length of an axis along which these meet. Any of them may be 1."""
        sources = frozenset(s for dim in dims for s in self._broadcast_from.get(dim, [dim]))
        if len(sources) == 1:
            return min(sources)
        if sources not in self._broadcasts:
            self._broadcasts[sources] = symbol = self.fresh()
            self._broadcast_from[symbol] = sources
        return self._broadcasts[sources]

    def between(self, whole: Dim, start: Dim | None, end: Dim | None) -> Dim | None:
        """The length from `start` to `end`, where both lie between the parts of `whole`."""
        if start is None or end is None:
            return None
        before, through = self.parts(start), self.parts(end)
        if through[: len(before)] == before and self.parts(whole)[: len(through)] == through:
            return self.total(through[len(before) :])
        return None

    def count_of(self, mask: Hashable) -> str:
        """How many elements of a tensor are not zero."""
        if mask not in self._counts:
            self._counts[mask] = self.fresh()
        return self._counts[mask]

    def spare(self, size: int, dim: str) -> str:
        return self._name(Spare(size, dim))

    def repeated(self, outer: int, dim: str, inner: int, batch: tuple[str, ...] = ()) -> str:
        is_plain = outer == inner == 1 and not batch
        return dim if is_plain else self._name(Repeated(outer, dim, inner, batch))

    def factors(self, dim: str) -> Repeated:
        formula = self.formula(dim)
        return formula if isinstance(formula, Repeated) else Repeated(1, dim, 1)

    def _name(self, formula: Formula) -> str:
        if formula not in self._symbols:
            self._symbols[formula] = symbol = self.fresh()
            self._formulas[symbol] = formula
        return self._symbols[formula]
