"""A graph's outputs: trimmed to the model's own contract, or left padded and counted."""

from __future__ import annotations

from collections.abc import Sequence

from onnx import helper

from trtsurgeon import ops
from trtsurgeon.graph import Value
from trtsurgeon.graph.inference import analyse
from trtsurgeon.ops.counts import Count, read_counts, write_counts
from trtsurgeon.rules.padding.rows import Rows
from trtsurgeon.rules.padding.walker import Walker

COUNT_NAME = "num_detections"


def trim_outputs(walker: Walker, which: Sequence[Value] | None = None) -> None:
    outputs = list(dict.fromkeys(walker.graph.outputs if which is None else which))
    for old, new in zip(outputs, walker.unpadded(*outputs), strict=True):
        if new is not old:
            walker.b.replace(old, new, [walker.graph.sink])


def count_outputs(walker: Walker) -> None:
    graph, b = walker.graph, walker.b
    trim_outputs(walker, [value for value in graph.outputs if walker.holds_counts(value)])
    counts = read_counts(graph.model.metadata)
    names: dict[Rows, str] = {}
    padded = []
    for value in dict.fromkeys(graph.outputs):
        if padding := walker.padding(value):
            axis, rows = padding
            if rows not in names:
                names[rows] = _add_count_output(walker, rows)
            counts[value.name] = Count(names[rows], axis)
            clean = _zeroed(walker, walker.compacted(value))
            padded.append(value if clean is value else b.replace(value, clean, [graph.sink]))
    analyse(graph)
    for value in padded:
        if value.declared is not None:
            lengths = [dim if isinstance(dim, int) else None for dim in value.shape or ()]
            element = value.declared.type.tensor_type.elem_type
            value.declared.type.CopyFrom(helper.make_tensor_type_proto(element, lengths))
    write_counts(graph.model.metadata, counts)


def _zeroed(walker: Walker, value: Value) -> Value:
    """Pasted masks are as large as the image, so their padding is zeroed before it is pasted."""
    source = value
    while mover := source.made_by("Unsqueeze", "Identity"):
        source = mover.inputs[0]
    paste = source.made_by(ops.PasteMasks.kind())
    if paste is None or walker.padded_axes(paste.inputs[0]) != [0]:
        return walker.zeroed(value)
    paste.inputs[0] = walker.zeroed(paste.inputs[0])
    return value


def _add_count_output(walker: Walker, rows: Rows) -> str:
    model = walker.graph.model
    count = walker.b.op("Identity", rows.count)
    count.name = model.new_name(COUNT_NAME) if COUNT_NAME in model.names else COUNT_NAME
    count.named_by_us = False
    model.names.add(count.name)
    walker.graph.outputs.append(count)
    return count.name
