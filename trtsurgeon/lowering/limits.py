"""Refusing early what TensorRT would fail on late in a build, or at run time."""

from __future__ import annotations

import math

from trtsurgeon import ops
from trtsurgeon.graph import Node
from trtsurgeon.graph.lengths import single_length
from trtsurgeon.lowering.job import Job, Obstacle
from trtsurgeon.lowering.shapes import declare_shapes, fix_shapes
from trtsurgeon.ops.base import INT32_MAX
from trtsurgeon.ops.top_k import TENSORRT_LARGEST_K
from trtsurgeon.rules.padding import DATA_DEPENDENT
from trtsurgeon.rules.padding.remaining import inner_data_dependence

_CONSTANT_K = f"Export it with a constant K of at most {TENSORRT_LARGEST_K}."


def check_top_k(job: Job) -> None:
    nodes = [node for node in job.model.graph.walk() if node.is_op("TopK")]
    for node in nodes:
        if not job.target.computed_k and not isinstance(single_length(node.inputs[-1]), int):
            job.refuse(node.label, "Its K is computed at run time.", _CONSTANT_K, "topk")
    varying = job.settings.varying if nodes else {}
    declare_shapes(job.model, {name: profile.min for name, profile in varying.items()})
    for node in nodes:
        _check_k(job, node)
    if varying:
        fix_shapes(job)


def _check_k(job: Job, node: Node) -> None:
    k, shape = single_length(node.inputs[-1]), node.inputs[0].shape
    length = shape[node.attrs.get("axis", -1)] if shape else None
    if isinstance(k, int) and isinstance(length, int) and k > length:
        problem = f"It takes the top {k} of only {length} values."
        cure = "Export it with K = min(k, length)."
        if job.settings.varying:
            problem = f"{problem[:-1]} at the smallest input shape."
            cure = "Raise --min-shapes, or export it with K = min(k, length)."
        job.refuse(node.label, problem, cure, "topk")
    elif isinstance(k, int) and k > TENSORRT_LARGEST_K:
        problem = f"It takes the top {k}, and TensorRT stops at {TENSORRT_LARGEST_K}."
        job.refuse(node.label, problem, _CONSTANT_K, "topk")


def check_masks_size(job: Job) -> None:
    nodes = (node for node in job.model.graph.nodes if node.is_op(ops.PrototypeMasks.kind()))
    for node in () if job.target.large_tensors else nodes:
        images, *lengths = node.output.shape or (1,)
        if not isinstance(images, int):
            images = max((profile.max[0] for profile in job.settings.profiles.values()), default=1)
        each = math.prod(length for length in lengths if isinstance(length, int))
        if images * each <= INT32_MAX:
            continue
        smaller = (
            "a lower --max-detections" if ops.PrototypeMasks.of(node).packed else "--packed-masks"
        )
        cure = f"Run `trtsurgeon replace --end-to-end` again with {smaller}"
        if most := INT32_MAX // each:
            cure += f", or build for a batch of at most {most}"
        problem = (
            f"The masks of {images} frames have {images * each} elements, and before 10.11 "
            "TensorRT takes fewer than 2^31 in a tensor."
        )
        job.refuse(node.label, problem, f"{cure}.")


def check_data_dependence(job: Job) -> None:
    if job.target.inner_data_dependence:
        return
    cure = "Build with --runtime tensorrt, which says how to install that if it is missing."
    for node in job.model.graph.walk():
        if node.is_op("NonMaxSuppression", "NonZero"):
            job.refuse(node.label, f"TensorRT-RTX has no {node.op} of its own.", cure)


def warn_of_data_dependence(job: Job) -> None:
    first = next((node for node in job.model.graph.walk() if node.is_op(*DATA_DEPENDENT)), None)
    if first is None or not job.target.slow_data_dependence:
        return
    problem = f"{job.target.title} is slow on lengths that depend on the data, as this model's do."
    cure = (
        "`trtsurgeon inspect` on the original model says whether `replace --static` removes them."
        if inner_data_dependence(job.model)
        else "Run `trtsurgeon replace MODEL --static` on the original, for padded outputs."
    )
    job.obstacles.append(Obstacle("data-dependent", "slows", first.label, problem, cure))
