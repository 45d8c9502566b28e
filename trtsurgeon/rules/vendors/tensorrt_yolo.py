"""TensorRT-YOLO's two variants of EfficientNMS."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from trtsurgeon import ops
from trtsurgeon.graph import Builder, Node, Value
from trtsurgeon.rules.base import Refusal
from trtsurgeon.rules.vendors.nvidia import efficient_nms, efficient_nms_settings, three_axes
from trtsurgeon.rules.vendors.parts import halves
from trtsurgeon.rules.vendors.reading import Plan, Reader, flag, float_inputs, require_length

_FAULTY_OVERLAP = (
    "Results can differ from EfficientRotatedNMS_TRT's. Its overlap formula is faulty, and gives "
    "two crossed bars 1.00; the new node uses true ProbIoU."
)


def _rotated_nms(node: Node) -> Plan:
    if node.input(2):
        raise Refusal("its plugin asks for anchors of 4 numbers and reads them as 5")
    boxes, scores = float_inputs(node, (3, 4), (3, 4))
    require_length(boxes, -1, [5], "5")
    op, is_centred = ops.RotatedNms(**efficient_nms_settings(node)), flag(node, "box_coding", 0)

    def emit(b: Builder) -> Sequence[Value]:
        centred = b.cast(boxes, np.float32)
        if not is_centred:
            low, high = halves(b, centred)
            sides = b.op("Sub", high, low)
            centres = b.op("Add", low, b.op("Mul", sides, 0.5))
            centred = b.concat([centres, sides, b.slice(centred, -1, 4, 5)], -1)
        count, kept, best, classes, _ = op.add(b, centred, three_axes(b, scores))
        centres, sides = halves(b, kept)
        corners = [b.op(side, centres, b.op("Mul", sides, 0.5)) for side in ("Sub", "Add")]
        rows = b.concat([*corners, b.slice(kept, -1, 4, 5)], -1)
        return [count, b.cast(rows, boxes.dtype), best, classes]

    return Plan(op.op_type, emit, _FAULTY_OVERLAP)


READERS = {
    "EfficientIdxNMS_TRT": Reader(efficient_nms, outputs=5),
    "EfficientRotatedNMS_TRT": Reader(_rotated_nms, outputs=4),
}
