"""Judging a list of detections, whose rows may come in any order."""

from __future__ import annotations

from collections import Counter

import numpy as np

from trtsurgeon.compare.differences import Terms
from trtsurgeon.compare.drift import mean_changes
from trtsurgeon.compare.expected import Expected
from trtsurgeon.compare.legality import Rulings, rule_by_pool, rule_by_variants
from trtsurgeon.compare.padding import count_fault
from trtsurgeon.compare.pairing import PairedRows, as_arrays
from trtsurgeon.compare.results import (
    EXTRA,
    MISSING,
    Detections,
    Findings,
    OutputResult,
    Pairing,
    RowCounts,
    Status,
    largest,
    lowest,
    with_another,
)
from trtsurgeon.compare.strays import Errors
from trtsurgeon.compare.tables import Table, overlap, score_changes
from trtsurgeon.compare.tolerance import distance
from trtsurgeon.graph import Array

_MOST_NUMBERS_AT_ONCE = 1 << 20


def examine_rows(expected: Table, found: Table, terms: Terms, reference: Expected) -> Findings:
    rows, head = PairedRows(expected, found, terms), expected.head
    lost, new = _rulings(rows, reference)
    # A detection with other numbers is one stray, unless a close call has replaced it.
    moved, off, errors = {}, Counter[str](), {}
    blamed, relabelled = set[str](), []
    for pair, (row, other) in enumerate(rows.off.items()):
        needed = max(lost[row].excess, new[other].excess)
        if needed > 1:
            del lost[row], new[other]
            moved[row], errors[row] = other, min(needed, rows.off_reading.worst[pair])
            fields = [field for field, e in rows.off_reading.excess.items() if e[pair] > 1]
            off.update(with_another(field.role) for field in fields)
            blamed.update(field.output for field in fields)
            relabelled += [errors[row] for field in fields if field.role == "class"]
    missing, extra = (
        {r for r, ruling in side.items() if ruling.excess > 1} for side in (lost, new)
    )
    blamed.update(head.outputs if missing or extra else ())
    strays = +Counter({MISSING: len(missing), EXTRA: len(extra), **off})

    reading = rows.matches.reading
    matched = {r: o for r, o in rows.pairs.items() if r not in rows.faint[0]}
    matching = reading.worst[[row in matched for row in rows.pairs]]
    errors |= dict(zip(matched, matching, strict=True)) | {r: e for r, (e, _) in lost.items()}
    sides = [
        (np.array(list(side.values()), float), table.take(np.array(list(side), int)))
        for side, table in (
            (errors, rows.expected),
            ({r: e for r, (e, _) in new.items()}, rows.found),
        )
    ]
    detections = len(rows.expected) - len(rows.faint[0])
    legal = Counter(cause for excess, cause in (*lost.values(), *new.values()) if excess <= 1)
    shifts = {
        "masks pasted a pixel apart": reading.pasted_apart,
        "keypoints on an equal peak": reading.tied_points,
    }
    same, others = as_arrays(matched | moved)
    summary = Detections(
        tuple(head.outputs),
        "detections" if head.field("box") else "rows",
        detections,
        len(matched),
        lowest(overlap(rows.expected, same, rows.found, others)),
        largest(score_changes(rows.expected, same, rows.found, others)),
        lowest(reading.mask_ious),
        dict(legal + Counter(shifts)),
        dict(strays),
    )
    partners = list(rows.pairs.values())
    counts = RowCounts(
        reference=len(rows.expected),
        candidate=len(rows.found),
        matched=len(partners),
        explained=legal.total(),
        unexplained=len(missing) + len(extra) + 2 * len(moved),
        same_order=partners == sorted(partners),
    )
    outputs = [_result(rows, name, counts, summary, name in blamed) for name in head.outputs]
    is_broken = not rows.found.take(rows.extra).are_finite().all()
    if head.count is not None:
        fault = count_fault(found.tensors[head.count], rows.found)
        outputs.append(_count_result(head.count, rows, fault, bool(missing or extra)))
        is_broken |= fault is not None
    marked = missing | set(moved), extra | set(moved.values())
    paired, their_partners = as_arrays(matched | rows.off)
    return Findings(
        outputs,
        [summary],
        [Pairing(rows.expected, rows.found, rows.pairs, *marked, rows.faint)],
        [Errors.of(head.outputs, detections, matching, sides, terms.image_size, relabelled)],
        mean_changes(rows.expected, paired, rows.found, their_partners, terms.image_size),
        is_broken,
    )


def _rulings(rows: PairedRows, reference: Expected) -> Rulings:
    if not len(rows.lost) and not len(rows.extra):
        return {}, {}
    tolerance = rows.terms.tolerance
    if pool := reference.pool(rows.expected.head, tolerance):
        return rule_by_pool(rows, pool, reference.is_exact)
    return rule_by_variants(rows, reference.variants(tolerance))


def _result(
    rows: PairedRows, name: str, counts: RowCounts, summary: Detections, has_strays: bool
) -> OutputResult:
    status: Status = "match"
    detail = f"{counts.matched} rows" + ("" if counts.same_order else ", in another order")
    unpaired = len(rows.faint[0] - set(rows.pairs))
    if has_strays:
        status, detail = "differs", "; ".join([detail, *summary.describe_strays()])
    elif not summary.matched and (unpaired or not counts.matched) and not counts.unexplained:
        status, detail = "empty", "no detections to compare"
    elif counts.explained:
        status, detail = "rounding", f"{detail}; {counts.explained} more without a match"
    elif any(field.output == name for field in rows.matches.reading.shifted):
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
    expected, found = (s.head.matrix(name, s.tensors[name]) for s in (rows.expected, rows.found))
    own, others = as_arrays(rows.pairs)
    own, others = rows.expected.rows[own], rows.found.rows[others]
    batches = min(len(own) * expected.shape[1] // _MOST_NUMBERS_AT_ONCE + 1, max(len(own), 1))
    gaps = [
        (a != b).any(1) * 1.0 if a.dtype == np.bool_ else distance(a, b).max(1, initial=0)
        for part in np.array_split(np.arange(len(own)), batches)
        for a, b in [(expected[own[part]], found[others[part]])]
    ]
    return np.concatenate(gaps)
