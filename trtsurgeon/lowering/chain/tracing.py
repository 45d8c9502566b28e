"""Tracing elements back through the nodes that only move them.

It goes back from a sample of places, so its cost does not grow with the maps.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence

import numpy as np

from trtsurgeon.graph import Array, Node, Value
from trtsurgeon.graph.evaluate import RESHAPES
from trtsurgeon.lowering.chain.trials import Trial
from trtsurgeon.runtime.tensors import Lengths

Places = Sequence[Array]  # an index for each axis; together they broadcast
_FLOATS = (np.float16, np.float32)
_LEAST_SAMPLES = 8


def sample_pixels(images: int, height: int, width: int) -> list[Array]:
    """Rows of images, y and x, in which each image, each y and each x occurs."""
    random, count = np.random.default_rng(0), max(images, height, width, _LEAST_SAMPLES)
    return [random.permutation(count)[None] % length for length in (images, height, width)]


def are_same_places(places: Places, others: Places) -> bool:
    return all((one == other).all() for one, other in zip(places, others, strict=True))


def ancestors(value: Value, places: Places, trial: Trial) -> Iterator[tuple[Value, Places]]:
    """Each tensor on the way back, nearest first, with the places of the same elements."""
    while (node := value.producer) and node.inputs and node.inputs[0] in trial.shapes:
        earlier = _before(node, value, places, trial)
        if earlier is None:
            return
        value, places = node.inputs[0], earlier
        yield value, places


def _before(node: Node, result: Value, places: Places, trial: Trial) -> Places | None:
    source, made = trial.shapes[node.inputs[0]], trial.shapes[result]
    if node.is_op("Cast"):
        return places if node.inputs[0].dtype in _FLOATS else None
    if node.is_op(*RESHAPES):
        return np.unravel_index(np.ravel_multi_index(tuple(places), made), source)
    if node.is_op("Transpose"):
        order = list(node.attrs.get("perm", range(len(source))[::-1]))
        return [places[order.index(axis)] for axis in range(len(source))]
    if node.is_op("SpaceToDepth"):
        image, channel, y, x = places
        side = node.attrs["blocksize"]
        row, column, channel = np.unravel_index(channel, (side, side, source[1]))
        return [image, channel, y * side + row, x * side + column]
    if node.is_op("Slice"):
        return _before_slice(node, source, places, trial)
    if not node.is_op("Split", "Gather"):
        return None
    axis = node.attrs.get("axis", 0) % len(source)
    if node.is_op("Split"):
        lengths = [trial.shapes.get(part) for part in node.outputs[: node.outputs.index(result)]]
        if not all(lengths):
            return None
        start = sum(shape[axis] for shape in lengths if shape)
        return [*places[:axis], places[axis] + start, *places[axis + 1 :]]
    if (indices := trial.constants.get(node.inputs[1])) is None:
        return None
    end = axis + indices.ndim
    return [*places[:axis], indices[tuple(places[axis:end])] % source[axis], *places[end:]]


def _before_slice(node: Node, source: Lengths, places: Places, trial: Trial) -> Places | None:
    names = ("starts", "ends", "axes", "steps")
    starts, ends, axes, steps = (trial.integers(node, name, i) for i, name in enumerate(names, 1))
    if starts is None or ends is None or axes is None or steps is None:
        return None
    earlier = list(places)
    for index, axis in enumerate(axes or range(len(starts))):
        taken = range(source[axis])[starts[index] : ends[index] : steps[index] if steps else 1]
        earlier[axis] = taken.start + taken.step * places[axis]
    return earlier
