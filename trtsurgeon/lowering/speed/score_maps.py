"""Finding the map behind a row of scores, through the moves that a detector's head makes."""

from __future__ import annotations

import math
from dataclasses import dataclass

from trtsurgeon.graph import Node, Value
from trtsurgeon.graph.evaluate import RESHAPES
from trtsurgeon.graph.matching import slice_ranges


@dataclass(frozen=True)
class ScoreMap:
    value: Value  # [B, C, H, W], or the rows [B, N] themselves
    image: int | None  # the one that is read, if not all are
    sigmoid: bool

    @property
    def is_rows(self) -> bool:
        return self.value.rank == 2


def before_reshapes(value: Value) -> Value:
    while node := value.made_by(*RESHAPES):
        value = node.inputs[0]
    return value


def map_behind(scores: Value) -> ScoreMap | None:
    """The map of which [rows, length] holds an image in each row, pixel by pixel.

    Both lengths must be fixed, and not 0.
    """
    # Each tensor on the way is taken as that many rows, with the scores at `start` in each.
    rows, length = scores.static_shape or ()
    value, start, sigmoid = before_reshapes(scores), 0, False
    while (node := value.producer) and not node.is_op("Transpose"):
        if node.is_op("Sigmoid") and not sigmoid:
            value, sigmoid = node.inputs[0], True
        elif found := _before_cut_or_join(node, value, rows, start, length):
            value, start = found
        else:
            return None
        value = before_reshapes(value)
    if node is None or (source := _map_with_channels_moved_last(node)) is None:
        return None
    images, *sizes = source.static_shape or ()
    if math.prod(sizes) != length or start % length or rows not in (1, images):
        return None
    return ScoreMap(source, None if rows == images else start // length, sigmoid)


def _before_cut_or_join(
    node: Node, result: Value, rows: int, start: int, length: int
) -> tuple[Value, int] | None:
    """The input that has this run of each row in one piece, and where it starts there."""
    cut = _cut(node, result)
    if cut is None or not result.size:
        return None
    axis, sources = cut
    whole = sources[0][0].static_shape or ()
    if math.prod(whole[:axis]) % rows:
        return None
    step = math.prod(whole[axis + 1 :])
    block, offset = divmod(start, result.size // math.prod(whole[:axis]))
    for source, first, count in sources:
        if offset + length <= count * step:
            width = (source.static_shape or ())[axis] * step
            return source, block * width + first * step + offset
        if offset < count * step:
            break
        offset -= count * step
    return None


def _cut(node: Node, result: Value) -> tuple[int, list[tuple[Value, int, int]]] | None:
    """An axis, and the pieces along it that make the result: input, first place and length."""
    if not node.is_op("Concat", "Split", "Slice", "Gather"):
        return None
    x = node.inputs[0]
    shape, made = x.static_shape, result.static_shape
    if not shape or made is None:
        return None
    axis = node.attrs.get("axis", 0) % len(shape)
    if node.is_op("Concat", "Split"):
        parts = node.inputs if node.is_op("Concat") else node.outputs
        lengths = [part.static_shape[axis] for part in parts if part.static_shape]
        if len(lengths) != len(parts):
            return None
        if node.is_op("Split"):
            return axis, [(x, sum(lengths[: parts.index(result)]), made[axis])]
        return axis, [(part, 0, count) for part, count in zip(parts, lengths, strict=True)]
    if node.is_op("Gather"):
        index = node.inputs[1].scalar
        is_inside = index is not None and -shape[axis] <= index < shape[axis]
        return (axis, [(x, index % shape[axis], 1)]) if is_inside else None
    ranges = slice_ranges(node) or {}
    if len(ranges) != 1:
        return None
    ((axis, (first, end, stride)),) = ranges.items()
    return (axis, [(x, range(shape[axis])[first:end].start, made[axis])]) if stride == 1 else None


def _map_with_channels_moved_last(transpose: Node) -> Value | None:
    """A head splits its channels into anchors and classes, and moves those behind the pixels."""
    shape = transpose.inputs[0].static_shape
    order = list(transpose.attrs.get("perm", ()))
    if shape is None or len(order) < 3:
        return None
    pixels = order[1]  # their first axis
    if pixels < 2 or order != [0, *range(pixels, len(shape)), *range(1, pixels)]:
        return None
    source = before_reshapes(transpose.inputs[0])
    sizes = source.static_shape or ()
    same = len(sizes) == 4 and sizes[:2] == (shape[0], math.prod(shape[1:pixels]))
    return source if same else None
