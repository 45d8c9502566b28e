"""Where the numbers in a column come from.

A column is followed back through the ops that only move, select, scale or add numbers. What is
left is a sum of sources, such as a Sigmoid's output and a grid.
"""

from __future__ import annotations

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace
from typing import NamedTuple

import numpy as np
from onnx.numpy_helper import to_array

from trtsurgeon.graph import Array, Dim, Graph, Node, Value
from trtsurgeon.graph.neighbours import reach, readers_of

SELECTING = ("NonMaxSuppression", "TopK")
_KEEPING = (
    *("Identity", "Cast", "CastLike", "Clip", "Dropout", "Expand", "Tile", "Compress", "Pad"),
    *("QuantizeLinear", "DequantizeLinear", "GatherElements", "GatherND", "Resize"),
)
_SMALLEST_GRID = 16  # a shorter constant is a bias or a shift
_DEEPEST = 150  # ops in a row; no decoder has that many


class Pick(NamedTuple):
    """The elements whose position along an axis, modulo `period`, is one of `places`."""

    axis: int  # from the end
    period: int
    places: frozenset[int]


class Source(NamedTuple):
    value: Value
    pick: Pick | None

    def overlaps(self, other: Source) -> bool:
        first, second = self.pick, other.pick
        if self.value is not other.value:
            return False
        if first is None or second is None or first[:2] != second[:2]:
            return True
        return not first.places.isdisjoint(second.places)


@dataclass(frozen=True)
class Origin:
    """A weighted sum of sources. Factors that are not one number count as 1."""

    terms: dict[Source, float] = field(default_factory=dict)
    grid: float = 0  # the weight of what is added and differs from anchor to anchor
    is_moved: bool = False  # scaled, shifted or summed

    def shares(self, other: Origin) -> bool:
        return any(a.overlaps(b) for a in self.terms for b in other.terms)

    def made_by(self, *ops: str) -> bool:
        return bool(self.terms) and all(source.value.made_by(*ops) for source in self.terms)

    @property
    def values(self) -> set[Value]:
        return {source.value for source in self.terms}

    @property
    def is_whole(self) -> bool:
        """Whether it comes from integers or from a table of constants, as a class does."""
        return not any(value.is_float for value in self.values)


