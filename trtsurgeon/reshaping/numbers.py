"""Numbers that were computed from the size: limits of boxes, and lengths that split indices."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import replace
from itertools import accumulate

import numpy as np

from trtsurgeon.graph import Array, Node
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
_SCALING, _LIMITING = ("Mul", "Div"), ("Clip", "Min")

Change = tuple[float, float]  # a number at the old size, and at the new


def follow_numbers(walk: Walk, node: Node) -> None:
    """Change the constants of an elementwise node that stand for a length, or refuse them."""
    meaning = walk.meaning(node.inputs)
    for index, value in enumerate(node.inputs):
        numbers = walk.content(value) if value and (value.size or 0) <= _MOST_NUMBERS else None
        if numbers is None or numbers.dtype.kind not in "fiu" or not numbers.size:
            continue
        if meaning.counted:
            _in_indices(walk, node, index, numbers)
        if meaning.follows or meaning.counted:
            _in_coordinates(walk, node, index, numbers)
        elif node.is_op(*_SCALING, *_LIMITING):
            changes = _of_sides(walk, walk.sides, node)
            if all(_matches(number, changes) for number in numbers.flat):
                _refuse_changing(numbers, changes)


def _in_indices(walk: Walk, node: Node, index: int, numbers: Array) -> None:
    meaning = walk.meanings[node.output]
    if not node.is_op("Div", "Mod") or numbers.size > 1 or index == 0:
        changes = _of_axes(meaning.counted)
        _refuse_changing(numbers, [*changes, *((1 / old, 1 / new) for old, new in changes)])
        return
    _change(walk, node, index, numbers, _of_axes(meaning.counts))
    parts = (_part(axis, numbers.item(), node.is_op("Mod")) for axis in meaning.counts)
    walk.meanings[node.output] = replace(meaning, counts=frozenset(filter(varies, parts)))


def _part(axis: Axis, divisor: float, is_remainder: bool) -> Axis:
    """What an index into `axis` runs over after a Mod or a Div."""
    cut = next((at for at in range(len(axis)) if old_length(axis[at:]) == divisor), None)
    return axis if cut is None else axis[cut:] if is_remainder else axis[:cut]


def _in_coordinates(walk: Walk, node: Node, index: int, numbers: Array) -> None:
    has_cells = any(value in walk.layouts for value in node.inputs)
    if has_cells and node.is_op(*_SCALING):
        return  # they stay in the old unit until the decoding ends
    if has_cells and node.is_op(*_LIMITING) and (numbers == 1).any():
        raise NotUnderstood("clips boxes to the picture, and does not show which side limits which")
    changes = _of_sides(walk, walk.meaning(node.inputs).follows or walk.sides, node)
    if node.is_op(*_SCALING) and _feeds_only_nms(node):  # it keeps the classes' boxes apart
        old, new = map(max, *((side.old, side.new) for side in walk.sides.values()))
        changes = [(old, new), (1 / old, 1 / new)]
    if not walk.meaning(node.inputs).counts or not node.is_op("Div", "Mod"):
        _change(walk, node, index, numbers, changes)


def _feeds_only_nms(node: Node) -> bool:
    seen, pending = {node}, [node]
    while pending:
        readers = {reader for value in pending.pop().outputs for reader in value.consumers} - seen
        if node.graph.sink in readers:
            return False
        seen |= readers
        pending += [reader for reader in readers if not reader.is_op("NonMaxSuppression", "Shape")]
    return True


def _of_sides(walk: Walk, directions: Iterable[str], node: Node) -> list[Change]:
    sides = [(walk.sides[each].old, walk.sides[each].new) for each in directions]
    if node.is_op(*_SCALING):
        return [*sides, *((1 / old, 1 / new) for old, new in sides)]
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


def _change(walk: Walk, node: Node, index: int, numbers: Array, changes: list[Change]) -> None:
    if not np.array_equal(followed := _followed(numbers, changes), numbers):
        walk.set_operand(node, index, followed)


def _refuse_changing(numbers: Array, changes: list[Change]) -> None:
    for number in numbers.flat:
        if _matches(number, [(old, new) for old, new in changes if old != new]):
            raise NotUnderstood(f"has the number {number:g}, which may be computed from the size")
