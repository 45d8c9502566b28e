"""Workarounds for what TensorRT 10 and later build wrongly or slowly."""

from __future__ import annotations

import numpy as np

from trtsurgeon import ops
from trtsurgeon.graph import Builder, Node, Value
from trtsurgeon.graph.ir import DType
from trtsurgeon.lowering.job import Job

_NORMALIZATIONS = tuple(f"{kind}Normalization" for kind in ("Layer", "RMS", "Group", "Instance"))


def trim_as_integers(job: Job) -> None:
    """A plugin may neither take nor give bool or uint8."""
    trims = [node for node in job.model.graph.walk() if node.is_op(ops.Trim.kind())]
    for node in trims:
        *padded, count = node.inputs
        narrow = [value.dtype in (np.bool_, np.uint8) for value in padded]
        if not any(narrow):
            continue
        b = Builder.replacing(node)
        inputs = [_recast(b, v, np.int32) if n else v for v, n in zip(padded, narrow, strict=True)]
        for old, new in zip(node.outputs, b.copy(node, [*inputs, count]).outputs, strict=True):
            b.replace(old, _recast(b, new, old.dtype))


def _recast(b: Builder, value: Value, dtype: DType | type | None) -> Value:
    """TensorRT casts uint8 from and to floats alone."""
    if value.dtype != dtype and np.uint8 in (value.dtype, dtype):
        value = b.cast(value, np.float32)
    return b.cast(value, dtype)


def sum_in_parallel(job: Job) -> None:
    """Takes a CumSum of n integers in log n steps, where the parser would make a loop of n.

    Floats are left, as another order rounds them differently. So are lengths that vary.
    """
    if not job.target.serial_cumulative_sums:
        return
    for node in job.model.graph.walk():
        if not node.is_op("CumSum") or node.output.dtype not in (np.int32, np.int64):
            continue
        shape, axis = node.inputs[0].shape, node.inputs[1].scalar
        if shape and axis is not None and isinstance(length := shape[int(axis)], int) and length:
            _sum_by_doubling(node, int(axis) % len(shape), length)


def _sum_by_doubling(node: Node, axis: int, length: int) -> None:
    b, values = Builder.replacing(node), node.inputs[0]
    zeros = b.full(b.op("Shape", values), 0, values.dtype)
    sums = values
    for step in range((length - 1).bit_length()):
        shift = 1 << step
        gap = b.slice(zeros, axis, 0, shift)
        if node.attrs.get("reverse"):
            parts = [b.slice(sums, axis, shift), gap]
        else:
            parts = [gap, b.slice(sums, axis, 0, length - shift)]
        sums = b.op("Add", sums, b.concat(parts, axis))
    b.replace(node.output, b.op("Sub", sums, values) if node.attrs.get("exclusive") else sums)


def scale_half_gemms(job: Job) -> None:
    """Parsers make FP32 constants of alpha and beta, which cannot multiply a half tensor."""
    if job.target.scales_half_gemms:
        return
    for node in job.model.graph.walk():
        if not node.is_op("Gemm") or node.output.dtype != np.float16:
            continue
        alpha, beta = node.attrs.pop("alpha", 1), node.attrs.pop("beta", 1)
        b, offsets = Builder.replacing(node), node.input(2)
        if offsets and beta != 1:
            node.inputs[2] = offsets = b.op("Mul", offsets, beta)
        if alpha != 1:
            product = b.op("Mul", b.copy(node, node.inputs[:2]).output, alpha)
            b.replace(node.output, b.op("Add", product, offsets) if offsets else product)


def normalize_in_fp32(job: Job) -> None:
    """A strongly typed network promises no FP32 sums in a half layer, and 256 squared overflows."""
    if not job.target.strongly_typed:
        return
    for node in job.model.graph.walk():
        if node.is_op(*_NORMALIZATIONS) and node.inputs[0].dtype == np.float16:
            b = Builder.replacing(node)
            wide = b.copy(node, [b.cast(v, np.float32) if v else v for v in node.inputs])
            for old, new in zip(node.outputs, wide.outputs, strict=True):
                if old:
                    b.replace(old, b.cast(new, old.dtype))
