"""Whether missing and extra detections are a valid outcome of the reference's NMS.

They are if some head within tolerance of the reference's gives them. A new row must be one that the
selection chose among. A lost row must be near the threshold, be covered by a kept row that could
outrank it, or fall past the limit. Each row gets the multiple of the tolerance that this takes.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence

import numpy as np

from trtsurgeon.compare.differences import RowDifferences
from trtsurgeon.compare.expected import Expected, Pool
from trtsurgeon.compare.findings import Ruling, Rulings
from trtsurgeon.compare.padding import real_rows
from trtsurgeon.compare.pairing import PairedRows, matches, nearest_rows, pair_rows
from trtsurgeon.compare.tables import Table, overlap
from trtsurgeon.compare.tolerance import excess
from trtsurgeon.graph import Array

AT_THRESHOLD = "at the threshold"
AT_IOU_THRESHOLD = "at the IoU threshold"
TIED = "in a near tie"
AT_LIMIT = "at the last place"
CLOSE_CALL = "in a close call"
FAR = 4.0  # tolerances; a row that is further from every row of the pool is none of them
_MOST_TRIED = 4  # rows of the pool, for each new row


def rule(rows: PairedRows, reference: Expected) -> Rulings:
    if not len(rows.lost) and not len(rows.extra):
        return {}, {}
    tolerance, scores = rows.tolerance, rows.expected.confidence
    margin = float(tolerance.for_scores(np.append([] if scores is None else scores, 0)).max())
    pool = reference.pool(rows.expected.head, margin)
    if pool is None:
        return _rule_by_variants(rows, reference.variants(tolerance))
    iou_margin = 0 if tolerance.atol == 0 else max(tolerance.box, pool.least_iou_margin)
    outcome = _Outcome(rows, pool, *((0, 0) if reference.is_exact else (margin, iou_margin)))
    lost = {row: outcome.of_lost(row) for row in rows.lost.tolist()}
    return lost, {row: outcome.of_extra(row) for row in rows.extra.tolist()}


def _twins(rows: PairedRows, pool: Pool, taken: Array) -> dict[int, tuple[int, float]]:
    """For new rows, the nearest row of the pool that the reference did not keep, and the error."""
    listed, off = pool.rows.head.outputs, rows.off
    is_known = [bool(pool.with_masks) or f.output in listed for f in rows.expected.head.fields]
    # What the pool lacks may be the very thing that is off.
    extra = np.setdiff1d(rows.extra, off.others[(off.excess[:, is_known] <= 1).all(1)])
    free, found = np.setdiff1d(np.arange(len(pool.rows)), taken), rows.found.take(extra)
    differences = RowDifferences(pool.rows.take(free), found.within(listed), rows.tolerance)
    near, others = nearest_rows(differences, FAR, _MOST_TRIED)
    if pool.with_masks and len(near):
        differences = RowDifferences(pool.with_masks(free[near]), found, rows.tolerance)
    errors = differences.of(np.arange(len(near)) if pool.with_masks else near, others).worst
    moves = dict(zip(off.others, off.worst, strict=True))
    twins: dict[int, tuple[int, float]] = {}
    used = set()
    for pair in np.argsort(errors, kind="stable"):
        row, twin = int(extra[others[pair]]), int(free[near[pair]])
        if row not in twins and twin not in used and errors[pair] < moves.get(row, np.inf):
            twins[row] = twin, float(errors[pair])
            used.add(twin)
    return twins


class _Outcome:
    """The rows of the pool that each side kept. All numbers are the reference's."""

    def __init__(self, rows: PairedRows, pool: Pool, score_margin: float, iou_margin: float):
        self.pool, self.found = pool, rows.found
        self.score_margin, self.iou_margin = score_margin, iou_margin
        table, classes = pool.rows, pool.rows.get("class")
        assert table.confidence is not None and table.corners is not None
        self._scores, self._images, self._corners = table.confidence, table.images, table.corners
        self._classes = np.zeros(len(table)) if classes is None else classes[:, 0]
        own = rows.expected.within(table.head.outputs)
        placed, self.before = pair_rows(RowDifferences(own, table, rows.tolerance))
        self._places = dict(zip(placed, self.before, strict=True))
        self._twins = _twins(rows, pool, self.before)
        moved = rows.off.rows[~np.isin(rows.off.others, list(self._twins))]
        kept = [self._places[row] for row in (*rows.matches.rows, *moved)]
        self.kept = np.array(kept + [twin for twin, _ in self._twins.values()], int)

    def of_extra(self, row: int) -> Ruling:
        assert self.found.confidence is not None
        score = self.found.confidence[row]
        if row not in self._twins:
            lowest = max(self.pool.threshold, self._scores[self.before].min(initial=0))
            return Ruling(float(np.fmax(FAR, 1 + excess(score - lowest, self.score_margin))))
        twin, error = self._twins[row]
        legal = self._of_new(twin)
        # Its own score must pass too, but for the rounding of how it is stored.
        below = _over(self.pool.threshold - score, self.score_margin / 10)
        return Ruling(max(error, legal.excess, below), legal.cause)

    def of_lost(self, lost: int) -> Ruling:
        row = self._places[lost]
        rulings = [self._of_dropped(row)]
        for other in self._other_classes(row):
            dropped = 0 if other in self.kept else self._of_dropped(other).excess
            rulings.append(Ruling(max(self._lead(row, other), dropped), TIED))
        return min(rulings)

    def _of_dropped(self, row: int) -> Ruling:
        score, image = self._scores[row], self._images[row]
        rulings = [Ruling(_over(score - self.pool.threshold, self.score_margin), AT_THRESHOLD)]
        listed = self.found.images == image
        if listed.sum() >= max(self.pool.limits[image], 1):
            assert self.found.confidence is not None
            last = self.found.confidence[listed].min()
            rulings.append(Ruling(_over(score - last, self.score_margin), AT_LIMIT))
        for rival, beyond in self._overlapping(row, self._suppressors()):
            needed = max(_over(-beyond, self.iou_margin), self._lead(row, rival))
            is_tie = beyond > 0 and self._scores[rival] <= score
            rulings.append(Ruling(needed, TIED if is_tie else AT_IOU_THRESHOLD))
        return min(rulings)

    def _of_new(self, row: int) -> Ruling:
        score, image, classes = self._scores[row], self._images[row], self._other_classes(row)
        needed = [_over(self.pool.threshold - score, self.score_margin)]
        needed += (np.inf if other in self.kept else self._lead(other, row) for other in classes)
        for rival, beyond in self._overlapping(row, self._suppressors()):
            clash = _over(beyond, self.iou_margin)
            needed.append(min(clash, self._lead(rival, row)) if self.pool.is_fast else clash)
        if (self.found.images == image).sum() > self.pool.limits[image]:
            needed.append(FAR)
        among = self._suppressors() if self.pool.is_fast else self.before
        covers = [r for r, beyond in self._overlapping(row, among) if beyond >= -self.iou_margin]
        if score <= self.pool.threshold:
            cause = AT_THRESHOLD
        elif len(classes) or covers:
            cause = AT_IOU_THRESHOLD if set(covers) & set(self.kept) else TIED
        elif (self._images[self.before] == image).sum() >= self.pool.limits[image]:
            cause = AT_LIMIT
        else:  # the reference left it out by a rule that is not known here
            return Ruling(max(*needed, FAR))
        return Ruling(max(needed), cause)

    def _lead(self, row: int, other: int) -> float:
        """Both scores may move."""
        return _over(self._scores[row] - self._scores[other], 2 * self.score_margin)

    def _other_classes(self, row: int) -> Array:
        is_same = (self._corners == self._corners[row]).all(1) & (self._images == self._images[row])
        is_rival = is_same & (self._classes != self._classes[row])
        return np.flatnonzero(is_rival & self.pool.best_class)

    def _suppressors(self) -> Array:
        if self.pool.is_fast:
            return np.union1d(self.kept, np.flatnonzero(self._scores > self.pool.threshold))
        return self.kept

    def _overlapping(self, row: int, among: Array) -> list[tuple[int, float]]:
        """Those that an NMS sets against it, with how far their IoU is above the threshold."""
        if self.pool.iou_threshold is None:
            return []
        is_rival = (self._images[among] == self._images[row]) & (among != row)
        is_rival &= self.pool.across_classes | (self._classes[among] == self._classes[row])
        boxes, rivals = self.pool.unclipped or self.pool.rows, among[is_rival]
        ious = overlap(boxes, np.array([row]), boxes, rivals)
        assert ious is not None
        beyond = ious[ious > 0] - self.pool.iou_threshold
        return list(zip(rivals[ious > 0].tolist(), beyond.tolist(), strict=True))


