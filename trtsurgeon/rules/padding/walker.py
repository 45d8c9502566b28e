"""The walk over a graph, and the way back to real rows for the nodes that need them."""

from __future__ import annotations

from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from trtsurgeon import ops
from trtsurgeon.graph import Builder, Dim, Graph, Node, Value
from trtsurgeon.graph.builder import Operand
from trtsurgeon.graph.evaluate import MOVES
from trtsurgeon.graph.inference import infer
from trtsurgeon.graph.lengths import lengths_of
from trtsurgeon.graph.matching import changes_nothing
from trtsurgeon.rules.base import Kept, Replaced, Report
from trtsurgeon.rules.padding.rows import Blocked, Rows, RowTable

FILTER_KIND = "filter"

# Leaves the node's outputs right for padded inputs and returns None, or returns values to take
# their place, or raises Blocked before it has changed the node.
Handler = Callable[["Walker", Node], Sequence[Value] | None]


@dataclass(frozen=True)
class Indices:
    """What is known of a tensor of indices into an axis.

    The tensor itself always holds what the original model computes. `positions` holds the same
    places counted with the padding, and stays within the axis in its own padded rows too. Most
    graphs only need that one, and the other is then dropped as dead code.
    """

    positions: Value
    into: Dim
    is_every_row: bool = False  # positions is 0, 1, 2, ...


