"""Merging SSD's separate branch for each class into one.

for each class c: keep scores[:, c] > t, take the top k, gather the boxes, label them c
then join the boxes, the scores and the labels
"""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from trtsurgeon import ops
from trtsurgeon.graph import Builder, Node, Value
from trtsurgeon.graph.lengths import single_length
from trtsurgeon.graph.matching import origin, picked_columns, produced_by, unwrapped
from trtsurgeon.graph.symbols import Capped
from trtsurgeon.rules.base import Policy, Refusal, Rule, require_opset
from trtsurgeon.rules.pyramid import selected_rows


@dataclass(frozen=True)
class _Branch:
    top: Node
    mask: Value
    column: int
    shared: tuple[Value, str, float, int]  # the scores, the comparison, its threshold, and k


@dataclass
class ClassBranches(Rule):
    kind = "topk"
    anchors = ("Concat",)

    branches: list[_Branch]
    gathered: dict[Node, Value]  # Concats of rows taken from one tensor
    filled: dict[Node, list[float]]  # Concats of a number per class
    nodes: list[Node]  # the first joins the scores

    @classmethod
    def match(cls, node: Node, policy: Policy) -> ClassBranches | None:
        branches = [branch for value in node.inputs if (branch := _read_branch(value))]
        if (
            len(branches) != len(node.inputs)
            or len(branches) < 2
            or len({b.shared for b in branches}) != 1
        ):
            return None
        require_opset(node)
        found = cls(branches, {}, {}, [node])
        for other in node.graph.nodes:
            joins_rows = (
                other.is_op("Concat") and (other.output.shape or ())[:1] == node.output.shape
            )
            if joins_rows and other is not node and len(other.inputs) == len(branches):
                found._read_concat(other)
        found.nodes += [*found.gathered, *found.filled, *(branch.top for branch in branches)]
        return found

    def _read_concat(self, concat: Node) -> None:
        fills = [fill for value in concat.inputs if (fill := produced_by(value, "ConstantOfShape"))]
        if (
            len(fills) == len(concat.inputs)
            and concat.output.rank == 1
            and all("value" in f.attrs for f in fills)
        ):
            self.filled[concat] = [
                concat.graph.model.read(fill.attrs["value"]).item() for fill in fills
            ]
            return
        sources = set()
        for value, branch in zip(concat.inputs, self.branches, strict=True):
            gather = produced_by(value, "Gather")
            by_rank = (
                gather
                and not gather.attrs.get("axis")
                and origin(gather.inputs[1]) is branch.top.outputs[1]
            )
            source, mask = _filtered(gather.inputs[0]) if gather and by_rank else (None, None)
            sources.add(source if mask is branch.mask else None)
        if len(sources) != 1 or (source := sources.pop()) is None:
            raise Refusal(
                "the branches for the classes select their rows in different ways", concat
            )
        self.gathered[concat] = source

    def rewrite(self, b: Builder) -> str:
        scores, comparison, threshold, k = self.branches[0].shared
        columns = b.constant([branch.column for branch in self.branches], np.int64)
        by_class = b.transpose(b.take(scores, 1, columns), 1, 0)
        passes = b.cast(b.op(comparison, by_class, threshold), np.int32)
        best, indices, counts = ops.TopK(k, masked=True).add(b, by_class, passes)
        places = b.cast(b.positions(b.length(best, 1)), np.int32)
        real = b.squeeze(
            b.op("NonZero", b.reshape(b.op("Less", places, b.unsqueeze(counts, 1)), -1)), 0
        )

        def rows(table: Value) -> Value:
            return b.take(b.reshape(table, -1), 0, real)

        b.replace(self.nodes[0].output, rows(best))
        for concat, source in self.gathered.items():
            b.replace(concat.output, b.take(source, 0, rows(indices)))
        for concat, numbers in self.filled.items():
            per_class = b.unsqueeze(b.constant(numbers, concat.output.dtype), 1)
            b.replace(concat.output, rows(b.op("Expand", per_class, b.op("Shape", best))))
        return ops.TopK.op_type


def _filtered(value: Value) -> tuple[Value | None, Value | None]:
    """x and the mask, if the value is x[mask]."""
    gather = produced_by(value, "Gather", "GatherND")
    if gather is None or gather.attrs.get("axis") or gather.attrs.get("batch_dims"):
        return None, None
    nonzero = selected_rows(gather.inputs[1])
    if nonzero is None or gather.output.rank != gather.inputs[0].rank:
        return None, None
    return origin(gather.inputs[0]), origin(nonzero.inputs[0])


def _read_branch(value: Value) -> _Branch | None:
    top = produced_by(value, "TopK")
    if (
        top is None
        or origin(value) is not top.output
        or value.rank != 1
        or not top.attrs.get("largest", 1)
    ):
        return None
    column, mask = _filtered(top.inputs[0])
    test = mask and mask.made_by("Greater", "GreaterOrEqual")
    if column is None or mask is None or test is None or origin(test.inputs[0]) is not column:
        return None
    k = top.graph.model.symbols.formula(single_length(top.inputs[1]) or 0)
    pick = unwrapped(column).producer
    width = (pick.inputs[0].shape or ("",))[-1] if pick and pick.inputs else None
    picked = picked_columns(pick, width) if pick and isinstance(width, int) else None
    threshold = test.inputs[1].scalar
    if not isinstance(k, Capped) or (k.length,) != top.inputs[0].shape or threshold is None:
        return None
    if pick is None or picked is None or column.dtype != np.float32:
        return None
    return _Branch(top, mask, picked[0], (origin(pick.inputs[0]), test.op, threshold, k.cap))
