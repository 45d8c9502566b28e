"""Whether missing and extra detections are a valid outcome of the reference's NMS.

They are if some head within tolerance of the reference's gives them. A new row must be one that the
selection chose among. A lost row must be near the threshold, be covered by a kept row that could
outrank it, or fall past the limit. Each row gets the multiple of the tolerance that this takes.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from trtsurgeon.compare.differences import RowDifferences
from trtsurgeon.compare.expected import Pool
from trtsurgeon.compare.padding import rows_by_image
from trtsurgeon.compare.pairing import PairedRows, match_rows, nearest_rows, pair_rows, rest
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


class Ruling(NamedTuple):
    excess: float  # legal up to 1
    cause: str = ""


Rulings = tuple[dict[int, Ruling], dict[int, Ruling]]  # of the lost rows and of the new ones


def rule_by_pool(rows: PairedRows, pool: Pool, is_exact: bool) -> Rulings:
    tolerance = rows.terms.tolerance
    assert rows.expected.confidence is not None and rows.found.confidence is not None
    scores = np.append(rows.expected.confidence, 0)
    score_margin = 0 if is_exact else float(tolerance.for_scores(scores).max())
    iou_margin = 0 if is_exact or tolerance.atol == 0 else max(tolerance.box, pool.least_iou_margin)

    own = rows.expected.within(pool.rows.head.outputs)
    places = pair_rows(RowDifferences(own, pool.rows, rows.terms))
    before = np.array(list(places.values()), int)
    twins = _twins(rows, pool, before)
    replaced = {row for row, other in rows.off.items() if other in twins}
    kept = [places[row] for row in (*rows.pairs, *rows.off) if row not in replaced]
    outcome = _Outcome(
        pool,
        before=before,
        kept=np.array(kept + [twin for twin, _ in twins.values()], int),
        found=rows.found,
        score_margin=score_margin,
        iou_margin=iou_margin,
    )
    lost = {row: outcome.of_absent(places[row]) for row in rows.lost.tolist()}
    new = {}
    for row in rows.extra.tolist():
        above = rows.found.confidence[row] - pool.threshold
        if row in twins:
            twin, error = twins[row]
            legal = outcome.of_new(twin)
            # Its own score must pass too, but for the rounding of how it is stored.
            below = float(excess(np.maximum(-above, 0), score_margin / 10))
            new[row] = Ruling(max(error, legal.excess, below), legal.cause)
        else:
            risen = min(above, rows.found.confidence[row] - scores.min())
            new[row] = Ruling(float(np.fmax(FAR, 1 + excess(risen, score_margin))))
    return lost, new


def _twins(rows: PairedRows, pool: Pool, taken: Array) -> dict[int, tuple[int, float]]:
    """For new rows, the nearest row of the pool that the reference did not keep, and the error."""
    is_whole = pool.with_masks or pool.rows.head.fields == rows.expected.head.fields
    # What the pool lacks may be the very thing that is off.
    extra = rows.extra if is_whole else np.setdiff1d(rows.extra, list(rows.matches.off.values()))
    free, found = rest(len(pool.rows), taken), rows.found.take(extra)
    keys = RowDifferences(pool.rows.take(free), found.within(pool.rows.head.outputs), rows.terms)
    near, others = nearest_rows(keys, FAR, _MOST_TRIED)
    if not len(near):
        return {}
    if pool.with_masks:
        whole = RowDifferences(pool.with_masks(free[near]), found, rows.terms)
        errors = whole.read(np.arange(len(near)), others).worst
    else:
        errors = keys.read(near, others).worst
    moves = dict(zip(rows.off.values(), rows.off_reading.worst, strict=True))
    twins: dict[int, tuple[int, float]] = {}
    used = set()
    for pair in np.argsort(errors, kind="stable"):
        row, twin = int(extra[others[pair]]), int(free[near[pair]])
        if row not in twins and twin not in used and errors[pair] < moves.get(row, np.inf):
            twins[row] = twin, float(errors[pair])
            used.add(twin)
    return twins


@dataclass
class _Outcome:
    """The rows of the pool that each side kept. All numbers are the reference's."""

    pool: Pool
    before: Array
    kept: Array
    found: Table
    score_margin: float
    iou_margin: float

    def __post_init__(self) -> None:
        rows, classes = self.pool.rows, self.pool.rows.get("class")
        assert rows.confidence is not None and rows.corners is not None
        self._scores, self._images, self._corners = rows.confidence, rows.images, rows.corners
        self._classes = np.zeros(len(rows)) if classes is None else classes[:, 0]

    def of_absent(self, row: int) -> Ruling:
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

    def of_new(self, row: int) -> Ruling:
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
        return np.flatnonzero(
            is_same & (self._classes != self._classes[row]) & self.pool.best_class
        )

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


def rule_by_variants(rows: PairedRows, variants: Sequence[Mapping[str, Array]]) -> Rulings:
    """For lists that lack boxes or scores, such as indices: a close call changes that very row."""
    lost, new = (dict.fromkeys(side.tolist(), Ruling(FAR)) for side in (rows.lost, rows.extra))
    legal: Rulings = {}, {}
    images = int(max(side.images.max(initial=0) for side in (rows.expected, rows.found))) + 1
    lengths = [rows_by_image(rows.expected, images)]
    for outputs in variants:
        expected, found = rows.expected.within(outputs), rows.found.within(outputs)
        if not expected.head.fields:
            continue
        other = rows.padding.real_rows(Table.of(expected.head, {**expected.tensors, **outputs}))
        stay = match_rows(RowDifferences(expected, other, rows.terms)).pairs
        come = other.take(rest(len(other), stay.values()))
        twins = match_rows(RowDifferences(come, found.take(rows.extra), rows.terms)).pairs.values()
        legal[0].update({row: Ruling(0, CLOSE_CALL) for row in lost if row not in stay})
        legal[1].update({int(rows.extra[twin]): Ruling(0, CLOSE_CALL) for twin in twins})
        lengths.append(rows_by_image(other, images)[:images])
    length = rows_by_image(rows.found, images)
    if ((length < np.min(lengths, 0)) | (length > np.max(lengths, 0))).any():
        return lost, new
    return lost | legal[0], new | legal[1]
