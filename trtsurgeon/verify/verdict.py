"""Judging a candidate's outputs against the reference's."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Literal

import numpy as np

from trtsurgeon.graph import Array
from trtsurgeon.verify.detections import Table, key_names, pair_rows
from trtsurgeon.verify.layout import Group, Layout
from trtsurgeon.verify.tolerance import Tolerance, distance

Status = Literal["match", "rounding", "empty", "differs", "missing"]
Outputs = Mapping[str, Array]


@dataclass(frozen=True)
class RowCounts:
    reference: int
    candidate: int
    matched: int
    explained: int  # on one side only, because of rounding at a threshold
    unexplained: int
    same_order: bool


@dataclass(frozen=True)
class OutputResult:
    name: str
    status: Status
    max_error: float | None = None  # None where nothing could be subtracted, or it is not finite
    detail: str = ""
    rows: RowCounts | None = None


@dataclass(frozen=True)
class Pairing:
    """What became of each row of a group. Rows in none of the three are explained by rounding."""

    group: Group
    reference: Table
    candidate: Table
    pairs: dict[int, int]
    lost: set[int]
    extra: set[int]


def judge(
    reference: Outputs,
    candidate: Outputs,
    layout: Layout,
    tolerance: Tolerance,
    variants: Iterable[Outputs],
) -> list[OutputResult]:
    """`variants` are other runs of the reference, read only while a difference is unexplained."""
    return examine(reference, candidate, layout, tolerance, variants)[0]


def examine(
    reference: Outputs,
    candidate: Outputs,
    layout: Layout,
    tolerance: Tolerance,
    variants: Iterable[Outputs],
) -> tuple[list[OutputResult], list[Pairing]]:
    results = {}
    for name, expected in reference.items():
        if fault := _interface_fault(name, expected, candidate.get(name), layout):
            results[name] = fault
    matches = []
    for group in layout.groups:
        names = [name for name in group.names if name not in results]
        if len({candidate[name].shape[: 1 + group.per_image] for name in names}) > 1:
            results |= {
                n: OutputResult(n, "differs", detail="its outputs differ in their rows")
                for n in names
            }
        elif names:
            matches.append(_Match(Group(group.per_image, names), reference, candidate, tolerance))
    runs = iter(variants)
    while any(match.has_doubts() for match in matches) and (variant := next(runs, None)):
        for match in matches:
            match.consider(variant)
    for match in matches:
        results |= {result.name: result for result in match.results()}
    explained = sum(match.row_counts().explained for match in matches)
    for name in reference.keys() - results.keys():
        if name in layout.counts:
            results[name] = _judge_count(name, reference[name], candidate[name], explained)
        else:
            results[name] = _judge_dense(name, reference[name], candidate[name], tolerance)
    return [results[name] for name in reference], [match.pairing() for match in matches]


def _interface_fault(
    name: str, expected: Array, found: Array | None, layout: Layout
) -> OutputResult | None:
    if found is None:
        return OutputResult(name, "missing", detail="the candidate has no such output")
    if found.dtype != expected.dtype:
        return OutputResult(name, "differs", detail=f"it is {found.dtype}, not {expected.dtype}")
    row_axis = next((int(group.per_image) for group in layout.groups if name in group.names), None)
    fixed = [[n for axis, n in enumerate(a.shape) if axis != row_axis] for a in (expected, found)]
    if found.ndim != expected.ndim or fixed[0] != fixed[1]:
        return OutputResult(
            name, "differs", detail=f"its shape is {found.shape}, not {expected.shape}"
        )
    return None


def _largest(errors: Array) -> float | None:
    largest = float(errors.max(initial=0))
    return largest if np.isfinite(largest) else None


def _judge_dense(name: str, expected: Array, found: Array, tolerance: Tolerance) -> OutputResult:
    if expected.size == 0:
        return OutputResult(name, "empty", detail="it has no elements")
    errors = distance(expected, found)
    # A raw head holds pixels beside scores, each kind along the longest axis.
    along = int(np.argmax(expected.shape)) if expected.ndim in (2, 3) else None
    wrong = errors > tolerance.allowance(expected, found, along)
    if not wrong.any():
        if expected.dtype.kind == "f" and np.isnan(expected).all():
            return OutputResult(name, "empty", detail="it is all NaN on both sides")
        return OutputResult(name, "match", _largest(errors))
    worst = np.unravel_index(np.argmax(np.where(wrong, errors, 0)), expected.shape)
    detail = (
        f"{wrong.sum()} of {wrong.size} values are off; at {[int(i) for i in worst]} "
        f"it is {found[worst]:.6g}, not {expected[worst]:.6g}"
    )
    return OutputResult(name, "differs", _largest(errors), detail)


def _judge_count(name: str, expected: Array, found: Array, explained: int) -> OutputResult:
    errors = distance(expected, found)
    if errors.any():
        status: Status = "rounding" if errors.sum() <= explained else "differs"
        return OutputResult(
            name, status, _largest(errors), f"it is {found.tolist()}, not {expected.tolist()}"
        )
    return (
        OutputResult(name, "match", 0.0)
        if expected.any()
        else OutputResult(name, "empty", detail="it is zero")
    )


class _Match:
    """One group's rows, paired, and what is still unexplained of the rest."""

    def __init__(
        self, group: Group, reference: Outputs, candidate: Outputs, tolerance: Tolerance
    ) -> None:
        self._group, self._tolerance = group, tolerance
        self._ours, self._theirs = Table.of(group, reference), Table.of(group, candidate)
        self._pairs = pair_rows(self._ours, self._theirs, tolerance)
        self._lost = set(range(len(self._ours))) - set(self._pairs)
        self._extra = set(range(len(self._theirs))) - set(self._pairs.values())
        self._unpaired = len(self._lost) + len(self._extra)
        self._allowances = {
            name: self._ours.allowance(name, self._theirs, tolerance) for name in group.names
        }
        # For each long row that is off, the range that rounding has been seen to move it in.
        self._ranges = {
            (name, row): (column[row], column[row])
            for name, column in self._ours.columns.items()
            for row in self._pairs
            if name not in key_names(self._ours.columns)
            and not self._covers(name, row, column[row], column[row])
        }
        self._shifted = {name for name, _ in self._ranges}

    def _covers(self, name: str, row: int, low: Array, high: Array) -> bool:
        found = self._theirs.columns[name][self._pairs[row]]
        return bool(
            (distance(np.clip(found, low, high), found) <= self._allowances[name][row]).all()
        )

    def has_doubts(self) -> bool:
        return bool(self._lost or self._extra or self._ranges)

    def consider(self, variant: Outputs) -> None:
        if not self.has_doubts():
            return
        other = Table.of(self._group, variant)
        survivors = pair_rows(self._ours, other, self._tolerance)
        self._lost &= set(survivors)
        if self._extra:
            # Rows that are paired already choose first, so a second copy of one stays extra.
            self._extra -= set(pair_rows(self._theirs, other, self._tolerance, last=self._extra))
        for (name, row), (low, high) in list(self._ranges.items()):
            if row in survivors:
                seen = other.columns[name][survivors[row]]
                self._ranges[name, row] = bounds = np.minimum(low, seen), np.maximum(high, seen)
                if self._covers(name, row, *bounds):
                    del self._ranges[name, row]

    def row_counts(self) -> RowCounts:
        unexplained = len(self._lost) + len(self._extra)
        partners = list(self._pairs.values())
        return RowCounts(
            reference=len(self._ours),
            candidate=len(self._theirs),
            matched=len(partners),
            explained=self._unpaired - unexplained,
            unexplained=unexplained,
            same_order=partners == sorted(partners),
        )

    def pairing(self) -> Pairing:
        return Pairing(self._group, self._ours, self._theirs, self._pairs, self._lost, self._extra)

    def results(self) -> list[OutputResult]:
        return [self._result(name) for name in self._group.names]

    def _result(self, name: str) -> OutputResult:
        rows = self.row_counts()
        ours, theirs = self._ours.columns[name], self._theirs.columns[name]
        errors = [
            distance(ours[row], theirs[other]).max(initial=0) for row, other in self._pairs.items()
        ]
        off = sum(output == name for output, _ in self._ranges)
        status: Status = "match"
        detail = f"{rows.matched} rows" + ("" if rows.same_order else ", in another order")
        if rows.unexplained:
            status, detail = (
                "differs",
                f"{detail}; {len(self._lost)} missing, {len(self._extra)} extra",
            )
        elif off:
            status, detail = "differs", f"{detail}; {off} of them are off"
        elif not rows.matched:
            status, detail = "empty", "no detections to compare"
        elif rows.explained or name in self._shifted:
            status = "rounding"
            detail += (
                f"; {rows.explained} more on one side only" if rows.explained else "; some shifted"
            )
        return OutputResult(
            name, status, _largest(np.array(errors)) if errors else None, detail, rows
        )
