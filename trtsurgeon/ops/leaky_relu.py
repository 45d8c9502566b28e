"""LeakyRelu as a plugin."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

from trtsurgeon.graph import Builder, Signature, Value
from trtsurgeon.ops.base import PluginOp


@dataclass(frozen=True)
class LeakyRelu(PluginOp):
    op_type = "SurgeonLeakyRelu"
    feature_inputs = row_inputs = slice(1)
    carries_features = True

    alpha: float

    def signatures(self, inputs: Sequence[Value]) -> list[Signature]:
        return [(inputs[0].dtype, inputs[0].shape)]

    def define(self, b: Builder, inputs: Sequence[Value]) -> Sequence[Value]:
        return [b.op("LeakyRelu", inputs[0], alpha=self.alpha)]
