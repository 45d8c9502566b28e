"""Seeded random attributes and inputs for every op, and what its definition gives on them."""

import numpy as np

from tests.support.chains import chain
from tests.support.deformable import deform_sample, deformable_attention, half_deformable_attention
from tests.support.drawing import boxes, features, flag, float_type, pick, scores
from tests.support.frame_cases import (
    half_level_nms,
    half_pyramid_nms,
    letterbox,
    letterbox_from_bytes,
    letterbox_to_half,
    level_nms,
    polygon_nms,
    prototype_masks,
    pyramid_nms,
    rotated_nms,
)
from trtsurgeon import ops
from trtsurgeon.graph.probing import Probe, scratch
from trtsurgeon.ops.grouped_nms import ABSENT


def defined(op, arrays):
    b, inputs = scratch(*arrays)
    outputs = [b.op("Identity", value) for value in op.define(b, inputs)]  # one may be an input
    return Probe(inputs, outputs).run(*arrays)


def leaky_relu(rng):
    shape = tuple(rng.integers(flag(rng, 0.9), 12, pick(rng, 0, 1, 2, 4, 4, 4, 5)))
    x = np.asarray(rng.standard_normal(shape), float_type(rng))
    return ops.LeakyRelu(pick(rng, 0.1, 0.01, 0.0, -0.5, 3.0)), [x]


