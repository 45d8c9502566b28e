"""Where a padded tensor comes from, as far as the padding rules need to know."""

from __future__ import annotations

from collections.abc import Sequence

from trtsurgeon import ops
from trtsurgeon.graph import Graph, Node, Value
from trtsurgeon.rules.base import Kept

DATA_DEPENDENT = ("NonZero", "NonMaxSuppression", "Compress", "Unique", ops.Trim.kind())
# The inputs whose content decides the shape of the output.
_SHAPING = {
    **dict.fromkeys(["ConstantOfShape", "Range"], slice(None)),
    **dict.fromkeys(["Slice", "Expand", "Reshape", "Tile", "TopK", "Split"], slice(1, None)),
    **dict.fromkeys(["Pad", "OneHot"], slice(1, 2)),
}


class Origins:
    def __init__(self, graph: Graph) -> None:
        self.selected: set[Value] = set()  # its content depends on which rows were chosen
        self.maybe_empty = _open_lists(graph)
        self.steered: dict[Node, Kept] = {}  # nodes that are left to take their shape from the data

    def is_steered(self, node: Node) -> bool:
        operands = node.inputs[_SHAPING.get(node.kind, slice(0))]
        return any(value in self.selected for value in operands)

    def note(self, node: Node, results: Sequence[Value], reads_padding: bool) -> None:
        reads = node.reads()
        is_left = list(results) == list(node.outputs)
        chooses = node.is_op(*DATA_DEPENDENT)
        if not node.is_op("Shape") and (
            reads_padding or chooses or any(value in self.selected for value in reads)
        ):
            self.selected.update(v for v in results if v.constant is None and v.lengths is None)
        if (is_left and (chooses or node.bodies or node in self.steered)) or any(
            value in self.maybe_empty for value in reads
        ):
            self.maybe_empty.update(value for value in results if value.constant is None)


def _open_lists(graph: Graph) -> set[Value]:
    """The inputs of varying shape, but for images: a convolution takes no empty one."""
    convolved: set[Value] = set()
    for node in reversed(graph.nodes):
        if node.is_op("Conv") or any(value in convolved for value in node.outputs):
            convolved.update(node.reads())
    own = {value for node in graph.nodes for value in node.outputs}
    given = {value for node in graph.nodes for value in node.reads()} - own - convolved
    return {value for value in given if not value.size}
