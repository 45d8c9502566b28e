"""Which axes of a tensor hold its images, its channels and its pixels.

Tokens count as maps of one column, and a matrix of anything else as maps of one pixel. Any reading
of the axes gives right results, since moves are traced under it. These find the most layers.
"""

from __future__ import annotations

from collections.abc import Sequence
from enum import Enum, auto
from typing import NamedTuple

import numpy as np

from trtsurgeon.graph import Array, Graph, Node, Value
from trtsurgeon.graph.evaluate import RESHAPES
from trtsurgeon.graph.matching import uncast
from trtsurgeon.lowering.chain.tracing import Places
from trtsurgeon.lowering.chain.trials import Trial
from trtsurgeon.runtime.tensors import Lengths


class Size(NamedTuple):
    images: int
    height: int
    width: int


class Order(Enum):
    """Of tokens. Exporters also merge their first two axes into the rows of a matrix."""

    BATCH_FIRST = auto()  # [B, N, C]
    SEQUENCE_FIRST = auto()  # [N, B, C]


class Axes(NamedTuple):
    """Of one tensor in one trial."""

    shape: Lengths
    order: Order | None  # None for maps
    batch: int  # the model's

    @property
    def channel_axis(self) -> int:
        return len(self.shape) - 1 if self.order else 1

    @property
    def size(self) -> Size:
        if not self.order:
            return Size(self.shape[0], *(self.shape[2:] or (1, 1)))
        if len(self.shape) == 2:
            return Size(self.batch, self.shape[0] // self.batch, 1)
        images, tokens = self.shape[:2][:: self._direction]
        return Size(images, tokens, 1)

    @property
    def _direction(self) -> int:
        return -1 if self.order is Order.SEQUENCE_FIRST else 1

    def places(self, image: Array, channel: Array, y: Array, x: Array) -> Places:
        if not self.order:
            return [image, channel, y, x][: len(self.shape)]
        outer, inner = (image, y)[:: self._direction]
        if len(self.shape) == 3:
            return [outer, inner, channel]
        return [outer * self.size[:2][:: self._direction][1] + inner, channel]

    def coordinates(self, places: Places) -> list[Array]:
        """The other way."""
        zero = np.zeros((1, 1), np.int64)
        if not self.order:
            return [*places, zero, zero][:4]
        *leading, channel = places
        if len(leading) == 1:
            leading = list(np.divmod(leading[0], self.size[:2][:: self._direction][1]))
        image, y = leading[:: self._direction]
        return [image, channel, y, zero]


def find_tokens(graph: Graph, trials: Sequence[Trial]) -> dict[Value, Order]:
    orders: dict[Value, Order] = {}
    for value in trials[0].shapes:
        if _ranks(value, trials) == {3}:
            is_turned = _is_batch(value, 1, trials) and not _is_batch(value, 0, trials)
            orders[value] = Order.SEQUENCE_FIRST if is_turned else Order.BATCH_FIRST
    for node in graph.nodes:
        for value in node.outputs:
            order = _order_of_rows(node, orders, trials) if _may_be_rows(value, trials) else None
            if order:
                orders[value] = order
    return orders


def _ranks(value: Value, trials: Sequence[Trial]) -> set[int]:
    return {len(trial.shapes.get(value, ())) for trial in trials}


def _is_batch(value: Value, axis: int, trials: Sequence[Trial]) -> bool:
    return all(trial.shapes[value][axis] == trial.batch for trial in trials)


def _may_be_rows(value: Value, trials: Sequence[Trial]) -> bool:
    """The batch or the number of tokens must be fixed, for a Reshape to part them."""
    if _ranks(value, trials) != {2} or _is_batch(value, 0, trials):
        return False
    counts, rests = zip(*(divmod(t.shapes[value][0], t.batch) for t in trials), strict=True)
    return not any(rests) and 1 in (len(set(counts)), len({trial.batch for trial in trials}))


def _order_of_rows(node: Node, orders: dict[Value, Order], trials: Sequence[Trial]) -> Order | None:
    computed = (v for v in node.inputs if v and uncast(v).stored is None and v.constant is None)
    source = next(computed, None)
    if source is None or _ranks(source, trials) == {2}:
        return orders.get(source) if source else None
    if not node.is_op(*RESHAPES) or min(_ranks(source, trials)) < 3:
        return None
    if _is_batch(source, 0, trials):
        return Order.BATCH_FIRST
    is_turned = all(t.shapes[source][0] * t.batch == t.shapes[node.output][0] for t in trials)
    has_batch_second = source in orders or _is_batch(source, 1, trials)  # maybe with its heads
    return Order.SEQUENCE_FIRST if is_turned and has_batch_second else None
