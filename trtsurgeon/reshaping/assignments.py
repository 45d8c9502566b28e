"""`x[..., 2:4] = y`, which PyTorch exports with an index for each element, as a Concat."""

from __future__ import annotations

import numpy as np

from trtsurgeon.graph import Builder, Graph, Node


def join_assignments(graph: Graph) -> None:
    for node in list(graph.nodes):
        if node.is_op("ScatterND") and (found := _assigned(node)):
            b, (data, _, updates), (place, start, end) = Builder.replacing(node), node.inputs, found
            before = [b.slice(data, place, 0, start)] if start else []
            after = [b.slice(data, place, end)] if end < (data.static_shape or ())[place] else []
            b.replace(node.output, b.concat([*before, updates, *after], place))


def _assigned(node: Node) -> tuple[int, int, int] | None:
    """The axis, the start and the end of the slice that a ScatterND overwrites."""
    shape, indices = node.inputs[0].static_shape, node.graph.model.content(node.inputs[1])
    if shape is None or indices is None or node.attrs.get("reduction", "none") != "none":
        return None
    lengths = indices.shape[:-1]
    if not indices.size or not len(shape) == len(lengths) == indices.shape[-1]:
        return None
    first = indices.reshape(-1, len(shape))[0]
    places = [place for place, length in enumerate(lengths) if length != shape[place]]
    is_block = np.array_equal(indices - first, np.moveaxis(np.indices(lengths), 0, -1))
    if len(places) != 1 or not is_block or first.min() < 0:
        return None
    (place,) = places
    return place, int(first[place]), int(first[place]) + lengths[place]
