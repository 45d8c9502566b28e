"""Seeded random cases of the ops that sample at learned positions."""

import numpy as np

from tests.support.drawing import features, flag, float_type, pick
from trtsurgeon import ops


def deform_sample(rng):
    def pair(low, high):
        return tuple(rng.integers(low, high + 1, 2).tolist())

    x = features(rng, *pair(1, 9))
    groups = pick(rng, *(n for n in (1, 1, 2, 3, 17) if x.shape[1] % n == 0))
    op = ops.DeformSample(pair(1, 3), pair(1, 2), pair(1, 2), pair(0, 2), groups, flag(rng))
    taps, windows = groups * np.prod(op.kernel_shape), pair(1, 7)
    offsets = rng.normal(0, 2, (len(x), 2 * taps, *windows)).astype(np.float32)
    offsets = offsets.round() if flag(rng, 0.2) else offsets
    offsets[rng.random(offsets.shape) < 0.02] = pick(rng, np.nan, np.inf, -1e30)
    mask = rng.random((len(x), taps, *windows), np.float32)
    return op, [x, offsets, mask][: 2 + op.masked]


def deformable_attention(rng):
    levels, images, heads = pick(rng, 1, 3, 4), pick(rng, 1, 2), pick(rng, 1, 3, 8)
    op = ops.DeformableAttention(tuple(rng.integers(1, 7, levels).tolist()))
    sizes = rng.integers(1, 9, (levels, 2), np.int32)
    depth = pick(rng, 1, 12, 16, 32, 37, 264)
    values = rng.standard_normal((images, sizes.prod(1).sum(), heads, depth))
    points = images, pick(rng, 1, 7), heads, sum(op.points)
    grid = rng.uniform(-1.3, 1.3, (*points, 2)).astype(np.float32)
    weights = rng.random(points, np.float32) / sum(op.points)
    return op, [values.astype(float_type(rng)), grid, weights, sizes]


def half_deformable_attention(rng):
    op, (values, grid, weights, sizes) = deformable_attention(rng)
    inputs = [values, np.float16((grid + 1) / 2), np.float16(weights), sizes]
    return ops.HalfDeformableAttention(**vars(op)), inputs
