"""Instance masks from prototypes and coefficients, as in YOLO's segmentation."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from trtsurgeon.graph import Builder, Signature, Value
from trtsurgeon.ops.base import INT32, PluginOp, dims

WORD_BITS = 32


@dataclass(frozen=True)
class PrototypeMasks(PluginOp):
    """Each detection's mask, from shared prototypes; see docs/ops/prototype_masks.md.

    Inputs: prototypes [B, K, h, w], coefficients [B, M, K], corner boxes [B, M, 4] and the count
    [B, 1]. Outputs, without the rows whose mask is empty: the masks, their count, and the source
    row of each [B, M].
    """

    op_type = "SurgeonPrototypeMasks"
    feature_inputs = slice(1)

    height: int
    width: int
    packed: bool = False

    @property
    def _row_length(self) -> int:
        return -(-self.width // WORD_BITS) if self.packed else self.width

    def signatures(self, inputs: Sequence[Value]) -> list[Signature]:
        _, coefficients, _, _ = inputs
        images, rows, _ = dims(coefficients, 3)
        dtype = INT32 if self.packed else np.dtype(np.float16)
        masks = dtype, [images, rows, self.height, self._row_length]
        return [masks, (INT32, [images, 1]), (INT32, [images, rows])]

    def define(self, b: Builder, inputs: Sequence[Value]) -> Sequence[Value]:
        prototypes, coefficients, boxes, count = inputs
        capacity = b.length(coefficients, 1)
        rows = b.positions(capacity)
        count = b.smaller(b.larger(b.cast(count, np.int64), 0), capacity)
        is_counted = b.op("Less", rows, count)

        # The counted rows of all images form one list. Its first entry, with an empty box on
        # blank prototypes, stands for every other row.
        counted = b.transpose(b.op("NonZero", is_counted), 1, 0)
        before = b.op("CumSum", count, np.array(0, np.int64), exclusive=1)
        entries = b.where(is_counted, b.op("Add", b.op("Add", before, rows), 1), 0)
        images = b.shape(0, b.op("Add", b.take(counted, 1, 0), 1))
        listed = (_after_zeros(b, b.op("GatherND", x, counted)) for x in (coefficients, boxes))
        draw = self._drawer(b, _after_zeros(b, prototypes))
        masks, has_pixels = b.for_each(draw, images, *listed)

        is_kept, order = b.node("TopK", [b.take(has_pixels, 0, entries), capacity], 2).outputs
        return [
            b.take(masks, 0, b.op("GatherElements", entries, order, axis=1)),
            b.cast(b.reduce("ReduceSum", is_kept, 1, keep=True), np.int32),
            b.cast(b.op("Mul", order, b.cast(is_kept, np.int64)), np.int32),
        ]

    def _drawer(self, b: Builder, prototypes: Value) -> Callable[..., list[Value]]:
        """What gives one row's mask, and 1 or 0 for whether it has a pixel."""
        height, width = b.length(prototypes, 2), b.length(prototypes, 3)
        flat = b.reshape(prototypes, 0, 0, -1)
        ys, xs = (b.cast(b.positions(b.shape(n)), np.float32) for n in (self.height, self.width))
        along_y, along_x = _taps(b, ys, height, self.height), _taps(b, xs, width, self.width)

        def draw(b: Builder, image: Value, coefficients: Value, box: Value) -> list[Value]:
            x1, y1, x2, y2 = (b.take(box, 0, i) for i in range(4))
            rows, columns = _within(b, ys, y1, y2), _within(b, xs, x1, x2)
            logits = b.op("MatMul", b.unsqueeze(coefficients, 0), b.take(flat, 0, image))
            logits = b.transpose(b.reshape(logits, height, width), 1, 0)
            logits = b.transpose(_blend(b, logits, along_x, columns), 1, 0)
            crop = b.cast(b.op("Greater", _blend(b, logits, along_y, rows), 0), np.float32)
            crop = b.pad(crop, [1, 1, 0, 0])  # what lies outside the box reads these zeros
            lines = self._stored(b, b.take(crop, 1, _places(b, columns)))
            mask = b.take(lines, 0, _places(b, rows))
            shape = self.height, self._row_length
            return [b.reshape(mask, *shape), b.reduce("ReduceMax", crop, 0, 1)]

        return draw

    def _stored(self, b: Builder, lines: Value) -> Value:
        if not self.packed:
            return b.cast(lines, np.float16)
        bits = (1 << np.arange(WORD_BITS, dtype=np.uint32)).view(np.int32)
        lines = b.cast(b.pad(lines, [0, 0, 0, -self.width % WORD_BITS]), np.int32)
        words = b.reshape(lines, -1, self._row_length, WORD_BITS)
        return b.reduce("ReduceSum", b.op("Mul", words, bits), 2)


def _after_zeros(b: Builder, rows: Value) -> Value:
    """In FP32, with a row of zeros in front."""
    zeros = b.full(b.shape(1, b.slice(b.op("Shape", rows), 0, 1)), 0, np.float32)
    return b.concat([zeros, b.cast(rows, np.float32)], 0)


def _within(b: Builder, pixels: Value, low: Value, high: Value) -> Value:
    reached = b.op("Or", b.op("Greater", pixels, low), b.op("Equal", pixels, low))
    return b.op("And", reached, b.op("Less", pixels, high))


def _places(b: Builder, inside: Value) -> Value:
    """1, 2, ... for the pixels that are inside, and 0 for the rest."""
    ones = b.cast(inside, np.int64)
    return b.op("Mul", b.op("CumSum", ones, np.array(0, np.int64)), ones)


def _blend(b: Builder, rows: Value, taps: Sequence[tuple[Value, Value]], inside: Value) -> Value:
    """The rows resampled, at the pixels that are inside."""
    pixels = b.squeeze(b.op("NonZero", inside), 0)
    terms = (
        b.op("Mul", b.take(rows, 0, b.take(at, 0, pixels)), b.take(weights, 0, pixels))
        for at, weights in taps
    )
    return b.op("Add", *terms)


def _taps(b: Builder, pixels: Value, source: Value, target: int) -> list[tuple[Value, Value]]:
    """The two source indices and weights of torch's bilinear interpolation at each pixel."""
    step = b.op("Div", b.cast(source, np.float32), target)
    at = b.op("Max", b.op("Sub", b.op("Mul", b.op("Add", pixels, 0.5), step), 0.5), 0)
    floor = b.op("Floor", at)
    first, fraction = b.cast(floor, np.int64), b.unsqueeze(b.op("Sub", at, floor), 1)
    last = b.op("Sub", source, 1)
    return [
        (b.smaller(first, last), b.op("Sub", 1, fraction)),
        (b.smaller(b.op("Add", first, 1), last), fraction),
    ]
