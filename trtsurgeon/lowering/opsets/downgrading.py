"""Bringing a model down to the opset that a parser knows.

A parser takes any opset, and ignores the inputs and attributes that came after its own. So a node
is respelled, or gives way to its definition, or is refused.
"""

from __future__ import annotations

from collections.abc import Iterator

import onnx
from onnx import defs

from trtsurgeon.graph import Builder, Node
from trtsurgeon.graph.convert import decode_attribute
from trtsurgeon.graph.inference import analyse
from trtsurgeon.lowering.job import Job
from trtsurgeon.lowering.opsets.definitions import expand_definition
from trtsurgeon.lowering.opsets.older_spellings import OLDER_SPELLINGS, REVIEWED_OPSET, NoSpelling


def expand_missing_ops(job: Job) -> None:
    """Ops that the parser lacks, or whose later inputs and attributes it would ignore."""
    model, ceiling = job.model, job.target.opset
    pending = [node for node in model.graph.walk() if defs.has(node.kind, model.opset)]
    for node in pending:  # a definition can hold such ops too
        is_missing = node.op in job.target.missing_ops or not defs.has(node.op, ceiling)
        if is_missing or (
            node.op not in OLDER_SPELLINGS and any(_later(node, model.opset, ceiling))
        ):
            pending.extend(expand_definition(node) or ())


def lower_opset(job: Job) -> None:
    model, ceiling = job.model, job.target.opset
    source = model.opset
    if source <= ceiling:
        return
    nodes = [node for node in model.graph.walk() if node.kind == node.op]
    if source > defs.onnx_opset_version():
        problem = f"It is of opset {source}, which onnx {onnx.__version__} does not know."
        for node in nodes[:1]:
            job.refuse(node.label, problem, f"Export it with opset {ceiling}, or upgrade onnx.")
        return
    model.opsets[""] = ceiling
    for node in nodes:
        if (
            not defs.has(node.op, source)
            or defs.get_schema(node.op, source).since_version <= ceiling
        ):
            continue
        try:
            _respell(node, source, ceiling)
        except NoSpelling as what:
            job.refuse(
                node.label,
                f"Its parser knows opset {ceiling}, which has no {what}.",
                f"Export the model without that, or with opset {ceiling}.",
            )
    analyse(model.graph)


def _respell(node: Node, source: int, ceiling: int) -> None:
    if not defs.has(node.op, ceiling):
        raise NoSpelling(node.op)
    op = node.op
    if op in OLDER_SPELLINGS:
        OLDER_SPELLINGS[op](Builder.replacing(node), node)
    for what in _later(node, source, ceiling):
        raise NoSpelling(f"{op} {what}")
    for name in node.attrs.keys() - defs.get_schema(op, ceiling).attributes.keys():
        del node.attrs[name]


def _later(node: Node, source: int, ceiling: int) -> Iterator[str]:
    """What the node uses that its op gained after `ceiling`."""
    if source <= ceiling:
        return
    new, old = defs.get_schema(node.op, source), defs.get_schema(node.op, ceiling)
    for formal, value in list(zip(new.inputs, node.inputs, strict=False))[len(old.inputs) :]:
        if value:
            yield f"with the input {formal.name}"
    for name, value in node.attrs.items():
        if name in new.attributes and name not in old.attributes:
            default = new.attributes[name].default_value
            if not default.type or value != decode_attribute(default):
                yield f"with {name} = {value}"
    if (
        new.since_version > REVIEWED_OPSET
        and new.doc != defs.get_schema(node.op, REVIEWED_OPSET).doc
    ):
        yield f"as opset {new.since_version} defines it"
