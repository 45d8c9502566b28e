"""Removing an If whose condition is known, or that only guards an NMS from empty input."""

from __future__ import annotations

from dataclasses import dataclass

from trtsurgeon.graph import Builder, Dim, Graph, Node, Value
from trtsurgeon.graph.lengths import lengths_of, single_length
from trtsurgeon.graph.matching import either_way, origin, picked_columns, produced_by, unwrapped
from trtsurgeon.rules.base import Policy, Rule


@dataclass
class NeedlessIf(Rule):
    kind = "if"
    anchors = ("If",)

    branch: Graph
    nodes: list[Node]

    @classmethod
    def match(cls, node: Node, policy: Policy) -> NeedlessIf | None:
        taken, other = node.attrs.get("then_branch"), node.attrs.get("else_branch")
        if not isinstance(taken, Graph) or not isinstance(other, Graph):
            return None
        if (known := node.inputs[0].scalar) is not None:
            return cls(taken if known else other, [node])
        if len(node.outputs) != 1 or taken.outputs[0].shape != (0,) or other.outputs[0].rank != 1:
            return None
        column = unwrapped(other.outputs[0]).producer
        nms = (
            column
            and picked_columns(column, 3)
            and produced_by(column.inputs[0], "NonMaxSuppression")
        )
        length = _tested_for_zero(node.inputs[0])
        if nms and length and (nms.inputs[1].shape or ())[2:] == (length,):
            return cls(other, [node])  # NMS of no boxes gives no rows by itself
        return None

    def rewrite(self, b: Builder) -> str:
        (node,), branch, graph = self.nodes, self.branch, b.graph
        results = list(branch.outputs)
        branch.outputs.clear()
        # Sibling branches may use the same names.
        for value in (
            *branch.initializers,
            *(v for inner in branch.nodes for v in inner.outputs if v),
        ):
            value.name, value.declared = graph.model.new_name(value.name), None
        for inner in branch.nodes:
            inner.graph = graph
        graph.nodes.extend(branch.nodes)
        graph.initializers.extend(branch.initializers)
        branch.nodes, branch.initializers = [], []
        for old, new in zip(list(node.outputs), results, strict=False):
            b.replace(old, new)
        return "its branch"


def _tested_for_zero(condition: Value) -> Dim | None:
    """The length that is zero exactly when the condition holds."""
    for number, zero in either_way(unwrapped(condition).made_by("Equal")):
        if zero.scalar != 0:
            continue
        counter = origin(number).made_by("ReduceProd", "Size")
        if counter is None:
            return single_length(number)
        operand = counter.inputs[0]
        factors = operand.shape if counter.is_op("Size") else lengths_of(operand)
        unknown = [
            dim for dim in (() if factors is None else factors) if isinstance(dim, str) or dim == 0
        ]
        return unknown[0] if len(unknown) == 1 and number.size == 1 else None
    return None
