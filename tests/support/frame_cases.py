"""Generators for the ops between a frame and its results. cases.py lists them."""

import dataclasses

import numpy as np

from tests.support import contracts
from tests.support.drawing import boxes, flag, float_type, pick, scores
from trtsurgeon import ops


def letterbox(rng):
    height, width = pick(rng, (1, 1), (32, 32), (24, 64), (37, 51), (9, 300))
    size = pick(
        rng,
        *[rng.integers(1, 130, 2)] * 3,
        *((1, 1), (2, 1500), (900, 3), (height, width), (2 * height, 2 * width)),
    )
    op = ops.Letterbox(
        height,
        width,
        fit=pick(rng, 0, 0, 1, 2),
        fill=pick(rng, 114, 0, 255),
        reverse_channels=flag(rng),
        mean=pick(rng, (0.0, 0.0, 0.0), (123.675, 116.28, 103.53)),
        std=pick(rng, (255.0, 255.0, 255.0), (1.0, 1.0, 1.0), (58.395, 57.12, 57.375)),
    )
    return op, [rng.integers(0, 256, (pick(rng, 1, 1, 3), *size, 3)).astype(float_type(rng))]


def letterbox_to_half(rng):
    op, (frames,) = letterbox(rng)
    return ops.LetterboxToHalf(**vars(op)), [np.float32(frames)]


def letterbox_from_bytes(rng):
    op, (frames,) = letterbox(rng)
    frames = np.uint8(frames)
    words = np.tile(frames, (1, 1, 1, 4)).view(np.int32)
    return ops.LetterboxFromBytes(**vars(op)), [pick(rng, frames.view(np.int8), words)]


