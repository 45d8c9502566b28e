"""ONNX's DeformConv, for which TensorRT 8 and RTX have no kernel."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from trtsurgeon import ops
from trtsurgeon.graph import Builder, Node, Value
from trtsurgeon.ops.base import INT32_MAX, LARGEST_SIDE, dims
from trtsurgeon.rules.base import Refusal
from trtsurgeon.rules.vendors.reading import (
    Plan,
    Reader,
    float_inputs,
    integer,
    integers,
    require_length,
)


def deformable_convolution(
    x: Value,
    weights: Value,
    offsets: Value,
    bias: Value | None,
    mask: Value | None,
    *,
    strides: tuple[int, ...],
    dilations: tuple[int, ...],
    pads: tuple[int, ...],
    groups: int,
    offset_groups: int,
) -> Plan:
    """Our sampling, then TensorRT's own convolution."""
    kernel = tuple(n for n in dims(weights, 4)[2:] if isinstance(n, int) and 0 < n <= LARGEST_SIDE)
    if len(kernel) != 2:
        raise Refusal("the height and width of its weights must be fixed")
    channels, per_group = dims(x, 4)[1], dims(weights, 4)[1]
    if isinstance(channels, int) and channels % offset_groups:
        raise Refusal(f"its {offset_groups} offset groups do not divide its {channels} channels")
    if isinstance(per_group, int):
        require_length(x, 1, [per_group * groups], f"the {per_group * groups} of its weights")
    taps = offset_groups * kernel[0] * kernel[1]
    for planes, count in ((offsets, 2 * taps), (mask, taps)):
        if planes is None:
            continue
        require_length(planes, 1, [count], str(count))
        for axis, length in enumerate(dims(x, 4)[2:]):
            if isinstance(length, int):
                room = length + sum(pads[axis::2]) - dilations[axis] * (kernel[axis] - 1) - 1
                windows = room // strides[axis] + 1
                require_length(planes, 2 + axis, [windows], f"the {windows} of its output")
    op = ops.DeformSample(kernel, strides, dilations, pads[:2], offset_groups, mask is not None)

    def emit(b: Builder) -> Sequence[Value]:
        (tiles,) = op.add(
            b, x, *(b.cast(planes, np.float32) for planes in (offsets, mask) if planes)
        )
        stored = (value for value in (weights, bias) if value)
        window = {"kernel_shape": list(kernel), "strides": list(kernel)}
        return [b.op("Conv", tiles, *stored, group=groups, **window)]

    return Plan(op.op_type, emit)


def _deform_conv(node: Node) -> Plan:
    if node.kind != node.op:
        raise Refusal("it is not ONNX's DeformConv, and its inputs may be in another order")
    x, weights, offsets, *_ = float_inputs(node, 4, 4, 4, 1, 4, optional=2)
    return deformable_convolution(
        x,
        weights,
        offsets,
        node.input(3),
        node.input(4),
        strides=integers(node, "strides", 2, 1, LARGEST_SIDE, (1, 1)),
        dilations=integers(node, "dilations", 2, 1, LARGEST_SIDE, (1, 1)),
        pads=integers(node, "pads", 4, 0, LARGEST_SIDE, (0,) * 4),
        groups=integer(node, "group", 1, INT32_MAX, 1),
        offset_groups=integer(node, "offset_group", 1, LARGEST_SIDE, 1),
    )


READERS = {"DeformConv": Reader(_deform_conv)}
