"""FP16 on the CPU: the nodes that overflow, and the search for those that must stay FP32.

A simulated model stays FP32, and what a half node reads and writes is rounded to half. That gives
half's range and its rounding of stored values. It does not give sums that a GPU also keeps in half.
"""

from __future__ import annotations

from bisect import bisect_left
from collections.abc import Callable, Collection, Iterable, Sequence

import numpy as np
from onnx import TensorProto

from trtsurgeon.graph import Builder, Model, Tensors, Value
from trtsurgeon.lowering.precision.half_region import data_inputs
from trtsurgeon.ops.base import HALF_MAX
from trtsurgeon.ops.cpu import on_cpu
from trtsurgeon.runners.candidates import Candidate

_SINGLE_PICKS = 4  # after these the search takes a whole run of nodes, in one more bisection


def overflows(model: Model, labels: Collection[str], feeds: Iterable[Tensors]) -> dict[str, float]:
    """The largest finite value of each of these nodes that half cannot hold, in graph order.

    The model is used up. Nodes inside If and Loop are not measured.
    """
    b, probes = Builder(model.graph, "peak"), []
    for node in [node for node in model.graph.nodes if node.label in labels]:
        stored = (node.inputs[index] for index in data_inputs(node))
        for value in (*stored, *(value for value in node.outputs if value.dtype == np.float32)):
            # The zero is for empty tensors, and infinities stay what they are in half.
            size = b.concat([b.reshape(b.op("Abs", value), -1), b.constant([0], np.float32)], 0)
            peak = b.reduce("ReduceMax", b.where(b.op("Less", size, np.inf), size, 0), 0)
            model.graph.outputs.append(peak)
            probes.append((node.label, peak.name))
    peaks: dict[str, float] = {}
    for outputs in map(on_cpu(model, "the model"), feeds):
        for label, name in probes:
            peaks[label] = max(peaks.get(label, 0), float(outputs[name]))
    return {label: peak for label, peak in peaks.items() if peak > HALF_MAX}


def simulate_half(model: Model, labels: Sequence[str]) -> Callable[[Collection[str]], Candidate]:
    """A function from the nodes to keep in FP32 to a candidate. The model is used up."""
    switches = model.graph.add_input("in_half", np.bool_, (len(labels),))
    places = {label: place for place, label in enumerate(labels)}
    for node in model.graph.walk():
        if node.label not in places:
            continue
        b = Builder(node.graph, "half")
        is_half = b.take(switches, 0, places[node.label])
        for index in data_inputs(node):
            node.inputs[index] = _rounded(b, node.inputs[index], is_half)
        for value in list(node.outputs):
            if value.dtype == np.float32:
                readers = value.consumers
                b.replace(value, _rounded(b, value, is_half), readers)
    run = on_cpu(model, "the model in FP16")

    def with_fp32(kept: Collection[str]) -> Candidate:
        setting = {switches.name: np.array([label not in kept for label in labels], np.bool_)}
        return Candidate(lambda feed: run({**feed, **setting}), "fp16", model.metadata)

    return with_fp32


def _rounded(b: Builder, value: Value, is_half: Value) -> Value:
    half = b.op("Cast", value, to=TensorProto.FLOAT16)
    return b.op("Where", is_half, b.op("Cast", half, to=TensorProto.FLOAT), value)


def nodes_to_keep(
    labels: Sequence[str], known: Collection[str], passes: Callable[[set[str]], bool]
) -> list[str]:
    """Few nodes, beside the `known` ones, with which `passes` holds. It must hold with them all.

    Each round finds the node at which the start of the graph, in half, first fails.
    """
    kept = set(known)
    rest = [label for label in labels if label not in kept]
    for _ in range(_SINGLE_PICKS):
        if not rest or passes(kept):
            break
        first = bisect_left(
            range(len(rest) - 1), True, key=lambda i: not passes({*kept, *rest[i + 1 :]})
        )
        kept.add(rest[first])
        rest = rest[first + 1 :]
    else:
        count = bisect_left(range(len(rest)), True, key=lambda n: passes({*kept, *rest[:n]}))
        kept.update(rest[:count])
    return [label for label in labels if label in kept]
