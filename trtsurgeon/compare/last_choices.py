"""A graph's final NMS, TopK and threshold: their settings, and rerunning them.

Only the nodes after those layers run again, from the tensors of the first run. What a threshold, an
NMS, a TopK or an ArgMax looks at is changed, and the numbers that end up in the rows are not.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable
from dataclasses import asdict, dataclass, fields

import numpy as np

from trtsurgeon.compare.tolerance import Tolerance
from trtsurgeon.graph import Builder, Model, Node, Tensors, Value
from trtsurgeon.graph.walking import nodes_behind
from trtsurgeon.heads.tracing import SELECTING, Tracer
from trtsurgeon.lowering.precision.half_region import is_dense
from trtsurgeon.ops.cpu import on_cpu
from trtsurgeon.ops.excerpt import excerpt

_RANKING = (*SELECTING, "ArgMax")
_COMPARING = ("Greater", "GreaterOrEqual", "Less", "LessOrEqual")
_SUNK = 1e4  # taken from a score, so that it ranks below all others


@dataclass(frozen=True)
class Change:
    lowered: float = 0  # the score thresholds, by so much
    iou: float = 0  # added to the IoU thresholds
    off_top_k: float = 0  # taken from the scores that a TopK would pick
    off_arg_max: float = 0
    ceiling: float = np.inf  # scores from here up rank last
    most: float = 2**30  # boxes that an NMS keeps


class LastChoices:
    def __init__(self, model: Model) -> None:
        graph = model.graph
        graph.tidy()
        self._model, self._tracer = model, Tracer(graph)
        # For each value, the choices that it depends on, and those with a layer in between.
        behind, behind_layers = (defaultdict[Value, frozenset[Node]](frozenset) for _ in range(2))
        for node in graph.nodes:
            choices = frozenset[Node]().union(*(behind[value] for value in node.reads()))
            layered = frozenset[Node]().union(*(behind_layers[value] for value in node.reads()))
            if any(is_dense(part) or part.is_op("RoiAlign", "Resize") for part in node.walk()):
                layered = choices
            elif any(map(self._chooses, node.walk())):
                choices |= {node}
            for value in node.outputs:
                behind[value], behind_layers[value] = choices, layered
        last = {node for value in graph.outputs for node in behind[value] - behind_layers[value]}
        early = {node for value in graph.outputs for node in behind_layers[value]} - last
        self.has_early_choices = any(part.is_op(*SELECTING) for n in early for part in n.walk())
        rerun = {v for v in behind if behind[v] & last and not behind_layers[v] & last}
        known = {value for value in behind if value not in rerun and not value.made_by("Constant")}
        self.outputs = [value for value in dict.fromkeys(graph.outputs) if value in rerun]
        self._nodes = nodes_behind(graph, self.outputs, known)
        self.parts = [part for node in self._nodes for part in node.walk()]
        read = dict.fromkeys(value for node in self._nodes for value in node.reads())
        self.inputs = [value for value in read if value in known and value.initializer is None]
        if any(value.dtype is None for value in (*self.inputs, *self.outputs)):  # a sequence
            self.inputs, self.outputs = [], []

    def _chooses(self, node: Node) -> bool:
        varies = any(value.is_float and value in self._tracer.varying for value in node.inputs)
        return node.is_op("NonMaxSuppression") or (node.is_op(*_RANKING, *_COMPARING) and varies)

    def rerun(self, tensors: Tensors) -> Callable[[Change], Tensors]:
        """What gives the `outputs` under a change. `tensors` holds the `inputs`."""
        feed = {value.name: tensors[value.name] for value in self.inputs}
        model = excerpt(self._model, self._nodes, feed, self.outputs)
        knobs = {f.name: model.graph.add_input(f.name, np.float32) for f in fields(Change)}
        scores = {value.name for value in self.compared_scores()}
        for node in list(model.graph.walk()):
            _add_knobs(node, knobs, scores)
        run = on_cpu(model, "the reference's last choices", threads=1)
        return lambda change: run(
            feed | {knobs[k].name: np.array(n, np.float32) for k, n in asdict(change).items()}
        )

    def variants(self, tensors: Tensors, tolerance: Tolerance) -> list[Tensors]:
        """Indices show no error that could be measured, so they get a quarter of the tolerance."""
        score, iou = tolerance.score / 4, tolerance.box / 4 if tolerance.atol != 0 else 0
        ties = Change(off_top_k=2 * score, off_arg_max=2 * score)
        changes = Change(lowered=score, iou=iou), Change(lowered=-score, iou=-iou), ties
        return list(map(self.rerun(tensors), changes)) if self.outputs else []

    def compared_scores(self) -> dict[Value, Value]:
        """The values that meet a threshold and are no overlap or size, each with the threshold."""
        tracer = self._tracer
        ranked = [
            tracer.trace(node.inputs[node.is_op("NonMaxSuppression")])
            for node in self.parts
            if node.is_op(*SELECTING)
        ]
        return {
            value: limit
            for node in self.parts
            if node.is_op(*_COMPARING)
            for value, limit in (node.inputs, node.inputs[::-1])
            if value.is_float and value in tracer.varying
            for origin in [tracer.trace(value)]
            if not ranked or tracer.is_probability(origin) or any(map(origin.shares, ranked))
        }


def _add_knobs(node: Node, knobs: dict[str, Value], scores: set[str]) -> None:
    """In ops that every opset has."""
    b = Builder(node.graph, "knob")

    def lessened(x: Value, start: Value, amount: Value | float) -> Value:
        """From `start` up."""
        reaches = b.cast(b.op("Not", b.op("Less", x, start)), np.float32)
        return b.op("Sub", x, b.op("Mul", reaches, amount))

    if node.is_op("NonMaxSuppression"):
        node.inputs[1] = lessened(node.inputs[1], knobs["ceiling"], _SUNK)
        if most := node.input(2):
            node.inputs[2] = b.smaller(most, b.cast(knobs["most"], np.int64))
        if limit := node.input(3):
            moved = b.op("Relu", b.op("Add", limit, knobs["iou"]))
            node.inputs[3] = b.op("Sub", 1, b.op("Relu", b.op("Sub", 1, moved)))
        if limit := node.input(4):
            node.inputs[4] = b.op("Sub", limit, knobs["lowered"])
    elif node.is_op(*_RANKING) and node.inputs[0].is_float and node.attrs.get("largest", 1):
        ranked, is_top = node.inputs[0], node.is_op("TopK")
        axis, x = node.attrs.get("axis", -1 if is_top else 0), b.cast(ranked, np.float32)
        if is_top:
            x = lessened(x, knobs["ceiling"], _SUNK)
        picked = b.copy(node, [x, *node.inputs[1:]]).output if is_top else x
        last = b.reduce("ReduceMin" if is_top else "ReduceMax", picked, axis, keep=True)
        node.inputs[0] = lessened(x, last, knobs["off_top_k" if is_top else "off_arg_max"])
        if is_top and b.opset >= 11 and node.outputs[1]:
            values, readers = node.output, node.output.consumers
            b.replace(values, b.op("GatherElements", ranked, node.outputs[1], axis=axis), readers)
        else:
            node.inputs[0] = b.cast(node.inputs[0], ranked.dtype)
    elif node.is_op(*_COMPARING):
        for index, value in enumerate(node.inputs):
            if value.name in scores:
                raised = b.op("Add", b.cast(value, np.float32), knobs["lowered"])
                node.inputs[index] = b.cast(raised, value.dtype)
                break
