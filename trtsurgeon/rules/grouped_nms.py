"""NMS over one list whose result is used as indices, as torchvision and ultralytics export it.

    NMS(boxes + group * stride)[:, 2][:k]  ->  GroupedNms(boxes, group, max_output=k)

The offset is there to keep groups from overlapping. docs/ops/grouped_nms.md says where it fails to.
"""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from trtsurgeon import ops
from trtsurgeon.graph import Builder, Node, Value
from trtsurgeon.graph.matching import (
    FAR_END,
    either_way,
    origin,
    picked_columns,
    readers,
    slice_ranges,
    unwrapped,
    with_number,
)
from trtsurgeon.rules.base import Policy, Rule
from trtsurgeon.rules.nms import read_nms, trimmed

_UNIQUE_OPSET = 11  # the definition of groups needs Unique
_WIDE_TYPES = (np.float32, np.float64, np.int32, np.int64)


@dataclass
class GroupedNms(Rule):
    kind = "nms"
    anchors = ("NonMaxSuppression",)

    op: ops.GroupedNms
    boxes: Value
    groups: Value | None
    nodes: list[Node]  # the NMS, and the node that takes its column of indices
    near_miss: tuple[Node, str] | None = None

    @classmethod
    def match(cls, node: Node, policy: Policy) -> GroupedNms | None:
        nms = read_nms(node)
        boxes, scores = node.inputs[:2]
        column, *others = readers(node.output) or [node]
        if others or column.graph is not node.graph:
            return None
        if picked_columns(column, 3) != [2] or nms.runtime_settings:
            return None
        if (
            scores.rank != 3
            or (scores.shape or ())[:2] != (1, 1)
            or node.graph.model.opset < _UNIQUE_OPSET
        ):
            return None
        offsets = [] if nms.center_point_box else list(_group_offsets(boxes))
        offset = next((offset for offset in offsets if offset.is_clear), None)
        op = ops.GroupedNms(
            center_point_box=nms.center_point_box,
            max_output=min(nms.max_output, _most_used(column.output)),
            iou_threshold=nms.iou_threshold,
            filter_scores=nms.filter_scores,
            score_threshold=nms.score_threshold,
            grouped=offset is not None,
        )
        if offset:
            return cls(op, offset.boxes, offset.groups, [node, column])
        reason = "it shifts groups of boxes by a stride that may let them overlap"
        return cls(op, boxes, None, [node, column], (offsets[0].add, reason) if offsets else None)

    def rewrite(self, b: Builder) -> str:
        nms, column = self.nodes
        inputs = [b.reshape(self.boxes, -1, 4), b.squeeze(nms.inputs[1], 0, 1)]
        if self.groups is not None:
            groups = b.cast(b.reshape(self.groups, -1), np.int32)
            if (self.groups.shape or ())[0] != (nms.inputs[1].shape or ())[2]:
                groups = b.op("Expand", groups, b.op("Shape", inputs[1]))  # it may be one for all
            inputs.append(groups)
        kept = b.cast(trimmed(b, *self.op.add(b, *inputs)), np.int64)
        b.replace(column.output, kept if column.output.rank == 1 else b.unsqueeze(kept, 1))
        return self.op.op_type


def _most_used(indices: Value) -> int:
    """How many of the first rows anything reads."""

    def used_by(node: Node) -> int:
        if node.is_op("Squeeze", "Reshape", "Cast") and node.output.rank in (1, indices.rank):
            return (
                _most_used(node.output) if (node.output.shape or ())[1:] in ((), (1,)) else FAR_END
            )
        ranges = slice_ranges(node) if node.is_op("Slice") else None
        start, end, step = (ranges or {}).get(0, (0, FAR_END, 1))
        return end if start == 0 and step == 1 and end >= 0 else FAR_END

    return max(map(used_by, readers(indices)), default=FAR_END)


@dataclass
class _Offset:
    add: Node
    boxes: Value
    groups: Value
    is_clear: bool  # each group is shifted clear of the others


def _group_offsets(shifted: Value) -> Iterator[_Offset]:
    """Each way to read the value as boxes + integer group * stride."""
    add = unwrapped(shifted).made_by("Add")
    for boxes, offset in either_way(add):
        if boxes.rank != 2 or (boxes.shape or ())[1] != 4 or offset.rank != 2:
            continue
        if (offset.shape or ())[1] not in (1, 4) or (offset.shape or ())[0] == 1:
            continue
        for factor, stride in either_way(unwrapped(offset).made_by("Mul")):
            if add and (groups := _one_integer_per_box(factor, boxes)):
                is_clear = _exceeds_all(stride, boxes) or _spans_the_image(stride, boxes)
                yield _Offset(add, boxes, groups, is_clear)


def _one_integer_per_box(value: Value, boxes: Value) -> Value | None:
    """The last integers on the way to the offset. An earlier Cast, as to bool, may merge groups."""
    while node := unwrapped(value).made_by("Cast", "Expand"):
        if node.is_op("Cast") and node.output.dtype not in (np.float32, np.float64):
            return None  # half cannot tell large groups apart, nor shift them clear
        value = node.inputs[0]
        rows, *rest = value.shape or (None,)
        if node.is_op("Expand") and rest != [1]:
            return None
        if value.dtype is not None and value.dtype.kind in "iub" and rest in ([], [1]):
            # Another open length is that of the boxes or 1, or the sum would fail.
            return value if rows == (boxes.shape or ())[0] or isinstance(rows, str) else None
    return None


def _exceeds_all(stride: Value, boxes: Value) -> bool:
    """torchvision: the stride is the largest coordinate plus at least 1."""
    largest, margin = with_number(stride, "Add") or (stride, 0)
    reduction = largest.made_by("ReduceMax")
    return bool(
        margin >= 1 and reduction and largest.size == 1 and origin(reduction.inputs[0]) is boxes
    )


def _spans_the_image(stride: Value, boxes: Value) -> bool:
    """ultralytics: the boxes are fractions of the image's longer side, times the stride."""
    fractions, scale = with_number(boxes, "Mul") or (boxes, 0)
    division = fractions.made_by("Div")
    if division is None or stride.scalar is None or not 0 < scale <= stride.scalar:
        return False
    side = origin(division.inputs[1])
    images = [
        value.shape[2:]
        for value in division.graph.model.graph.fed_inputs
        if value.shape and value.rank == 4
    ]
    if len(images) != 1 or side.size != 1:
        return False
    if side.scalar is not None:
        return all(isinstance(length, int) and length <= side.scalar for length in images[0])
    longer = _before_casts(side).made_by("ReduceMax")
    sides = _before_casts(longer.inputs[0]) if longer else side
    return bool(longer and sides.lengths is not None and tuple(sides.lengths.flat) == images[0])


def _before_casts(length: Value) -> Value:
    """Only casts to a type that holds any side of an image are passed."""
    while (cast := origin(length).made_by("Cast")) and cast.output.dtype in _WIDE_TYPES:
        length = cast.inputs[0]
    return origin(length)