class Walker:
    def __init__(
        self,
        graph: Graph,
        handlers: Mapping[str, Handler],
        sources: Collection[str],
        report: Report,
    ) -> None:
        self.graph = graph
        self.b = Builder(graph, "rows")
        self.symbols = graph.model.symbols
        self.rows = RowTable(self.b)
        self.indices: dict[Value, Indices] = {}
        self._handlers, self._sources, self._report = handlers, sources, report
        self._unpadded: dict[Value, Value] = {}

    def padded_axes(self, value: Value) -> list[int]:
        return [
            axis for axis, dim in enumerate(value.shape or ()) if self.rows.depends_on_data(dim)
        ]

    def padding(self, value: Value) -> tuple[int, Rows] | None:
        axes = self.padded_axes(value)
        return (axes[0], self.rows[(value.shape or ())[axes[0]]]) if axes else None

    def dims_in(self, value: Value) -> list[Dim]:
        """The elements of a shape tensor; none if they are not known."""
        lengths = lengths_of(value)
        return [] if lengths is None else list(lengths.flat)

    def holds_counts(self, value: Value) -> bool:
        """Whether it is part of a shape, and so holds a capacity where the model had a count."""
        return value.lengths is not None and any(map(self.rows.depends_on_data, value.lengths.flat))

    def same_shape(self, value: Value) -> Value:
        """A tensor to read the shape from that keeps no dead indices alive."""
        return self.indices[value].positions if value in self.indices else value

    def label(self, value: Value, axis: int, dim: Dim) -> Value:
        """The same tensor under another length."""
        alias = self.b.op("Identity", value)
        shape = value.shape or ()
        alias.shape = (*shape[:axis], dim, *shape[axis + 1 :])
        alias.constant = alias.lengths = None
        return alias

    def zeroed(self, value: Value, filler: Value | float = 0) -> Value:
        """The tensor with its padded rows overwritten."""
        padding = self.padding(value)
        if padding is None:
            return value
        axis, rows = padding
        result = self.b.where(rows.mask_for(value, axis), value, filler)
        result.shape = value.shape
        return result

    def compacted(self, value: Value) -> Value:
        """The tensor with its real rows first."""
        axis, rows = self.padding(value) or (0, None)
        if rows is None or rows.is_prefix:
            return value
        first = self.symbols.capped(rows.symbol, 2**31 - 1)
        return self.label(self.b.take(value, axis, rows.order), axis, first)

    def unpadded(self, *values: Value) -> list[Value]:
        """What the original model has in place of each value."""
        groups: dict[Rows, list[Value]] = {}
        for value in dict.fromkeys(values):
            if value in self._unpadded:
                continue
            if padding := self.padding(value):
                groups.setdefault(padding[1], []).append(value)
            elif self.holds_counts(value):
                self._unpadded[value] = self._with_true_counts(value)
        for rows, members in groups.items():
            self._unpadded.update(zip(members, self._trim(rows, members), strict=True))
        return [self._unpadded.get(value, value) for value in values]

    def _trim(self, rows: Rows, values: list[Value]) -> list[Value]:
        b = self.b
        orders = []
        for value in values:
            axis = self.padded_axes(value)[0]
            orders.append([axis, *(other for other in range(value.rank or 0) if other != axis)])
        padded = [
            b.transpose(self.compacted(v), *order) for v, order in zip(values, orders, strict=True)
        ]
        trimmed = ops.Trim(len(padded)).add(b, *padded, rows.count)
        return [
            b.transpose(v, *np.argsort(order).tolist())
            for v, order in zip(trimmed, orders, strict=False)
        ]

    def _with_true_counts(self, value: Value) -> Value:
        b = self.b
        assert value.lengths is not None
        flat = b.reshape(value, -1)
        elements = [
            b.cast(self.rows.true_length(dim), value.dtype)
            if self.rows.depends_on_data(dim)
            else b.op("Gather", flat, [index], axis=0)
            for index, dim in enumerate(value.lengths.flat)
        ]
        result = b.reshape(b.concat(elements, 0), *value.lengths.shape)
        result.lengths = None
        return result

    def visit(self, node: Node) -> list[Value]:
        """Make the node right for its present inputs. Returns what stands for its outputs."""
        if node.is_op("Shape"):
            node.inputs[0] = self.same_shape(node.inputs[0])
        infer(node)
        reads = node.reads()
        is_padded = any(self.padded_axes(value) for value in reads)
        if (
            node.kind not in self._sources
            and not is_padded
            and not any(map(self.holds_counts, reads))
        ):
            return self._pass_indices_on(node, lambda: list(node.outputs))
        try:
            return self._pass_indices_on(node, lambda: self._handle(node))
        except Blocked as blocked:
            if is_padded:
                self._report.kept.append(Kept(FILTER_KIND, node.label, str(blocked)))
            for old, new in zip(reads, self.unpadded(*reads), strict=True):
                node.rewire(old, new)
            return self._revisit(node)

    def _revisit(self, node: Node) -> list[Value]:
        """After a trim. A filter can start afresh from real rows."""
        infer(node)
        if node.is_op("NonZero") and node.inputs[0].shape and node.kind in self._sources:
            return self._handle(node)
        return list(node.outputs)

    def _handle(self, node: Node) -> list[Value]:
        outputs = [value for value in node.outputs if value]
        if all(value.lengths is not None or value.constant is not None for value in outputs):
            counts = [dim for v in outputs if v.lengths is not None for dim in v.lengths.flat]
            if all(self.rows.has_true_length(d) for d in counts if self.rows.depends_on_data(d)):
                return list(node.outputs)
            raise Blocked("it adds counted rows to another length that varies")
        if changes_nothing(node) and self.padded_axes(node.inputs[0]):
            results = None
        elif node.kind in self._handlers:
            results = self._handlers[node.kind](self, node)
        else:
            raise Blocked(f"{node.op} is not known to treat each row by itself")
        for value in node.outputs if results is None else results:
            if self.padded_axes(value) and value not in self.graph.outputs:
                value.declared = None  # it describes the tensor without padding
        if results is None:
            return list(node.outputs)
        if node.is_op("NonZero"):
            self._report.replaced.append(Replaced(FILTER_KIND, "a mask", (node.label,)))
        return [
            self._replace(old, new) for old, new in zip(list(node.outputs), results, strict=False)
        ]

    def _replace(self, old: Value, new: Value) -> Value:
        shape, indices = new.shape, self.indices.get(new)
        new = self.b.replace(old, new)
        new.shape = shape
        if self.padded_axes(new) and new not in self.graph.outputs:
            new.declared = None
        if indices:
            self.indices[new] = indices
        return new

    def _pass_indices_on(self, node: Node, handle: Callable[[], list[Value]]) -> list[Value]:
        """Whatever rearranges a tensor of indices rearranges its positions too."""
        source = node.input(0)
        known = self.indices.get(source) if source else None
        carries = (
            node.kind in MOVES - {"Concat"}
            or node.is_op(ops.Trim.kind())
            or (node.is_op("Cast") and node.output.dtype in (np.int32, np.int64))
        )
        if source is None or known is None or not carries:
            return handle()
        others = node.inputs[1:]
        results = handle()
        twins = results
        if known.positions is not source:
            twins = self.visit(self.b.copy(node, [known.positions, *others]))
        for result, twin in zip(results[:1] if node.domain else results, twins, strict=False):
            lengths = [[dim for dim in v.shape or () if dim != 1] for v in (source, result)]
            in_place = lengths[0] == lengths[1] and not node.op.startswith("Gather")
            self.indices[result] = Indices(twin, known.into, known.is_every_row and in_place)
        return results

    def apply(self, op: str, *operands: Operand, **attrs: Any) -> Value:
        """Add a node to the model as it was, and bring it over to padded rows."""
        return self.visit(self.b.node(op, operands, **attrs))[0]

    def require_padded_outputs(self, node: Node) -> None:
        """Shape inference keeps a symbol only where a node leaves its axis alone."""
        for value in node.outputs:
            axes = self.padded_axes(value)
            if value and (len(axes) != 1 or self.padding(value) is None):
                raise Blocked(f"{node.op} works across the rows")
