"""Factors below 1 behind the last layers. An exporter may have folded the size into them.

An anchor of 10 pixels becomes 0.0156 in a normalized head, and no longer shows the 640.
"""

from __future__ import annotations

from collections.abc import Collection, Iterable, Iterator
from dataclasses import dataclass

import numpy as np

from trtsurgeon.graph import Array, Node, Value
from trtsurgeon.graph.neighbours import reach
from trtsurgeon.reshaping.axes import Factor
from trtsurgeon.reshaping.walk import LAYERS, Walk

# What goes into these has no unit.
_CURVES = ("Exp", "HardSigmoid", "Sigmoid", "Softmax", "Softplus", "Tanh")
_LEAST_LEARNED = 0.25  # such a scale starts at 1, and stays near it
_ROUNDING = 5e-4  # FP16's


@dataclass(frozen=True)
class Fraction:
    node: Node
    constant: Value
    factors: Array  # what each of its entries multiplies by

    @property
    def shrinks(self) -> Array:
        """For each entry. A half takes a side to a centre or a corner."""
        return np.asarray((self.factors > 0) & (self.factors < 1) & (self.factors != 0.5))

    def divides_by(self, sides: Iterable[Factor]) -> Array:
        """For each entry, whether it is one over the old length of any of these."""
        products = self.factors[..., None] * [side.old for side in sides]
        return np.asarray(np.isclose(products, 1, _ROUNDING).any(-1))

    def shows_size(self, walk: Walk) -> Array:
        """For each entry, whether it surely gives a share: a table of priors does."""
        sides = [side for side in walk.levels.values() if side.old > 1]
        return self.shrinks if self.factors.squeeze().ndim > 1 else self.divides_by(sides)


def fractions(walk: Walk, values: Iterable[Value], stops: Collection[Value] = ()) -> list[Fraction]:
    """Those that scale these values, back to any of `stops`. In the graph's order."""

    def sources(value: Value) -> list[Value]:
        node = value.producer
        if node is None or value in stops or node.is_op(*_CURVES) or _is_layer(walk, value):
            return []
        return [each for each in node.inputs if each in walk.meanings and each.is_float]

    starts = list(values)
    nodes = {value.producer for value in {*starts, *reach(starts, sources)} if value not in stops}
    return [
        fraction
        for node in walk.model.graph.nodes
        if node in nodes
        for fraction in _of_node(walk, node)
        if fraction.shrinks.any() and not _is_learned(walk, fraction)
    ]


def _is_layer(walk: Walk, value: Value) -> bool:
    """One that reads coordinates only turns boxes into another form."""
    return (
        value in walk.meanings and bool(value.made_by(*LAYERS)) and not walk.meanings[value].follows
    )


def _of_node(walk: Walk, node: Node) -> Iterator[Fraction]:
    is_exponent = node.is_op("Exp")  # the anchors' logarithms may be added before it
    scaling = node.inputs[0].made_by("Add") if is_exponent else node
    if scaling is None or not (is_exponent or node.is_op("Mul", "Div")):
        return
    for value in scaling.inputs[node.is_op("Div") :]:
        if value.is_float and (content := walk.content(value)) is not None:
            with np.errstate(all="ignore"):
                numbers = content.astype(np.float64)
                factors = np.exp(numbers) if is_exponent else np.abs(numbers)
                factors = np.asarray(1 / factors if node.is_op("Div") else factors)
            yield Fraction(scaling, value, factors)


def _is_learned(walk: Walk, fraction: Fraction) -> bool:
    """As FCOS's scale of each level. A stride over the size would come to whole pixels."""
    pixels = fraction.factors[..., None] * [side.old for side in walk.sides.values()]
    is_whole = np.isclose(pixels, pixels.round(), 0, 1e-3).any(-1).all()
    is_on_layer = any(_is_layer(walk, value) for value in fraction.node.inputs)
    return is_on_layer and not is_whole and bool(fraction.factors.min() > _LEAST_LEARNED)
