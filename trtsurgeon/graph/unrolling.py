"""A Loop as one copy of its body for each trip."""

from __future__ import annotations

import numpy as np

from trtsurgeon.graph.builder import Builder
from trtsurgeon.graph.inference import infer
from trtsurgeon.graph.ir import Graph, Node, Value

MOST_NODES = 100_000  # in all the copies of one body


def unrolled_size(loop: Node, trips: int) -> int:
    return trips * sum(1 for _ in loop.bodies[0].walk())


def unroll(loop: Node, copies: int, trips: Value | None = None) -> None:
    """`trips`, an int64[1] from 1 to `copies`, is for a count that is known only at run time.

    The copies beyond it then repeat the last trip, so that they read nothing out of range, and
    their results are cut off. That needs a state of fixed shapes.
    """
    b, (body,) = Builder.replacing(loop), loop.bodies
    shared: dict[Value, Value] = {}
    _hoist_constants(body, loop.graph, shared)
    state, stacks = list(loop.inputs[2:]), []
    last = None if trips is None else b.op("Sub", b.squeeze(trips, 0), 1)
    for index in range(copies):
        number = b.constant(index, np.int64)
        given = [number if last is None else b.smaller(last, number), b.constant(True), *state]
        values = shared | dict(zip(body.inputs, given, strict=True))
        for node in _copy_nodes(body, loop.graph, values):
            infer(node)
        results = [values.get(value, value) for value in body.outputs[1:]]
        stacks.append(results[len(state) :])
        if last is not None and index + 1 < copies:
            goes_on = b.op("Less", number, last)
            results = [b.where(goes_on, *pair) for pair in zip(results, state, strict=False)]
        state = results[: len(state)]
    stacked = [b.stack(rows) for rows in zip(*stacks, strict=True)]
    if trips is not None:
        stacked = [b.slice(value, 0, 0, trips) for value in stacked]
    for old, new in zip(list(loop.outputs), [*state, *stacked], strict=False):
        if old:
            b.replace(old, b.op("Identity", new))


def _like(value: Value, graph: Graph) -> Value:
    return Value(graph.model.new_name(value.name) if value else "")


def _hoist_constants(body: Graph, graph: Graph, values: dict[Value, Value]) -> None:
    """The copies share one set of weights."""
    for value in body.initializers:
        if value not in body.inputs:
            values[value] = copy = _like(value, graph)
            copy.initializer, copy.constant = value.initializer, value.constant
            copy.dtype, copy.shape = value.dtype, value.shape
            graph.initializers.append(copy)
    for node in body.nodes:
        if node.is_op("Constant"):
            infer(_copy_node(node, graph, values))
        for inner in node.bodies:
            _hoist_constants(inner, graph, values)


def _copy_nodes(body: Graph, graph: Graph, values: dict[Value, Value]) -> list[Node]:
    return [_copy_node(node, graph, values) for node in body.nodes if not node.is_op("Constant")]


def _copy_node(node: Node, graph: Graph, values: dict[Value, Value]) -> Node:
    attrs = {
        name: _copy_graph(content, values) if isinstance(content, Graph) else content
        for name, content in node.attrs.items()
    }
    inputs = [values.get(value, value) for value in node.inputs]
    for value in node.outputs:
        values[value] = _like(value, graph)
        values[value].declared = value.declared if node.domain else None
    copy = Node(
        graph,
        node.op,
        inputs,
        [values[value] for value in node.outputs],
        name=graph.model.new_name(node.label),
        domain=node.domain,
        attrs=attrs,
        proto=node.proto,
    )
    graph.nodes.append(copy)
    return copy


def _copy_graph(body: Graph, values: dict[Value, Value]) -> Graph:
    copy = Graph(body.model, body.proto)
    for value in body.inputs:
        values[value] = _like(value, copy)
        copy.inputs.append(values[value])
    _copy_nodes(body, copy, values)
    b = Builder(copy)
    for value in body.outputs:  # a subgraph may not return an outer value as it is
        copy.outputs.append(b.op("Identity", values.get(value, value)))
    for old, new in zip((*body.inputs, *body.outputs), (*copy.inputs, *copy.outputs), strict=True):
        new.declared = old.declared
    return copy
