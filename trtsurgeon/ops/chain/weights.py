"""How each step's weights lie in the chain's one vector of halves, both ways."""

from __future__ import annotations

import math

import numpy as np

from trtsurgeon.graph import Array, Builder, Value
from trtsurgeon.ops.base import split_words
from trtsurgeon.ops.chain.steps import Conv, Depthwise, Elementwise, Norm, Table, padded

ALIGNMENT = 64  # each step's weights start on a multiple of 128 bytes
_SIDE = 16  # a matrix instruction takes this many channels, and a pair of them this many filters
# Filter 16 n + 4 q + 2 j + r of part p, at channel 16 c + 8 h + 2 k + i and tap t, has the axes
# p n q j r c h k i t. They are stored as p n c t q r k j h i: the operands of lane q r k lie
# together, and give each lane four adjacent filters. The biases follow.
_ORDER = (0, 1, 5, 9, 2, 4, 7, 3, 6, 8)

Weighted = Conv | Depthwise | Elementwise | Norm | Table


def pack(step: Weighted, *arrays: Array) -> Array:
    if isinstance(step, Table):
        return arrays[0].ravel()
    return _pack_filters(step, *arrays) if isinstance(step, Conv) else _pack_rows(*arrays)


def _axes(conv: Conv) -> tuple[int, ...]:
    units = (padded(n, _SIDE) // _SIDE for n in (conv.target.channels // conv.groups, conv.depth))
    return (conv.parts, next(units), 4, 2, 2, next(units), 2, 4, 2, math.prod(conv.window.kernel))


def _pack_filters(conv: Conv, filters: Array, bias: Array) -> Array:
    biases = bias.reshape(conv.parts, -1)
    pads = [(0, 0), (0, -biases.shape[1] % _SIDE), (0, -conv.depth % _SIDE), (0, 0)]
    whole = np.pad(filters.reshape(*biases.shape, conv.depth, -1), pads)
    matrices = whole.reshape(_axes(conv)).transpose(_ORDER)
    return np.concatenate([matrices.ravel(), np.pad(biases, pads[:2]).ravel()])


def unpack_filters(b: Builder, weights: Value, conv: Conv) -> tuple[Value, Value]:
    axes, each = _axes(conv), conv.target.channels // conv.groups
    matrices = stored(b, weights, conv.weights, *(axes[axis] for axis in _ORDER))
    ordered = b.transpose(matrices, *np.argsort(_ORDER).tolist())
    whole = b.reshape(ordered, conv.parts, axes[1] * _SIDE, axes[5] * _SIDE, -1)
    filters = b.slice(b.slice(whole, 1, 0, each), 2, 0, conv.depth)
    biases = stored(b, weights, conv.weights + math.prod(axes), conv.parts, axes[1] * _SIDE)
    return (
        b.reshape(filters, -1, conv.depth, *conv.window.kernel),
        b.reshape(b.slice(biases, 1, 0, each), -1),
    )


def _pack_rows(factors: Array, shift: Array) -> Array:
    """For a step that treats each channel by itself: a row for each tap, and one to add."""
    return np.concatenate([factors.reshape(len(shift), -1).T.ravel(), shift])


def unpack_rows(
    b: Builder, weights: Value, start: int, channels: int, kernel: tuple[int, int]
) -> tuple[Value, Value]:
    factors = b.transpose(stored(b, weights, start, *kernel, 1, channels), 3, 2, 0, 1)
    return factors, stored(b, weights, start + math.prod(kernel) * channels, channels)


def as_numbers(b: Builder, words: Value) -> Value:
    """ONNX casts no bits, so each half is looked up among all that there are."""
    halves = np.arange(1 << 16, dtype=np.uint16).view(np.float16)
    return b.take(b.constant(halves, np.float32), 0, b.reshape(split_words(b, words, 16), -1))


def stored(b: Builder, weights: Value, start: int, *shape: int) -> Value:
    return b.reshape(b.slice(weights, 0, start, start + math.prod(shape)), *shape)
