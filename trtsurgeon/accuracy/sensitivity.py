"""How much quantizing each layer alone changes the model's outputs."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np
from onnx import GraphProto

from trtsurgeon.accuracy.pairs import Ranges, pair, tensor_scales, weights_pair
from trtsurgeon.accuracy.placement import Placement
from trtsurgeon.graph import Array, Builder, Graph, Model, Node, Tensors, Value
from trtsurgeon.ops.cpu import on_cpu
from trtsurgeon.progress import log


def measure_sensitivity(
    model: Model,
    placement: Placement,
    head: Sequence[Node],
    ranges: Ranges,
    feeds: Sequence[Tensors],
) -> list[float]:
    """For each layer, the error that it causes in the head's outputs, as a share of their spread.

    The model is used up: it gets an input that says which layer rounds, so that one session serves.
    """
    graph = model.graph
    switch = graph.add_input("rounded_layer", np.int64)
    scales = tensor_scales(placement, ranges)
    for index, layer in enumerate(placement.layers):
        _make_switchable(layer, switch, index, scales[layer.inputs[0]])
    graph.outputs.clear()
    graph.outputs.extend(node.output for node in head)

    errors, spread = np.zeros(len(placement.layers)), 0.0
    run = on_cpu(model, "the model")
    for number, feed in enumerate(feeds):
        exact = list(run(feed | {switch.name: np.array(-1, np.int64)}).values())
        spread += sum(array.var(dtype=np.float64) * array.size for array in exact)
        for index in range(len(errors)):
            done = number * len(errors) + index
            log.info("Trying each layer in INT8: %d of %d", done + 1, len(feeds) * len(errors))
            found = run(feed | {switch.name: np.array(index, np.int64)}).values()
            errors[index] += sum(np.square(a - b).sum() for a, b in zip(found, exact, strict=True))
    return [float(share) for share in np.sqrt(errors / (spread or 1))]


def _make_switchable(layer: Node, switch: Value, index: int, scale: Array) -> None:
    b, operands = Builder.replacing(layer), list(layer.inputs)
    rounding, exact = (Graph(b.graph.model, GraphProto(name=name)) for name in ("int8", "float"))
    inner = Builder(rounding, layer.label)
    rounded = [pair(inner, operands[0], scale), weights_pair(inner, layer), *operands[2:]]
    rounding.outputs.append(inner.copy(layer, rounded).output)
    exact.outputs.append(Builder(exact, layer.label).copy(layer, operands).output)
    is_on = b.op("Equal", switch, index)
    choice = b.node("If", [is_on], then_branch=rounding, else_branch=exact)
    layer.outputs[0], choice.outputs[0] = choice.output, layer.output
