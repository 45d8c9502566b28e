"""Putting ONNX's own definition of an op in the place of its node."""

from __future__ import annotations

from typing import Any

import onnx
from onnx import helper

from trtsurgeon.graph import Builder, Node, Value
from trtsurgeon.graph.convert import decode_attribute, element_type, write_node


def expand_definition(node: Node) -> list[Node] | None:
    """The nodes that took its place. None if ONNX has no definition without subgraphs."""
    schema = onnx.defs.get_schema(node.op, node.graph.model.opset)
    body = _definition(node, schema)
    if body is None or any(a.HasField("g") for inner in body.node for a in inner.attribute):
        return None
    defaults = {
        name: decode_attribute(attribute.default_value)
        for name, attribute in schema.attributes.items()
        if attribute.default_value.type
    }
    given = defaults | node.attrs
    values: dict[str, Value] = dict(zip(body.input, node.inputs, strict=False))
    b, added = Builder.replacing(node), []
    for inner in body.node:
        attrs = {
            a.name: given[a.ref_attr_name] if a.ref_attr_name else decode_attribute(a)
            for a in inner.attribute
            if not a.ref_attr_name or a.ref_attr_name in given
        }
        inputs = [values.get(name) or None for name in inner.input]
        added.append(b.node(inner.op_type, inputs, len(inner.output), **attrs))
        values.update(zip(inner.output, added[-1].outputs, strict=True))
    for old, name in zip(list(node.outputs), body.output, strict=False):
        if old and old.consumers:
            b.replace(old, values[name])
    return added


def _definition(node: Node, schema: Any) -> onnx.FunctionProto | None:
    opset = node.graph.model.opset
    if fixed := [n for n in schema.function_opset_versions if n <= opset]:
        return onnx.FunctionProto.FromString(schema.get_function_with_opset_version(max(fixed)))
    versions = [n for n in schema.context_dependent_function_opset_versions if n <= opset]
    if not versions:
        return None
    types = [
        helper.make_tensor_type_proto(element_type(v.dtype), v.shape) if v else onnx.TypeProto()
        for v in node.inputs
    ]
    body = schema.get_context_dependent_function_with_opset_version(
        max(versions),
        write_node(node, onnx.NodeProto()).SerializeToString(),
        [each.SerializeToString() for each in types],
    )
    return onnx.FunctionProto.FromString(body) if body else None
