"""Attention, which TensorRT fuses into one kernel if it is all of one type."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from trtsurgeon.graph import Builder, Graph, Node, Value
from trtsurgeon.graph.evaluate import RESHAPES
from trtsurgeon.lowering.job import Job
from trtsurgeon.ops.base import HALF_MAX

_PRODUCTS = ("MatMul", "Einsum")
_VIEWS = (*RESHAPES, "Transpose", "Dropout")
_ON_LOGITS = (*_VIEWS, "Add", "Sub", "Mul", "Div", "Where", "Clip", "Max", "Min", "Cast")
_LONGEST_PATH = 12  # nodes from the product of queries and keys to the Softmax
# Its exponential is 0 beside any logit, and half has room to add a logit or another mask to it.
_MASKED = -HALF_MAX / 4


@dataclass(frozen=True)
class Attention:
    on_logits: tuple[Node, ...]  # from the product of queries and keys to the Softmax
    nodes: frozenset[Node]  # those, and on to the product with the values


def find_attention(graph: Graph) -> Iterator[Attention]:
    for node in graph.walk():
        if node.is_op("Softmax") and node.output.dtype == np.float32:
            before, after = _path_from_product(node.inputs[0], _LONGEST_PATH), _to_product(node)
            if before and after:
                # In a half export, an FP32 mask widens the logits. That Cast keeps its type.
                nodes = frozenset(n for n in (*before, node, *after) if not n.is_op("Cast"))
                yield Attention((*before, node), nodes)


def is_product(node: Node) -> bool:
    """Of two computed tensors: with weights, it is a linear layer."""
    return node.is_op(*_PRODUCTS) and all(value.stored is None for value in node.inputs)


def _has_stored_queries(node: Node) -> bool:
    """A simplifier computes those of a DETR's first layer, which no image has changed yet."""
    if not node.is_op("MatMul"):
        return False
    queries, keys = node.inputs
    return queries.stored is not None and (queries.rank or 0) > 2 and keys.stored is None


def _path_from_product(value: Value, room: int) -> list[Node] | None:
    node = value.producer
    if node is None or not room or not value.is_float:
        return None
    if is_product(node) or _has_stored_queries(node):
        return [node]
    if not node.is_op(*_ON_LOGITS):
        return None
    paths = filter(None, (_path_from_product(source, room - 1) for source in node.inputs if source))
    shortest = min(paths, key=len, default=None)
    return shortest and [*shortest, node]


def _to_product(node: Node) -> list[Node]:
    """PyTorch's export puts Where(IsNaN(p), 0, p) on this way."""
    found = []
    for reader in node.output.consumers:
        if is_product(reader):
            found.append(reader)
        elif reader.is_op(*_VIEWS, "Where") and (rest := _to_product(reader)):
            test = reader.inputs[0].made_by("IsNaN")
            found += [reader, *rest, *([test] if test and test.inputs[0] is node.output else [])]
    return found


def limit_masks(job: Job) -> None:
    """Raise masks such as -3.4e38 to a number that half holds.

    As -inf, they would turn a row that is all masked into NaN. A mask of -inf stays what it is.
    """
    if not job.settings.fp16:
        return
    places = [
        (node, index)
        for attention in find_attention(job.model.graph)
        for source, node in zip(attention.on_logits, attention.on_logits[1:], strict=False)
        if node.is_op("Add", "Where", "Max", "Clip")
        for index, value in enumerate(node.inputs)
        if value.dtype == np.float32 and value.producer is not source
    ]
    limited: dict[tuple[Value, Graph], Value] = {}
    for node, index in places:
        key = node.inputs[index], node.graph
        if key not in limited:
            limited[key] = _limited(Builder.replacing(node), node.inputs[index])
        node.inputs[index] = limited[key]


def _limited(b: Builder, mask: Value) -> Value:
    content = b.graph.model.content(mask)
    if content is not None:
        is_huge = np.isfinite(content) & (content < _MASKED)
        return b.weights(np.where(is_huge, np.float32(_MASKED), content)) if is_huge.any() else mask
    choice = mask.made_by("Where")
    if choice and all(value.constant is not None for value in choice.inputs[1:]):
        options = [_limited(b, value) for value in choice.inputs[1:]]
        return mask if options == choice.inputs[1:] else b.op("Where", choice.inputs[0], *options)
    is_infinite = b.op("Less", mask, float(np.finfo(np.float32).min))
    return b.op("Where", is_infinite, mask, b.op("Max", mask, _MASKED))
