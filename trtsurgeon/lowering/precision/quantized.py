"""Q/DQ nodes as TensorRT takes them: symmetric, with a float bias and nothing left to a default."""

from __future__ import annotations

import numpy as np

from trtsurgeon.graph import Array, Builder, Model, Node
from trtsurgeon.graph.inference import analyse
from trtsurgeon.graph.quantization import is_integer_op
from trtsurgeon.lowering.job import Job

_CURE = (
    "Quantize the float model again, as symmetric int8 Q/DQ, which `trtsurgeon quantize` writes. "
    "For onnxruntime's quantize_static, that is: "
    "quant_format=QuantFormat.QDQ, activation_type=QuantType.QInt8, "
    'weight_type=QuantType.QInt8, op_types_to_quantize=["Conv"], '
    'extra_options={"ActivationSymmetric": True}'
)


def prepare_quantization(job: Job) -> None:
    for node in job.model.graph.walk():
        if is_integer_op(node):
            job.refuse(
                node.label, f"TensorRT has no {node.op}, and takes INT8 as Q/DQ nodes.", _CURE
            )
        elif node.is_op("QuantizeLinear", "DequantizeLinear") and not _fold_bias(node):
            _prepare(job, node)


def drop_quantization(model: Model) -> None:
    """To show how fast its layers are in half."""
    for node in (node for node in model.graph.walk() if node.is_op("DequantizeLinear")):
        b = Builder.replacing(node)
        if rounding := node.inputs[0].made_by("QuantizeLinear"):
            b.replace(node.output, rounding.inputs[0])
        elif (weights := dequantized(node)) is not None:
            b.replace(node.output, b.weights(weights))
    analyse(model.graph)


def dequantized(node: Node) -> Array | None:
    """What a DequantizeLinear gives, if its inputs are stored."""
    operands = [node.graph.model.content(value) for value in node.inputs if value]
    stored = [operand for operand in operands if operand is not None]
    if len(stored) < len(operands) or node.attrs.get("block_size"):
        return None
    integers, *factors = stored
    along = [1] * integers.ndim
    if factors[0].size > 1:
        along[node.attrs.get("axis", 1)] = -1
    scale, *zero = (factor.reshape(along) for factor in factors)
    steps = integers.astype(np.int64) - (zero[0] if zero else 0)
    return np.asarray(steps.astype(np.float32) * scale, node.output.dtype)


def _fold_bias(node: Node) -> bool:
    """TensorRT adds the bias in float, and has no int32 DequantizeLinear."""
    is_int32 = node.is_op("DequantizeLinear") and node.inputs[0].dtype == np.int32
    bias = dequantized(node) if is_int32 else None
    if bias is not None:
        b = Builder.replacing(node)
        b.replace(node.output, b.weights(bias))
    return bias is not None


def _prepare(job: Job, node: Node) -> None:
    scale, zero_point = node.inputs[1], node.input(2)
    integers = node.output if node.is_op("QuantizeLinear") else node.inputs[0]
    zeros = None if zero_point is None else job.model.content(zero_point)
    if zeros is not None and zeros.astype(np.float32).any():
        job.refuse(node.label, "TensorRT takes no zero point other than 0.", _CURE)
    elif integers.dtype is not None and integers.dtype.kind in "iu" and integers.dtype != np.int8:
        job.refuse(node.label, f"TensorRT quantizes to int8, not to {integers.dtype}.", _CURE)
    elif zero_point is None and integers.dtype == np.int8 and scale.static_shape is not None:
        node.keep_inputs(2)
        node.inputs.append(Builder.replacing(node).constant(np.zeros(scale.static_shape, np.int8)))
    if job.model.opset >= 13 and (scale.size or 0) > 1:
        node.attrs.setdefault("axis", 1)  # parsers would take 0
