"""Spatial pyramid pooling, as in a YOLO's SPP and SPPF blocks."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

from trtsurgeon.graph import Builder, Signature, Value
from trtsurgeon.ops.base import PluginOp, dims, product

LARGEST_KERNEL = 31
MOST_POOLS = 8


@dataclass(frozen=True)
class Spp(PluginOp):
    """Centred max pools of stride 1, joined along the channels. A kernel of 1 is the input."""

    op_type = "SurgeonSpp"
    feature_inputs = row_inputs = slice(1)
    carries_features = True

    kernels: tuple[int, ...]

    def signatures(self, inputs: Sequence[Value]) -> list[Signature]:
        batch, channels, *size = dims(inputs[0], 4)
        return [(inputs[0].dtype, [batch, product(channels, len(self.kernels)), *size])]

    def define(self, b: Builder, inputs: Sequence[Value]) -> Sequence[Value]:
        x = inputs[0]
        pools = [
            b.op("MaxPool", x, kernel_shape=[side] * 2, pads=[side // 2] * 4) if side > 1 else x
            for side in self.kernels
        ]
        return [b.concat(pools, 1)]
