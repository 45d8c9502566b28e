"""Running a piece of a graph in onnxruntime, on values of our choice."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from pathlib import Path

import numpy as np
import onnx
from onnx import helper, numpy_helper

from trtsurgeon.graph.builder import Builder
from trtsurgeon.graph.convert import element_type, write_node
from trtsurgeon.graph.ir import Array, Graph, Model, Node, Value
from trtsurgeon.graph.runnable import literal_options

_NEWEST_OPSET = 21  # that every supported onnxruntime runs


class ProbeFailed(Exception):
    """The piece reads more than the given values, or onnxruntime refuses it."""


class Probe:
    def __init__(
        self, inputs: Sequence[Value], outputs: Sequence[Value], open_lengths: bool = False
    ) -> None:
        """With `open_lengths`, the parts of shapes that it reads are given to `run` by symbol."""
        import onnxruntime

        self._inputs = list(inputs)
        self.lengths: list[Value] = []
        nodes: dict[Node, None] = {}
        constants = []
        seen, pending = {*inputs, *outputs}, list(outputs)
        while pending:
            value = pending.pop()
            if value.constant is not None:
                constants.append(numpy_helper.from_array(value.constant, value.name))
            elif value.lengths is not None and open_lengths:
                self.lengths.append(value)
            elif value.producer is None:
                raise ProbeFailed(f"it also depends on '{value.name}'")
            else:
                nodes[value.producer] = None
                pending.extend(set(value.producer.reads()) - seen)
                seen.update(pending)
        fed, results = (
            [helper.make_tensor_value_info(v.name, element_type(v.dtype), None) for v in values]
            for values in ([*inputs, *self.lengths], outputs)
        )
        protos = [write_node(node, onnx.NodeProto()) for node in nodes]
        opset = min(next(iter(nodes)).graph.model.opset if nodes else _NEWEST_OPSET, _NEWEST_OPSET)
        model = helper.make_model(
            helper.make_graph(protos[::-1], "probe", fed, results, constants),
            opset_imports=[helper.make_opsetid("", opset)],
            ir_version=10,
        )
        options = literal_options()
        options.intra_op_num_threads = 1
        try:
            self._session = onnxruntime.InferenceSession(
                model.SerializeToString(), options, providers=["CPUExecutionProvider"]
            )
        except Exception as error:  # its errors share no base class
            raise ProbeFailed("onnxruntime cannot load it") from error

    def run(self, *arrays: Array, symbols: Mapping[str, int] | None = None) -> list[Array]:
        feed = {value.name: array for value, array in zip(self._inputs, arrays, strict=True)}
        for value in self.lengths:
            assert value.lengths is not None
            numbers = [(symbols or {}).get(dim, dim) for dim in value.lengths.flat]
            if not all(isinstance(number, int) for number in numbers):
                raise ProbeFailed(f"it also depends on '{value.name}'")
            feed[value.name] = np.array(numbers, value.dtype).reshape(value.lengths.shape)
        try:
            return list(self._session.run(None, feed))
        except Exception as error:
            raise ProbeFailed("onnxruntime cannot run it") from error


def scratch(*arrays: Array) -> tuple[Builder, list[Value]]:
    """A builder on an empty graph, with an input like each array."""
    proto = helper.make_model(onnx.GraphProto(), opset_imports=[helper.make_opsetid("", 18)])
    graph: Graph = Model(proto, Path()).graph
    for array in arrays:
        graph.add_input(
            "input", array.dtype, tuple(graph.model.symbols.fresh() for _ in array.shape)
        )
    return Builder(graph), graph.inputs
