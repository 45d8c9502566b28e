"""A graph's final NMS, TopK and threshold: their settings, and rerunning them.

Only the nodes after those layers run again, from the tensors of the first run. What a threshold, an
NMS, a TopK or an ArgMax looks at is changed, and the numbers that end up in the rows are not.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import asdict, dataclass, fields

import numpy as np

from trtsurgeon.graph import Builder, Model, Node, Tensors, Value
from trtsurgeon.graph.matching import unwrapped
from trtsurgeon.heads.tracing import SELECTING, Tracer
from trtsurgeon.lowering.precision.half_region import is_dense
from trtsurgeon.ops.cpu import cpu_runner
from trtsurgeon.ops.excerpt import excerpt, scalar_input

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


@dataclass(frozen=True)
class Rules:
    thresholds: list[float]
    iou_threshold: float | None
    has_offsets: bool  # which are added to the boxes by class, and cost them some digits
    best_class: bool


class LastChoices:
    def __init__(self, model: Model) -> None:
        graph = model.graph
        graph.tidy()
        self._model, self._tracer = model, Tracer(graph)
        choices = [node for node in graph.nodes if self._chooses(node) and not _is_heavy(node)]
        # For each value, a bit for each choice that it depends on, and does so through a layer.
        bits = {node: 1 << index for index, node in enumerate(choices)}
        after: dict[Value, tuple[int, int]] = {}
        for node in graph.nodes:
            reach, heavy = bits.get(node, 0), 0
            for value in node.reads():
                reach, heavy = (
                    reach | after.get(value, (0, 0))[0],
                    heavy | after.get(value, (0, 0))[1],
                )
            after.update(dict.fromkeys(node.outputs, (reach, reach if _is_heavy(node) else heavy)))
        last = early = 0
        for reach, heavy in (after.get(value, (0, 0)) for value in graph.outputs):
            last, early = last | reach & ~heavy, early | heavy
        self.has_early_choices = any(
            early & ~last & bits[n] for n in choices if _holds(n, *SELECTING)
        )

        def is_rerun(value: Value) -> bool:
            reach, heavy = after.get(value, (0, 0))
            return bool(reach & last) and not heavy & last

        self.outputs = [value for value in dict.fromkeys(graph.outputs) if is_rerun(value)]
        needed, self._nodes = set(self.outputs), list[Node]()
        for node in reversed(graph.nodes):
            is_needed = not needed.isdisjoint(node.outputs)
            if is_needed and (is_rerun(node.output) or node.is_op("Constant")):
                self._nodes.insert(0, node)
                needed.update(node.reads())
        made = {value for node in self._nodes for value in node.outputs}
        read = dict.fromkeys(value for node in self._nodes for value in node.reads())
        self.inputs = [value for value in read if value not in made and value.initializer is None]
        if any(value.dtype is None for value in (*self.inputs, *self.outputs)):  # a sequence
            self.inputs, self.outputs = [], []

    def _chooses(self, node: Node) -> bool:
        return any(
            (
                part.is_op(*_RANKING, *_COMPARING)
                and any(value.is_float and value in self._tracer.varying for value in part.inputs)
            )
            or part.is_op("NonMaxSuppression")
            for part in _with_bodies(node)
        )

    def rules(self, tensors: Tensors) -> Rules:
        """As far as they are constants or inputs."""

        def number(value: Value) -> float | None:
            held = value.constant if value.constant is not None else tensors.get(value.name)
            return float(held.item()) if held is not None and held.size == 1 else None

        parts = self._parts
        suppressions = [node for node in parts if node.is_op("NonMaxSuppression")]
        limits = [limit for node in suppressions if (limit := node.input(4))]
        limits += self._compared_scores().values()
        last = suppressions[-1] if suppressions else None
        iou = last and (number(limit) if (limit := last.input(3)) else 0.0)
        return Rules(
            [n for limit in limits if (n := number(limit)) is not None],
            iou,
            bool(last and unwrapped(last.inputs[0]).made_by("Add", "Sub", "Mul", "Div")),
            any(node.is_op("ArgMax") for node in parts),
        )

    @contextmanager
    def changed(self, tensors: Tensors) -> Iterator[Callable[[Change], Tensors]]:
        """Yields what gives the `outputs` under a change. `tensors` holds the `inputs`."""
        feed = {value.name: tensors[value.name] for value in self.inputs}
        model = excerpt(self._model, self._nodes, feed, self.outputs)
        knobs = {field.name: scalar_input(model, field.name) for field in fields(Change)}
        scores = {value.name for value in self._compared_scores()}
        for node in list(model.graph.walk()):
            _add_knobs(node, knobs, scores)
        with cpu_runner(model, "the reference's last choices", threads=1) as run:
            yield lambda change: run(
                feed | {knobs[k].name: np.array(n, np.float32) for k, n in asdict(change).items()}
            )

    @property
    def _parts(self) -> list[Node]:
        return [part for node in self._nodes for part in _with_bodies(node)]

    def _compared_scores(self) -> dict[Value, Value]:
        """The values that meet a threshold and are no overlap or size, each with the threshold."""
        tracer = self._tracer
        ranked = [
            tracer.trace(node.inputs[node.is_op("NonMaxSuppression")])
            for node in self._parts
            if node.is_op(*SELECTING)
        ]
        return {
            value: limit
            for node in self._parts
            if node.is_op(*_COMPARING)
            for value, limit in (node.inputs, node.inputs[::-1])
            if value.is_float and value in tracer.varying
            for origin in [tracer.trace(value)]
            if not ranked or tracer.is_probability(origin) or any(map(origin.shares, ranked))
        }


def _with_bodies(node: Node) -> list[Node]:
    return [node, *(inner for body in node.bodies for inner in body.walk())]


def _holds(node: Node, *ops: str) -> bool:
    return any(part.is_op(*ops) for part in _with_bodies(node))


def _is_heavy(node: Node) -> bool:
    return any(is_dense(part) or part.is_op("RoiAlign", "Resize") for part in _with_bodies(node))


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
            last = b.reduce(
                "ReduceMin", b.copy(node, [x, *node.inputs[1:]]).output, axis, keep=True
            )
        else:
            last = b.reduce("ReduceMax", x, axis, keep=True)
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
