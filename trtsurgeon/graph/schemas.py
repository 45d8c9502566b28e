"""The output types and shapes of one node, as ONNX's schema for its op infers them."""

from __future__ import annotations

from collections.abc import Hashable

import onnx
from onnx import helper, numpy_helper

from trtsurgeon.graph.convert import element_type, numpy_type, read_type, write_node
from trtsurgeon.graph.ir import Array, Node, Shape, Signature, Value
from trtsurgeon.graph.lengths import LONGEST_SHAPE
from trtsurgeon.graph.memo import Memo, array_key

_POOLS = ("MaxPool", "AveragePool", "LpPool")
_POOLS_ROUND_AS_RUNTIMES_DO = 22  # from this opset on
_SCHEMA_ANSWERS: Memo[list[Signature] | None] = Memo()


def from_schema(node: Node) -> list[Signature] | None:
    inputs = tuple(map(_known_of, node.inputs))
    signatures = _SCHEMA_ANSWERS.ask(node, inputs, lambda: _work_out_from_schema(node))
    return signatures and [(dtype, shape and list(shape)) for dtype, shape in signatures]


def _known_of(value: Value) -> Hashable:
    content = _small_content(value)
    # numpy takes None for float64.
    return value.dtype is None, value.dtype, value.shape, content is not None and array_key(content)


def _small_content(value: Value) -> Array | None:
    content = value.constant
    return content if content is not None and content.size <= LONGEST_SHAPE else None


def _work_out_from_schema(node: Node) -> list[Signature] | None:
    opset = node.graph.model.opset
    if node.is_op(*_POOLS):
        opset = max(opset, _POOLS_ROUND_AS_RUNTIMES_DO)
    inputs = [value for value in node.inputs if value]
    if any(value.dtype is None for value in inputs):
        return [(numpy_type(node.attrs.get("to", 0)), None)] if node.is_op("Cast") else None
    data = {
        value.name: numpy_helper.from_array(content)
        for value in inputs
        if (content := _small_content(value)) is not None
    }
    inferred = _ask_onnx(node, opset, {value: value.shape for value in inputs}, data)
    if inferred is None:  # it rejects some shapes that runtimes take, such as TopK of nothing
        inferred = _ask_onnx(node, opset, dict.fromkeys(inputs), {})
    if inferred is None:
        return None
    signatures = [read_type(inferred.get(value.name, onnx.TypeProto())) for value in node.outputs]
    is_dilated = node.is_op(*_POOLS) and any(step != 1 for step in node.attrs.get("dilations", ()))
    if node.attrs.get("auto_pad", "NOTSET") != "NOTSET" and (
        is_dilated or node.attrs.get("ceil_mode")
    ):
        # Here onnxruntime's lengths differ from ONNX's.
        return [(t, s and [*s[:2], *[None] * (len(s) - 2)]) for t, s in signatures]
    return signatures


def _ask_onnx(
    node: Node, opset: int, shapes: dict[Value, Shape | None], data: dict[str, onnx.TensorProto]
) -> dict[str, onnx.TypeProto] | None:
    types = {
        value.name: helper.make_tensor_type_proto(element_type(value.dtype), shape)
        for value, shape in shapes.items()
    }
    try:
        schema = onnx.defs.get_schema(node.op, opset)
        if not schema.has_type_and_shape_inference_function:  # early GreaterOrEqual, for one
            schema = onnx.defs.get_schema(node.op)
        return onnx.shape_inference.infer_node_outputs(
            schema,
            write_node(node, onnx.NodeProto()),
            {**types, "": onnx.TypeProto()},
            data,
            opset_imports=[helper.make_opsetid("", opset)],
        )
    except Exception:  # the runtime will say what is wrong with the node; here it is just unknown
        return None
