"""Which nodes TensorRT runs in INT8. It fuses them with the Q/DQ nodes around them."""

from __future__ import annotations

import numpy as np

from trtsurgeon.graph.evaluate import MOVES
from trtsurgeon.graph.ir import Graph, Node, Value

LAYERS = ("Conv", "ConvTranspose", "Gemm", "MatMul")
# What may stand between a quantized layer and the next QuantizeLinear.
BETWEEN = MOVES | {
    *("Relu", "LeakyRelu", "PRelu", "Clip", "Sigmoid", "HardSigmoid", "HardSwish", "Tanh"),
    *("Softplus", "Mish", "Erf", "Gelu", "Add", "Sub", "Mul", "Div", "Max", "Min", "Neg", "Where"),
    *("MaxPool", "AveragePool", "GlobalAveragePool", "BatchNormalization", "Resize", "Pad"),
}


def has_int8(graph: Graph) -> bool:
    return any(
        node.is_op("DequantizeLinear") and node.inputs[0].dtype == np.int8 for node in graph.walk()
    )


def is_dequantized(value: Value) -> bool:
    while mover := value.made_by(*MOVES - {"Concat"}):
        value = mover.inputs[0]
    return value.made_by("DequantizeLinear") is not None


def is_quantized_layer(node: Node) -> bool:
    return node.is_op(*LAYERS) and all(map(is_dequantized, node.inputs[:2]))


def in_int8_region(node: Node) -> bool:
    """Whether a plugin or a cast in its place would force a float tensor into the region."""
    if is_quantized_layer(node) or node.is_op("QuantizeLinear", "DequantizeLinear"):
        return True
    return node.kind in BETWEEN and (_reaches_quantization(node) or _leaves_in_half(node))


def _leaves_in_half(node: Node) -> bool:
    """Whether it is a quantized layer's activation, whose result is only read as half."""
    is_first = any(v.producer and is_quantized_layer(v.producer) for v in node.inputs)
    return is_first and all(
        (reader.is_op("Cast") and reader.output.dtype == np.float16)
        or (reader.kind in BETWEEN and _leaves_in_half(reader))
        for reader in node.output.consumers
    )


def _reaches_quantization(node: Node) -> bool:
    seen, pending = {node}, [node]
    while pending:
        outputs = (value for value in pending.pop().outputs if value.is_float)
        for reader in (reader for value in outputs for reader in value.consumers):
            if reader.is_op("QuantizeLinear"):
                return True
            if reader.kind in BETWEEN and reader not in seen:
                seen.add(reader)
                pending.append(reader)
    return False
