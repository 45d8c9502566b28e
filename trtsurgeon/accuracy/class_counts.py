"""How many classes a model chooses among, where its rows hold only the chosen one."""

from __future__ import annotations

from trtsurgeon.graph import Dim, Model, Value
from trtsurgeon.heads.tracing import Origin, Source, Tracer
from trtsurgeon.pipeline import Head


def count_classes(model: Model, head: Head) -> int | None:
    """None unless the graph shows that the class is a place among so many scores."""
    field = head.field("class")
    values = (value for node in model.graph.nodes for value in node.outputs)
    output = next((value for value in values if field and value.name == field.output), None)
    if field is None or output is None:
        return None
    width = max(other.stop for other in head.fields if other.output == field.output)
    axis = 1 - (output.rank or 0) if field.output in head.channels_first else -1
    tracer = Tracer(model.graph)
    origin = tracer.column(output, axis, width, field.start) if width > 1 else tracer.trace(output)
    counts = {_subtracted_multiple(origin)} if origin.is_moved else set(map(_choices, origin.terms))
    count = counts.pop() if len(counts) == 1 else None
    return count if isinstance(count, int) and count > 0 else None


def _choices(source: Source) -> Dim | None:
    if node := source.value.made_by("ArgMax"):
        return _length(node.inputs[0], node.attrs.get("axis", 0))
    if node := source.value.made_by("Mod"):  # of a place among all rows' scores
        return _whole(node.inputs[1])
    node = source.value.made_by("NonMaxSuppression")
    if node and source.pick and source.pick.places == {1}:
        return _length(node.inputs[1], 1)
    return None


def _subtracted_multiple(origin: Origin) -> Dim | None:
    """A remainder that is spelled i - i // n * n."""
    weights = {source.value: weight for source, weight in origin.terms.items()}
    others = [w for value, w in weights.items() if not value.made_by("TopK")]
    if len(weights) != 2 or len(others) != 1 or 1 not in weights.values():
        return None
    return int(-others[0]) if others[0] % 1 == 0 else None


def _length(value: Value, axis: int) -> Dim | None:
    return value.shape[axis] if value.shape else None


def _whole(value: Value) -> int | None:
    return None if value.scalar is None or value.scalar % 1 else int(value.scalar)
