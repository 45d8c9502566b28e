"""NMS within groups of boxes, as in torchvision's batched_nms."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from trtsurgeon.graph import Builder, Signature, Value
from trtsurgeon.ops.base import INT32, at_most, dims, pad_rows
from trtsurgeon.ops.nms import NmsSettings

ABSENT = -(2**31)  # the group of a box that is no candidate


@dataclass(frozen=True)
class GroupedNms(NmsSettings):
    """NMS over one list, boxes [N, 4] and scores [N], giving padded int32 indices and their count.

    With `grouped`, an int32 [N] input names each box's group. Only boxes of one group suppress
    each other, and the survivors of all groups come out together by falling score.
    """

    op_type = "SurgeonGroupedNms"

    grouped: bool = False

    def signatures(self, inputs: Sequence[Value]) -> list[Signature]:
        return [(INT32, [at_most(dims(inputs[1], 1)[0], self.max_output)]), (INT32, [1])]

    def define(self, b: Builder, inputs: Sequence[Value]) -> Sequence[Value]:
        boxes, scores = (b.cast(value, np.float32) for value in inputs[:2])
        if self.grouped:
            kept = self.per_group(b, boxes, scores, inputs[2])
        else:
            threshold = self.score_threshold if self.filter_scores else None
            kept = self._suppress(b, boxes, b.unsqueeze(scores, 0), threshold)
        capacity = b.smaller(b.length(scores, 0), self.max_output)
        return pad_rows(b, b.cast(kept, np.int32), capacity)

    def per_group(self, b: Builder, boxes: Value, scores: Value, groups: Value) -> Value:
        """The int64 indices that survive, unpadded."""
        groups = b.cast(groups, np.int64)
        present = [b.op("Greater", groups, ABSENT)]
        if self.filter_scores:
            present.append(b.op("Greater", scores, self.score_threshold))
        candidates = b.squeeze(b.op("NonZero", b.all_of(*present)), 0)
        count = b.length(candidates, 0)
        ranked = b.take(
            candidates, 0, b.node("TopK", [b.take(scores, 0, candidates), count], 2).outputs[1]
        )
        groups = b.take(groups, 0, ranked)
        # Each group becomes a class, in which its own boxes score 1 and the others 0. Ties go to
        # the lower index, so the ranking holds.
        members = b.op("Equal", b.unsqueeze(b.op("Unique", groups), 1), groups)
        places = self._suppress(b, b.take(boxes, 0, ranked), b.cast(members, np.float32), 0.5)
        wanted = b.smaller(b.length(places, 0), self.max_output)
        return b.take(ranked, 0, b.node("TopK", [places, wanted], 2, largest=0).output)

    def _suppress(self, b: Builder, boxes: Value, scores: Value, threshold: float | None) -> Value:
        thresholds = [self.iou_threshold] + ([] if threshold is None else [threshold])
        rows = b.op(
            "NonMaxSuppression",
            b.unsqueeze(boxes, 0),
            b.unsqueeze(scores, 0),
            [self.max_output],
            *(np.array([number], np.float32) for number in thresholds),
            center_point_box=int(self.center_point_box),
        )
        return b.take(rows, 1, 2)
