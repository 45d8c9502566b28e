"""What else the reference could have given, had it rounded differently.

A score next to a threshold, two near-equal scores or an IoU next to its limit can fall either way.
To find those cases in any graph, the reference is run again with noise of the size of a rounding
error after each op that runtimes round differently. What never changes there is no such case.
"""

from __future__ import annotations

import itertools
from collections.abc import Callable, Generator, Iterator, Mapping

import numpy as np

from trtsurgeon.graph import Array, Builder, Model, Node, Value
from trtsurgeon.graph.matching import unwrapped
from trtsurgeon.lowering.precision import is_dense
from trtsurgeon.progress import log
from trtsurgeon.verify.cpu import Tensors, cpu_runner

_UNIT = {"fp32": 2.0**-22, "fp16": 2.0**-11}
_INEXACT = ("Exp", "Log", "Sigmoid", "Softmax", "Tanh", "Pow", "Resize", "RoiAlign")
_MULTIPLES = (1.0, 2.0, 4.0, 8.0)  # sums in low precision lose a few units
_RUNS = 64


def rounded_differently(
    load: Callable[[], Model], feed: Mapping[str, Array], precision: str
) -> Generator[Tensors, None, None]:
    """Seeded runs of a fresh copy of the model. There are none if all its arithmetic is exact."""
    model = load()
    graph = model.graph
    strength = Value(model.new_name("noise"))
    strength.dtype, strength.shape = np.dtype(np.float32), ()
    graph.inputs.append(strength)
    varying = set(graph.fed_inputs)
    noisy: list[tuple[Value, float, bool]] = []
    for node in graph.walk():
        if not node.is_op("Shape") and not varying.isdisjoint(node.reads()):
            varying.update(node.outputs)
            noisy.extend(_noisy_values(node, precision))
    for seed, (value, unit, is_sum) in enumerate(noisy, 1):
        _add_noise(value, strength, unit, is_sum, seed)
    if not strength.consumers:
        return
    with cpu_runner(model, "the reference with noise") as run:
        for index, multiple in zip(range(_RUNS), itertools.cycle(_MULTIPLES)):
            log.info(
                "Checking whether rounding explains the difference (%d of %d)", index + 1, _RUNS
            )
            yield run({**feed, strength.name: np.array(multiple, np.float32)})


def _noisy_values(node: Node, precision: str) -> Iterator[tuple[Value, float, bool]]:
    if is_dense(node) or node.is_op("RoiAlign"):
        yield node.output, _UNIT[precision], True
    elif node.is_op(*_INEXACT):
        yield node.output, _UNIT["fp32"], False
    elif node.is_op("NonMaxSuppression") and (boxes := unwrapped(node.inputs[0])).made_by(
        "Add", "Sub", "Mul", "Div"
    ):
        yield boxes, _UNIT["fp32"] / 4, False


def _add_noise(value: Value, strength: Value, unit: float, is_sum: bool, seed: int) -> None:
    if value.dtype != np.float32 or value.producer is None:
        return
    b = Builder(value.producer.graph, "noise")
    readers = value.consumers
    size = b.op("Abs", value)
    if is_sum:  # its error follows its terms, also where they cancel
        size = b.op("Add", size, b.op("ReduceMean", size, keepdims=0))
    noise = b.op("RandomUniformLike", value, low=-unit, high=unit, seed=float(seed))
    b.replace(value, b.op("Add", value, b.op("Mul", b.op("Mul", noise, strength), size)), readers)