class Tracer:
    def __init__(self, graph: Graph) -> None:
        self._known: dict[Source, Origin] = {}
        self._model, self._depth = graph.model, 0
        self.varying = set(graph.fed_inputs)  # with the inputs' content, not with their shapes
        for node in graph.walk():
            reads_content = not node.is_op("Shape", "Size")
            if node.is_op(*SELECTING) or (
                reads_content and not self.varying.isdisjoint(node.reads())
            ):
                self.varying.update(node.outputs)
                self.varying.update(value for body in node.bodies for value in body.inputs)

    def column(self, value: Value, axis: int, width: int, place: int) -> Origin:
        return self.trace(value, Pick(axis, width, frozenset([place])))

    def trace(self, value: Value, pick: Pick | None = None) -> Origin:
        if value not in self.varying:
            return Origin()
        source = Source(value, pick if pick and _length(value, pick.axis) != 1 else None)
        if source not in self._known:
            node, origin = value.producer, None
            if node is not None and self._depth < _DEEPEST:
                self._depth += 1
                origin = self._step(node, *source)
                self._depth -= 1
            self._known[source] = origin or Origin({source: 1})
        return self._known[source]

    def is_probability(self, origin: Origin) -> bool:
        return bool(origin.terms) and not origin.is_moved and all(map(self._ends, origin.terms))

    def has_probability(self, origin: Origin) -> bool:
        return any(map(self._ends, origin.terms))

    def _ends(self, source: Source) -> bool:
        """Whether it ends in a Sigmoid or a Softmax, or is a product or the best of such."""
        if node := source.value.made_by("Mul", "Sqrt"):
            return all(self.is_probability(self.trace(v, source.pick)) for v in node.inputs)
        if node := source.value.made_by("ReduceMax"):
            return self.is_probability(self.trace(node.inputs[0]))
        return source.value.made_by("Sigmoid", "Softmax") is not None

    def _step(self, node: Node, value: Value, pick: Pick | None) -> Origin | None:
        """None where the node computes something new."""
        if node.is_op("Add", "Sub", "Mul", "Div"):
            return self._arithmetic(node, pick)
        parts = self._parts(node, value, pick)
        if parts is None:
            return None
        origins = [self.trace(*part) for part in parts]
        return Origin(
            {source: weight for origin in origins for source, weight in origin.terms.items()},
            max((origin.grid for origin in origins), key=abs, default=0),
            any(origin.is_moved for origin in origins),
        )

    def _parts(self, node: Node, value: Value, pick: Pick | None) -> list[Source] | None:
        """The tensors that each of its elements may be taken from."""
        position = node.outputs.index(value)
        if node.is_op("If"):
            return [Source(body.outputs[position], pick) for body in node.bodies]
        if node.is_op("Loop"):
            return [Source(node.bodies[0].outputs[position + 1], pick)]
        if node.is_op("Concat"):
            return _joined(node, pick)
        if node.is_op("Where"):
            return [Source(side, pick) for side in node.inputs[1:]]
        if node.is_op("ScatterND", "ScatterElements"):
            is_kept = pick and _length(node.inputs[2], pick.axis) == _length(value, pick.axis)
            return [Source(node.inputs[0], pick), Source(node.inputs[2], pick if is_kept else None)]
        if node.is_op("Min", "Max") and sum(v in self.varying for v in node.inputs) == 1:
            return [Source(side, pick) for side in node.inputs]
        source = node.input(0)
        if source is None:
            return None
        if node.is_op(*_KEEPING) or (node.is_op("TopK") and position == 0):
            lengths = [_length(side, pick.axis) for side in (source, value)] if pick else []
            is_resized = all(isinstance(n, int) for n in lengths) and len(set(lengths)) > 1
            return [Source(source, None if is_resized else pick)]
        if node.is_op("Transpose"):
            return [Source(source, _transposed(node, pick))]
        if node.is_op("Reshape", "Flatten", "Squeeze", "Unsqueeze"):
            return [Source(source, _reshaped(source.shape, value.shape, pick))]
        if node.is_op("Slice", "Split", "Gather"):
            return [Source(source, _taken(node, value, pick))]
        return None

    def _arithmetic(self, node: Node, pick: Pick | None) -> Origin | None:
        left, right = node.inputs
        if node.is_op("Add", "Sub"):
            if any(v.made_by("MatMul") for v in node.inputs) and not {left, right} <= self.varying:
                return None  # a layer's bias
            return self._sum(node.inputs, (1, -1 if node.is_op("Sub") else 1), pick)
        for data, factor in [(left, right), (right, left)][: 1 + node.is_op("Mul")]:
            cast = factor.made_by("Cast")
            if cast and cast.inputs[0].dtype == np.bool_:  # it zeroes the padding
                return self.trace(data, pick)
            if factor not in self.varying or (factor.size == 1 and data.size != 1):
                if node.is_op("Div") and not data.is_float:
                    return None
                number = float(factor.scalar or 1)
                number = 1 / number if node.is_op("Div") else number
                origin = self.trace(data, pick)
                is_one = np.array_equal(_numbers(factor, pick), [1])
                terms = {source: weight * number for source, weight in origin.terms.items()}
                return Origin(terms, origin.grid * number, origin.is_moved or not is_one)
        return None

    def _sum(self, values: Iterable[Value], signs: Iterable[int], pick: Pick | None) -> Origin:
        terms: dict[Source, float] = {}
        grid, moving = 0.0, []
        for value, sign in zip(values, signs, strict=True):
            if self._is_zeros(value):
                continue
            origin = self.trace(value, pick)
            for source, weight in origin.terms.items():
                terms[source] = terms.get(source, 0) + sign * weight
            is_grid = value not in self.varying and (value.size or math.inf) >= _SMALLEST_GRID
            grid += sign * (1 if is_grid and len(_numbers(value, pick)) != 1 else origin.grid)
            if origin.terms or value not in self.varying:
                moving.append(origin.is_moved or not origin.terms or sign < 0)
        total = Origin({source: weight for source, weight in terms.items() if weight}, grid)
        return replace(total, is_moved=len(moving) > 1 or any(moving))

    def _is_zeros(self, value: Value) -> bool:
        """Of any size, as zeros_like leaves them."""
        if filled := value.made_by("ConstantOfShape"):
            return "value" not in filled.attrs or not to_array(filled.attrs["value"]).any()
        content = self._model.content(value)
        return content is not None and not content.any()


def _numbers(value: Value, pick: Pick | None) -> Array:
    """The different numbers that a constant has in these columns. Anchors of one size have one."""
    content = value.constant
    if content is not None and pick and -pick.axis <= content.ndim and content.shape[pick.axis] > 1:
        content = content.take(_positions(pick, content.shape[pick.axis]), pick.axis)
    return np.unique([] if content is None else content)


def _length(value: Value, axis: int) -> Dim | None:
    """Along an axis counted from the end, as broadcasting sees it."""
    if value.shape is None:
        return None
    return value.shape[axis] if -axis <= len(value.shape) else 1


def _from_end(axis: int, value: Value) -> int | None:
    return axis if axis < 0 else None if value.rank is None else axis - value.rank


def _positions(pick: Pick, length: int) -> list[int]:
    return [place for place in range(length) if place % pick.period in pick.places]


