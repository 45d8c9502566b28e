"""Which nodes TensorRT runs in INT8. It fuses them with the Q/DQ nodes around them."""

from __future__ import annotations

import numpy as np

from trtsurgeon.graph.evaluate import MOVES
from trtsurgeon.graph.ir import Graph, Node, Value
from trtsurgeon.graph.neighbours import float_readers, reach

_INTEGER_OPS = ("ConvInteger", "MatMulInteger", "DynamicQuantizeLinear", "QGemm")
LAYERS = ("Conv", "ConvTranspose", "Gemm", "MatMul")
# What may stand between a quantized layer and the next QuantizeLinear.
BETWEEN = MOVES | {
    *("Relu", "LeakyRelu", "PRelu", "Clip", "Sigmoid", "HardSigmoid", "HardSwish", "Tanh"),
    *("Softplus", "Mish", "Erf", "Gelu", "Add", "Sub", "Mul", "Div", "Max", "Min", "Neg", "Where"),
    *("MaxPool", "AveragePool", "GlobalAveragePool", "BatchNormalization", "Resize", "Pad"),
}


def is_integer_op(node: Node) -> bool:
    """It computes on quantized numbers, or finds their scale, in place of a Q/DQ pair."""
    return node.op.startswith("QLinear") or node.op in _INTEGER_OPS


def quantized_nodes(graph: Graph) -> list[Node]:
    pairs = ("QuantizeLinear", "DequantizeLinear")
    return [node for node in graph.walk() if node.op in pairs or is_integer_op(node)]


def has_int8(graph: Graph) -> bool:
    """Whether some are quantized to bytes, and not only to FP8 or to four bits."""
    values = (value for node in quantized_nodes(graph) for value in (*node.inputs, *node.outputs))
    return any(value.dtype in (np.int8, np.uint8) for value in values)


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
    def readers(source: Node) -> list[Node]:
        return float_readers(source) if source.kind in BETWEEN else []

    return any(reader.is_op("QuantizeLinear") for reader in reach([node], readers))
