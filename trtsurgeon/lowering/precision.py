"""FP16 as a change to the graph's types."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from fnmatch import fnmatchcase

import numpy as np

from trtsurgeon import ops
from trtsurgeon.errors import BadInput
from trtsurgeon.graph import Builder, Graph, Node, Value
from trtsurgeon.graph.convert import element_type
from trtsurgeon.graph.inference import analyse
from trtsurgeon.graph.quantization import is_quantized_layer
from trtsurgeon.lowering.attention import find_attention
from trtsurgeon.lowering.half_region import data_inputs, half_region
from trtsurgeon.ops.base import HALF_MAX


@dataclass(frozen=True)
class HalfReport:
    nodes: tuple[str, ...]  # that went to half
    too_large: tuple[str, ...]  # that stay FP32 because their weights do not fit


def to_half(graph: Graph, keep_fp32: Sequence[str] = ()) -> HalfReport:
    graph.tidy()
    nodes = [node for node in graph.walk() if _computes_in_fp32(node)]
    for pattern in keep_fp32:
        if not any(is_named(node, [pattern]) for node in nodes):
            raise BadInput(
                f"--keep-fp32 {pattern!r} matches no FP32 node. It takes names with * and ?."
            )
    blocks = [attention.nodes for attention in find_attention(graph)]
    region = half_region(nodes, {node for block in blocks for node in block})
    kept = {node for node in region if is_named(node, keep_fp32)}
    too_large = {node for node in region if node not in kept and _overflows(node)}
    kept |= too_large
    for block in blocks:  # a cast inside one breaks its fusion, which can fail the build
        if any(node in kept or is_quantized_layer(node) for node in block):
            kept |= block
    chosen = [node for node in region if node not in kept]
    report = HalfReport(tuple(n.label for n in chosen), tuple(sorted(n.label for n in too_large)))
    _convert(chosen)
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
                node.outputs[index] = half = halves[single, None] = _new_half(node.graph, single)
                b.node("Cast", [half], to=element_type(np.float32)).outputs[0] = single


def _new_half(graph: Graph, like: Value) -> Value:
    half = Value(graph.model.new_name(f"{like.name}_half"))
    half.dtype, half.shape = np.dtype(np.float16), like.shape
    return half


def _as_half(b: Builder, value: Value) -> Value:
    if (content := b.graph.model.content(value)) is not None:
        return b.weights(content.astype(np.float16))
    cast = value.made_by("Cast")
    if cast and cast.inputs[0].dtype == np.uint8:  # half holds every byte
        value = cast.inputs[0]
    return b.cast(value, np.float16)
