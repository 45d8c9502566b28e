"""Telling which activation some nodes compute. They are run across half's range, not matched."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator, Mapping
from functools import cache, reduce

import numpy as np

from trtsurgeon import ops
from trtsurgeon.graph import Array, Node, Value
from trtsurgeon.lowering.chain.facts import Facts
from trtsurgeon.ops.base import HALF_MAX
from trtsurgeon.ops.chain.steps import Activation, Function

_MOST_NODES = 16  # GELU by its tanh takes 9, and casts may stand between them
_ROUNDING = 2.0**-11  # of a constant in a model that was exported in half
_NEAR_ZERO = 2.0**-8
_POSITIVE = np.arange(1, 0x7C00, 32, dtype=np.uint16).view(np.float16).astype(np.float64)
_GRID = np.concatenate([[-HALF_MAX, 0, -_NEAR_ZERO, _NEAR_ZERO, HALF_MAX], _POSITIVE, -_POSITIVE])

_erf = np.vectorize(math.erf, otypes=[np.float64])


def _sigmoid(x: Array) -> Array:
    return np.asarray(1 / (1 + np.exp(-x)))


def _mish(x: Array) -> Array:
    return np.asarray(x * np.tanh(np.logaddexp(0, x)))


def _gelu(x: Array, approximate: str = "none") -> Array:
    cubic = math.sqrt(2 / math.pi) * (x + 0.044715 * x**3)
    sign = np.tanh(cubic) if approximate == "tanh" else _erf(x * math.sqrt(0.5))
    return np.asarray(x * (1 + sign) / 2)


def _leaky_relu(x: Array, alpha: float = 0.01, **_: object) -> Array:
    return np.where(x < 0, alpha * x, x)


def _hard_sigmoid(x: Array, alpha: float = 0.2, beta: float = 0.5) -> Array:
    return np.asarray(np.clip(alpha * x + beta, 0, 1))


def _clip(x: Array, low: float | None = None, high: float | None = None, **bounds: float) -> Array:
    low = bounds.get("min", -math.inf) if low is None else low
    return np.minimum(np.maximum(x, low), bounds.get("max", math.inf) if high is None else high)


# Each takes a node's inputs and attributes.
_NODES: Mapping[str, Callable[..., Array]] = {
    **{"Add": np.add, "Sub": np.subtract, "Mul": np.multiply, "Div": np.divide, "Pow": np.power},
    **{"Neg": np.negative, "Exp": np.exp, "Log": np.log, "Tanh": np.tanh},
    **{"Sigmoid": _sigmoid, "Mish": _mish, "Gelu": _gelu, "Erf": _erf, "Clip": _clip},
    **{"HardSigmoid": _hard_sigmoid, "LeakyRelu": _leaky_relu, "PRelu": _leaky_relu},
    ops.LeakyRelu.kind(): _leaky_relu,
    "Cast": lambda x, **_: x,
    "Relu": lambda x: np.maximum(x, 0),
    "Softplus": lambda x: np.logaddexp(0, x),
    "HardSwish": lambda x: x * _hard_sigmoid(x, 1 / 6),
    "Sum": lambda *operands: reduce(np.add, operands),
    "Max": lambda *operands: reduce(np.maximum, operands),
    "Min": lambda *operands: reduce(np.minimum, operands),
}
_LINEAR = ("Add", "Sum", "Sub", "Mul", "Div", "Neg", "Cast")


def find_activation(
    result: Value, facts: Facts, order: Mapping[Node, int]
) -> tuple[Value, Activation] | None:
    """The half tensor furthest back of which the result is an activation."""
    for source, nodes in reversed(list(_stretches(result, facts, order))):
        if source.dtype != np.float16 or all(node.is_op(*_LINEAR) for node in nodes):
            continue
        with np.errstate(all="ignore"):
            values = {source: _GRID}
            for node in reversed(nodes):
                values[node.output] = _run(node, facts, values)
            if activation := _matching(values[result]):
                return source, activation
    return None


def _is_pointwise(node: Node, facts: Facts) -> bool:
    is_float = all(value.is_float for value in (*node.inputs[:1], *node.outputs))
    return node.kind in _NODES and is_float and not facts.is_kept(node)


def _run(node: Node, facts: Facts, values: Mapping[Value, Array]) -> Array:
    operands = [values[v] if v in values else facts.number(v) if v else None for v in node.inputs]
    return _NODES[node.kind](*operands, **node.attrs)


def _stretches(
    result: Value, facts: Facts, order: Mapping[Node, int]
) -> Iterator[tuple[Value, list[Node]]]:
    """Each tensor that alone decides the result, pixel by pixel, and the nodes back to it."""
    open_values, nodes = {result}, list[Node]()
    while open_values and len(nodes) < _MOST_NODES:
        latest = max(open_values, key=lambda value: order.get(value.producer, -1))  # type: ignore[arg-type]
        node = latest.producer
        if node is None or not _is_pointwise(node, facts):
            return
        nodes.append(node)
        open_values.remove(latest)
        open_values.update(v for v in node.inputs if v and facts.number(v) is None)
        if len(open_values) == 1:
            (source,) = open_values
            if facts.are_alike(source, result):
                yield source, list(nodes)


@cache
def _curves() -> dict[Function, Array]:
    """Of the activations that have no parameter."""
    return {
        Function.IDENTITY: _GRID,
        Function.SILU: _GRID * _sigmoid(_GRID),
        Function.SIGMOID: _sigmoid(_GRID),
        Function.TANH: np.tanh(_GRID),
        Function.MISH: _mish(_GRID),
        Function.GELU: _gelu(_GRID),
        Function.GELU_TANH: _gelu(_GRID, "tanh"),
    }


def _candidates(curve: Array) -> Iterator[tuple[Activation, Array]]:
    yield from ((Activation(function), known) for function, known in _curves().items())
    least, at_zero, below, above, most = curve[:5].tolist()
    low, high = (end if abs(end) < HALF_MAX else end * math.inf for end in (least, most))
    yield Activation(Function.CLIP, low, high), _clip(_GRID, low, high)
    slope = -least / HALF_MAX
    yield Activation(Function.LEAKY_RELU, slope), _leaky_relu(_GRID, slope)
    gate = (above - below) / (2 * _NEAR_ZERO), at_zero
    yield Activation(Function.HARD_SIGMOID, *gate), _hard_sigmoid(_GRID, *gate)
    gate = (above + below) / (2 * _NEAR_ZERO**2), (above - below) / (2 * _NEAR_ZERO)
    yield Activation(Function.HARD_SWISH, *gate), _GRID * _hard_sigmoid(_GRID, *gate)


def _matching(curve: Array) -> Activation | None:
    for activation, known in _candidates(curve) if np.isfinite(curve).all() else ():
        # A rounded constant moves a GELU's tail by more than a share of its value.
        floor = 1e-4 if activation.function in (Function.GELU, Function.GELU_TANH) else 1e-7
        if (np.abs(curve - known) <= _ROUNDING * np.abs(curve) + floor).all():
            return activation
    return None
