"""LeakyRelu, in each of its spellings.

LeakyRelu(x)                    PRelu(x, one slope)
Max(x, a * x) for a <= 1        Min(x, a * x) for a >= 1
Where(x > 0, x, a * x)          with any of the four comparisons, either way round
Relu(x) - a * Relu(-x)          Relu(x) + a * Min(x, 0)
"""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import dataclass

from trtsurgeon import ops
from trtsurgeon.graph import Builder, Node, Value
from trtsurgeon.graph.matching import (
    either_way,
    is_read_only_by,
    origin,
    produced_by,
    uniform,
    with_number,
)
from trtsurgeon.rules.base import Policy, Refusal, Rule, require_floats, require_no_int8

# TensorRT runs an activation inside the kernel of these.
_FUSING_OPS = (
    *("Conv", "ConvTranspose", "Gemm", "MatMul", "BatchNormalization"),
    *("Add", "Sub", "Mul", "Div"),
)


@dataclass
class LeakyRelu(Rule):
    kind = "leakyrelu"
    anchors = ("LeakyRelu", "PRelu", "Max", "Min", "Where", "Sub", "Add")

    source: Value
    alpha: float
    nodes: list[Node]  # the last one gives the result

    @classmethod
    def match(cls, node: Node, policy: Policy) -> LeakyRelu | None:
        found = _SPELLINGS[node.op](node)
        if found is None or not found.source.is_float:
            return None
        require_floats(found.source)
        require_no_int8(node)
        if not math.isfinite(found.alpha):
            raise Refusal("its slope is not finite")
        for inner in found.nodes[:-1]:
            if not is_read_only_by(inner.output, *found.nodes):
                raise Refusal("a part of it is used elsewhere", inner)
        layer = produced_by(found.source, *_FUSING_OPS)
        if layer and is_read_only_by(layer.output, *found.nodes) and not policy.everything:
            raise Refusal(
                f"TensorRT fuses it into the {layer.op} before it, which is faster than a plugin; "
                "--all replaces it anyway"
            )
        return found

    @classmethod
    def replaceable(cls, node: Node | None, policy: Policy) -> LeakyRelu | None:
        """The match that ends at `node`, for a rule that wants to absorb it."""
        if node is None or not node.is_op(*cls.anchors) or cls.kind not in policy.kinds:
            return None
        try:
            return cls.match(node, policy)
        except Refusal:
            return None

    def rewrite(self, b: Builder) -> str:
        b.replace(self.nodes[-1].output, *ops.LeakyRelu(self.alpha).add(b, self.source))
        return ops.LeakyRelu.op_type


def _plain(node: Node) -> LeakyRelu:
    return LeakyRelu(node.inputs[0], node.attrs.get("alpha", 0.01), [node])


def _one_slope(node: Node) -> LeakyRelu | None:
    alpha = uniform(node.inputs[1], node.inputs[0])
    return None if alpha is None else LeakyRelu(node.inputs[0], alpha, [node])


def _scaled(value: Value, source: Value) -> tuple[float, Node] | None:
    product = with_number(value, "Mul")
    multiply = produced_by(value, "Mul")
    return (product[1], multiply) if multiply and product and product[0] is source else None


def _extreme(node: Node) -> LeakyRelu | None:
    for x, other in either_way(node):
        scaled = _scaled(other, x)
        if scaled and (scaled[0] <= 1 if node.is_op("Max") else scaled[0] >= 1):
            return LeakyRelu(x, scaled[0], [scaled[1], node])
    return None


def _selection(node: Node) -> LeakyRelu | None:
    condition, positive, negative = map(origin, node.inputs)
    nodes = [node]
    if negation := condition.made_by("Not"):
        nodes.insert(0, negation)
        condition, positive, negative = origin(negation.inputs[0]), negative, positive
    test = condition.made_by("Greater", "GreaterOrEqual", "Less", "LessOrEqual")
    for flipped, (x, zero) in enumerate(either_way(test)):
        assert test is not None
        if uniform(zero, x) == 0:
            if test.op.startswith("Less") != bool(flipped):
                positive, negative = negative, positive
            scaled = _scaled(negative, x)
            return (
                LeakyRelu(x, scaled[0], [test, scaled[1], *nodes])
                if scaled and positive is x
                else None
            )
    return None


def _two_halves(node: Node) -> LeakyRelu | None:
    pairs = list(either_way(node))
    for upper, lower in pairs if node.is_op("Add") else pairs[:1]:
        relu, multiply, product = (
            upper.made_by("Relu"),
            lower.made_by("Mul"),
            with_number(lower, "Mul"),
        )
        if relu and multiply and product:
            x = origin(relu.inputs[0])
            factor = product[1] if node.is_op("Add") else -product[1]
            if half := _negative_half(product[0], x):
                return LeakyRelu(x, factor * half[0], [relu, *half[1], multiply, node])
    return None


def _negative_half(value: Value, x: Value) -> tuple[int, list[Node]] | None:
    """The sign and the nodes, if the value is plus or minus Min(x, 0)."""
    if (minimum := value.made_by("Min")) and with_number(value, "Min") == (x, 0):
        return 1, [minimum]
    relu = value.made_by("Relu")
    flip = relu and produced_by(relu.inputs[0], "Neg", "Mul")
    if relu is None or flip is None:
        return None
    negates = (
        origin(flip.inputs[0]) is x
        if flip.is_op("Neg")
        else with_number(flip.output, "Mul") == (x, -1)
    )
    return (-1, [flip, relu]) if negates else None


_SPELLINGS: dict[str, Callable[[Node], LeakyRelu | None]] = {
    "LeakyRelu": _plain,
    "PRelu": _one_slope,
    "Max": _extreme,
    "Min": _extreme,
    "Where": _selection,
    "Sub": _two_halves,
    "Add": _two_halves,
}