def max_pool(rng):
    def pair(low, high):
        return tuple(rng.integers(low, high + 1, 2).tolist())

    plain = flag(rng)
    kernel = (pick(rng, 2, 3, 5, 9),) * 2 if plain else pair(1, 5)
    strides = (pick(rng, 1, 2),) * 2 if plain else pair(1, 3)
    dilations = (1, 1) if plain or flag(rng) else pair(1, 3)
    auto_pad = pick(rng, 0, 0, 1, 2) if min(np.subtract(kernel, strides)) >= 0 else 0
    pads = tuple(
        pick(
            rng,
            (k // 2,) * 4 if (k := kernel[0]) == kernel[1] else (0,) * 4,
            rng.integers(0, kernel * 2).tolist(),
        )
    )
    op = ops.MaxPool(
        kernel_shape=kernel,
        strides=strides,
        dilations=dilations,
        pads=(0, 0, 0, 0) if auto_pad else pads,
        zero_pads=pair(0, 2) + pair(0, 2) if flag(rng, 0.3) else (0, 0, 0, 0),
        auto_pad=auto_pad,
        ceil_mode=flag(rng),
        alpha=pick(rng, 1.0, 1.0, 0.1, -2.0),
    )
    least = np.multiply(np.subtract(kernel, 1), dilations) + 1
    return op, [features(rng, *(least + rng.integers(0, pick(rng, 4, 45), 2)))]


def spp(rng):
    kernels = pick(
        rng,
        (1, 5, 9, 13),
        (13, 9, 5, 1),
        tuple((rng.integers(0, 16, pick(rng, 1, 3, 8)) * 2 + 1).tolist()),
    )
    return ops.Spp(kernels), [features(rng, *rng.integers(1, pick(rng, 21, 70), 2))]


def _sampling(rng):
    return {
        "output_height": pick(rng, 1, 3, 7, 14, 17),
        "output_width": pick(rng, 1, 5, 7, 9, 16),
        "sampling_ratio": pick(rng, 0, 1, 2, 2, 2, 3),
        "half_pixel": flag(rng),
        "take_max": flag(rng, 0.25),
    }


def _rois(rng, images):
    count = pick(rng, 0, 1, 9, 40)
    rois = boxes(rng, count) * pick(rng, 1, 1, 3)
    rois[rng.random(rois.shape) < 0.02] = pick(rng, np.nan, np.inf, -np.inf)
    indices = np.where(
        rng.random(count) < 0.1, pick(rng, -1, images, 2**31 - 1), rng.integers(0, images, count)
    )
    return rois, indices.astype(np.int32)


def roi_align(rng):
    x = features(rng, *rng.integers(1, 30, 2))
    return ops.RoiAlign(**_sampling(rng), spatial_scale=pick(rng, 0.25, 0.3, 1.0)), [
        x,
        *_rois(rng, len(x)),
    ]


def half_roi_align(rng):
    op, (x, rois, images) = roi_align(rng)
    return ops.HalfRoiAlign(**vars(op)), [np.float16(x), np.float16(rois), images]


def _levels(rng):
    count = pick(rng, 1, 2, 4, 5)
    edges = np.float32(
        [
            0,
            *np.sort(rng.integers(1, 60, count - 1) * 16 + np.arange(count - 1)),
            pick(rng, np.inf, 1200),
        ]
    )
    return {
        "least_areas": tuple(edges[:-1].tolist()),
        "most_areas": tuple(np.nextafter(edges[1:], np.float32(0)).tolist()),
        "pixel_offset": pick(rng, 0.0, 1.0),
        "flipped_is_empty": flag(rng),
        "other_level": pick(rng, -1, 0),
    }


def pyramid_roi_align(rng):
    levels, x = _levels(rng), features(rng, 1, 1)
    scales = tuple(0.5**level for level in range(1, len(levels["least_areas"]) + 1))
    maps = [
        rng.standard_normal((*x.shape[:2], int(90 * s) + 1, int(110 * s))).astype(x.dtype)
        for s in scales
    ]
    return ops.PyramidRoiAlign(**_sampling(rng), **levels, spatial_scales=scales), [
        *maps,
        *_rois(rng, len(x)),
    ]


def distribute(rng):
    rois = boxes(rng, pick(rng, 0, 1, 50, 2500)).astype(float_type(rng))
    counts = [rng.integers(0, len(rois) // 2 + 2, pick(rng, 1, 3), np.int32)] * flag(rng)
    return ops.DistributeFpnProposals(**_levels(rng), counted=bool(counts)), [rois, *counts]


def _nms_settings(rng):
    return {
        "center_point_box": flag(rng, 0.3),
        "max_output": pick(rng, 0, 1, 20, 600, 2**31 - 1, 2**31 - 1),
        "iou_threshold": pick(rng, 0.0, 0.3, 0.5, 0.5, 0.7, 1.0),
        "filter_scores": flag(rng),
        "score_threshold": pick(rng, 0.0, 0.5, 0.75, -1.0),
    }


def nms(rng):
    count = pick(rng, 0, 1, 33, 513, 1500, 4097, 5001)
    images, classes = pick(rng, (1, 1), (2, 3), (3, 7 if count < 2000 else 1), (1, 17))
    op = ops.Nms(**_nms_settings(rng), runtime_settings=flag(rng, 0.3))
    corners = boxes(rng, images, count, canvas=pick(rng, 100, 600), centred=op.center_point_box)
    corners[rng.random(corners.shape) < 0.002] = np.nan
    settings = [np.int32([pick(rng, -1, 3, 700)]), np.float32([0.4]), np.float32([0.2])]
    tensors = [
        corners.astype(float_type(rng)),
        scores(rng, images, classes, count).astype(float_type(rng)),
    ]
    return op, tensors + settings * op.runtime_settings


def grouped_nms(rng):
    count, op = (
        pick(rng, 0, 1, 200, 1500, 7000, 17001),
        ops.GroupedNms(**_nms_settings(rng), grouped=flag(rng, 0.7)),
    )
    groups = np.where(rng.random(count) < 0.3, ABSENT, rng.integers(-2, 5, count)).astype(np.int32)
    corners = boxes(rng, count, canvas=pick(rng, 100, 600), centred=op.center_point_box)
    return op, [corners, scores(rng, count).astype(float_type(rng))] + [groups] * op.grouped


def nms_at_the_threshold(rng):
    """Boxes within boxes, whose IoU is within a few roundings of the threshold, at any scale."""
    count, threshold = pick(rng, 200, 1200), pick(rng, 1e-6, 0.3, 0.5, 0.7, 0.999)
    scale = pick(rng, 1e-22, 1e-12, 1.0, 1.0, 1e15)
    low = np.stack(np.divmod(np.arange(count), 40), -1) * 4 + rng.random((count, 2))
    outer = np.hstack([low, low + 1 + rng.random((count, 2))])
    inner, rows, side = outer.copy(), np.arange(count), rng.integers(0, 4, count)
    share = threshold * (1 + rng.standard_normal(count) * pick(rng, 1e-7, 1e-5, 1e-2))
    opposite = outer[rows, side ^ 2]
    inner[rows, side] = opposite + (outer[rows, side] - opposite) * share
    corners = (np.vstack([outer, inner]) * scale).astype(np.float32)
    return ops.GroupedNms(iou_threshold=threshold), [corners, rng.random(2 * count, np.float32)]


def detection_nms(rng):
    images, anchors, classes = pick(
        rng, (1, 0, 2), (1, 1, 1), (2, 77, 3), (3, 400, 8), (1, 2000, 5), (1, 3300, 80)
    )
    first_score, sigmoid = pick(rng, 0, 0, 4, 5), flag(rng, 0.3)
    op = ops.DetectionNms(
        max_output=pick(rng, 1, 30, 700 if classes < 80 else 40),
        score_threshold=pick(rng, -9.0, 0.25, 0.75),
        iou_threshold=pick(rng, 0.1, 0.5),
        center_size=flag(rng),
        boxes_channels_first=flag(rng, 0.3),
        scores_channels_first=flag(rng),
        first_score=first_score,
        objectness=first_score == 5 and not sigmoid,
        background_class=pick(rng, -1, 0),
        class_agnostic=flag(rng, 0.3),
        best_class=flag(rng, 0.3),
        sigmoid=sigmoid,
        anchored=flag(rng, 0.3),
        clip=flag(rng, 0.3),
        clip_width=90.0,
        clip_height=70.0,
        pixel_offset=pick(rng, 0.0, 0.0, 1.0),
    )
    sets = [] if op.boxes_channels_first else pick(rng, [], [1], [classes])
    corners = boxes(rng, images, anchors, *sets, centred=op.center_size)
    priors = [boxes(rng, pick(rng, 1, images), anchors, centred=op.center_size)] * op.anchored
    if op.anchored:
        corners = rng.normal(0, 0.3, corners.shape).astype(np.float32)
    head = scores(rng, images, anchors, first_score + classes)
    corners = corners.transpose(0, 2, 1) if op.boxes_channels_first else corners
    head = head.transpose(0, 2, 1) if op.scores_channels_first else head
    return op, [np.ascontiguousarray(x, float_type(rng)) for x in (corners, head, *priors)]


def top_k(rng):
    shape = pick(rng, 1, 3), pick(rng, 0, 1, 100, 5000, 70000)
    op = ops.TopK(
        pick(rng, 0, 1, 300, 3841, 2**31 - 1 if shape[1] < 9000 else 1000), flag(rng), flag(rng)
    )
    values = pick(
        rng, scores(rng, *shape).astype(float_type(rng)), rng.integers(-50, 50, shape, np.int32)
    )
    return op, [values] + [(rng.random(shape) < pick(rng, 0.001, 0.6)).astype(np.int32)] * op.masked


def pyramid_top_k(rng):
    batch, dtype, sigmoid = pick(rng, 1, 2, 3), float_type(rng), flag(rng)
    widths = pick(rng, (1, 3, 19), (4, 8, 12))  # FP32 is channels-last only in whole packs
    sizes = ((0, 3), (1, 1), (7, 11), (13, 21), (64, 67))
    maps = [
        scores(rng, batch, pick(rng, *widths), *pick(rng, *sizes))
        for _ in range(pick(rng, 1, 2, 5, 16))
    ]
    if sigmoid:  # far enough apart for any sigmoid to keep their order, or saturated
        maps = [np.where(x > 2.5, 20 * x, np.round(x * 32) / 16) for x in maps]
    k = tuple(pick(rng, 0, 1, 300, 1000, 3841) for _ in maps)
    op = ops.PyramidTopK(k, sigmoid, flag(rng), pick(rng, 0.05, 0.75, 0.99, -1.0, 0.0, 1.0))
    return op, [x.astype(dtype) for x in maps]


def trim(rng):
    capacity = pick(rng, 0, 1, 50)
    kinds = [
        (np.float32, (4,)),
        (np.float16, (3,)),
        (np.int64, ()),
        (np.float16, (5,)),
        (np.int32, (2, 3)),
    ]
    tensors = [
        rng.integers(0, 9, (capacity, *shape)).astype(dtype)
        for dtype, shape in kinds[rng.integers(5) :]
    ]
    return ops.Trim(len(tensors)), [*tensors, np.int32([rng.integers(0, capacity + 1)])]


def paste_masks(rng):
    count = pick(rng, 1, 6)
    masks = rng.random((count, pick(rng, 1, 30), pick(rng, 5, 30))).astype(float_type(rng))
    pixels = [np.arange(side, dtype=np.int32) for side in (pick(rng, 1, 77), pick(rng, 64, 91))]
    return ops.PasteMasks(), [masks, boxes(rng, count).astype(np.int32), *pixels]


def keypoints(rng):
    count = pick(rng, 1, 5)
    maps = rng.standard_normal((count, pick(rng, 1, 4), 12, pick(rng, 12, 20))).astype(
        float_type(rng)
    )
    corners = boxes(rng, count)
    corners[rng.random(count) < 0.2, 2] = pick(rng, np.nan, 1e9)
    return ops.Keypoints(), [maps, corners]


GENERATORS = [
    *(leaky_relu, max_pool, spp, roi_align, pyramid_roi_align, distribute),
    *(nms, grouped_nms, nms_at_the_threshold, detection_nms, top_k, trim, paste_masks, keypoints),
    *(pyramid_top_k, half_roi_align, letterbox, prototype_masks, pyramid_nms, rotated_nms),
    *(letterbox_to_half, deform_sample, deformable_attention, half_deformable_attention),
    *(half_pyramid_nms, level_nms, half_level_nms, letterbox_from_bytes, polygon_nms, chain),
]
