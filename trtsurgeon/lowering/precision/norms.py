"""Layer and RMS normalization where it is spelled out, as every export before opset 17 has it."""

from __future__ import annotations

from typing import NamedTuple

from trtsurgeon.graph import Node, Value
from trtsurgeon.graph.matching import either_way, uncast, with_number


class Normalization(NamedTuple):
    """With no gain and no bias. Those follow it as a Mul and an Add."""

    source: Value
    axis: int  # from 0
    centres: bool
    epsilon: float


def spelled_out_norm(node: Node) -> Normalization | None:
    """That which ends in this node: x / sqrt(mean(x^2) + epsilon), where x may be centred."""
    if node.is_op("Div"):
        return _read(*node.inputs)
    for scaled, factor in either_way(node if node.is_op("Mul") else None):
        inverse = uncast(factor).made_by("Reciprocal", "Div")
        if inverse and (inverse.is_op("Reciprocal") or uncast(inverse.inputs[0]).scalar == 1):
            return _read(scaled, inverse.inputs[-1])
    return None


def _read(scaled: Value, deviation: Value) -> Normalization | None:
    root = uncast(deviation).made_by("Sqrt")
    variance, epsilon = (root and with_number(uncast(root.inputs[0]), "Add")) or (None, 0.0)
    squares, axis = _averaged(variance) if variance else (None, 0)
    squared = _squared(squares) if squares else None
    if squared is None or (found := _centred(squared, axis)) != _centred(scaled, axis):
        return None
    source, centres = found
    return Normalization(source, axis, centres, epsilon)


def _averaged(value: Value) -> tuple[Value | None, int]:
    """What this is the mean of along one axis, and that axis."""
    mean = uncast(value).made_by("ReduceMean")
    axes = mean.integers("axes", 1) if mean and mean.attrs.get("keepdims", 1) else None
    if not (mean and axes and len(axes) == 1 and (rank := mean.inputs[0].rank)):
        return None, 0
    return uncast(mean.inputs[0]), axes[0] % rank


def _squared(value: Value) -> Value | None:
    node = value.made_by("Pow", "Mul")
    if node is None:
        return None
    base, other = map(uncast, node.inputs)
    return base if (other.scalar == 2 if node.is_op("Pow") else other is base) else None


def _centred(value: Value, axis: int) -> tuple[Value, bool]:
    value = uncast(value)
    if difference := value.made_by("Sub"):
        source = uncast(difference.inputs[0])
        if _averaged(difference.inputs[1]) == (source, axis):
            return source, True
    return value, False
