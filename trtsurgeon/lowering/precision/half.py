"""Converting a graph to FP16, by changing its types and adding casts."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from fnmatch import fnmatchcase

import numpy as np

from trtsurgeon import ops
from trtsurgeon.errors import BadInput
from trtsurgeon.graph import Builder, Graph, Node, Value
from trtsurgeon.graph.convert import element_type
from trtsurgeon.graph.inference import analyse
from trtsurgeon.graph.quantization import is_quantized_layer
from trtsurgeon.lowering.job import HalfReport
from trtsurgeon.lowering.precision.attention import find_attention
from trtsurgeon.lowering.precision.half_pairs import LiftedPairs, lift_pairs
from trtsurgeon.lowering.precision.half_region import data_inputs, half_region
from trtsurgeon.lowering.precision.int8_borders import fp32_beside_int8
from trtsurgeon.ops.base import HALF_MAX


def to_half(
    graph: Graph,
    keep_fp32: Sequence[str] = (),
    strongly_typed: bool = False,
    across_norms: bool = False,
) -> HalfReport:
    """Only a strongly typed TensorRT has to be told the types around its INT8 layers.

    `across_norms` treats a normalization that is spelled out as it does the op: half on both sides.
    """
    graph.tidy()
    nodes = [node for node in graph.walk() if _computes_in_fp32(node)]
    for pattern in keep_fp32:
        if not any(is_named(node, [pattern]) for node in nodes):
            raise BadInput(
                f"--keep-fp32 {pattern!r} matches no FP32 node. It takes names with * and ?."
            )
    int8 = set(filter(is_quantized_layer, nodes))
    kept = fp32_beside_int8(graph) if strongly_typed else set()
    pairs = lift_pairs(graph) if strongly_typed else LiftedPairs()
    blocks = [attention.nodes for attention in find_attention(graph)]
    region = half_region(nodes, {node for block in blocks for node in block}, across_norms)
    kept |= pairs.unfit_readers | {node for node in region if is_named(node, keep_fp32)}
    too_large = {node for node in region if node not in kept and _overflows(node)}
    kept |= too_large
    for block in blocks:  # a cast inside one breaks its fusion, which can fail the build
        if not block.isdisjoint(kept | int8):
            kept |= block
    chosen = [node for node in region if node not in kept]
    labels = tuple(node.label for node in chosen if node not in int8)
    report = HalfReport(labels, tuple(sorted(node.label for node in too_large)))
    _convert(chosen)
    pairs.put_back()
    analyse(graph)
    return report


def _computes_in_fp32(node: Node) -> bool:
    if node.domain == ops.DOMAIN and data_inputs(node):
        return True
    typed = node.inputs if node.is_op("IsNaN") else node.outputs
    return bool(typed) and typed[0].dtype == np.float32


def is_named(node: Node, patterns: Iterable[str]) -> bool:
    return any(node.label == pattern or fnmatchcase(node.label, pattern) for pattern in patterns)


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
        # Of a plugin's outputs only the first can follow its feature maps.
        followers = node.outputs[:1] if node.domain == ops.DOMAIN else list(node.outputs)
        for index, single in enumerate(followers):
            if single.dtype == np.float32:
                # Readers that stay FP32, and the model's outputs, keep the tensor that they had.
                half = Value(
                    node.graph.model.new_name(f"{single.name}_half"), np.float16, single.shape
                )
                node.outputs[index] = halves[single, None] = half
                b.node("Cast", [half], to=element_type(np.float32)).outputs[0] = single


def _as_half(b: Builder, value: Value) -> Value:
    if (content := b.graph.model.content(value)) is not None:
        return b.weights(content.astype(np.float16))
    cast = value.made_by("Cast")
    if cast and cast.inputs[0].dtype == np.uint8:  # half holds every byte
        value = cast.inputs[0]
    return b.cast(value, np.float16)
