"""Keeps the regions that TensorRT 8 fuses small enough to have FP32 borders.

A region with over 16 inputs and outputs is offered in half alone, and one that holds a head's
levels as well as its box arithmetic has that many. No region reaches across a plugin.
"""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np

from trtsurgeon import ops
from trtsurgeon.graph import Builder, Graph, Model, Node, Value
from trtsurgeon.graph.evaluate import MOVES, moved_inputs

_IDENTITY = ops.LeakyRelu(1.0)


def fence_joined_levels(model: Model) -> None:
    if not ops.plugin_nodes(model):
        return  # its engine must load without our library
    graph = model.graph
    graph.tidy()
    for join in list(_joins_of_half_values(graph)):
        if readers := [reader for reader in join.output.consumers if reader is not graph.sink]:
            (same,) = _IDENTITY.add(Builder.replacing(join), join.output)
            for reader in readers:
                reader.rewire(join.output, same)
    graph.tidy()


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
