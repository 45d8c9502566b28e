"""Pow on integers or on two types. Parsers take integer exponents from 10.8, bases from 10.12."""

from __future__ import annotations

import numpy as np

from trtsurgeon.graph import Builder, Node, Value
from trtsurgeon.lowering.job import Job

_EXPONENT_BITS = 6  # any higher power overflows int64, unless the base is -1, 0 or 1


def respell_powers(job: Job) -> None:
    for node in job.model.graph.walk():
        if not node.is_op("Pow"):
            continue
        b, (base, exponent) = Builder.replacing(node), node.inputs
        if base.dtype is None or exponent.dtype is None:
            continue
        if base.is_float:
            if exponent.dtype != base.dtype:
                _power_of_floats(b, node)
        elif exponent.scalar in range(1 << _EXPONENT_BITS) and not exponent.rank:
            b.replace(node.output, _constant_power(b, base, int(exponent.scalar)))
        elif not exponent.is_float or _is_whole(exponent):
            b.replace(node.output, _integer_power(b, base, b.cast(exponent, base.dtype)))
        else:  # a GPU's 4 ** 0.5 may be just under 2, which the cast to an integer makes 1
            job.refuse(
                node.label,
                "TensorRT cannot raise integers to a float power exactly.",
                "Cast the base to float before the power, and export the model again.",
            )


def _is_whole(value: Value) -> bool:
    return value.constant is not None and bool((value.constant % 1 == 0).all())


def _power_of_floats(b: Builder, node: Node) -> None:
    """A half base goes by way of FP32, since half would round the exponent."""
    base, exponent = node.inputs
    if base.dtype != np.float16:
        node.inputs[1] = b.cast(exponent, base.dtype)
    else:
        power = b.op("Pow", b.cast(base, np.float32), b.cast(exponent, np.float32))
        b.replace(node.output, b.cast(power, np.float16))


def _constant_power(b: Builder, base: Value, exponent: int) -> Value:
    if exponent < 2:
        return b.op("Identity", base) if exponent else b.op("Add", b.op("Mul", base, 0), 1)
    root = _constant_power(b, base, exponent // 2)
    square = b.op("Mul", root, root)
    return b.op("Mul", square, base) if exponent % 2 else square


def _integer_power(b: Builder, base: Value, exponent: Value) -> Value:
    """By repeated squaring, which is exact where a float has too few digits."""
    rest = b.op("Abs", exponent)
    is_odd = b.op("Sub", rest, b.op("Mul", b.op("Div", rest, 2), 2))
    rest = b.smaller(rest, b.op("Add", is_odd, (1 << _EXPONENT_BITS) - 2))
    is_fraction = b.all_of(b.op("Less", exponent, 0), b.op("Greater", b.op("Abs", base), 1))
    power, factor = b.cast(b.op("Not", is_fraction), base.dtype), base
    for _ in range(_EXPONENT_BITS):
        halved = b.op("Div", rest, 2)
        has_bit = b.op("Greater", rest, b.op("Mul", halved, 2))
        power = b.op("Where", has_bit, b.op("Mul", power, factor), power)
        rest, factor = halved, b.op("Mul", factor, factor)
    return power
