"""Telling a network's further inputs by their use: a mask of its pixels, a size or a scale.

Each gets the value for a frame of the network's own size, so boxes come out in its pixels.
"""

from __future__ import annotations

from collections.abc import Iterator
from typing import Literal

import numpy as np

from trtsurgeon.graph import Node, Value
from trtsurgeon.graph.evaluate import MOVES
from trtsurgeon.pipeline import FixedInput

_PASSING = (*MOVES, "Cast", "Floor", "Round", "Resize", "Not")
_SCALING = ("Mul", "Min", "Clip", "Less", "Greater")


def fixed_input(value: Value, height: int, width: int) -> FixedInput | None:
    """A size is the width and then the height, until a run shows the other order."""
    dtype, lengths = str(np.dtype(value.dtype)), (value.shape or ())[1:]
    if len(lengths) in (2, 3) and (shown := _mask_value(value)) is not None:
        sides = zip(lengths, (1, height, width)[-len(lengths) :], strict=True)
        shape = tuple(n if isinstance(n, int) else side for n, side in sides)
        return FixedInput(value.name, dtype, shape, (shown,))
    is_pair = len(lengths) == 1 and (lengths[0] == 2 or isinstance(lengths[0], str))
    if is_pair and (kind := _kind_of_pair(value)):
        return FixedInput(value.name, dtype, (2,), (width, height) if kind == "size" else (1, 1))
    return None


def _mask_value(mask: Value) -> int | None:
    """A DETR counts positions along the pixels that are not padding."""
    for node, _, negations in _uses(mask):
        if node.is_op("CumSum"):
            return 1 - negations % 2
    return 1 if mask.name == "pixel_mask" else None  # transformers' models that count otherwise


def _kind_of_pair(pair: Value) -> Literal["size", "scale"] | None:
    """Boxes are multiplied by a size or clipped to it, and divided by a scale."""
    kinds: set[Literal["size", "scale"] | None] = set()
    for node, operand, _ in _uses(pair):
        if node.is_op("Div", "Reciprocal") and operand is node.inputs[-1]:
            # The network's size over the frame's is a scale, which divides in its turn.
            numerator = node.inputs[0].constant
            kinds.add("size" if numerator is not None and (numerator > 1).all() else "scale")
        else:
            kinds.add("size" if node.is_op("Div", *_SCALING) else None)
    return None if len(kinds) > 1 else next(iter(kinds), "size")


def _uses(value: Value) -> Iterator[tuple[Node, Value, int]]:
    """The first nodes that do more than move or shift it, with their operand and its negations."""
    seen, pending = {value}, [(value, 0)]
    while pending:
        operand, negations = pending.pop()
        for node in operand.consumers:
            is_shifted = node.is_op("Add", "Sub") and any(v.size == 1 for v in node.inputs)
            negates = node.is_op("Not") or (node.is_op("Sub") and operand is node.inputs[1])
            is_data = operand is node.input(0) or node.is_op("Concat")  # and not an index
            if (node.is_op(*_PASSING) and is_data) or is_shifted:
                pending += ((v, negations + negates) for v in node.outputs if v not in seen)
                seen.update(node.outputs)
            elif not node.is_op("Shape") and node is not node.graph.sink:
                yield node, operand, negations
