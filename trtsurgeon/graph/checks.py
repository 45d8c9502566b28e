"""Refusing nodes that break their op's schema, so that rules may rely on it.

onnx.checker is too strict for that: it also refuses files that every runtime takes.
"""

from __future__ import annotations

import onnx
from onnx.defs import OpSchema

from trtsurgeon.errors import BadInput
from trtsurgeon.graph.ir import Model, Node


def check_nodes(model: Model) -> None:
    for node in model.graph.walk():
        if onnx.defs.has(node.kind, model.opset) and (fault := _fault(node, model.opset)):
            raise BadInput(f"The {node.op} node '{node.label}' {fault}. Export the model again.")


def _fault(node: Node, opset: int) -> str | None:
    schema = onnx.defs.get_schema(node.op, opset)
    for side, values, formals, most in (
        ("input", node.inputs, schema.inputs, schema.max_input),
        ("output", node.outputs, schema.outputs, schema.max_output),
    ):
        if len(values) > most:
            return f"has too many {side}s"
        for index, formal in enumerate(formals):
            is_optional = formal.option == OpSchema.FormalParameterOption.Optional
            is_needed = not is_optional and formal.min_arity > 0
            if is_needed and (index >= len(values) or not values[index]):
                return f"lacks its {side} {formal.name}"
    given = (
        {attribute.name: attribute.type for attribute in node.proto.attribute} if node.proto else {}
    )
    for name, attribute in schema.attributes.items():
        if name not in given and attribute.required:
            return f"lacks its attribute {name}"
        if name in given and given[name] != int(attribute.type):  # type: ignore[call-overload]
            return f"has an attribute {name} of the wrong type"
    return None
