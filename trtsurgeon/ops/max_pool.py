"""MaxPool, fused with a zero Pad and a LeakyRelu."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

from trtsurgeon.graph import Builder, Dim, Signature, Value
from trtsurgeon.ops.base import PluginOp, dims

AUTO_PADS = ("NOTSET", "SAME_UPPER", "SAME_LOWER")


@dataclass(frozen=True)
class MaxPool(PluginOp):
    """Pad with zeros, pool, then apply a LeakyRelu. Pads are top, left, bottom, right."""

    op_type = "SurgeonMaxPool"
    feature_inputs = row_inputs = slice(1)
    carries_features = True

    kernel_shape: tuple[int, ...]
    strides: tuple[int, ...] = (1, 1)
    dilations: tuple[int, ...] = (1, 1)
    pads: tuple[int, ...] = (0, 0, 0, 0)
    zero_pads: tuple[int, ...] = (0, 0, 0, 0)
    auto_pad: int = 0  # an index into AUTO_PADS
    ceil_mode: bool = False
    alpha: float = 1.0

    def signatures(self, inputs: Sequence[Value]) -> list[Signature]:
        batch, channels, *size = dims(inputs[0], 4)
        return [(inputs[0].dtype, [batch, channels, *map(self._output_length, size, (0, 1))])]

    def _output_length(self, length: Dim | None, axis: int) -> int | None:
        if not isinstance(length, int):
            return None
        kernel, stride = self.kernel_shape[axis], self.strides[axis]
        length += sum(self.zero_pads[axis::2])
        padded = length + sum(self.pads[axis::2])
        if self.auto_pad:
            padded = max((length - 1) // stride * stride + kernel, length)
        room = padded - (kernel - 1) * self.dilations[axis] - 1
        # onnxruntime rounds a negative room towards zero, in either mode.
        steps = -(-room // stride) if self.ceil_mode or room < 0 else room // stride
        windows = max(steps + 1, 0)
        return min(windows, -(-(length + self.pads[axis]) // stride)) if self.ceil_mode else windows

    def define(self, b: Builder, inputs: Sequence[Value]) -> Sequence[Value]:
        x = inputs[0]
        if any(self.zero_pads):
            top, left, bottom, right = self.zero_pads
            x = b.pad(x, [0, 0, top, left, 0, 0, bottom, right])
        padding = {"auto_pad": AUTO_PADS[self.auto_pad]} if self.auto_pad else {"pads": self.pads}
        x = b.op(
            "MaxPool",
            x,
            kernel_shape=self.kernel_shape,
            strides=self.strides,
            dilations=self.dilations,
            ceil_mode=int(self.ceil_mode),
            **padding,
        )
        return [x if self.alpha == 1 else b.op("LeakyRelu", x, alpha=self.alpha)]
