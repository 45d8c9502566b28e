"""How large the values get in the nodes that --fp16 would run in half."""

from __future__ import annotations

from collections.abc import Collection, Iterable

import numpy as np

from trtsurgeon.graph import Builder, Model, Node, Tensors, Value
from trtsurgeon.lowering.precision.half_region import data_inputs
from trtsurgeon.ops.base import HALF_MAX
from trtsurgeon.ops.cpu import cpu_runner


def rounded_values(node: Node) -> list[Value]:
    """What is stored in half if the node runs in half."""
    outputs = [value for value in node.outputs if value.dtype == np.float32]
    return [*(node.inputs[index] for index in data_inputs(node)), *outputs]


def overflows(model: Model, labels: Collection[str], feeds: Iterable[Tensors]) -> dict[str, float]:
    """The largest finite value of each of these nodes that half cannot hold, in graph order.

    The model is used up. Nodes inside If and Loop are not measured.
    """
    b = Builder(model.graph, "peak")
    watched = [(n.label, rounded_values(n)) for n in model.graph.nodes if n.label in labels]
    probes: dict[Value, str] = {}
    for value in dict.fromkeys(value for _, values in watched for value in values):
        # The zero is for empty tensors, and infinities stay what they are in half.
        size = b.concat([b.reshape(b.op("Abs", value), -1), b.constant([0], np.float32)], 0)
        finite = b.where(b.op("Less", size, np.inf), size, 0)
        model.graph.outputs.append(peak := b.reduce("ReduceMax", finite, 0))
        probes[value] = peak.name
    names = [(label, [probes[value] for value in values]) for label, values in watched]
    peaks = dict.fromkeys((label for label, _ in names), 0.0)
    with cpu_runner(model, "the model") as run:
        for outputs in map(run, feeds):
            for label, measured in names:
                peaks[label] = max([peaks[label], *(float(outputs[name]) for name in measured)])
    return {label: peak for label, peak in peaks.items() if peak > HALF_MAX}
