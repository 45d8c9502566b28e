"""Resizing, padding and normalizing frames for a network."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import ClassVar, NamedTuple

import numpy as np

from trtsurgeon.graph import Builder, Signature, Value
from trtsurgeon.ops.base import FLOAT32, PluginOp, dims, split_words

_WEIGHT_UNIT = 2048  # OpenCV's bilinear weights have 11 bits


class _Tap(NamedTuple):
    """For each output pixel along an axis, a source pixel and its weight."""

    pixel: Value
    weight: Value


@dataclass(frozen=True)
class Letterbox(PluginOp):
    """From frames [B, H, W, 3] to a network's input; see docs/ops/letterbox.md.

    Outputs: the image [B, 3, height, width], and its placement: left, top, gain_x, gain_y, W, H.
    """

    op_type = "SurgeonLetterbox"
    feature_inputs = slice(1)

    CENTRED: ClassVar[int] = 0
    TOP_LEFT: ClassVar[int] = 1
    STRETCH: ClassVar[int] = 2

    height: int
    width: int
    fit: int = CENTRED
    fill: int = 114
    reverse_channels: bool = False
    mean: tuple[float, ...] = (0.0, 0.0, 0.0)
    std: tuple[float, ...] = (255.0, 255.0, 255.0)

    def signatures(self, inputs: Sequence[Value]) -> list[Signature]:
        (frames,) = inputs
        image = [dims(frames, 4)[0], 3, self.height, self.width]
        return [(self.image_type(frames), image), (FLOAT32, [6])]

    def image_type(self, frames: Value) -> np.dtype | None:
        return frames.dtype

    def define(self, b: Builder, inputs: Sequence[Value]) -> Sequence[Value]:
        frames = _as_numbers(b, inputs[0])
        # Each pair is (y, x). The libraries work these out in float64.
        source = b.cast(b.slice(b.op("Shape", frames), 0, 1, 3), np.float64)
        canvas = b.constant([self.height, self.width], np.int64)
        size, gain = self._size_and_gain(b, source, b.cast(canvas, np.float64))
        margin = b.op("Sub", canvas, size)
        before = b.op("Div", margin, 2) if self.fit == self.CENTRED else b.op("Mul", margin, 0)

        image = b.cast(b.transpose(_resize(b, frames, size), 0, 3, 1, 2), np.float32)
        if self.reverse_channels:
            image = b.take(image, 1, b.shape(2, 1, 0))
        pads = b.shape(0, 0, before, 0, 0, b.op("Sub", margin, before))
        image = b.op("Pad", image, pads, np.array(self.fill, np.float32))
        for op, values in (("Sub", self.mean), ("Div", self.std)):
            image = b.op(op, image, np.array(values, np.float32).reshape(3, 1, 1))
        # Inference cannot follow the pads back to the canvas.
        image = b.reshape(image, b.length(frames, 0), 3, self.height, self.width)

        pairs = b.concat([b.cast(pair, np.float32) for pair in (before, gain, source)], 0)
        return [
            b.cast(image, self.image_type(inputs[0])),
            b.take(pairs, 0, b.shape(1, 0, 3, 2, 5, 4)),
        ]

    def _size_and_gain(self, b: Builder, source: Value, canvas: Value) -> tuple[Value, Value]:
        ratios = b.op("Div", canvas, source)
        if self.fit == self.STRETCH:
            return b.cast(canvas, np.int64), ratios
        ratio = b.op("Min", ratios, b.take(ratios, 0, b.shape(1, 0)))
        scaled = b.op("Mul", source, ratio)
        if self.fit == self.TOP_LEFT:
            return b.larger(b.cast(scaled, np.int64), 1), ratio
        size = b.larger(b.cast(b.op("Round", scaled), np.int64), 1)
        return size, b.op("Div", b.cast(size, np.float64), source)


@dataclass(frozen=True)
class LetterboxToHalf(Letterbox):
    """A half image from FP32 frames, to spare TensorRT 8 a second cast of the whole frame."""

    op_type = "SurgeonLetterboxToHalf"
    feature_inputs = slice(0)

    def image_type(self, frames: Value) -> np.dtype | None:
        return np.dtype(np.float16)


@dataclass(frozen=True)
class LetterboxFromBytes(LetterboxToHalf):
    """A half image from frames that no cast has gone over: INT8, or INT32 [B, H, W / 4, 3]."""

    op_type = "SurgeonLetterboxFromBytes"


def _as_numbers(b: Builder, frames: Value) -> Value:
    """Bytes are unsigned, and Mod takes the sign of its divisor."""
    if frames.dtype == np.int8:
        return b.op("Mod", b.cast(frames, np.int32), 256)
    if frames.dtype != np.int32:
        return frames
    return b.reshape(split_words(b, frames, 8), 0, 0, b.op("Mul", b.length(frames, 2), 4), 3)


def _resize(b: Builder, frames: Value, size: Value) -> Value:
    """cv2.resize with INTER_LINEAR, in its own integer arithmetic."""
    rows = _taps(b, b.length(frames, 1), b.slice(size, 0, 0, 1), snap_to_edges=False)
    columns = _taps(b, b.length(frames, 2), b.slice(size, 0, 1, 2), snap_to_edges=True)

    def weighted_row(row: _Tap) -> Value:
        pixels = b.take(frames, 1, row.pixel)
        left, right = (
            b.op("Mul", b.cast(b.take(pixels, 2, at), np.int32), b.unsqueeze(weight, 1))
            for at, weight in columns
        )
        blend = b.op("Div", b.op("Add", left, right), 1 << 4)
        return b.op("Div", b.op("Mul", blend, b.unsqueeze(row.weight, 1, 2)), 1 << 16)

    return b.op("Div", b.op("Add", b.op("Add", *map(weighted_row, rows)), 2), 1 << 2)


def _taps(b: Builder, source: Value, target: Value, snap_to_edges: bool) -> list[_Tap]:
    gain = b.op("Div", b.cast(target, np.float64), b.cast(source, np.float64))
    centres = b.op("Add", b.cast(b.positions(target), np.float64), 0.5)
    at = b.cast(b.op("Sub", b.op("Mul", centres, b.op("Div", 1, gain)), 0.5), np.float32)
    last = b.op("Sub", source, 1)
    if snap_to_edges:
        at = b.op("Min", b.op("Max", at, 0), b.cast(last, np.float32))
    floor = b.op("Floor", at)
    first, fraction = b.cast(floor, np.int64), b.op("Sub", at, floor)
    return [
        _Tap(
            b.smaller(b.larger(pixel, 0), last),
            b.cast(b.op("Round", b.op("Mul", share, _WEIGHT_UNIT)), np.int32),
        )
        for pixel, share in ((first, b.op("Sub", 1, fraction)), (b.op("Add", first, 1), fraction))
    ]
