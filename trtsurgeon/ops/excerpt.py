"""Some of a model's nodes as a model of their own."""

from __future__ import annotations

from collections.abc import Sequence

import onnx
from onnx import helper

from trtsurgeon.graph import Model, Node, Tensors, Value
from trtsurgeon.graph.convert import element_type, write_node
from trtsurgeon.ops.catalog import open_model


def excerpt(model: Model, nodes: Sequence[Node], feed: Tensors, outputs: Sequence[Value]) -> Model:
    proto = helper.make_model(
        onnx.GraphProto(name="step"),
        ir_version=model.proto.ir_version,
        opset_imports=[helper.make_opsetid(*entry) for entry in model.opsets.items()],
    )
    graph = proto.graph
    for node in nodes:
        write_node(node, graph.node.add())
    for value in dict.fromkeys(value for node in nodes for value in node.reads()):
        if value.initializer is not None:
            graph.initializer.append(value.initializer)
            graph.initializer[-1].name = value.name
    graph.input.extend(
        helper.make_tensor_value_info(name, element_type(array.dtype), array.shape)
        for name, array in feed.items()
    )
    graph.output.extend(
        helper.make_tensor_value_info(value.name, element_type(value.dtype), None)
        for value in outputs
    )
    return open_model(proto, model.folder)
