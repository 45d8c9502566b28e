"""The trip count of a Loop.

TensorFlow writes `for i in range(n)` as a trip count, a counter in the state, and a condition that
compares the counter with n. The condition then adds nothing, but that has to be shown.
"""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np

from trtsurgeon.graph.ir import Graph, Node, Value
from trtsurgeon.graph.lengths import single_length
from trtsurgeon.graph.matching import either_way, origin
from trtsurgeon.graph.symbols import LONGEST_AXIS, Dim

_COUNTING_TYPES = (np.int32, np.int64, np.float32, np.float64)


def trip_count(loop: Node) -> Dim | None:
    """None if it depends on the data. The body must have been analysed."""
    body = loop.bodies[0]
    if not 2 <= len(body.inputs) == len(loop.inputs) <= len(body.outputs) + 1:
        return None
    counters, given, start = _Counters(loop, body), loop.input(0), loop.input(1)
    # Each test lets trip j run if j + lead < limit.
    stated = [(0, single_length(given))] if given else []
    first = list(counters.tests(start, is_first=True)) if start else []
    later = list(counters.tests(body.outputs[0], is_first=False))
    tests = [*stated, *first, *later]
    if any(limit is None for _, limit in tests):
        return None
    limits = {limit for lead, limit in stated + later if lead == 0 and not _is_endless(limit)}
    if len(limits) != 1 or (trips := limits.pop()) is None:
        return None
    is_slack = (lead <= 0 and (limit == trips or _is_endless(limit)) for lead, limit in tests)
    can_skip = (0, trips) in stated + first or (isinstance(trips, int) and trips > 0)
    is_length = not loop.graph.model.symbols.may_be_negative(trips)
    return trips if all(is_slack) and can_skip and is_length else None


def _is_endless(limit: Dim | None) -> bool:
    return isinstance(limit, int) and limit >= LONGEST_AXIS


def _uncast(value: Value) -> Value:
    while (cast := origin(value).made_by("Cast")) and all(
        v.dtype is not None and v.dtype in _COUNTING_TYPES for v in (cast.inputs[0], cast.output)
    ):
        if cast.inputs[0].is_float and not cast.output.is_float:
            break
        value = cast.inputs[0]
    return origin(value)


def _whole(value: Value) -> int | None:
    number = value.scalar
    return int(number) if number is not None and float(number).is_integer() else None


class _Counters:
    def __init__(self, loop: Node, body: Graph) -> None:
        self._body = body
        self._offsets = {body.inputs[0]: 0}  # from the number of the trip
        self._unchanged: dict[Value, Value] = {}
        for given, state, result in zip(
            loop.inputs[2:], body.inputs[2:], body.outputs[1:], strict=False
        ):
            steps = either_way(origin(result).made_by("Add"))
            if origin(result) is state:
                self._unchanged[state] = given
            elif any(a is state and b.scalar == 1 for a, b in steps) and (
                (first := _whole(given)) is not None
            ):
                self._offsets[state] = first

    def tests(self, condition: Value, is_first: bool) -> Iterator[tuple[int, Dim | None]]:
        condition = origin(condition)
        if condition.scalar or condition is self._body.inputs[1]:
            return
        if both := condition.made_by("And"):
            for part in both.inputs:
                yield from self.tests(part, is_first)
        elif less := condition.made_by("Less"):
            counter, limit = map(_uncast, less.inputs)
            offset = _whole(counter) if is_first else self._offset(counter)
            limit = _uncast(self._unchanged.get(limit, limit))
            length = _whole(limit) if limit.is_float else single_length(limit)
            # The body's test is for the next trip.
            yield (0, None) if offset is None else (offset if is_first else offset - 1, length)
        else:
            yield 0, None

    def _offset(self, counter: Value) -> int | None:
        for base, step in either_way(counter.made_by("Add")):
            if base in self._offsets and (number := _whole(step)) is not None:
                return self._offsets[base] + number
        return self._offsets.get(counter)
