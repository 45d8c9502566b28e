"""Finding the classes of a model that gives only each detection's class."""

from __future__ import annotations

from trtsurgeon.graph import Dim, Value
from trtsurgeon.heads.tracing import Origin, Source, Tracer


def count_classes(origin: Origin) -> int | None:
    """Of a class column. None unless the graph shows that it is a place among so many scores."""
    counts = {_subtracted_multiple(origin)} if origin.is_moved else set(map(_choices, origin.terms))
    count = counts.pop() if len(counts) == 1 else None
    return count if isinstance(count, int) and count > 0 else None


def chosen_among(origin: Origin, tracer: Tracer) -> tuple[Value, int] | None:
    """The scores that a class column chooses among, and their axis of classes, from the end."""
    for source in origin.terms:
        if remainder := source.value.made_by("Mod"):
            return chosen_among(tracer.trace(remainder.inputs[0]), tracer)
        if (found := _scores(source)) and (rank := found[0].rank):
            return found[0], found[1] % rank - rank
    return None


def _scores(source: Source) -> tuple[Value, int] | None:
    if node := source.value.made_by("ArgMax", "TopK"):
        return node.inputs[0], node.attrs.get("axis", 0 if node.is_op("ArgMax") else -1)
    node = source.value.made_by("NonMaxSuppression")
    return (node.inputs[1], 1) if node and source.pick and source.pick.places == {1} else None


def _choices(source: Source) -> Dim | None:
    if node := source.value.made_by("Mod"):  # of a place among all rows' scores
        return _whole(node.inputs[1])
    if (node := source.value.made_by("TopK")) and node.inputs[1].scalar != 1:
        return None
    return _length(*found) if (found := _scores(source)) else None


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
