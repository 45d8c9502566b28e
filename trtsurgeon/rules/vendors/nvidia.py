"""The plugins that come with TensorRT."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from trtsurgeon import ops
from trtsurgeon.graph import Builder, Node, Value
from trtsurgeon.ops.base import INT32_MAX, LARGEST_SIDE, dims, just_below
from trtsurgeon.ops.detection_nms import MOST_DETECTIONS
from trtsurgeon.ops.levels import MOST_LEVELS
from trtsurgeon.ops.roi_align import HALF_PIXEL_OPSET
from trtsurgeon.rules.base import Refusal, require_floats
from trtsurgeon.rules.vendors.nvidia_pyramid import pyramid_roi_align
from trtsurgeon.rules.vendors.parts import best_of_each_class, real_rows
from trtsurgeon.rules.vendors.reading import (
    Plan,
    Reader,
    flag,
    float_inputs,
    inputs,
    integer,
    number,
    require_length,
)

GRID_SAMPLE_OPSET = 16


def efficient_nms_settings(node: Node) -> dict[str, Any]:
    """EfficientNMS and its descendants pass what equals a threshold, and our ops do not."""
    threshold, sigmoid = (
        number(node, "score_threshold", 0, math.inf),
        flag(node, "score_activation", 0),
    )
    if sigmoid:  # it compares logits
        odds = threshold / (1 - threshold) if threshold < 1 else math.inf
        threshold = math.log(odds) if odds else -(2.0**15)
    with np.errstate(over="ignore"):
        threshold = np.array(threshold, np.float32).astype(node.inputs[1].dtype).item()
    return {
        "max_output": integer(node, "max_output_boxes", 1, MOST_DETECTIONS),
        "score_threshold": just_below(threshold),
        "iou_threshold": min(just_below(number(node, "iou_threshold", 1e-30, math.inf)), 1),
        "background_class": integer(node, "background_class", -1, INT32_MAX, -1),
        "class_agnostic": flag(node, "class_agnostic", 0),
        "sigmoid": sigmoid,
    }


def three_axes(b: Builder, scores: Value) -> Value:
    return b.squeeze(scores, 3) if scores.rank == 4 else scores


def efficient_nms(node: Node) -> Plan:
    boxes, scores, *anchors = float_inputs(node, (3, 4), (3, 4), 3, optional=1)
    op = ops.DetectionNms(
        **efficient_nms_settings(node),
        center_size=flag(node, "box_coding", 0),
        anchored=bool(anchors),
    )
    return Plan(op.op_type, lambda b: op.add(b, boxes, three_axes(b, scores), *anchors))


def _batched_nms(node: Node) -> Plan:
    boxes, scores = float_inputs(node, (3, 4), (3, 4))
    in_pixels = not flag(node, "isNormalized", 0)
    if in_pixels and not flag(node, "caffeSemantics", 1):
        raise Refusal("without isNormalized and caffeSemantics its overlap is not an IoU")
    per_class, clips = integer(node, "topK", 1, INT32_MAX), flag(node, "clipBoxes", 1)
    op = ops.DetectionNms(
        max_output=integer(node, "keepTopK", 1, min(per_class, MOST_DETECTIONS)),
        score_threshold=number(node, "scoreThreshold", -math.inf, math.inf),
        iou_threshold=number(node, "iouThreshold", 0, 1),
        background_class=integer(node, "backgroundLabelId", -1, INT32_MAX, -1),
        scores_channels_first=True,
        pixel_offset=float(in_pixels),
    )

    def emit(b: Builder) -> Sequence[Value]:
        candidates = best_of_each_class(b, three_axes(b, scores), per_class)
        count, kept, best, classes, _ = op.add(b, boxes, candidates)
        labels = b.cast(b.op("Where", real_rows(b, count, op.max_output), classes, -1), kept.dtype)
        return [count, b.op("Clip", kept, 0, 1) if clips else kept, best, labels]

    return Plan(op.op_type, emit)


def _roi_align(node: Node) -> Plan:
    features, rois, images = inputs(node, 4, 2, 1)
    require_floats(features)
    require_floats(rois)
    op = ops.RoiAlign(
        output_height=integer(node, "output_height", 1, LARGEST_SIDE, 1),
        output_width=integer(node, "output_width", 1, LARGEST_SIDE, 1),
        sampling_ratio=integer(node, "sampling_ratio", 0, LARGEST_SIDE, 0),
        half_pixel=flag(node, "coordinate_transformation_mode", 1),
        take_max=not flag(node, "mode", 1),
        spatial_scale=number(node, "spatial_scale", 1e-30, 1e30, 1.0),
    )
    return Plan(
        op.op_type,
        lambda b: op.add(b, features, b.cast(rois, np.float32), b.cast(images, np.int32)),
    )


def _leaky_relu(node: Node) -> Plan:
    (x,) = float_inputs(node, tuple(range(9)))
    op = ops.LeakyRelu(number(node, "negSlope", -1e30, 1e30))
    return Plan(op.op_type, lambda b: op.add(b, x))


def deformable_attention(node: Node) -> Plan:
    values, sizes, starts, locations, weights = inputs(node, 4, 2, 1, 6, 5)
    for value in (values, locations, weights):
        require_floats(value)
    require_length(locations, 5, [2], "2")
    counts = dims(locations, 6)[3:5], dims(weights, 5)[3:]
    levels, points = (
        next((n for n in pair if isinstance(n, int)), 0) for pair in zip(*counts, strict=True)
    )
    if not (0 < levels <= MOST_LEVELS and points):
        raise Refusal(f"it needs a fixed number of points on each of 1 to {MOST_LEVELS} levels")
    require_length(sizes, 0, [levels], f"its {levels} levels")
    require_length(sizes, 1, [2], "2")
    if sizes.constant is not None and starts.constant is not None:
        areas = sizes.constant.prod(1)
        if not np.array_equal(starts.constant, areas.cumsum() - areas):
            raise Refusal("each of its levels must start where the one before it ends")
    op = ops.DeformableAttention((points,) * levels)

    def emit(b: Builder) -> Sequence[Value]:
        joined = b.cast(b.reshape(locations, 0, 0, 0, levels * points, 2), np.float32)
        grid = b.op("Sub", b.op("Mul", joined, 2), 1)
        shares = b.cast(b.reshape(weights, 0, 0, 0, levels * points), np.float32)
        return op.add(b, values, grid, shares, b.cast(sizes, np.int32))

    return Plan(op.op_type, emit)


READERS = {
    "EfficientNMS_TRT": Reader(efficient_nms, outputs=4),
    "BatchedNMSDynamic_TRT": Reader(_batched_nms, outputs=4),
    "BatchedNMS_TRT": Reader(_batched_nms, outputs=4),
    "ROIAlign_TRT": Reader(_roi_align, opset=10),
    "PyramidROIAlign_TRT": Reader(pyramid_roi_align, opset=HALF_PIXEL_OPSET),
    "MultiscaleDeformableAttnPlugin_TRT": Reader(deformable_attention, opset=GRID_SAMPLE_OPSET),
    "LReLU_TRT": Reader(_leaky_relu, opset=10),
}
