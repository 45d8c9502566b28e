"""Between ONNX messages and the graph in memory. What no pass touched comes out as it went in."""

from __future__ import annotations

from collections import ChainMap
from collections.abc import Container
from pathlib import Path
from typing import Any

import numpy as np
import onnx
from google.protobuf.message import Message
from onnx import helper

from trtsurgeon.errors import BadInput
from trtsurgeon.graph.ir import DType, Graph, Model, Node, Signature, Value


def from_proto(proto: onnx.ModelProto, folder: Path) -> Model:
    model = Model(proto, folder)
    _read_graph(model.graph, ChainMap())
    return model


def _read_graph(graph: Graph, outer: ChainMap[str, Value]) -> None:
    proto, model = graph.proto, graph.model
    scope = outer.new_child()
    own = scope.maps[0]

    def define(name: str) -> Value:
        if name in own:
            raise BadInput(f"The tensor '{name}' is defined twice. Export the model again.")
        value = Value(name)
        if name:
            model.names.add(name)
            own[name] = value
        return value

    def find(name: str, reader: str) -> Value:
        if name and name not in scope:
            raise BadInput(f"{reader} '{name}', which nothing produces. Export the model again.")
        return scope[name] if name else Value("")

    graph.inputs = [define(info.name) for info in proto.input]
    for tensor in proto.initializer:
        value = own.get(tensor.name) or define(tensor.name)
        value.initializer = tensor
        graph.initializers.append(value)
    for sparse in proto.sparse_initializer:
        define(sparse.values.name)
    # Outputs first, since files with nodes out of order do occur.
    for entry in proto.node:
        outputs = [define(name) for name in entry.output]
        graph.nodes.append(
            Node(
                graph, entry.op_type, (), outputs, name=entry.name, domain=entry.domain, proto=entry
            )
        )
        model.names.add(entry.name)
    for node, entry in zip(graph.nodes, proto.node, strict=True):
        node.inputs.extend([find(name, f"Node '{node.label}' reads") for name in entry.input])
        for attribute in entry.attribute:
            if attribute.type == onnx.AttributeProto.GRAPH:
                node.attrs[attribute.name] = body = Graph(model, attribute.g)
                _read_graph(body, scope)
            else:
                node.attrs[attribute.name] = decode_attribute(attribute)
    graph.outputs.extend([find(info.name, "The graph has the output") for info in proto.output])
    for info in (*proto.value_info, *proto.output, *proto.input):
        if info.name in own:
            own[info.name].declared = info
    graph.spare = {value for value in graph.initializers if not value.outputs}


def decode_attribute(attribute: onnx.AttributeProto) -> Any:
    try:
        value = helper.get_attribute_value(attribute)
    except ValueError as error:
        raise BadInput(
            f"The attribute '{attribute.name}' is damaged. Export the model again."
        ) from error
    return value.decode(errors="surrogateescape") if isinstance(value, bytes) else value


def to_proto(model: Model) -> onnx.ModelProto:
    model.graph.tidy()
    proto = onnx.ModelProto()
    copy_fields(model.proto, proto, but={"graph", "metadata_props", "opset_import"})
    _write_graph(model.graph, proto.graph)
    helper.set_model_props(proto, model.metadata)
    originals = {entry.domain: entry for entry in model.proto.opset_import}
    for domain, version in model.opsets.items():
        proto.opset_import.append(originals.get(domain) or helper.make_opsetid(domain, version))
        proto.opset_import[-1].version = version
    return proto


def _write_graph(graph: Graph, proto: onnx.GraphProto) -> None:
    copy_fields(graph.proto, proto, but={"node", "initializer", "input", "output", "value_info"})
    proto.input.extend(value_info(value) for value in graph.inputs)
    proto.output.extend(value_info(value) for value in graph.outputs)
    for value in graph.initializers:
        assert value.initializer is not None
        tensor = proto.initializer.add()
        tensor.CopyFrom(value.initializer)
        tensor.name = value.name
    interface = {*graph.inputs, *graph.outputs}
    described = [value for value in graph.initializers if value.declared]
    for node in graph.nodes:
        write_node(node, proto.node.add())
        # No tool can infer the outputs of the custom nodes that we add.
        is_new_custom = node.proto is None and bool(node.domain)
        described.extend(value for value in node.outputs if value.declared or is_new_custom)
    proto.value_info.extend(value_info(value) for value in described if value not in interface)


def write_node(node: Node, proto: onnx.NodeProto) -> onnx.NodeProto:
    originals = {}
    if node.proto is not None:
        copy_fields(node.proto, proto, but={"input", "output", "attribute"})
        originals = {attribute.name: attribute for attribute in node.proto.attribute}
    proto.op_type = node.op
    if node.name:
        proto.name = node.name
    if node.domain:
        proto.domain = node.domain
    proto.input.extend(value.name for value in node.inputs)
    proto.output.extend(value.name for value in node.outputs)
    for name, value in node.attrs.items():
        if isinstance(value, Graph):
            _write_graph(value, proto.attribute.add(name=name, type=onnx.AttributeProto.GRAPH).g)
        elif name in originals and _is_unchanged(value, originals[name]):
            proto.attribute.append(originals[name])
        else:
            proto.attribute.append(helper.make_attribute(name, value))
    return proto


def _is_unchanged(value: Any, attribute: onnx.AttributeProto) -> bool:
    original = decode_attribute(attribute)
    return value is original or bool(value == original)


def copy_fields(source: Message, target: Message, but: Container[str]) -> None:
    kept = {field.name: value for field, value in source.ListFields() if field.name not in but}
    target.MergeFrom(type(source)(**kept))


def element_type(dtype: DType | type | None) -> int:
    return 0 if dtype is None else int(helper.np_dtype_to_tensor_dtype(np.dtype(dtype)))


def numpy_type(element: int) -> DType | None:
    known = element in helper.get_all_tensor_dtypes()
    return helper.tensor_dtype_to_np_dtype(element) if known else None


def inferred_info(value: Value) -> onnx.ValueInfoProto:
    """Without our symbols, which mean nothing outside this process."""
    shape = value.shape and [dim if isinstance(dim, int) else None for dim in value.shape]
    return helper.make_tensor_value_info(value.name, element_type(value.dtype), shape)


def value_info(value: Value) -> onnx.ValueInfoProto:
    if value.declared is None:
        return inferred_info(value)
    info = onnx.ValueInfoProto()
    info.CopyFrom(value.declared)
    info.name = value.name
    if info.type.HasField("tensor_type") and not info.type.tensor_type.elem_type:
        info.type.tensor_type.elem_type = element_type(value.dtype)  # no runtime loads it without
    return info


def read_type(type_: onnx.TypeProto) -> Signature:
    tensor = type_.tensor_type
    if not tensor.HasField("shape"):
        return numpy_type(tensor.elem_type), None
    shape = [
        dim.dim_value if dim.HasField("dim_value") and dim.dim_value >= 0 else dim.dim_param or None
        for dim in tensor.shape.dim
    ]
    return numpy_type(tensor.elem_type), shape
