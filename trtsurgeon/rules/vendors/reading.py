"""What a reader of a vendor's node gives, and its checks of that node."""

from __future__ import annotations

from collections.abc import Callable, Container, Sequence
from dataclasses import dataclass
from typing import Any

from trtsurgeon.graph import Builder, Node, Value
from trtsurgeon.graph.raising import RAISED_OPSET
from trtsurgeon.rules.base import Refusal, require_floats


@dataclass(frozen=True)
class Plan:
    op: str  # what takes the node's place
    emit: Callable[[Builder], Sequence[Value]]  # gives the node's outputs
    caveat: str | None = None  # how the results can differ from the vendor's


@dataclass(frozen=True)
class Reader:
    read: Callable[[Node], Plan]  # raises Refusal, and never edits the graph
    outputs: int = 1  # at most
    opset: int = RAISED_OPSET  # that its plan needs


def inputs(node: Node, *ranks: int | tuple[int, ...], optional: int = 0) -> list[Value]:
    """Those that are given. Each has its rank, and the last `optional` ones may be left out."""
    if any(node.inputs[len(ranks) :]):
        raise Refusal("it has more inputs than its plugin")
    for index, rank in enumerate(ranks):
        value, allowed = node.input(index), (rank,) if isinstance(rank, int) else rank
        if value is None and index >= len(ranks) - optional:
            continue
        if value is None or value.rank not in allowed:
            raise Refusal(f"its input {index} needs a rank of {' or '.join(map(str, allowed))}")
    return [value for value in node.inputs if value]


def float_inputs(node: Node, *ranks: int | tuple[int, ...], optional: int = 0) -> list[Value]:
    values = inputs(node, *ranks, optional=optional)
    for value in values:
        require_floats(value)
    return values


def require_length(value: Value, axis: int, allowed: Container[object], what: str) -> None:
    """A length that is not known yet is left to the plugin to check."""
    length = (value.shape or ())[axis]
    if isinstance(length, int) and length not in allowed:
        raise Refusal(f"axis {axis} of its input '{value.name}' is {length} long, and not {what}")


def numbers(
    node: Node, name: str, count: int, least: float, most: float, default: Any
) -> list[Any]:
    value = node.attrs.get(name, default)
    values = list(value) if isinstance(value, list | tuple) else [value]
    is_in_range = all(isinstance(each, int | float) and least <= each <= most for each in values)
    if len(values) != count or not is_in_range:
        amount = "a number" if count == 1 else f"{count} numbers"
        raise Refusal(f"its attribute {name} must be {amount} from {least:g} to {most:g}")
    return values


def integers(
    node: Node, name: str, count: int, least: int, most: int, default: Any = None
) -> tuple[int, ...]:
    values = numbers(node, name, count, least, most, default)
    if any(value != int(value) for value in values):
        raise Refusal(f"its attribute {name} must be a whole number")
    return tuple(map(int, values))


def number(node: Node, name: str, least: float, most: float, default: float | None = None) -> float:
    return float(numbers(node, name, 1, least, most, default)[0])


def integer(node: Node, name: str, least: int, most: int, default: int | None = None) -> int:
    return integers(node, name, 1, least, most, default)[0]


def flag(node: Node, name: str, default: int | None = None) -> bool:
    return bool(integer(node, name, 0, 1, default))
