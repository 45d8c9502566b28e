"""ONNX graphs in memory: reading and writing without loss, what is known of values, editing."""

from trtsurgeon.graph.builder import Builder
from trtsurgeon.graph.ir import Array, DType, Graph, Model, Node, Shape, Signature, Value
from trtsurgeon.graph.symbols import Dim

Tensors = dict[str, Array]

__all__ = [
    "Array",
    "Builder",
    "DType",
    "Dim",
    "Graph",
    "Model",
    "Node",
    "Shape",
    "Signature",
    "Tensors",
    "Value",
]
