"""TopK where TensorRT has none or a slow one.

It has none for K above its limit, or for K = min(k, length) with a varying length.
"""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from trtsurgeon import ops
from trtsurgeon.graph import Builder, Node, Value
from trtsurgeon.graph.evaluate import MOVES
from trtsurgeon.graph.lengths import single_length
from trtsurgeon.graph.symbols import Capped
from trtsurgeon.ops.base import FLOAT_TYPES, INT32_MAX
from trtsurgeon.ops.top_k import TENSORRT_LARGEST_K
from trtsurgeon.rules.base import Policy, Refusal, Rule, require_floats, require_opset

# From these sizes on the plugin is faster; see docs/performance.md.
_LEAST_LENGTH, _LEAST_K = 8192, 10


@dataclass
class TopK(Rule):
    kind = "topk"
    anchors = ("TopK",)

    op: ops.TopK
    nodes: list[Node]

    @classmethod
    def match(cls, node: Node, policy: Policy) -> TopK | None:
        x, k = node.inputs[0], single_length(node.inputs[-1])
        if isinstance(k, int) and k <= TENSORRT_LARGEST_K:
            return cls._match_for_speed(node, k)
        if k is None or not x.shape:
            raise Refusal(
                "its K is neither a constant nor the smaller of a constant and the length"
            )
        require_opset(node)
        if not _holds_int32(x):
            require_floats(x)
        length = x.shape[node.attrs.get("axis", -1)]
        formula = node.graph.model.symbols.formula(k)
        if isinstance(formula, Capped) and length in (k, formula.length):
            most = formula.cap
        elif k == length or (isinstance(k, int) and isinstance(length, int) and k < length):
            most = k if isinstance(k, int) else INT32_MAX
        else:
            raise Refusal("its K may exceed the length of the axis")
        most = min(most, _most_used(node), INT32_MAX)
        return cls(ops.TopK(most, bool(node.attrs.get("largest", 1))), [node])

    @classmethod
    def _match_for_speed(cls, node: Node, k: int) -> TopK | None:
        x, model = node.inputs[0], node.graph.model
        if not x.shape or x.dtype not in FLOAT_TYPES or model.opset < 11:
            return None
        length = x.shape[node.attrs.get("axis", -1)]
        if not isinstance(length, int) or not _LEAST_K <= k <= length or length < _LEAST_LENGTH:
            return None
        # Any other open length may count filtered rows, which only the native layer leaves padded.
        given = {dim for value in model.graph.fed_inputs for dim in value.shape or ()}
        if not all(isinstance(dim, int) or dim in given for dim in x.shape):
            return None
        return cls(ops.TopK(k, bool(node.attrs.get("largest", 1))), [node])

    def rewrite(self, b: Builder) -> str:
        (node,) = self.nodes
        k = single_length(node.inputs[-1])
        is_whole = k is not None and self.op.k >= b.graph.model.symbols.most(k)
        for old, new in zip(list(node.outputs), add_top_k(b, node, self.op), strict=False):
            if is_whole:
                new.shape = old.shape  # keeps the symbol that a later TopK may match on
            b.replace(old, new)
        return self.op.op_type


def add_top_k(b: Builder, node: Node, op: ops.TopK) -> list[Value]:
    """The op along a TopK's axis, with the TopK's types."""
    x = node.inputs[0]
    rank = x.rank or 0
    axis = node.attrs.get("axis", -1) % rank
    order = [*range(axis), *range(axis + 1, rank), axis]
    rows = b.transpose(x if x.is_float else b.cast(x, np.int32), *order)
    flat = (
        rows
        if rank == 2
        else b.unsqueeze(rows, 0)
        if rank == 1
        else b.op("Flatten", rows, axis=rank - 1)
    )
    results = []
    for old, new in zip(node.outputs, op.add(b, flat), strict=False):
        if rank == 1:
            new = b.squeeze(new, 0)
        elif rank > 2:
            new = b.reshape(new, b.slice(b.op("Shape", rows), 0, 0, rank - 1), b.length(new, 1))
        results.append(b.cast(b.transpose(new, *np.argsort(order).tolist()), old.dtype))
    return results


def is_sortable(value: Value) -> bool:
    return (value.dtype is not None and value.dtype in FLOAT_TYPES) or _holds_int32(value)


def _most_used(node: Node) -> int:
    """How many of the best anything reads. torch exports sort()[:k] as a TopK of everything."""
    rank, symbols = node.inputs[0].rank or 1, node.graph.model.symbols

    def used_by(reader: Node, value: Value) -> int:
        if not reader.is_op("Slice") or len(reader.inputs) < 3 or reader.inputs[0] is not value:
            return INT32_MAX
        start, end = map(single_length, reader.inputs[1:3])
        axes, steps = reader.integers("axes", 3), reader.integers("steps", 4)
        if start != 0 or end is None or axes is None or steps not in ([], [1]):
            return INT32_MAX
        is_along = (axes or [0])[0] % rank == node.attrs.get("axis", -1) % rank
        return symbols.most(end) if is_along and not symbols.may_be_negative(end) else INT32_MAX

    uses = [used_by(reader, value) for value in node.outputs for reader in value.consumers]
    return max([1, *uses]) if node.attrs.get("sorted", 1) else INT32_MAX


def _holds_int32(value: Value) -> bool:
    while value.dtype == np.int64 and (node := value.made_by("Cast", *(MOVES - {"Concat"}))):
        value = node.inputs[0]
    return bool(value.dtype == np.int32)
