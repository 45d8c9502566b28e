"""The lengths that still depend on the data in a rewritten model, other than at its outputs."""

from __future__ import annotations

from trtsurgeon import ops
from trtsurgeon.graph import Model, Node, Value
from trtsurgeon.rules.base import Report
from trtsurgeon.rules.padding.origins import DATA_DEPENDENT
from trtsurgeon.rules.padding.walker import FILTER_KIND


def inner_data_dependence(model: Model) -> list[Node]:
    def is_only_output(value: Value) -> bool:
        return all(
            reader is model.graph.sink
            or (reader.is_op("Transpose", "Identity") and is_only_output(reader.output))
            for reader in value.consumers
        )

    return [
        node
        for node in model.graph.walk()
        if node.is_op(*DATA_DEPENDENT)
        and not (node.is_op(ops.Trim.kind()) and all(map(is_only_output, node.outputs)))
    ]


def why_not_static(model: Model, report: Report) -> str | None:
    """What --static would fail on, from a rewrite without it. It takes only the last Trims away."""
    return cause_of(next(iter(inner_data_dependence(model)), None), report)


def cause_of(left: Node | None, report: Report) -> str | None:
    """Why a length still depends on the data. `left` is the first node that makes one so."""
    blocked = next((kept for kept in report.kept if kept.kind == FILTER_KIND), None)
    if blocked and (left is None or left.is_op(ops.Trim.kind())):
        # A rule that nearly matched the node knows better what is wrong with it.
        blocked = next(kept for kept in report.kept if kept.node == blocked.node)
        return f"Node '{blocked.node}' cannot run on padded rows: {blocked.reason}"
    return left and f"The length of the output of node '{left.label}' depends on the data"
