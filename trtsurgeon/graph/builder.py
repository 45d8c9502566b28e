"""Adding standard ONNX nodes to a graph, spelled for the model's opset."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from onnx import GraphProto, numpy_helper

from trtsurgeon.graph.convert import element_type, value_info
from trtsurgeon.graph.inference import infer
from trtsurgeon.graph.ir import Array, DType, Graph, Node, Value

# A number takes the type of the last tensor among the operands, and a list is int64.
Operand = Value | Array | Sequence[int] | float | None
INT64_MAX = 2**63 - 1
_LONGEST_STORED_RANGE = 1024


class Builder:
    def __init__(self, graph: Graph, stem: str = "surgeon") -> None:
        self.graph = graph
        self.opset = graph.model.opset
        self._stem = stem

    @classmethod
    def replacing(cls, node: Node) -> Builder:
        """A builder that names its nodes after `node`, so that logs lead back to it."""
        return cls(node.graph, node.label)

    def node(
        self, op: str, operands: Sequence[Operand], outputs: int = 1, domain: str = "", **attrs: Any
    ) -> Node:
        tensors = [operand for operand in operands if isinstance(operand, Value)]
        inputs = [self._as_value(operand, tensors) for operand in operands]
        name = self.graph.model.new_name(f"{self._stem}/{op}")
        results = [Value(self.graph.model.new_name(f"{name}_out")) for _ in range(outputs)]
        for value in results:
            value.named_by_us = True
        node = Node(self.graph, op, inputs, results, name=name, domain=domain, attrs=attrs)
        self.graph.nodes.append(node)
        infer(node)
        return node

    def op(self, op: str, *operands: Operand, **attrs: Any) -> Value:
        return self.node(op, operands, **attrs).output

    def _as_value(self, operand: Operand, tensors: Sequence[Value]) -> Value:
        if operand is None:
            return Value("")
        if isinstance(operand, Value):
            return operand
        if isinstance(operand, np.ndarray | np.generic):
            return self.constant(operand)
        return self.constant(
            operand, np.int64 if isinstance(operand, Sequence) else tensors[-1].dtype
        )

    def copy(self, node: Node, inputs: Sequence[Value]) -> Node:
        """The same operation on other inputs."""
        return self.node(node.op, inputs, len(node.outputs), node.domain, **node.attrs)

    def replace(self, old: Value, new: Value, readers: Sequence[Node] | None = None) -> Value:
        """Make `readers`, or all of them, read `new`. It takes the name of `old` where it can."""
        readers = old.consumers if readers is None else readers
        is_output = any(reader is reader.graph.sink for reader in readers)
        is_ours_to_name = new.named_by_us and new.producer and new.producer.graph is self.graph
        if is_output and not is_ours_to_name:
            new = self.op("Identity", new)
        if is_output or (is_ours_to_name and not old.named_by_us):
            old.name, new.name = new.name, old.name
            old.declared, new.declared = None, old.declared
            old.named_by_us, new.named_by_us = True, False
        for reader in readers:
            reader.rewire(old, new)
        return new

    def constant(self, content: Any, dtype: DType | type | None = None) -> Value:
        return self.op("Constant", value=numpy_helper.from_array(np.asarray(content, dtype)))

    def weights(self, content: Array) -> Value:
        """An initializer, which unlike a constant is not kept at hand for analysis."""
        name = self.graph.model.new_name(f"{self._stem}/weights")
        value = Value(name, content.dtype, content.shape)
        value.initializer = numpy_helper.from_array(content, value.name)
        self.graph.initializers.append(value)
        return value

    def cast(self, value: Value, dtype: DType | type | None) -> Value:
        if value.dtype is not None and value.dtype == dtype:
            return value
        widening = value.made_by("Cast")
        source = widening.inputs[0] if widening else value
        was_that_type = source.dtype is not None and source.dtype == dtype
        if was_that_type and np.can_cast(np.dtype(dtype), np.dtype(value.dtype)):
            return source
        return self.op("Cast", value, to=element_type(dtype))

    def _with_axes(
        self, op: str, value: Value, axes: Sequence[int], since: int, **attrs: Any
    ) -> Value:
        if self.opset >= since:
            return self.op(op, value, list(axes), **attrs)
        return self.op(op, value, axes=list(axes), **attrs)

    def squeeze(self, value: Value, *axes: int) -> Value:
        return self._with_axes("Squeeze", value, axes, since=13) if axes else value

    def unsqueeze(self, value: Value, *axes: int) -> Value:
        return self._with_axes("Unsqueeze", value, axes, since=13) if axes else value

    def reduce(self, op: str, value: Value, *axes: int, keep: bool = False) -> Value:
        since = 13 if op == "ReduceSum" else 18
        return self._with_axes(op, value, axes, since, keepdims=int(keep))

    def reshape(self, value: Value, *lengths: int | Value) -> Value:
        return self.op("Reshape", value, self.shape(*lengths))

    def slice(
        self, value: Value, axis: int, start: int | Value, end: int | Value = INT64_MAX
    ) -> Value:
        return self.op("Slice", value, self.shape(start), self.shape(end), [axis])

    def take(self, value: Value, axis: int, index: int | Value) -> Value:
        indices = np.array(index, np.int64) if isinstance(index, int) else index
        return self.op("Gather", value, indices, axis=axis)

    def concat(self, values: Sequence[Value], axis: int) -> Value:
        return values[0] if len(values) == 1 else self.op("Concat", *values, axis=axis)

    def stack(self, values: Sequence[Value]) -> Value:
        return self.concat([self.unsqueeze(value, 0) for value in values], 0)

    def transpose(self, value: Value, *order: int) -> Value:
        return (
            value if list(order) == sorted(order) else self.op("Transpose", value, perm=list(order))
        )

    def length(self, value: Value, axis: int) -> Value:
        """The length of an axis, as int64[1]."""
        return self.op("Gather", self.op("Shape", value), [axis], axis=0)

    def shape(self, *lengths: int | Value) -> Value:
        """Numbers and int64 vectors joined into one vector."""
        if all(isinstance(length, int) for length in lengths):
            return self.constant(lengths, np.int64)
        parts = [self.shape(part) if isinstance(part, int) else part for part in lengths]
        return self.concat(parts, 0)

    def full(self, shape: Value, content: float, dtype: DType | type | None) -> Value:
        return self.op(
            "ConstantOfShape", shape, value=numpy_helper.from_array(np.array([content], dtype))
        )

    def positions(self, length: Value) -> Value:
        """0, 1, ... up to an int64[1] length."""
        if length.scalar is not None and (
            length.scalar <= _LONGEST_STORED_RANGE or self.opset < 11
        ):
            return self.constant(np.arange(length.scalar, dtype=np.int64))
        if self.opset >= 11:
            return self.op("Range", 0, self.squeeze(length, 0), 1)
        return self.squeeze(self.op("NonZero", self.full(length, 1, np.int32)), 0)

    def smaller(self, a: Value, b: Value | float) -> Value:
        """Min, which takes no integers before opset 12."""
        return (
            self.op("Min", a, b)
            if self.opset >= 12
            else self.op("Where", self.op("Less", a, b), a, b)
        )

    def larger(self, a: Value, b: Value | float) -> Value:
        return (
            self.op("Max", a, b)
            if self.opset >= 12
            else self.op("Where", self.op("Greater", a, b), a, b)
        )

    def where(self, condition: Value, value: Value, otherwise: Value | float) -> Value:
        if value.dtype == np.bool_ and otherwise == 0:  # onnxruntime has no Where on booleans
            return self.op("And", condition, value)
        return self.op("Where", condition, value, otherwise)

    def all_of(self, *conditions: Value) -> Value:
        first, *rest = conditions
        return self.op("And", first, self.all_of(*rest)) if rest else first

    def pad(self, value: Value, pads: Sequence[int]) -> Value:
        """Pad with zeros."""
        return (
            self.op("Pad", value, list(pads))
            if self.opset >= 11
            else self.op("Pad", value, pads=list(pads))
        )

    def resize(self, value: Value, size: Sequence[Value], mode: str) -> Value:
        """Resample the last two axes at pixel centres."""
        maps = self.reshape(value, -1, 1, self.length(value, -2), self.length(value, -1))
        unused = None if self.opset >= 13 else np.zeros(0, np.float32)
        # ONNX's inference rejects sizes unless it can tell that there are four.
        sizes = self.reshape(self.shape(self.length(maps, 0), 1, *size), 4)
        resized = self.op("Resize", maps, unused, unused, sizes, mode=mode)
        return self.reshape(resized, self.slice(self.op("Shape", value), 0, 0, -2), *size)

    def for_each(self, compute: Callable[..., Sequence[Value]], *tensors: Value) -> list[Value]:
        """Stack `compute(builder, *rows)` over the rows of the tensors."""
        model = self.graph.model
        body = Graph(model, GraphProto(name=model.new_name("each_row")))
        for dtype in (np.int64, np.bool_):
            value = body.add_input(f"{body.proto.name}_input", dtype)
            value.declared = value_info(value)
        index, running = body.inputs
        inner = Builder(body, self._stem)
        results = compute(inner, *(inner.take(tensor, 0, index) for tensor in tensors))
        body.outputs.extend([inner.op("Identity", value) for value in (running, *results)])
        rows = self.squeeze(self.length(tensors[0], 0), 0)
        return list(self.node("Loop", [rows, np.array(True)], len(results), body=body).outputs)
