"""COCO's average precision, by faster-coco-eval. It lacks only the overlap of rotated boxes."""

from __future__ import annotations

import itertools
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from trtsurgeon.accuracy.dataset import Dataset, Label, Sample, from_extra
from trtsurgeon.accuracy.findings import Findings
from trtsurgeon.accuracy.run_lengths import label_rle
from trtsurgeon.errors import BadInput
from trtsurgeon.graph import Array
from trtsurgeon.pipeline.coco import coco_boxes, coco_keypoints
from trtsurgeon.pipeline.suppression import prob_iou

_IOU_TYPES = {"box": "bbox", "mask": "segm", "keypoints": "keypoints", "rotated": "bbox"}
# How many detections of a class count in an image. COCO has no rule for rotated boxes.
_MOST = {"box": 100, "mask": 100, "keypoints": 20}
_COCO_POINTS = 17


@dataclass(frozen=True)
class Precision:
    """For each of the data's categories; NaN for one with no labels."""

    overall: Array  # at IoU 0.5 to 0.95
    at_half: Array


def labelled_kinds(dataset: Dataset, kinds: Sequence[str], points: int = 0) -> list[str]:
    """Those that the data has labels for. `points` is the model's number of keypoints."""
    labels = [(s, label) for s in dataset.samples for label in s.labels if not label.is_crowd]
    found = []
    for kind in kinds:
        if kind == "mask" and not any(label.outline for _, label in labels):
            continue
        if kind == "keypoints" and not any(_labelled_points(label) for _, label in labels):
            continue
        for sample, label in labels:
            if problem := _problem(label, kind, points):
                raise BadInput(f"{sample.source}, {label.place}: {problem}")
        found.append(kind)
    return found


def _problem(label: Label, kind: str, points: int) -> str | None:
    if kind == "mask" and label.outline is None:
        return "It has only a box, where others have an outline. Draw its outline."
    if kind == "keypoints" and label.keypoints is not None and len(label.keypoints) != points:
        return (
            f"It has {len(label.keypoints)} keypoints, and the model gives {points}. "
            "Use the data that the model was made for."
        )
    outline = label.outline if isinstance(label.outline, tuple) else ()
    if kind == "rotated" and [len(polygon) for polygon in outline] != [4]:
        return (
            "The model gives rotated boxes, so each label must be four corners. "
            "Use data with oriented boxes."
        )
    return None


def _labelled_points(label: Label) -> int:
    return 0 if label.keypoints is None else int((label.keypoints[:, 2] > 0).sum())


def limit_notes(dataset: Dataset, kinds: Sequence[str]) -> Iterator[str]:
    counts = (Counter(label.category for label in s.labels) for s in dataset.samples)
    densest = max(max(count.values(), default=0) for count in counts)
    for kind in kinds:
        if densest > _MOST.get(kind, densest):
            yield (
                f"COCO's {kind} mAP counts {_MOST[kind]} detections of a class in an image, and "
                f"one image has {densest} such labels. That lowers every figure."
            )


def average_precision(dataset: Dataset, findings: Sequence[Findings], kind: str) -> Precision:
    """A class at a time, since the library wants a dictionary for each detection."""
    images: dict[int, list[int]] = defaultdict(list)
    for index, (sample, found) in enumerate(zip(dataset.samples, findings, strict=True)):
        for category in {*(label.category for label in sample.labels), *found.categories.tolist()}:
            images[category].append(index)
    table = np.full((len(dataset.categories), 2), np.nan)
    for category in {label.category for sample in dataset.samples for label in sample.labels}:
        pairs = [(dataset.samples[index], findings[index]) for index in images[category]]
        curves = _curves(pairs, category, kind, dataset.sigmas)
        if curves.min() >= 0:  # or else all its labels are ignored, as crowds are
            table[category] = curves.mean(), curves[0].mean()
    return Precision(*table.T)


