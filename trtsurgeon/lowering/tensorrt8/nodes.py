"""Other spellings for nodes that TensorRT 8 cannot build as they are."""

from __future__ import annotations

from trtsurgeon import ops
from trtsurgeon.graph import Builder, Node
from trtsurgeon.graph.inference import analyse
from trtsurgeon.lowering.job import Job


def expand_trims(job: Job) -> None:
    trims = [node for node in job.model.graph.walk() if node.is_op(ops.Trim.kind())]
    if trims and not job.target.plugin_size_tensors:
        ops.expand(trims)
        analyse(job.model.graph)


def gemms_to_convolutions(job: Job) -> None:
    """This keeps them out of the graph compiler, which fails on R-CNN box heads."""
    if job.target.strongly_typed:
        return
    for node in job.model.graph.walk():
        if node.is_op("Gemm"):
            _as_convolution(node)
    job.model.graph.tidy()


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
