"""tkDNN's plugins."""

from __future__ import annotations

from trtsurgeon import ops
from trtsurgeon.graph import Node
from trtsurgeon.ops.base import LARGEST_SIDE
from trtsurgeon.rules.vendors.reading import Plan, Reader, float_inputs, integer


def _darknet_pool(node: Node) -> Plan:
    (x,) = float_inputs(node, 4)
    side = integer(node, "winSize", 1, LARGEST_SIDE)
    total = integer(node, "padding", 0, 2 * side - 2)
    op = ops.MaxPool(
        kernel_shape=(side, side),
        strides=tuple(integer(node, name, 1, LARGEST_SIDE) for name in ("stride_H", "stride_W")),
        pads=(total // 2,) * 2 + (total - total // 2,) * 2,
    )
    return Plan(op.op_type, lambda b: op.add(b, x))


READERS = {"MaxPoolingFixedSizeRT_tkDNN": Reader(_darknet_pool, opset=10)}
