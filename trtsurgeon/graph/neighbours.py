"""Finding a node's producers and consumers, and all that they lead to."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from typing import TypeVar

from trtsurgeon.graph.ir import Node, Value

Item = TypeVar("Item", Node, Value)


def sources_of(node: Node) -> list[Node]:
    return [value.producer for value in node.reads() if value.producer]


def readers_of(node: Node) -> list[Node]:
    """A reader in a subgraph is given itself, and not the If or the Loop that holds it."""
    return [reader for value in node.outputs for reader in value.consumers]


def float_sources(node: Node) -> list[Node]:
    return [value.producer for value in node.inputs if value.is_float and value.producer]


def float_readers(node: Node) -> list[Node]:
    readers = (reader for value in node.outputs if value.is_float for reader in value.consumers)
    return [reader for reader in readers if not reader.is_op("Shape", "Size")]


def reach(starts: Iterable[Item], step: Callable[[Item], Iterable[Item]]) -> set[Item]:
    """The nodes or values that one or more steps lead to."""
    found: set[Item] = set()
    pending = list(starts)
    while pending:
        new = set(step(pending.pop())) - found
        found |= new
        pending += new
    return found
