"""Turning each FP16 node that a chain can compute into a layer.

Each node is read as the end of a pattern. So the Sigmoid of a SiLU gets a layer too, which nothing
reads unless another node needs it.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping
from contextlib import suppress

import numpy as np

from trtsurgeon import ops
from trtsurgeon.graph import Array, Graph, Node, Value
from trtsurgeon.graph.evaluate import RESHAPES
from trtsurgeon.graph.matching import half_before_cast
from trtsurgeon.lowering.chain import tokens, windows
from trtsurgeon.lowering.chain.activations import find_activation
from trtsurgeon.lowering.chain.attention import REARRANGING, on_whole_packs, read_attention
from trtsurgeon.lowering.chain.facts import Facts, Unfit, fits_half, require
from trtsurgeon.lowering.chain.layers import (
    Attention,
    Elementwise,
    GlobalPool,
    Layer,
    Map,
    Pool,
    Reading,
)
from trtsurgeon.ops.chain.steps import PACK, Operation, Reduction

_POOLS = ("MaxPool", "AveragePool", ops.MaxPool.kind())
_RESIZES = ("Resize", "Upsample")
_GLOBAL = {
    "GlobalAveragePool": Reduction.MEAN,
    "GlobalMaxPool": Reduction.MAX,
    "ReduceMean": Reduction.MEAN,
    "ReduceMax": Reduction.MAX,
}
Reader = Callable[[Node, Facts], Reading]


def read_layers(graph: Graph, facts: Facts) -> list[Layer]:
    """In the graph's order."""
    order = {node: place for place, node in enumerate(graph.nodes)}
    layers: list[Layer] = []
    for node in graph.nodes:
        is_half = node.outputs and node.output.dtype == np.float16 and node.output.constant is None
        if is_half and facts.is_map(node.output) and not facts.is_kept(node):
            with suppress(Unfit):
                layers += _layers_of(node, facts, order)
    return layers


def _layers_of(node: Node, facts: Facts, order: Mapping[Node, int]) -> list[Layer]:
    if node.is_op(ops.Spp.kind()):
        return _pools_of_spp(node, facts)
    if found := find_activation(node.output, facts, order):
        reading: Reading = Elementwise(activation=found[1]), [facts.channels(found[0])]
    elif node.kind in _READERS:
        reading = _READERS[node.kind](node, facts)
    else:
        raise Unfit
    op, inputs = reading
    if isinstance(op, Attention) and any(len(each) % (op.heads * PACK) for each in inputs):
        layers, channels = on_whole_packs(op, inputs, node)
    else:
        output = Map(facts.count(node.output), node.output)
        layers, channels = [Layer(op, inputs, output, node)], output.whole
    facts.made.update(layer.output for layer in layers)
    facts.define(node.output, channels)
    return layers


def _pools_of_spp(node: Node, facts: Facts) -> list[Layer]:
    source, kernels = facts.channels(node.inputs[0]), ops.Spp.of(node).kernels
    pools = {
        side: Layer(Pool.centred_max(side), [source], Map(len(source)), node)
        for side in kernels
        if side > 1
    }
    parts = (pools[side].output.whole if side > 1 else source for side in kernels)
    facts.made.update(pool.output for pool in pools.values())
    facts.define(node.output, tuple(channel for part in parts for channel in part))
    return list(pools.values())


def _scaling(source: Value, scale: Array | float, shift: Array | float, facts: Facts) -> Reading:
    count = facts.count(source)
    factors = np.full(count, scale, np.float32), np.full(count, shift, np.float32)
    require(fits_half(*factors))
    return Elementwise(scale_and_shift=factors), [facts.channels(source)]


def _read_batch_norm(node: Node, facts: Facts) -> Reading:
    require(not any(node.outputs[1:]) and not node.attrs.get("training_mode"))
    gain, bias, mean, variance = map(facts.weights, node.inputs[1:])
    require(gain.ndim == 1 and not facts.token_order(node.output))
    scale = gain / np.sqrt(variance + node.attrs.get("epsilon", 1e-5))
    return _scaling(node.inputs[0], scale, bias - mean * scale, facts)


