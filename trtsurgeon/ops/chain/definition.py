"""A plan in standard ONNX. Each step works in FP32, and its result is rounded to half."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import astuple

import numpy as np

from trtsurgeon.graph import Builder, Value
from trtsurgeon.ops.chain import steps
from trtsurgeon.ops.chain.steps import Activation, Function, Interpolation, Reduction, View
from trtsurgeon.ops.chain.weights import as_numbers, stored, unpack_filters, unpack_rows
from trtsurgeon.ops.letterbox import LetterboxFromBytes
from trtsurgeon.ops.pyramid_nms import pixel_rows


def define(b: Builder, plan: steps.Plan, inputs: Sequence[Value]) -> list[Value]:
    definition = _Definition(b, inputs)
    for step in plan.steps:
        definition.add(step)
    return [value for _, value in sorted(definition.outputs.items())]


class _Definition:
    def __init__(self, b: Builder, inputs: Sequence[Value]) -> None:
        self.b = b
        self.inputs, self.weights = inputs, as_numbers(b, inputs[-1])
        self.written: dict[View, Value] = {}
        self.outputs: dict[int, Value] = {}

    def add(self, step: steps.Step) -> None:
        b = self.b
        if isinstance(step, steps.Store):
            dtype = np.float32 if step.form == steps.Form.PLANAR_FLOAT else np.float16
            self.outputs[step.output] = b.cast(self.read(step.source.part(0, step.channels)), dtype)
        elif isinstance(step, steps.StoreTokens):
            maps = self.read(step.source.part(0, step.channels))
            tokens = b.reshape(pixel_rows(b, maps), 0, 0, *step.token_shape)
            self.outputs[step.output] = b.cast(tokens, np.float16)
        else:
            self.written[step.target] = b.cast(self.compute(step), np.float16)

    def read(self, view: View) -> Value:
        b, parts = self.b, []
        for part in sorted(filter(view.overlaps, self.written)):
            start, end = max(view.start - part.start, 0), min(view.end, part.end) - part.start
            whole = self.written[part]
            parts.append(whole if end - start == part.channels else b.slice(whole, 1, start, end))
        return _repeat(b, b.cast(b.concat(parts, 1), np.float32), (view.upsampling,) * 2)

    def compute(self, step: steps.Step) -> Value:
        b = self.b
        match step:
            case steps.Load():
                return _enter(b, self.inputs[step.input], step.channels, step)
            case steps.LoadTokens():
                tokens = b.reshape(b.cast(self.inputs[step.input], np.float32), 0, 0, step.channels)
                return _pad(b, _as_maps(b, tokens, 1), step.target.channels - step.channels)
            case steps.LoadFrames():
                letterbox = LetterboxFromBytes(*astuple(step.letterbox))
                image, self.outputs[step.output] = letterbox.define(b, [self.inputs[step.input]])
                return _enter(b, image, 3, step)
            case steps.Conv():
                x = b.concat([self.read(source) for source in step.sources], 1)
                filters = unpack_filters(b, self.weights, step)
                y = b.op("Conv", x, *filters, group=step.groups, **_attributes(step.window))
                return self.finish(_spread(b, y, step), step)
            case steps.Depthwise():
                x, channels = self.read(step.source), step.source.channels
                filters = unpack_rows(b, self.weights, step.weights, channels, step.window.kernel)
                y = b.op("Conv", x, *filters, group=channels, **_attributes(step.window))
                return self.finish(y, step)
            case steps.Elementwise():
                return _activate(b, self.combine(step), step.activation)
            case steps.Pool():
                return _activate(b, _pool(b, self.read(step.source), step), step.activation)
            case steps.GlobalPool():
                op = "GlobalMaxPool" if step.reduction == Reduction.MAX else "GlobalAveragePool"
                return b.op(op, self.read(step.source))
            case steps.Spp():
                x = self.read(step.source)
                windows = [{"kernel_shape": [k] * 2, "pads": [k // 2] * 4} for k in step.kernels]
                return b.concat([b.op("MaxPool", x, **window) for window in windows], 1)
            case steps.Resize():
                return _resize(b, self.read(step.source), step)
            case steps.Attention():
                return _attend(b, step, *map(self.read, steps.reads(step)))
            case steps.Norm():
                x = _normalize(b, self.read(step.source.part(0, step.channels)), step)
                return _activate(b, self.scale(x, step.weights, step.target), step.activation)
            case steps.Table():
                return self.apply_table(step)
            case steps.Join():
                parts = [pixel_rows(b, self.read(view)) for view in step.sources]
                return _as_maps(b, b.concat(parts, 1), step.width)
        raise TypeError(step)

    def finish(self, y: Value, step: steps.Conv | steps.Depthwise) -> Value:
        y = _activate(self.b, y, step.activation)
        if step.residual:
            y = self.b.op("Add", y, self.read(step.residual))
        return _activate(self.b, y, step.last)

    def combine(self, step: steps.Elementwise) -> Value:
        b, y = self.b, self.read(step.source)
        if step.other:
            y = b.op(step.operation.name.title(), y, self.read(step.other))
        return y if step.weights is None else self.scale(y, step.weights, step.target)

    def scale(self, x: Value, start: int, target: View) -> Value:
        rows = unpack_rows(self.b, self.weights, start, target.channels, (1, 1))
        scale, shift = (self.b.reshape(row, -1, 1, 1) for row in rows)
        return self.b.op("Add", self.b.op("Mul", x, scale), shift)

    def apply_table(self, step: steps.Table) -> Value:
        b, x = self.b, self.read(step.source)
        packs = step.target.channels // steps.PACK
        shape = step.pixels, 1 if step.is_column else packs, steps.PACK
        rows = b.op("Expand", stored(b, self.weights, step.weights, *shape), [1, packs, 1])
        planes = b.transpose(b.reshape(rows, step.pixels, -1), 1, 0)
        table = b.reshape(planes, -1, b.length(x, 2), b.length(x, 3))
        return b.op(step.operation.name.title(), x, table)


def _attributes(window: steps.Window) -> dict[str, Sequence[int]]:
    return dict(zip(("kernel_shape", "strides", "dilations", "pads"), window, strict=True))


def _pad(b: Builder, x: Value, channels: int = 0, pads: steps.Pads = steps.NO_PADS) -> Value:
    return b.pad(x, [0, 0, *pads[:2], 0, channels, *pads[2:]]) if channels or any(pads) else x


def _enter(b: Builder, x: Value, channels: int, step: steps.Load | steps.LoadFrames) -> Value:
    x = b.cast(x, np.float32)
    if not step.blocks:
        return _pad(b, x, step.target.channels - channels)
    x = _pad(b, x, steps.BLOCK_CHANNELS - channels, step.pads)
    for axis in (2, 3):
        x = b.slice(x, axis, 0, b.op("Mul", b.op("Div", b.length(x, axis), 2), 2))
    return b.op("SpaceToDepth", x, blocksize=2)


def _as_maps(b: Builder, tokens: Value, width: int) -> Value:
    height = b.op("Div", b.length(tokens, 1), width)
    return b.reshape(b.transpose(tokens, 0, 2, 1), 0, 0, height, width)


def _normalize(b: Builder, x: Value, step: steps.Norm) -> Value:
    if step.centres:
        x = b.op("Sub", x, b.reduce("ReduceMean", x, 1, keep=True))
    variance = b.reduce("ReduceMean", b.op("Mul", x, x), 1, keep=True)
    normal = b.op("Div", x, b.op("Sqrt", b.op("Add", variance, step.epsilon)))
    return _pad(b, normal, step.target.channels - step.channels)


def _spread(b: Builder, y: Value, step: steps.Conv) -> Value:
    if step.upscale != (1, 1):
        batch, *size = (b.length(y, axis) for axis in (0, 2, 3))
        y = b.reshape(y, batch, *step.upscale, step.target.channels, *size)
        larger = (b.op("Mul", *pair) for pair in zip(size, step.upscale, strict=True))
        y = b.reshape(b.transpose(y, 0, 3, 4, 1, 5, 2), batch, step.target.channels, *larger)
    for axis in (0, 1):
        before, after = step.crop[axis::2]
        if before or after:
            y = b.slice(y, 2 + axis, before, b.op("Sub", b.length(y, 2 + axis), after))
    return y


def _repeat(b: Builder, x: Value, factors: Sequence[int]) -> Value:
    for axis, factor in enumerate(factors, 2):
        if factor > 1:
            positions = b.positions(b.op("Mul", b.length(x, axis), factor))
            x = b.take(x, axis, b.op("Div", positions, factor))
    return x


def _resize(b: Builder, x: Value, step: steps.Resize) -> Value:
    if step.interpolation == Interpolation.NEAREST:
        return _repeat(b, x, step.factors)
    scales, mode = np.array([1, 1, *step.factors], np.float32), step.interpolation.name.lower()
    unused = None if b.opset >= 13 else np.zeros(0, np.float32)
    return b.op("Resize", x, unused, scales, mode="linear", coordinate_transformation_mode=mode)


def _pool(b: Builder, x: Value, step: steps.Pool) -> Value:
    window = step.window
    if step.pads_are_zeros:
        x, window = _pad(b, x, pads=window.pads), window._replace(pads=steps.NO_PADS)
    op = "MaxPool" if step.reduction == Reduction.MAX else "AveragePool"
    return b.op(op, x, kernel_shape=window.kernel, strides=window.strides, pads=window.pads)


def _attend(b: Builder, step: steps.Attention, q: Value, k: Value, v: Value) -> Value:
    def by_head(x: Value, view: View) -> Value:
        return b.reshape(x, 0, step.heads, view.channels // step.heads, -1)

    queries = b.transpose(by_head(q, step.queries), 0, 1, 3, 2)
    logits = b.op("Mul", b.op("MatMul", queries, by_head(k, step.keys)), step.scale)
    shares = b.transpose(b.op("Softmax", logits, axis=3), 0, 1, 3, 2)
    mixed = b.op("MatMul", by_head(v, step.values), shares)
    return b.reshape(mixed, 0, step.target.channels, b.length(q, 2), b.length(q, 3))


def _activate(b: Builder, x: Value, activation: Activation) -> Value:
    function, alpha, beta = activation

    def gated(gate: Value) -> Value:
        return b.op("Mul", x, gate)

    def gated_by_sign(sign: Value) -> Value:
        return gated(b.op("Mul", b.op("Add", sign, 1.0), 0.5))

    match function:
        case Function.IDENTITY:
            return x
        case Function.CLIP:
            return b.op("Min", b.op("Max", x, alpha), beta)
        case Function.LEAKY_RELU:
            return b.op("LeakyRelu", x, alpha=alpha)
        case Function.SILU:
            return gated(b.op("Sigmoid", x))
        case Function.SIGMOID:
            return b.op("Sigmoid", x)
        case Function.HARD_SIGMOID:
            return b.op("HardSigmoid", x, alpha=alpha, beta=beta)
        case Function.HARD_SWISH:
            return gated(b.op("HardSigmoid", x, alpha=alpha, beta=beta))
        case Function.MISH:
            return gated(b.op("Tanh", b.op("Softplus", x)))
        case Function.GELU:
            return gated_by_sign(b.op("Erf", b.op("Mul", x, math.sqrt(0.5))))
        case Function.GELU_TANH:
            cubic = gated(b.op("Add", b.op("Mul", gated(x), 0.044715), 1.0))
            return gated_by_sign(b.op("Tanh", b.op("Mul", cubic, math.sqrt(2 / math.pi))))
        case Function.TANH:
            return b.op("Tanh", x)
