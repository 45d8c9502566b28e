"""Making one layer of several, since at a small batch each costs a launch whatever it computes."""

from __future__ import annotations

import math
from collections import Counter, defaultdict
from collections.abc import Mapping

import numpy as np

from trtsurgeon.graph import Array
from trtsurgeon.lowering.chain.facts import fits_half
from trtsurgeon.lowering.chain.layers import (
    Channel,
    Channels,
    Conv,
    Elementwise,
    Layer,
    Map,
    Norm,
    Pool,
    Resize,
    Spp,
    maps_of,
)
from trtsurgeon.lowering.chain.regions import Region
from trtsurgeon.ops import spp
from trtsurgeon.ops.chain import steps
from trtsurgeon.ops.chain.steps import IDENTITY, Activation, Function

# Writing a value and reading it back takes about as long as this many multiplications.
_PRODUCTS_PER_VALUE = 128


def fuse(region: Region) -> None:
    _fuse_followers(region)
    _join_pyramids(region)
    _upsample_in_place(region)


def _fuse_followers(region: Region) -> None:
    """A layer takes over the pointwise one that alone reads it, and that one's place in order."""
    uses = Counter(m for layer in region.layers for each in layer.inputs for m in maps_of(each))
    uses.update(list(region.outputs))
    makers: dict[Map, Layer] = {}
    depths: dict[Map, int] = defaultdict(int)
    for layer in region.layers:
        depths[layer.output] = 1 + max(depths[source] for source in layer.sources)
        # Of two summands, the one that is ready later. The other can then run beside it.
        for channels in sorted(layer.inputs, key=lambda each: -depths[each[0].map]):
            source = channels[0].map
            is_sole = source in makers and uses[source] == 1 and channels == source.whole
            if is_sole and _absorb(makers[source], layer, channels):
                maker = makers.pop(source)
                maker.output, layer = layer.output, maker
                break
        makers[layer.output] = layer
    region.layers = list(makers.values())


def _absorb(maker: Layer, follower: Layer, between: Channels) -> bool:
    op, added = maker.op, follower.op
    if isinstance(op, Conv) and isinstance(added, Conv):
        if len(maker.inputs) > 1 or not _multiply_out(op, added):
            return False
        maker.folded.append(follower.node)
        return True
    if not isinstance(added, Elementwise) or not isinstance(op, Conv | Elementwise | Pool | Norm):
        return False
    has_residual = len(maker.inputs) > 1
    if len(follower.inputs) > 1:
        is_sum = added.operation == steps.Operation.ADD and not added.broadcasts
        if not (is_sum and isinstance(op, Conv) and not has_residual and op.last == IDENTITY):
            return False
        maker.inputs += [other for other in follower.inputs if other is not between]
        return True
    if added.scale_and_shift:
        if isinstance(op, Conv):
            return not has_residual and op.last == IDENTITY and _fold(op, *added.scale_and_shift)
        return isinstance(op, Elementwise | Norm) and _compose(op, *added.scale_and_shift)
    if added.activation == IDENTITY:
        return True
    if op.activation == IDENTITY and not (isinstance(op, Conv) and has_residual):
        op.activation = added.activation
    elif isinstance(op, Conv) and op.last == IDENTITY:
        op.last = added.activation
    else:
        return False
    return True


def _behind_scaling(activation: Activation, scale: Array, shift: Array) -> Activation | None:
    """The same result with the scaling first. HGNet has one behind each ReLU."""
    if activation == IDENTITY:
        return activation
    is_uniform = (scale == scale[0]).all() and (shift == shift[0]).all()
    if activation.function != Function.CLIP or not is_uniform or not scale[0]:
        return None
    low, high = sorted(end * float(scale[0]) + float(shift[0]) for end in activation[1:])
    return Activation(Function.CLIP, low, high)


def _fold(conv: Conv, scale: Array, shift: Array) -> bool:
    along = [-1 if axis == conv.filter_axis else 1 for axis in range(4)]
    filters, bias = conv.filters * scale.reshape(along), conv.bias * scale + shift
    activation = _behind_scaling(conv.activation, scale, shift)
    if activation is None or not fits_half(filters, bias):
        return False
    conv.filters, conv.bias, conv.activation = filters, bias, activation
    return True


