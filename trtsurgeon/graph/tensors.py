"""The tensors that a model stores, and how much data their shapes call for."""

from __future__ import annotations

import math
import sys
from collections.abc import Iterator

import onnx
from onnx import helper

from trtsurgeon.errors import BadInput

_MOST_PER_BYTE = 4  # of ONNX's packed types


def stored_tensors(model: onnx.ModelProto) -> Iterator[onnx.TensorProto]:
    graphs = [model.graph]
    nodes = [node for function in model.functions for node in function.node]
    attributes = [default for function in model.functions for default in function.attribute_proto]
    sparse: list[onnx.SparseTensorProto] = []
    while graphs or nodes or attributes:
        for graph in graphs:
            yield from graph.initializer
            sparse.extend(graph.sparse_initializer)
            nodes.extend(graph.node)
        attributes.extend(attribute for node in nodes for attribute in node.attribute)
        graphs = []
        for attribute in attributes:
            yield from [attribute.t] if attribute.HasField("t") else attribute.tensors
            graphs.extend([attribute.g] if attribute.HasField("g") else attribute.graphs)
            if attribute.HasField("sparse_tensor"):
                sparse.append(attribute.sparse_tensor)
        nodes, attributes = [], []
    yield from (part for tensor in sparse for part in (tensor.values, tensor.indices))


def byte_counts(tensor: onnx.TensorProto) -> tuple[int, int]:
    """The least and the most bytes that its data may take. They differ for packed types."""
    if min(tensor.dims, default=0) < 0:
        raise BadInput(f"The tensor '{tensor.name}' has a negative length. Export the model again.")
    if tensor.data_type not in helper.get_all_tensor_dtypes():
        return 0, sys.maxsize  # a later ONNX may define it
    dtype = helper.tensor_dtype_to_np_dtype(tensor.data_type)
    most = math.prod(tensor.dims) * dtype.itemsize
    may_be_packed = dtype.itemsize == 1 and dtype.kind not in "biu"
    return -(-most // _MOST_PER_BYTE) if may_be_packed else most, most


def check_data(tensor: onnx.TensorProto, external_bytes: int | None) -> None:
    """Refuse data that does not fill the shape, without unpacking it."""
    least, most = byte_counts(tensor)
    if external_bytes is not None:
        found = external_bytes
    elif tensor.HasField("raw_data"):
        found = len(tensor.raw_data)
    elif tensor.data_type not in helper.get_all_tensor_dtypes():
        return
    else:
        dtype = helper.tensor_dtype_to_np_dtype(tensor.data_type)
        numbers = len(getattr(tensor, helper.tensor_dtype_to_field(tensor.data_type)))
        found = numbers * dtype.itemsize // (2 if dtype.kind == "c" else 1)
    if not least <= found <= most:
        raise BadInput(
            f"The tensor '{tensor.name}' is declared as {list(tensor.dims)}, which takes {most} "
            f"bytes, but it has {found}. Export the model again."
        )
