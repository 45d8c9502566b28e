"""Finding a node's producers and consumers, and all that they lead to."""

from __future__ import annotations

from collections.abc import Callable, Iterable

from trtsurgeon.graph.ir import Node


def sources_of(node: Node) -> list[Node]:
    return [value.producer for value in node.reads() if value.producer]


def readers_of(node: Node) -> list[Node]:
    """A reader in a subgraph is given itself, and not the If or the Loop that holds it."""
    return [reader for value in node.outputs for reader in value.consumers]


def reach(starts: Iterable[Node], step: Callable[[Node], list[Node]]) -> set[Node]:
    """The nodes that one or more steps lead to."""
    found: set[Node] = set()
    pending = list(starts)
    while pending:
        new = set(step(pending.pop())) - found
        found |= new
        pending += new
    return found
