"""Detections in COCO's results format."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from trtsurgeon.pipeline.arrays import Array
from trtsurgeon.pipeline.boxes import enclosing

Rle = dict[str, Any]  # a mask's run lengths: "size" and "counts"


def coco_boxes(boxes: Array) -> Array:
    """x, y, width and height."""
    upright = enclosing(boxes.astype(np.float64))
    return np.hstack([upright[:, :2], upright[:, 2:] - upright[:, :2]])


def coco_keypoints(keypoints: Array) -> Array:
    """Flat x, y and visibility, which the metric ignores."""
    points = np.ones((*keypoints.shape[:2], 3))
    points[..., : keypoints.shape[2]] = keypoints
    return points.reshape(len(points), 3 * keypoints.shape[1])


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
