"""Judging a list of detections, whose rows may come in any order."""

from __future__ import annotations

import numpy as np

from trtsurgeon.compare.differences import Pairs
from trtsurgeon.compare.expected import Expected
from trtsurgeon.compare.findings import Findings, Pairing
from trtsurgeon.compare.legality import rule
from trtsurgeon.compare.padding import count_fault
from trtsurgeon.compare.pairing import PairedRows
from trtsurgeon.compare.results import EXTRA, MISSING, OutputResult, RowCounts, Status, largest
from trtsurgeon.compare.tables import Table
from trtsurgeon.compare.tolerance import Tolerance, distance
from trtsurgeon.graph import Array

_MOST_NUMBERS_AT_ONCE = 1 << 20


def examine_rows(
    expected: Table, found: Table, tolerance: Tolerance, reference: Expected
) -> Findings:
    rows, head = PairedRows(expected, found, tolerance), expected.head
    (lost, new), off = rule(rows, reference), rows.off
    # A detection with other numbers is one stray, unless a close call has replaced it.
    for row, other, errors in zip(off.rows, off.others, off.excess, strict=True):
        if (needed := max(lost[row].excess, new[other].excess)) > 1:
            del lost[row], new[other]
            errors[errors > needed] = needed
    pairs = Pairs(*map(np.concatenate, zip(rows.matches, off, strict=True)))
    pairs = pairs.take(~np.isin(pairs.rows, list(lost)) & ~rows.faint[0][pairs.rows])
    noun = "detections" if head.field("box") else "rows"
    pairing = Pairing(rows.expected, rows.found, pairs, (lost, new), rows.faint, noun)
    has_strays = not {MISSING, EXTRA}.isdisjoint(pairing.detections.strays)
    outputs = [_result(name, rows, pairing, has_strays) for name in head.outputs]
    is_broken = not rows.found.take(rows.extra).are_finite().all()
    if head.count is not None:
        fault = count_fault(found.tensors[head.count], rows.found)
        outputs.append(_count_result(head.count, rows, fault, has_strays))
        is_broken |= fault is not None
    return Findings(outputs, is_broken, [pairing.errors()], [pairing])


def _result(name: str, rows: PairedRows, pairing: Pairing, has_strays: bool) -> OutputResult:
    explained = sum(ruling.excess <= 1 for side in pairing.alone for ruling in side.values())
    counts = RowCounts(
        reference=len(rows.expected),
        candidate=len(rows.found),
        matched=len(rows.matches.rows),
        explained=explained,
        unexplained=len(rows.lost) + len(rows.extra) - explained,
        same_order=bool((np.diff(rows.matches.others) > 0).all()),
    )
    status: Status = "match"
    detail = f"{counts.matched} rows" + ("" if counts.same_order else ", in another order")
    summary, is_own = pairing.detections, [f.output == name for f in rows.expected.head.fields]
    unpaired = counts.reference - counts.matched - len(rows.lost)
    if has_strays or (pairing.pairs.excess[:, is_own] > 1).any():
        status, detail = "differs", "; ".join([detail, *summary.describe_strays()])
    elif not summary.matched and (unpaired or not counts.matched) and not counts.unexplained:
        status, detail = "empty", "no detections to compare"
    elif explained:
        status, detail = "rounding", f"{detail}; {explained} more without a match"
    elif rows.matches.close_calls[:, is_own].any():
        status, detail = "rounding", f"{detail}; some masks or keypoints moved by rounding"
    elif unpaired:
        detail += f"; {unpaired} below --min-score agree in score only"
    return OutputResult(name, status, largest(_gaps(rows, name)), detail, counts)


def _count_result(name: str, rows: PairedRows, fault: str | None, has_strays: bool) -> OutputResult:
    """A count must count its own side's rows. Those are judged one by one."""
    expected, found = rows.expected.tensors[name], rows.found.tensors[name]
    error = largest(distance(expected, found))
    if fault:
        return OutputResult(name, "differs", error, fault)
    if error:
        detail = f"it is {found.tolist()}, not {expected.tolist()}"
        return OutputResult(name, "differs" if has_strays else "rounding", error, detail)
    if not expected.any():
        return OutputResult(name, "empty", detail="it is zero")
    return OutputResult(name, "match", 0.0)


def _gaps(rows: PairedRows, name: str) -> Array:
    """The largest in each pair. Masks as large as the image are taken a few at a time."""
    expected, found = rows.expected.matrices[name], rows.found.matrices[name]
    places, others = rows.expected.rows[rows.matches.rows], rows.found.rows[rows.matches.others]
    batches = min(len(places) * expected.shape[1] // _MOST_NUMBERS_AT_ONCE + 1, max(len(places), 1))
    gaps = [
        (a != b).any(1) * 1.0 if a.dtype == np.bool_ else distance(a, b).max(1, initial=0)
        for part in np.array_split(np.arange(len(places)), batches)
        for a, b in [(expected[places[part]], found[others[part]])]
    ]
    return np.concatenate(gaps)