def prototype_masks(rng):
    images, rows, depth = pick(rng, 1, 2, 3), pick(rng, 0, 1, 7, 7, 20), pick(rng, 1, 5, 32, 40)
    height, width = pick(rng, (1, 1), (64, 96), (64, 96), (37, 51), (100, 33), (12, 1100))
    if height * width == 1:
        rows *= 40
    quarter = -(-height // 4), -(-width // 4)
    size = pick(rng, quarter, quarter, (1, 1), (height, width), rng.integers(1, 140, 2))
    # In eighths every sum is exact, whatever its order, so each pixel has one right value.
    prototypes = rng.integers(-24, 25, (images, depth, *size)) / 8
    coefficients = rng.integers(-8, 9, (images, rows, depth)) / 8
    if flag(rng, 0.3):  # masks of a few pixels, or none
        prototypes = np.where(rng.random(prototypes[:, :1].shape) < 0.01, 3, -np.abs(prototypes))
        coefficients = np.abs(coefficients)
    corners = (boxes(rng, images, rows) - 50) * pick(rng, 1, 1, 2) + 50
    corners *= np.float32([width, height] * 2) / 100
    corners[rng.random((images, rows)) < 0.15] = -np.inf, -3, 1e30, height + 0.5
    corners[rng.random(corners.shape) < 0.01] = np.nan
    count = pick(rng, np.full((images, 1), rows), rng.integers(-1, rows + 3, (images, 1)))
    arrays = [prototypes.astype(float_type(rng)), np.float32(coefficients), corners]
    return ops.PrototypeMasks(height, width, flag(rng)), [*arrays, np.int32(count)]


def rotated_boxes(rng, *shape):
    """Clusters of near copies, at a scale where ProbIoU's epsilon matters or does not."""
    objects = rng.uniform([0, 0, 3, 3, -4], [200, 200, 60, 60, 4], (pick(rng, 3, 40, 400), 5))
    rows = objects[rng.integers(len(objects), size=shape)]
    rows += rng.uniform(-1, 1, rows.shape) * [4, 4, 2, 2, 0.2] * pick(rng, 0, 1, 1, 1)
    rows[..., :4] *= pick(rng, 1, 1, 1, 1e-3, 30)
    rows[rng.random(shape) < 0.01, 2:] = 0, pick(rng, 0, 9), 0
    rows[rng.random(rows.shape) < 0.002] = pick(rng, np.nan, np.inf)
    return rows


def rotated_nms(rng, kind=ops.RotatedNms):
    images, anchors, classes = pick(
        rng, (1, 0, 2), (1, 1, 1), (2, 77, 3), (3, 200, 8), (1, 1300, 1), (1, 700, 15)
    )
    op = kind(
        max_output=pick(rng, 1, 30, 600 if classes == 1 else 100),
        score_threshold=pick(rng, -9.0, 0.25, 0.75),
        iou_threshold=pick(rng, 0.0, 0.3, 0.7, 0.7, 1.0),
        fast=flag(rng),
        best_class=flag(rng),
        class_agnostic=flag(rng, 0.3),
        background_class=pick(rng, -1, -1, 0),
        sigmoid=flag(rng, 0.3),
        channels_first=flag(rng, 0.4),
    )
    sets = [] if op.channels_first else pick(rng, [], [1], [classes])
    arrays = rotated_boxes(rng, images, anchors, *sets), scores(rng, images, anchors, classes)
    if op.channels_first:
        arrays = [array.transpose(0, 2, 1) for array in arrays]
    return op, [np.ascontiguousarray(array, float_type(rng)) for array in arrays]


def awkward_rectangles():
    """Pairs [N, 2, 5] on a coarse grid, so that edges and corners often meet, and their IoUs."""
    rng = np.random.default_rng(0)
    places, sides = rng.integers(0, 4, (600, 2, 2)), rng.choice([1, 2, 2, 4, 40], (600, 2, 2))
    angles = rng.choice([0, 0, 0.25, 0.5, 1, -0.5, 1e-6], (600, 2, 1)) * np.pi
    pairs = np.concatenate([places + 4000, sides, angles], -1, dtype=np.float32)
    pairs[:50, 1] = pairs[:50, 0]
    return pairs, np.array([contracts.polygon_iou(*pair) for pair in pairs])


def polygon_nms(rng):
    op, arrays = rotated_nms(rng, ops.PolygonNms)
    return dataclasses.replace(op, fast=flag(rng, 0.2)), arrays


def pyramid_nms(rng):
    images, classes, bins = pick(rng, 1, 2, 3), pick(rng, 1, 3, 8, 80, 139), pick(rng, 1, 3, 16, 17)
    sizes = pick(rng, [(0, 3)], [(1, 1)], [(9, 12), (0, 1), (5, 6)], [(40, 56), (20, 28), (3, 4)])
    is_smooth = flag(rng, 0.3)
    op = ops.PyramidNms(
        strides=tuple(pick(rng, 8.0, 16.0, 0.25) for _ in sizes),
        max_output=pick(rng, 1, 30, 700 if classes < 80 else 40),
        score_threshold=pick(rng, -1.0, 0.001, 0.25, 0.9, 1.0),
        iou_threshold=1.0 if is_smooth else pick(rng, 0.1, 0.45, 0.7),
        background_class=pick(rng, -1, -1, 0),
        class_agnostic=flag(rng, 0.3),
        best_class=flag(rng),
    )

    def sides(*size):
        if is_smooth or bins == 1:
            return rng.normal(2, 2, (images, 4 * bins, *size))
        # One or two bins share all of the chance, so that no overlap depends on rounding.
        chosen = rng.integers(0, bins, (2, images, 4, 1, *size)) == np.arange(bins)[:, None, None]
        return np.where(chosen.any(0), 30, -200).reshape(images, 4 * bins, *size)

    def logits(*size):
        """Far enough apart for any sigmoid to keep their order, or saturated."""
        values = np.round(rng.normal(pick(rng, -5, -1), 1.8, (images, classes, *size)) * 16) / 16
        values[rng.random(values.shape) < 0.001] = pick(rng, np.nan, np.inf)
        return np.where(values > 4, 20 * values, values.clip(-9))

    dtype = float_type(rng)
    return op, [make(*size).astype(dtype) for make in (sides, logits) for size in sizes]


def half_pyramid_nms(rng):
    op, maps = pyramid_nms(rng)
    return ops.HalfPyramidNms(**vars(op)), [values.astype(np.float16) for values in maps]


def level_nms(rng):
    """Overlaps are either exact or not asked for, and no two scores are within rounding."""
    images, classes, coding = pick(rng, 1, 2, 3), pick(rng, 1, 3, 8, 21), pick(rng, 0, 0, 1, 2, 3)
    bins = pick(rng, 1, 1, 8) if coding == 0 else 1
    is_exact = coding in (0, 2) and bins == 1
    sizes = pick(rng, [(1, 1)], [(9, 12), (9, 12), (5, 6)], [(20, 28), (1, 7), (3, 4)])
    has_objectness, peaks = flag(rng, 0.4), flag(rng, 0.3)
    sigmoid = has_objectness or flag(rng, 0.7)
    points, point_width = pick(rng, 0, 0, 1, 5), pick(rng, 2, 3)

    def part(place, *size):
        if place == 0:
            logits = np.round(rng.normal(-1, 1.5, (images, classes, *size)) * 2).clip(-5, 8) / 2
            return logits if sigmoid else (logits + 3) / 8
        if place == 1:
            return rng.choice([-1.25, 0.4375, 80], (images, int(has_objectness), *size))
        width = points * point_width if place == 6 else bins
        return rng.integers(-2, 11 if is_exact else 4, (images, width, *size)) / 4

    arrays, maps, channels = [], [], []
    for size in sizes:
        for place in range(7):
            values = part(place, *size)
            if not values.size:
                maps, channels = [*maps, -1], [*channels, 0]
                continue
            if place == 0 or flag(rng, 0.3):  # a new map, after channels that are not to be read
                arrays.append(np.full((images, pick(rng, 0, 0, 4, 11), *size), 9.0))
            maps, channels = [*maps, len(arrays) - 1], [*channels, arrays[-1].shape[1]]
            arrays[-1] = np.concatenate([arrays[-1], values], 1)
    if flag(rng):  # whole packs, without which FP32 is not taken channels-last
        ends = [[(0, 0), (0, -each.shape[1] % 4), (0, 0), (0, 0)] for each in arrays]
        arrays = [np.pad(*pair, constant_values=9) for pair in zip(arrays, ends, strict=True)]
    op = ops.LevelNms(
        strides=tuple(pick(rng, 0.25, 0.5) for _ in sizes),
        anchor_sizes=tuple(pick(rng, 0.25, 0.5, 1.0) for _ in sizes * 2),
        maps=tuple(maps),
        channels=tuple(channels),
        classes=classes,
        max_output=pick(rng, 1, 30, 700),
        score_threshold=pick(rng, -1.0, 0.001, 0.26, 0.9),
        iou_threshold=pick(rng, 0.125, 0.5) if is_exact else 1.0,
        background_class=pick(rng, -1, -1, 0),
        class_agnostic=flag(rng, 0.3),
        best_class=flag(rng),
        box_coding=coding,
        bins=bins,
        cell_offset=pick(rng, 0.0, 0.5, -0.5),
        sigmoid=sigmoid,
        root=sigmoid and flag(rng, 0.3),
        peaks=peaks,
        bounds=pick(rng, 0, 1, 2 if coding else 1),
        input_width=4.5,
        input_height=3.0,
        keypoints=points,
        keypoint_width=point_width,
        keypoint_scale=pick(rng, 1.0, 2.0),
        keypoints_in_box=coding > 0 and flag(rng),
        pixel_offset=pick(rng, 0.0, 1.0),
        clip=flag(rng),
    )
    placement, dtype = np.array([0.5, 1, 2, 1.5, 2, 3], np.float32), float_type(rng)
    return op, [placement, *(values.astype(dtype) for values in arrays)]


def half_level_nms(rng):
    op, (placement, *maps) = level_nms(rng)
    return ops.HalfLevelNms(**vars(op)), [placement, *(each.astype(np.float16) for each in maps)]
