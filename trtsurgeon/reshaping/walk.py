"""What is known of each value on the way through the graph, and the edits that the change needs."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from functools import partial

import numpy as np

from trtsurgeon.graph import Array, Builder, Model, Node, Value
from trtsurgeon.graph.evaluate import evaluate
from trtsurgeon.reshaping.axes import (
    OPEN,
    Axis,
    Factor,
    Layout,
    Misfit,
    NotUnderstood,
    fixed,
    has_batch,
    new_length,
    old_length,
    varies,
)
from trtsurgeon.reshaping.tables import Extender, is_level

Edit = Callable[[Builder], None]
LAYERS = ("Conv", "ConvTranspose", "MatMul", "Gemm", "Einsum")


@dataclass(frozen=True)
class Meaning:
    """How a value's numbers depend on the size."""

    follows: frozenset[str] = frozenset()  # coordinates: the directions of the grids in them
    counts: frozenset[Axis] = frozenset()  # indices or sums: the axes that they run over
    counted: frozenset[Axis] = frozenset()  # the same, before any Div or Mod

    def __or__(self, other: Meaning) -> Meaning:
        return Meaning(
            self.follows | other.follows, self.counts | other.counts, self.counted | other.counted
        )

    @classmethod
    def over(cls, axis: Axis) -> Meaning:
        axes = frozenset([axis] if varies(axis) else [])
        return cls(counts=axes, counted=axes)


@dataclass
class Walk:
    """Values keep their old shapes until the edits are made."""

    model: Model
    image: Value
    sides: dict[str, Factor] = field(default_factory=dict)  # empty where the batch changes
    layouts: dict[Value, Layout] = field(default_factory=dict)  # of the values whose shape changes
    meanings: dict[Value, Meaning] = field(default_factory=dict)  # of all that the inputs reach
    levels: dict[tuple[str, int], Factor] = field(default_factory=dict)  # by kind and old length
    edits: list[tuple[Node, Edit]] = field(default_factory=list)
    moves_boxes: bool = False  # a cell that both sizes have may then decode differently

    def layout(self, value: Value) -> Layout:
        if value.shape is None:
            raise NotUnderstood(f"has the tensor '{value.name}', whose shape is not known")
        plain = tuple(fixed(dim if isinstance(dim, int) else 0) for dim in value.shape)
        return self.layouts.get(value, plain)

    def meaning(self, values: Iterable[Value]) -> Meaning:
        result = Meaning()
        for value in values:
            result |= self.meanings.get(value, Meaning())
        return result

    def content(self, value: Value) -> Array | None:
        """Of a value that no input reaches."""
        content, node = self.model.content(value), value.producer
        if content is not None or node is None or value in self.meanings:
            return content
        operands = {index: self.content(each) for index, each in enumerate(node.inputs) if each}
        results = evaluate(node, {i: array for i, array in operands.items() if array is not None})
        return results[node.outputs.index(value)] if results else None

    def set_operand(self, node: Node, index: int, content: Array | Sequence[int]) -> None:
        def edit(b: Builder) -> None:
            while len(node.inputs) <= index:
                node.inputs.append(Value(""))
            is_array = isinstance(content, np.ndarray)
            node.inputs[index] = b.constant(content, None if is_array else np.int64)

        self.edits.append((node, edit))

    def set_attribute(self, node: Node, name: str, numbers: Sequence[int]) -> None:
        self.edits.append((node, lambda _: node.attrs.update({name: list(numbers)})))

    def shape_operand(self, b: Builder, lengths: Sequence[int], like: Value | None = None) -> Value:
        """An open batch is the first length of `like`, or of the image."""
        return b.shape(*(b.length(like or self.image, 0) if n == OPEN else n for n in lengths))

    def align(self, node: Node, operands: dict[int, Layout], spreads: bool = False) -> None:
        """Fit each operand to the layout given for it. With `spreads`, none is broadcast."""
        for index, layout in operands.items():
            value = node.inputs[index]
            own = self.layout(value)
            stale = [
                place
                for place, (axis, wanted) in enumerate(zip(own, layout, strict=True))
                if varies(wanted) and not varies(axis) and (spreads or old_length(axis) > 1)
            ]
            if not stale:
                continue
            if not spreads and (source := self._unexpanded(value, stale)):
                self.edits.append((node, partial(_rewire, node, index, source)))
            elif any(old_length(own[place]) > 1 for place in stale) or self.sides:
                self._fit_table(node, index, {place: layout[place] for place in stale})
            if spreads and not self.sides:
                lengths = [new_length(a) if p in stale else 1 for p, a in enumerate(layout)]
                self._spread(node, index, lengths)

    def _unexpanded(self, value: Value, places: Sequence[int]) -> Value | None:
        """What `expand_as` spread along these axes alone, as broadcasting does too."""
        source = expand.inputs[0] if (expand := value.made_by("Expand")) else None
        shape = tuple(1 if place in places else n for place, n in enumerate(value.shape or ()))
        return source if source and source.shape == shape else None

    def _fit_table(self, node: Node, index: int, axes: dict[int, Axis]) -> None:
        table, extender = self.content(node.inputs[index]), Extender(self.sides)
        if table is None:
            raise NotUnderstood(f"meets '{node.inputs[index].name}', whose length stays")
        for place, axis in axes.items():
            if not has_batch(axis):
                table = extender.extended(table, place, axis)
            elif is_level(table, place):
                table = table.take([0], place)
            else:
                raise NotUnderstood("has a constant that varies along the axis of the batch")
        self.set_operand(node, index, table)
        self.moves_boxes |= extender.is_respaced
        for value in node.outputs:
            self.meanings[value] |= Meaning(frozenset(extender.follows))

    def _spread(self, node: Node, index: int, lengths: Sequence[int]) -> None:
        def edit(b: Builder) -> None:
            node.inputs[index] = b.op("Expand", node.inputs[index], self.shape_operand(b, lengths))

        if min(lengths) < OPEN:
            raise NotUnderstood("needs a constant for each part of each image")
        self.edits.append((node, edit))


def _rewire(node: Node, index: int, source: Value, _: Builder) -> None:
    node.inputs[index] = source


def common_axis(axes: Iterable[Axis]) -> Axis:
    """The axis along which these meet."""
    axes = list(axes)
    varying = [axis for axis in axes if varies(axis)]
    if not varying:
        return max(axes, key=old_length)
    if len({(old_length(axis), new_length(axis)) for axis in varying}) > 1:
        raise Misfit
    if any(old_length(axis) not in (1, old_length(varying[0])) for axis in axes):
        raise NotUnderstood("spreads it along another axis")
    return varying[0]


def broadcast(layouts: Sequence[Layout]) -> Layout:
    rank = max(map(len, layouts))
    padded = (((),) * (rank - len(layout)) + layout for layout in layouts)
    return tuple(map(common_axis, zip(*padded, strict=True)))


def require_fixed(axes: Iterable[Axis], reason: str) -> None:
    if any(map(varies, axes)):
        raise NotUnderstood(reason)


def require_no_batch(axes: Iterable[Axis]) -> None:
    if any(map(has_batch, axes)):
        raise NotUnderstood("would mix the images of a batch")
