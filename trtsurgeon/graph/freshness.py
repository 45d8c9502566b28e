"""Which nodes an edit has changed, so that inference redoes only those."""

from __future__ import annotations

import operator
from dataclasses import dataclass

from trtsurgeon.graph.curves import ARITHMETIC
from trtsurgeon.graph.ir import Node, Value
from trtsurgeon.graph.lengths import LONGEST_SHAPE


@dataclass(frozen=True)
class Stamp:
    """All that an inference read and wrote."""

    objects: tuple[object, ...]  # that must be the very same
    facts: tuple[object, ...]  # that must be equal

    @classmethod
    def of_value(cls, value: Value, *facts: object) -> Stamp:
        declared = value.declared and value.declared.type.SerializeToString()
        return cls(_objects(value), (_facts(value), declared, *facts))

    @classmethod
    def of_node(cls, node: Node) -> Stamp:
        model, values = node.graph.model, (*node.inputs, *node.outputs)
        declared = [v.declared and v.declared.type.SerializeToString() for v in node.outputs]
        lists = [tuple(each) for each in node.attrs.values() if isinstance(each, list)]
        context = node.op, model.opset, model.symbols.trusts_names, len(node.inputs)
        return cls(
            (*node.attrs.values(), *(each for value in values for each in _objects(value))),
            (*context, list(node.attrs), lists, declared, [_facts(value) for value in values]),
        )

    def matches(self, other: object) -> bool:
        return (
            isinstance(other, Stamp)
            and self.facts == other.facts
            and all(map(operator.is_, self.objects, other.objects))
        )


def _objects(value: Value) -> tuple[object, ...]:
    return value, value.constant, value.initializer


def _facts(value: Value) -> tuple[object, ...]:
    lengths = None if value.lengths is None else value.lengths.tolist()
    return value.dtype is not None and value.dtype.num, value.shape, lengths


def _may_follow_a_length(node: Node) -> bool:
    if node.kind not in ARITHMETIC or node.output.is_float or node.output.constant is not None:
        return False
    return (node.output.size or LONGEST_SHAPE + 1) <= LONGEST_SHAPE


def is_fresh(node: Node) -> bool:
    # What these give also depends on nodes beyond their inputs.
    if node.bodies or node.is_op("NonZero") or _may_follow_a_length(node):
        return False
    return Stamp.of_node(node).matches(node.stamp)
