"""Other spellings for nodes that TensorRT 8 cannot build as they are."""

from __future__ import annotations

import numpy as np

from trtsurgeon import ops
from trtsurgeon.graph import Builder, Node, Value
from trtsurgeon.graph.inference import analyse
from trtsurgeon.lowering.job import Job, Obstacle
from trtsurgeon.lowering.quantized import dequantized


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
    job.model.graph.tidy()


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
    job.model.graph.tidy()


def warn_of_cubic_sampling(job: Job) -> None:
    if job.target.strongly_typed:
        return
    problem = "TensorRT 8's bicubic GridSample can differ from ONNX's by 2% of the largest value."
    cure = "Sample with mode linear, or check the engine with `trtsurgeon compare`."
    job.obstacles += [
        Obstacle("unsupported", "corrupts", node.label, problem, cure)
        for node in job.model.graph.walk()
        if node.is_op("GridSample") and node.attrs.get("mode") == "bicubic"
    ]


def gemms_to_convolutions(job: Job) -> None:
    """This keeps them out of the graph compiler, which fails on a box head's pinned types.

    A transformer's are left to it: it fuses them with the attention around them.
    """
    graph = job.model.graph
    if job.target.strongly_typed:
        return
    on_rois: set[Value] = set()
    for node in graph.walk():
        if "RoiAlign" in node.op or not on_rois.isdisjoint(node.inputs):
            on_rois.update(value for value in node.outputs if value)
            if node.is_op("Gemm"):
                _as_convolution(node)
    graph.tidy()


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
