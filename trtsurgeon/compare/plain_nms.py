"""The textbook NMS that a model rewritten with --add-nms is checked against."""

from __future__ import annotations

from collections.abc import Mapping

import numpy as np

from trtsurgeon.graph import Array
from trtsurgeon.heads.suppression import iou, suppress
from trtsurgeon.ops.added_nms import LAYOUTS, OUTPUT_NAMES, AddedNms


def detect(
    added: AddedNms, raw: Mapping[str, Array], jitter: float = 0, seed: int = 0
) -> dict[str, Array]:
    """`jitter` is the most noise to add to each score, for its rank alone."""
    random = np.random.default_rng(seed)
    form = LAYOUTS[added.layout]
    head = raw[added.scores].astype(np.float32)
    head = head.transpose(0, 2, 1) if form.channels_first else head
    boxes = (head if added.boxes == added.scores else raw[added.boxes].astype(np.float32))[..., :4]
    if added.center_size:
        boxes = np.concatenate(
            [boxes[..., :2] - boxes[..., 2:] / 2, boxes[..., :2] + boxes[..., 2:] / 2], -1
        )
    scores = head[..., form.first_score :] * (head[..., 4:5] if form.objectness else np.float32(1))
    if added.background_class >= 0:
        scores[..., added.background_class] = -np.inf
    if added.best_class:
        is_best = np.arange(scores.shape[-1]) == scores.argmax(-1)[..., None]
        scores = np.where(is_best, scores, np.float32(-np.inf))

    rows = (len(head), added.max_detections)
    counts, found_classes = np.zeros((len(head), 1), np.int32), np.zeros(rows, np.int32)
    found_boxes, found_scores = (
        np.zeros((*rows, 4), raw[added.boxes].dtype),
        np.zeros(rows, raw[added.scores].dtype),
    )
    for image in range(len(head)):
        anchors, classes = np.nonzero(scores[image] > np.float32(added.score_threshold))
        noise = random.uniform(-jitter, jitter, len(anchors))
        order = np.argsort(noise - scores[image, anchors, classes], kind="stable")
        anchors, classes = anchors[order], classes[order]
        groups = np.zeros_like(classes) if added.class_agnostic else classes
        kept = suppress(boxes[image, anchors], groups, iou, added.iou_threshold, rows[1])
        counts[image] = count = len(kept)
        found_boxes[image, :count] = boxes[image, anchors[kept]]
        found_scores[image, :count] = scores[image, anchors[kept], classes[kept]]
        found_classes[image, :count] = classes[kept]
    return dict(zip(OUTPUT_NAMES, (counts, found_boxes, found_scores, found_classes), strict=True))
