"""The boxes that an NMS or a TopK inside the reference's graph chose from."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import replace

import numpy as np

from trtsurgeon.compare.differences import RowDifferences, Terms
from trtsurgeon.compare.expected import Pool
from trtsurgeon.compare.last_choices import Change, LastChoices
from trtsurgeon.compare.padding import Padding, rows_by_image
from trtsurgeon.compare.pairing import equal_rows, rest
from trtsurgeon.compare.tables import Table, overlap
from trtsurgeon.compare.tolerance import Tolerance
from trtsurgeon.graph import Array, Tensors
from trtsurgeon.heads import Head

_MOST_PAGES = 32
_LONGEST_PAGE = 1024
_OFFSET_ERROR = 0.01  # of an IoU


def graph_variants(choices: LastChoices, tensors: Tensors, tolerance: Tolerance) -> list[Tensors]:
    """Such outputs show no error that could be measured, so they get a quarter of the tolerance."""
    if not choices.outputs:
        return []
    score, iou = tolerance.score / 4, tolerance.box / 4 if tolerance.atol != 0 else 0
    ties = Change(off_top_k=2 * score, off_arg_max=2 * score)
    changes = Change(lowered=score, iou=iou), Change(lowered=-score, iou=-iou), ties
    with choices.changed(tensors) as run:
        return [run(change) for change in changes]


def graph_pool(
    choices: LastChoices, tensors: Tensors, head: Head, tolerance: Tolerance
) -> Pool | None:
    """None unless the selection decides the head's boxes and scores."""
    whole = Table.of(head, tensors).within([value.name for value in choices.outputs])
    if not whole.head.fields or whole.corners is None or whole.confidence is None:
        return None
    padding, rules, terms = Padding(whole), choices.rules(tensors), Terms(tolerance)
    own = padding.real_rows(whole)
    assert own.confidence is not None
    margin = float(tolerance.for_scores(np.append(own.confidence, 0)).max())
    least = own.confidence.min(initial=np.inf)
    threshold = max((each for each in rules.thresholds if each <= least), default=-np.inf)
    opened = Change(2 * margin, iou=1, most=max(_LONGEST_PAGE, 2 * len(own)))
    with choices.changed(tensors) as run:

        def page(change: Change) -> Table:
            return padding.real_rows(Table.of(whole.head, {**tensors, **run(change)}))

        first = page(opened)
        pages = [first, *_later_pages(page, opened, first)]
        if rules.best_class:
            tied = replace(opened, off_arg_max=2 * margin)
            pages += [page(tied), *_later_pages(page, tied, first)]
    rows = own
    for each in pages:
        rows = _joined(
            rows, each.take(rest(len(each), equal_rows(RowDifferences(each, rows, terms))[0]))
        )
    images = len(tensors[head.outputs[0]]) if head.per_image else 1
    return Pool(
        rows,
        np.maximum(rows_by_image(first, images), rows_by_image(own, images)),
        threshold,
        rules.iou_threshold,
        _suppresses_across_classes(own, first, threshold, rules.iou_threshold),
        rules.best_class,
        least_iou_margin=_OFFSET_ERROR * rules.has_offsets,
    )


def _later_pages(page: Callable[[Change], Table], change: Change, rows: Table) -> Iterator[Table]:
    """With nothing suppressed, the limit cuts the list short. Each page goes on below the last."""
    for _ in range(_MOST_PAGES):
        assert rows.confidence is not None
        is_new = rows.confidence < change.ceiling
        scores, images = rows.confidence[is_new], rows.images[is_new]
        if not len(scores):
            return
        change = replace(change, ceiling=max(scores[images == n].min() for n in set(images)))
        yield (rows := page(change))


def _joined(first: Table, second: Table) -> Table:
    head = first.head

    def are_used(table: Table) -> Array:
        name = head.outputs[0]
        used = np.zeros(head.rows_first(name, table.tensors[name]).shape[: head.row_axes], bool)
        used.flat[table.rows] = True
        return used

    if not len(second):
        return first
    axis = head.row_axes - 1
    joined = {
        name: np.concatenate(
            [first.tensors[name], second.tensors[name]], axis + (name in head.channels_first)
        )
        for name in head.outputs
    }
    used = np.concatenate([are_used(first), are_used(second)], axis)
    return Table(head, {**first.tensors, **joined}, np.flatnonzero(used))


def _suppresses_across_classes(
    kept: Table, best: Table, threshold: float, iou_threshold: float | None
) -> bool:
    """Graphs part the classes in many ways. What became of the `best` rows shows if this does."""
    if iou_threshold is None or kept.classes is None or best.classes is None:
        return False
    assert kept.confidence is not None and best.confidence is not None
    few, some = np.arange(len(kept))[:_LONGEST_PAGE], np.arange(len(best))[:_LONGEST_PAGE, None]
    ious = overlap(best, some, kept, few)
    assert ious is not None
    covers = (ious > iou_threshold) & (best.images[some] == kept.images[few])
    is_own_class = best.classes[some] == kept.classes[few]
    is_ousted = (covers & (kept.confidence[few] >= best.confidence[some])).any(1)
    is_ousted &= ~(covers & is_own_class).any(1) & (best.confidence[some[:, 0]] > threshold)
    return bool(is_ousted.any())
