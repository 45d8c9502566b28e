"""What else the reference could have given, had its layers rounded differently.

It runs four more times, or more in a search, with noise of the size of rounding errors after each
op that runtimes round differently. That shows what no measurement at the outputs can: a proposal
that flips in an earlier stage, or a row that the network amplifies errors in.
"""

from __future__ import annotations

from collections.abc import Generator, Iterator, Mapping, Set

import numpy as np

from trtsurgeon.compare.close_calls import scalar_input
from trtsurgeon.compare.tolerance import DEFAULTS
from trtsurgeon.graph import Array, Builder, Model, Node, Tensors, Value
from trtsurgeon.lowering.half_region import is_dense
from trtsurgeon.ops.cpu import cpu_runner
from trtsurgeon.progress import log

_INEXACT = ("Exp", "Log", "Sigmoid", "Softmax", "Tanh", "Pow", "Resize", "RoiAlign")
_ARITHMETIC = ("Add", "Sub", "Mul", "Div")
_MULTIPLES = (4.0, 8.0)  # TensorRT 8 sums in half, and loses about four units
_SEARCH = (2.0, 4.0) * 32  # for rare_flips.py


def is_exact(model: Model) -> bool:
    """Whether every runtime gives the same scores and boxes."""
    return not any(any(_noisy_values(node, "fp32")) for node in model.graph.walk())


def add_noise(model: Model, precision: str, unwanted: Set[str]) -> Value | None:
    """Returns the new input that scales the noise, or None if all its arithmetic is exact."""
    graph = model.graph
    for value in [value for value in graph.outputs if value.name in unwanted]:
        graph.outputs.pop(graph.outputs.index(value))
    graph.tidy()
    varying = set(graph.fed_inputs)
    strength = scalar_input(model, "noise")
    noisy: list[tuple[Value, float, bool]] = []
    for node in graph.walk():
        if not node.is_op("Shape") and not varying.isdisjoint(node.reads()):
            varying.update(node.outputs)
            noisy.extend(_noisy_values(node, precision))
    for seed, (value, unit, is_sum) in enumerate(noisy, 1):
        _add_to(value, strength, unit, is_sum, seed)
    return strength if strength.consumers else None


def rounded_differently(
    model: Model, strength: Value, feed: Mapping[str, Array], is_search: bool
) -> Generator[Tensors, None, None]:
    """Seeded runs of a model with noise."""
    # A new session draws the same noise. With the other sign, a close call falls the other way.
    for multiples in [_SEARCH] if is_search else np.outer((1, -1), _MULTIPLES):
        with cpu_runner(model, "the reference with noise") as run:
            for multiple in multiples:
                log.info("Checking whether rounding explains the difference")
                yield run({**feed, strength.name: np.array(multiple, np.float32)})


def _noisy_values(node: Node, precision: str) -> Iterator[tuple[Value, float, bool]]:
    if not node.outputs or not node.output.is_float:
        return
    is_half = node.output.dtype == np.float16
    if is_dense(node) or node.is_op("RoiAlign"):
        yield node.output, DEFAULTS[precision].unit, True
    elif is_half and node.is_op(*_INEXACT, *_ARITHMETIC):  # rounded once, and not summed
        yield node.output, DEFAULTS["fp16"].unit / _MULTIPLES[0], False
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
