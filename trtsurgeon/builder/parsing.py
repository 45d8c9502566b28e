"""Asking TensorRT's parser which nodes of a model it refuses."""

from __future__ import annotations

import re
from bisect import bisect_left
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import onnx

from trtsurgeon.errors import BadInput
from trtsurgeon.graph import Model, Node, Value
from trtsurgeon.graph.convert import inferred_info, to_proto
from trtsurgeon.runners.process import TensorRtProcess
from trtsurgeon.runtime.session import Session


@dataclass(frozen=True)
class ParserError:
    index: int  # of a node in the main graph, or -1
    name: str  # TensorRT 8 gives none
    text: str


Ask = Callable[[bytes], list[ParserError] | None]


@dataclass(frozen=True)
class Refused:
    node: Node | None  # None for the model as a whole
    said: str


@dataclass(frozen=True)
class ParserAnswer:
    refused: list[Refused]
    unchecked: int  # nodes that it could not be asked about, for want of their inputs' types


def parse_errors(session: Session, model: bytes, path: Path) -> list[ParserError]:
    """This runs where TensorRT is loaded. External weights are looked for beside `path`."""
    trt = session.trt
    session.load_plugins()
    builder = trt.Builder(session.logger)
    network = session.create_network(builder)
    parser = trt.OnnxParser(network, session.logger)
    parsed = parser.parse(model, str(path))
    log = session.take_errors()
    errors = [
        ParserError(error.node(), getattr(error, "node_name", str)(), _reason(error))
        for error in map(parser.get_error, range(parser.num_errors))
    ]
    return [] if parsed else errors or [ParserError(-1, "", log)]


def _reason(error: Any) -> str:
    """The words for people in a failed assertion, where it has any."""
    text = str(error.desc())
    words = re.search(r'&& "(.+)"', text, re.DOTALL)
    return words[1] if words else str(error.code().name) if text == "false" else text


def ask_parser(process: TensorRtProcess, path: Path, model: bytes) -> list[ParserError] | None:
    """None if it crashes."""
    try:
        return process.call(parse_errors, model, path)
    except BadInput:
        return None


def find_refused(model: Model, ask: Ask) -> ParserAnswer:
    """The parser may stop at its first error, so it is asked again without the nodes it named."""
    whole = to_proto(model)
    refused: list[Refused] = []
    removed: set[Node] = set()
    while True:
        proto, nodes = _without(model, whole, removed)
        errors = ask(proto.SerializeToString()) if nodes else []
        if errors is None:
            errors = [ParserError(_first_crash(proto, ask), "", "it crashes")]
        blamed = [(*_blamed(error, nodes), error.text) for error in errors]
        refused.extend(Refused(node, text) for _, node, text in blamed)
        owners = {owner for owner, _, _ in blamed if owner is not None}
        if not owners:
            seen = len(removed) + (0 if errors else len(nodes))
            return ParserAnswer(refused, len(model.graph.nodes) - seen)
        removed |= owners


def _first_crash(proto: onnx.ModelProto, ask: Ask) -> int:
    """The index of the node that ends the shortest crashing graph; -1 if no node is to blame."""

    def crashes(count: int) -> bool:
        start = onnx.ModelProto()
        start.CopyFrom(proto)
        del start.graph.node[count:], start.graph.output[:]
        return ask(start.SerializeToString()) is None

    counts = range(len(proto.graph.node) + 1)
    shortest = bisect_left(counts, True, key=crashes)
    return shortest - 1 if shortest in counts else -1


def _blamed(error: ParserError, nodes: list[Node]) -> tuple[Node | None, Node | None]:
    """The node in the main graph, and the one at fault, which may lie in its subgraphs."""
    indexed = nodes[error.index] if 0 <= error.index < len(nodes) else None
    if error.name and (indexed is None or indexed.name != error.name):
        named = ((owner, n) for owner in nodes for n in owner.walk() if n.name == error.name)
        return next(named, (indexed, indexed))
    return indexed, indexed


def _without(
    model: Model, whole: onnx.ModelProto, removed: set[Node]
) -> tuple[onnx.ModelProto, list[Node]]:
    """What removed nodes gave becomes an input. If its type is unknown, its readers go too."""
    proto = onnx.ModelProto()
    proto.CopyFrom(whole)
    for field in ("node", "output"):
        proto.graph.ClearField(field)
    nodes: list[Node] = []
    cut: set[Value] = set()
    for node, entry in zip(model.graph.nodes, whole.graph.node, strict=True):
        if node in removed or any(v in cut and not _is_typed(v) for v in node.reads()):
            cut.update(node.outputs)
        else:
            nodes.append(node)
            proto.graph.node.append(entry)
    for value in dict.fromkeys(v for node in nodes for v in node.reads() if v in cut):
        proto.graph.input.append(inferred_info(value))
    outputs = zip(model.graph.outputs, whole.graph.output, strict=True)
    proto.graph.output.extend(entry for value, entry in outputs if value not in cut)
    return proto, nodes


def _is_typed(value: Value) -> bool:
    return value.dtype is not None and value.shape is not None
