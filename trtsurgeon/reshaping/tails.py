"""Nodes at the end that were written for one image, such as an NMS, once for each image."""

from __future__ import annotations

import numpy as np

from trtsurgeon.graph import Builder, Node, Value
from trtsurgeon.graph.neighbours import reach, readers_of
from trtsurgeon.reshaping.axes import has_batch, new_length, old_length
from trtsurgeon.reshaping.walk import LAYERS, Walk


def tail_from(walk: Walk, start: Node) -> set[Node] | None:
    """The node and all that follow it, if copies of them can give each image's outputs.

    Layers would be too slow image by image.
    """
    graph = walk.model.graph
    nodes = {start} | reach([start], readers_of) - {graph.sink}
    outputs = (value for value in graph.outputs if value.producer in nodes)
    is_fit = (
        (walk.image.shape or ())[0] == 1
        and all(node.graph is graph and not node.is_op(*LAYERS) for node in nodes)
        and not any(node.bodies for node in nodes)
        and all(value.static_shape and value.static_shape[0] == 1 for value in outputs)
    )
    return nodes if is_fit else None


def repeat(walk: Walk, tail: set[Node], images: int) -> None:
    graph = walk.model.graph
    nodes = [node for node in graph.nodes if node in tail]
    results: dict[Value, list[Value]] = {v: [] for v in graph.outputs if v.producer in tail}
    for image in range(images):
        own: dict[Value, Value] = {}
        for node in nodes:
            b = Builder.replacing(node)
            for value in node.inputs:
                if value in walk.layouts and value not in own:
                    own[value] = _of_image(walk, b, value, image)
            copy = b.copy(node, [own.get(value, value) for value in node.inputs])
            own.update(zip(node.outputs, copy.outputs, strict=True))
        for value, parts in results.items():
            parts.append(own[value])
    for value, parts in results.items():
        b = Builder(graph, value.name)
        b.replace(value, b.concat(parts, 0), [graph.sink])


def _of_image(walk: Walk, b: Builder, value: Value, image: int) -> Value:
    place, axis = next((p, axis) for p, axis in enumerate(walk.layouts[value]) if has_batch(axis))
    inner = old_length(axis[[factor.kind for factor in axis].index("batch") :])
    if inner == old_length(axis):
        return b.slice(value, place, image * inner, (image + 1) * inner)
    rows = np.arange(new_length(axis)).reshape(old_length(axis) // inner, -1, inner)[:, image]
    return b.op("Gather", value, rows.ravel(), axis=place)
