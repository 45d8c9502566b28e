"""Refusing damaged models, so that rules may rely on each op's schema.

onnx.checker is too strict for that: it also refuses files that every runtime takes.
"""

from __future__ import annotations

from typing import Any

import onnx
from google.protobuf.message import Message
from onnx.defs import OpSchema

from trtsurgeon.errors import BadInput
from trtsurgeon.graph.ir import Model, Node

_MOST_ELEMENTS = 2**36
# Runtimes read other numbers than 0 and 1 as true for some of these, and as false for others.
_FLAGS = ("largest", "sorted", "ceil_mode", "keepdims", "allowzero", "noop_with_empty_axes")


def check_text(proto: onnx.ModelProto) -> None:
    """Protobuf hands over bytes where a name is not UTF-8."""
    pending: list[Message] = [proto]
    while pending:
        for field, content in pending.pop().ListFields():
            if field.type not in (field.TYPE_MESSAGE, field.TYPE_STRING):
                continue
            items: Any = [content] if isinstance(content, Message | str | bytes) else content
            if field.type == field.TYPE_MESSAGE:
                pending.extend(items)
            elif damaged := next((item for item in items if isinstance(item, bytes)), None):
                raise BadInput(
                    f"The model's {field.name} {damaged[:60]!r} is not UTF-8 text. "
                    "Export or download the model again."
                )


def check_sizes(model: Model) -> None:
    outputs = (value for node in model.graph.walk() for value in node.outputs)
    for value in (*model.graph.inputs, *outputs):
        if (value.size or 0) > _MOST_ELEMENTS:
            raise BadInput(
                f"The tensor '{value.name}' is {list(value.shape or ())}, which is over the limit "
                "of 2^36 elements. Export the model with smaller or dynamic shapes."
            )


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
        if name in _FLAGS and node.attrs.get(name, 0) not in (0, 1):
            return f"has an attribute {name} that is neither 0 nor 1"
    return None
