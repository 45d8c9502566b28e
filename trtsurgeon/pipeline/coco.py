"""Detections in COCO's results format."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from itertools import accumulate, pairwise
from typing import Any

import numpy as np

from trtsurgeon.pipeline.arrays import Array
from trtsurgeon.pipeline.boxes import enclosing

Rle = dict[str, Any]  # a mask's run lengths: "size" and "counts"
_LIMITS = 16 << 5 * np.arange(8)  # a signed count is written five bits at a time


def coco_boxes(boxes: Array) -> Array:
    """x, y, width and height."""
    upright = enclosing(boxes.astype(np.float64))
    return np.hstack([upright[:, :2], upright[:, 2:] - upright[:, :2]])


def coco_keypoints(keypoints: Array) -> Array:
    """Flat x, y and visibility, which the metric ignores."""
    points = np.ones((*keypoints.shape[:2], 3))
    points[..., : keypoints.shape[2]] = keypoints
    return points.reshape(len(points), 3 * keypoints.shape[1])


def coco_rle(counts: Sequence[int], size: tuple[int, int]) -> Rle:
    """From the lengths of the runs of 0 and 1 in turn, down the columns."""
    return _encoded([np.array(counts, np.int64)], size)[0]


def rles_of_edges(masks: Sequence[Array], size: tuple[int, int]) -> list[Rle]:
    """From the places at which each mask begins and ends in turn."""
    end = size[0] * size[1]
    marks = (np.concatenate([[0], edges[edges < end], [end]]) for edges in masks)
    return _encoded([each[1:] - each[:-1] for each in marks], size) if masks else []


def _encoded(masks: Sequence[Array], size: tuple[int, int]) -> list[Rle]:
    """All at once, since numpy's calls cost more than their work."""
    steps = np.concatenate([part for each in masks for part in (each[:3], each[3:] - each[1:-2])])
    lengths = _LIMITS.searchsorted(np.maximum(steps, ~steps), "right") + 1
    starts = np.concatenate([[0], lengths.cumsum()])
    step = np.repeat(np.arange(len(steps)), lengths)
    letters = (steps[step] >> 5 * (np.arange(len(step)) - starts[step])).astype(np.uint8) & 31 | 32
    letters[starts[1:] - 1] &= 31  # the sixth bit says that a count goes on
    text = (letters + ord("0")).tobytes().decode()
    spans = pairwise(starts[[0, *accumulate(map(len, masks))]].tolist())
    return [{"size": list(size), "counts": text[first:last]} for first, last in spans]


def coco_entries(
    image_id: object,
    categories: Sequence[object],
    scores: Array,
    boxes: Array,
    keypoints: Array | None,
    masks: Sequence[Rle] | None,
) -> Iterator[dict[str, Any]]:
    columns = {
        "category_id": categories,
        "score": scores.tolist(),
        "bbox": coco_boxes(boxes).tolist(),
    }
    if boxes.shape[1] == 5:
        columns["rbox"] = boxes.tolist()
    if keypoints is not None:
        columns["keypoints"] = coco_keypoints(keypoints).tolist()
    if masks is not None:
        columns["segmentation"] = masks
    for values in zip(*columns.values(), strict=True):
        yield {"image_id": image_id, **dict(zip(columns, values, strict=True))}