def _curves(
    pairs: Sequence[tuple[Sample, Findings]],
    category: int,
    kind: str,
    sigmas: Sequence[float] | None,
) -> Array:
    """Precision as [IoU thresholds, recalls]."""
    library = from_extra("faster_coco_eval")
    labels = [[label for label in s.labels if label.category == category] for s, _ in pairs]
    rows = [_best_rows(found, category, _MOST.get(kind)) for _, found in pairs]
    points = next((f.keypoints.shape[1] for _, f in pairs if f.keypoints is not None), 0)
    truths = [
        [_truth(label, sample, kind, points) for label in own]
        for (sample, _), own in zip(pairs, labels, strict=True)
    ]
    guesses = [_guesses(found, own, kind) for (_, found), own in zip(pairs, rows, strict=True)]
    sides = (library.COCO(_as_coco(pairs, entries)) for entries in (truths, guesses))
    evaluator = library.COCOeval_faster(*sides, _IOU_TYPES[kind], print_function=lambda *_: None)
    params = evaluator.params
    params.maxDets, params.areaRng = [max(1, *map(len, rows))], params.areaRng[:1]
    params.areaRngLbl = params.areaRngLbl[:1]
    if kind == "keypoints" and (sigmas or points != _COCO_POINTS):
        params.kpt_oks_sigmas = np.array(sigmas or [1 / points] * points)
    if kind == "rotated":
        evaluator.computeIoU = _rotated_overlaps(pairs, labels, rows)
    evaluator.evaluate()
    evaluator.accumulate()
    return np.asarray(evaluator.eval["precision"])[:, :, 0, 0, 0]


def _best_rows(found: Findings, category: int, most: int | None) -> Array:
    (rows,) = np.nonzero(found.categories == category)
    return rows[np.argsort(-found.scores[rows], kind="stable")[:most]]


def _truth(label: Label, sample: Sample, kind: str, points: int) -> dict[str, Any]:
    assert sample.size is not None
    entry = {"bbox": label.box.tolist(), "area": label.area, "iscrowd": int(label.is_crowd)}
    if kind == "mask":
        return entry | {"segmentation": label_rle(label, sample.size)}
    if kind == "keypoints":
        count = _labelled_points(label)
        given = label.keypoints if label.keypoints is not None and count else np.zeros((points, 3))
        return entry | {"keypoints": given.ravel().tolist(), "num_keypoints": count}
    return entry


def _guesses(found: Findings, rows: Array, kind: str) -> list[dict[str, Any]]:
    boxes = coco_boxes(found.boxes[rows])
    columns = {
        "bbox": boxes.tolist(),
        "area": boxes[:, 2:].prod(1).tolist(),
        "score": found.scores[rows].tolist(),
    }
    if kind == "mask" and found.masks is not None:
        columns["segmentation"] = [found.masks[row] for row in rows]
    if kind == "keypoints" and found.keypoints is not None:
        columns["keypoints"] = coco_keypoints(found.keypoints[rows]).tolist()
    return [dict(zip(columns, row, strict=True)) for row in zip(*columns.values(), strict=True)]


def _as_coco(
    pairs: Sequence[tuple[Sample, Findings]], entries: Sequence[Sequence[dict[str, Any]]]
) -> dict[str, Any]:
    ids = itertools.count(1)  # to the metric, 0 means unmatched
    sizes = (sample.size or (0, 0) for sample, _ in pairs)
    return {
        "categories": [{"id": 1}],
        "images": [{"id": image, "height": h, "width": w} for image, (h, w) in enumerate(sizes)],
        "annotations": [
            entry | {"id": next(ids), "image_id": image, "category_id": 1}
            for image, own in enumerate(entries)
            for entry in own
        ],
    }


def _rotated_overlaps(
    pairs: Sequence[tuple[Sample, Findings]],
    labels: Sequence[Sequence[Label]],
    rows: Sequence[Array],
) -> Callable[[int, int], Array]:
    def overlaps(image: int, _: int) -> Array:
        truths = np.array([rotated_box(label) for label in labels[image]]).reshape(-1, 5)
        return prob_iou(pairs[image][1].boxes[rows[image], None].astype(np.float64), truths)

    return overlaps


def rotated_box(label: Label) -> Array:
    """The smallest rectangle around its outline, which has a side along two of the points."""
    if not isinstance(label.outline, tuple) or not label.outline:  # a crowd
        return np.hstack([label.box[:2] + label.box[2:] / 2, label.box[2:], 0])
    points, boxes = np.vstack(label.outline), []
    for first, second in itertools.combinations(points, 2):
        angle = np.arctan2(*(second - first)[::-1])
        axes = np.array([[np.cos(angle), np.sin(angle)], [-np.sin(angle), np.cos(angle)]])
        turned = points @ axes.T
        low, high = turned.min(0), turned.max(0)
        boxes.append(np.hstack([(low + high) / 2 @ axes, high - low, angle]))
    return min(boxes, key=lambda box: float(box[2] * box[3]))
