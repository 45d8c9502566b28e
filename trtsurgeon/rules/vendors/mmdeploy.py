"""The plugins of mmdeploy's TensorRT backend."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from trtsurgeon import ops
from trtsurgeon.graph import Builder, Node, Value
from trtsurgeon.graph.probing import Probe, scratch
from trtsurgeon.ops.base import INT32_MAX, dims
from trtsurgeon.ops.detection_nms import MOST_DETECTIONS
from trtsurgeon.ops.levels import MOST_LEVELS
from trtsurgeon.ops.roi_align import HALF_PIXEL_OPSET
from trtsurgeon.rules.base import Refusal, require_floats
from trtsurgeon.rules.levels import area_ranges
from trtsurgeon.rules.vendors.mmcv import Pooling
from trtsurgeon.rules.vendors.nvidia import GRID_SAMPLE_OPSET, deformable_attention
from trtsurgeon.rules.vendors.parts import best_of_each_class, halves, pooled_by_level, real_rows
from trtsurgeon.rules.vendors.reading import (
    Plan,
    Reader,
    flag,
    float_inputs,
    inputs,
    integer,
    number,
    numbers,
    require_length,
)

_LINEAR_OPSET = 20  # from here on, "bilinear" is "linear"


def _nms_settings(node: Node, width: int) -> tuple[dict[str, Any], int]:
    """Our op's, and the most candidates of a class, or 0 where that leaves none out."""
    boxes, scores = float_inputs(node, 4, 3)
    classes = integer(node, "num_classes", 1, INT32_MAX)
    require_length(scores, 2, [classes], f"its num_classes, {classes}")
    require_length(boxes, 2, [1, classes], f"1 or its num_classes, {classes}")
    require_length(boxes, 3, [width], str(width))
    settings = {
        "max_output": integer(node, "keep_topk", 1, MOST_DETECTIONS),
        "score_threshold": number(node, "score_threshold", -math.inf, math.inf, 0),
        "iou_threshold": min(number(node, "iou_threshold", 0, math.inf, 0), 1),
        "background_class": integer(node, "background_label_id", -1, INT32_MAX, 0),
    }
    per_class, count = integer(node, "topk", -INT32_MAX, INT32_MAX, 0), dims(scores, 3)[1]
    return settings, 0 if isinstance(count, int) and count <= per_class else max(per_class, 0)


def _batched_nms(node: Node) -> Plan:
    settings, per_class = _nms_settings(node, 4)
    if len(node.outputs) > 2 and not flag(node, "return_index", 0):
        raise Refusal("it has a third output, and no return_index")
    (boxes, scores), clips = node.inputs[:2], flag(node, "clip_boxes", 1)
    op = ops.DetectionNms(**settings, scores_channels_first=per_class > 0)

    def emit(b: Builder) -> Sequence[Value]:
        candidates = best_of_each_class(b, scores, per_class) if per_class else scores
        count, _, best, labels, index = op.add(b, _unflipped(b, boxes), candidates)
        if dims(boxes, 4)[2] != 1:
            sets, length = (b.cast(b.length(boxes, axis), np.int32) for axis in (2, 1))
            is_per_class = b.cast(b.op("Greater", sets, 1), np.int32)
            index = b.op("Add", index, b.op("Mul", labels, b.op("Mul", length, is_per_class)))
        kept = _gathered(b, b.reshape(b.transpose(boxes, 0, 2, 1, 3), 0, -1, 4), index)
        kept = b.op("Clip", kept, 0, 1) if clips else kept
        is_real = real_rows(b, count, op.max_output)
        kept = b.op("Where", b.unsqueeze(is_real, 2), kept, 0)
        rows = b.concat([kept, b.unsqueeze(b.cast(best, kept.dtype), 2)], 2)
        return [rows, *(b.op("Where", is_real, column, -1) for column in (labels, index))]

    return Plan(op.op_type, emit)


