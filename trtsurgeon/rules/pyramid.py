"""An FPN pooler: for each level, select its ROIs, pool them, and scatter the results into zeros."""

from __future__ import annotations

from dataclasses import asdict, dataclass, replace

import numpy as np

from trtsurgeon import ops
from trtsurgeon.graph import Array, Builder, Node, Value
from trtsurgeon.graph.columns import Column, join_columns, segments, trace_column
from trtsurgeon.graph.matching import origin, produced_by, readers, unwrapped
from trtsurgeon.rules.base import Policy, Refusal, Rule
from trtsurgeon.rules.levels import Selection, read_assignment, selection_of
from trtsurgeon.rules.roi_align import read_roi_align

_SCATTERS = ("ScatterND", "ScatterElements")
_KEEPS_ROW_ORDER = (
    "Transpose",
    "Split",
    "Squeeze",
    "Unsqueeze",
    "Reshape",
    "Flatten",
    "Slice",
    "Expand",
    "Gather",
)


@dataclass(frozen=True)
class _Branch:
    scatter: Node
    pool: Node
    op: ops.RoiAlign
    selection: Selection
    corners: tuple[Column, ...]
    image: Column


@dataclass
class PyramidRoiAlign(Rule):
    kind = "fpn"
    anchors = _SCATTERS

    op: ops.PyramidRoiAlign
    branches: list[_Branch]
    nodes: list[Node]

    @classmethod
    def match(cls, node: Node, policy: Policy) -> PyramidRoiAlign | None:
        if any(
            later.is_op(*_SCATTERS) and origin(later.inputs[0]) is node.output
            for later in readers(node.output)
        ):
            return None
        scatters = [node]
        while earlier := produced_by(scatters[0].inputs[0], *_SCATTERS):
            scatters.insert(0, earlier)
        if not any(produced_by(scatter.inputs[2], "RoiAlign") for scatter in scatters):
            return None
        branches = [_read_branch(scatter) for scatter in scatters]
        first = branches[0]
        for branch in branches:
            same_pooling = replace(branch.op, spatial_scale=0) == replace(first.op, spatial_scale=0)
            same_maps = (
                len(
                    {
                        (b.pool.inputs[0].dtype, (b.pool.inputs[0].shape or ())[1:2])
                        for b in (branch, first)
                    }
                )
                == 1
            )
            if (
                not same_pooling
                or not same_maps
                or (branch.corners, branch.image) != (first.corners, first.image)
            ):
                raise Refusal("its levels do not pool the same boxes in the same way", branch.pool)
        assignment = read_assignment([branch.selection for branch in branches])
        x1, y1, x2, y2 = (
            tuple(part for run in corner for part in segments(run))
            for corner in zip(*assignment.corners, strict=True)
        )
        if tuple(map(segments, first.corners)) not in ((x1, y1, x2, y2), (y1, x1, y2, x2)):
            raise Refusal("it pools other boxes than those that choose the level", first.pool)
        _require_zeros(first)
        sampling = {
            name: value for name, value in asdict(first.op).items() if name != "spatial_scale"
        }
        scales = tuple(branch.op.spatial_scale for branch in branches)
        op = ops.PyramidRoiAlign(**sampling, **assignment.attributes, spatial_scales=scales)
        return cls(
            op, branches, [part for branch in branches for part in (branch.pool, branch.scatter)]
        )

    def rewrite(self, b: Builder) -> str:
        first = self.branches[0]
        images = b.cast(b.squeeze(join_columns(b, [first.image]), 1), np.int32)
        maps = (branch.pool.inputs[0] for branch in self.branches)
        b.replace(
            self.nodes[-1].output, *self.op.add(b, *maps, join_columns(b, first.corners), images)
        )
        return self.op.op_type


def selected_rows(indices: Value) -> Node | None:
    """The NonZero whose indices these are, still in their order."""
    while (node := origin(indices).producer) and not node.is_op("NonZero"):
        if not node.is_op(*_KEEPS_ROW_ORDER):
            return None
        before, after = (
            [d for d in v.shape or () if isinstance(d, str)] for v in (node.inputs[0], indices)
        )
        if len(after) != 1 or before != after:
            return None
        indices = node.inputs[0]
    return node if node and node.inputs[0].rank == 1 else None


def _read_branch(scatter: Node) -> _Branch:
    _, indices, updates = scatter.inputs
    pool = produced_by(updates, "RoiAlign")
    if pool is None:
        raise Refusal("a level's work is not a plain RoiAlign", origin(updates).producer or scatter)
    nonzero = selected_rows(indices)
    selection = nonzero and selection_of(nonzero)
    if selection is None:
        raise Refusal(
            "a level's rows are not those where the level equals a number", nonzero or scatter
        )
    rows = (selection.node.output.shape or ())[-1]
    whole_rows = indices.shape == ((rows, 1) if scatter.is_op("ScatterND") else updates.shape)
    if (
        not whole_rows
        or scatter.attrs.get("axis", 0) != 0
        or scatter.attrs.get("reduction", "none") != "none"
    ):
        raise Refusal("a level's results are not scattered row by row", scatter)

    def unselected(value: Value, place: int) -> Column:
        column = trace_column(
            value,
            place,
            through=lambda node: (
                node.is_op("Cast") and value.dtype == np.int64 and node.output.dtype == np.int64
            ),
        )
        gather = column.source.made_by("Gather", "GatherND")
        by_rows = gather and not gather.attrs.get("axis") and not gather.attrs.get("batch_dims")
        if (
            not gather
            or not by_rows
            or selected_rows(gather.inputs[1]) is not nonzero
            or unwrapped(gather.inputs[1]).size == 1
        ):
            raise Refusal(
                "a level's boxes are changed after they are selected", column.source.producer
            )
        return trace_column(gather.inputs[0], column.place)

    corners = tuple(unselected(pool.inputs[1], place) for place in range(4))
    return _Branch(
        scatter, pool, read_roi_align(pool), selection, corners, unselected(pool.inputs[2], 0)
    )


def _require_zeros(first: _Branch) -> None:
    base = origin(first.scatter.inputs[0])
    fill = base.made_by("ConstantOfShape")
    model = first.scatter.graph.model
    content: Array | None
    if fill is not None:
        content = model.read(fill.attrs["value"]) if "value" in fill.attrs else np.zeros(1)
    else:
        expand = base.made_by("Expand")
        content = model.content(expand.inputs[0] if expand else base)
    rows = (first.selection.node.inputs[0].shape or ())[0]
    if (
        content is None
        or content.any()
        or base.shape != (rows, *(first.pool.output.shape or ())[1:])
    ):
        raise Refusal(
            "the results are not scattered into zeros with a row for each box",
            base.producer or first.scatter,
        )