def _joined(node: Node, pick: Pick | None) -> list[Source]:
    axis = _from_end(node.attrs.get("axis", 1), node.output)
    if pick is None or axis != pick.axis:
        return [Source(part, None if axis is None else pick) for part in node.inputs]
    parts, start = [], 0
    for part in node.inputs:
        length = _length(part, axis)
        if not isinstance(length, int):
            return [Source(part, None) for part in node.inputs]
        places = {(place - start) % pick.period for place in pick.places}
        if places := {place for place in places if place < length}:
            parts.append(Source(part, Pick(axis, min(length, pick.period), frozenset(places))))
        start += length
    return parts


def _transposed(node: Node, pick: Pick | None) -> Pick | None:
    order = node.attrs.get("perm") or range(node.output.rank or 0)[::-1]
    if pick is None or len(order) < -pick.axis:
        return None
    return pick._replace(axis=order[pick.axis] - len(order))


def _reshaped(
    before: Sequence[Dim] | None, after: Sequence[Dim] | None, pick: Pick | None
) -> Pick | None:
    if pick is None or before is None or after is None:
        return None

    def span(shape: Sequence[Dim], axis: int) -> tuple[int, bool]:
        """The step along an axis. Open lengths are named anew by a reshape, so all are alike."""
        rest = shape[len(shape) + axis + 1 :]
        known = [n for n in rest if isinstance(n, int)]
        return math.prod(known), len(known) < len(rest)

    for axis in range(-1, -len(before) - 1, -1):
        length = before[axis]
        if length == 1 or span(before, axis) != span(after, pick.axis):
            continue
        if not isinstance(length, int):
            if span(before, axis)[1] or any(n == pick.period for n in before[:axis]):
                continue
            return pick._replace(axis=axis)
        if length % pick.period == 0:
            return pick._replace(axis=axis)
        if pick.period % length == 0:
            return Pick(axis, length, frozenset(place % length for place in pick.places))
    return None


def _taken(node: Node, value: Value, pick: Pick | None) -> Pick | None:
    """The same elements in the input of a Slice, a Split or a Gather."""
    source = node.inputs[0]
    if source.rank is None:
        return pick if node.is_op("Slice") and _length(value, -1) is None else None
    taken = _taken_places(node, value, source.rank)
    if pick is not None and node.is_op("Gather"):
        (axis,), index_rank = taken, node.inputs[1].rank
        if pick.axis <= axis:
            if index_rank is None or (pick.axis > axis - index_rank and index_rank > 1):
                return None
            if pick.axis <= axis - index_rank:
                return pick._replace(axis=pick.axis + index_rank - 1)
    for axis, places in taken.items():
        length = _length(source, axis)
        if pick is not None and pick.axis == axis:
            if places is None or not isinstance(length, int):
                return None if node.is_op("Gather") else pick
            return Pick(axis, length, frozenset(places[i] for i in _positions(pick, len(places))))
        if pick is None and places and isinstance(length, int) and -axis < source.rank:
            return Pick(axis, length, frozenset(places))
    return pick


def _taken_places(node: Node, value: Value, rank: int) -> dict[int, Sequence[int] | None]:
    """For each axis that it takes from, the places, where they are fixed."""
    source = node.inputs[0]
    if node.is_op("Slice"):
        starts, ends = node.integers("starts", 1), node.integers("ends", 2)
        axes = node.integers("axes", 3) or range(len(starts or ends or ()))
        steps = node.integers("steps", 4)
        taken: dict[int, Sequence[int] | None] = {}
        for i, axis in enumerate(axes):
            length = _length(source, axis % rank - rank)
            taken[axis % rank - rank] = (
                range(length)[starts[i] : ends[i] : steps[i] if steps else 1]
                if isinstance(length, int) and starts and ends and steps is not None
                else None
            )
        return taken
    axis = node.attrs.get("axis", 0) % rank - rank
    length = _length(source, axis)
    if node.is_op("Gather"):
        indices = node.inputs[1].constant
        if indices is None or not isinstance(length, int) or not length:
            return {axis: None}
        return {axis: (indices.reshape(-1) % length).tolist()}
    lengths = [_length(part, axis) for part in node.outputs[: node.outputs.index(value) + 1]]
    known = [n for n in lengths if isinstance(n, int)]
    return {axis: range(sum(known[:-1]), sum(known)) if known == lengths else None}


def is_best_class(node: Node) -> bool:
    """Whether it is a TopK in place of an ArgMax: it takes one class, and leaves every anchor."""
    if not node.is_op("TopK") or node.input(1) is None or node.inputs[1].scalar != 1:
        return False
    axis, shape = node.attrs.get("axis", -1), node.inputs[0].shape or ()
    return len(shape) == 3 and axis % 3 > 0 and _is_shorter(shape[axis], shape[3 - axis % 3])


def _is_shorter(length: Dim, other: Dim) -> bool:
    return isinstance(length, int) and (not isinstance(other, int) or length < other)


def feeds_a_layer(node: Node) -> bool:
    return any(later.is_op("MatMul", "Gemm") for later in reach([node], readers_of))
