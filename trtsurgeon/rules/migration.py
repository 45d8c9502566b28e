"""Nodes of NVIDIA's and tkDNN's plugins become ours, with their own outputs and rules."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from trtsurgeon import ops
from trtsurgeon.graph import Builder, Node, Value
from trtsurgeon.ops.base import LARGEST_SIDE, dims, just_below
from trtsurgeon.ops.detection_nms import MOST_DETECTIONS
from trtsurgeon.rules.base import Policy, Refusal, Rule, require_floats, require_opset

Emit = Callable[[Builder], Sequence[Value]]
Reader = Callable[[Node], tuple[ops.PluginOp, Emit]]


def _number(node: Node, name: str, least: float, most: float, default: float | None = None) -> Any:
    value = node.attrs.get(name, default)
    value = value[0] if isinstance(value, list) and len(value) == 1 else value
    if not isinstance(value, int | float) or not least <= value <= most:
        raise Refusal(f"its attribute {name} must be a number from {least:g} to {most:g}")
    return value


def _integer(node: Node, name: str, least: int, most: int, default: int | None = None) -> int:
    value = _number(node, name, least, most, default)
    if value != int(value):
        raise Refusal(f"its attribute {name} must be a whole number")
    return int(value)


def _flag(node: Node, name: str, default: int | None = None) -> bool:
    return bool(_integer(node, name, 0, 1, default))


def _efficient_nms(node: Node) -> tuple[ops.PluginOp, Emit]:
    require_opset(node)
    threshold, sigmoid = (
        _number(node, "score_threshold", 0, math.inf),
        _flag(node, "score_activation", 0),
    )
    if sigmoid:  # it compares logits
        odds = threshold / (1 - threshold) if threshold < 1 else math.inf
        threshold = math.log(odds) if odds else -(2.0**15)
    with np.errstate(over="ignore"):
        threshold = np.array(threshold, np.float32).astype(node.inputs[1].dtype).item()
    op = ops.DetectionNms(
        max_output=_integer(node, "max_output_boxes", 1, MOST_DETECTIONS),
        score_threshold=just_below(threshold),
        iou_threshold=min(just_below(_number(node, "iou_threshold", 1e-30, math.inf)), 1),
        center_size=_flag(node, "box_coding", 0),
        background_class=_integer(node, "background_class", -1, 2**31 - 1, -1),
        class_agnostic=_flag(node, "class_agnostic", 0),
        sigmoid=sigmoid,
        anchored=node.input(2) is not None,
    )

    def emit(b: Builder) -> Sequence[Value]:
        boxes, scores, *anchors = (value for value in node.inputs if value)
        scores = b.squeeze(scores, 3) if scores.rank == 4 else scores
        return op.add(b, boxes, scores, *anchors)[:4]

    return op, emit


def _batched_nms(node: Node) -> tuple[ops.PluginOp, Emit]:
    require_opset(node)
    in_pixels = not _flag(node, "isNormalized", 0)
    if in_pixels and not _flag(node, "caffeSemantics", 1):
        raise Refusal("without isNormalized and caffeSemantics its overlap is not an IoU")
    per_class, clips = _integer(node, "topK", 1, 2**31 - 1), _flag(node, "clipBoxes", 1)
    op = ops.DetectionNms(
        max_output=_integer(node, "keepTopK", 1, min(per_class, MOST_DETECTIONS)),
        score_threshold=_number(node, "scoreThreshold", -math.inf, math.inf),
        iou_threshold=_number(node, "iouThreshold", 0, 1),
        background_class=_integer(node, "backgroundLabelId", -1, 2**31 - 1, -1),
        scores_channels_first=True,
        pixel_offset=float(in_pixels),
    )

    def emit(b: Builder) -> Sequence[Value]:
        boxes, scores = node.inputs[:2]
        scores = b.transpose(b.squeeze(scores, 3) if scores.rank == 4 else scores, 0, 2, 1)
        anchors = dims(scores, 3)[2]
        if not isinstance(anchors, int) or anchors > per_class:
            lists = b.op("Flatten", scores, axis=2)
            best, places, _ = ops.TopK(per_class).add(b, lists)
            nothing = b.full(b.op("Shape", lists), -math.inf, scores.dtype)
            scores = b.op(
                "Reshape",
                b.op("ScatterElements", nothing, places, best, axis=1),
                b.op("Shape", scores),
            )
        count, boxes, scores, classes, _ = op.add(b, boxes, scores)
        is_real = b.op("Less", b.cast(b.positions(b.shape(op.max_output)), np.int32), count)
        labels = b.cast(b.op("Where", is_real, classes, -1), boxes.dtype)
        return [count, b.op("Clip", boxes, 0, 1) if clips else boxes, scores, labels]

    return op, emit


def _roi_align(node: Node) -> tuple[ops.PluginOp, Emit]:
    op = ops.RoiAlign(
        output_height=_integer(node, "output_height", 1, LARGEST_SIDE, 1),
        output_width=_integer(node, "output_width", 1, LARGEST_SIDE, 1),
        sampling_ratio=_integer(node, "sampling_ratio", 0, LARGEST_SIDE, 0),
        half_pixel=_flag(node, "coordinate_transformation_mode", 1),
        take_max=not _flag(node, "mode", 1),
        spatial_scale=_number(node, "spatial_scale", 1e-30, 1e30, 1.0),
    )
    features, rois, images = node.inputs[:3]
    return op, lambda b: op.add(b, features, b.cast(rois, np.float32), b.cast(images, np.int32))


def _leaky_relu(node: Node) -> tuple[ops.PluginOp, Emit]:
    op = ops.LeakyRelu(_number(node, "negSlope", -1e30, 1e30))
    return op, lambda b: op.add(b, node.inputs[0])


def _darknet_pool(node: Node) -> tuple[ops.PluginOp, Emit]:
    side = _integer(node, "winSize", 1, LARGEST_SIDE)
    total = _integer(node, "padding", 0, 2 * side - 2)
    op = ops.MaxPool(
        kernel_shape=(side, side),
        strides=tuple(_integer(node, name, 1, LARGEST_SIDE) for name in ("stride_H", "stride_W")),
        pads=(total // 2,) * 2 + (total - total // 2,) * 2,
    )
    return op, lambda b: op.add(b, node.inputs[0])


# How to read each, the ranks that each of its inputs may have, and its number of outputs.
_ANY_RANK = tuple(range(9))
_READERS: dict[str, tuple[Reader, list[tuple[int, ...]], int]] = {
    "EfficientNMS_TRT": (_efficient_nms, [(3, 4), (3, 4), (3,)], 4),
    "BatchedNMSDynamic_TRT": (_batched_nms, [(3, 4), (3, 4)], 4),
    "BatchedNMS_TRT": (_batched_nms, [(3, 4), (3, 4)], 4),
    "ROIAlign_TRT": (_roi_align, [(4,), (2,), (1,)], 1),
    "LReLU_TRT": (_leaky_relu, [_ANY_RANK], 1),
    "MaxPoolingFixedSizeRT_tkDNN": (_darknet_pool, [(4,)], 1),
}


@dataclass
class Migration(Rule):
    kind = "migrate"
    anchors = tuple(_READERS)

    op: ops.PluginOp
    emit: Emit
    nodes: list[Node]

    @classmethod
    def match(cls, node: Node, policy: Policy) -> Migration:
        read, ranks, outputs = _READERS[node.op]
        if read is _efficient_nms and node.input(2) is None:
            ranks = ranks[:2]  # the anchors are optional
        if any(node.inputs[len(ranks) :]) or len(node.outputs) > outputs:
            raise Refusal("it has more inputs or outputs than its plugin")
        for index, allowed in enumerate(ranks):
            value = node.input(index)
            if value is None or value.rank not in allowed:
                raise Refusal(f"its input {index} needs a rank of {' or '.join(map(str, allowed))}")
        for value in node.inputs[:2]:
            if value:
                require_floats(value)
        return cls(*read(node), [node])

    def rewrite(self, b: Builder) -> str:
        for old, new in zip(list(self.nodes[0].outputs), self.emit(b), strict=False):
            # These models often declare types or shapes that the plugin never gave.
            b.replace(old, new).declared = None
        return self.op.op_type
