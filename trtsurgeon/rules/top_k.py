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
        return cls(ops.TopK(min(most, INT32_MAX), bool(node.attrs.get("largest", 1))), [node])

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
        for old, new in zip(list(node.outputs), self.op.add(b, flat), strict=False):
            if rank == 1:
                new = b.squeeze(new, 0)
            elif rank > 2:
                new = b.reshape(new, b.slice(b.op("Shape", rows), 0, 0, rank - 1), b.length(new, 1))
            new = b.cast(b.transpose(new, *np.argsort(order).tolist()), old.dtype)
            new.shape = old.shape  # keeps the symbol that a later TopK may match on
            b.replace(old, new)
        return self.op.op_type


def _holds_int32(value: Value) -> bool:
    while value.dtype == np.int64 and (node := value.made_by("Cast", *(MOVES - {"Concat"}))):
        value = node.inputs[0]
    return bool(value.dtype == np.int32)
