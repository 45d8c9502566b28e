"""Plugins give int32 where their exporters traced int64. TensorRT 8 took the two for one type."""

from __future__ import annotations

import numpy as np

from trtsurgeon.graph import Node, Value
from trtsurgeon.graph.evaluate import MOVES, moved_inputs

_ARITHMETIC = ("Add", "Sub", "Mul", "Div", "Mod", "Min", "Max", "Clip")
_COMPARISONS = ("Equal", "Less", "Greater", "LessOrEqual", "GreaterOrEqual")


def is_read_as_int64(value: Value) -> bool:
    """Whether a later node, or the type declared for its result, needs that."""
    seen, pending = {value}, [value]
    while pending:
        current = pending.pop()
        for node in current.consumers:
            if node.is_op("GatherND", "ScatterND") and node.inputs[1] is current:
                return True
            alike = _of_one_type(node)
            if current not in alike:
                continue
            others = [other for other in alike if other not in seen]
            if any(other.dtype == np.int64 for other in others):
                return True
            seen.update(others)
            pending.extend(other for other in others if other in node.outputs)
    return False


def _of_one_type(node: Node) -> list[Value]:
    if node.kind in MOVES:
        return [*moved_inputs(node), *node.outputs]
    if node.is_op("Where"):
        return [*node.inputs[1:], *node.outputs]
    if node.is_op(*_ARITHMETIC):
        return [*node.inputs, *node.outputs]
    return list(node.inputs) if node.is_op(*_COMPARISONS) else []
