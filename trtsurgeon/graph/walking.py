"""Finding the nodes between tensors, and making tensors outputs of the graph."""

from __future__ import annotations

from collections.abc import Callable, Container, Iterable, Iterator
from contextlib import contextmanager

from trtsurgeon.graph.ir import Graph, Node, Value


def nodes_behind(
    graph: Graph,
    values: Iterable[Value],
    known: Container[Value],
    reads: Callable[[Node, Value], list[Value]] = lambda node, value: node.reads(),
) -> list[Node]:
    """The nodes that compute `values` from the `known` ones, in the graph's order."""
    pending = list(values)
    seen = set(pending)
    while pending:
        value = pending.pop()
        if node := value.producer:
            fresh = [read for read in reads(node, value) if read not in known and read not in seen]
            seen.update(fresh)
            pending += fresh
    return [node for node in graph.nodes if not seen.isdisjoint(node.outputs)]


def is_computed(value: Value) -> bool:
    """Whether it is data that a node works out at run time, and not a constant or a shape."""
    is_fixed = value.constant is not None or value.lengths is not None or value.stored is not None
    return bool(value) and value.producer is not None and value.dtype is not None and not is_fixed


def end_at(graph: Graph, names: Iterable[str]) -> bool:
    """Makes these tensors the graph's only outputs. False, with no change, if it lacks one."""
    values = {value.name: value for node in graph.nodes for value in node.outputs}
    wanted = dict.fromkeys(names)
    if not values.keys() >= wanted.keys():
        return False
    graph.outputs.clear()
    graph.outputs.extend([values[name] for name in wanted])  # it reads them twice
    graph.tidy()
    return True


def expose(graph: Graph, values: Iterable[Value]) -> None:
    for value in values:
        if value not in graph.outputs:
            value.declared = None  # exporters declare the shapes that they traced
            graph.outputs.append(value)


@contextmanager
def exposing(graph: Graph, values: Iterable[Value]) -> Iterator[None]:
    """They are outputs only inside the block."""
    own = len(graph.outputs)
    expose(graph, values)
    try:
        yield
    finally:
        for _ in graph.outputs[own:]:
            graph.outputs.pop()
