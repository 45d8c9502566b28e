"""Checking an engine step by step, with one build.

A copy of the model also outputs the tensors around each plugin node and along its half regions.
Each step between those is then run on the CPU from the engine's own inputs to it, so that a step
is never blamed for what it was handed.
"""

from __future__ import annotations

import math
from collections.abc import Collection
from dataclasses import dataclass

from trtsurgeon import ops
from trtsurgeon.compare.examining import examine
from trtsurgeon.compare.expected import Expected
from trtsurgeon.compare.tolerance import Tolerance
from trtsurgeon.graph import Array, Model, Node, Tensors
from trtsurgeon.graph.walking import expose, is_computed, nodes_behind
from trtsurgeon.ops.cpu import on_cpu
from trtsurgeon.ops.excerpt import excerpt

_INNER_PROBES = 32  # in half regions; each is a whole feature map to keep in memory
_RANKING = ("TopK", "NonMaxSuppression")  # a rounding error before these reorders all that follows


@dataclass(frozen=True)
class Departure:
    """The first tensor that differs."""

    tensor: str
    detail: str
    nodes: list[Node]  # the suspects, in the graph's order

    @property
    def labels(self) -> tuple[str, ...]:
        return tuple(node.label for node in self.nodes)

    def __str__(self) -> str:
        first, last = (f"'{node.label}' ({node.op})" for node in (self.nodes[0], self.nodes[-1]))
        several = f"one of {len(self.nodes)} nodes from {first} to {last}"
        place = several if self.nodes[1:] else f"node {first}"
        return f"{place}: in '{self.tensor}', {self.detail}"


def difference(expected: Array, found: Array, tolerance: Tolerance) -> str | None:
    """Of two tensors, element by element."""
    (result,) = examine(Expected({"": expected}), {"": found}, tolerance).outputs
    return result.detail if result.status == "differs" else None


def add_probes(model: Model, half: Collection[str]) -> None:
    nodes = model.graph.nodes
    alone = [node for node in nodes if node.domain == ops.DOMAIN or node.is_op(*_RANKING)]
    probes = [value for node in alone for value in (*node.inputs, *node.outputs)]
    halves = [node.output for node in nodes if node.label in half]
    probes += halves[:: math.ceil(len(halves) / _INNER_PROBES) or 1]
    probes += (v for v in halves if any(reader.label not in half for reader in v.consumers))
    expose(model.graph, [v for v in probes if is_computed(v) and v.consumers])


def first_wrong_step(model: Model, half: Collection[str], seen: Tensors) -> Departure | None:
    """`seen` holds the inputs of the model with probes, and its engine's outputs."""
    graph = model.graph
    # TensorRT 8 has narrowed int64.
    known = {v: seen[v.name].astype(v.dtype) for v in (*graph.fed_inputs, *graph.outputs)}
    cleared: set[Node] = set()
    for node in graph.nodes:
        # Of equal values, TopK may take any.
        judged = [v for v in node.outputs[: 1 if node.is_op("TopK") else None] if v in known]
        if not judged:
            continue
        step = nodes_behind(graph, judged, known)
        made = {value for part in step for value in part.outputs}
        read = (value for part in step for value in part.reads())
        feed = {value.name: known[value] for value in read if value in known and value not in made}
        expected = on_cpu(excerpt(model, step, feed, judged), f"node '{node.label}'")(feed)
        types = [value.dtype for part in step for value in (*part.inputs, *part.outputs)]
        is_half = "float16" in types or any(part.label in half for part in step)
        tolerance = Tolerance("fp16" if is_half else "fp32")
        for value in judged:
            if detail := difference(expected[value.name], known[value], tolerance):
                fresh = [n for n in step if n not in cleared and n.output.constant is None]
                return Departure(value.name, detail, fresh or [node])
        cleared.update(step)
    return None
