"""Writing Q/DQ pairs: symmetric, with one scale for a tensor and one for each output channel."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import numpy as np

from trtsurgeon.accuracy.placement import Placement, weights_of
from trtsurgeon.errors import BadInput
from trtsurgeon.graph import Array, Builder, Graph, Node, Value

OPSET = 13  # the first with a scale for each channel
Ranges = Mapping[str, float]  # the largest magnitude that a tensor keeps, by its name

_STEPS = 127
# TensorRT wants positive scales, and multiplies them. This serves tensors that are all zero.
_LEAST_SCALE = 2.0**-24


def insert_pairs(graph: Graph, placement: Placement, ranges: Ranges) -> None:
    scales = tensor_scales(placement, ranges)
    for value, readers in placement.readers.items():
        rounded = pair(Builder(graph, value.name), value, scales[value])
        for reader in readers:
            reader.rewire(value, rounded)
    for layer in placement.layers:
        # The weights stay float, behind a QuantizeLinear: every TensorRT takes that form.
        layer.inputs[1] = weights_pair(Builder.replacing(layer), layer)
    graph.tidy()


def tensor_scales(placement: Placement, ranges: Ranges) -> dict[Value, Array]:
    sources, scales = set(placement.sources), {}
    for group in placement.groups():
        widest = max(ranges[value.name] for value in group if value in sources)
        scales.update(dict.fromkeys(group, _scale(np.array(widest))))
    return scales


def pair(b: Builder, value: Value, scale: Array, **attrs: Any) -> Value:
    factors = b.weights(scale), b.weights(np.zeros(scale.shape, np.int8))
    integers = b.op("QuantizeLinear", value, *factors, **attrs)
    return b.op("DequantizeLinear", integers, *factors, **attrs)


def weights_pair(b: Builder, layer: Node) -> Value:
    value = weights_of(layer)
    assert value is not None and value.stored is not None
    weights = layer.graph.model.read(value.stored)
    if not np.isfinite(weights).all():
        raise BadInput(f"The weights of '{layer.label}' are not finite. Export the model again.")
    axis = 0 if layer.is_op("Conv") or layer.attrs.get("transB") else 1
    peaks = np.abs(weights).max(tuple(other for other in range(weights.ndim) if other != axis))
    return pair(b, value, _scale(peaks), axis=axis)


def _scale(peaks: Array) -> Array:
    return np.asarray(np.maximum(peaks / _STEPS, _LEAST_SCALE), np.float32)
