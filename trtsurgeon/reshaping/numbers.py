"""Numbers that were computed from the size: limits of boxes, and lengths that split indices."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import replace
from itertools import accumulate

import numpy as np

from trtsurgeon.graph import Array, Node
from trtsurgeon.graph.neighbours import reach, readers_of
from trtsurgeon.reshaping.axes import (
    Axis,
    NotUnderstood,
    joined_parts,
    new_length,
    old_length,
    varies,
)
from trtsurgeon.reshaping.walk import Walk

_MOST_NUMBERS = 4  # one for each column of a box
_FEWEST_CELLS = 300  # fewer may equal a stride, a number of channels or 255 by chance
_FAR = 4  # a limit of so many times the picture only guards against overflow
_SCALING, _LIMITING = ("Mul", "Div"), ("Clip", "Min")

Change = tuple[float, float]  # a number at the old size, and at the new


def follow_numbers(walk: Walk, node: Node) -> None:
    """Change the constants of an elementwise node that stand for a length, or refuse them."""
    for index, value in enumerate(node.inputs):
        numbers = walk.content(value) if value and (value.size or 0) <= _MOST_NUMBERS else None
        if numbers is None or numbers.dtype.kind not in "fiu" or not numbers.size:
            continue
        followed = _followed(numbers, _changes(walk, node, index, numbers))
        if not np.array_equal(followed, numbers, equal_nan=True):
            walk.set_operand(node, index, followed)
            walk.moves_boxes |= any(each in walk.layouts for each in node.inputs)


def _changes(walk: Walk, node: Node, index: int, numbers: Array) -> list[Change]:
    """What the numbers may stand for, where the other operand shows that."""
    meaning = walk.meaning(node.inputs)
    axes = [axis for axis in walk.layouts.get(node.inputs[0], ()) if varies(axis)]
    has_cells = any(value in walk.layouts for value in node.inputs)
    if meaning.follows and has_cells and node.is_op(*_SCALING):
        return []  # they stay in the old unit until the decoding ends
    old, new = map(max, *((side.old, side.new) for side in walk.sides.values()))
    longest = _with_reciprocals([(old, new)])
    if node.is_op(*_SCALING) and _matches(numbers.max(), longest) and _feeds_only_nms(node):
        return longest  # it keeps the classes' boxes apart
    sides = _of_sides(walk, meaning.follows or walk.sides, node)
    if meaning.follows and (node.is_op("Min") or (node.is_op("Clip") and index == 2)):
        # Once the decoding has ended, 1 is the edge of the new size too.
        _check_limits(
            numbers, sides if has_cells else [*sides, (1, 1)], beyond=_FAR * max(old, new)
        )
    if meaning.counted and node.is_op("Div", "Mod") and index == 1 and numbers.size == 1:
        parts = (_part(axis, numbers.item(), node.is_op("Mod")) for axis in meaning.counts)
        walk.meanings[node.output] = replace(meaning, counts=frozenset(filter(varies, parts)))
        lengths = _of_axes(meaning.counts)
        return lengths if _matches(numbers.item(), lengths) else sides
    if meaning.counted:
        _refuse_changing(numbers, _with_reciprocals(_of_axes(meaning.counted)))
    if meaning.follows or meaning.counted:
        return sides
    cells = [(old_length(axis), new_length(axis)) for axis in axes]
    suspects = [*sides, *_with_reciprocals(each for each in cells if each[0] >= _FEWEST_CELLS)]
    if node.is_op(*_SCALING, *_LIMITING) and all(_matches(n, suspects) for n in numbers.flat):
        _refuse_changing(numbers, suspects)
    return []


def _check_limits(numbers: Array, edges: list[Change], beyond: float) -> None:
    for number in numbers.flat:
        if number < beyond and not _matches(number, edges):
            raise NotUnderstood(f"clips coordinates at {number:g}, which is no side of the picture")


def _part(axis: Axis, divisor: float, is_remainder: bool) -> Axis:
    """What an index into `axis` runs over after a Mod or a Div."""
    cut = next((at for at in range(len(axis)) if old_length(axis[at:]) == divisor), None)
    return axis if cut is None else axis[cut:] if is_remainder else axis[:cut]


def _feeds_only_nms(node: Node) -> bool:
    def later(node: Node) -> list[Node]:
        return [] if node.is_op("NonMaxSuppression", "Shape") else readers_of(node)

    return node.graph.sink not in reach([node], later)


def _with_reciprocals(changes: Iterable[Change]) -> list[Change]:
    return [each for old, new in changes for each in ((old, new), (1 / old, 1 / new))]


def _of_sides(walk: Walk, directions: Iterable[str], node: Node) -> list[Change]:
    sides = [(walk.sides[each].old, walk.sides[each].new) for each in directions]
    if node.is_op(*_SCALING):
        return _with_reciprocals(sides)
    return [*sides, *((old - 1, new - 1) for old, new in sides)]


def _of_axes(axes: Iterable[Axis]) -> list[Change]:
    changes: list[Change] = []
    for axis in axes:
        tails = [axis[at:] for at in range(len(axis))]
        changes += [(old_length(tail), new_length(tail)) for tail in tails]
        ends = (accumulate(map(length, joined_parts(axis))) for length in (old_length, new_length))
        changes += zip(*ends, strict=True)
    return changes


def _matches(number: float, changes: Iterable[Change]) -> set[float]:
    return {new for old, new in changes if np.isclose(number, old, 5e-4, 0)}  # FP16's rounding


def _followed(numbers: Array, changes: list[Change]) -> Array:
    results = [_matches(number, changes) or {number} for number in numbers.flat]
    if any(len(each) > 1 for each in results):
        raise NotUnderstood(
            f"has the number {numbers.max():g}, which may be the height or the width"
        )
    return np.array([each.pop() for each in results], numbers.dtype).reshape(numbers.shape)


def _refuse_changing(numbers: Array, changes: list[Change]) -> None:
    for number in numbers.flat:
        if _matches(number, [(old, new) for old, new in changes if old != new]):
            raise NotUnderstood(f"has the number {number:g}, which may be computed from the size")
