"""Lowering a model for a TensorRT that need not be installed."""

from pathlib import Path

import onnx

from trtsurgeon import ops
from trtsurgeon.builder.passes import PASSES, lower
from trtsurgeon.builder.targets import target_of
from trtsurgeon.graph.storage import read_proto
from trtsurgeon.lowering.job import Job
from trtsurgeon.runtime.build_settings import BuildSettings

TARGETS = {
    "8.5": target_of("tensorrt", "8.5.3.1"),
    "8.6": target_of("tensorrt", "8.6.1"),
    "10.0": target_of("tensorrt", "10.0.1"),
    "11": target_of("tensorrt", "11.1.0"),
    "rtx": target_of("rtx", "1.7.1"),
}


def job_for(model, target="rtx", **settings):
    """`model` is a path, a message, or open already."""
    if isinstance(model, str | Path):
        model = read_proto(Path(model))
    if isinstance(model, onnx.ModelProto):
        model = ops.open_model(model, Path(), inline=None)
    return Job(model, BuildSettings(**settings), TARGETS[target])


def lowered(model, target="rtx", without=(), **settings):
    job = job_for(model, target, **settings)
    return lower(job.model, job.settings, job.target, [p for p in PASSES if p not in without])
