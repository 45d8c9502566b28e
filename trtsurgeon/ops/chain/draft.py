"""Writing a plan, step by step, with weights as ONNX has them."""

from __future__ import annotations

import dataclasses
from collections.abc import Sequence

import numpy as np

from trtsurgeon.graph import Array, Builder, Value
from trtsurgeon.ops.chain import filters as rewriting
from trtsurgeon.ops.chain import steps
from trtsurgeon.ops.chain.op import Chain
from trtsurgeon.ops.chain.scheduling import schedule
from trtsurgeon.ops.chain.steps import IDENTITY, NO_PADS, Activation, Pads, Pair, Step, View
from trtsurgeon.ops.chain.weights import ALIGNMENT, Weighted, pack
from trtsurgeon.ops.chain.words import to_words
from trtsurgeon.ops.letterbox import Letterbox


class Draft:
    """Steps come in an order in which they can run. Each channel of a buffer is written once.

    Arrays span their views whole, padding included. Inputs and outputs are numbered as they come.
    """

    def __init__(self) -> None:
        self.channels: list[int] = []
        self.steps: list[Step] = []
        self.name = ""  # of the steps that are added from now on
        self._names: list[str] = []
        self._arrays: dict[int, tuple[Array, ...]] = {}  # by step: what multiplies, what is added
        self._inputs = self._outputs = 0

    def buffer(self, channels: int) -> View:
        """All of a new buffer, with its channels rounded up to whole packs."""
        self.channels.append(steps.padded(channels))
        return View(len(self.channels) - 1, 0, self.channels[-1])

    def add(self, step: Step) -> None:
        """For the steps that have no weights."""
        for view in filter(None, [*steps.reads(step), steps.writes(step)]):
            is_inside = 0 <= view.start < view.end <= self.channels[view.buffer]
            if not is_inside or view.start % steps.PACK or view.channels % steps.PACK:
                raise ValueError(f"{view} is not whole packs of its buffer")
        self.steps.append(step)
        self._names.append(self.name)

    def load(self, target: View, channels: int) -> None:
        """The next input, [B, channels, H, W] in FP32 or half. Other channels get 0."""
        self.add(steps.Load(target, self._inputs, channels))
        self._inputs += 1

    def load_tokens(self, target: View, channels: int) -> None:
        self.add(steps.LoadTokens(target, self._inputs, channels))
        self._inputs += 1

    def load_frames(self, target: View, letterbox: Letterbox) -> None:
        """The next input is frames as bytes, and the next output their placement."""
        plain = Letterbox(*dataclasses.astuple(letterbox))
        self.add(steps.LoadFrames(target, self._inputs, self._outputs, plain))
        self._inputs += 1
        self._outputs += 1

    def store(self, source: View, channels: int, form: steps.Form) -> None:
        """The next output: the source's first `channels`, which end in its last pack."""
        self.add(steps.Store(source, self._outputs, channels, form))
        self._outputs += 1

    def store_tokens(self, source: View, channels: int, heads: int | None = None) -> None:
        self.add(steps.StoreTokens(source, self._outputs, channels, heads))
        self._outputs += 1

    def conv(
        self,
        target: View,
        sources: Sequence[View],
        filters: Array,
        bias: Array,
        *,
        strides: Pair = (1, 1),
        dilations: Pair = (1, 1),
        pads: Pads = NO_PADS,
        groups: int = 1,
        activation: Activation = IDENTITY,
        residual: View | None = None,
        last: Activation = IDENTITY,
    ) -> None:
        """last(activation(Conv of the joined sources) + residual)."""
        window = steps.Window((filters.shape[2], filters.shape[3]), strides, dilations, pads)
        channels = sum(source.channels for source in sources)
        if (len(filters), filters.shape[1] * groups) != (target.channels, channels):
            raise ValueError(f"filters of {filters.shape} do not span {sources} and {target}")
        if groups == channels == target.channels:
            start = 0
            for source in sources:
                part, rows = (start, source.channels), slice(start, start + source.channels)
                added = residual and residual.part(*part)
                step = steps.Depthwise(target.part(*part), source, window, activation, added, last)
                self.add_weighted(step, filters[rows], bias[rows])
                start += source.channels
            return
        merged = rewriting.runnable_groups(filters, groups)
        conv = steps.Conv(target, tuple(sources), window, merged, activation, residual, last)
        self.add_weighted(conv, rewriting.merge_groups(filters, groups, merged), bias)

    def conv_transpose(
        self,
        target: View,
        sources: Sequence[View],
        filters: Array,
        bias: Array,
        *,
        strides: Pair,
        pads: Pads = NO_PADS,
        output_padding: Pair = (0, 0),
        activation: Activation = IDENTITY,
        residual: View | None = None,
        last: Activation = IDENTITY,
    ) -> None:
        """Of one group and no dilation. The filters are [sources' channels, target's, H, W]."""
        phases, window, crop = rewriting.untranspose(filters, strides, pads, output_padding)
        conv = steps.Conv(
            target, tuple(sources), window, 1, activation, residual, last, strides, crop
        )
        self.add_weighted(conv, phases, np.tile(bias, strides[0] * strides[1]))

    def gather(self, target: View, sources: Sequence[View], order: Sequence[int]) -> None:
        """Channel i becomes channel order[i] of the joined sources, or 0 where that is -1."""
        choices = np.equal.outer(order, np.arange(sum(source.channels for source in sources)))
        self.conv(
            target, sources, choices[..., None, None].astype(np.float16), np.zeros(len(order))
        )

    def elementwise(
        self,
        target: View,
        source: View,
        other: View | None = None,
        operation: steps.Operation = steps.Operation.ADD,
        *,
        broadcasts: bool = False,
        scale_and_shift: tuple[Array, Array] | None = None,
        activation: Activation = IDENTITY,
    ) -> None:
        """activation((source `operation` other) * scale + shift). With none of them, a copy."""
        step = steps.Elementwise(target, source, other, operation, broadcasts, activation)
        if scale_and_shift:
            self.add_weighted(step, *scale_and_shift)
        else:
            self.add(step)

    def table(self, target: View, source: View, operation: steps.Operation, rows: Array) -> None:
        """`rows` is [pixels, channels], or has one column for all channels."""
        is_column = rows.shape[1] == 1
        step = steps.Table(target, source, operation, len(rows), is_column)
        gap = target.channels - rows.shape[1]
        self.add_weighted(
            step, rows.repeat(steps.PACK, 1) if is_column else np.pad(rows, [(0, 0), (0, gap)])
        )

    def add_weighted(self, step: Step, *arrays: Array) -> None:
        self._arrays[len(self.steps)] = arrays
        self.add(step)

    def finish(self, streams: int = steps.MOST_STREAMS) -> tuple[Chain, Array]:
        """The op, and the weights that are its last input."""
        for index in range(len(self.steps)):
            self._load_as_blocks(index)
        plan, vectors, start = list(self.steps), [np.zeros(ALIGNMENT, np.float16)], 0
        for index, arrays in self._arrays.items():
            step = plan[index]
            assert isinstance(step, Weighted)
            vector = pack(step, *arrays)
            vectors.insert(-1, np.pad(vector, (0, -len(vector) % ALIGNMENT)).astype(np.float16))
            plan[index] = dataclasses.replace(step, weights=start)
            start += len(vectors[-2])
        buffers, tasks = schedule(self.channels, plan, streams)
        named = (task._replace(name=name) for task, name in zip(tasks, self._names, strict=True))
        return Chain(to_words(steps.Plan(buffers, tuple(named)))), np.concatenate(vectors).view(
            np.int32
        )

    def add_to(self, b: Builder, inputs: Sequence[Value]) -> list[Value]:
        """The finished chain as a node."""
        chain, weights = self.finish()
        return chain.add(b, *inputs, b.weights(weights))

    def _load_as_blocks(self, index: int) -> None:
        """An image's few channels would leave most of each matrix instruction idle."""
        load = self.steps[index]
        if not isinstance(load, steps.Load | steps.LoadFrames) or load.blocks:
            return
        is_image = isinstance(load, steps.LoadFrames) or load.channels <= steps.BLOCK_CHANNELS
        buffer = load.target.buffer
        readers = [
            i for i, step in enumerate(self.steps) for v in steps.reads(step) if v.buffer == buffer
        ]
        if not is_image or len(readers) != 1 or self.channels[buffer] != steps.PACK:
            return
        conv = self.steps[readers[0]]
        if not isinstance(conv, steps.Conv) or conv.sources != (load.target,):
            return
        if conv.window.dilations != (1, 1) or any(stride % 2 for stride in conv.window.strides):
            return
        filters, bias = self._arrays[readers[0]]
        filters, window, pads = rewriting.on_blocks(filters, conv.window)
        self.channels[buffer] = 4 * steps.BLOCK_CHANNELS
        blocks = View(buffer, 0, self.channels[buffer])
        self.steps[index] = dataclasses.replace(load, target=blocks, blocks=True, pads=pads)
        self.steps[readers[0]] = dataclasses.replace(conv, sources=(blocks,), window=window)
        self._arrays[readers[0]] = filters, bias
