"""A model's detections in one image, stored compactly, and their COCO results file."""

from __future__ import annotations

import json
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any, BinaryIO

from trtsurgeon.accuracy.dataset import Dataset
from trtsurgeon.graph import Array
from trtsurgeon.pipeline.coco import Rle, coco_entries


@dataclass(frozen=True, slots=True)
class Findings:
    """In the frame's pixels."""

    categories: Array  # places among the data's
    scores: Array
    boxes: Array  # corners, or cx, cy, w, h, radians
    keypoints: Array | None = None  # [rows, points, 2 or 3]
    masks: Sequence[Rle] | None = None


def write_results(file: BinaryIO, dataset: Dataset, findings: Sequence[Findings]) -> None:
    file.write(b"[")
    for index, entry in enumerate(_entries(dataset, findings)):
        file.write((b",\n" if index else b"\n") + json.dumps(entry).encode())
    file.write(b"\n]\n")


def _entries(dataset: Dataset, findings: Sequence[Findings]) -> Iterator[dict[str, Any]]:
    ids = [each.id if each.spelled_id is None else each.spelled_id for each in dataset.categories]
    for sample, found in zip(dataset.samples, findings, strict=True):
        categories = [ids[place] for place in found.categories]
        yield from coco_entries(
            sample.id, categories, found.scores, found.boxes, found.keypoints, found.masks
        )
