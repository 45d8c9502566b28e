"""Finding the op behind a node."""

from __future__ import annotations

from collections.abc import Collection, Iterable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

import onnx

from trtsurgeon.errors import REPLACE_AGAIN, BadInput
from trtsurgeon.graph import Builder, Model, Node, Signature
from trtsurgeon.graph.checks import check_nodes, check_sizes
from trtsurgeon.graph.convert import from_proto
from trtsurgeon.graph.functions import inline_functions
from trtsurgeon.graph.inference import analyse
from trtsurgeon.ops.base import DOMAIN, OPS, PLUGIN_VERSION, PluginOp


def plugin_of(node: Node) -> PluginOp | None:
    if node.domain != DOMAIN:
        return None
    version = node.attrs.get("plugin_version", PLUGIN_VERSION)
    if node.op not in OPS or version != PLUGIN_VERSION:
        raise BadInput(
            f"Node '{node.label}' is {node.op} version {version}, which this release does not "
            "know. Upgrade trtsurgeon, or run `trtsurgeon replace` on the original model."
        )
    return OPS[node.op].of(node)


def plugin_nodes(model: Model) -> list[Node]:
    return [node for node in model.graph.walk() if node.domain == DOMAIN]


@contextmanager
def _unless_damaged(node: Node) -> Iterator[None]:
    """An op is written for the nodes that `replace` makes, and trips over others."""
    try:
        yield
    except (LookupError, ValueError, TypeError, ArithmeticError) as error:
        raise BadInput(
            f"The inputs or attributes of node '{node.label}' are damaged. {REPLACE_AGAIN}"
        ) from error


def _signatures(node: Node) -> Sequence[Signature] | None:
    op = plugin_of(node)
    if op is None:
        return None
    with _unless_damaged(node):
        signatures = op.signatures(node.inputs)
        if len(node.outputs) != len(signatures) or not all(node.inputs):
            raise ValueError("An input is left out, or the outputs are not the op's.")
    return signatures


def open_model(proto: onnx.ModelProto, folder: Path, inline: Collection[str] | None = ()) -> Model:
    """The model with all that is known of its values. See `inline_functions` for `inline`."""
    model = from_proto(inline_functions(proto, inline), folder)
    check_nodes(model)
    model.infer_custom = _signatures
    analyse(model.graph)
    check_sizes(model)
    return model


def expand(nodes: Iterable[Node]) -> None:
    """Put each plugin node's definition in its place."""
    for node in nodes:
        op = plugin_of(node)
        assert op is not None
        b = Builder.replacing(node)
        with _unless_damaged(node):
            results = op.define(b, list(node.inputs))
        for old, new in zip(list(node.outputs), results, strict=True):
            b.replace(old, new)
