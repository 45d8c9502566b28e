"""Judging an output that is no head, position by position."""

from __future__ import annotations

import numpy as np

from trtsurgeon.compare.evidence import Errors, Rerun
from trtsurgeon.compare.results import Findings, OutputResult, largest
from trtsurgeon.compare.tolerance import Tolerance, distance
from trtsurgeon.graph import Array


class ValuesInquiry:
    def __init__(
        self,
        name: str,
        expected: Array,
        found: Array,
        tolerance: Tolerance,
        is_chosen: bool = False,
    ) -> None:
        """`is_chosen` if it depends on an ArgMax, a ranking or a threshold, which can flip."""
        self._name, self._expected, self._found = name, expected, found
        self._tolerance, self._is_chosen = tolerance, is_chosen
        # Pixels may lie beside scores, each kind along the longest axis.
        along = int(np.argmax(expected.shape)) if expected.ndim in (2, 3) else None
        self._allowed = tolerance.for_values(expected, found, along)
        self._gaps = distance(expected, found)
        self._wrong = self._gaps > self._allowed
        self._off = int(self._wrong.sum())

    @property
    def errors(self) -> Errors:
        return Errors()

    @property
    def doubts(self) -> int:
        return int(self._wrong.sum()) if self._is_chosen else 0

    def consider(self, rerun: Rerun) -> None:
        other = rerun.outputs.get(self._name)
        if rerun.is_noisy and self._tolerance.is_given:
            return
        if self._is_chosen and other is not None and other.shape == self._found.shape:
            # Where it has flipped too, and to the candidate's value.
            has_flipped = distance(other, self._expected) > self._allowed
            self._wrong &= ~(has_flipped & (distance(other, self._found) <= self._allowed))

    def findings(self) -> Findings:
        findings = Findings([self.result()])
        excused = self._off - int(self._wrong.sum())
        if excused:
            findings.count(excused, max(self._wrong.size, excused + 1), f"values of {self._name!r}")
        return findings

    def result(self) -> OutputResult:
        name, expected, wrong = self._name, self._expected, self._wrong
        if expected.size == 0:
            return OutputResult(name, "empty", detail="it has no elements")
        if wrong.any():
            worst = np.unravel_index(np.argmax(np.where(wrong, self._gaps, 0)), expected.shape)
            detail = (
                f"{wrong.sum()} of {wrong.size} values are off; at {[int(i) for i in worst]} "
                f"it is {self._found[worst]:.6g}, not {expected[worst]:.6g}"
            )
            return OutputResult(name, "differs", largest(self._gaps), detail)
        if self._off:
            detail = f"{self._off} of {wrong.size} values flip in a near tie or at a threshold"
            return OutputResult(name, "rounding", largest(self._gaps), detail)
        if expected.dtype.kind == "f" and np.isnan(expected).all():
            return OutputResult(name, "empty", detail="it is all NaN on both sides")
        return OutputResult(name, "match", largest(self._gaps))
