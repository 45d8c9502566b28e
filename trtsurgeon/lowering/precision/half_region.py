"""Choosing the nodes that --fp16 runs in half precision.

Dense layers go to half, and so does what only carries their feature maps to the next dense layer.
The rest, which is where a detector computes boxes, scores and levels, stays FP32: half cannot hold
the area of a 256 x 256 box. Nor can it hold a sum of squares, or a position to sample at.
"""

from __future__ import annotations

from collections.abc import Collection, Sequence

import numpy as np

from trtsurgeon import ops
from trtsurgeon.graph import Node, Value
from trtsurgeon.graph.evaluate import MOVES
from trtsurgeon.graph.neighbours import float_sources, reach
from trtsurgeon.graph.quantization import LAYERS, is_dequantized, is_quantized_layer
from trtsurgeon.lowering.precision.norms import spelled_out_norm

_ACTIVATIONS = {
    *("Relu", "LeakyRelu", "PRelu", "Clip", "Sigmoid", "HardSigmoid", "HardSwish", "Tanh"),
    *("Mish", "Softplus", "Elu", "Gelu", "Erf"),
}
_POOLS = {"MaxPool", "AveragePool", "GlobalAveragePool", "GlobalMaxPool"}
_FEATURE_PLUGINS = {op.kind() for op in ops.OPS.values() if op.carries_features}
_CARRIERS = (
    MOVES
    | _ACTIVATIONS
    | _POOLS
    | _FEATURE_PLUGINS
    | {
        *("Add", "Sub", "Mul", "Max", "Min", "Neg", "Where", "BatchNormalization", "Resize", "Pad"),
        *("DepthToSpace", "SpaceToDepth", "ScatterND", "ScatterElements"),
    }
)
# These add next to no error, so they stay half after the last dense layer too.
_FOLLOWERS = {"Relu", "LeakyRelu", "MaxPool", "Concat"} | _FEATURE_PLUGINS
_SHORTEST_DENSE_SUM = 9  # a product with a smaller matrix converts box codings
_STATISTICS = ("ReduceMean", "ReduceSum", "ReduceL2", "Sqrt", "Reciprocal")


def data_inputs(node: Node) -> list[int]:
    """The positions of the inputs that share the type of the node's output."""
    positions = range(len(node.inputs))
    if node.domain == ops.DOMAIN:
        positions = positions[ops.OPS[node.op].feature_inputs]
    elif node.is_op("Resize", "RoiAlign", "Dropout"):
        positions = positions[:1]
    return [index for index in positions if node.inputs[index].dtype == np.float32]


def is_dense(node: Node) -> bool:
    if is_expected_value(node):
        return False
    if node.is_op("Conv", "ConvTranspose"):
        return True
    if node.is_op("Gemm", "MatMul"):
        summed = (node.inputs[0].shape or ("?",))[0 if node.attrs.get("transA") else -1]
        return isinstance(summed, str) or summed >= _SHORTEST_DENSE_SUM
    if node.is_op("Einsum"):
        return _is_dense_einsum(node)
    return (
        node.domain == ops.DOMAIN and node.kind not in _FEATURE_PLUGINS and bool(data_inputs(node))
    )


def _unmoved(value: Value) -> Value:
    while mover := value.made_by(*MOVES):
        value = mover.inputs[0]
    return value


def is_expected_value(node: Node) -> bool:
    """A Softmax times a table, as for the box sides of YOLO and D-FINE."""
    if not node.is_op(*LAYERS):
        return False
    table = node.inputs[1]
    is_table = node.is_op("Conv", "ConvTranspose") or table.stored is not None or table.rank == 1
    return is_table and _unmoved(node.inputs[0]).made_by("Softmax") is not None


def _is_dense_einsum(node: Node) -> bool:
    operands, arrow, result = node.attrs["equation"].replace(" ", "").partition("->")
    terms, shape = operands.split(","), node.inputs[0].shape
    if len(terms) != 2 or not arrow or shape is None or len(terms[0]) != len(shape):
        return False
    summed = (n for letter, n in zip(terms[0], shape, strict=True) if letter not in result)
    return any(isinstance(n, str) or n >= _SHORTEST_DENSE_SUM for n in summed)


def half_region(
    nodes: Sequence[Node], attention: Collection[Node], across_norms: bool
) -> list[Node]:
    """Those of these FP32 nodes that go to half, in their order."""
    dense = {n for n in nodes if (n in attention or is_dense(n)) and not is_quantized_layer(n)}
    norms = {n: norm.source for n in nodes if across_norms and (norm := spelled_out_norm(n))}

    def sources_of(node: Node) -> list[Node | None]:
        return [norms[source].producer if source in norms else source for source in _sources(node)]

    exact = _sampling_positions(nodes)
    carriers = [node for node in nodes if _is_carrier(node) and node not in exact]
    fed = set(dense)
    for node in carriers:
        if any(source in fed for source in sources_of(node)):
            fed.add(node)
    half = set(dense)
    for node in reversed(nodes):
        if node in half:
            half.update(source for source in sources_of(node) if source in fed)
    for node in carriers:
        sources = sources_of(node)
        if node.kind in _FOLLOWERS and sources and all(source in half for source in sources):
            half.add(node)
    return [node for node in nodes if node in half]


def _sources(node: Node) -> list[Node | None]:
    values = (node.inputs[index] for index in data_inputs(node))
    return [value.producer for value in values if value.stored is None and value.constant is None]


def _is_carrier(node: Node) -> bool:
    if node.is_op("LayerNormalization", "RMSNormalization"):  # their sums stay FP32
        return len(node.outputs) == 1 and node.attrs.get("stash_type", 1) == 1
    if node.is_op("Pow") or (node.is_op("Mul") and node.inputs[0] is node.inputs[1]):
        return _ends_in_tanh(node)  # as in GELU; in a variance it overflows long before its terms
    if node.is_op("Div"):
        return node.inputs[1].constant is not None
    if node.kind not in _CARRIERS or any(map(is_dequantized, node.inputs)):
        return False
    # A normalization that is spelled out stays whole, in FP32.
    return not node.is_op("Sub", "Mul") or not any(
        _unmoved(value).made_by(*_STATISTICS) for value in node.inputs
    )


def _ends_in_tanh(node: Node, room: int = 5) -> bool:
    return room > 0 and all(
        reader.is_op("Tanh") or (reader.is_op("Add", "Mul") and _ends_in_tanh(reader, room - 1))
        for reader in node.output.consumers
    )


def _sampling_positions(nodes: Sequence[Node]) -> set[Node]:
    """What lies between the dense layers and a grid of positions to sample at."""
    samplers = "GridSample", ops.DeformableAttention.kind()
    grids = {grid for n in nodes if n.is_op(*samplers) and (grid := n.inputs[1].producer)}
    behind = grids | reach(grids, lambda node: [] if is_dense(node) else float_sources(node))
    return {node for node in behind if not is_dense(node)}