def _multiply_out(first: Conv, second: Conv) -> bool:
    """With no activation between them, a convolution and a pointwise one are one convolution."""
    are_plain = all(conv.is_dense and conv.output_padding is None for conv in (first, second))
    is_linear = first.activation == first.last == IDENTITY
    if not (are_plain and is_linear and second.window == steps.Window()):
        return False
    mixing = second.filters[:, :, 0, 0]
    apart = first.filters.size + mixing.size + _PRODUCTS_PER_VALUE * len(first.filters)
    if len(mixing) * first.filters[0].size > apart:  # a bottleneck is there to save work
        return False
    filters, bias = np.tensordot(mixing, first.filters, 1), mixing @ first.bias + second.bias
    if not fits_half(filters, bias):
        return False
    first.filters, first.bias, first.activation = filters, bias, second.activation
    return True


def _compose(op: Elementwise | Norm, scale: Array, shift: Array) -> bool:
    first_scale, first_shift = op.scale_and_shift or (np.ones_like(scale), np.zeros_like(shift))
    both = first_scale * scale, first_shift * scale + shift
    activation = _behind_scaling(op.activation, scale, shift)
    if activation is None or not fits_half(*both):
        return False
    op.scale_and_shift, op.activation = both, activation
    return True


def _centred_side(layer: Layer) -> int | None:
    """Of a max pool that keeps the size."""
    if not isinstance(layer.op, Pool):
        return None
    side = layer.op.window.kernel[0]
    return side if side % 2 and side > 1 and layer.op == Pool.centred_max(side) else None


def _join_pyramids(region: Region) -> None:
    """The pools of an SPP read one map. Those of an SPPF read each other, to the same effect."""
    roots: dict[Channels, tuple[Channels, int]] = {}
    pyramids: dict[Channels, dict[Layer, int]] = defaultdict(dict)
    for layer in region.layers:
        side = _centred_side(layer)
        if side and layer.output not in region.outputs and layer.output.count % steps.PACK == 0:
            root, before = roots.get(layer.inputs[0], (layer.inputs[0], 1))
            pyramids[root][layer] = before + side - 1
            roots[layer.output.whole] = root, before + side - 1
    for root, pools in pyramids.items():
        sides = sorted(set(pools.values()))
        is_small = (
            max(sides) <= spp.LARGEST_KERNEL and len(root) * len(sides) <= steps.MOST_CHANNELS
        )
        if not (is_small and 1 < len(sides) <= spp.MOST_POOLS):
            continue
        joined, first = Map(len(root) * len(sides)), next(iter(pools))
        parts = {side: joined.whole[at * len(root) :][: len(root)] for at, side in enumerate(sides)}
        moved = {pool.output: parts[side] for pool, side in pools.items()}
        region.layers = [layer for layer in region.layers if layer is first or layer not in pools]
        first.op, first.output = Spp(tuple(sides)), joined
        _redirect(region, moved)


def _upsample_in_place(region: Region) -> None:
    """Where each reader can repeat the pixels as it reads them."""
    for layer in list(region.layers):
        op, output = layer.op, layer.output
        if not isinstance(op, Resize) or op.interpolation != steps.Interpolation.NEAREST:
            continue
        factor = math.isqrt(math.prod(op.factors))
        channels = tuple(c._replace(upsampling=c.upsampling * factor) for c in layer.inputs[0])
        is_fit = op.factors == (factor, factor) and output not in region.outputs
        readers = (reader for reader in region.layers if output in reader.sources)
        can_repeat = all(isinstance(reader.op, Conv | Elementwise) for reader in readers)
        if is_fit and can_repeat and all(c.upsampling in steps.UPSAMPLINGS for c in channels):
            region.layers.remove(layer)
            _redirect(region, {output: channels})


def _redirect(region: Region, moved: Mapping[Map, Channels]) -> None:
    def place(channel: Channel) -> Channel:
        return moved[channel.map][channel.place] if channel.map in moved else channel

    for layer in region.layers:
        if not moved.keys().isdisjoint(layer.sources):
            layer.inputs = [tuple(map(place, channels)) for channels in layer.inputs]
