"""FP16 as a change to the graph's types.

Dense layers go to half, and so does what only carries their feature maps to the next dense layer.
The rest, which is where a detector computes boxes, scores and levels, stays FP32: half cannot hold
the area of a 256 x 256 box.
"""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from fnmatch import fnmatchcase

import numpy as np

from trtsurgeon import ops
from trtsurgeon.errors import BadInput
from trtsurgeon.graph import Builder, Graph, Node, Value
from trtsurgeon.graph.convert import element_type
from trtsurgeon.graph.evaluate import MOVES
from trtsurgeon.graph.inference import analyse
from trtsurgeon.ops.base import HALF_MAX

_ACTIVATIONS = {
    "Relu",
    "LeakyRelu",
    "PRelu",
    "Clip",
    "Sigmoid",
    "HardSigmoid",
    "HardSwish",
    "Tanh",
    "Mish",
    "Softplus",
    "Elu",
    "Gelu",
}
_POOLS = {"MaxPool", "AveragePool", "GlobalAveragePool", "GlobalMaxPool"}
_FEATURE_PLUGINS = {op.kind() for op in (ops.LeakyRelu, ops.MaxPool, ops.Spp, ops.PyramidTopK)}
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


@dataclass(frozen=True)
class HalfReport:
    nodes: tuple[str, ...]  # that went to half
    too_large: tuple[str, ...]  # that stay FP32 because their weights do not fit


def data_inputs(node: Node) -> list[int]:
    """The positions of the inputs that share the type of the node's output."""
    positions = range(len(node.inputs))
    if node.domain == ops.DOMAIN:
        positions = positions[ops.OPS[node.op].feature_inputs]
    elif node.is_op("Resize", "RoiAlign"):
        positions = positions[:1]
    return [index for index in positions if node.inputs[index].dtype == np.float32]


def is_dense(node: Node) -> bool:
    if node.is_op("Conv", "ConvTranspose"):
        # After a Softmax it is an expected value: YOLO's box sides.
        source = node.inputs[0]
        while mover := source.made_by(*MOVES):
            source = mover.inputs[0]
        return source.made_by("Softmax") is None
    if node.is_op("Gemm", "MatMul"):
        summed = (node.inputs[0].shape or ("?",))[0 if node.attrs.get("transA") else -1]
        return isinstance(summed, str) or summed >= _SHORTEST_DENSE_SUM
    return (
        node.domain == ops.DOMAIN and node.kind not in _FEATURE_PLUGINS and bool(data_inputs(node))
    )


def to_half(graph: Graph, keep_fp32: Sequence[str] = ()) -> HalfReport:
    graph.tidy()
    nodes = [node for node in graph.walk() if node.outputs and node.output.dtype == np.float32]
    for pattern in keep_fp32:
        if not any(_is_named(node, [pattern]) for node in nodes):
            raise BadInput(
                f"--keep-fp32 {pattern!r} matches no FP32 node. It takes names with * and ?."
            )
    chosen = [node for node in _half_region(nodes) if not _is_named(node, keep_fp32)]
    too_large = {node for node in chosen if _overflows(node)}
    chosen = [node for node in chosen if node not in too_large]
    report = HalfReport(tuple(n.label for n in chosen), tuple(sorted(n.label for n in too_large)))
    _convert(chosen)
    analyse(graph)
    return report


def _is_named(node: Node, patterns: Iterable[str]) -> bool:
    return any(node.label == pattern or fnmatchcase(node.label, pattern) for pattern in patterns)


def _sources(node: Node) -> list[Node | None]:
    values = (node.inputs[index] for index in data_inputs(node))
    return [value.producer for value in values if value.stored is None and value.constant is None]


def _is_square(node: Node) -> bool:
    """As in a variance, which overflows half long before its terms do."""
    return node.is_op("Mul") and node.inputs[0] is node.inputs[1]


def _half_region(nodes: list[Node]) -> list[Node]:
    dense = {node for node in nodes if is_dense(node)}
    carriers = [node for node in nodes if node.kind in _CARRIERS and not _is_square(node)]
    fed = set(dense)
    for node in carriers:
        if any(source in fed for source in _sources(node)):
            fed.add(node)
    half = set(dense)
    for node in reversed(nodes):
        if node in half:
            half.update(source for source in _sources(node) if source in fed)
    for node in carriers:
        sources = _sources(node)
        if node.kind in _FOLLOWERS and sources and all(source in half for source in sources):
            half.add(node)
    return [node for node in nodes if node in half]


def _overflows(node: Node) -> bool:
    contents = (node.graph.model.content(node.inputs[index]) for index in data_inputs(node))
    return any(
        content is not None and (np.isfinite(content) & (np.abs(content) > HALF_MAX)).any()
        for content in contents
    )


def _convert(nodes: list[Node]) -> None:
    halves: dict[tuple[Value, Graph | None], Value] = {}
    for node in nodes:
        b = Builder(node.graph, "fp16")
        for index in data_inputs(node):
            value = node.inputs[index]
            if (half := halves.get((value, None)) or halves.get((value, node.graph))) is None:
                half = halves[value, node.graph] = _as_half(b, value)
            node.inputs[index] = half
        for index, single in enumerate(list(node.outputs)):
            if single.dtype == np.float32:
                # Readers that stay FP32, and the model's outputs, keep the tensor that they had.
                node.outputs[index] = half = halves[single, None] = _new_half(node.graph, single)
                b.node("Cast", [half], to=element_type(np.float32)).outputs[0] = single


def _new_half(graph: Graph, like: Value) -> Value:
    half = Value(graph.model.new_name(f"{like.name}_half"))
    half.dtype, half.shape = np.dtype(np.float16), like.shape
    return half


def _as_half(b: Builder, value: Value) -> Value:
    content = b.graph.model.content(value)
    return b.cast(value, np.float16) if content is None else b.weights(content.astype(np.float16))
