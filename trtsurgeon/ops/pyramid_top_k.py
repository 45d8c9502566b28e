"""TopK on each level of a feature pyramid, in one op."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from trtsurgeon.graph import Builder, Signature, Value
from trtsurgeon.ops.base import INT32, PluginOp, at_most, dims, product
from trtsurgeon.ops.top_k import TopK


@dataclass(frozen=True)
class PyramidTopK(PluginOp):
    """TopK of each level's [B, C, H, W], read as rows of [B, H * W * C].

    Values are ranked by their FP32 score: with `sigmoid` their sigmoid, else themselves. With
    `filtered` only scores above `threshold` take part.
    Outputs: TopK's values and indices of all levels side by side, and counts of [B, levels].
    """

    op_type = "SurgeonPyramidTopK"
    feature_inputs = slice(None)
    carries_features = True

    k: tuple[int, ...]
    sigmoid: bool = False
    filtered: bool = False
    threshold: float = 0.0

    def signatures(self, inputs: Sequence[Value]) -> list[Signature]:
        lengths = [
            at_most(product(*dims(level, 4)[1:]), k)
            for level, k in zip(inputs, self.k, strict=True)
        ]
        batch = dims(inputs[0], 4)[0]
        shape = [batch, None if None in lengths else sum(filter(None, lengths))]
        return [(inputs[0].dtype, shape), (INT32, shape), (INT32, [batch, len(inputs)])]

    def define(self, b: Builder, inputs: Sequence[Value]) -> Sequence[Value]:
        levels = []
        for level, k in zip(inputs, self.k, strict=True):
            rows = b.op("Flatten", b.transpose(level, 0, 2, 3, 1), axis=1)
            scores = b.cast(rows, np.float32)
            scores = b.op("Sigmoid", scores) if self.sigmoid else scores
            passes = [b.op("Greater", scores, self.threshold)] if self.filtered else []
            _, indices, counts = TopK(k, masked=self.filtered).define(b, [scores, *passes])
            values = b.op("GatherElements", rows, indices, axis=1)
            counts = b.unsqueeze(counts, 1)
            levels.append((zeros_past(b, values, counts), indices, counts))
        return [b.concat(parts, 1) for parts in zip(*levels, strict=True)]


def zeros_past(b: Builder, rows: Value, counts: Value) -> Value:
    """[B, K] with zeros from each row's count on, which is [B, 1]."""
    places = b.cast(b.positions(b.length(rows, 1)), np.int32)
    return b.where(b.op("Less", places, counts), rows, 0)
