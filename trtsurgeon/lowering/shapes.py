"""Fixing the shapes that a build's profiles fix, and the inputs that have defaults."""

from __future__ import annotations

from collections.abc import Mapping, Sequence

from onnx import helper

from trtsurgeon.graph import Model, inference
from trtsurgeon.graph.inference import analyse
from trtsurgeon.lowering.job import Job


def freeze_defaults(job: Job) -> None:
    """TensorRT takes an input that has an initializer as a constant."""
    inference.freeze_defaults(job.model.graph)


def fix_shapes(job: Job) -> None:
    fixed = {
        name: [a if a == b else None for a, b in zip(p.min, p.max, strict=True)]
        for name, p in job.settings.profiles.items()
    }
    declare_shapes(job.model, fixed)


def declare_shapes(model: Model, shapes: Mapping[str, Sequence[int | None]]) -> None:
    for value in model.graph.inputs:
        if value.name in shapes and value.declared is not None:
            element = value.declared.type.tensor_type.elem_type
            value.declared.type.CopyFrom(helper.make_tensor_type_proto(element, shapes[value.name]))
    if shapes:
        analyse(model.graph)
