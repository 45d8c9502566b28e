"""What chain planning needs to know of the graph: sizes, weights and channels."""

from __future__ import annotations

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from trtsurgeon.graph import Array, Node, Value
from trtsurgeon.graph.evaluate import RESHAPES
from trtsurgeon.graph.matching import uncast
from trtsurgeon.graph.quantization import has_int8, in_int8_region
from trtsurgeon.lowering.chain.axes import Axes, Order, Size, find_tokens
from trtsurgeon.lowering.chain.layers import Channels, Map, maps_of
from trtsurgeon.lowering.chain.tracing import Places, ancestors, sample_pixels
from trtsurgeon.lowering.chain.trials import Trial, run_trials
from trtsurgeon.lowering.job import Job
from trtsurgeon.lowering.precision.half import is_named
from trtsurgeon.lowering.precision.half_region import is_expected_value
from trtsurgeon.ops.base import HALF_MAX
from trtsurgeon.ops.chain.steps import MOST_CHANNELS, MOST_TOKENS, Pair


class Unfit(Exception):
    """The chain cannot take this node, so it stays with TensorRT."""


def require(condition: object) -> None:
    if not condition:
        raise Unfit


def fits_half(*arrays: Array) -> bool:
    return all(np.abs(array).max() <= HALF_MAX for array in arrays)


class Phases(NamedTuple):
    """A map whose pixel y, x is a source's at `step` * y + row, `step` * x + column."""

    channels: Channels
    step: Pair = (1, 1)
    corners: tuple[Pair, ...] = ()  # each channel's row and column; empty with a step of 1


