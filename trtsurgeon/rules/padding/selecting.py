"""Nodes that choose rows: where padding starts, and where a mask is used up."""

from __future__ import annotations

import dataclasses

import numpy as np

from trtsurgeon import ops
from trtsurgeon.graph import Node, Value
from trtsurgeon.ops.grouped_nms import ABSENT
from trtsurgeon.rules.padding.rows import Blocked, Counted, Masked, Rows
from trtsurgeon.rules.padding.walker import Handler, Indices, Walker


def _trim(walker: Walker, node: Node) -> list[Value]:
    *tensors, count = node.inputs
    if any(map(walker.padded_axes, tensors)) or not all(value.shape for value in tensors):
        raise Blocked("it trims rows that are filtered already")
    symbol = walker.symbols.count_of(count)
    walker.rows.add(
        Counted(walker.b, symbol, walker.b.length(walker.same_shape(tensors[0]), 0), count)
    )
    return [*(walker.label(value, 0, symbol) for value in tensors), walker.b.reshape(count)]


def _as_indices(walker: Walker, positions: Value, rows: Rows, is_every_row: bool = False) -> Value:
    """The indices that the model has for these positions among padded rows."""
    indices = positions
    if not rows.is_prefix:
        b = walker.b
        indices = b.op("Identity", b.cast(b.take(rows.ranks, 0, positions), positions.dtype))
        indices.shape, indices.constant = positions.shape, None
    walker.indices[indices] = Indices(positions, rows.symbol, is_every_row)
    return indices


def _non_zero(walker: Walker, node: Node) -> list[Value]:
    b, x = walker.b, node.inputs[0]
    padding = walker.padding(x)
    if not x.shape or node.output.shape is None or (padding and x.rank != 1):
        raise Blocked("NonZero looks at the rows along with other axes")
    symbol = str(node.output.shape[1])
    chosen = x if x.dtype == np.bool_ else b.op("Not", b.op("Equal", x, 0))
    if padding:
        rows = padding[1]
        kept = walker.rows.add(Masked(b, symbol, rows.capacity, b.op("And", chosen, rows.mask)))
        return [
            _as_indices(walker, walker.label(b.unsqueeze(kept.positions, 0), 1, symbol), rows, True)
        ]
    chosen = chosen if x.rank == 1 else b.reshape(chosen, -1)
    kept = walker.rows.add(Masked(b, symbol, b.length(chosen, 0), chosen))
    coordinates, rest = [], kept.positions
    for axis in range(len(x.shape) - 1, 0, -1):
        above = b.op("Div", rest, b.length(x, axis))
        coordinates.append(b.op("Sub", rest, b.op("Mul", above, b.length(x, axis))))
        rest = above
    result = walker.label(
        b.concat([b.unsqueeze(v, 0) for v in (rest, *coordinates[::-1])], 0), 1, symbol
    )
    if x.rank == 1:
        walker.indices[result] = Indices(result, x.shape[0], is_every_row=True)
    return [result]


def _grouped_nms(walker: Walker, node: Node) -> list[Value]:
    b, op = walker.b, ops.GroupedNms.of(node)
    lengths = {(value.shape or (None,))[0] for value in node.inputs}
    _, rows = walker.padding(node.inputs[1]) or (0, None)
    if rows is None or len(lengths) != 1:
        raise Blocked("its boxes and scores were filtered separately")
    groups = node.inputs[2] if op.grouped else b.constant(0, np.int32)
    groups = b.op("Where", rows.mask, groups, ABSENT)
    kept, count = dataclasses.replace(op, grouped=True).add(b, *node.inputs[:2], groups)
    capacity = b.smaller(rows.capacity, op.max_output).scalar
    kept.shape = (walker.symbols.fresh() if capacity is None else capacity,)
    return [_as_indices(walker, kept, rows), count]


def _top_k(walker: Walker, node: Node) -> list[Value]:
    b, op, x = walker.b, ops.TopK.of(node), node.inputs[0]
    axis, rows = walker.padding(x) or (0, None)
    if rows is None or axis != 1 or op.masked or (x.shape or ())[0] != 1:
        raise Blocked("TopK is only padded along a single list")
    present = b.unsqueeze(b.cast(rows.mask, np.int32), 0)
    values, positions, count = dataclasses.replace(op, masked=True).add(b, x, present)
    best = str(walker.symbols.capped(rows.symbol, op.k))
    walker.rows[best].count = count
    indices = _as_indices(walker, walker.label(positions, 1, best), rows)
    return [walker.label(values, 1, best), indices, count]


def _distribute(walker: Walker, node: Node) -> list[Value]:
    op, rois = ops.DistributeFpnProposals.of(node), node.inputs[0]
    if walker.padded_axes(rois) != [0] or any(map(walker.padded_axes, node.inputs[1:])):
        raise Blocked("its counts per image are filtered too")
    rois = walker.compacted(rois)
    rows = walker.rows[(rois.shape or ())[0]]
    counts = walker.unpadded(node.inputs[1])[0] if op.counted else rows.count
    boxes, sources, per_level, restore = dataclasses.replace(op, counted=True).add(
        walker.b, rois, counts
    )
    capacity = rows.capacity.scalar or walker.symbols.fresh()
    return [
        walker.label(boxes, 1, capacity),
        walker.label(sources, 1, capacity),
        per_level,
        restore,
    ]


HANDLERS: dict[str, Handler] = {
    "NonZero": _non_zero,
    ops.Trim.kind(): _trim,
    ops.GroupedNms.kind(): _grouped_nms,
    ops.TopK.kind(): _top_k,
    ops.DistributeFpnProposals.kind(): _distribute,
}
