"""Judging a list of detections, whose rows may come in any order."""

from __future__ import annotations

from collections import Counter
from collections.abc import Mapping
from functools import cached_property

import numpy as np

from trtsurgeon.graph import Array
from trtsurgeon.heads import Head
from trtsurgeon.verify.evidence import SENSITIVE, Errors, Rerun, sensitivity
from trtsurgeon.verify.gauge import Gauge, Reading, Terms
from trtsurgeon.verify.padding import Padding, count_fault, rows_by_image
from trtsurgeon.verify.pairing import SAME_BOX, SAME_OBJECT, as_arrays, match_rows, rest, rivals
from trtsurgeon.verify.results import (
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
from trtsurgeon.verify.tables import Table
from trtsurgeon.verify.tolerance import distance

_FOLLOWS = "at the last place, after those"
_MOST_NUMBERS_AT_ONCE = 1 << 20
_FURTHEST_AFTER_NMS = 2  # tolerances


class RowsInquiry:
    """One head's rows, paired, and the causes found so far for the rest.

    A row on one side only is excused if a rerun of the reference differs in that very row, and
    in what took its place.
    """

    def __init__(
        self, head: Head, expected: Mapping[str, Array], found: Mapping[str, Array], terms: Terms
    ) -> None:
        self._head, self._terms, self._found = head, terms, found
        self._padding = Padding(Table.of(head, expected))
        self._ours, self._theirs = (
            self._padding.real_rows(Table.of(head, side)) for side in (expected, found)
        )
        self._gauge = Gauge(self._ours, self._theirs, terms)
        self._matches = match_rows(self._gauge)
        self._pairs = self._matches.pairs
        self._faint = self._faint_rows()
        self._lost = rest(len(self._ours), self._pairs, self._faint[0])
        self._extra = rest(len(self._theirs), self._pairs.values(), self._faint[1])
        self._causes: tuple[dict[int, str], dict[int, str]] = {}, {}  # of the lost and the extra
        self._images = (
            int(max(side.images.max(initial=0) for side in (self._ours, self._theirs))) + 1
        )
        self._surplus = self._counts(self._theirs) - self._counts(self._ours)
        # Where the candidate has fewer rows or more, some rerun must have that too.
        self._is_shown = self._surplus == 0
        self._is_full = np.ones(self._images, bool)
        self._shaken: list[int] = []  # how many rows each run with noise has changed
        self._best_flip = -np.inf  # the highest score among those, in a model of two stages
        # The same detection with other numbers, which is both lost and extra.
        near = rivals(self._ours, self._lost, self._theirs, self._extra)
        back = rivals(self._theirs, self._extra, self._ours, self._lost)
        self._off = {row: other for row, other in near.items() if back.get(other) == row}
        taken = set(self._matches.off.values())
        self._off = {r: o for r, o in self._off.items() if o not in taken} | {
            row: other for row, other in self._matches.off.items() if row not in self._faint[0]
        }
        self._off_reading = self._gauge.read(*as_arrays(self._off))

    def _counts(self, table: Table) -> Array:
        return rows_by_image(table, self._images)[: self._images]

    def _faint_rows(self) -> tuple[set[int], set[int]]:
        """A TopK fills its rows with background, which is judged by its scores alone."""
        sides, tolerance = (self._ours, self._theirs), self._terms.tolerance
        ours, theirs = (side.confidence for side in sides)
        is_filled = self._head.selection == "topk" and self._head.field("box") is not None
        if not is_filled or ours is None or theirs is None or not ((ours >= 0) & (ours <= 1)).all():
            return set(), set()
        if not np.array_equal(self._ours.images, self._theirs.images):
            return set(), set()
        ours, theirs = (s[np.lexsort((s, self._ours.images))] for s in (ours, theirs))
        is_off = distance(ours, theirs) > tolerance.for_scores(ours)
        if (is_off & (np.fmin(ours, theirs) < tolerance.floor)).any():
            return set(), set()

        def faint(side: Table) -> set[int]:
            is_finite = [np.isfinite(side.columns(field)).all(1) for field in self._head.fields]
            assert side.confidence is not None
            return set(
                np.flatnonzero((side.confidence < tolerance.floor) & np.all(is_finite, 0)).tolist()
            )

        return faint(self._ours), faint(self._theirs)

    @cached_property
    def errors(self) -> Errors:
        return self._errors_among(self._pairs)

    def _errors_among(self, pairs: dict[int, int]) -> Errors:
        rows, others = as_arrays({r: o for r, o in pairs.items() if r not in self._faint[0]})
        return Errors.between(self._ours, rows, self._theirs, others)

    @property
    def doubts(self) -> int:
        lost, extra = self._unexplained()
        return len(lost) + len(extra)

    def consider(self, rerun: Rerun) -> None:
        ours, theirs = (side.within(rerun.outputs) for side in (self._ours, self._theirs))
        if not ours.head.fields:
            return
        other = self._padding.real_rows(Table.of(ours.head, {**ours.tensors, **rerun.outputs}))
        gauge = Gauge(ours, other, self._terms)
        matches = match_rows(gauge)
        kept = matches.pairs
        gone, new = rest(len(ours), kept, self._faint[0]), rest(len(other), kept.values())
        if rerun.is_noisy:
            if self._terms.tolerance.is_given and 10 * len(gone) > len(ours):
                return  # its noise is beyond what the user allows
            self._shaken.append(len(gone))
            if rerun.has_early_choices and ours.confidence is not None:
                self._best_flip = ours.confidence[gone].max(initial=self._best_flip)
        surplus = self._counts(other) - self._counts(ours)
        self._is_shown |= np.sign(surplus) == np.sign(self._surplus)
        self._is_full &= surplus == 0
        twins = match_rows(Gauge(other.take(new), theirs.take(self._extra), self._terms)).pairs
        twin_of = {int(self._extra[row]): int(new[twin]) for twin, row in twins.items()}
        shared, lost = set(twin_of.values()), set(self._lost.tolist())

        wanted = np.intersect1d(gone, self._lost)
        # Without an NMS, no row takes the place of another that it only overlaps.
        least_iou = SAME_OBJECT if self._head.selection == "nms" else SAME_BOX
        heirs = rivals(ours, wanted, other, new, least_iou)
        for row in wanted.tolist():
            if row not in heirs or heirs[row] in shared:
                self._causes[0].setdefault(row, rerun.cause)
        ousted = rivals(other, np.array(sorted(shared), int), ours, gone, least_iou)
        for row, twin in twin_of.items():
            if twin not in ousted or ousted[twin] in lost:
                self._causes[1].setdefault(row, rerun.cause)
        if rerun.is_noisy and not self._terms.tolerance.is_given:
            self._excuse_sensitive(gauge, heirs | kept, matches.reading)

    def _excuse_sensitive(self, gauge: Gauge, partners: dict[int, int], usual: Reading) -> None:
        """Rows that are beyond the tolerance by no more than the noise moves them."""
        # After an NMS, what looks like a long move may be another box that won.
        most = _FURTHEST_AFTER_NMS if self._head.selection == "nms" else np.finfo(float).max
        rows, others = as_arrays(self._off)
        is_near = np.isin(rows, list(partners)) & (self._off_reading.worst <= most)
        near = np.flatnonzero(is_near)
        moves = gauge.read(*as_arrays({row: partners[row] for row in rows[near].tolist()})).excess
        own = self._matches.reading.excess
        within = [
            errors[near] <= 1 + sensitivity(moves[field], own[field], usual.excess[field])
            for field, errors in self._off_reading.excess.items()
        ]
        shown = near[np.all(within, 0)]
        for row, other in zip(rows[shown].tolist(), others[shown].tolist(), strict=True):
            if row not in self._causes[0] or other not in self._causes[1]:
                self._causes[0][row] = self._causes[1][other] = SENSITIVE

    def _excuses(self) -> tuple[dict[int, str], dict[int, str]]:
        sides = self._ours, self._theirs
        excuses = dict(self._causes[0]), dict(self._causes[1])
        for image in range(self._images):
            own = [
                [r for r in e if s.images[r] == image] for e, s in zip(excuses, sides, strict=True)
            ]
            longer = int(len(own[1]) > len(own[0]))
            spare = len(own[longer]) - len(own[1 - longer])
            if spare and not self._is_shown[image] and longer == (self._surplus[image] > 0):
                for row in own[longer][-min(spare, abs(self._surplus[image])) :]:
                    del excuses[longer][row]
            elif spare and self._is_full[image] and not self._surplus[image]:
                for row in self._beyond_the_last(1 - longer, image, excuses[1 - longer])[:spare]:
                    excuses[1 - longer][row] = _FOLLOWS
        return excuses

    def _beyond_the_last(self, side: int, image: int, excused: Mapping[int, str]) -> list[int]:
        """In two full lists, the rows that fill places which excused rows have left."""
        own, other = (self._ours, self._theirs)[:: -1 if side else 1]
        if own.confidence is None or other.confidence is None:
            return []
        last = other.confidence[other.images == image].min(initial=np.inf)
        moved = set(self._off.values() if side else self._off)
        return [
            row
            for row in (self._lost, self._extra)[side].tolist()
            if own.images[row] == image
            and own.confidence[row] <= last + (self.errors.score or 0)
            and row not in excused
            and row not in moved
        ]

    def _unexplained(self) -> tuple[set[int], set[int]]:
        lost, extra = self._excuses()
        return set(self._lost.tolist()) - set(lost), set(self._extra.tolist()) - set(extra)

    def findings(self) -> Findings:
        excuses, (lost, extra) = self._excuses(), self._unexplained()
        detections = len(self._ours) - len(self._faint[0])
        findings = Findings()
        findings.count(max(map(len, excuses)), detections, "detections")
        reading, points = self._matches.reading, self._head.field("peak")
        if points and are_too_many(reading.tied_points // 2, points.width * len(self._pairs)):
            findings.doubts.append(f"{reading.tied_points} keypoints moved to an equal peak")
        if (lost or extra) and self._is_unsettled(lost, extra, excuses, detections):
            findings.is_unsettled = True
            findings.doubts.append(
                f"{len(lost) + len(extra)} rows differ for no cause that could be shown, "
                f"while noise as small as rounding changes {max(self._shaken)} in the reference"
            )
        faults, blamed = self._faults(lost, extra)
        causes = Counter([*excuses[0].values(), *excuses[1].values()])
        causes += {"masks pasted a pixel apart": reading.pasted_apart}
        causes += {"keypoints on an equal peak": reading.tied_points}
        # A row that another has replaced says nothing of how far rows move.
        same = {r: o for r, o in self._off.items() if excuses[0].get(r, SENSITIVE) == SENSITIVE}
        errors, matched = (
            self._errors_among(self._pairs | same),
            len(set(self._pairs) - self._faint[0]),
        )
        figures = errors.lowest_iou, errors.score, lowest(reading.mask_ious)
        noun = "detections" if self._head.field("box") else "rows"
        findings.detections.append(
            summarize(self._head.outputs, noun, (matched, detections), figures, causes, faults)
        )
        partners = list(self._pairs.values())
        counts = RowCounts(
            reference=len(self._ours),
            candidate=len(self._theirs),
            matched=len(partners),
            explained=sum(map(len, excuses)),
            unexplained=len(lost) + len(extra),
            same_order=partners == sorted(partners),
        )
        for name in self._head.outputs:
            is_wrong = name in blamed and not findings.is_unsettled
            findings.outputs.append(self._result(name, counts, faults, is_wrong))
        findings.outputs += self._count_result()
        findings.pairings.append(
            Pairing(self._ours, self._theirs, self._pairs, lost, extra, self._faint)
        )
        return findings

    def _is_unsettled(
        self,
        lost: set[int],
        extra: set[int],
        excuses: tuple[dict[int, str], dict[int, str]],
        detections: int,
    ) -> bool:
        """A few reruns cannot show every flip of a network that rounding shakes."""
        left, shown = max(len(lost), len(extra)), max(map(len, excuses))
        numbers = (self._theirs.columns(f)[sorted(extra)] for f in self._head.fields)
        is_finite = all(np.isfinite(part).all() for part in numbers)
        # A candidate that is exact in the rows that match has no rounding to blame.
        if not is_finite or not self._is_shown.all() or self.errors.score == 0:
            return False
        if left > max(self._shaken, default=0):
            return False
        is_unstable = are_too_many(min(self._shaken), detections)
        sides = (self._ours.confidence, lost), (self._theirs.confidence, extra)
        is_low = all(
            s is not None and (s[list(rows)] <= self._best_flip).all() for s, rows in sides
        )
        return is_unstable or (is_low and left <= shown)

    def _faults(self, lost: set[int], extra: set[int]) -> tuple[list[str], set[str]]:
        """In words, and the outputs that have them."""
        is_open = [row in lost and other in extra for row, other in self._off.items()]
        off = {
            field: count
            for field, errors in self._off_reading.excess.items()
            if (count := int((errors[is_open] > 1).sum()))
        }
        missing, surplus = len(lost) - sum(is_open), len(extra) - sum(is_open)
        words = [f"{missing} missing, {surplus} extra"] if missing or surplus else []
        words += (f"{count} with another {describe(field.role)}" for field, count in off.items())
        is_all = missing or surplus or (lost and not off)
        return words, set(self._head.outputs) if is_all else {field.output for field in off}

    def _result(
        self, name: str, rows: RowCounts, faults: list[str], is_wrong: bool
    ) -> OutputResult:
        ours, theirs = (
            self._head.matrix(name, s.tensors[name]) for s in (self._ours, self._theirs)
        )
        rows_paired, others = as_arrays(self._pairs)
        errors = _gaps(ours, self._ours.rows[rows_paired], theirs, self._theirs.rows[others])
        status: Status = "match"
        detail = f"{rows.matched} rows" + ("" if rows.same_order else ", in another order")
        unpaired = len(self._faint[0] - set(self._pairs))
        is_void = not set(self._pairs) - self._faint[0] and (unpaired or not rows.matched)
        if is_wrong:
            status, detail = "differs", "; ".join([detail, *faults])
        elif rows.explained or rows.unexplained:
            status = "rounding" if rows.explained or not faults else "match"
            detail += f"; {rows.explained + rows.unexplained} more without a match"
        elif is_void:
            status, detail = "empty", "no detections to compare"
        elif any(field.output == name for field in self._matches.reading.shifted):
            status, detail = "rounding", f"{detail}; some shifted"
        elif unpaired:
            detail += f"; {unpaired} faint ones agree in score only"
        return OutputResult(name, status, largest(errors), detail, rows)

    def _count_result(self) -> list[OutputResult]:
        """A count must count its own side's rows. Those are judged one by one."""
        name = self._head.count
        if name is None or count_fault(self._ours.tensors[name], self._ours):
            return []
        expected, found = self._ours.tensors[name], self._found[name]
        error = largest(distance(expected, found))
        detail = f"it is {found.tolist()}, not {expected.tolist()}"
        if fault := count_fault(found, self._theirs):
            return [OutputResult(name, "differs", error, fault)]
        if error:
            return [
                OutputResult(
                    name,
                    "differs" if self.doubts and not self._is_shown.all() else "rounding",
                    error,
                    detail,
                )
            ]
        return (
            [OutputResult(name, "match", 0.0)]
            if expected.any()
            else [OutputResult(name, "empty", detail="it is zero")]
        )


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
