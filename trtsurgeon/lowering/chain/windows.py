"""Reading the nodes that look at a window of pixels: convolutions, pools and resizes."""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from trtsurgeon import ops
from trtsurgeon.graph import Array, Node, Value
from trtsurgeon.graph.matching import pad_amounts
from trtsurgeon.lowering.chain.facts import Facts, Phases, Unfit, require
from trtsurgeon.lowering.chain.layers import Channels, Conv, Pool, Reading, Resize
from trtsurgeon.ops.chain import steps
from trtsurgeon.ops.chain.filters import merge_groups
from trtsurgeon.ops.chain.steps import NO_PADS, Activation, Function, Pads, Pair, Reduction, Window
from trtsurgeon.ops.max_pool import AUTO_PADS


def _pair(numbers: object) -> Pair:
    require(isinstance(numbers, list | tuple) and len(numbers) == 2)
    down, across = np.asarray(numbers).tolist()
    return down, across


def _pads(*parts: object) -> Pads:
    top, left, bottom, right = np.sum(np.asarray(parts), 0).tolist()
    return top, left, bottom, right


def _before_pad(value: Value, facts: Facts) -> tuple[Value, Pads]:
    """The map that a Pad surrounds with zeros, and how many."""
    cast = value.made_by("Cast")  # of an image, whose Pad stays FP32
    node = (cast.inputs[0] if cast and facts.is_map(cast.inputs[0]) else value).made_by("Pad")
    amounts = pad_amounts(node) if node and not facts.is_kept(node) else None
    if node is None or amounts is None or node.attrs.get("mode", "constant") != "constant":
        return value, NO_PADS
    filling = node.input(2)
    is_zero = (filling.scalar if filling else node.attrs.get("value", 0)) == 0
    numbers = [number for side in zip(*amounts[2:], strict=True) for number in side]
    is_plain = amounts[:2] == [(0, 0)] * 2 and all(isinstance(n, int) and n >= 0 for n in numbers)
    return (node.inputs[0], _pads(numbers)) if is_zero and is_plain else (value, NO_PADS)


def _window(node: Node, kernel: Pair) -> Window:
    strides, dilations = (_pair(node.attrs.get(name, (1, 1))) for name in ("strides", "dilations"))
    return Window(kernel, strides, dilations, _pads(node.attrs.get("pads", NO_PADS)))


