"""The first node at which a rewritten model differs from its original, on the CPU.

A rewrite hands its results on under the names that they had, so the tensors on either side of
each plugin node can be compared by name.
"""

from __future__ import annotations

from collections.abc import Collection, Iterable, Mapping
from pathlib import Path

import numpy as np

from trtsurgeon import ops
from trtsurgeon.compare.pairing import matches
from trtsurgeon.compare.tables import Table
from trtsurgeon.compare.tolerance import Tolerance
from trtsurgeon.diagnose.steps import Departure, difference
from trtsurgeon.graph import Array, Model, Node, Tensors, Value
from trtsurgeon.graph.storage import read_proto
from trtsurgeon.graph.walking import expose, is_computed, nodes_behind
from trtsurgeon.heads import Field, Head
from trtsurgeon.ops.cpu import on_cpu
from trtsurgeon.rules.standard import standard_model


def first_departure(
    reference: Path, path: Path, feed: Tensors, wrong: Mapping[str, str], tolerance: Tolerance
) -> Departure | None:
    """Its nodes are the plugins since the last tensors that agree, or else any nodes.

    `wrong` says how outputs differ. None if those are not the rewritten model's.
    """
    model, copy = (ops.open_model(read_proto(path), path.parent, inline=ops.OPS) for _ in range(2))
    original = standard_model(reference, model.metadata)
    originals = _floats(original)
    shared = {value for name, value in _floats(model).items() if name in originals}
    is_list = {v.name: originals[v.name].static_shape is None for v in _by_plugins(model, shared)}
    for side in (original, copy):  # running the copy takes its plugin nodes away
        expose(side.graph, [value for name, value in _floats(side).items() if name in is_list])
    expected, found = (on_cpu(side, "the model")(feed) for side in (original, copy))

    values = [value for node in model.graph.nodes for value in node.outputs]
    details = {
        v: _difference(expected[v.name], found[v.name], is_list[v.name], tolerance)
        for v in values
        if v.name in is_list and found[v.name].ndim == expected[v.name].ndim
    }
    agreeing = {value for value, detail in details.items() if detail is None}
    if not any(details.values()):
        # A padded list agrees if it has the original's rows, so it may also have too many.
        agreeing = {v for v in agreeing if found[v.name].shape == expected[v.name].shape}
        details = {value: wrong.get(value.name) for value in model.graph.outputs}
    for value in values:
        if detail := details.get(value):
            return Departure(value.name, detail, _suspects(model, value, agreeing - {value}))
    return None


def _floats(model: Model) -> dict[str, Value]:
    """Indices are left out: after a rewrite they may count padded rows."""
    values = (value for node in model.graph.nodes for value in node.outputs)
    return {value.name: value for value in values if value.is_float and is_computed(value)}


def _by_plugins(model: Model, shared: Collection[Value]) -> set[Value]:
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
    return any(part.domain == ops.DOMAIN for part in node.walk())


def _difference(expected: Array, found: Array, is_list: bool, tolerance: Tolerance) -> str | None:
    axes = np.flatnonzero(np.not_equal(expected.shape, found.shape)).tolist()
    found = found.astype(expected.dtype)
    if len(axes) > 1 or not expected.size:  # lists of padded rows side by side; nothing to tell
        return None
    if not axes:
        detail = difference(expected, found, tolerance)
        if not (detail and is_list and expected.ndim):
            return detail
    axis = axes[0] if axes else int(np.argmax(np.array(expected.shape) > 1))
    head = Head((Field("", "unknown", 0, expected.size // expected.shape[axis]),), row_axes=1)
    wanted, got = (Table.of(head, {"": np.moveaxis(a, axis, 0)}) for a in (expected, found))
    lost = len(wanted) - len(matches(wanted, got, tolerance).rows)
    return f"{lost} of its {len(wanted)} rows are off or missing" if lost else None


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
