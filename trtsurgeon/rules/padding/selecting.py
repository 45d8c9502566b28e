"""Nodes that choose rows: where padding starts, and where a mask is used up."""

from __future__ import annotations

import dataclasses

import numpy as np

from trtsurgeon import ops
from trtsurgeon.graph import Node, Value
from trtsurgeon.graph.lengths import single_length
from trtsurgeon.graph.symbols import LONGEST_AXIS
from trtsurgeon.ops.grouped_nms import ABSENT
from trtsurgeon.rules.padding.rows import Blocked, Counted, Masked, Rows
from trtsurgeon.rules.padding.rowwise import along_other_axes, plugin_by_rows
from trtsurgeon.rules.padding.walker import Handler, Indices, Walker
from trtsurgeon.rules.top_k import TopK, add_top_k, is_sortable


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
    if not x.shape or node.output.shape is None or len(walker.padded_axes(x)) > 1:
        raise Blocked("the shape of NonZero's input is not known")
    if walker.holds_counts(x):
        raise Blocked("NonZero depends on the number of rows")
    symbol = str(node.output.shape[1])
    chosen = x if x.dtype == np.bool_ else b.op("Not", b.op("Equal", x, 0))
    _, rows = padding or (0, None)
    if rows and x.rank == 1:
        kept = walker.rows.add(Masked(b, symbol, rows.capacity, b.op("And", chosen, rows.mask)))
        return [
            _as_indices(walker, walker.label(b.unsqueeze(kept.positions, 0), 1, symbol), rows, True)
        ]
    if padding:
        chosen = b.op("And", chosen, padding[1].mask_for(x, padding[0]))
    chosen = chosen if x.rank == 1 else b.reshape(chosen, -1)
    kept = walker.rows.add(Masked(b, symbol, b.length(chosen, 0), chosen))
    coordinates: list[Value] = []
    rest = kept.positions
    for axis in range(len(x.shape) - 1, 0, -1):
        above = b.op("Div", rest, b.length(x, axis))
        coordinates.insert(0, b.op("Sub", rest, b.op("Mul", above, b.length(x, axis))))
        rest = above
    coordinates.insert(0, rest)
    if padding and not padding[1].is_prefix:
        coordinates[padding[0]] = b.take(padding[1].ranks, 0, coordinates[padding[0]])
    result = walker.label(b.stack(coordinates), 1, symbol)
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


def _nms(walker: Walker, node: Node) -> list[Value]:
    """Padding gets a score that passes no threshold."""
    b, op, (boxes, scores, *settings) = walker.b, ops.Nms.of(node), node.inputs
    if not any(map(walker.padded_axes, node.inputs)):
        raise Blocked("its settings are computed from the number of rows")
    if (walker.padded_axes(boxes), walker.padded_axes(scores)) != ([1], [2]):
        raise Blocked("NMS takes padding only along its boxes")
    rows = walker.rows[(scores.shape or ())[2]]
    if (boxes.shape or ())[1] != rows.symbol:
        raise Blocked("its boxes and scores were filtered separately")
    settings = walker.unpadded(*settings)
    if not op.filter_scores:
        op = dataclasses.replace(op, filter_scores=True, score_threshold=-np.inf)
        settings[2:] = [b.constant([-np.inf], np.float32)] if settings else []
        scores = b.op("Max", scores, float(np.finfo(scores.dtype).min))
    kept, count = op.add(b, boxes, b.op("Where", rows.mask, scores, -np.inf), *settings)
    if not rows.is_prefix:
        places = b.cast(b.take(rows.ranks, 0, b.slice(kept, 1, 2)), np.int32)
        kept = b.concat([b.slice(kept, 1, 0, 2), places], 1)
    return [kept, count]


def _top_k(walker: Walker, node: Node) -> list[Value] | None:
    b, op, x = walker.b, ops.TopK.of(node), node.inputs[0]
    if walker.padded_axes(x) == [0]:
        plugin_by_rows(walker, node)
        return None
    _, rows = walker.padding(x) or (0, None)
    if rows is None or walker.padded_axes(x) != [1] or op.masked:
        raise Blocked("TopK takes padding only along the axis that it sorts")
    is_single = (x.shape or ())[0] == 1
    present = b.unsqueeze(b.cast(rows.mask, np.int32), 0)
    present = present if is_single else b.op("Expand", present, b.op("Shape", x))
    values, positions, count = dataclasses.replace(op, masked=True).add(b, x, present)
    best = walker.symbols.capped(rows.symbol, op.k)
    if is_single and isinstance(best, str):
        walker.rows[best].count = count
    indices = _as_indices(walker, walker.label(positions, 1, best), rows)
    return [walker.label(values, 1, best), indices, count]


def _plain_top_k(walker: Walker, node: Node) -> list[Value] | None:
    """One that the rule left: its K is fixed though the rows are not, or is any other count."""
    x, k = node.inputs[0], node.inputs[-1]
    axis = node.attrs.get("axis", -1) % (x.rank or 1)
    is_counted = walker.holds_counts(k) or walker.origins.is_steered(node)
    if walker.padded_axes(x) != [axis] and (walker.padded_axes(x) or not is_counted):
        along_other_axes(walker, node)
        return None
    if not x.shape or walker.b.opset < 11 or not is_sortable(x) or walker.holds_counts(x):
        raise Blocked("TopK works across the rows, on a type that the plugin does not take")
    wanted = single_length(k)
    most = LONGEST_AXIS if wanted is None else walker.symbols.most(wanted)
    if isinstance(wanted, int) and not 0 <= most <= walker.rows[x.shape[axis]].largest_capacity:
        raise Blocked("TopK asks for more rows than there can be")
    op = ops.TopK(most, bool(node.attrs.get("largest", 1)))
    results = walker.adopt(lambda b: add_top_k(b, node, op))
    walker.report_replaced(TopK.kind, op.op_type, node)
    if not isinstance(wanted, int):
        return [walker.apply("Slice", value, [0], k, [axis]) for value in results]
    # With fewer real rows than K, onnxruntime stops with an error.
    return [walker.label(value, axis, wanted) for value in results]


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
    ops.Nms.kind(): _nms,
    ops.TopK.kind(): _top_k,
    "TopK": _plain_top_k,
    ops.DistributeFpnProposals.kind(): _distribute,
}
