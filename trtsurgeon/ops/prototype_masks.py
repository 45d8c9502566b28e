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
        # Packed rows are drawn in whole words, and the box is cut off at the image's edge.
        drawn_width = self._row_length * WORD_BITS if self.packed else self.width
        xs, ys = (b.cast(b.positions(b.shape(n)), np.float32) for n in (drawn_width, self.height))
        ys = b.unsqueeze(ys, 1)
        along_x, along_y = _taps(b, xs, width, self.width), _taps(b, ys, height, self.height)
        in_image = b.op("Less", xs, self.width)

        def draw(b: Builder, image: Value, coefficients: Value, box: Value) -> list[Value]:
            logits = b.op("MatMul", b.unsqueeze(coefficients, 0), b.take(flat, 0, image))
            logits = b.reshape(logits, height, width)
            for axis, taps in ((1, along_x), (0, along_y)):
                logits = b.op("Add", *(b.op("Mul", b.take(logits, axis, i), w) for i, w in taps))
            x1, y1, x2, y2 = (b.take(box, 0, i) for i in range(4))
            in_box = _within(b, ys, y1, y2), _within(b, xs, x1, x2), in_image
            mask = b.cast(b.all_of(b.op("Greater", logits, 0), *in_box), np.int32)
            has_pixels = b.cast(b.reduce("ReduceMax", mask, 0, 1), np.float32)
            return [self._stored(b, mask), has_pixels]

        return draw

    def _stored(self, b: Builder, mask: Value) -> Value:
        if not self.packed:
            return b.reshape(b.cast(mask, np.float16), self.height, self.width)
        bits = (1 << np.arange(WORD_BITS, dtype=np.uint32)).view(np.int32)
        words = b.reshape(mask, self.height, self._row_length, WORD_BITS)
        return b.reduce("ReduceSum", b.op("Mul", words, bits), 2)


def _after_zeros(b: Builder, rows: Value) -> Value:
    """In FP32, with a row of zeros in front."""
    zeros = b.full(b.shape(1, b.slice(b.op("Shape", rows), 0, 1)), 0, np.float32)
    return b.concat([zeros, b.cast(rows, np.float32)], 0)


def _within(b: Builder, pixels: Value, low: Value, high: Value) -> Value:
    reached = b.op("Or", b.op("Greater", pixels, low), b.op("Equal", pixels, low))
    return b.op("And", reached, b.op("Less", pixels, high))


def _taps(b: Builder, pixels: Value, source: Value, target: int) -> list[tuple[Value, Value]]:
    """The two source indices and weights of torch's bilinear interpolation at each pixel."""
    step = b.op("Div", b.cast(source, np.float32), target)
    at = b.op("Max", b.op("Sub", b.op("Mul", b.op("Add", pixels, 0.5), step), 0.5), 0)
    floor = b.op("Floor", at)
    first, fraction = b.reshape(b.cast(floor, np.int64), -1), b.op("Sub", at, floor)
    last = b.op("Sub", source, 1)
    return [
        (b.smaller(first, last), b.op("Sub", 1, fraction)),
        (b.smaller(b.op("Add", first, 1), last), fraction),
    ]
