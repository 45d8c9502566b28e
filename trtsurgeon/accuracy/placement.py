"""Where Q/DQ pairs go, so that TensorRT fuses them away.

A pair stands on the data and the weights of each INT8 layer. Pairs also go around the joins and
residual adds between such layers: without them, those would run in float between two conversions.
"""

from __future__ import annotations

import math
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass

import numpy as np

from trtsurgeon.graph import Graph, Node, Value
from trtsurgeon.graph.evaluate import moved_inputs
from trtsurgeon.graph.neighbours import reach
from trtsurgeon.graph.quantization import BETWEEN, LAYERS
from trtsurgeon.lowering.precision.half_region import is_dense
from trtsurgeon.lowering.precision.int8_borders import gelu_behind, projections

_SELECTIONS = ("TopK", "NonMaxSuppression", "NonZero", "ArgMax")
_JOINS = ("Concat", "Split", "Slice", "MaxPool")
_AFTER_ADD = ("Relu", "LeakyRelu", "Clip", "HardSwish")
_STEM_STRIDE = 4
_INT8_CHANNELS = 32  # that TensorRT's INT8 kernels read at a time; fewer are padded


@dataclass(frozen=True)
class Survey:
    """A model's layers with weights, by what may become of them."""

    candidates: tuple[Node, ...]
    left: dict[Node, str]  # with the reason
    head: tuple[Node, ...]  # the last layers before decoding, whose outputs are in fixed places


@dataclass(frozen=True)
class Placement:
    layers: tuple[Node, ...]
    readers: dict[Value, list[Node]]  # of each quantized tensor, those that read it so
    joins: tuple[Node, ...]  # their inputs and outputs share one scale

    @property
    def sources(self) -> list[Value]:
        """The tensors to calibrate. What a join gives holds no new numbers."""
        joined = {value for join in self.joins for value in join.outputs}
        return [value for value in self.readers if value not in joined]

    def groups(self) -> list[list[Value]]:
        """The tensors that share a scale."""
        group_of = {value: [value] for value in self.readers}
        for join in self.joins:
            ends = (value for value in (*moved_inputs(join), *join.outputs) if value in group_of)
            merged = list(dict.fromkeys(member for end in ends for member in group_of[end]))
            group_of.update(dict.fromkeys(merged, merged))
        return list({id(group): group for group in group_of.values()}.values())


def survey(graph: Graph, quantize_stem: bool = False) -> Survey:
    selections = [node for node in graph.nodes if node.is_op(*_SELECTIONS)]
    selected = _downstream(graph, selections)
    last = _last_layers([*graph.outputs, *(v for node in selections for v in node.inputs)])
    beside_attention = projections(graph)
    candidates, left = [], {}
    for node in graph.walk():
        if not node.is_op(*LAYERS) or (node.is_op("MatMul") and weights_of(node) is None):
            continue
        if node in selected:
            left[node] = "follows a selection by score"
        elif not is_dense(node):
            left[node] = "decodes boxes"
        elif node in last:
            left[node] = "gives the head's outputs"
        elif node in beside_attention:
            left[node] = "is a projection of an attention"
        elif reason := _why_unfit(node, graph):
            left[node] = reason
        else:
            candidates.append(node)
    stem = [] if quantize_stem else _narrow_stem(graph, candidates)
    left |= dict.fromkeys(stem, "is in a narrow stem; see --quantize-stem")
    head = tuple(node for node in graph.nodes if node in last and node not in selected)
    return Survey(tuple(node for node in candidates if node not in left), left, head)


def before_float_gelu(layers: Collection[Node]) -> set[Node]:
    """Those of these layers that must stay float, since a float node reads their GELU."""
    readers, int8 = {layer: gelu_behind(layer)[1] for layer in layers}, set(layers)
    while unsafe := {layer for layer in int8 if not readers[layer] <= int8}:
        int8 -= unsafe
    return set(layers) - int8


def weights_of(layer: Node) -> Value | None:
    """Exporters put an Identity before weights that several layers share."""
    value = layer.inputs[1]
    while copy := value.made_by("Identity"):
        value = copy.inputs[0]
    return value if value.stored is not None else None


def _why_unfit(layer: Node, graph: Graph) -> str | None:
    weights = weights_of(layer)
    if layer.graph is not graph:
        return "lies in a subgraph"
    if weights is None:
        return "has weights that are not constant"
    if weights.dtype != np.float32:
        return "is not FP32"
    is_matrix = weights.rank == 2 or layer.is_op("Conv", "ConvTranspose")
    if not is_matrix or (layer.is_op("ConvTranspose") and _is_grouped(layer)):
        return "has no single axis of output channels"
    return None