def _read_arithmetic(node: Node, facts: Facts) -> Reading:
    require(len(node.inputs) == 2)
    first, second = node.inputs
    if (content := facts.content(second)) is not None:
        number = _by_channel(content, first, node, facts)
        if node.is_op("Add", "Sum", "Sub"):
            return _scaling(first, 1, -number if node.is_op("Sub") else number, facts)
        require(node.is_op("Mul") or number.all())
        return _scaling(first, number if node.is_op("Mul") else 1 / number, 0, facts)
    require(not node.is_op("Div"))
    if (content := facts.content(first)) is not None:
        number = _by_channel(content, second, node, facts)
        if node.is_op("Mul"):
            return _scaling(second, number, 0, facts)
        return _scaling(second, -1 if node.is_op("Sub") else 1, number, facts)
    require(not node.is_op("Sub"))
    return _read_pair(node, facts)


def _by_channel(content: Array, source: Value, node: Node, facts: Facts) -> Array:
    require(facts.are_alike(source, node.output))
    rank = len(facts.trials[0].shapes[source])
    shape = (1,) * (rank - content.ndim) + content.shape
    require(content.size == shape[facts.channel_axis(source)])
    return content.reshape(-1).astype(np.float32)


def _read_pair(node: Node, facts: Facts) -> Reading:
    """One operand may have a single pixel, as in a squeeze-and-excitation."""
    whole, rank = facts.sizes(node.output), len(facts.trials[0].shapes[node.output])
    single = [size._replace(height=1, width=1) for size in whole]
    operands = []
    for value in node.inputs:
        spread = value.made_by("Expand")
        source = spread.inputs[0] if spread and facts.is_map(spread.inputs[0]) else value
        require(facts.count(source) == facts.count(node.output))
        require(len(facts.trials[0].shapes[source]) == rank)
        is_alike = facts.token_order(source) is facts.token_order(node.output)
        require(is_alike or all(size.images == 1 for size in whole))
        operands.append(source)
    large, small = sorted(operands, key=lambda value: facts.sizes(value) != whole)
    require(facts.sizes(large) == whole and facts.sizes(small) in (whole, single))
    operation = Operation.MUL if node.is_op("Mul") else Operation.ADD
    op = Elementwise(operation, broadcasts=facts.sizes(small) != whole)
    return op, [facts.channels(large), facts.channels(small)]


def _read_global_pool(node: Node, facts: Facts) -> Reading:
    require(node.inputs[0].rank == 4)
    if node.op.startswith("Reduce"):
        require({axis % 4 for axis in node.integers("axes", 1) or ()} == {2, 3})
    return GlobalPool(_GLOBAL[node.op]), [facts.channels(node.inputs[0])]


def _read_between_casts(node: Node, facts: Facts) -> Reading:
    """A pool or a resize in FP32 between half maps, which is how the chain computes any.

    The precision pass leaves a ReduceMean so, and converters of whole models a Resize.
    """
    value = node.inputs[0]
    while reshape := value.made_by(*RESHAPES):
        value = reshape.inputs[0]
    inner = value.made_by(*_GLOBAL, *_RESIZES, *_POOLS)
    if inner is None or facts.is_kept(inner) or not half_before_cast(inner.inputs[0]):
        raise Unfit
    require(not facts.token_order(node.output) and facts.count(value) == facts.count(node.output))
    require(facts.sizes(value) == facts.sizes(node.output))
    return _READERS[inner.kind](inner, facts)


def _first_of(*readers: Reader) -> Reader:
    def read(node: Node, facts: Facts) -> Reading:
        for reader in readers[:-1]:
            with suppress(Unfit):
                return reader(node, facts)
        return readers[-1](node, facts)

    return read


_ARITHMETIC = _first_of(_read_arithmetic, tokens.read_table)
_READERS: Mapping[str, Reader] = {
    "Conv": windows.read_conv,
    "ConvTranspose": windows.read_conv_transpose,
    "BatchNormalization": _read_batch_norm,
    "Cast": _first_of(tokens.read_norm, _read_between_casts),
    "Concat": tokens.read_levels,
    **dict.fromkeys(tokens.NORMS, tokens.read_norm),
    **dict.fromkeys(_POOLS, windows.read_pool),
    **dict.fromkeys(_RESIZES, windows.read_resize),
    **dict.fromkeys(("Add", "Sum", "Sub"), _ARITHMETIC),
    **dict.fromkeys(("Mul", "Div"), _first_of(tokens.read_norm, _ARITHMETIC)),
    **dict.fromkeys(("Gemm", "MatMul"), tokens.read_dense),
    **dict.fromkeys(_GLOBAL, _read_global_pool),
    **dict.fromkeys(
        REARRANGING, _first_of(read_attention, tokens.read_norm, tokens.read_flattening)
    ),
}
