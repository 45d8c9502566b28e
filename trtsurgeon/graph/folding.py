"""Constant folding: replacing nodes with the values that inference found for them."""

from __future__ import annotations

from trtsurgeon.graph.builder import Builder
from trtsurgeon.graph.ir import Graph, Node
from trtsurgeon.graph.matching import changes_nothing


def fold(graph: Graph, largest: int) -> None:
    """Drop nodes that change nothing, and store constants of up to `largest` elements."""
    for node in graph.walk():
        if node.is_op("Constant"):
            continue
        b = Builder.replacing(node)
        for value in list(node.outputs):
            needed = [reader for reader in value.consumers if not _is_foldable(reader, largest)]
            if needed and value.constant is not None and value.constant.size <= largest:
                b.replace(value, b.constant(value.constant))
        if changes_nothing(node):
            for reader in node.output.consumers:
                if reader is not reader.graph.sink:
                    reader.rewire(node.output, node.inputs[0])
    graph.tidy()


def _is_foldable(node: Node, largest: int) -> bool:
    return bool(node.outputs) and all(
        value.constant is not None and value.constant.size <= largest for value in node.outputs
    )
