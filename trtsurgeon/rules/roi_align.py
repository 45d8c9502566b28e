"""RoiAlign, with the coordinate mode that the opset implies written out."""

from __future__ import annotations

import math
from dataclasses import dataclass

import numpy as np

from trtsurgeon import ops
from trtsurgeon.graph import Builder, Node
from trtsurgeon.ops.base import LARGEST_SIDE
from trtsurgeon.ops.roi_align import HALF_PIXEL_OPSET
from trtsurgeon.rules.base import Policy, Refusal, Rule, require_floats


def read_roi_align(node: Node) -> ops.RoiAlign:
    require_floats(node.inputs[0])
    mode = node.attrs.get("mode", "avg").lower()
    shifts = node.graph.model.opset >= HALF_PIXEL_OPSET
    default = "half_pixel" if shifts else "output_half_pixel"
    coordinates = node.attrs.get("coordinate_transformation_mode", default)
    if mode not in ("avg", "max") or coordinates not in (default, "output_half_pixel"):
        raise Refusal(f"its opset does not define the modes {mode!r} and {coordinates!r}")
    op = ops.RoiAlign(
        output_height=node.attrs.get("output_height", 1),
        output_width=node.attrs.get("output_width", 1),
        sampling_ratio=node.attrs.get("sampling_ratio", 0),
        half_pixel=coordinates == "half_pixel",
        take_max=mode == "max",
        spatial_scale=node.attrs.get("spatial_scale", 1.0),
    )
    sides = (op.output_height, op.output_width, op.sampling_ratio or 1)
    if not all(1 <= side <= LARGEST_SIDE for side in sides) or not math.isfinite(op.spatial_scale):
        raise Refusal("its output size, sampling ratio or scale is out of range")
    return op


@dataclass
class RoiAlign(Rule):
    kind = "roialign"
    anchors = ("RoiAlign",)

    op: ops.RoiAlign
    nodes: list[Node]

    @classmethod
    def match(cls, node: Node, policy: Policy) -> RoiAlign:
        return cls(read_roi_align(node), [node])

    def rewrite(self, b: Builder) -> str:
        (node,) = self.nodes
        features, rois, images = node.inputs
        inputs = (features, b.cast(rois, np.float32), b.cast(images, np.int32))
        b.replace(node.output, *self.op.add(b, *inputs))
        return self.op.op_type
