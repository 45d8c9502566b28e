"""Cutting padded tensors down to their real rows."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from trtsurgeon.graph import Builder, Signature, Value
from trtsurgeon.ops.base import INT32, PluginOp


@dataclass(frozen=True)
class Trim(PluginOp):
    """Cuts padded tensors down to their first rows.

    Inputs: the tensors, then an int32[1] count. Outputs: the tensors, then their length as the
    scalar that TensorRT calls a size tensor.
    """

    op_type = "SurgeonTrim"

    tensors: int = 1

    def signatures(self, inputs: Sequence[Value]) -> list[Signature]:
        trimmed: list[Signature] = [
            (value.dtype, value.shape and [None, *value.shape[1:]]) for value in inputs[:-1]
        ]
        return [*trimmed, (INT32, [])]

    def define(self, b: Builder, inputs: Sequence[Value]) -> Sequence[Value]:
        # TensorRT 8 builds this in place of the plugin, and cannot build on a Slice by the count.
        *padded, count = inputs
        is_real = b.op("Less", b.cast(b.positions(b.length(padded[0], 0)), np.int32), count)
        rows = b.squeeze(b.op("NonZero", is_real), 0)
        size = b.cast(b.squeeze(b.length(rows, 0), 0), np.int32)
        return [*(b.take(value, 0, rows) for value in padded), size]