def _over(amount: float, margin: float) -> float:
    return float(excess(np.maximum(amount, 0), margin))


def _rule_by_variants(rows: PairedRows, variants: Sequence[Mapping[str, Array]]) -> Rulings:
    """For lists that lack boxes or scores, such as indices: a close call changes that very row."""
    lost, new = (dict.fromkeys(side.tolist(), Ruling(FAR)) for side in (rows.lost, rows.extra))
    legal: Rulings = {}, {}
    images = max(len(side.lengths()) for side in (rows.expected, rows.found))
    lengths = [rows.expected.lengths(images)]
    for outputs in variants:
        expected, found = rows.expected.within(outputs), rows.found.within(outputs)
        if not expected.head.fields:
            continue
        other = real_rows(Table.of(expected.head, {**expected.tensors, **outputs}), rows.padded)
        stay = matches(expected, other, rows.tolerance)
        come = other.take(np.setdiff1d(np.arange(len(other)), stay.others))
        twins = matches(come, found.take(rows.extra), rows.tolerance).others
        legal[0].update({row: Ruling(0, CLOSE_CALL) for row in lost if row not in stay.rows})
        legal[1].update(dict.fromkeys(rows.extra[twins].tolist(), Ruling(0, CLOSE_CALL)))
        lengths.append(other.lengths(images)[:images])
    length = rows.found.lengths(images)
    if ((length < np.min(lengths, 0)) | (length > np.max(lengths, 0))).any():
        return lost, new
    return lost | legal[0], new | legal[1]
