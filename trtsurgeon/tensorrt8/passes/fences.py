"""Keeps the regions that TensorRT 8 fuses small enough to have FP32 borders.

A region with over 16 inputs and outputs is offered in half alone. A detector's box arithmetic gets
that many if it also holds the head's levels, the arithmetic on a varying image size, or the sines
that embed a DETR's boxes. No region reaches across a plugin.
"""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np

from trtsurgeon import ops
from trtsurgeon.graph import Builder, Graph, Node, Value
from trtsurgeon.graph.evaluate import MOVES, moved_inputs
from trtsurgeon.lowering.job import Job

FENCE = ops.LeakyRelu(1.0)
_BROADCASTING = ("Add", "Sub", "Mul", "Div", "Min", "Max")
_MOST_BORDERS = 16


def add_fences(job: Job) -> None:
    if job.target.strongly_typed:
        return
    model, graph = job.model, job.model.graph
    has_halves = any(value.dtype == np.float16 for node in graph.nodes for value in node.outputs)
    # A model without plugins must give an engine that loads without our library.
    if not has_halves or not ops.plugin_nodes(model):
        return
    fenced = _numbers_from_shapes(graph)
    for join in (*_joins_of_half_values(graph), *_joins_of_sines(graph)):
        fenced[join.output] = [node for node in join.output.consumers if node is not graph.sink]
    for value, readers in fenced.items():
        if readers:
            b = Builder.replacing(value.producer or readers[0])
            (same,) = FENCE.add(b, b.unsqueeze(value, 0) if value.shape == () else value)
            for reader in readers:
                reader.rewire(value, same)


def _numbers_from_shapes(graph: Graph) -> dict[Value, list[Node]]:
    """FP32 numbers that come from shapes alone, each with the nodes that spread it over data."""
    data, lengths = set(graph.inputs), set()
    readers: dict[Value, list[Node]] = {}
    for node in graph.nodes:
        if node.is_op("Shape", "Size"):
            lengths.update(node.outputs)
        elif not data.isdisjoint(node.reads()):
            data.update(node.outputs)
            if node.is_op(*_BROADCASTING) and node.output.shape:
                for value in node.inputs:
                    if value in lengths and value.dtype == np.float32 and value.shape in ((), (1,)):
                        readers.setdefault(value, []).append(node)
        elif not lengths.isdisjoint(node.reads()):
            lengths.update(node.outputs)
    return readers


def _joins_of_half_values(graph: Graph) -> Iterator[Node]:
    """The first FP32 Concats behind half layers. Up to them, half borders lose nothing."""
    widened: set[Value] = set()
    for node in graph.nodes:
        if not node.outputs or node.output.dtype != np.float32:
            continue
        if node.is_op("Cast") and node.inputs[0].dtype == np.float16:
            widened.add(node.output)
        elif node.kind in MOVES and widened.issuperset(moved_inputs(node)):
            if node.is_op("Concat") and len(node.inputs) > 1:
                yield node
            else:
                widened.update(node.outputs)


def _joins_of_sines(graph: Graph) -> Iterator[Node]:
    """It fuses no Sin or Cos, so each is an input of the region behind it."""
    sines: dict[Value, set[Node]] = {}
    for node in graph.nodes:
        if node.is_op("Sin", "Cos") and node.output.dtype == np.float32:
            sines[node.output] = {node}
        elif node.kind in MOVES and all(value in sines for value in moved_inputs(node)):
            joined = set().union(*(sines[value] for value in moved_inputs(node)))
            if len(joined) >= _MOST_BORDERS // 2:
                yield node
            else:
                sines |= dict.fromkeys(node.outputs, joined)
