"""uint8 in mid-graph. TensorRT takes it only at a network's ends, cast from or to a float."""

from __future__ import annotations

import numpy as np
from onnx import TensorProto

from trtsurgeon.graph import Builder, Node, Value
from trtsurgeon.graph.evaluate import MOVES
from trtsurgeon.lowering.job import Job

_WRAPPING = ("Add", "Sub", "Mul", "Div")
# The ops that give the same numbers on floats.
_EXACT = MOVES | {
    *("Where", "Pad", "NonZero", "Min", "Max", "Clip", "MaxPool", "ReduceMin", "ReduceMax"),
    *("ArgMin", "ArgMax", "Equal", "Less", "Greater", "LessOrEqual", "GreaterOrEqual", "Shape"),
}


def widen_bytes(job: Job) -> None:
    """Bytes travel as floats. Those of quantized layers stay as they are."""
    graph = job.model.graph
    floats: dict[Value, Value] = {}
    for node in graph.walk():
        b, given = Builder.replacing(node), [value for value in node.inputs if _is_bytes(value)]
        if not given and not (node.is_op("Cast") and _is_bytes(node.output)):
            continue
        if node.is_op("Cast") and node.inputs[0] in graph.inputs and node.output.is_float:
            continue
        if not node.is_op("Cast", *_WRAPPING, *_EXACT) or not all(
            value in floats or value.producer is None or value.constant is not None
            for value in given
        ):
            continue
        inputs = [
            (floats.get(value) or b.cast(value, np.float32)) if value in given else value
            for value in node.inputs
        ]
        for old, new in zip(list(node.outputs), _on_floats(b, node, inputs), strict=True):
            if not _is_bytes(old):
                b.replace(old, new)
                continue
            floats[old] = new
            is_plain_output = node.is_op("Cast") and node.inputs[0].is_float
            if graph.sink in old.consumers and not is_plain_output:
                b.replace(old, b.op("Cast", new, to=TensorProto.UINT8), [graph.sink])


def _is_bytes(value: Value) -> bool:
    return bool(value.dtype == np.uint8)


def _on_floats(b: Builder, node: Node, inputs: list[Value]) -> list[Value]:
    if node.is_op(*_WRAPPING):
        return [_low_byte(b, b.op(node.op, *(b.cast(value, np.int32) for value in inputs)))]
    if node.is_op("Cast") and _is_bytes(node.output):
        (x,) = inputs
        if x.dtype == np.bool_:
            return [b.cast(x, np.float32)]
        # ONNX leaves a float outside 0 to 255 undefined.
        return [b.cast(b.op("Floor", x), np.float32) if x.is_float else _low_byte(b, x)]
    return list(b.copy(node, inputs).outputs)


def _low_byte(b: Builder, integers: Value) -> Value:
    return b.cast(b.op("Mod", b.cast(integers, np.int32), 256), np.float32)
