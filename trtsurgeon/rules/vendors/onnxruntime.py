"""The fused nodes that onnxruntime's optimizer saves, as the standard nodes that they came from."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial

from trtsurgeon.graph import Builder, Node, Value
from trtsurgeon.rules.base import Refusal
from trtsurgeon.rules.vendors.reading import Plan, Reader, flag, float_inputs, number, numbers

_ANY_RANK = tuple(range(9))
_BLOCKED = "com.microsoft.nchwc"
_LAYER_NORM_OPSET = 17
# The attributes of each activation that can be fused, in the order of `activation_params`.
_ACTIVATIONS = {
    **dict.fromkeys(["Relu", "Sigmoid", "Tanh", "Softplus", "Softsign"], ()),
    **dict.fromkeys(["LeakyRelu", "Elu", "ThresholdedRelu"], ("alpha",)),
    "HardSigmoid": ("alpha", "beta"),
    "Selu": ("alpha", "gamma"),
    "Clip": ("min", "max"),
    "HardSwish": (),
}


def _own_attributes(node: Node) -> dict[str, object]:
    return {name: value for name, value in node.attrs.items() if not name.startswith("activation")}


def _activation(node: Node) -> Callable[[Builder, Value], Value]:
    op = node.attrs.get("activation")
    if op is None:
        return lambda _, x: x
    if not isinstance(op, str) or op not in _ACTIVATIONS:
        raise Refusal(f"its activation must be one of {', '.join(_ACTIVATIONS)}")
    if op == "HardSwish":  # which ONNX has from opset 14 on
        return lambda b, x: b.op("Mul", x, b.op("HardSigmoid", x, alpha=1 / 6, beta=0.5))
    names = _ACTIVATIONS[op]
    if node.op == "FusedGemm":
        given = (name for name in names if f"activation_{name}" in node.attrs)
        attrs = {name: number(node, f"activation_{name}", -math.inf, math.inf) for name in given}
    else:
        values = numbers(node, "activation_params", len(names), -math.inf, math.inf, ())
        attrs = dict(zip(names, map(float, values), strict=True))
    if op == "Clip":
        return lambda b, x: b.op(op, x, attrs.get("min"), attrs.get("max"))
    return lambda b, x: b.op(op, x, **attrs)


def _fused_conv(node: Node) -> Plan:
    maps = (3, 4, 5)
    float_inputs(node, maps, maps, 1, maps, optional=2)
    activate, residual = _activation(node), node.input(3)

    def emit(b: Builder) -> Sequence[Value]:
        x = b.op("Conv", *filter(None, node.inputs[:3]), **_own_attributes(node))
        return [activate(b, b.op("Add", x, residual) if residual else x)]

    return Plan("Conv", emit)


def _fused_gemm(node: Node) -> Plan:
    operands, activate = float_inputs(node, 2, 2, (0, 1, 2), optional=1), _activation(node)
    return Plan("Gemm", lambda b: [activate(b, b.op("Gemm", *operands, **_own_attributes(node)))])


def _fused_mat_mul(node: Node) -> Plan:
    operands, scale = (
        float_inputs(node, _ANY_RANK, _ANY_RANK),
        number(node, "alpha", -1e30, 1e30, 1),
    )
    orders = []
    for value, side in zip(operands, "AB", strict=True):
        order = list(range(value.rank or 0))
        if flag(node, f"transBatch{side}", 0):  # its rows come before its batch axes
            order = [*order[1:-1], *order[:1], *order[1:][-1:]]
        orders.append([*order[:-2], *order[:-3:-1]] if flag(node, f"trans{side}", 0) else order)

    def emit(b: Builder) -> Sequence[Value]:
        turned = (b.transpose(x, *order) for x, order in zip(operands, orders, strict=True))
        product = b.op("MatMul", *turned)
        return [product if scale == 1 else b.op("Mul", product, scale)]

    return Plan("MatMul", emit)


def _quick_gelu(node: Node) -> Plan:
    """With an alpha of 1 it is SiLU."""
    (x,), alpha = float_inputs(node, _ANY_RANK), number(node, "alpha", -1e30, 1e30, 1.702)
    return Plan(
        "Sigmoid",
        lambda b: [b.op("Mul", x, b.op("Sigmoid", x if alpha == 1 else b.op("Mul", x, alpha)))],
    )


def _gelu(node: Node, is_fast: bool = False) -> Plan:
    x, *bias = float_inputs(node, _ANY_RANK, 1, optional=1)

    def emit(b: Builder) -> Sequence[Value]:
        y = b.op("Add", x, *bias) if bias else x
        if is_fast:
            cubic = b.op("Add", y, b.op("Mul", b.op("Mul", b.op("Mul", y, y), y), 0.044715))
            step = b.op("Tanh", b.op("Mul", cubic, math.sqrt(2 / math.pi)))
        else:
            step = b.op("Erf", b.op("Div", y, math.sqrt(2)))
        return [b.op("Mul", b.op("Mul", y, b.op("Add", step, 1)), 0.5)]

    return Plan("Tanh" if is_fast else "Erf", emit)


def _skip_layer_norm(node: Node) -> Plan:
    x, skip, scale, *_ = float_inputs(node, (2, 3), (2, 3), 1, 1, 1, optional=2)
    shift, bias, epsilon = node.input(3), node.input(4), number(node, "epsilon", 0, 1e30, 1e-12)
    if any(value.outputs for value in node.outputs[1:3]):
        raise Refusal("its mean and deviation, which are for training, are in use")

    def emit(b: Builder) -> Sequence[Value]:
        total = b.op("Add", b.op("Add", x, bias) if bias else x, skip)
        normed = b.op("LayerNormalization", total, *filter(None, (scale, shift)), epsilon=epsilon)
        return [normed, total, total, total]

    return Plan("LayerNormalization", emit)


def _unless_blocked(read: Callable[[Node], Plan], node: Node) -> Plan:
    """No shape is known behind a node in a blocked layout, so all give that reason."""
    if any(other.domain == _BLOCKED for other in node.graph.nodes):
        raise Refusal(
            "onnxruntime laid the model's weights out for one CPU. Start from the model that it "
            "was given, or save that with ORT_ENABLE_EXTENDED"
        )
    return read(node)


_FUSED = {
    "FusedConv": Reader(_fused_conv),
    "FusedGemm": Reader(_fused_gemm),
    "FusedMatMul": Reader(_fused_mat_mul),
    "TransposeMatMul": Reader(_fused_mat_mul),
    "QuickGelu": Reader(_quick_gelu),
    "Gelu": Reader(_gelu),
    "BiasGelu": Reader(_gelu),
    "FastGelu": Reader(partial(_gelu, is_fast=True)),
    "SkipLayerNormalization": Reader(_skip_layer_norm, outputs=4, opset=_LAYER_NORM_OPSET),
    "nchwc.Conv": Reader(_fused_conv),
}
READERS = {
    f"com.microsoft.{op}": replace(reader, read=partial(_unless_blocked, reader.read))
    for op, reader in _FUSED.items()
}
