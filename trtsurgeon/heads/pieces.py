"""Running a piece of a network by itself, with its weights."""

from __future__ import annotations

from collections.abc import Callable, Sequence

import numpy as np

from trtsurgeon.graph import Array, Graph, Value
from trtsurgeon.graph.probing import Probe
from trtsurgeon.graph.walking import nodes_behind


def piece(
    graph: Graph, inputs: Sequence[Value], outputs: Sequence[Value]
) -> Callable[..., list[Array]]:
    """An open batch is one image. Making the piece and running it may raise ProbeFailed."""
    nodes = nodes_behind(graph, outputs, inputs, lambda _, value: data_reads(graph, value))
    known = {}
    for value in (v for node in nodes for v in node.reads() if v.constant is None):
        if value.stored is not None:
            known[value] = graph.model.read(value.stored)
        elif (lengths := _lengths(graph, value)) is not None:
            known[value] = lengths
    probe = Probe([*inputs, *known], outputs)
    return lambda *arrays: probe.run(*arrays, *known.values())


def data_reads(graph: Graph, value: Value) -> list[Value]:
    """What it is computed from, unless its content is known without a run."""
    is_known = value.constant is not None or _lengths(graph, value) is not None
    return [] if is_known or value.producer is None else value.producer.reads()


def _lengths(graph: Graph, value: Value) -> Array | None:
    """A part of a shape in which only the batch is open."""
    if value.lengths is None:
        return None
    batches = {fed.shape[0] for fed in graph.fed_inputs if fed.shape}
    if not all(isinstance(n, int) or n in batches for n in value.lengths.flat):
        return None
    numbers = [n if isinstance(n, int) else 1 for n in value.lengths.flat]
    return np.array(numbers, value.dtype).reshape(value.lengths.shape)
