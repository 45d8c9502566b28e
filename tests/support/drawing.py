"""Seeded random choices, feature maps, boxes and scores, for the generators of cases."""

import numpy as np


def pick(rng, *options):
    return options[rng.integers(len(options))]


def flag(rng, chance=0.5):
    return bool(rng.random() < chance)


def float_type(rng):
    return pick(rng, np.float32, np.float16)


def features(rng, *size):
    shape = pick(rng, 1, 2, 3), pick(rng, 1, 3, 8, 12, 16, 37, 136), *size
    return rng.standard_normal(shape).astype(float_type(rng))


def boxes(rng, *shape, canvas=100, centred=False):
    """Crowded boxes. On a coarse grid, many overlaps land exactly on a threshold."""
    centres, sides = rng.uniform(0, canvas, (*shape, 2)), rng.uniform(0, 40, (*shape, 2))
    result = np.concatenate(
        [centres, sides] if centred else [centres - sides / 2, centres + sides / 2], -1
    )
    if flag(rng, 0.3):
        result = np.round(result / 4) * 4
    flipped = rng.random(shape) < 0.05
    result[flipped] = result[flipped][..., [2, 1, 0, 3]]
    return result.astype(np.float32)


def scores(rng, *shape):
    values = pick(rng, rng.random, rng.standard_normal)(shape)
    return pick(rng, values, values, np.round(values, 1), np.full(shape, 0.75)).astype(np.float32)
