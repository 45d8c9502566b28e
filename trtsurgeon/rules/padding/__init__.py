"""Keeps tensors with a data-dependent length at a fixed size, and tracks which rows are real.

A filter keeps every row and yields a mask; a Trim is skipped and yields a count. The length
becomes a symbol that shape inference carries along, and nodes that treat each row by itself stay
as they are. Where a node does not, its inputs are trimmed, so the result is right either way.
"""

from __future__ import annotations

from trtsurgeon import ops
from trtsurgeon.errors import BadInput
from trtsurgeon.graph import Graph, Model, Node
from trtsurgeon.graph.folding import fold
from trtsurgeon.graph.inference import analyse
from trtsurgeon.graph.lengths import LONGEST_SHAPE
from trtsurgeon.rules.base import Kept, Policy, Report
from trtsurgeon.rules.padding import cutting, indexing, reshaping, rowwise, selecting
from trtsurgeon.rules.padding.origins import DATA_DEPENDENT
from trtsurgeon.rules.padding.outputs import count_outputs, trim_outputs
from trtsurgeon.rules.padding.remaining import cause_of
from trtsurgeon.rules.padding.walker import FILTER_KIND, Walker

__all__ = ["DATA_DEPENDENT", "FILTER_KIND", "keep_rows_padded"]

_HANDLERS = (
    rowwise.HANDLERS
    | cutting.HANDLERS
    | reshaping.HANDLERS
    | indexing.HANDLERS
    | selecting.HANDLERS
)
_MASK_OPSET = 11  # masks need Range and CumSum


def keep_rows_padded(model: Model, policy: Policy, static: bool, report: Report) -> None:
    sources = {ops.Trim.kind()}
    if FILTER_KIND in policy.kinds and model.opset >= _MASK_OPSET:
        sources.add("NonZero")
    # Trims from an earlier run have been moved as far as they go.
    is_new = any(
        node.kind in sources and (static or node.proto is None or node.is_op("NonZero"))
        for node in model.graph.walk()
    )
    steered: list[Kept] = []
    if is_new:
        analyse(model.graph)
        steered = _walk(model.graph, sources, static, report)
        report.kept.extend(steered)
        analyse(model.graph)
        fold(model.graph, LONGEST_SHAPE)
    if static:
        _require_fixed_shapes(model, report, steered)


def _walk(
    graph: Graph, sources: set[str], static: bool, report: Report, owner: Node | None = None
) -> list[Kept]:
    """Returns the nodes that still take their shape from the data, though no Trim is involved."""
    walker = Walker(graph, _HANDLERS, sources, report)
    for node in list(graph.nodes):
        walker.visit(node)
    if owner and any(map(walker.padded_axes, graph.outputs)):
        reason = f"the number of rows that leave the subgraph of {owner.op} depends on the data"
        if (kept := Kept(FILTER_KIND, owner.label, reason)) not in report.kept:
            report.kept.append(kept)
    (count_outputs if static else trim_outputs)(walker)
    graph.tidy()
    steered = [kept for node, kept in walker.origins.steered.items() if node.inputs]
    for node in graph.nodes:
        for body in node.bodies:
            steered += _walk(body, sources, False, report, node)
    return steered


def _require_fixed_shapes(model: Model, report: Report, steered: list[Kept]) -> None:
    left = next((node for node in model.graph.walk() if node.is_op(*DATA_DEPENDENT)), None)
    if left is None and not steered:
        return
    cause = cause_of(left, report)
    raise BadInput(f"{cause}. Run without --static, or cut the model before that node.")
