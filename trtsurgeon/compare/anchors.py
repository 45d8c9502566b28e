"""Judging a raw head: by its scores everywhere, and by the rest where it would detect."""

from __future__ import annotations

from collections import Counter

import numpy as np

from trtsurgeon.compare.differences import RowDifferences, Terms
from trtsurgeon.compare.drift import mean_changes
from trtsurgeon.compare.expected import Expected
from trtsurgeon.compare.legality import TIED
from trtsurgeon.compare.results import (
    Detections,
    Findings,
    OutputResult,
    Pairing,
    Status,
    largest,
    lowest,
    with_another,
)
from trtsurgeon.compare.strays import Errors
from trtsurgeon.compare.tables import Table, overlap, score_changes
from trtsurgeon.compare.tolerance import distance
from trtsurgeon.graph import Array
from trtsurgeon.heads import Field

_SCORES = ("score", "objectness")


def examine_anchors(expected: Table, found: Table, terms: Terms, reference: Expected) -> Findings:
    head, floor = expected.head, terms.tolerance.floor
    is_scoring = np.ones(len(expected), bool)
    own, other = expected.confidence, found.confidence
    if own is not None and other is not None and not (own < 0).any():
        is_scoring = ~(np.maximum(own, other) < floor)
    everywhere, scoring = np.arange(len(expected)), np.flatnonzero(is_scoring)
    differences = RowDifferences(expected, found, terms)
    reading = differences.read(scoring, scoring)
    errors = {field: np.zeros(len(expected)) for field in head.fields}
    is_broken, is_tied = False, np.zeros(len(expected), bool)
    for field, each in errors.items():
        each[scoring] = reading.excess[field]
        is_lost = (np.isfinite(expected.columns(field)) & ~np.isfinite(found.columns(field))).any(1)
        each[is_lost] = np.inf
        is_broken |= bool(is_lost.any())
        if field.role in ("class", "index") and each.any():
            for outputs in reference.variants(terms.tolerance):
                variant = Table.of(head, {**expected.tensors, **outputs})
                flips = (variant.columns(field) == found.columns(field)).all(1) & (each > 1)
                each[flips], is_tied = 0, is_tied | flips
    for key in (key for key in differences.keys if key.field.role in _SCORES):
        worst = key.excess(everywhere, everywhere).max(1, initial=0)
        errors[key.field] = np.maximum(errors[key.field], worst)

    worst = np.max(list(errors.values()), 0)
    matched = np.flatnonzero(is_scoring & (worst <= 1) & ~is_tied)
    strays = Counter[str]()
    for field, each in errors.items():
        strays[with_another(field.role)] += int((each > 1).sum())
    summary = Detections(
        tuple(head.outputs),
        f"anchors that score {floor:g} or more",
        len(scoring),
        len(matched),
        lowest(overlap(expected, scoring, found, scoring)),
        largest(score_changes(expected, everywhere, found, everywhere)),
        lowest(reading.mask_ious),
        dict(+Counter({TIED: int(is_tied.sum())})),
        dict(+strays),
    )
    off, idle = (set(np.flatnonzero(each).tolist()) for each in (worst > 1, ~is_scoring))
    pairs = {row: row for row in matched.tolist()}
    return Findings(
        [_result(name, expected, found, errors, is_scoring) for name in head.outputs],
        [summary],
        [Pairing(expected, found, pairs, off, off, (idle, idle))],
        [
            Errors.of(
                head.outputs, len(scoring), worst[matched], [(worst, expected)], terms.image_size
            )
        ],
        mean_changes(expected, scoring, found, scoring, terms.image_size),
        is_broken,
    )


def _result(
    name: str, expected: Table, found: Table, errors: dict[Field, Array], is_scoring: Array
) -> OutputResult:
    fields = [field for field in errors if field.output == name]
    gaps = [
        distance(expected.columns(field), found.columns(field))[
            slice(None) if field.role in _SCORES else is_scoring | (errors[field] > 1)
        ].max(initial=0)
        for field in fields
    ]
    status: Status = "match"
    detail = ""
    if wrong := [field for field in fields if (errors[field] > 1).any()]:
        field, row = wrong[0], int(np.argmax(errors[wrong[0]]))
        own, other = expected.columns(field)[row], found.columns(field)[row]
        column = int(np.argmax(distance(own, other)))
        image, anchor = divmod(row, expected.capacity)
        counts = "; ".join(f"{(errors[f] > 1).sum()} {with_another(f.role)}" for f in wrong)
        status = "differs"
        detail = (
            f"{counts}; in image {image}, anchor {anchor}, column {field.start + column} is "
            f"{other[column]:.6g}, not {own[column]:.6g}"
        )
    elif not is_scoring.any():
        status, detail = "empty", "no anchor reaches --min-score, so no box was compared"
    elif all(np.isnan(expected.columns(field).astype(float)).all() for field in fields):
        status, detail = "empty", "it is all NaN on both sides"
    return OutputResult(name, status, largest(np.array(gaps)), detail)
