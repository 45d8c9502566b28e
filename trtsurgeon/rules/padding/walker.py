"""The pass that pads each node in turn, and trims the inputs of those that it cannot."""

from __future__ import annotations

from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from trtsurgeon import ops
from trtsurgeon.graph import Array, Builder, Dim, Graph, Node, Value
from trtsurgeon.graph.builder import Operand
from trtsurgeon.graph.curves import ARITHMETIC, followed_lengths, known_numbers
from trtsurgeon.graph.evaluate import MOVES
from trtsurgeon.graph.inference import infer
from trtsurgeon.graph.lengths import lengths_of, set_lengths
from trtsurgeon.graph.matching import changes_nothing
from trtsurgeon.graph.symbols import LONGEST_AXIS
from trtsurgeon.rules.base import Kept, Replaced, Report
from trtsurgeon.rules.padding.origins import Origins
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
        self.origins = Origins(graph)
        self._unpadded: dict[Value, Value] = {}
        self._true_counts: dict[Value, Array] = {}
        self._visiting: list[Node] = []  # the model's node, then those added in its place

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

    def elements(self, vector: Value) -> list[Value]:
        """Each as a vector of its own, and as a constant where it is fixed."""
        return [
            self.apply("Gather", vector, [index], axis=0)
            if number is None
            else self.b.constant([number], vector.dtype)
            for index, number in enumerate(known_numbers(vector, self._true_counts))
        ]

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
        first = self.symbols.capped(rows.symbol, LONGEST_AXIS)
        return self.label(self.b.take(value, axis, rows.order), axis, first)

    def first(self, value: Value, axis: int, length: Dim) -> Value:
        """The first real rows, of which there are at least `length`."""
        _, rows = self.padding(value) or (0, None)
        end = self.rows[length].capacity
        if rows is None or rows.is_prefix:
            return self.label(self.b.slice(value, axis, 0, end), axis, length)
        places = self.b.slice(rows.order, 0, 0, end)
        return self.label(self.b.take(value, axis, places), axis, length)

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
        results = [
            b.transpose(v, *np.argsort(order).tolist())
            for v, order in zip(trimmed, orders, strict=False)
        ]
        self.origins.maybe_empty.update(results)
        return results

    def _with_true_counts(self, value: Value) -> Value:
        assert value.lengths is not None
        result = self._respelled(value, lambda rows: rows.count)
        result.lengths = result.constant = None
        self._true_counts[result] = value.lengths
        self.origins.selected.add(result)
        return result

    def _with_capacities(self, value: Value) -> Value:
        """Arithmetic on capacities need not give the capacity of its result: 20 - n does not."""
        if value.lengths is None:
            return self.b.constant(value.constant)
        result = self.b.op("Identity", self._respelled(value, lambda rows: rows.capacity))
        result.lengths, result.constant = value.lengths, None
        return result

    def _respelled(self, value: Value, length_of: Callable[[Rows], Value]) -> Value:
        b = self.b
        assert value.lengths is not None

        def element(index: int, dim: Dim) -> Value:
            if isinstance(dim, int):
                return b.constant([dim], value.dtype)
            if self.rows.depends_on_data(dim):
                return b.cast(length_of(self.rows[dim]), value.dtype)
            return b.op("Gather", b.reshape(value, -1), [index], axis=0)

        elements = [element(index, dim) for index, dim in enumerate(value.lengths.flat)]
        return b.reshape(b.concat(elements, 0), *value.lengths.shape)

    def visit(self, node: Node) -> list[Value]:
        """Make the node right for its present inputs. Returns what stands for its outputs."""
        self._visiting.append(node)
        results = self._visit(node)
        self._visiting.pop()
        self.origins.note(node, results, any(map(self.padded_axes, node.reads())))
        return results

    def _visit(self, node: Node) -> list[Value]:
        if node.is_op("Shape"):
            node.inputs[0] = self.same_shape(node.inputs[0])
        elif not node.op.startswith("Gather"):
            self._align(node)
        infer(node)
        reads = node.reads()
        is_padded = any(self.padded_axes(value) for value in reads)
        is_counting = self._finds_lengths(node) or any(map(self.holds_counts, reads))
        is_steered = self.origins.is_steered(node)
        if node.kind not in self._sources and not (is_padded or is_counting or is_steered):
            return self._pass_indices_on(node, lambda: list(node.outputs))
        try:
            return self._pass_indices_on(node, lambda: self._handle(node))
        except Blocked as blocked:
            label = self._visiting[0].label
            if is_padded:
                self._report.kept.append(Kept(FILTER_KIND, label, str(blocked)))
            for old, new in zip(reads, self.unpadded(*reads), strict=True):
                node.rewire(old, new)
            if not is_padded and self.origins.is_steered(node):
                reason = f"the shape that {node.op} gives is computed from the data"
                self.origins.steered[node] = Kept(FILTER_KIND, label, reason)
            return self._revisit(node)

    def _align(self, node: Node) -> None:
        """Where a node reads rows both as filtered and as sorted, close the gaps in the former."""
        padded = {
            value: (value.shape or ())[a] for value in node.inputs for a in self.padded_axes(value)
        }
        lengths = set(padded.values())
        for value, length in padded.items() if len(lengths) > 1 else ():
            closed = self.symbols.capped(length, LONGEST_AXIS)
            if closed != length and closed in lengths:
                axis = self.padded_axes(value)[0]
                node.rewire(value, self.label(self.compacted(value), axis, closed))

    def _finds_lengths(self, node: Node) -> bool:
        """Whether numbers computed from true counts come together as a length again."""
        if not any(value in self.origins.selected for value in node.inputs):
            return False
        lengths = followed_lengths(node, self._true_counts)
        if lengths is not None:
            set_lengths(node.output, lengths)
        return lengths is not None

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
            if not all(self.rows.has(dim) for dim in counts if self.rows.depends_on_data(dim)):
                raise Blocked("it adds a valid count to another dynamic length")
            is_computed = node.kind in ARITHMETIC or node.is_op("OneHot")
            if not is_computed or (counts and not self.holds_counts(node.output)):
                return list(node.outputs)
            return [self._replace(node.output, self._with_capacities(node.output))]
        results: Sequence[Value] | None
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
            self.report_replaced(FILTER_KIND, "a mask", node)
        return [
            self._replace(old, new) for old, new in zip(list(node.outputs), results, strict=False)
        ]

    def report_replaced(self, kind: str, by: str, node: Node) -> None:
        report = self._report
        report.replaced.append(Replaced(kind, by, (node.label,)))
        report.kept[:] = [k for k in report.kept if (k.kind, k.node) != (kind, node.label)]

    def _replace(self, old: Value, new: Value) -> Value:
        shape, indices = new.shape, self.indices.get(new)
        lengths, constant = new.lengths, new.constant
        new = self.b.replace(old, new)
        new.shape, new.lengths, new.constant = shape, lengths, constant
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

    def adopt(self, build: Callable[[Builder], Sequence[Value]]) -> list[Value]:
        """`apply` for all the nodes that a function adds."""
        start = len(self.graph.nodes)
        ends = [self.b.node("Identity", [value]) for value in build(self.b)]
        for node in self.graph.nodes[start:]:
            if node not in ends:
                self.visit(node)
        return [end.inputs[0] for end in ends]

    def require_padded_outputs(self, node: Node) -> None:
        """Shape inference keeps a symbol only where a node leaves its axis alone."""
        for value in node.outputs:
            axes = self.padded_axes(value)
            if value and (len(axes) != 1 or self.padding(value) is None):
                raise Blocked(f"{node.op} works across the rows")
