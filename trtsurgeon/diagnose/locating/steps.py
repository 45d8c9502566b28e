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
from trtsurgeon.compare.results import wrong_outputs
from trtsurgeon.compare.tolerance import Tolerance
from trtsurgeon.graph import Model, Node, Tensors
from trtsurgeon.graph.walking import expose, is_computed, nodes_behind
from trtsurgeon.ops.cpu import cpu_runner
from trtsurgeon.ops.excerpt import excerpt

_INNER_PROBES = 32  # in half regions; each is a whole feature map to keep in memory
_RANKING = ("TopK", "NonMaxSuppression")  # a rounding error before these reorders all that follows


@dataclass(frozen=True)
class WrongStep:
    tensor: str
    detail: str
    nodes: list[Node]  # those that no earlier step has cleared


def add_probes(model: Model, half: Collection[str]) -> None:
    nodes = model.graph.nodes
    alone = [node for node in nodes if node.domain == ops.DOMAIN or node.is_op(*_RANKING)]
    probes = [value for node in alone for value in (*node.inputs, *node.outputs)]
    halves = [node.output for node in nodes if node.label in half]
    probes += halves[:: math.ceil(len(halves) / _INNER_PROBES) or 1]
    probes += (v for v in halves if any(reader.label not in half for reader in v.consumers))
    expose(model.graph, [v for v in probes if is_computed(v) and v.consumers])


def first_wrong_step(model: Model, half: Collection[str], seen: Tensors) -> WrongStep | None:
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
        feed = {
            v.name: known[v] for part in step for v in part.reads() if v in known and v not in made
        }
        with cpu_runner(excerpt(model, step, feed, judged), f"node '{node.label}'") as run:
            expected = run(feed)
        values = (value for part in step for value in (*part.inputs, *part.outputs))
        is_half = any(part.label in half for part in step) or any(
            v.dtype == "float16" for v in values
        )
        tolerance = Tolerance("fp16" if is_half else "fp32")
        found = {value.name: known[value] for value in judged}
        if wrong := wrong_outputs(examine(Expected(expected), found, tolerance).outputs):
            fresh = [part for part in step if part not in cleared and part.output.constant is None]
            return WrongStep(wrong[0].name, wrong[0].detail, fresh or [node])
        cleared.update(step)
    return None
