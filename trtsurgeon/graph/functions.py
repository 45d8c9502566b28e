"""Inlining a model's local functions."""

from __future__ import annotations

import copy
from collections.abc import Collection, Iterable, Iterator

import onnx
import onnx.inliner
from google.protobuf.message import DecodeError

from trtsurgeon.errors import BadInput

_DEEPEST_CALL = 100  # as in ONNX's inliner
_MOST_NODES = 250_000
_MOST_BYTES = 1 << 30


def walk_nodes(nodes: Iterable[onnx.NodeProto]) -> Iterator[onnx.NodeProto]:
    for node in nodes:
        yield node
        for attribute in node.attribute:
            yield from walk_nodes(attribute.g.node)


def _check_expansion(proto: onnx.ModelProto) -> None:
    """Forty functions that each call the next twice make a trillion nodes."""
    functions = {(f.domain, f.name, f.overload): f for f in proto.functions}
    known: dict[tuple[str, str, str], tuple[int, int]] = {}

    def added_by_calls(nodes: Iterable[onnx.NodeProto], depth: int) -> tuple[int, int]:
        keys = [(node.domain, node.op_type, node.overload) for node in walk_nodes(nodes)]
        calls = [key for key in keys if key in functions]
        if calls and depth == _DEEPEST_CALL:
            raise BadInput(
                f"The local function '{calls[0][1]}' calls itself, or lies over {_DEEPEST_CALL} "
                "calls deep. Export the model without functions."
            )
        for key in calls:
            if key not in known:
                body = functions[key].node
                count, size = added_by_calls(body, depth + 1)
                known[key] = count + len(list(walk_nodes(body))), size + functions[key].ByteSize()
        return sum(known[key][0] for key in calls), sum(known[key][1] for key in calls)

    count, size = added_by_calls(proto.graph.node, 0)
    if count > _MOST_NODES or size > _MOST_BYTES:
        raise BadInput(
            f"The local functions expand to {count} nodes in {size} bytes; the limits are "
            f"{_MOST_NODES} nodes and 1 GiB. Export the model without functions."
        )


def _with_defaults(proto: onnx.ModelProto, called: Collection[tuple[str, str]]) -> onnx.ModelProto:
    """Calls with their default attributes written out, since ONNX's inliner drops those."""
    defaults = {
        (function.domain, function.name, function.overload): function.attribute_proto
        for function in proto.functions
        if function.attribute_proto and (function.domain, function.name) in called
    }
    if not defaults:
        return proto
    proto = copy.deepcopy(proto)
    for nodes in (proto.graph.node, *(function.node for function in proto.functions)):
        for node in walk_nodes(nodes):
            given = {attribute.name for attribute in node.attribute}
            known = defaults.get((node.domain, node.op_type, node.overload), ())
            node.attribute.extend(default for default in known if default.name not in given)
    return proto


def inline_functions(proto: onnx.ModelProto, holding: Collection[str] | None) -> onnx.ModelProto:
    """Inline the functions that hold one of these ops, directly or through calls; None for all.

    A function's attributes and shapes differ from call to call, so it cannot be rewritten in place.
    """
    if not proto.functions:
        return proto
    _check_expansion(proto)
    chosen: set[tuple[str, str]] = set()
    while (
        more := {
            (function.domain, function.name)
            for function in proto.functions
            for node in walk_nodes(function.node)
            if holding is None or node.op_type in holding or (node.domain, node.op_type) in chosen
        }
        - chosen
    ):
        chosen |= more
    while chosen:
        # Callers first: only then is it known which attributes their calls leave to a default.
        callers = [f for f in proto.functions if (f.domain, f.name) in chosen]
        outermost = chosen - {(n.domain, n.op_type) for f in callers for n in walk_nodes(f.node)}
        if not outermost:
            raise BadInput(
                "The local functions call each other in a cycle. Export the model again."
            )
        try:
            proto = onnx.inliner.inline_selected_functions(
                _with_defaults(proto, outermost), sorted(outermost)
            )
        except (RuntimeError, onnx.checker.ValidationError) as error:
            raise BadInput(
                f"The local functions cannot be inlined: {error}. Export without them."
            ) from error
        except DecodeError as error:
            raise BadInput(
                "With its local functions inlined, the model nests subgraphs over 30 deep. "
                "Export it with fewer nested branches and loops."
            ) from error
        chosen -= outermost
    return proto
