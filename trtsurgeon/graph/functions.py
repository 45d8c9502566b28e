"""Local functions."""

from __future__ import annotations

from collections.abc import Collection, Iterable, Iterator

import onnx
import onnx.inliner

from trtsurgeon.errors import BadInput


def _walk(nodes: Iterable[onnx.NodeProto]) -> Iterator[onnx.NodeProto]:
    for node in nodes:
        yield node
        for attribute in node.attribute:
            yield from _walk(attribute.g.node)


def inline_functions(proto: onnx.ModelProto, holding: Collection[str] | None) -> onnx.ModelProto:
    """Inline the functions that hold one of these ops, directly or through calls; None for all.

    A function's attributes and shapes differ from call to call, so it cannot be rewritten in place.
    """
    chosen: set[tuple[str, str]] = set()
    while (
        more := {
            (function.domain, function.name)
            for function in proto.functions
            for node in _walk(function.node)
            if holding is None or node.op_type in holding or (node.domain, node.op_type) in chosen
        }
        - chosen
    ):
        chosen |= more
    if not chosen:
        return proto
    try:
        return onnx.inliner.inline_selected_functions(proto, sorted(chosen))
    except (RuntimeError, onnx.checker.ValidationError) as error:
        raise BadInput(
            f"The local functions cannot be inlined: {error}. Export without them."
        ) from error
