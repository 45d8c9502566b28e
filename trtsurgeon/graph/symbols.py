"""Lengths that are not known until run time. The same formula always gives the same symbol."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Iterable
from dataclasses import dataclass

from trtsurgeon.errors import BadInput

_MOST_PARTS = 1 << 16  # joining a tensor to itself doubles them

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


Formula = Total | Capped | Spare | Repeated


class Symbols:
    def __init__(self, fresh: Callable[[], str]) -> None:
        self.fresh = fresh
        self._symbols: dict[Formula, str] = {}
        self._formulas: dict[Dim, Formula] = {}
        self._counts: dict[Hashable, str] = {}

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
        formula = self.formula(dim)
        if isinstance(formula, Capped):
            return self._name(Capped(formula.length, min(formula.cap, cap)))
        return self._name(Capped(dim, cap))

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

    def repeated(self, outer: int, dim: str, inner: int) -> str:
        return dim if outer == inner == 1 else self._name(Repeated(outer, dim, inner))

    def factors(self, dim: str) -> Repeated:
        formula = self.formula(dim)
        return formula if isinstance(formula, Repeated) else Repeated(1, dim, 1)

    def _name(self, formula: Formula) -> str:
        if formula not in self._symbols:
            self._symbols[formula] = symbol = self.fresh()
            self._formulas[symbol] = formula
        return self._symbols[formula]
