"""Computes a transformer's position embeddings and masks, which a fixed image size makes constant.

TensorRT would fold them too, but only after it has been told their types and given their readers.
Known here, they need no FP32 layers, and a mask that hides nothing can go.
"""

from __future__ import annotations

import numpy as np

from trtsurgeon.graph import Builder, Node, Value
from trtsurgeon.graph.evaluate import EXACT
from trtsurgeon.graph.probing import Probe, ProbeFailed
from trtsurgeon.graph.quantization import LAYERS
from trtsurgeon.lowering.job import Job
from trtsurgeon.lowering.precision.attention import Attention, find_attention
from trtsurgeon.lowering.precision.half import is_named

_ON_TABLES = EXACT | {
    *("Sin", "Cos", "Log", "Exp", "Sqrt", "Pow"),
    *("CumSum", "ReduceSum", "Einsum", "Resize"),
}
_MASK_TYPES = (np.bool_, np.int32, np.int64)  # the dynamo exporter stores a pixel mask of ones
_LARGEST_TABLE = 1 << 22
_LARGEST_HARMLESS = 1e30  # added to FP32 logits or multiplied with them, it leaves them finite


def fold_tables(job: Job) -> None:
    if any(find_attention(job.model.graph)):
        _fold(job)


def fold_antialiased_tables(job: Job) -> None:
    """RF-DETR resizes its position embeddings so, which TensorRT's parsers refuse.

    `fold_tables` comes too late for an older opset, and finds no attention in a half export.
    """
    if any(node.attrs.get("antialias") for node in job.model.graph.nodes):
        _fold(job)


def _fold(job: Job) -> None:
    # Each with the weights behind it that are too large for the analysis to have read.
    tables: dict[Value, list[Value]] = {}
    for node in job.model.graph.nodes:
        unknown = [value for value in node.inputs if value and value.constant is None]
        if _may_fold(job, node) and all(v in tables or _is_weight(job, v) for v in unknown):
            behind = {weight: None for value in unknown for weight in tables.get(value, [value])}
            tables |= {value: list(behind) for value in node.outputs}
    read = [
        value
        for value in tables
        if any(not tables.keys() & reader.outputs for reader in value.consumers)
        and not any(_takes_as_weights(reader, value) for reader in value.consumers)
    ]
    if not read:
        return
    weights = list({weight: None for value in read for weight in tables[value]})
    stored = [job.model.read(value.stored) for value in weights if value.stored is not None]
    try:
        contents = Probe(weights, read).run(*stored)
    except ProbeFailed:  # such as for half, in which onnxruntime lacks some ops
        return
    for value, content in zip(read, contents, strict=True):
        assert value.producer is not None
        b = Builder.replacing(value.producer)
        b.replace(value, b.constant(content))


def _may_fold(job: Job, node: Node) -> bool:
    return (
        node.kind in _ON_TABLES - {"Constant"}
        and not is_named(node, job.settings.keep_fp32)
        and all(v.size is not None and v.size <= _LARGEST_TABLE for v in node.outputs)
    )


def _is_weight(job: Job, value: Value) -> bool:
    is_stored = value.stored is not None and value not in job.model.graph.inputs
    return is_stored and (value.is_float or value.dtype in _MASK_TYPES)


def _takes_as_weights(node: Node, value: Value) -> bool:
    """Some exports transpose or cast all of them, and folding those would copy the whole model."""
    return node.is_op("QuantizeLinear") or (node.is_op(*LAYERS) and value in node.inputs[1:])


def drop_idle_masks(job: Job) -> None:
    """Also PyTorch's guard for rows that are all masked, to leave plain attention to fuse."""
    for attention in list(find_attention(job.model.graph)):
        if any(is_named(node, job.settings.keep_fp32) for node in attention.nodes):
            continue
        if _hides_no_row(attention):
            for node in attention.nodes:
                test = node.inputs[0].made_by("IsNaN") if node.is_op("Where") else None
                if test in attention.nodes and test and node.inputs[2] is test.inputs[0]:
                    _skip(node, node.inputs[2])
        for node in attention.on_logits:
            for logits, mask in (node.inputs, node.inputs[::-1]) if node.is_op("Add") else ():
                content = job.model.content(mask)
                if content is not None and not content.any():
                    _skip(node, logits)


def _hides_no_row(attention: Attention) -> bool:
    for source, node in zip(attention.on_logits, attention.on_logits[1:], strict=False):
        for value in node.inputs:
            if value.is_float and value.producer is not source:
                content = node.graph.model.content(value) if value.dtype == np.float32 else None
                if content is None or not (np.abs(content) < _LARGEST_HARMLESS).all():
                    return False
    return True


def _skip(node: Node, value: Value) -> None:
    if value.shape is not None and value.shape == node.output.shape:  # or it would broadcast
        Builder.replacing(node).replace(node.output, value)
