"""A model without its Q/DQ nodes, to show how fast its layers are in half."""

from __future__ import annotations

from trtsurgeon.graph import Builder, Model
from trtsurgeon.graph.inference import analyse
from trtsurgeon.lowering.precision.quantized import dequantized


def drop_quantization(model: Model) -> None:
    for node in model.graph.walk():
        if not node.is_op("DequantizeLinear"):
            continue
        b = Builder.replacing(node)
        if rounding := node.inputs[0].made_by("QuantizeLinear"):
            b.replace(node.output, rounding.inputs[0])
        elif (weights := dequantized(node)) is not None:
            b.replace(node.output, b.weights(weights))
    analyse(model.graph)
