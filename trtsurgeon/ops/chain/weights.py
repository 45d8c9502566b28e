"""How each step's weights lie in the chain's one vector of halves, both ways."""

from __future__ import annotations

import math

import numpy as np

from trtsurgeon.graph import Array, Builder, Value
from trtsurgeon.ops.chain.steps import Conv, padded

ALIGNMENT = 64  # each step's weights start on a multiple of 128 bytes
_SIDE = 16  # a matrix instruction takes this many channels, and a pair of them this many filters
# Filter 16 n + 4 q + 2 j + r at channel 16 c + 8 h + k and tap t has the axes n q j r c h k t.
# They are stored as n j c t h q r k: 8x8 matrices, which give each thread four adjacent filters.
_ORDER = (0, 2, 4, 7, 5, 1, 3, 6)


def _axes(filters: int, depth: int, taps: int) -> tuple[int, ...]:
    return (padded(filters, _SIDE) // _SIDE, 4, 2, 2, padded(depth, _SIDE) // _SIDE, 2, 8, taps)


def pack_filters(filters: Array, bias: Array) -> Array:
    count, depth, height, width = filters.shape
    whole = np.pad(filters, [(0, -count % _SIDE), (0, -depth % _SIDE), (0, 0), (0, 0)])
    matrices = whole.reshape(_axes(count, depth, height * width)).transpose(_ORDER)
    return np.concatenate([matrices.ravel(), np.pad(bias, (0, -count % _SIDE))])


def unpack_filters(b: Builder, weights: Value, conv: Conv) -> tuple[Value, Value]:
    axes = _axes(conv.filters, conv.depth, math.prod(conv.window.kernel))
    matrices = stored(b, weights, conv.weights, *(axes[axis] for axis in _ORDER))
    ordered = b.transpose(matrices, *np.argsort(_ORDER).tolist())
    whole = b.reshape(ordered, axes[0] * _SIDE, axes[4] * _SIDE, *conv.window.kernel)
    filters = b.slice(b.slice(whole, 0, 0, conv.filters), 1, 0, conv.depth)
    return filters, stored(b, weights, conv.weights + math.prod(axes), conv.filters)


def pack_rows(factors: Array, shift: Array) -> Array:
    """For a step that treats each channel by itself: a row for each tap, and one to add."""
    return np.concatenate([factors.reshape(len(shift), -1).T.ravel(), shift])


def unpack_rows(
    b: Builder, weights: Value, start: int, channels: int, kernel: tuple[int, int]
) -> tuple[Value, Value]:
    factors = b.transpose(stored(b, weights, start, *kernel, 1, channels), 3, 2, 0, 1)
    return factors, stored(b, weights, start + math.prod(kernel) * channels, channels)


def stored(b: Builder, weights: Value, start: int, *shape: int) -> Value:
    values = b.slice(weights, 0, start, start + math.prod(shape))
    return b.reshape(b.cast(values, np.float32), *shape)
