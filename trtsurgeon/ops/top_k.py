"""TopK for a K that TensorRT refuses, or is slow at."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from trtsurgeon.graph import Builder, Signature, Value
from trtsurgeon.ops.base import INT32, PluginOp, at_most, dims

TENSORRT_LARGEST_K = 3840  # of its own TopK layer


@dataclass(frozen=True)
class TopK(PluginOp):
    """The best min(k, N) of each row of [B, N], in order, lower index first among equals.

    With `masked`, an int32 input of the same shape is 0 for the elements that take no part.
    Outputs: values and int32 indices, both padded with zeros, and an int32 count per row.
    """

    op_type = "SurgeonTopK"
    row_inputs = slice(None)

    k: int
    largest: bool = True
    masked: bool = False

    def signatures(self, inputs: Sequence[Value]) -> list[Signature]:
        batch, length = dims(inputs[0], 2)
        shape = [batch, at_most(length, self.k)]
        return [(inputs[0].dtype, shape), (INT32, shape), (INT32, [batch])]

    def define(self, b: Builder, inputs: Sequence[Value]) -> Sequence[Value]:
        x = inputs[0]
        length = b.length(x, 1)
        k = b.smaller(length, self.k)
        keys = b.cast(x, np.float64)  # holds every float32 and int32
        keys = keys if self.largest else b.op("Neg", keys)
        present = inputs[1] if self.masked else b.full(b.op("Shape", x), 1, np.int32)
        present = b.cast(b.cast(present, np.bool_), np.float64)
        # Two stable sorts: by value, then the present before the absent.
        order = b.node("TopK", [keys, length], 2).outputs[1]
        flags, places = b.node(
            "TopK", [b.op("GatherElements", present, order, axis=1), k], 2
        ).outputs
        indices = b.op("GatherElements", order, places, axis=1)
        real = b.cast(flags, np.bool_)
        return [
            b.where(real, b.op("GatherElements", x, indices, axis=1), 0),
            b.where(real, b.cast(indices, np.int32), 0),
            b.cast(b.reduce("ReduceSum", flags, 1), np.int32),
        ]