def _batched_rotated_nms(node: Node) -> Plan:
    settings, per_class = _nms_settings(node, 5)
    (boxes, scores), clips = node.inputs[:2], flag(node, "clip_boxes", 1)
    op = ops.PolygonNms(**settings)

    def emit(b: Builder) -> Sequence[Value]:
        candidates = scores
        if per_class:
            candidates = b.transpose(best_of_each_class(b, scores, per_class), 0, 2, 1)
        count, kept, best, labels, _ = op.add(b, boxes, candidates)
        kept = b.op("Clip", kept, 0, 1) if clips else kept
        rows = b.concat([kept, b.unsqueeze(b.cast(best, kept.dtype), 2)], 2)
        return [rows, b.op("Where", real_rows(b, count, op.max_output), labels, -1)]

    return Plan(op.op_type, emit)


def _unflipped(b: Builder, boxes: Value) -> Value:
    """To these plugins a flipped side has no length."""
    low, high = halves(b, boxes)
    return b.concat([low, b.op("Max", low, high)], -1)


def _gathered(b: Builder, data: Value, indices: Value) -> Value:
    """Along the last axis of the indices, whose other axes are batch axes."""
    depth, rank = indices.rank or 0, data.rank or 0
    if depth == 1:
        return b.take(data, 0, indices)
    if depth < rank:
        shape = b.shape(b.op("Shape", indices), b.slice(b.op("Shape", data), 0, depth))
        indices = b.op("Expand", b.unsqueeze(indices, *range(depth, rank)), shape)
    return b.op("GatherElements", data, indices, axis=depth - 1)


def _gather_top_k(node: Node) -> Plan:
    data, indices = inputs(node, tuple(range(1, 9)), tuple(range(1, 9)))
    if indices.dtype not in (np.int32, np.int64) or (indices.rank or 0) > (data.rank or 0):
        raise Refusal("its indices must be integers, with no more axes than its data")
    op = "Gather" if indices.rank == 1 else "GatherElements"
    return Plan(op, lambda b: [_gathered(b, data, indices)])


def _multi_level_roi_align(node: Node) -> Plan:
    count = len(node.inputs) - 1
    if not 1 <= count <= MOST_LEVELS:
        raise Refusal(f"it needs 1 to {MOST_LEVELS} feature maps")
    rois, *maps = float_inputs(node, 2, *[4] * count)
    pooling = Pooling(node, rois, not flag(node, "pool_mode", 0), ratio=2, aligned=0)
    strides = node.attrs.get("featmap_strides")
    listed = max(len(strides), count) if isinstance(strides, list) else count  # spares are ignored
    strides = numbers(node, "featmap_strides", listed, 1e-30, 1e30, None)[:count]
    factor = number(node, "roi_scale_factor", -1e30, 1e30, -1)
    ranges = area_ranges(_level_formula(node, count), 1, range(count))
    ranges["other_level"] = 0
    scales = tuple(1 / stride for stride in strides)
    op = ops.PyramidRoiAlign(**pooling.sampling, **ranges, spatial_scales=scales)

    def unflipped(b: Builder, boxes: Value) -> Value:
        """Otherwise RoiAlign gives such a box the least size, or no samples, as mmdeploy does."""
        return _unflipped(b, boxes) if op.half_pixel and op.sampling_ratio else boxes

    def at_once(b: Builder, boxes: Value, images: Value) -> Value:
        return op.add(b, *maps, unflipped(b, boxes), images)[0]

    def rescaled(b: Builder, boxes: Value, images: Value) -> Value:
        """The level comes from the box as it was."""
        low, high = halves(b, boxes)
        centres = b.op("Mul", b.op("Add", low, high), 0.5)
        reach = b.op("Sub", b.op("Mul", b.op("Add", b.op("Sub", high, low), 1), factor / 2), 0.5)
        grown = unflipped(b, b.concat([b.op(side, centres, reach) for side in ("Sub", "Add")], 1))
        levels = [
            (ops.RoiAlign(**pooling.sampling, spatial_scale=scale), features, grown, mask)
            for scale, features, mask in zip(scales, maps, op.level_masks(b, boxes), strict=True)
        ]
        return pooled_by_level(b, levels, images)

    if factor <= 0 or factor == 1:
        return pooling.plan(op.op_type, at_once)
    return pooling.plan(ops.RoiAlign.op_type, rescaled)


