"""The boxes that an NMS or a TopK inside the reference's graph chose from."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np

from trtsurgeon.compare.expected import Pool
from trtsurgeon.compare.last_choices import Change, LastChoices
from trtsurgeon.compare.padding import real_rows
from trtsurgeon.compare.pairing import identities
from trtsurgeon.compare.tables import Table, overlap
from trtsurgeon.graph import Tensors, Value
from trtsurgeon.graph.matching import unwrapped
from trtsurgeon.heads import Head

_MOST_PAGES = 32
_LONGEST_PAGE = 1024
_OFFSET_ERROR = 0.01  # of an IoU, where the boxes of each class are moved apart for the NMS


def graph_pool(choices: LastChoices, tensors: Tensors, head: Head, margin: float) -> Pool | None:
    """None unless the selection decides the head's boxes and scores."""
    whole = Table.of(head, tensors).within([value.name for value in choices.outputs])
    if not whole.head.fields or whole.corners is None or whole.confidence is None:
        return None
    kept, run = real_rows(whole, whole), choices.rerun(tensors)

    def pages(change: Change) -> Iterator[Table]:
        """With nothing suppressed, the limit cuts the list short. Each goes on below the last."""
        for _ in range(_MOST_PAGES + 1):
            yield (rows := real_rows(Table.of(whole.head, tensors | run(change)), whole))
            assert rows.confidence is not None
            is_new = rows.confidence < change.ceiling
            scores, images = rows.confidence[is_new], rows.images[is_new]
            if not len(scores):
                return
            change = replace(change, ceiling=max(scores[images == n].min() for n in set(images)))

    def number(value: Value) -> float | None:
        held = value.constant if value.constant is not None else tensors.get(value.name)
        return float(held.item()) if held is not None and held.size == 1 else None

    opened = Change(2 * margin, iou=1, most=max(_LONGEST_PAGE, 2 * len(kept)))
    first, *later = pages(opened)
    if best_class := any(node.is_op("ArgMax") for node in choices.parts):
        later += pages(replace(opened, off_arg_max=2 * margin))
    suppressions = [node for node in choices.parts if node.is_op("NonMaxSuppression")]
    limits = filter(
        None, [*(n.input(4) for n in suppressions), *choices.compared_scores().values()]
    )
    assert kept.confidence is not None
    least = kept.confidence.min(initial=np.inf)
    threshold = max([-np.inf, *(n for n in map(number, limits) if n is not None and n <= least)])
    last = suppressions[-1] if suppressions else None
    iou_threshold = last and (number(limit) if (limit := last.input(3)) else 0.0)
    has_offsets = last and unwrapped(last.inputs[0]).made_by("Add", "Sub", "Mul", "Div")
    images = len(tensors[head.outputs[0]]) if head.per_image else 1
    return Pool(
        _joined([page for page in (kept, first, *later) if len(page)] or [kept]),
        np.maximum(first.lengths(images), kept.lengths(images)),
        threshold,
        iou_threshold,
        _suppresses_across_classes(kept, first, threshold, iou_threshold),
        best_class,
        least_iou_margin=_OFFSET_ERROR if has_offsets else 0,
    )


def _joined(pages: Sequence[Table]) -> Table:
    """A row that several of them have is in it once."""
    head, tensors = pages[0].head, dict(pages[0].tensors)
    for name in head.outputs:
        axis = head.row_axes - 1 + (name in head.channels_first)
        tensors[name] = np.concatenate([page.tensors[name] for page in pages], axis)
    starts = np.cumsum([0, *(page.capacity for page in pages)])
    places: dict[tuple[bytes, int], int] = {}
    for page, start in zip(pages, starts, strict=False):
        names = identities(np.column_stack([page.images, *map(page.columns, head.fields)]))
        rows = page.images * starts[-1] + start + page.rows % page.capacity
        places = dict(zip(names, rows, strict=True)) | places
    return Table(head, tensors, np.array(sorted(places.values()), int))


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