def _narrow_stem(graph: Graph, layers: Sequence[Node]) -> list[Node]:
    """The first layers, on the largest maps, if some have too few channels to fill INT8 kernels.

    Few channels also average out little of the rounding, so these are the most sensitive layers.
    """
    shrinkage = dict.fromkeys(graph.fed_inputs, 1)  # in area; the most on the way to each tensor
    stem = []
    for node in graph.nodes:
        if before := max((shrinkage.get(value, 0) for value in node.reads()), default=0):
            steps = node.integers("steps", 4) if node.is_op("Slice") else node.attrs.get("strides")
            shrinkage |= dict.fromkeys(node.outputs, before * abs(math.prod(steps or ())))
            if node in layers and node.is_op("Conv") and before <= _STEM_STRIDE**2:
                stem.append(node)
    is_narrow = any(_fewest_channels(layer) < _INT8_CHANNELS for layer in stem[1:])
    return stem if is_narrow and 4 * len(stem) <= len(layers) else []


def _fewest_channels(conv: Node) -> int:
    weights = weights_of(conv)
    assert weights is not None and weights.stored is not None
    made, read = weights.stored.dims[:2]
    return int(min(made, read * conv.attrs.get("group", 1)))


def _last_layers(ends: Iterable[Value]) -> set[Node]:
    """The dense layers that reach these tensors with no other one on the way."""

    def producers(values: Iterable[Value]) -> set[Node]:
        """A value of no known type may be data, as behind another vendor's NMS."""
        return {v.producer for v in values if v.producer and (v.is_float or v.dtype is None)}

    last = producers(ends)
    last |= reach(last, lambda node: () if is_dense(node) else producers(node.reads()))
    return set(filter(is_dense, last))


def _downstream(graph: Graph, starts: Iterable[Node]) -> set[Node]:
    found = set(starts)
    for node in graph.nodes:
        if any(value.producer in found for value in node.reads()):
            found.add(node)
    return found


def place(graph: Graph, layers: Collection[Node], kept: Collection[Node] = ()) -> Placement:
    """The pairs for these layers. Nodes in `kept` stay float, and read float tensors."""
    chosen = [node for node in graph.nodes if node in layers and node not in kept]
    fed = _fed_by(graph, set(chosen))
    readers: dict[Value, list[Node]] = {}
    for layer in chosen:
        readers.setdefault(layer.inputs[0], []).append(layer)
    joins = []
    for node in reversed(graph.nodes):
        if node in kept or fed.isdisjoint(node.inputs):
            continue
        if _is_join(node) and _is_read_only_as_int8(node, readers):
            joins.append(node)
            inputs = moved_inputs(node)
        elif _is_residual_add(node) and _leads_to(node.output, readers):
            inputs = _rounded_sides(node, chosen)
        else:
            continue
        for value in dict.fromkeys(inputs):
            readers.setdefault(value, []).append(node)
    return Placement(tuple(chosen), readers, tuple(joins))


def _fed_by(graph: Graph, layers: set[Node]) -> set[Value]:
    """What these layers give, up to the next layer."""
    fed: set[Value] = set()
    for node in graph.nodes:
        if node in layers or (node.kind in BETWEEN and not fed.isdisjoint(node.inputs)):
            fed.update(node.outputs)
    return fed


def _is_join(node: Node) -> bool:
    """Whether it only picks among its inputs' numbers, so that rounding commutes with it."""
    if node.is_op("Resize"):
        is_crop = node.attrs.get("coordinate_transformation_mode") == "tf_crop_and_resize"
        return node.attrs.get("mode", "nearest") == "nearest" and not is_crop
    return node.is_op(*_JOINS) and all(map(_is_feature_map, moved_inputs(node)))


def _is_feature_map(value: Value) -> bool:
    return value.dtype == np.float32 and value.stored is None and value.constant is None


def _is_read_only_as_int8(node: Node, readers: dict[Value, list[Node]]) -> bool:
    return any(value in readers for value in node.outputs) and all(
        reader in readers.get(value, ()) or reader.is_op("Shape")
        for value in node.outputs
        for reader in value.consumers
    )


def _is_residual_add(node: Node) -> bool:
    return node.is_op("Add") and all(
        _is_feature_map(value) and value.rank == node.output.rank for value in node.inputs
    )


def _leads_to(value: Value, quantized: Collection[Value]) -> bool:
    activations = (reader for reader in value.consumers if reader.is_op(*_AFTER_ADD))
    return value in quantized or any(node.output in quantized for node in activations)


def _rounded_sides(add: Node, layers: Collection[Node]) -> list[Value]:
    """Both, unless a convolution can add the other side itself, which a pair would prevent.

    Behind an activation it cannot. TensorRT 8 tries with a grouped one, and finds no kernel.
    """
    direct = {value: conv for value in add.inputs if (conv := _convolution_of(value))}
    if any(conv not in layers for conv in direct.values()):
        return []
    fused = next((value for value, conv in direct.items() if not _is_grouped(conv)), None)
    return [value for value in add.inputs if value is not fused]


def _convolution_of(value: Value) -> Node | None:
    norm = value.made_by("BatchNormalization")
    conv = (norm.inputs[0] if norm else value).made_by("Conv")
    return conv if len(value.consumers) == 1 else None


def _is_grouped(layer: Node) -> bool:
    return bool(layer.attrs.get("group", 1) > 1)
