"""Running single nodes on arrays, for the ops whose results no runtime rounds differently."""

from __future__ import annotations

import warnings
from collections.abc import Mapping, Sequence

import numpy as np
import onnx

from trtsurgeon.graph.convert import write_node
from trtsurgeon.graph.ir import Array, Node, Value
from trtsurgeon.graph.memo import Memo, array_key

# Ops that keep the elements of their first input in their order.
RESHAPES = ("Identity", "Reshape", "Flatten", "Squeeze", "Unsqueeze")
# Ops that only rearrange the elements of their first input; Concat, of all its inputs.
MOVES = frozenset(
    {*RESHAPES, "Transpose", "Slice", "Split"}
    | {"Gather", "GatherND", "GatherElements", "Expand", "Tile", "Concat"}
)
EXACT = MOVES | {
    *("Constant", "ConstantOfShape", "Range", "EyeLike", "Cast", "CastLike", "Where", "Pad"),
    *("Add", "Sub", "Mul", "Div", "Mod", "Neg", "Abs", "Reciprocal", "Floor", "Ceil", "Clip"),
    *("Min", "Max", "ReduceMin", "ReduceMax", "ReduceProd", "Not", "And", "Or", "ScatterND"),
    *("Equal", "Less", "Greater", "LessOrEqual", "GreaterOrEqual", "OneHot"),
}
_ELEMENTWISE = """
    Abs Acos Add And Asin Atan Cast CastLike Ceil Celu Clip Cos Div Elu Equal Erf Exp Floor Gelu
    Greater GreaterOrEqual HardSigmoid HardSwish IsInf IsNaN LeakyRelu Less LessOrEqual Log Max Mean
    Min Mish Mod Mul Neg Not Or Pow PRelu Reciprocal Relu Round Selu Sigmoid Sign Sin Softplus
    Softsign Sqrt Sub Sum Tan Tanh Where Xor
"""
ELEMENTWISE = frozenset(_ELEMENTWISE.split())
_LARGEST_REMEMBERED = 64
_RESULTS: Memo[list[Array] | None] = Memo()


def moved_inputs(node: Node) -> list[Value]:
    return list(node.inputs) if node.is_op("Concat") else node.inputs[:1]


def evaluate(node: Node, given: Mapping[int, Array] | None = None) -> list[Array] | None:
    """The node's outputs, from its constant inputs and those `given` by position."""
    if node.is_op(*RESHAPES) and node.output.static_shape is not None:
        # Most of an export's constant nodes are these, and the evaluator fails some old forms.
        source = (given or {}).get(0, node.inputs[0].constant)
        if source is not None and source.size == node.output.size:
            return [source.reshape(node.output.static_shape)]

    arrays = {i: (given or {}).get(i, v.constant) for i, v in enumerate(node.inputs) if v}
    known = {index: array for index, array in arrays.items() if array is not None}
    if len(known) < len(arrays):
        return None
    sizes = [*(array.size for array in known.values()), *(value.size for value in node.outputs)]
    if not all(size is not None and size <= _LARGEST_REMEMBERED for size in sizes):
        return _run(node, known)
    key = tuple(map(array_key, known.values()))
    return _copies(_RESULTS.ask(node, key, lambda: _copies(_run(node, known))))


def _copies(arrays: list[Array] | None) -> list[Array] | None:
    return arrays and [array.copy() for array in arrays]


def _run(node: Node, arrays: Mapping[int, Array]) -> list[Array] | None:
    from onnx.reference import ReferenceEvaluator  # slow to import

    proto = write_node(node, onnx.NodeProto())
    proto.domain = ""
    for index in arrays:
        proto.input[index] = f"input{index}"
    feeds = {proto.input[index]: array for index, array in arrays.items()}
    try:
        with warnings.catch_warnings(), np.errstate(all="ignore"):
            warnings.simplefilter("ignore")
            evaluator = ReferenceEvaluator(proto, opsets={"": node.graph.model.opset})
            return [np.asarray(result) for result in evaluator.run(None, feeds)]
    except Exception:  # it raises anything on a node that is invalid, which then stays unknown
        return None


def move(node: Node, operands: Sequence[Array]) -> list[Array] | None:
    """Apply one of the MOVES to arrays of any objects, by moving their positions."""
    ends = np.cumsum([operand.size for operand in operands])
    positions = {
        index: np.arange(end - operand.size, end).reshape(operand.shape)
        for index, (operand, end) in enumerate(zip(operands, ends, strict=True))
    }
    results = evaluate(node, positions)
    elements = np.concatenate([operand.reshape(-1) for operand in operands])
    return results and [elements[result.reshape(-1)].reshape(result.shape) for result in results]
