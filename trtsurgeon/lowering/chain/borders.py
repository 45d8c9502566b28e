"""How tensors enter and leave a chain, in the forms that spare TensorRT a copy or a cast."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np

from trtsurgeon.graph import Builder, Node, Value
from trtsurgeon.graph.evaluate import RESHAPES
from trtsurgeon.lowering.chain.axes import Order
from trtsurgeon.lowering.chain.facts import Facts
from trtsurgeon.lowering.chain.layers import Map
from trtsurgeon.ops.chain import Draft
from trtsurgeon.ops.chain.steps import Form, View

Readers = Sequence[Node | None]  # None is a later region
# Gives each tensor that an output of the chain stands for, with what replaces it.
HandOver = Callable[[Value], list[tuple[Value, Value]]]


@dataclass(frozen=True)
class Borders:
    b: Builder
    draft: Draft
    facts: Facts
    tokens: dict[Value, Value]  # as earlier chains gave them

    def load(self, each: Map, view: View) -> Value:
        """Returns the chain's input."""
        value = each.value
        assert value is not None
        self.draft.name = f"load of {value.name}"
        if not self.facts.token_order(value):
            self.draft.load(view, each.count)
            return self.b.unsqueeze(value, 2, 3) if value.rank == 2 else value
        self.draft.load_tokens(view, each.count)
        return self.tokens.get(value) or self.b.cast(self._as_loaded(value), np.float16)

    def _as_loaded(self, tokens: Value) -> Value:
        if (merge := tokens.made_by("Reshape")) and self._heads(tokens, merge.inputs[0]):
            return merge.inputs[0]
        return self._turned(self._unmerged(tokens) if tokens.rank == 2 else tokens, tokens)

    def store(self, each: Map, view: View, readers: Readers) -> HandOver:
        value = each.value
        self.draft.name = f"store of {value.name}" if value else "store"
        if value is None:  # only later regions know of it
            self.draft.store(view, each.count, Form.CHANNELS_LAST)
            return partial(_adopt, each)
        if self.facts.token_order(value):
            return self._store_tokens(value, view, readers)
        form = _form(readers)
        self.draft.store(view, each.count, form)
        casts = [n for n in readers if n and n.is_op("Cast") and form == Form.PLANAR_FLOAT]

        def hand_over(output: Value) -> list[tuple[Value, Value]]:
            output = self.b.squeeze(output, 2, 3) if value.rank == 2 else output
            return [*((cast.output, output) for cast in casts), (value, output)]

        return hand_over

    def _store_tokens(self, value: Value, view: View, readers: Readers) -> HandOver:
        """A deformable attention's values leave with their heads apart, as it takes them."""
        reader, count = readers[0] if len(readers) == 1 else None, self.facts.count(value)
        heads = self._heads(value, reader.output) if reader and reader.is_op("Reshape") else None
        self.draft.store_tokens(view, count, heads)

        def hand_over(output: Value) -> list[tuple[Value, Value]]:
            if reader and heads:
                return [(reader.output, output)]
            self.tokens[value], output = output, self._turned(output, value)
            return [(value, self.b.reshape(output, -1, count) if value.rank == 2 else output)]

        return hand_over

    def _heads(self, tokens: Value, reshaped: Value) -> int | None:
        """Their number, if the tokens become [B, N, heads, channels / heads]."""
        shapes = (trial.shapes.get(reshaped, ()) for trial in self.facts.trials)
        heads = {
            shape[2] if len(shape) == 4 and shape[:2] == size[:2] else None
            for shape, size in zip(shapes, self.facts.sizes(tokens), strict=True)
        }
        is_fit = len(heads) == 1 and self.facts.token_order(tokens) is Order.BATCH_FIRST
        return heads.pop() if is_fit else None

    def _unmerged(self, rows: Value) -> Value:
        first, *others = self.facts.sizes(rows)
        is_open = any(size.images != first.images for size in others)
        lengths = (-1, first.height) if is_open else (first.images, -1)
        is_turned = self.facts.token_order(rows) is Order.SEQUENCE_FIRST
        return self.b.reshape(rows, *lengths[:: -1 if is_turned else 1], self.facts.count(rows))

    def _turned(self, tensor: Value, tokens: Value) -> Value:
        is_turned = self.facts.token_order(tokens) is Order.SEQUENCE_FIRST
        return self.b.transpose(tensor, 1, 0, 2) if is_turned else tensor


def _adopt(each: Map, output: Value) -> list[tuple[Value, Value]]:
    each.value = output
    return []


def _form(readers: Readers) -> Form:
    nodes = [node for node in readers if node and not node.is_op("Shape")]
    if not nodes or None in readers:
        return Form.CHANNELS_LAST
    if all(node.is_op("Cast") and node.output.dtype == np.float32 for node in nodes):
        return Form.PLANAR_FLOAT
    is_planar = all(node is node.graph.sink or node.is_op(*RESHAPES, "Transpose") for node in nodes)
    return Form.PLANAR_HALF if is_planar else Form.CHANNELS_LAST
