"""NonMaxSuppression becomes padded rows and a count, and a Trim that restores its shape."""

from __future__ import annotations

import math
from dataclasses import dataclass
from typing import Any

import numpy as np

from trtsurgeon import ops
from trtsurgeon.graph import Builder, Node, Value
from trtsurgeon.ops.base import INT32_MAX
from trtsurgeon.rules.base import Policy, Refusal, Rule, require_floats

_SETTINGS = (2, 3, 4)  # the inputs that hold the limit, the IoU threshold and the score threshold


def _fixed(node: Node, index: int) -> Any:
    """A setting's value: 0 if it is left out, None if it is only known at run time."""
    value = node.input(index)
    if value is None:
        return 0
    content = value.constant
    return content.flat[0].item() if content is not None and content.size else None


def read_nms(node: Node) -> ops.Nms:
    for value in node.inputs[:2]:
        require_floats(value)
    centred = node.attrs.get("center_point_box", 0)
    limit, iou, score = (_fixed(node, index) for index in _SETTINGS)
    if centred not in (0, 1):
        raise Refusal(f"its center_point_box is {centred}, which ONNX does not define")
    if iou is not None and not 0 <= iou <= 1:
        raise Refusal(f"its IoU threshold is {iou}, outside 0 to 1")
    return ops.Nms(
        center_point_box=bool(centred),
        max_output=INT32_MAX if limit is None else min(max(limit, 0), INT32_MAX),
        iou_threshold=iou or 0.0,
        filter_scores=node.input(4) is not None,
        # No score exceeds NaN, and none exceeds infinity.
        score_threshold=math.inf if score is not None and math.isnan(score) else score or 0.0,
        runtime_settings=None in (limit, iou, score),
    )


def trimmed(b: Builder, padded: Value, count: Value) -> Value:
    return ops.Trim().add(b, padded, count)[0]


@dataclass
class Nms(Rule):
    kind = "nms"
    anchors = ("NonMaxSuppression",)

    op: ops.Nms
    nodes: list[Node]

    @classmethod
    def match(cls, node: Node, policy: Policy) -> Nms:
        return cls(read_nms(node), [node])

    def rewrite(self, b: Builder) -> str:
        (node,) = self.nodes
        settings = self._runtime_settings(b, node) if self.op.runtime_settings else []
        rows = trimmed(b, *self.op.add(b, *node.inputs[:2], *settings))
        b.replace(node.output, b.cast(rows, np.int64))
        return self.op.op_type

    def _runtime_settings(self, b: Builder, node: Node) -> list[Value]:
        fixed = (self.op.max_output, self.op.iou_threshold, self.op.score_threshold)
        settings = []
        for index, number, dtype in zip(
            _SETTINGS, fixed, (np.int32, np.float32, np.float32), strict=True
        ):
            if _fixed(node, index) is not None:
                settings.append(b.constant([number], dtype))
                continue
            value = b.reshape(node.inputs[index], -1)
            value = value if value.size == 1 else b.slice(value, 0, 0, 1)
            if dtype is np.int32:
                value = b.larger(b.smaller(value, INT32_MAX), 0)
            settings.append(b.cast(value, dtype))
        return settings
