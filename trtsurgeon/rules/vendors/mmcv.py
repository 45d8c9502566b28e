"""The nodes that mmcv's ops export."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from trtsurgeon import ops
from trtsurgeon.graph import Builder, Node, Value
from trtsurgeon.ops.base import INT32_MAX, LARGEST_SIDE
from trtsurgeon.ops.roi_align import HALF_PIXEL_OPSET
from trtsurgeon.rules.base import Refusal
from trtsurgeon.rules.vendors.deform_conv import deformable_convolution
from trtsurgeon.rules.vendors.reading import (
    Plan,
    Reader,
    flag,
    float_inputs,
    integer,
    integers,
    number,
    require_length,
)

Pool = Callable[[Builder, Value, Value], Value]  # from float32 corners and int32 images


class Pooling:
    """mmcv's RoiAlign. Its maximum is over whole samples, and ONNX's over their corners.

    So for that, each sample becomes a bin of its own, and a MaxPool follows.
    """

    def __init__(self, node: Node, rois: Value, takes_max: bool, ratio: int, aligned: int) -> None:
        require_length(rois, 1, [5], "5")
        ratio = max(integer(node, "sampling_ratio", -1, LARGEST_SIDE, ratio), 0)
        if takes_max and not ratio:
            raise Refusal("its maximum over samples needs a sampling_ratio above 0")
        self._rois, self._window = rois, ratio if takes_max else 1
        largest = LARGEST_SIDE // self._window
        self.sampling: dict[str, Any] = {
            "output_height": integer(node, "output_height", 1, largest, 7) * self._window,
            "output_width": integer(node, "output_width", 1, largest, 7) * self._window,
            "sampling_ratio": 1 if takes_max else ratio,
            "half_pixel": flag(node, "aligned", aligned),
            "take_max": False,
        }

    def plan(self, op_type: str, pool: Pool) -> Plan:
        def emit(b: Builder) -> Sequence[Value]:
            rois = b.cast(self._rois, np.float32)
            pooled = pool(b, b.slice(rois, 1, 1, 5), b.cast(b.take(rois, 1, 0), np.int32))
            if self._window == 1:
                return [pooled]
            window = [self._window] * 2
            return [b.op("MaxPool", pooled, kernel_shape=window, strides=window)]

        return Plan(op_type, emit)


def _roi_align(node: Node) -> Plan:
    features, rois = float_inputs(node, 4, 2)
    if node.attrs.get("mode") not in ("avg", "max"):
        raise Refusal("its attribute mode must be 'avg' or 'max'")
    pooling = Pooling(node, rois, node.attrs["mode"] == "max", ratio=0, aligned=1)
    op = ops.RoiAlign(
        **pooling.sampling, spatial_scale=number(node, "spatial_scale", 1e-30, 1e30, 1)
    )
    return pooling.plan(op.op_type, lambda b, boxes, images: op.add(b, features, boxes, images)[0])


def _window(node: Node) -> dict[str, Any]:
    return {
        "strides": integers(node, "stride", 2, 1, LARGEST_SIDE, (1, 1)),
        "dilations": integers(node, "dilation", 2, 1, LARGEST_SIDE, (1, 1)),
        "pads": integers(node, "padding", 2, 0, LARGEST_SIDE, (0, 0)) * 2,
        "groups": integer(node, "groups", 1, INT32_MAX, 1),
        "offset_groups": integer(node, "deform_groups", 1, LARGEST_SIDE, 1),
    }


def _deform_conv(node: Node) -> Plan:
    x, offsets, weights = float_inputs(node, 4, 4, 4)
    return deformable_convolution(x, weights, offsets, None, None, **_window(node))


def _modulated_deform_conv(node: Node) -> Plan:
    x, offsets, mask, weights, *_ = float_inputs(node, 4, 4, 4, 4, 1, optional=1)
    return deformable_convolution(x, weights, offsets, node.input(4), mask, **_window(node))


READERS = {
    "MMCVRoiAlign": Reader(_roi_align, opset=HALF_PIXEL_OPSET),
    "MMCVDeformConv2d": Reader(_deform_conv),
    "MMCVModulatedDeformConv2d": Reader(_modulated_deform_conv),
}
