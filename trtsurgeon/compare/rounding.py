"""Running the reference with noise of the size of rounding errors.

That shows what no measurement at the outputs can: how often a proposal flips in an earlier stage,
and which rows the network amplifies errors in.
"""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np

from trtsurgeon.compare.tolerance import DEFAULTS
from trtsurgeon.graph import Builder, Model, Node, Value
from trtsurgeon.lowering.precision.half_region import is_dense

_INEXACT = ("Exp", "Log", "Sigmoid", "Softmax", "Tanh", "Pow", "Resize", "RoiAlign")
_ARITHMETIC = ("Add", "Sub", "Mul", "Div")
_UNITS = 8  # at full strength. TensorRT 8 sums in half, and loses about four


def is_exact(model: Model) -> bool:
    """Whether every runtime gives the same scores and boxes."""
    return not any(any(_noisy_values(node, "fp32")) for node in model.graph.walk())


def add_noise(model: Model, precision: str) -> Value | None:
    """Returns the new input that scales the noise, or None if all its arithmetic is exact."""
    graph = model.graph
    graph.tidy()
    varying = set(graph.fed_inputs)
    strength = graph.add_input("noise", np.float32)
    noisy: list[tuple[Value, float, bool]] = []
    for node in graph.walk():
        if not node.is_op("Shape") and not varying.isdisjoint(node.reads()):
            varying.update(node.outputs)
            noisy.extend(_noisy_values(node, precision))
    for seed, (value, unit, is_sum) in enumerate(noisy, 1):
        _add_to(value, strength, _UNITS * unit, is_sum, seed)
    return strength if strength.consumers else None


def _noisy_values(node: Node, precision: str) -> Iterator[tuple[Value, float, bool]]:
    if not node.outputs or not node.output.is_float:
        return
    is_half = node.output.dtype == np.float16
    if is_dense(node) or node.is_op("RoiAlign"):
        yield node.output, DEFAULTS[precision].unit, True
    elif is_half and node.is_op(*_INEXACT, *_ARITHMETIC):  # rounded once, and not summed
        yield node.output, DEFAULTS["fp16"].unit / 4, False
    elif node.is_op(*_INEXACT):
        yield node.output, DEFAULTS["fp32"].unit, False


def _add_to(value: Value, strength: Value, unit: float, is_sum: bool, seed: int) -> None:
    assert value.producer is not None
    b = Builder(value.producer.graph, "noise")
    readers = value.consumers
    exact = b.op("Cast", value, to=1) if value.dtype != np.float32 else value
    size = b.op("Abs", exact)
    if is_sum:  # its error follows its terms, also where they cancel
        size = b.op("Add", size, b.op("ReduceMean", size, keepdims=0))
    noise = b.op("RandomUniformLike", exact, low=-unit, high=unit, seed=float(seed))
    noisy = b.op("Add", exact, b.op("Mul", b.op("Mul", noise, strength), size))
    b.replace(value, b.cast(noisy, value.dtype), readers)
