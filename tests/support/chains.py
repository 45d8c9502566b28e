"""Seeded random plans: one step of each kind between its loads and a store, and tangles of many.

Values are in eighths, so that a sum is the same in any order.
"""

import dataclasses

import numpy as np

from tests.support.drawing import flag, float_type, pick
from tests.support.frame_cases import letterbox_from_bytes
from tests.support.graphs import ROOT
from trtsurgeon.ops.chain import Chain, Draft, steps
from trtsurgeon.ops.chain.steps import Activation, Form, Function
from trtsurgeon.ops.chain.words import to_words


def pair(rng, low, high):
    return tuple(rng.integers(low, high + 1, 2).tolist())


def eighths(rng, *shape, most=8):
    return rng.integers(-most, most + 1, shape) / 8


class Bench:
    """A draft with its inputs. Each view lies inside a wider buffer, as after a Split."""

    def __init__(self, rng):
        self.rng, self.draft, self.arrays = rng, Draft(), []
        self.batch, self.streams = pick(rng, 1, 1, 2, 3), pick(rng, 1, steps.MOST_STREAMS)

    def view(self, channels):
        before, after = 8 * self.rng.integers(0, 2, 2)
        whole = self.draft.buffer(int(before + steps.padded(channels) + after))
        return whole.part(int(before), steps.padded(channels))

    def given(self, channels, size, may_upsample=False, target=None):
        factor = pick(self.rng, *(f for f in (1, 2, 4) if not any(np.mod(size, f))))
        factor = factor if may_upsample else 1
        view, shape = (
            target or self.view(channels),
            (self.batch, channels, *np.floor_divide(size, factor)),
        )
        self.draft.load(view, channels)
        self.arrays.append(eighths(self.rng, *shape, most=16).astype(float_type(self.rng)))
        return view.upsampled(factor)

    def size(self, least=(1, 1)):
        size = np.add(least, pair(self.rng, 0, pick(self.rng, 3, 14, 30)))
        return size + (-size % 4 if flag(self.rng, 0.4) else 0)

    def activation(self):
        rng = self.rng
        function = pick(rng, *Function, Function.IDENTITY, Function.SILU)
        alpha, beta = pick(rng, (0.0, 6.0), (-0.5, np.inf))
        if function != Function.CLIP:
            alpha, beta = pick(rng, 0.1, 1 / 6), 0.5
        return Activation(function, alpha, beta)

    def ending(self, channels, size):
        ending = {"activation": self.activation()}
        if flag(self.rng, 0.4):
            ending["residual"] = self.given(channels, size, may_upsample=True)
        return ending | ({"last": self.activation()} if flag(self.rng, 0.3) else {})

    def window(self, kernel):
        """The window, and the sizes of an input and of its output."""
        rng, plain = self.rng, flag(self.rng, 0.6)
        strides = (pick(rng, 1, 1, 2),) * 2 if plain else pair(rng, 1, 4)
        dilations = (1, 1) if plain else pair(rng, 1, pick(rng, 1, 3, 9))
        pads = (
            tuple(side // 2 for side in kernel) * 2 if plain else pair(rng, 0, 4) + pair(rng, 0, 4)
        )
        window = steps.Window(kernel, strides, dilations, pads)
        growth = [window.growth(0), window.growth(1)]
        size = self.size(np.maximum(np.subtract(strides, growth), 1))
        return window, size, (size + growth) // strides

    def finished(self, target, form=None):
        form = pick(self.rng, *Form) if form is None else form
        self.draft.store(target, target.channels - pick(self.rng, 0, 0, 3), form)
        chain, weights = self.draft.finish(self.streams)
        return chain, [*self.arrays, weights]


def _convolve(bench, sources, target, filters, window, output, groups=1):
    geometry = {name: getattr(window, name) for name in ("strides", "dilations", "pads")}
    ending, bias = bench.ending(target.channels, output), eighths(bench.rng, target.channels)
    bench.draft.conv(target, sources, filters, bias, groups=groups, **geometry, **ending)
    return target


def conv(bench):
    rng = bench.rng
    kernel = pick(rng, (1, 1), (1, 1), (3, 3), (3, 3), pair(rng, 1, 5))
    groups = pick(rng, 1, 1, 1, 2, 3)
    window, size, output = bench.window(kernel)
    widths = [8 * groups * pick(rng, 1, 2, 3, 7) for _ in range(pick(rng, 1, 1, 2, 4))]
    sources = [bench.given(width, size, may_upsample=True) for width in widths]
    target = bench.view(8 * groups * pick(rng, 1, 2, 5, 10, 17))
    filters = eighths(rng, target.channels, sum(widths) // groups, *kernel, most=1)
    return _convolve(bench, sources, target, filters, window, output, groups)


def short_conv(bench):
    """Its sums are short enough for a warp to hold their weights."""
    rng = bench.rng
    kernel, most = pick(rng, ((1, 1), 8), ((1, 1), 3), ((2, 2), 2), ((3, 3), 2), ((3, 3), 4))
    window, size, output = bench.window(kernel)
    packs = rng.integers(1, most + 1, pick(rng, 1, 1, 2)).tolist()
    sources = [bench.given(8 * count, size, may_upsample=True) for count in packs]
    target = bench.view(8 * pick(rng, 1, 2, 5, 10, 17))
    filters = eighths(rng, target.channels, 8 * sum(packs), *kernel, most=2)
    return _convolve(bench, sources, target, filters, window, output)


def conv_pair(bench):
    """A pointwise convolution reads another's result among other channels, as in a C2f block."""
    rng, clip = bench.rng, Activation(Function.CLIP, -2.0, 2.0)  # which keeps the sums exact
    bench.streams = 1  # a tail that waits for another stream is launched by itself
    kernel = pick(rng, (1, 1), (3, 3), (3, 3), (2, 3))
    window, size, output = bench.window(kernel)
    source, before = bench.given(pick(rng, 8, 32), size, True), 8 * pick(rng, 0, 0, 3)
    joined = bench.view(before + pick(rng, 8, 16, 24, 64))
    if before:
        bench.given(before, output, target=joined.part(0, before))
    made = joined.part(before, joined.channels - before)
    others = [bench.given(16, output, True) for _ in range(pick(rng, 0, 0, 1))]
    residual = bench.given(made.channels, output) if flag(rng) else None
    target = bench.view(pick(rng, 8, 32, 72))
    ending = bench.ending(target.channels, output)
    geometry = {name: getattr(window, name) for name in ("strides", "dilations", "pads")}
    filters, bias = (
        eighths(rng, made.channels, source.channels, *kernel),
        eighths(rng, made.channels),
    )
    bench.draft.conv(made, [source], filters, bias, activation=clip, residual=residual, **geometry)
    sources = [*others, joined][:: pick(rng, 1, -1)]
    filters = eighths(rng, target.channels, sum(view.channels for view in sources), 1, 1)
    bench.draft.conv(target, sources, filters, eighths(rng, target.channels), **ending)
    if flag(rng):
        bench.draft.store(made, made.channels, Form.PLANAR_HALF)
    return target


def depthwise_pair(bench):
    """A depthwise convolution reads another's result or a part of it, as in a MobileNet."""
    rng, clip = bench.rng, Activation(Function.CLIP, -2.0, 2.0)  # which keeps the sums exact
    bench.streams = 1
    kernel, most = pick(rng, ((1, 1), 8), ((1, 1), 8), ((1, 1), 36), ((2, 2), 2), ((3, 3), 2))
    window, size, middle = bench.window(kernel)
    packs = rng.integers(1, most + 1, pick(rng, 1, 1, 2)).tolist()
    sources = [bench.given(8 * count, size, may_upsample=True) for count in packs]
    channels, (before, after) = pick(rng, 8, 16, 24, 72), rng.choice([0, 0, 0, 8, 24], 2).tolist()
    made = bench.view(before + channels + after)
    geometry = {name: getattr(window, name) for name in ("strides", "dilations", "pads")}
    filters = eighths(rng, made.channels, 8 * sum(packs), *kernel, most=2)
    bias = eighths(rng, made.channels)
    bench.draft.conv(made, sources, filters, bias, activation=clip, **geometry)

    strides = pick(rng, (1, 1), (1, 1), (2, 2), pair(rng, 1, 3))
    starts = pick(rng, (1, 1), pair(rng, 0, 3))
    # The end is padded so that the last window reaches the map's last pixel.
    ends = np.maximum(3 - middle - starts, (3 - middle - starts) % strides) + flag(rng)
    target, filters = bench.view(channels), eighths(rng, channels, 1, 3, 3)
    bench.draft.conv(
        *(target, [made.part(before, channels)], filters, eighths(rng, channels)),
        strides=strides,
        pads=(*starts, *ends.tolist()),
        groups=channels,
        activation=bench.activation(),
    )
    if flag(rng):
        start = 8 * int(rng.integers(made.channels // 8))
        rest = made.channels - start
        bench.draft.store(made.part(start, rest), rest, Form.PLANAR_HALF)
    return target


def vast_conv(bench):
    kernel = pick(bench.rng, (31, 31), (2, 64), (17, 13))
    window, size = steps.Window(kernel, pair(bench.rng, 4, 9)), bench.size(kernel)
    sources, target = [bench.given(pick(bench.rng, 8, 24), size)], bench.view(16)
    filters = eighths(bench.rng, 16, sources[0].channels, *kernel, most=1)
    return _convolve(bench, sources, target, filters, window, (size - kernel) // window.strides + 1)


def stem(bench):
    rng = bench.rng
    kernel = pick(rng, (3, 3), (6, 6), (7, 7), pair(rng, 1, 4))
    window = steps.Window(
        kernel, (pick(rng, 1, 2, 2, 4),) * 2, pads=pair(rng, 3, 4) + pair(rng, 3, 4)
    )
    source = bench.draft.buffer(3)
    if flag(rng):
        op, (frames,) = letterbox_from_bytes(rng)
        bench.draft.load_frames(source, dataclasses.replace(op, mean=(128.0,) * 3, std=(64.0,) * 3))
        bench.arrays.append(frames)
        bench.batch, size = len(frames), np.array([op.height, op.width])
    else:
        channels, size = pick(rng, 1, 3, 4), bench.size()
        bench.draft.load(source, channels)
        bench.arrays.append(eighths(rng, bench.batch, channels, *size).astype(float_type(rng)))
    output = np.add(size, [window.growth(0), window.growth(1)]) // window.strides
    return _convolve(bench, [source], bench.view(16), eighths(rng, 16, 8, *kernel), window, output)


def conv_transpose(bench):
    rng = bench.rng
    kernel, strides = pick(rng, ((2, 2), (2, 2)), (pair(rng, 1, 4), pair(rng, 1, 3)))
    pads, size = pair(rng, 0, 1) + pair(rng, 0, 1), bench.size((3, 3))
    source, target = bench.given(pick(rng, 8, 40), size), bench.view(pick(rng, 8, 24, 64))
    filters = eighths(rng, source.channels, target.channels, *kernel, most=2)
    output = (size - 1) * strides + kernel - pads[:2] - pads[2:]
    bias, ending = eighths(rng, target.channels), bench.ending(target.channels, output)
    bench.draft.conv_transpose(
        target, [source], filters, bias, strides=strides, pads=pads, **ending
    )
    return target


def depthwise(bench):
    rng = bench.rng
    kernel, channels = pick(rng, (3, 3), (5, 5), (7, 7), pair(rng, 1, 11)), pick(rng, 8, 24, 72)
    window, size, output = bench.window(kernel)
    source, filters = bench.given(channels, size, True), eighths(rng, channels, 1, *kernel)
    return _convolve(bench, [source], bench.view(channels), filters, window, output, channels)


def large_depthwise(bench):
    """Large maps have a kernel of their own."""
    window, size = steps.Window((3, 3), pads=(1,) * 4), bench.size((61, 67))
    source, filters = bench.given(136, size), eighths(bench.rng, 136, 1, 3, 3)
    return _convolve(bench, [source], bench.view(136), filters, window, size, 136)


def elementwise(bench):
    rng, size, broadcasts = bench.rng, bench.size(), flag(bench.rng, 0.3)
    channels = pick(rng, 3, 16, 37)
    source, target = bench.given(channels, size, True), bench.view(channels)
    other = bench.given(channels, (1, 1) if broadcasts else size, True) if flag(rng, 0.7) else None
    bench.draft.elementwise(
        target,
        source,
        other,
        pick(rng, *steps.Operation),
        broadcasts=broadcasts,
        scale_and_shift=tuple(eighths(rng, 2, target.channels)) if flag(rng) else None,
        activation=bench.activation(),
    )
    return target


def _plain_step(bench, make, size, times=1):
    source = bench.given(pick(bench.rng, 8, 24, 64), size)
    target = bench.view(source.channels * times)
    bench.draft.add(make(target, source))
    return target


def pool(bench):
    rng = bench.rng
    kernel, zeros = pick(rng, (2, 2), (3, 3), (5, 5), pair(rng, 1, 6)), flag(rng, 0.3)
    pads = pick(rng, [side // 2 for side in kernel] * 2, rng.integers(0, kernel * 2) + zeros)
    strides = pick(rng, (1, 1), (2, 2), pair(rng, 1, 3))
    window = steps.Window(kernel, strides, pads=tuple(map(int, pads)))
    rest = window, pick(rng, *steps.Reduction), zeros, bench.activation()
    return _plain_step(bench, lambda *views: steps.Pool(*views, *rest), bench.size(kernel))


def global_pool(bench):
    reduction = pick(bench.rng, *steps.Reduction)
    size = bench.size(pick(bench.rng, (1, 1), (40, 50)))
    return _plain_step(bench, lambda *views: steps.GlobalPool(*views, reduction), size)


def spp(bench):
    kernels = pick(bench.rng, (5, 9, 13), (1, 3), (31,))
    size = bench.size(pick(bench.rng, (1, 1), (30, 20)))
    return _plain_step(bench, lambda *views: steps.Spp(*views, kernels), size, len(kernels))


def resize(bench):
    rest = (pick(bench.rng, 1, 2, 4), pick(bench.rng, 2, 3)), pick(bench.rng, *steps.Interpolation)
    return _plain_step(bench, lambda *views: steps.Resize(*views, *rest), bench.size())


def attention(bench):
    rng = bench.rng
    heads, size = pick(rng, 1, 2, 3), pick(rng, (1, 1), (3, 5), (20, 20), (23, 25))
    keys, values = pick(rng, (32, 64), (32, 32), (8, 8), (64, 24), (24, 72), (128, 128))
    sizes = [size, *[pick(rng, size, size, (101, 1), (1, 1))] * 2]
    views = [bench.given(heads * n, s) for n, s in zip((keys, keys, values), sizes, strict=True)]
    target = bench.view(heads * values)
    bench.draft.add(steps.Attention(target, *views, heads, keys**-0.5 * pick(rng, 1, 4)))
    return target


def norm(bench):
    rng, channels = bench.rng, pick(bench.rng, 2, 13, 96, 256, 261, 1000)
    source, target = bench.given(channels, bench.size()), bench.view(channels)
    bench.arrays[-1] = bench.arrays[-1] * pick(rng, 1, 512) + pick(rng, 0, 64)
    step = steps.Norm(target, source, channels, flag(rng), pick(rng, 1e-5, 0.5), bench.activation())
    bench.draft.add_weighted(step, *eighths(rng, 2, target.channels))
    return target


def table(bench):
    rng, size, channels = bench.rng, bench.size(), pick(bench.rng, 3, 8, 37)
    source, target = bench.given(channels, size), bench.view(channels)
    rows = eighths(rng, size.prod(), pick(rng, 1, channels))
    bench.draft.table(target, source, pick(rng, *steps.Operation), rows)
    return target


def join(bench):
    rng, channels = bench.rng, pick(bench.rng, 8, 24, 64)
    sizes = [bench.size() for _ in range(pick(rng, 1, 1, 3, 4))]
    pixels = sum(size.prod() for size in sizes)
    width = pick(rng, *(n for n in range(1, 30) if pixels % n == 0))
    sources, target = tuple(bench.given(channels, size) for size in sizes), bench.view(channels)
    bench.draft.add(steps.Join(target, sources, width))
    return target


def tokens(bench):
    """They enter and leave, in place where they are whole buffers with no padding."""
    rng, draft, count = bench.rng, bench.draft, pick(bench.rng, 1, 7, 300)
    heads, depth = pick(rng, 1, 4), pick(rng, 1, 5, 8)
    channels = heads * depth
    source, target = (pick(rng, bench.view, draft.buffer)(channels) for _ in range(2))
    draft.load_tokens(source, channels)
    shape = bench.batch, count, *pick(rng, [channels], [heads, depth])
    bench.arrays.append(np.float16(eighths(rng, *shape)))
    draft.elementwise(target, source, source)
    draft.store_tokens(pick(rng, source, target, target), channels, pick(rng, None, heads))
    return target


# Those whose one rounding is the result's. Attention also rounds its shares.
ROUNDING_ONCE = [
    *(conv, short_conv, conv_pair, vast_conv, stem, conv_transpose, depthwise, elementwise),
    *(depthwise_pair, pool, global_pool, spp, resize, norm, table, join, tokens),
]


KINDS = [*ROUNDING_ONCE, attention]


def one_step(kind, rng, form=None):
    bench = Bench(rng)
    return bench.finished(kind(bench), form)


def chain(rng):
    """For cases.py, whose tests give planar tensors."""
    return one_step(pick(rng, *ROUNDING_ONCE), rng, Form.PLANAR_HALF)


def tangle(rng, count=30):
    """Branches that fork and join at random. Every value is a small whole number, so exact."""
    draft, clip = Draft(), Activation(Function.CLIP, -4.0, 4.0)
    views, arrays = [], []
    for _ in range(2):
        views.append(draft.buffer(16))
        draft.load(views[-1], 16)
        arrays.append(rng.integers(-4, 5, (2, 16, 21, 19)).astype(np.float16))
    unread = set(views)
    for _ in range(count):
        whole = draft.buffer(pick(rng, 16, 32))
        parts = [whole.part(start, 16) for start in range(0, whole.channels, 16)]
        for target in parts:
            sources = [pick(rng, *views[-pick(rng, 2, 8) :]) for _ in range(pick(rng, 1, 1, 2))]
            side = pick(rng, 1, 3, 7)
            filters = rng.integers(-1, 2, (16, 16 * len(sources), side, side))
            draft.conv(
                target, sources, filters, np.zeros(16), pads=(side // 2,) * 4, activation=clip
            )
            unread -= set(sources)
        views += parts
        unread |= set(parts)
    for view in sorted(unread):
        draft.store(view, 16, pick(rng, *Form))
    op, weights = draft.finish()
    return op, [*arrays, weights]


_STORED = ROOT / "tests/stored/v1/chains.npz"


def stored_kinds():
    with np.load(_STORED) as file:
        return [name.removesuffix("/plan") for name in file if name.endswith("/plan")]


def stored(kind):
    """An op as version 1 of the plan stored it, its inputs, and its outputs."""
    with np.load(_STORED) as file:
        inputs, outputs = (
            [file[name] for name in file if name.startswith(f"{kind}/{side}")]
            for side in ("in", "out")
        )
        return Chain(tuple(file[f"{kind}/plan"].tolist())), inputs, outputs


def with_tile(op, tile):
    def change(step):
        return dataclasses.replace(step, tile=tile) if isinstance(step, steps.Conv) else step

    plan = op.decoded
    tasks = tuple(task._replace(step=change(task.step)) for task in plan.tasks)
    return dataclasses.replace(op, plan=to_words(plan._replace(tasks=tasks)))
