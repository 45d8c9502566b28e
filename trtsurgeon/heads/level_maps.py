"""Tracing outputs back to the maps of the last layers, where nothing but moves lies between."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import groupby

import numpy as np

from trtsurgeon.graph import Array, Node, Value
from trtsurgeon.graph.evaluate import RESHAPES
from trtsurgeon.graph.matching import either_way, slice_ranges

_MOVES = (*RESHAPES, "Cast", "Sigmoid", "Transpose", "Concat", "Split", "Slice")
_SQUASHING = ("Sigmoid", "HardSigmoid")
_KEEPING_CHANCES = ("Mul", "Sqrt", "Pow", "Clip", "Add", "Cast", "Transpose", *RESHAPES)
_LAYERS = ("Conv", "ConvTranspose", "MatMul", "Gemm")
_SQUASHED, _MASKED = 1, 2  # flags in the lowest bits of a mark
_FLAGS = 4
_OPEN_BATCH = 2  # the least at which images could mix


@dataclass(frozen=True, eq=False)
class Run:
    """Neighbouring channels of a map [B, C, H, W] that reach one output in the same way."""

    map: Value
    first: int
    output: int
    starts: tuple[int, ...]  # of each channel, among one image's values in the output
    cell_step: int
    is_squashed: bool  # by a Sigmoid on the way
    is_masked: bool  # to its peaks

    @property
    def width(self) -> int:
        return len(self.starts)

    @property
    def cells(self) -> tuple[int, int]:
        _, rows, columns = _sizes(self.map)
        return rows, columns

    @property
    def holds_logits(self) -> bool:
        """Of the map."""
        return not _is_chance(self.map)


@dataclass(frozen=True)
class Traced:
    runs: list[Run]  # in the order of the outputs
    image_values: int  # of the first output


class _NotMoved(Exception):
    pass


def trace_maps(outputs: Sequence[Value]) -> Traced | None:
    """None unless each output only rearranges maps, and keeps the images apart.

    A map that is computed from the others, such as a sum of the scores, is left out.
    """
    marker = _Marker()
    try:
        marks = [marker.marks(value) for value in outputs]
        runs = [run for place, each in enumerate(marks) for run in marker.runs(place, each)]
    except (_NotMoved, ValueError):
        return None
    maps = set(marker.bases)
    unique = {(run.map, run.first): run for run in runs[::-1] if not _is_derived(run.map, maps)}
    ordered = sorted(unique.values(), key=lambda run: (run.output, run.starts[0]))
    return Traced(ordered, marks[0].size // marker.images) if ordered else None


class _Marker:
    """Numbers the elements of each map, and moves those marks as the graph moves its values."""

    def __init__(self) -> None:
        self.bases: dict[Value, int] = {}  # the number of each map's first element
        self.images = self._count = 0

    def marks(self, value: Value) -> Array:
        node = value.producer
        if node is None or not value.is_float:
            raise _NotMoved
        if heat := _before_peak_mask(node):
            return self.marks(heat) | _MASKED
        if not node.is_op(*_MOVES):
            return self._numbered(value)
        if node.is_op("Concat"):
            return np.concatenate([self.marks(each) for each in node.inputs], node.attrs["axis"])
        marks = self.marks(node.inputs[0])
        if node.is_op("Sigmoid"):
            if (marks % _FLAGS).any():
                raise _NotMoved
            return marks | _SQUASHED
        if node.is_op("Transpose"):
            return marks.transpose(node.attrs.get("perm"))
        if node.is_op("Split", "Slice"):
            return marks[_window(node, value, marks.ndim)]
        if value.shape is None:
            raise _NotMoved
        return marks.reshape([n if isinstance(n, int) else -1 for n in value.shape])

    def _numbered(self, value: Value) -> Array:
        sizes, batch = _sizes(value), (value.shape or ())[0]
        images = batch if isinstance(batch, int) else _OPEN_BATCH
        if self.images not in (0, images):
            raise _NotMoved
        self.images, size = images, images * math.prod(sizes)
        if value not in self.bases:
            self.bases[value], self._count = self._count, self._count + size
        start = self.bases[value]
        return np.arange(start * _FLAGS, (start + size) * _FLAGS, _FLAGS).reshape(images, *sizes)

    def runs(self, output: int, marks: Array) -> Iterator[Run]:
        by_image = marks.reshape(self.images, -1)
        numbers, flags = np.divmod(by_image[0], _FLAGS)
        for value, base in self.bases.items():
            channels, rows, columns = _sizes(value)
            size = channels * rows * columns
            own = np.flatnonzero((numbers >= base) & (numbers < base + size * self.images))
            if not len(own):
                continue
            later = by_image[:, own] - by_image[0, own]
            if (later != np.arange(self.images)[:, None] * size * _FLAGS).any():
                raise _NotMoved
            places = np.full(size * self.images, -1)
            places[numbers[own] - base] = own
            yield from _runs(value, output, places[:size].reshape(channels, -1), flags)


def _runs(value: Value, output: int, places: Array, flags: Array) -> Iterator[Run]:
    """`places` are [channels, cells] in the output, and -1 for what it lacks."""
    starts, cells = places[:, 0], places.shape[1]
    steps = places[:, min(1, cells - 1)] - starts
    is_even = (places == starts[:, None] + steps[:, None] * np.arange(cells)).all()
    if not is_even or (flags[places] != flags[starts][:, None]).any():
        raise _NotMoved
    for (is_there, step, flag), group in groupby(
        range(len(places)), lambda c: (starts[c] >= 0, int(steps[c]), int(flags[starts[c]]))
    ):
        channels = list(group)
        if is_there:
            own = tuple(starts[channels].tolist())
            is_squashed, is_masked = bool(flag & _SQUASHED), bool(flag & _MASKED)
            yield Run(value, channels[0], output, own, step, is_squashed, is_masked)


def _sizes(value: Value) -> tuple[int, int, int]:
    sizes = [n for n in (value.shape or ())[1:] if isinstance(n, int) and n]
    if value.rank != 4 or len(sizes) != 3:
        raise _NotMoved
    return sizes[0], sizes[1], sizes[2]


def _window(node: Node, result: Value, rank: int) -> tuple[slice, ...]:
    if node.is_op("Slice"):
        ranges = slice_ranges(node)
        if ranges is None:
            raise _NotMoved
        return tuple(slice(*ranges.get(axis, [None])) for axis in range(rank))
    axis, parts = node.attrs.get("axis", 0) % rank, node.outputs[: node.outputs.index(result) + 1]
    lengths = [n for part in parts if part.shape and isinstance(n := part.shape[axis], int)]
    if len(lengths) < len(parts):
        raise _NotMoved
    return (*[slice(None)] * axis, slice(sum(lengths[:-1]), sum(lengths)))


def _before_peak_mask(node: Node) -> Value | None:
    """The x of x * (MaxPool(x) == x), with a window of 3x3 around each cell."""
    for heat, mask in either_way(node if node.is_op("Mul") else None):
        while cast := mask.made_by("Cast"):
            mask = cast.inputs[0]
        for pooled, other in either_way(mask.made_by("Equal")):
            pool = pooled.made_by("MaxPool")
            if pool is None or not (other is heat is pool.inputs[0]) or not _is_chance(heat):
                continue
            window = (list(pool.attrs.get(name, ())) for name in ("kernel_shape", "pads"))
            if tuple(window) == ([3, 3], [1] * 4) and pooled.shape == heat.shape:
                return heat
    return None


def _is_chance(value: Value) -> bool:
    """Whether it is made of sigmoids alone, as the root of a product of two is."""
    while rounding := value.made_by("QuantizeLinear", "DequantizeLinear"):
        value = rounding.inputs[0]
    node = value.made_by(*_KEEPING_CHANCES)
    if node is None:
        return value.made_by(*_SQUASHING) is not None
    if node.is_op("Cast") and not node.inputs[0].is_float:
        return False
    return all(_is_chance(each) for each in node.inputs if each.is_float and each.size != 1)


def _is_derived(value: Value, maps: set[Value]) -> bool:
    node = value.producer
    if node is None or node.is_op(*_LAYERS):
        return False
    reads = (each for each in node.inputs if each and each.constant is None)
    return all(each in maps or _is_derived(each, maps) for each in reads)