class Facts:
    def __init__(self, job: Job) -> None:
        self.trials = run_trials(job)
        self._job = job
        self._orders = find_tokens(job.model.graph, self.trials)
        self._is_quantized = has_int8(job.model.graph)
        self._found: dict[Value, Phases] = {}
        self._maps: dict[Value, Map] = {}
        self.made: set[Map] = set()  # by layers

    def is_kept(self, node: Node) -> bool:
        is_int8 = self._is_quantized and in_int8_region(node)
        return is_int8 or is_expected_value(node) or is_named(node, self._job.settings.keep_fp32)

    def content(self, value: Value) -> Array | None:
        """A constant as it was before it was rounded to half."""
        value = uncast(value)
        return self._job.model.content(self._job.unrounded.get(value, value))

    def number(self, value: Value) -> float | None:
        """What fills a constant. Exporters leave square roots to be taken, which analysis skips."""
        if node := value.made_by("Sqrt", "Cast") if value.constant is None else None:
            operand = self.number(node.inputs[0]) if value.is_float else None
            return operand if operand is None or node.is_op("Cast") else float(np.sqrt(operand))
        is_vector = value.size == max(value.static_shape or (1,))  # so that no weights are read
        content = self.content(value) if is_vector else None
        if content is None or not content.size or (content != content.flat[0]).any():
            return None
        return float(content.flat[0])

    def weights(self, value: Value) -> Array:
        if (content := self.content(value)) is None:
            raise Unfit
        return content.astype(np.float32)

    def axes(self, value: Value) -> list[Axes]:
        """In each trial."""
        return [
            Axes(t.shapes.get(value, ()), self.token_order(value), t.batch) for t in self.trials
        ]

    def token_order(self, value: Value) -> Order | None:
        """None unless it holds tokens."""
        return self._orders.get(value)

    def is_map(self, value: Value) -> bool:
        """Tokens are maps too."""
        every = self.axes(value)
        ranks = (2, 3) if self.token_order(value) else (2, 4)
        counts = {a.shape[a.channel_axis] if len(a.shape) in ranks else 0 for a in every}
        is_float = value.dtype in (np.float16, np.float32)
        is_short = all(axes.size.height <= MOST_TOKENS for axes in every if axes.order)
        return is_float and is_short and len(counts) == 1 and 0 < counts.pop() <= MOST_CHANNELS

    def are_alike(self, one: Value, other: Value) -> bool:
        """Equal shapes are not enough: a matrix may be tokens, or maps of one pixel."""
        return self.axes(one) == self.axes(other)

    def channel_axis(self, value: Value) -> int:
        return self.axes(value)[0].channel_axis

    def count(self, value: Value) -> int:
        require(self.is_map(value))
        return self.trials[0].shapes[value][self.channel_axis(value)]

    def sizes(self, value: Value) -> list[Size]:
        """In each trial."""
        require(self.is_map(value))
        return [axes.size for axes in self.axes(value)]

    def fixed_size(self, value: Value) -> Pair | None:
        """Trials would not tell: a model may resize all their inputs to one size."""
        height, width = (None, None, *(value.shape or ()))[-2:]
        return (height, width) if isinstance(height, int) and isinstance(width, int) else None

    def define(self, value: Value, channels: Channels) -> None:
        """Layers compute this tensor."""
        self._found[value] = Phases(channels)

    def channels(self, value: Value) -> Channels:
        found = self.phases(value)
        return found.channels if found.step == (1, 1) else self._outside(value).channels

    def phases(self, value: Value) -> Phases:
        if value not in self._found:
            found = self._joined(value) or self._moved(value)
            is_safe = found is not None and not self._needs_a_cast(found)
            self._found[value] = found if found and is_safe else self._outside(value)
        return self._found[value]

    def trace(self, value: Value, places: Places, trial: Trial) -> Iterator[tuple[Value, Places]]:
        for source, earlier in ancestors(value, places, trial):
            node = value.producer
            if node is None or self.is_kept(node) or self._cuts_by_size(node):
                return
            yield source, earlier
            value = source

    def _cuts_by_size(self, move: Node) -> bool:
        """A crop to the size before some padding may cut nothing in any trial, and some between."""
        operands = () if move.is_op(*RESHAPES) else move.inputs[1:]
        return not all(
            np.array_equal(trial.constants.get(value, ()), self.trials[0].constants.get(value, ()))
            for value in operands
            for trial in self.trials[1:]
        )

    def _outside(self, value: Value) -> Phases:
        if value not in self._maps:
            self._maps[value] = Map(self.count(value), value)
        return Phases(self._maps[value].whole)

    def _needs_a_cast(self, found: Phases) -> bool:
        """Whether it comes from an FP32 tensor that the chain must not load itself.

        The chain takes tokens only in half. Of a map it takes all channels or none: those that
        are not wanted may overflow in half, and a weight of 0 makes NaN of that.
        """
        singles = [
            source
            for source in maps_of(found.channels)
            if source not in self.made and source.value and source.value.dtype == np.float32
        ]
        return any(
            self.token_order(each.value) or not set(each.whole) <= set(found.channels)
            for each in singles
            if each.value
        )

    def _joined(self, value: Value) -> Phases | None:
        node = value.made_by("Concat")
        if node is None or self.is_kept(node) or not all(map(self.is_map, node.inputs)):
            return None
        if node.attrs["axis"] % len(self.trials[0].shapes[value]) != self.channel_axis(value):
            return None
        if any(self.token_order(part) is not self.token_order(value) for part in node.inputs):
            return None
        parts = list(map(self.phases, node.inputs))
        if len({part.step for part in parts}) > 1:
            parts = [Phases(self.channels(part)) for part in node.inputs]
        channels = tuple(channel for part in parts for channel in part.channels)
        return Phases(channels, parts[0].step, tuple(c for part in parts for c in part.corners))

    def _moved(self, value: Value) -> Phases | None:
        """By way of the nearest map from which it takes whole channels, or one phase of each."""
        for source, pick in self._picks(value, 0):
            others = range(1, len(self.trials))
            if all((source, pick) in self._picks(value, index) for index in others):
                return _composed(self.phases(source), *pick)
        return None

    def _picks(
        self, value: Value, index: int
    ) -> Iterator[tuple[Value, tuple[list[int], Pair, list[Pair]]]]:
        trial, size, count = self.trials[index], self.sizes(value)[index], self.count(value)
        image, y, x = sample_pixels(*size)
        places = self.axes(value)[index].places(image, np.arange(count)[:, None], y, x)
        for source, earlier in self.trace(value, places, trial):
            if not self.is_map(source):
                continue
            images, height, width = self.sizes(source)[index]
            step = height // size.height, width // size.width
            if (size.images, size.height * step[0], size.width * step[1]) != (
                images,
                height,
                width,
            ):
                continue
            if step != (1, 1) and (self.token_order(value) or self.token_order(source)):
                continue
            from_image, channel, from_y, from_x = self.axes(source)[index].coordinates(earlier)
            shifts = from_image - image, channel, from_y - step[0] * y, from_x - step[1] * x
            found = np.stack([np.zeros((count, image.size), np.int64) + shift for shift in shifts])
            if (found == found[..., :1]).all() and not found[0].any():
                channels, rows, columns = found[1:, :, 0].tolist()
                yield source, (channels, step, list(zip(rows, columns, strict=True)))


def _composed(source: Phases, picked: list[int], step: Pair, corners: list[Pair]) -> Phases:
    channels = tuple(source.channels[index] for index in picked)
    down, across = source.step
    if (down * step[0], across * step[1]) == (1, 1):
        return Phases(channels)
    before = [source.corners[index] if source.corners else (0, 0) for index in picked]
    return Phases(
        channels,
        (down * step[0], across * step[1]),
        tuple(
            (top + down * row, left + across * column)
            for (top, left), (row, column) in zip(before, corners, strict=True)
        ),
    )