def _with_auto_pad(window: Window, auto_pad: str, size: Pair | None) -> Window:
    if auto_pad == "NOTSET":
        return window
    window = window._replace(pads=NO_PADS)
    if auto_pad == "VALID":
        return window
    require(size or window.strides == (1, 1))  # else the pads change with the size
    lengths = zip(size or (1, 1), window.strides, strict=True)
    totals = [max(-n % stride - window.growth(axis), 0) for axis, (n, stride) in enumerate(lengths)]
    less, more = [total // 2 for total in totals], [total - total // 2 for total in totals]
    return window._replace(pads=_pads(less + more if auto_pad == "SAME_UPPER" else more + less))


def _check(window: Window) -> None:
    require(max(*window.kernel, *window.strides, *window.dilations) <= steps.LARGEST_WINDOW)
    require(all(0 <= pad <= steps.LARGEST_PAD for pad in window.pads))


def _check_sizes(window: Window, source: Value, result: Value, facts: Facts) -> None:
    for before, after in zip(facts.sizes(source), facts.sizes(result), strict=True):
        lengths = [(n + window.growth(i)) // window.strides[i] for i, n in enumerate(before[1:])]
        require(tuple(lengths) == after[1:])


def _filters_and_bias(node: Node, facts: Facts) -> tuple[Array, Array]:
    filters, bias = facts.weights(node.inputs[1]), node.input(2)
    require(filters.ndim == 4)
    return filters, facts.weights(bias) if bias else np.zeros(facts.count(node.output), np.float32)


def read_conv(node: Node, facts: Facts) -> Reading:
    filters, bias = _filters_and_bias(node, facts)
    source, zeros = _before_pad(node.inputs[0], facts)
    auto_pad, size = node.attrs.get("auto_pad", "NOTSET"), facts.fixed_size(node.inputs[0])
    window = _with_auto_pad(_window(node, _pair(filters.shape[2:])), auto_pad, size)
    window = window._replace(pads=_pads(window.pads, zeros))
    _check_sizes(window, source, node.output, facts)
    groups, depth = node.attrs.get("group", 1), facts.count(source)
    is_depthwise = groups == depth == len(filters)
    if not is_depthwise and (depth % steps.PACK or len(filters) % steps.PACK):
        filters, groups = merge_groups(filters, groups, 1), 1  # padding would move their borders
    conv = Conv(filters, bias, window, groups)
    conv, channels = _unfocused(conv, facts.phases(source)) or (conv, facts.channels(source))
    _check(conv.window)
    return conv, [channels]


def _unfocused(conv: Conv, source: Phases) -> tuple[Conv, Channels] | None:
    """A convolution of all the phases of some maps, as after a Focus, is a larger one of those."""
    window, (down, across) = conv.window, source.step
    all_corners = {(row, column) for row in range(down) for column in range(across)}
    if set(source.corners) != all_corners or not conv.is_dense or window.dilations != (1, 1):
        return None
    channels = {channel: place for place, channel in enumerate(dict.fromkeys(source.channels))}
    kernel = window.kernel[0] * down, window.kernel[1] * across
    filters = np.zeros((len(conv.filters), len(channels), *kernel), np.float32)
    for index, (row, column) in enumerate(source.corners):
        place = channels[source.channels[index]]
        filters[:, place, row::down, column::across] += conv.filters[:, index]
    strides = window.strides[0] * down, window.strides[1] * across
    larger = Window(kernel, strides, pads=_pads(np.multiply(window.pads, source.step * 2)))
    return replace(conv, filters=filters, window=larger), tuple(channels)


def read_conv_transpose(node: Node, facts: Facts) -> Reading:
    filters, bias = _filters_and_bias(node, facts)
    window = _window(node, _pair(filters.shape[2:]))
    is_padded_plainly = node.attrs.get("auto_pad", "NOTSET") in ("NOTSET", "VALID")
    require(is_padded_plainly and "output_shape" not in node.attrs and window.dilations == (1, 1))
    _check(window)
    require(len(bias) * window.strides[0] * window.strides[1] <= steps.MOST_CHANNELS)
    dense = merge_groups(filters, node.attrs.get("group", 1), 1)
    more = _pair(node.attrs.get("output_padding", (0, 0)))
    return Conv(dense, bias, window, output_padding=more), [facts.channels(node.inputs[0])]


def read_pool(node: Node, facts: Facts) -> Reading:
    require(not facts.token_order(node.output) and not any(v.consumers for v in node.outputs[1:]))
    source, zeros = _before_pad(node.inputs[0], facts)
    size, auto_pad = facts.fixed_size(node.inputs[0]), node.attrs.get("auto_pad", "NOTSET")
    activation = steps.IDENTITY
    if node.is_op(ops.MaxPool.kind()):
        plugin = ops.MaxPool.of(node)
        zeros, auto_pad = _pads(zeros, plugin.zero_pads), AUTO_PADS[plugin.auto_pad]
        size = size and (
            size[0] + sum(plugin.zero_pads[::2]),
            size[1] + sum(plugin.zero_pads[1::2]),
        )
        if plugin.alpha != 1:
            activation = Activation(Function.LEAKY_RELU, plugin.alpha)
    window = _with_auto_pad(_window(node, _pair(node.attrs["kernel_shape"])), auto_pad, size)
    require(window.dilations == (1, 1))
    ignored = window.pads
    if node.attrs.get("count_include_pad"):
        zeros, ignored = _pads(zeros, ignored), NO_PADS
    if node.attrs.get("ceil_mode"):
        ignored = _pads(ignored, (0, 0, *_overhang(window, size)))
    require(not any(zeros) or not any(ignored))
    require(all(pad < side for pad, side in zip(ignored, window.kernel * 2, strict=True)))
    window = window._replace(pads=_pads(zeros, ignored))
    _check(window)
    _check_sizes(window, source, node.output, facts)
    reduction = Reduction.MEAN if node.is_op("AveragePool") else Reduction.MAX
    return Pool(window, reduction, any(zeros), activation), [facts.channels(source)]


def _overhang(window: Window, size: Pair | None) -> list[int]:
    """The pads at the end with which rounding down gives the windows that ceil_mode does."""
    overhang = []
    for axis, (kernel, stride) in enumerate(zip(window.kernel, window.strides, strict=True)):
        # ceil_mode has no window that starts past the map.
        room = kernel - 1 - window.pads[2 + axis]
        wanted = -(size[axis] + window.growth(axis)) % stride if size else stride - 1
        require(size or wanted <= room)
        overhang.append(wanted if wanted <= room else 0)
    return overhang


def read_resize(node: Node, facts: Facts) -> Reading:
    source, attrs = node.inputs[0], node.attrs
    require(source.rank == 4 and facts.count(source) == facts.count(node.output))
    require(attrs.get("keep_aspect_ratio_policy", "stretch") == "stretch")
    pairs = list(zip(facts.sizes(source), facts.sizes(node.output), strict=True))
    ratios = {tuple(np.divide(after, before).tolist()) for before, after in pairs}
    require(len(ratios) == 1)
    batch, *scales = ratios.pop()
    require(batch == 1 and _always_scales_by(scales, node, facts))
    is_old = node.is_op("Upsample") or node.graph.model.opset < 11
    coordinates = "asymmetric" if is_old else attrs.get("coordinate_transformation_mode")
    is_centred = coordinates in (None, "half_pixel", "pytorch_half_pixel", "half_pixel_symmetric")
    mode, channels = attrs.get("mode", "nearest"), [facts.channels(source)]
    if mode == "linear" and is_centred and scales == [0.5, 0.5] and not attrs.get("antialias"):
        # PyTorch samples a result of one pixel at the corner.
        require(all(min(after[1:]) > 1 for _, after in pairs))
        require(coordinates != "half_pixel_symmetric" or facts.fixed_size(source))
        return Pool(Window((2, 2), (2, 2)), Reduction.MEAN), channels
    require(all(scale.is_integer() and scale <= steps.LARGEST_WINDOW for scale in scales))
    factors = int(scales[0]), int(scales[1])
    if mode == "linear" and (is_centred or coordinates == "align_corners"):
        choices = steps.Interpolation
        return Resize(
            factors, choices.HALF_PIXEL if is_centred else choices.ALIGN_CORNERS
        ), channels
    rounding = "floor" if is_old else attrs.get("nearest_mode", "round_prefer_floor")
    repeats = {
        "floor": coordinates in ("asymmetric", "tf_half_pixel_for_nn"),
        "round_prefer_floor": is_centred or (coordinates == "asymmetric" and max(factors) <= 2),
        "round_prefer_ceil": is_centred,
    }
    if mode == "nearest" and repeats.get(rounding):
        return Resize(factors, steps.Interpolation.NEAREST), channels
    raise Unfit


def _always_scales_by(scales: list[float], node: Node, facts: Facts) -> bool:
    """Sizes that are taken from another map may be multiples in each trial, and not in between."""
    given = node.inputs[-1]
    if len(node.inputs) > 1 and not given.is_float:
        return facts.fixed_size(node.inputs[0]) is not None
    stated = node.attrs.get("scales") if len(node.inputs) == 1 else facts.content(given)
    if stated is None:
        return False
    axes = [axis % 4 for axis in node.attrs.get("axes", range(4))]
    by_axis = dict(zip(axes, stated, strict=False))
    return [by_axis.get(axis, 1) for axis in range(4)] == [1, 1, *scales]
