"""Judging a list of detections, whose rows may come in any order."""

from __future__ import annotations

from collections import Counter
from collections.abc import Mapping

import numpy as np

from trtsurgeon.compare.evidence import SENSITIVE, Errors, Rerun
from trtsurgeon.compare.excuses import Excuses
from trtsurgeon.compare.gauge import Terms
from trtsurgeon.compare.padding import count_fault
from trtsurgeon.compare.paired_rows import PairedRows
from trtsurgeon.compare.pairing import as_arrays
from trtsurgeon.compare.rare_flips import FlipSearch
from trtsurgeon.compare.results import (
    Findings,
    OutputResult,
    Pairing,
    RowCounts,
    Status,
    are_too_many,
    largest,
    lowest,
    summarize,
)
from trtsurgeon.compare.tolerance import distance
from trtsurgeon.graph import Array
from trtsurgeon.heads import Head

_MOST_NUMBERS_AT_ONCE = 1 << 20


class RowsInquiry:
    def __init__(
        self, head: Head, expected: Mapping[str, Array], found: Mapping[str, Array], terms: Terms
    ) -> None:
        self._rows, self._found = PairedRows(head, expected, found, terms), found
        self._excuses = Excuses(self._rows)
        self._search: FlipSearch | None = None

    @property
    def errors(self) -> Errors:
        return self._rows.errors

    @property
    def doubts(self) -> int:
        lost, extra = self._excuses.unexplained()
        return len(lost) + len(extra)

    @property
    def settled_masks(self) -> list[str]:
        """Outputs that cost most of a rerun, while only the other fields are in doubt."""
        errors = self._rows.off_reading.excess
        masks = [field for field in errors if field.role == "mask" and len(errors) > 1]
        names = [field.output for field in self._rows.head.fields]
        return [
            field.output
            for field in masks
            if names.count(field.output) == 1 and (errors[field] <= 1).all()
        ]

    def consider(self, rerun: Rerun) -> None:
        self._excuses.consider(rerun)

    def start_search(self) -> FlipSearch | None:
        """Unless the verdict is settled without one."""
        if self._excuses.may_miss_a_flip() and not self._excuses.why_unsettled():
            self._search = FlipSearch(self._rows, *self._excuses.unexplained())
        return self._search

    def findings(self) -> Findings:
        excuses, (lost, extra) = self._excuses.granted(), self._excuses.unexplained()
        detections = self._rows.detections
        findings = Findings()
        findings.count(max(map(len, excuses)), detections, "detections")
        reading, points = self._rows.matches.reading, self._rows.head.field("peak")
        if points and are_too_many(reading.tied_points // 2, points.width * len(self._rows.pairs)):
            findings.doubts.append(f"{reading.tied_points} keypoints moved to an equal peak")
        if why := (self._search or self._excuses).why_unsettled():
            findings.is_unsettled = True
            findings.doubts.append(why)
        faults, blamed = self._faults(lost, extra)
        causes = Counter([*excuses[0].values(), *excuses[1].values()])
        causes += {"masks pasted a pixel apart": reading.pasted_apart}
        causes += {"keypoints on an equal peak": reading.tied_points}
        # A row that another has replaced says nothing of how far rows move.
        same = {
            r: o for r, o in self._rows.off.items() if excuses[0].get(r, SENSITIVE) == SENSITIVE
        }
        errors = self._rows.errors_among(self._rows.pairs | same)
        matched = len(set(self._rows.pairs) - self._rows.faint[0])
        figures = errors.lowest_iou, errors.score, lowest(reading.mask_ious)
        noun = "detections" if self._rows.head.field("box") else "rows"
        findings.detections.append(
            summarize(self._rows.head.outputs, noun, (matched, detections), figures, causes, faults)
        )
        partners = list(self._rows.pairs.values())
        counts = RowCounts(
            reference=len(self._rows.ours),
            candidate=len(self._rows.theirs),
            matched=len(partners),
            explained=sum(map(len, excuses)),
            unexplained=len(lost) + len(extra),
            same_order=partners == sorted(partners),
        )
        for name in self._rows.head.outputs:
            is_wrong = name in blamed and not findings.is_unsettled
            findings.outputs.append(self._result(name, counts, faults, is_wrong))
        findings.outputs += self._count_result(bool(lost or extra) and not findings.is_unsettled)
        findings.pairings.append(
            Pairing(
                self._rows.ours, self._rows.theirs, self._rows.pairs, lost, extra, self._rows.faint
            )
        )
        return findings

    def _faults(self, lost: set[int], extra: set[int]) -> tuple[list[str], set[str]]:
        """In words, and the outputs that have them."""
        is_open = [row in lost and other in extra for row, other in self._rows.off.items()]
        off = {
            field: count
            for field, errors in self._rows.off_reading.excess.items()
            if (count := int((errors[is_open] > 1).sum()))
        }
        missing, surplus = len(lost) - sum(is_open), len(extra) - sum(is_open)
        words = [f"{missing} missing, {surplus} extra"] if missing or surplus else []
        words += (f"{count} with another {describe(field.role)}" for field, count in off.items())
        is_all = missing or surplus or (lost and not off)
        return words, set(self._rows.head.outputs) if is_all else {field.output for field in off}

    def _result(
        self, name: str, rows: RowCounts, faults: list[str], is_wrong: bool
    ) -> OutputResult:
        ours, theirs = (
            self._rows.head.matrix(name, s.tensors[name])
            for s in (self._rows.ours, self._rows.theirs)
        )
        rows_paired, others = as_arrays(self._rows.pairs)
        errors = _gaps(
            ours, self._rows.ours.rows[rows_paired], theirs, self._rows.theirs.rows[others]
        )
        status: Status = "match"
        detail = f"{rows.matched} rows" + ("" if rows.same_order else ", in another order")
        unpaired = len(self._rows.faint[0] - set(self._rows.pairs))
        is_void = not set(self._rows.pairs) - self._rows.faint[0] and (unpaired or not rows.matched)
        if is_wrong:
            status, detail = "differs", "; ".join([detail, *faults])
        elif rows.explained or rows.unexplained:
            status = "rounding" if rows.explained or not faults else "match"
            detail += f"; {rows.explained + rows.unexplained} more without a match"
        elif is_void:
            status, detail = "empty", "no detections to compare"
        elif any(field.output == name for field in self._rows.matches.reading.shifted):
            status, detail = "rounding", f"{detail}; some masks or keypoints moved by rounding"
        elif unpaired:
            detail += f"; {unpaired} below --min-score agree in score only"
        return OutputResult(name, status, largest(errors), detail, rows)

    def _count_result(self, are_rows_wrong: bool) -> list[OutputResult]:
        """A count must count its own side's rows. Those are judged one by one."""
        name = self._rows.head.count
        if name is None:
            return []
        expected, found = self._rows.ours.tensors[name], self._found[name]
        error = largest(distance(expected, found))
        if fault := count_fault(found, self._rows.theirs):
            return [OutputResult(name, "differs", error, fault)]
        if error:
            detail = f"it is {found.tolist()}, not {expected.tolist()}"
            return [OutputResult(name, "differs" if are_rows_wrong else "rounding", error, detail)]
        if not expected.any():
            return [OutputResult(name, "empty", detail="it is zero")]
        return [OutputResult(name, "match", 0.0)]


def describe(role: str) -> str:
    return {"unknown": "value", "coefficient": "mask", "peak": "keypoint score"}.get(role, role)


def _gaps(ours: Array, rows: Array, theirs: Array, others: Array) -> Array:
    """The largest in each pair. Masks as large as the image are taken a few at a time."""
    batches = min(len(rows) * ours.shape[1] // _MOST_NUMBERS_AT_ONCE + 1, max(len(rows), 1))
    gaps = [
        np.zeros(len(a)) if np.array_equal(a, b) else distance(a, b).max(1, initial=0)
        for part in np.array_split(np.arange(len(rows)), batches)
        for a, b in [(ours[rows[part]], theirs[others[part]])]
    ]
    return np.concatenate(gaps)
