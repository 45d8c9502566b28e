"""Judging a raw head: by its scores everywhere, and by the rest where it would detect."""

from __future__ import annotations

import numpy as np

from trtsurgeon.compare.differences import RowDifferences
from trtsurgeon.compare.expected import Expected
from trtsurgeon.compare.findings import Findings, Pairing, Ruling
from trtsurgeon.compare.legality import TIED
from trtsurgeon.compare.results import OutputResult, Status, largest
from trtsurgeon.compare.strays import NEAR, Errors
from trtsurgeon.compare.tables import Table
from trtsurgeon.compare.tolerance import Tolerance, distance, excess
from trtsurgeon.graph import Array

_SCORES = ("score", "objectness")
# In tolerances of a score. In FP16 they are twice the error of a Sigmoid from a fast tanh, and a
# half of the score, or 0.4 in its logit.
_FAINT_ERROR, _FAINT_RATIO = 1 / 40, 25


def examine_anchors(
    expected: Table, found: Table, tolerance: Tolerance, reference: Expected
) -> Findings:
    head, anchors = expected.head, np.arange(len(expected))
    is_faint, is_tied = np.zeros((2, len(anchors)), bool)
    wanted, got = expected.confidence, found.confidence
    if wanted is not None and got is not None and not (wanted < 0).any():
        is_faint = np.maximum(wanted, got) < tolerance.floor
    pairs = RowDifferences(expected, found, tolerance).of(anchors, anchors, anchors[~is_faint])
    is_broken = False
    for field, errors in zip(head.fields, pairs.excess.T, strict=True):
        if field.role not in _SCORES:
            errors[is_faint] = 0
        is_lost = (np.isfinite(expected.columns(field)) & ~np.isfinite(found.columns(field))).any(1)
        errors[is_lost] = np.inf
        is_broken |= bool(is_lost.any())
        if field.role in ("class", "index") and errors.any():
            for outputs in reference.variants(tolerance):
                variant = Table.of(head, {**expected.tensors, **outputs})
                flips = (variant.columns(field) == found.columns(field)).all(1) & (errors > 1)
                errors[flips], is_tied = 0, is_tied | flips
    is_tied &= pairs.worst <= 1
    ties = dict.fromkeys(anchors[is_tied].tolist(), Ruling(0, TIED))
    noun = f"anchors that score {tolerance.floor:g} or more"
    pairing = Pairing(expected, found, pairs.take(~is_tied), (ties, {}), (is_faint,) * 2, noun)
    results = [_result(name, pairing, pairs.excess) for name in head.outputs]
    findings = Findings(results, is_broken, [pairing.errors()], [pairing])
    scores = head.field("score")
    if scores and scores.width > 1 and len(expected):
        shape = len(expected.lengths()), expected.capacity, -1
        sides = (side.class_scores for side in (expected, found))
        wanted, got = (each.reshape(shape).max(1) for each in sides if each is not None)
        is_absent = np.fmax(wanted, got) < tolerance.floor  # the others were judged by anchor
        wanted = np.where(is_absent, wanted, -np.inf)
        add_class_scores(findings, scores.output, (wanted, got), tolerance, reference)
    return findings


def add_class_scores(
    findings: Findings,
    output: str,
    best: tuple[Array, Array],
    tolerance: Tolerance,
    reference: Expected,
) -> None:
    """A class that the inputs lack shows a fault only in the ratio of its `best` scores.

    They are [images, classes] on each side. Those of the reference below 0 are left out.
    """
    # Faint queries come and go with rounding, and 8 bits hold too little of a faint score.
    if tolerance.is_given or reference.has_early_choices or tolerance.precision == "int8":
        return
    wanted, got = best
    allowed = tolerance.score * (_FAINT_ERROR + _FAINT_RATIO * np.fmin(wanted, got))
    errors = np.where(wanted >= 0, excess(distance(wanted, got), allowed), 0)
    groups = [(f"class {n}", each[each > NEAR]) for n, each in enumerate(errors.T)]
    groups.append(("", errors[errors > NEAR]))
    findings.errors += [Errors((output, ""), errors.size, errors[errors <= 1], groups)]
    if errors.max() > 1:
        at = np.unravel_index(errors.argmax(), errors.shape)
        why = f"the best score of class {at[1]} is {got[at]:.3g}, not {wanted[at]:.3g}"
        findings.outputs = [o.failing(why) if o.name == output else o for o in findings.outputs]


def _result(name: str, pairing: Pairing, excess: Array) -> OutputResult:
    expected, found, is_scoring = pairing.expected, pairing.found, ~pairing.faint[0]
    columns = zip(expected.head.fields, excess.T, strict=True)
    errors = {field: each for field, each in columns if field.output == name}
    gaps = [
        distance(expected.columns(field), found.columns(field))[
            slice(None) if field.role in _SCORES else is_scoring | (each > 1)
        ].max(initial=0)
        for field, each in errors.items()
    ]
    status: Status = "match"
    detail = ""
    if field := next((field for field, each in errors.items() if (each > 1).any()), None):
        row = int(np.argmax(errors[field]))
        wanted, got = expected.cell(field, row), found.cell(field, row)
        column = int(np.argmax(distance(wanted, got)))
        image, anchor = divmod(row, expected.capacity)
        status, counts = "differs", "; ".join(pairing.detections.describe_strays())
        detail = (
            f"{counts}; in image {image}, anchor {anchor}, column {field.start + column} is "
            f"{got[column]:.6g}, not {wanted[column]:.6g}"
        )
    elif not is_scoring.any():
        status, detail = "empty", "no anchor reaches --min-score, so no box was compared"
    elif np.isnan(expected.tensors[name].astype(float)).all():
        status, detail = "empty", "it is all NaN on both sides"
    return OutputResult(name, status, largest(np.array(gaps)), detail)
