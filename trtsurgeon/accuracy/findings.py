"""A model's detections in one image, stored compactly, and their COCO results file."""

from __future__ import annotations

import json
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any, BinaryIO

import numpy as np

from trtsurgeon.accuracy.dataset import Dataset, Rle
from trtsurgeon.graph import Array


@dataclass(frozen=True, slots=True)
class Findings:
    """In the frame's pixels."""

    categories: Array  # places among the data's
    scores: Array
    boxes: Array  # corners, or cx, cy, w, h, radians
    keypoints: Array | None = None  # [rows, points, 2 or 3]
    masks: Sequence[Rle] | None = None

    def bbox(self, rows: Array) -> Array:
        """x, y, width and height; of the upright box around a rotated one."""
        boxes = self.boxes[rows].astype(np.float64)
        if boxes.shape[1] == 4:
            return np.hstack([boxes[:, :2], boxes[:, 2:] - boxes[:, :2]])
        cos, sin = np.abs(np.cos(boxes[:, 4:])), np.abs(np.sin(boxes[:, 4:]))
        sides = boxes[:, 2:4] * cos + boxes[:, 3:1:-1] * sin
        return np.hstack([boxes[:, :2] - sides / 2, sides])

    def points(self, rows: Array) -> Array:
        """COCO's flat x, y and visibility, which the metric ignores."""
        assert self.keypoints is not None
        points = np.ones((len(rows), self.keypoints.shape[1], 3))
        points[..., : self.keypoints.shape[2]] = self.keypoints[rows]
        return points.reshape(len(rows), 3 * self.keypoints.shape[1])


def write_results(file: BinaryIO, dataset: Dataset, findings: Sequence[Findings]) -> None:
    file.write(b"[")
    for index, entry in enumerate(_entries(dataset, findings)):
        file.write((b",\n" if index else b"\n") + json.dumps(entry).encode())
    file.write(b"\n]\n")


def _entries(dataset: Dataset, findings: Sequence[Findings]) -> Iterator[dict[str, Any]]:
    ids = [each.id if each.spelled_id is None else each.spelled_id for each in dataset.categories]
    for sample, found in zip(dataset.samples, findings, strict=True):
        rows = np.arange(len(found.scores))
        columns = {
            "category_id": [ids[place] for place in found.categories],
            "score": found.scores.tolist(),
            "bbox": found.bbox(rows).tolist(),
        }
        if found.boxes.shape[1] == 5:
            columns["rbox"] = found.boxes.tolist()
        if found.keypoints is not None:
            columns["keypoints"] = found.points(rows).tolist()
        if found.masks is not None:
            columns["segmentation"] = [m | {"counts": m["counts"].decode()} for m in found.masks]
        for values in zip(*columns.values(), strict=True):
            yield {"image_id": sample.id, **dict(zip(columns, values, strict=True))}
