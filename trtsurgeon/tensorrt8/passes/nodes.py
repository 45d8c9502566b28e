"""Other spellings for nodes that TensorRT 8 cannot build as they are."""

from __future__ import annotations

import itertools

import numpy as np

from trtsurgeon import ops
from trtsurgeon.graph import Builder, Node, Value
from trtsurgeon.graph.inference import analyse
from trtsurgeon.graph.neighbours import reach, readers_of
from trtsurgeon.lowering.job import Job
from trtsurgeon.lowering.precision.attention import find_attention
from trtsurgeon.lowering.precision.quantized import dequantized


def expand_trims(job: Job) -> None:
    trims = [node for node in job.model.graph.walk() if node.is_op(ops.Trim.kind())]
    if trims and not job.target.plugin_size_tensors:
        ops.expand(trims)
        analyse(job.model.graph)


def spell_out_layer_norms(job: Job) -> None:
    """ONNX's own definition takes the variance as a difference of two large numbers."""
    if "LayerNormalization" not in job.target.missing_ops:
        return
    for node in job.model.graph.walk():
        rank = node.inputs[0].rank if node.is_op("LayerNormalization") else None
        if not rank or any(value.consumers for value in node.outputs[1:]):
            continue
        b, axes = Builder.replacing(node), range(node.attrs.get("axis", -1) % rank, rank)
        x = b.cast(node.inputs[0], np.float32)
        centred = b.op("Sub", x, b.reduce("ReduceMean", x, *axes, keep=True))
        variance = b.reduce("ReduceMean", b.op("Mul", centred, centred), *axes, keep=True)
        deviation = b.op("Sqrt", b.op("Add", variance, node.attrs.get("epsilon", 1e-5)))
        y = b.op("Mul", b.cast(b.op("Div", centred, deviation), node.output.dtype), node.inputs[1])
        b.replace(node.output, b.op("Add", y, node.inputs[2]) if node.input(2) else y)


def quantize_weights_in_graph(job: Job) -> None:
    """It wants float weights before a QuantizeLinear, which gives the same integers again."""
    if job.target.strongly_typed:
        return
    for node in job.model.graph.walk():
        is_int8 = node.is_op("DequantizeLinear") and node.inputs[0].dtype == np.int8
        weights = dequantized(node) if is_int8 else None
        if weights is not None:
            b = Builder.replacing(node)
            node.inputs[0] = b.op(
                "QuantizeLinear", b.weights(weights), *node.inputs[1:], **node.attrs
            )


def cast_frames_once(job: Job) -> None:
    """It casts uint8 to half by way of FP32, so the letterbox reads that."""
    if job.target.strongly_typed:
        return
    for node in job.model.graph.walk():
        cast = node.inputs[0].made_by("Cast") if node.is_op(ops.Letterbox.kind()) else None
        if cast and cast.inputs[0].dtype == np.uint8 and cast.output.dtype == np.float16:
            node.op = ops.LetterboxToHalf.op_type
            node.inputs[0] = Builder.replacing(node).cast(cast.inputs[0], np.float32)


def zero_hidden_rows(job: Job) -> None:
    """Its Softmax of a row that is all -inf is uniform, not NaN, so PyTorch's guard misses it."""
    if job.target.strongly_typed:
        return
    for attention in list(find_attention(job.model.graph)):
        softmax = attention.on_logits[-1]
        guards = [node for node in attention.nodes if node.is_op("IsNaN")]
        is_last = softmax.attrs.get("axis", -1) in (-1, (softmax.output.rank or 0) - 1)
        for node in attention.on_logits[1:-1] if is_last else ():
            masks = node.inputs if node.is_op("Add") else node.outputs
            for guard, mask in itertools.product(guards, masks):
                b, readers = Builder.replacing(guard), guard.output.consumers
                if mask.producer in attention.on_logits and mask.producer is not node:
                    continue
                if node.output.rank == softmax.output.rank and (hidden := _hidden_rows(b, mask)):
                    b.replace(guard.output, b.op("Or", guard.output, hidden), readers)


def _hidden_rows(b: Builder, mask: Value) -> Value | None:
    """Those in which the mask is all -inf. None if the graph shows that there are none."""
    content = b.graph.model.content(mask)
    if content is not None:
        rows = np.isneginf(np.atleast_1d(content)).all(-1, keepdims=True)
        return b.constant(rows) if rows.any() else None
    choice = mask.made_by("Where")
    hides = [value.scalar == -np.inf for value in choice.inputs[1:]] if choice else []
    if choice is None or not any(hides):
        return None
    shown = b.op("Not", choice.inputs[0]) if hides[0] else choice.inputs[0]
    return b.op("Less", b.reduce("ReduceMax", b.cast(shown, np.float32), -1, keep=True), 0.5)


def gemms_to_convolutions(job: Job) -> None:
    """This keeps them out of the graph compiler, which fails on a box head's pinned types.

    A transformer's are left to it: it fuses them with the attention around them.
    """
    graph = job.model.graph
    if job.target.strongly_typed:
        return
    on_rois = reach((node for node in graph.walk() if "RoiAlign" in node.op), readers_of)
    for node in graph.walk():
        if node.is_op("Gemm") and node in on_rois:
            _as_convolution(node)


def _as_convolution(gemm: Node) -> None:
    model, b = gemm.graph.model, Builder.replacing(gemm)
    weights, *bias = (model.content(value) for value in gemm.inputs[1:] if value)
    is_plain = gemm.attrs.get("alpha", 1) == gemm.attrs.get("beta", 1) == 1
    if weights is None or not is_plain or gemm.attrs.get("transA"):
        return
    weights = weights if gemm.attrs.get("transB") else weights.T
    if any(offsets is None or offsets.shape != weights.shape[:1] for offsets in bias):
        return
    stored = [b.weights(array) for array in (weights[..., None, None], *bias) if array is not None]
    b.replace(
        gemm.output, b.squeeze(b.op("Conv", b.unsqueeze(gemm.inputs[0], 2, 3), *stored), 2, 3)
    )
