"""Judging a raw head: by its scores everywhere, and by the rest where it would detect."""

from __future__ import annotations

from collections import Counter
from collections.abc import Mapping

import numpy as np

from trtsurgeon.compare.evidence import SENSITIVE, Errors, Rerun, sensitivity
from trtsurgeon.compare.gauge import Gauge, Reading, Terms
from trtsurgeon.compare.results import (
    Findings,
    OutputResult,
    Pairing,
    Status,
    largest,
    lowest,
    summarize,
)
from trtsurgeon.compare.rows import describe
from trtsurgeon.compare.tables import Table
from trtsurgeon.compare.tolerance import distance
from trtsurgeon.graph import Array
from trtsurgeon.heads import Field, Head

_SCORES = ("score", "objectness")


class AnchorsInquiry:
    def __init__(
        self, head: Head, expected: Mapping[str, Array], found: Mapping[str, Array], terms: Terms
    ) -> None:
        self._head, self._terms = head, terms
        self._ours, self._theirs = Table.of(head, expected), Table.of(head, found)
        self._scoring = np.ones(len(self._ours), bool)
        ours, theirs = self._ours.confidence, self._theirs.confidence
        if ours is not None and theirs is not None and not (ours < 0).any():
            self._scoring = ~(np.maximum(ours, theirs) < terms.tolerance.floor)
        self._errors, self._reading = self._measure(self._theirs)
        self._open = {field: errors > 1 for field, errors in self._errors.items()}
        self._causes: dict[int, str] = {}

    def _measure(self, other: Table) -> tuple[dict[Field, Array], Reading]:
        """Each field's error at each anchor, as a multiple of what is allowed."""
        everywhere, scoring = np.arange(len(other)), np.flatnonzero(self._scoring)
        gauge = Gauge(self._ours, other, self._terms)
        reading = gauge.read(scoring, scoring)
        errors = {}
        for field in self._head.fields:
            ours, theirs = self._ours.columns(field), other.columns(field)
            is_broken = (np.isfinite(ours) & ~np.isfinite(theirs)).any(1)
            errors[field] = np.zeros(len(other))
            errors[field][scoring] = reading.excess[field]
            errors[field][is_broken] = np.inf
        for key in (key for key in gauge.keys if key.field.role in _SCORES):
            worst = key.excess(everywhere, everywhere).max(1, initial=0)
            errors[key.field] = np.maximum(errors[key.field], worst)
        return errors, reading

    def _agree_everywhere(self) -> bool:
        rows = np.arange(len(self._ours))
        keys = Gauge(self._ours, self._theirs, self._terms).keys
        return all((key.excess(rows, rows) <= 1).all() for key in keys)

    @property
    def _wrong(self) -> Array:
        return np.asarray(np.any(list(self._open.values()), 0))

    @property
    def errors(self) -> Errors:
        return self._errors_among(np.max(list(self._errors.values()), 0) <= 1)

    def _errors_among(self, which: Array) -> Errors:
        sides = self._ours, self._theirs
        rows, scoring = np.flatnonzero(which), np.flatnonzero(which & self._scoring)
        iou = Errors.between(sides[0], scoring, sides[1], scoring).lowest_iou
        return Errors(Errors.between(sides[0], rows, sides[1], rows).score, iou)

    @property
    def doubts(self) -> int:
        return int(self._wrong.sum())

    def consider(self, rerun: Rerun) -> None:
        if set(self._head.outputs).isdisjoint(rerun.outputs):
            return
        other = Table.of(self._head, {**self._ours.tensors, **rerun.outputs})
        may_widen = rerun.is_noisy and not self._terms.tolerance.is_given
        moves = self._measure(other)[0] if may_widen else {}
        for field, is_open in self._open.items():
            if field.role in ("class", "index"):
                if rerun.is_noisy and not may_widen:
                    continue
                shown = (other.columns(field) == self._theirs.columns(field)).all(1)
                cause = rerun.cause
            elif may_widen:
                errors = self._errors[field]
                agree = errors <= 1
                shown = errors <= 1 + sensitivity(moves[field], errors[agree], moves[field][agree])
                cause = SENSITIVE
            else:
                continue
            for row in np.flatnonzero(is_open & shown).tolist():
                self._causes.setdefault(row, cause)
            is_open &= ~shown

    def findings(self) -> Findings:
        wrong, scoring = self._wrong, int(self._scoring.sum())
        excused = {row: cause for row, cause in self._causes.items() if not wrong[row]}
        findings = Findings()
        findings.count(len(excused), max(scoring, len(excused) + bool(excused)), "scoring anchors")
        faults = {
            field: f"{count} with another {describe(field.role)}"
            for field, is_open in self._open.items()
            if (count := int(is_open.sum()))
        }
        matched = [r for r in np.flatnonzero(self._scoring & ~wrong).tolist() if r not in excused]
        errors = self._errors_among(np.ones(len(wrong), bool))
        noun = f"anchors that score {self._terms.tolerance.floor:g} or more"
        figures = errors.lowest_iou, errors.score, lowest(self._reading.mask_ious)
        findings.detections.append(
            summarize(
                self._head.outputs,
                noun,
                (len(matched), scoring),
                figures,
                Counter(excused.values()),
                faults.values(),
            )
        )
        findings.outputs += (self._result(name, faults, excused) for name in self._head.outputs)
        off = set(np.flatnonzero(wrong).tolist())
        idle = set(np.flatnonzero(~self._scoring).tolist())
        pairs = {row: row for row in matched}
        findings.pairings.append(Pairing(self._ours, self._theirs, pairs, off, off, (idle, idle)))
        return findings

    def _result(self, name: str, faults: dict[Field, str], excused: dict[int, str]) -> OutputResult:
        fields = [field for field in self._head.fields if field.output == name]
        gaps = [
            distance(self._ours.columns(f), self._theirs.columns(f))[
                slice(None) if f.role in _SCORES else self._scoring | self._open[f]
            ].max(initial=0)
            for f in fields
        ]
        status: Status = "match"
        detail = ""
        if wrong := [field for field in fields if field in faults]:
            field = wrong[0]
            row = int(np.argmax(np.where(self._open[field], self._errors[field], 0)))
            ours, theirs = self._ours.columns(field)[row], self._theirs.columns(field)[row]
            column = int(np.argmax(distance(ours, theirs)))
            image, anchor = divmod(row, self._ours.capacity)
            status = "differs"
            detail = (
                f"{'; '.join(faults[field] for field in wrong)}; "
                f"in image {image}, anchor {anchor}, column {field.start + column} is "
                f"{theirs[column]:.6g}, not {ours[column]:.6g}"
            )
        elif any((self._errors[field][list(excused)] > 1).any() for field in fields):
            status, detail = "rounding", f"{len(excused)} anchors differ by rounding"
        elif not len(self._ours) or not (self._scoring.any() or self._agree_everywhere()):
            status, detail = "empty", "no anchor reaches --min-score, so no box was compared"
        elif all(np.isnan(self._ours.columns(field).astype(float)).all() for field in fields):
            status, detail = "empty", "it is all NaN on both sides"
        return OutputResult(name, status, largest(np.array(gaps)), detail)
