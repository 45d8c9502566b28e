"""Boxes sorted into pyramid levels, where the work on each level is not a plain RoiAlign."""

from __future__ import annotations

import math
from dataclasses import dataclass

import numpy as np

from trtsurgeon import ops
from trtsurgeon.graph import Builder, Node, Value
from trtsurgeon.graph.columns import Column, join_columns
from trtsurgeon.graph.matching import readers
from trtsurgeon.graph.probing import Probe, scratch
from trtsurgeon.ops.levels import MOST_LEVELS
from trtsurgeon.rules.base import Policy, Refusal, Rule, require_floats, require_opset
from trtsurgeon.rules.levels import area_behind, area_ranges, read_assignment, selection_of
from trtsurgeon.rules.nms import trimmed


def _level_rows(b: Builder, padded: Value, counts: Value, level: int) -> Value:
    return trimmed(
        b, b.take(padded, 0, level), b.reduce("ReduceSum", b.take(counts, 0, level), 0, keep=True)
    )


@dataclass
class LevelSelections(Rule):
    """NonZero(level == k) for each k."""

    kind = "fpn"
    anchors = ("NonZero",)

    op: ops.DistributeFpnProposals
    corners: list[tuple[Column, ...]]
    places: list[int]  # the level of each node
    nodes: list[Node]

    @classmethod
    def match(cls, node: Node, policy: Policy) -> LevelSelections | None:
        first = selection_of(node)
        if first is None:
            return None
        try:
            area_behind(first.level)
        except Refusal:
            return None  # some other filter
        tests = [test for test in readers(first.level) if test.is_op("Equal")]
        nonzeros = [
            later for test in tests for later in readers(test.output) if later.is_op("NonZero")
        ]
        found = [
            s
            for s in map(selection_of, dict.fromkeys([node, *nonzeros]))
            if s and s.node.graph is node.graph
        ]
        by_number = {selection.number: selection for selection in found}
        assignment = read_assignment(list(by_number.values()))
        require_opset(node)
        places = [list(by_number).index(selection.number) for selection in found]
        op = ops.DistributeFpnProposals(**assignment.attributes)
        return cls(op, assignment.corners, places, [selection.node for selection in found])

    def rewrite(self, b: Builder) -> str:
        _, sources, counts, _ = self.op.add(
            b, b.concat([join_columns(b, run) for run in self.corners], 0)
        )
        rows = {
            place: b.cast(_level_rows(b, sources, counts, place), np.int64) for place in self.places
        }
        for node, place in zip(self.nodes, self.places, strict=True):
            b.replace(node.output, b.unsqueeze(rows[place], 0))
        return self.op.op_type


@dataclass
class PaddleNode(Rule):
    """A custom node with Paddle's contract.

    In: ROIs, and optionally their count per image. Out: each level's ROIs, optionally each level's
    counts per image, and the restore index.
    """

    kind = "fpn"
    anchors = ("DistributeFpnProposals", "distribute_fpn_proposals")

    op: ops.DistributeFpnProposals
    nodes: list[Node]

    @classmethod
    def match(cls, node: Node, policy: Policy) -> PaddleNode:
        require_floats(node.inputs[0])
        require_opset(node)
        names = ("min_level", "max_level", "refer_level", "refer_scale")
        if not all(isinstance(node.attrs.get(name), int | float) for name in names):
            raise Refusal(f"it needs the attributes {', '.join(names)}")
        lowest, highest, level, scale = (node.attrs[name] for name in names)
        levels = list(range(int(lowest), min(int(highest), int(lowest) + MOST_LEVELS) + 1))
        if not 1 <= len(levels) <= MOST_LEVELS or not scale > 0:
            raise Refusal(f"it needs 1 to {MOST_LEVELS} levels and a positive refer_scale")
        if len(node.outputs) not in (len(levels) + 1, 2 * len(levels) + 1):
            raise Refusal(
                "its outputs are not each level's ROIs, each level's counts, and the restore index"
            )
        b, (area,) = scratch(np.zeros(1, np.float32))
        ratio = b.op("Add", b.op("Div", b.op("Sqrt", area), scale), 1e-6)
        exact = b.op("Add", b.op("Div", b.op("Log", ratio), math.log(2)), level)
        formula = Probe([area], [b.op("Clip", b.op("Floor", exact), lowest, highest)])
        ranges = area_ranges(formula, 1, levels)
        ranges["other_level"] = 0
        op = ops.DistributeFpnProposals(
            **ranges,
            pixel_offset=float(bool(node.attrs.get("pixel_offset", 0))),
            flipped_is_empty=True,
            counted=node.input(1) is not None,
        )
        return cls(op, [node])

    def rewrite(self, b: Builder) -> str:
        (node,) = self.nodes
        per_image = [b.cast(node.inputs[1], np.int32)] if self.op.counted else []
        rois, _, counts, restore = self.op.add(b, node.inputs[0], *per_image)
        levels = range(len(self.op.least_areas))
        results = [_level_rows(b, rois, counts, level) for level in levels]
        if len(node.outputs) > len(levels) + 1:
            results += [b.take(counts, 0, level) for level in levels]
        for old, new in zip(list(node.outputs), [*results, restore], strict=True):
            b.replace(old, new if old.dtype is None else b.cast(new, old.dtype))
        return self.op.op_type
