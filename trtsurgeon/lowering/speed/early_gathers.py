"""Spares a DETR the work on what it does not keep.

transformers' RT-DETR computes a box for every pixel and then gathers the best 300. It also stacks
the results of all decoder layers, and takes the last.
"""

from __future__ import annotations

from trtsurgeon.graph import Builder, Node, Value
from trtsurgeon.graph.matching import origin
from trtsurgeon.graph.neighbours import reach, sources_of
from trtsurgeon.lowering.job import Job
from trtsurgeon.lowering.precision.half import is_named

_ELEMENTWISE = ("Add", "Sub", "Mul", "Div", "Relu", "Sigmoid")


def skip_stacks(job: Job) -> None:
    for node in list(job.model.graph.nodes):
        if node.is_op("Gather") and (layer := _layer_taken(node)):
            unused = _work_for(node.output) - _work_for(layer)
            if not any(is_named(each, job.settings.keep_fp32) for each in unused):
                Builder.replacing(node).replace(node.output, layer)


def _work_for(value: Value) -> set[Node]:
    last = {value.producer} if value.producer else set()
    return last | reach(last, sources_of)


def _layer_taken(gather: Node) -> Value | None:
    stack, index = gather.inputs[0].made_by("Concat"), gather.inputs[1]
    rank = gather.inputs[0].rank
    if stack is None or not rank or index.shape != () or index.scalar is None:
        return None
    layers = [node for value in stack.inputs if (node := value.made_by("Unsqueeze"))]
    if len(layers) < len(stack.inputs) or not -len(layers) <= index.scalar < len(layers):
        return None
    axes = [[gather.attrs.get("axis", 0)], [stack.attrs["axis"]]]
    axes += [layer.integers("axes", 1) or [] for layer in layers]
    is_one_axis = len({tuple(axis % rank for axis in each) for each in axes}) == 1
    return layers[index.scalar].inputs[0] if is_one_axis else None


def gather_rows_first(job: Job) -> None:
    for node in list(job.model.graph.nodes):
        if rows := _rows_taken(node):
            steps = _steps_to(node.inputs[0], node.inputs[0])
            is_kept = is_named(node, job.settings.keep_fp32)
            if any(step.is_op("MatMul") for step in steps) and not is_kept:
                b = Builder.replacing(node)
                b.replace(node.output, _on_rows(b, node.inputs[0], rows, steps))


def _rows_taken(gather: Node) -> Value | None:
    """[B, K, 1], if it takes those whole rows of [B, N, width]."""
    if not gather.is_op("GatherElements"):
        return None
    table, spread = gather.inputs[0], gather.inputs[1].made_by("Tile", "Expand")
    if spread is None or table.rank != 3 or gather.attrs.get("axis", 0) not in (1, -2):
        return None
    rows, (images, given, width) = spread.inputs[0], table.shape or ()
    count = (gather.output.shape or (0, 0))[1]
    if isinstance(given, int) and isinstance(count, int) and count >= given:
        return None  # with repeats, there would be more work
    is_whole = rows.shape == (images, count, 1) and gather.output.shape == (images, count, width)
    return rows if is_whole else None


def _steps_to(value: Value, table: Value) -> set[Node]:
    """The nodes that make it row by row, for no other reader."""
    node = value.producer
    operands = _row_operands(node) if node and len(value.consumers) == 1 else []
    if not (node and operands and all(_has_rows_of(each, table) for each in (value, *operands))):
        return set()
    return {node}.union(*(_steps_to(operand, table) for operand in operands))


def _row_operands(node: Node) -> list[Value]:
    """Those whose row i, with the others whole, gives row i of the result."""
    if node.is_op("MatMul"):
        weights = node.inputs[1]
        return node.inputs[:1] if origin(weights).stored is not None and weights.rank == 2 else []
    operands = dict.fromkeys(node.inputs if node.is_op(*_ELEMENTWISE) else ())
    return [each for each in operands if each.shape is None or each.shape[-2:-1] not in ((), (1,))]


def _has_rows_of(value: Value, table: Value) -> bool:
    if value.shape is None or table.shape is None or value.rank != 3:
        return False
    images, count, width = value.shape
    return images in (1, table.shape[0]) and count == table.shape[1] and isinstance(width, int)


def _on_rows(b: Builder, value: Value, rows: Value, steps: set[Node]) -> Value:
    node = value.producer
    if node is not None and node in steps:
        taken = {operand: _on_rows(b, operand, rows, steps) for operand in _row_operands(node)}
        copy = b.copy(node, [taken.get(operand, operand) for operand in node.inputs])
        copy.name = node.label
        return copy.output
    for reader in value.consumers:
        if reader.graph is b.graph and _rows_taken(reader) is rows:
            return reader.output
    images, _, width = value.shape or ()
    if images == 1:
        return b.take(b.squeeze(value, 0), 0, b.squeeze(rows, 2))
    assert isinstance(width, int)
    return b.op("GatherElements", value, b.op("Tile", rows, [1, 1, width]), axis=1)
