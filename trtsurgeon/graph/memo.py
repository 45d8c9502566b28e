"""Caching inference by node. An export has thousands of nodes, and few that differ."""

from __future__ import annotations

from collections.abc import Callable, Hashable
from typing import Generic, TypeVar

from trtsurgeon.graph.ir import Array, Node

Answer = TypeVar("Answer")

_MOST_ANSWERS = 1 << 15
_PLAIN = (int, float, str, list)


class Memo(Generic[Answer]):
    def __init__(self) -> None:
        self._answers: dict[Hashable, Answer] = {}

    def ask(self, node: Node, inputs: Hashable, compute: Callable[[], Answer]) -> Answer:
        """`inputs` must hold all that `compute` reads beside the node's own fields."""
        if not all(isinstance(value, _PLAIN) for value in node.attrs.values()):
            return compute()
        present = tuple(map(bool, node.inputs)), tuple(map(bool, node.outputs))
        # The text tells 1 from 1.0, and 0.0 from -0.0.
        key = node.kind, node.graph.model.opset, repr(node.attrs), present, inputs
        try:
            return self._answers[key]
        except KeyError:
            pass
        if len(self._answers) >= _MOST_ANSWERS:
            self._answers.clear()
        answer = self._answers[key] = compute()
        return answer


def array_key(array: Array) -> Hashable:
    return array.dtype, array.shape, array.tobytes()
