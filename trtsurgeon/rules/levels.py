"""Reading a graph's FPN level formula as ranges of box areas.

The formula is never parsed. Any chain of rising functions from the area to the level will do: it
is run in onnxruntime, and bisected for the exact float at which each level begins.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from trtsurgeon.graph import Array, Node, Value
from trtsurgeon.graph.columns import Column, segments, trace_column
from trtsurgeon.graph.matching import either_way, origin, produced_by, unwrapped, with_number
from trtsurgeon.graph.probing import Probe, ProbeFailed
from trtsurgeon.ops.levels import MOST_LEVELS
from trtsurgeon.rules.base import Refusal

_RISING = (
    "Sqrt",
    "Log",
    "Floor",
    "Ceil",
    "Round",
    "Cast",
    "Clip",
    "Relu",
    "Min",
    "Max",
    "Add",
    "Sub",
    "Mul",
    "Div",
)
_INFINITY_BITS = 0x7F800000


@dataclass(frozen=True)
class Selection:
    """The rows for which a tensor equals a number."""

    node: Node  # the NonZero
    level: Value
    number: float


@dataclass(frozen=True)
class Assignment:
    corners: list[tuple[Column, ...]]  # x1, y1, x2 and y2 of each run of boxes
    attributes: dict[str, Any]  # of ops.levels.Levels


def selection_of(nonzero: Node) -> Selection | None:
    mask = unwrapped(nonzero.inputs[0])
    while (cast := mask.made_by("Cast")) and cast.inputs[0].dtype == np.bool_:
        mask = unwrapped(cast.inputs[0])
    for level, number in either_way(mask.made_by("Equal")):
        if number.scalar is not None and nonzero.inputs[0].rank == 1:
            return Selection(nonzero, level, number.scalar)
    return None


def area_behind(level: Value) -> Value:
    """The tensor whose square root the level rises with."""
    value = level
    while (node := unwrapped(value).producer) is not None:
        varying = [operand for operand in node.inputs if operand and operand.scalar is None]
        factor = next(
            (operand.scalar for operand in node.inputs if operand and operand not in varying), 1
        )
        if not node.is_op(*_RISING) or len(varying) != 1:
            break
        falls = node.is_op("Mul", "Div") and not factor > 0
        if falls or (node.is_op("Sub", "Div", "Clip") and varying[0] is not node.inputs[0]):
            break
        if node.is_op("Sqrt"):
            return varying[0]
        value = varying[0]
    raise Refusal("the level does not rise with the square root of the box's area", node)


def read_assignment(selections: Sequence[Selection]) -> Assignment:
    level = selections[0].level
    numbers = [selection.number for selection in selections]
    if any(s.level is not level for s in selections) or len(set(numbers)) != len(numbers):
        raise Refusal("its branches do not take different values of one level", selections[0].node)
    if len(numbers) > MOST_LEVELS:
        raise Refusal(f"it has over {MOST_LEVELS} levels")
    area = area_behind(level)
    corners: list[tuple[Column, ...]] = []
    offsets: set[float] = set()
    for part, _ in segments(Column(unwrapped(area), 0)):
        product = part.made_by("Mul")
        sides = [side for factor in (product.inputs if product else ()) if (side := _side(factor))]
        offsets.update(offset for _, _, offset in sides)
        if area.dtype != np.float32 or len(sides) != 2 or len(offsets) != 1:
            raise Refusal("the area is not width times height in float32", part.producer)
        (x1, x2, _), (y1, y2, _) = sides
        corners.append((x1, y1, x2, y2))
    try:
        ranges = area_ranges(Probe([area], [level]), area.rank or 1, numbers)
    except ProbeFailed as failure:
        raise Refusal(f"the level cannot be evaluated: {failure}", level.producer) from failure
    return Assignment(corners, {**ranges, "pixel_offset": offsets.pop()})


def _side(value: Value) -> tuple[Column, Column, float] | None:
    value = unwrapped(value)
    difference, offset = with_number(value, "Add") or (value, 0.0)
    node = produced_by(difference, "Sub")
    if node is None or any((operand.shape or ())[1:] not in ((), (1,)) for operand in node.inputs):
        return None
    high, low = (trace_column(origin(operand)) for operand in node.inputs)
    return low, high, offset


def area_ranges(formula: Probe, rank: int, numbers: Sequence[float]) -> dict[str, Any]:
    def level_at(areas: Array) -> Array:
        return formula.run(areas.reshape(-1, *[1] * (rank - 1)))[0].reshape(-1).astype(np.float64)

    def from_bits(bits: Array) -> Array:
        return bits.astype(np.int32).view(np.float32)

    survey = level_at(from_bits(np.linspace(0, _INFINITY_BITS, 1 << 14)))
    if not (survey[1:] >= survey[:-1]).all():
        raise ProbeFailed("it does not rise with the area")
    # Floats order as their bits do. Find the first at or above each number, and the first above it.
    wanted = np.array([numbers, np.nextafter(numbers, np.inf)], np.float64).reshape(-1)
    low, high = np.zeros(wanted.shape, np.int64), np.full(wanted.shape, _INFINITY_BITS + 1)
    while (open_ := low < high).any():
        middle = (low + high) // 2
        reached = level_at(from_bits(middle)) >= wanted
        low, high = (
            np.where(open_ & ~reached, middle + 1, low),
            np.where(open_ & reached, middle, high),
        )
    first, beyond = low.reshape(2, -1)
    is_used = first < beyond
    other = level_at(np.array([-1], np.float32))[0]
    return {
        "least_areas": tuple(np.where(is_used, from_bits(first), np.inf).tolist()),
        "most_areas": tuple(np.where(is_used, from_bits(beyond - 1), -np.inf).tolist()),
        "other_level": list(numbers).index(other) if other in numbers else -1,
    }
