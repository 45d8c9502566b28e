"""Where a chain of Reshapes, Transposes and Slices puts each element, found by running it.

A shape may have one open length, such as the batch, which the chain must leave whole.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence

import numpy as np

from trtsurgeon.graph.evaluate import RESHAPES, evaluate
from trtsurgeon.graph.ir import Array, Node, Value
from trtsurgeon.graph.matching import changes_nothing

_TRIAL_LENGTH = 2  # of an open axis: the least at which its place in the order shows


def _open_lengths(value: Value) -> list[str]:
    return [dim for dim in value.shape or () if isinstance(dim, str)]


def _is_followed(node: Node, result: Value) -> bool:
    source = node.input(0)
    if source is None or any(v.shape is None or _open_lengths(v)[1:] for v in (source, result)):
        return False
    if node.is_op(*RESHAPES) or changes_nothing(node):
        return True
    is_move = node.is_op("Transpose", "Slice", "Split", "Gather")
    return is_move and _open_lengths(source) == _open_lengths(result)


def shape_operand(value: Value) -> list[int]:
    """For a Reshape to the shape of a value that is followed here."""
    return [dim if isinstance(dim, int) else -1 for dim in value.shape or ()]


def _trial_shape(value: Value) -> list[int]:
    return [dim if isinstance(dim, int) else _TRIAL_LENGTH for dim in value.shape or ()]


def _moved(node: Node, result: Value, array: Array) -> Array | None:
    if node.is_op(*RESHAPES) or changes_nothing(node):
        try:
            return array.reshape(shape_operand(result))
        except ValueError:  # the open length is a multiple of something
            return None
    results = evaluate(node, {0: array})
    return None if results is None else results[node.outputs.index(result)]


def _ancestors(value: Value) -> list[Value]:
    chain = [value]
    while (node := chain[-1].producer) is not None and _is_followed(node, chain[-1]):
        chain.append(node.inputs[0])
    return chain


def common_sources(parts: Sequence[Value]) -> Iterator[tuple[Value, list[Array]]]:
    """Each tensor that all parts come from, nearest first, and their elements' places in it."""
    chains = [_ancestors(part) for part in parts]
    for source in chains[0]:
        is_usable = source.shape is not None and not _open_lengths(source)[1:]
        if not is_usable or not all(source in chain for chain in chains):
            continue
        shape = _trial_shape(source)
        known: dict[Value, Array | None] = {source: np.arange(np.prod(shape)).reshape(shape)}
        for chain in chains:
            for value in reversed(chain[: chain.index(source)]):
                assert value.producer is not None
                before = known[value.producer.inputs[0]]
                if value not in known:
                    known[value] = None if before is None else _moved(value.producer, value, before)
        places = [array for part in parts if (array := known[part]) is not None]
        if len(places) == len(parts):
            yield source, places


def is_whole(source: Value, places: Array) -> bool:
    """Whether these are all of its places, in their order."""
    return bool(places.size == np.prod(_trial_shape(source))) and is_in_order(places)


def is_in_order(places: Array) -> bool:
    return np.array_equal(places.reshape(-1), np.arange(places.size))


def later_forms(value: Value, array: Array) -> Iterator[tuple[Value, Array]]:
    """The tensors that are only reshaped or transposed from `value`, given its content."""
    for node in value.consumers:
        is_move = node.is_op(*RESHAPES, "Transpose") and node.inputs[0] is value
        if is_move and _is_followed(node, node.output):
            moved = _moved(node, node.output, array)
            if moved is not None:
                yield node.output, moved
                yield from later_forms(node.output, moved)
