"""The first node at which a rewritten model differs from its original, on the CPU.

A rewrite hands its results on under the names that they had, so the tensors on either side of
each plugin node can be compared by name.
"""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterable
from dataclasses import dataclass

import numpy as np

from trtsurgeon import ops
from trtsurgeon.compare.differences import RowDifferences, Terms
from trtsurgeon.compare.expected import Expected
from trtsurgeon.compare.pairing import pair_rows
from trtsurgeon.compare.results import OutputResult
from trtsurgeon.compare.tables import Table
from trtsurgeon.compare.tolerance import Tolerance
from trtsurgeon.compare.values import examine_values
from trtsurgeon.graph import Array, Model, Node, Tensors, Value
from trtsurgeon.graph.walking import expose, is_computed, nodes_behind
from trtsurgeon.heads import Field, Head
from trtsurgeon.ops.cpu import cpu_runner


@dataclass(frozen=True)
class Departure:
    tensor: str
    detail: str
    suspects: list[Node]  # plugin nodes since the last tensors that agree; or else any nodes


def first_departure(
    load_original: Callable[[], Model],
    load_rewritten: Callable[[], Model],
    feed: Tensors,
    wrong: Iterable[OutputResult],
    tolerance: Tolerance,
) -> Departure | None:
    """None if the outputs in `wrong` are not the rewritten model's."""
    original, model = load_original(), load_rewritten()
    originals = _floats(original)
    shared = {value for name, value in _floats(model).items() if name in originals}
    watched = [value.name for value in _next_to_plugins(model, shared)]
    is_list = {name: originals[name].static_shape is None for name in watched}
    expected, found = (_run(side, watched, feed) for side in (original, load_rewritten()))

    values = [value for node in model.graph.nodes for value in node.outputs]
    compared = [
        v for v in values if v.name in is_list and found[v.name].ndim == expected[v.name].ndim
    ]
    details = {
        v: _difference(expected[v.name], found[v.name], is_list[v.name], tolerance)
        for v in compared
    }
    agreeing = {value for value, detail in details.items() if detail is None}
    if not any(details.values()):
        # A padded list agrees if it has the original's rows, so it may also have too many.
        agreeing = {v for v in agreeing if found[v.name].shape == expected[v.name].shape}
        outputs = {output.name: output.detail for output in wrong}
        details = {value: outputs.get(value.name) for value in model.graph.outputs}
    for value in values:
        if detail := details.get(value):
            return Departure(value.name, detail, _suspects(model, value, agreeing - {value}))
    return None


def _floats(model: Model) -> dict[str, Value]:
    """Indices are left out: after a rewrite they may count padded rows."""
    values = (value for node in model.graph.nodes for value in node.outputs)
    return {value.name: value for value in values if value.is_float and is_computed(value)}


def _next_to_plugins(model: Model, shared: Collection[Value]) -> set[Value]:
    plugins = [node for node in model.graph.nodes if _holds_plugin(node)]
    inputs = [value for node in plugins for value in node.reads()]
    before = nodes_behind(model.graph, (value for value in inputs if value not in shared), shared)
    near = {*inputs, *(value for node in before for value in node.reads())}
    unseen: set[Value] = set()  # results of plugins, on their way to a shared name
    for node in model.graph.nodes:
        if node in plugins or not unseen.isdisjoint(node.reads()):
            near.update(node.outputs)
            unseen.update(value for value in node.outputs if value not in shared)
    return {value for value in near if value in shared}


def _holds_plugin(node: Node) -> bool:
    inner = (inner for body in node.bodies for inner in body.walk())
    return any(part.domain == ops.DOMAIN for part in (node, *inner))


def _run(model: Model, names: Iterable[str], feed: Tensors) -> Tensors:
    values = _floats(model)
    expose(model.graph, (values[name] for name in names))
    with cpu_runner(model, "the model") as run:
        return run(feed)


def _difference(expected: Array, found: Array, is_list: bool, tolerance: Tolerance) -> str | None:
    axes = [
        axis for axis, (a, b) in enumerate(zip(expected.shape, found.shape, strict=True)) if a != b
    ]
    found = found.astype(expected.dtype)
    if len(axes) > 1 or not expected.size:  # lists of padded rows side by side; nothing to tell
        return None
    if not axes:
        (result,) = examine_values("", Expected({"": expected}), found, tolerance).outputs
        if result.status != "differs":
            return None
        if not is_list or not expected.ndim:
            return result.detail
    axis = axes[0] if axes else int(np.argmax(np.array(expected.shape) > 1))
    head = Head((Field("", "unknown", 0, expected.size // expected.shape[axis]),), row_axes=1)
    reference, candidate = (
        Table.of(head, {"": np.moveaxis(a, axis, 0)}) for a in (expected, found)
    )
    lost = len(reference) - len(pair_rows(RowDifferences(reference, candidate, Terms(tolerance))))
    return f"{lost} of its {len(reference)} rows are off or missing" if lost else None


def _suspects(model: Model, value: Value, agreeing: Collection[Value]) -> list[Node]:
    nodes = _sources(model, [value], agreeing)
    plugins = [node for node in nodes if _holds_plugin(node) and not node.is_op(ops.Trim.kind())]
    vouched_for = set(_sources(model, agreeing, ()))
    return (
        [node for node in plugins if node not in vouched_for]
        or plugins
        or [node for node in nodes if is_computed(node.output)]
        or nodes
    )


def _sources(model: Model, values: Iterable[Value], known: Collection[Value]) -> list[Node]:
    """A Trim passes many tensors through, and each depends on its own input and the count."""

    def reads(node: Node, value: Value) -> list[Value]:
        if node.is_op(ops.Trim.kind()):
            return [node.inputs[node.outputs.index(value)], node.inputs[-1]]
        return node.reads()

    return nodes_behind(model.graph, values, known, reads)
