"""The reference's last choices, made again with their close calls falling the other way.

Only the nodes after its last layers run again, from the tensors of the first run. What a
threshold, an NMS, a TopK or an ArgMax looks at is moved by a margin, and the numbers that end up
in the rows are not. So a row that changes is one that a close call decided, or that follows from
such a row.
"""

from __future__ import annotations

import itertools
from collections.abc import Generator, Iterator
from dataclasses import dataclass

import numpy as np

from trtsurgeon.compare.evidence import AT_IOU_THRESHOLD, AT_THRESHOLD, TIED, Margins, Rerun
from trtsurgeon.compare.excerpt import excerpt
from trtsurgeon.graph import Builder, Model, Node, Tensors, Value
from trtsurgeon.graph.matching import unwrapped
from trtsurgeon.heads.tracing import SELECTING, Tracer
from trtsurgeon.lowering.half_region import is_dense
from trtsurgeon.ops.cpu import cpu_runner

_RANKING = (*SELECTING, "ArgMax", "ArgMin")
_COMPARING = ("Greater", "GreaterOrEqual", "Less", "LessOrEqual")
_MOST_RUNS = 96
_LARGEST_SCALE = 64


@dataclass(frozen=True)
class Nudge:
    cause: str
    scores: float = 0  # added to all where a threshold looks at them
    iou: float = 0  # added to the IoU thresholds
    jitter: float = 0  # the most that is added to each score by itself, where they are ranked
    edge: float = 0  # likewise, where a threshold looks at them


def nudges(margins: Margins) -> Iterator[Nudge]:
    if margins.score:
        yield from (Nudge(AT_THRESHOLD, scores=sign * margins.score) for sign in (1, -1))
    if margins.iou:
        yield from (Nudge(AT_IOU_THRESHOLD, iou=sign * margins.iou) for sign in (1, -1))
    # Equal scores may come in any order, however exact they are.
    jitter = max(margins.score, 2.0**-22)
    sizes = itertools.cycle([(1, 0), (1, 0), (1 / 3, 0), (1, 1), (1, 0), (1, -1)])
    for size, sign in itertools.islice(sizes, _MOST_RUNS):
        yield Nudge(TIED, iou=sign * margins.iou, jitter=size * jitter, edge=size * margins.score)


class LastChoices:
    def __init__(self, model: Model) -> None:
        graph = model.graph
        graph.tidy()
        self._model, self._tracer = model, Tracer(graph)
        self._with_knobs: tuple[list[tuple[int, ...]], Model, dict[str, Value]] | None = None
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

    def reruns(self, tensors: Tensors, margins: Margins) -> Generator[Rerun, None, None]:
        """`tensors` holds the `inputs`."""
        if not self.outputs:
            return
        feed = {value.name: tensors[value.name] for value in self.inputs}
        shapes = [array.shape for array in feed.values()]
        if self._with_knobs is None or self._with_knobs[0] != shapes:
            self._with_knobs = shapes, *self._build(feed)
        _, model, knobs = self._with_knobs
        with cpu_runner(model, "the reference's last choices", threads=1) as run:
            for nudge in nudges(margins):
                settings = {
                    v.name: np.array(getattr(nudge, k), np.float32) for k, v in knobs.items()
                }
                yield Rerun(run(feed | settings), nudge.cause)

    def _build(self, feed: Tensors) -> tuple[Model, dict[str, Value]]:
        model = excerpt(self._model, self._nodes, feed, self.outputs)
        knobs = {name: scalar_input(model, name) for name in ("scores", "iou", "jitter", "edge")}
        score_names = self._compared_scores()
        for seed, node in enumerate(list(model.graph.walk()), 1):
            _add_knobs(node, knobs, score_names, seed)
        return model, knobs

    def _compared_scores(self) -> set[str]:
        """Of the values that meet a threshold, those that are no overlap or size."""
        tracer, parts = self._tracer, [part for node in self._nodes for part in _with_bodies(node)]
        ranked = [
            tracer.trace(node.inputs[node.is_op("NonMaxSuppression")])
            for node in parts
            if node.is_op(*SELECTING)
        ]
        return {
            value.name
            for node in parts
            if node.is_op(*_COMPARING)
            for value in node.inputs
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


def scalar_input(model: Model, stem: str) -> Value:
    value = Value(model.new_name(stem))
    value.dtype, value.shape = np.dtype(np.float32), ()
    model.graph.inputs.append(value)
    return value


def _add_knobs(node: Node, knobs: dict[str, Value], score_names: set[str], seed: int) -> None:
    b = Builder(node.graph, "nudge")

    def nudged(value: Value, jitter: Value, shift: Value | None) -> Value:
        x = b.cast(value, np.float32)
        noise = b.op(
            "Mul", b.op("RandomUniformLike", x, low=-1.0, high=1.0, seed=float(seed)), jitter
        )
        # |x| within 1 and the largest scale, in ops that every opset has. Zeros may be padding.
        capped = b.op(
            "Sub", _LARGEST_SCALE, b.op("Relu", b.op("Sub", _LARGEST_SCALE, b.op("Abs", x)))
        )
        scale = b.op(
            "Add", b.op("Relu", b.op("Sub", capped, 1)), b.cast(b.cast(x, np.bool_), np.float32)
        )
        return b.op("Add", x, b.op("Mul", b.op("Add", noise, shift) if shift else noise, scale))

    if node.is_op("NonMaxSuppression"):
        boxes, scores = node.inputs[:2]
        node.inputs[1] = nudged(scores, knobs["jitter"], None)
        if limit := node.input(4):  # applied here, so that breaking a tie does not move it
            passes = b.op("Greater", nudged(scores, knobs["edge"], knobs["scores"]), limit)
            node.inputs[1] = b.where(passes, node.inputs[1], -np.inf)
            node.inputs[4] = b.constant([np.finfo(np.float32).min], np.float32)
        if limit := node.input(3):
            moved = b.op("Relu", b.op("Add", limit, knobs["iou"]))
            node.inputs[3] = b.op("Sub", 1, b.op("Relu", b.op("Sub", 1, moved)))
        if unwrapped(boxes).made_by("Add", "Sub", "Mul", "Div"):
            # Class offsets cost the boxes some digits.
            noise = b.op(
                "RandomUniformLike", boxes, low=-(2.0**-23), high=2.0**-23, seed=seed + 0.5
            )
            node.inputs[0] = b.op("Add", boxes, b.op("Mul", boxes, noise))
    elif node.is_op(*_RANKING) and node.inputs[0].is_float:
        ranked = node.inputs[0]
        node.inputs[0] = nudged(ranked, knobs["jitter"], None)
        if node.is_op("TopK"):
            values, readers = node.output, node.output.consumers
            if b.opset >= 11 and node.outputs[1]:
                axis = node.attrs.get("axis", -1)
                b.replace(
                    values, b.op("GatherElements", ranked, node.outputs[1], axis=axis), readers
                )
            else:
                node.inputs[0] = b.cast(node.inputs[0], ranked.dtype)
    elif node.is_op(*_COMPARING):
        for index, (value, limit) in enumerate([node.inputs, node.inputs[::-1]]):
            if value.name in score_names:
                moved = nudged(value, knobs["edge"], knobs["scores"])
            elif value.is_float and value.constant is None and 0 < (limit.scalar or 0) < 1:
                moved = b.op("Add", b.cast(value, np.float32), knobs["iou"])
            else:
                continue
            node.inputs[index] = b.cast(moved, value.dtype)
            break
