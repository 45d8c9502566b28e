"""Two borders between INT8 and half that TensorRT 10.16 and 11 are reported to compute wrongly.

An INT8 layer behind a half attention gives wrong values. An INT8 MatMul whose GELU is read in half
gives NaN. `quantize` writes neither, and `build --fp16` keeps the float side FP32 where a model has
one anyway.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator

from trtsurgeon.graph import Graph, Node, Value
from trtsurgeon.graph.evaluate import MOVES, RESHAPES
from trtsurgeon.graph.neighbours import float_readers, float_sources, reach
from trtsurgeon.graph.quantization import LAYERS, is_quantized_layer
from trtsurgeon.lowering.precision.attention import find_attention, is_product

_AROUND_ATTENTION = MOVES | {"Add", "Mul", "Div", "Cast", "Dropout", "BatchNormalization"}
_GELU_CORES = ("Gelu", "Erf", "Tanh")
_IN_GELU = (*_GELU_CORES, *RESHAPES, "Add", "Mul", "Div", "Pow", "Dropout")


def projections(graph: Graph) -> set[Node]:
    """The layers that give an attention its queries, keys and values, or read its result."""
    products = [node for block in _attention_blocks(graph) for node in block if _multiplies(node)]
    around = _nearest(products, float_sources) | _nearest(products, float_readers)
    return {node for node in around if node.is_op(*LAYERS)} - set(products)


def gelu_behind(layer: Node) -> tuple[set[Node], set[Node]]:
    """The bias and the GELU behind a matrix product, in any spelling, and what reads them."""
    inside = {layer}
    pending = float_readers(layer) if layer.is_op("MatMul", "Gemm") else []
    while pending:
        node = pending.pop()
        sources = {v.producer for v in node.inputs if v.is_float and not _is_constant(v)}
        if node not in inside and node.is_op(*_IN_GELU) and sources <= inside:
            inside.add(node)
            pending += float_readers(node)
    if not any(node.is_op(*_GELU_CORES) for node in inside):
        return set(), set()
    return inside - {layer}, {reader for node in inside for reader in float_readers(node)} - inside


def fp32_beside_int8(graph: Graph) -> set[Node]:
    """The nodes that would make such a border if they were half."""
    found: set[Node] = set()
    for block in _attention_blocks(graph):
        readers = _nearest([node for node in block if _multiplies(node)], float_readers)
        if any(node.is_op("QuantizeLinear") for node in readers):
            found |= block | {node for node in readers if node.kind in _AROUND_ATTENTION}
    for layer in filter(is_quantized_layer, graph.walk()):
        gelu, readers = gelu_behind(layer)
        if not all(node.is_op("QuantizeLinear") for node in readers):
            found |= {layer, *gelu, *readers}
    return found


def _attention_blocks(graph: Graph) -> Iterator[frozenset[Node]]:
    yield from (attention.nodes for attention in find_attention(graph))
    yield from (frozenset([node]) for node in graph.walk() if node.is_op("Attention"))


def _is_constant(value: Value) -> bool:
    return value.stored is not None or value.constant is not None


def _multiplies(node: Node) -> bool:
    return is_product(node) or node.is_op("Attention")


def _nearest(starts: list[Node], neighbours: Callable[[Node], list[Node]]) -> set[Node]:
    """What is reached over views, biases and scales alone, with those."""
    return reach(
        starts,
        lambda node: neighbours(node) if node in starts or node.kind in _AROUND_ATTENTION else [],
    )
