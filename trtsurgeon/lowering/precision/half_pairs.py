"""Q/DQ pairs with half scales.

A strongly typed TensorRT gives a dequantized tensor the type of its scale. With FP32 scales, all
that lies between two INT8 layers is FP32, which can be slower than plain FP16. So the pairs are
lifted out, the graph gets the types that its float model would get, and each pair goes back in
the type of its reader.
"""

from __future__ import annotations

from dataclasses import dataclass, field

import numpy as np

from trtsurgeon.graph import Array, Builder, Graph, Node, Value
from trtsurgeon.graph.quantization import is_quantized_layer
from trtsurgeon.lowering.opsets.older_spellings import REDUCTIONS
from trtsurgeon.lowering.precision.quantized import dequantized
from trtsurgeon.ops.base import HALF_MAX

_FIRST_OPSET = 13  # from which `_raise_opset` knows every change
_HALF_SCALES_OPSET = 19
_LEAST_SCALE = float(np.finfo(np.float16).tiny)  # TensorRT may read a subnormal as 0, and refuse it


@dataclass(frozen=True)
class _Pair:
    dequantize: Node
    source: Value  # the float tensor that it rounds; for weights, rounded already
    scale: Array

    @property
    def fits_half(self) -> bool:
        """A few channels of weights may be finer, since they add next to nothing to a result."""
        return bool(np.median(self.scale) >= _LEAST_SCALE and self.scale.max() * 128 <= HALF_MAX)


@dataclass(frozen=True)
class LiftedPairs:
    places: dict[tuple[Node, int], _Pair] = field(default_factory=dict)  # by reader and input

    @property
    def unfit_readers(self) -> set[Node]:
        return {reader for (reader, _), pair in self.places.items() if not pair.fits_half}

    def put_back(self) -> None:
        rounded: dict[tuple[Node, Value], Value] = {}
        if halves := [
            node for node, index in self.places if node.inputs[index].dtype == np.float16
        ]:
            _raise_opset(halves[0].graph)
        for (reader, index), pair in self.places.items():
            key = pair.dequantize, reader.inputs[index]
            if key not in rounded:
                is_half = reader.inputs[index].dtype == np.float16
                rounded[key] = _half_pair(pair, key[1]) if is_half else pair.dequantize.output
            reader.inputs[index] = rounded[key]


def lift_pairs(graph: Graph) -> LiftedPairs:
    """Make each pair's readers read the float tensor. Nothing may tidy the graph meanwhile.

    Nothing is lifted if some INT8 layer has anything but a plain pair on its data and its weights.
    """
    if graph.model.opset < _FIRST_OPSET:
        return LiftedPairs()
    places = {
        (reader, index): pair
        for node in list(graph.nodes)
        if node.is_op("DequantizeLinear") and (pair := _pair_of(node))
        for reader in node.output.consumers
        for index, value in enumerate(reader.inputs)
        if value is node.output and reader.graph is graph and reader is not graph.sink
    }
    layers = filter(is_quantized_layer, graph.walk())
    if not all((layer, index) in places for layer in layers for index in (0, 1)):
        return LiftedPairs()
    for (reader, index), pair in places.items():
        reader.inputs[index] = pair.source
    return LiftedPairs(places)


def _pair_of(dequantize: Node) -> _Pair | None:
    model, integers = dequantize.graph.model, dequantize.inputs[0]
    scale, b = model.content(dequantize.inputs[1]), Builder.replacing(dequantize)
    is_plain = integers.dtype == np.int8 and not dequantize.attrs.get("block_size")
    if scale is None or scale.dtype != np.float32 or not is_plain:
        return None
    if (weights := dequantized(dequantize)) is not None:
        return _Pair(dequantize, b.weights(weights), scale)
    quantize = integers.made_by("QuantizeLinear")
    if quantize is None or quantize.inputs[0].dtype != np.float32:
        return None
    own_scale, axis = model.content(quantize.inputs[1]), dequantize.attrs.get("axis", 1)
    if own_scale is None or not np.array_equal(own_scale, scale):
        return None
    if scale.size > 1 and quantize.attrs.get("axis", 1) != axis:
        return None
    if (weights := model.content(quantize.inputs[0])) is None:
        return _Pair(dequantize, quantize.inputs[0], scale)
    # Whole steps give the same integers in half, where the raw weights could round the other way.
    steps = scale.reshape([-1 if i == axis % weights.ndim else 1 for i in range(weights.ndim)])
    rounded = np.asarray(np.rint(weights / steps).clip(-128, 127) * steps)
    return _Pair(dequantize, b.weights(rounded), scale)


def _half_pair(pair: _Pair, half: Value) -> Value:
    b = Builder.replacing(pair.dequantize)
    scale = np.asarray(np.maximum(pair.scale, _LEAST_SCALE), np.float16)
    factors = b.weights(scale), b.weights(np.zeros(scale.shape, np.int8))
    attrs = {"axis": pair.dequantize.attrs.get("axis", 1)} if scale.size > 1 else {}
    integers = b.op("QuantizeLinear", half, *factors, **attrs)
    return b.op("DequantizeLinear", integers, *factors, **attrs)


def _raise_opset(graph: Graph) -> None:
    """To the first with half scales. Other ops only gained types and harmless defaults by then."""
    before = graph.model.opset
    if before >= _HALF_SCALES_OPSET:
        return
    graph.model.opsets[""] = _HALF_SCALES_OPSET
    for node in graph.walk():
        if node.is_op(*REDUCTIONS) and "axes" in node.attrs:
            node.inputs.append(Builder.replacing(node).shape(*node.attrs.pop("axes")))
        elif node.is_op("Split") and node.input(1) is None:
            node.attrs["num_outputs"] = len(node.outputs)
        elif node.is_op("RoiAlign") and before < 16:
            node.attrs["coordinate_transformation_mode"] = "output_half_pixel"