def _level_formula(node: Node, count: int) -> Probe:
    b, (area,) = scratch(np.zeros(1, np.float32))
    ratio = b.op("Div", b.op("Sqrt", area), integer(node, "finest_scale", 1, INT32_MAX, 56))
    nudged = b.op("Add", ratio, 1e-6)
    log2 = b.op("Div", b.op("Log", b.cast(nudged, np.float64)), math.log(2))
    return Probe([area], [b.op("Clip", b.op("Floor", b.cast(log2, np.float32)), 0, count - 1)])


def _grid_sampler(node: Node) -> Plan:
    x, grid = float_inputs(node, (4, 5), (4, 5))
    if x.rank != 4 or grid.rank != 4:
        raise Refusal("it samples a volume, and TensorRT's GridSample only takes images")
    linear = "linear" if node.graph.model.opset >= _LINEAR_OPSET else "bilinear"
    mode = (linear, "nearest")[integer(node, "interpolation_mode", 0, 1, 0)]
    padding = ("zeros", "border", "reflection")[integer(node, "padding_mode", 0, 2, 0)]
    corners = int(flag(node, "align_corners", 0))
    return Plan(
        "GridSample",
        lambda b: [
            b.op("GridSample", x, grid, mode=mode, padding_mode=padding, align_corners=corners)
        ],
    )


def _instance_norm(node: Node) -> Plan:
    x, scale, shift = float_inputs(node, (3, 4, 5), 1, 1)
    op, epsilon = "InstanceNormalization", number(node, "epsilon", 0, 1e30, 1e-5)
    return Plan(
        op, lambda b: [b.op(op, x, *(b.cast(v, x.dtype) for v in (scale, shift)), epsilon=epsilon)]
    )


def _grid_priors(node: Node) -> Plan:
    """Each base anchor at each cell. Of the other two inputs only the lengths count."""
    anchors, rows, columns = inputs(node, 2, 1, 1)
    require_floats(anchors)
    require_length(anchors, 1, [4], "4")
    down, across = (integer(node, f"stride_{side}", 0, INT32_MAX, 1) for side in "hw")

    def shifts(b: Builder, cells: Value, step: list[int], *later_axes: int) -> Value:
        places = b.op("Mul", b.unsqueeze(b.positions(b.length(cells, 0)), *later_axes), step)
        return b.cast(places, anchors.dtype)

    def emit(b: Builder) -> Sequence[Value]:
        ys, xs = shifts(b, rows, [0, down] * 2, 1, 2, 3), shifts(b, columns, [across, 0] * 2, 1, 2)
        return [b.reshape(b.op("Add", b.op("Add", ys, xs), anchors), -1, 4)]

    return Plan("Add", emit)


def _deformable_attention(node: Node) -> Plan:
    """NVIDIA's, with the heads joined."""
    plan = deformable_attention(node)
    return Plan(plan.op, lambda b: [b.reshape(plan.emit(b)[0], 0, 0, -1)])


READERS = {
    "TRTBatchedNMS": Reader(_batched_nms, outputs=3),
    "TRTBatchedRotatedNMS": Reader(_batched_rotated_nms, outputs=2),
    "TRTInstanceNormalization": Reader(_instance_norm),
    "GridPriorsTRT": Reader(_grid_priors),
    "MMCVMultiScaleDeformableAttention": Reader(_deformable_attention, opset=GRID_SAMPLE_OPSET),
    "GatherTopk": Reader(_gather_top_k),
    "MMCVMultiLevelRoiAlign": Reader(_multi_level_roi_align, opset=HALF_PIXEL_OPSET),
    "grid_sampler": Reader(_grid_sampler, opset=GRID_SAMPLE_OPSET),
}
