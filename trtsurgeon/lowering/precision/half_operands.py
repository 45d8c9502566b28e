"""Letting plugins read FP16 coordinates directly, with no cast before them."""

from __future__ import annotations

import numpy as np

from trtsurgeon import ops
from trtsurgeon.graph import Builder, Value
from trtsurgeon.graph.evaluate import RESHAPES
from trtsurgeon.graph.matching import half_before_cast, uniform, with_number
from trtsurgeon.lowering.job import Job
from trtsurgeon.ops.base import dims


def read_half_rois(job: Job) -> None:
    for node in ops.plugin_nodes(job.model):
        if node.is_op(ops.RoiAlign.kind()):
            features, rois, _ = node.inputs
            if features.dtype == np.float16 and (half := half_before_cast(rois)):
                node.op, node.inputs[1] = ops.HalfRoiAlign.op_type, half


def _locations_of(grid: Value) -> Value | None:
    """x, if the grid is 2 * x - 1 in any shape."""
    while reshape := grid.made_by(*RESHAPES):
        grid = reshape.inputs[0]
    less = grid.made_by("Sub")
    if less is None or uniform(less.inputs[1], less.inputs[0]) != 1:
        return None
    locations, factor = with_number(less.inputs[0], "Mul") or (None, 0)
    return locations if factor == 2 else None


def read_half_locations(job: Job) -> None:
    for node in ops.plugin_nodes(job.model):
        if not node.is_op(ops.DeformableAttention.kind()):
            continue
        grid, weights = map(half_before_cast, node.inputs[1:3])
        locations = grid and _locations_of(grid)
        shape = [dim for dim in dims(node.inputs[1], 5)[1:] if isinstance(dim, int)]
        if locations and weights and len(shape) == 4:
            node.op = ops.HalfDeformableAttention.op_type
            node.inputs[1] = Builder.replacing(node).reshape(locations, -1, *shape)
            node.inputs[2] = weights
