"""What commands ask of an engine in a child process, which serves one command and keeps it open."""

from __future__ import annotations

from functools import cache
from typing import TYPE_CHECKING

from trtsurgeon.errors import BadInput
from trtsurgeon.runtime.loading import (
    EngineFile,
    EngineInfo,
    create_context,
    current_shapes,
    engine_info,
    load_engine,
)
from trtsurgeon.runtime.session import Session
from trtsurgeon.runtime.tensors import Lengths

if TYPE_CHECKING:  # a process that runs no engine starts faster without numpy
    from trtsurgeon.pipeline.arrays import Array, Tensors
    from trtsurgeon.runtime.gpu_runner import GpuRunner


_loaded = cache(load_engine)


def describe_engine(session: Session, file: EngineFile) -> EngineInfo:
    """Of any engine, also one that `Engine` cannot run."""
    return engine_info(session, _loaded(session, file)).with_names(file.path)


def output_shapes(
    session: Session, file: EngineFile, inputs: dict[str, Lengths]
) -> dict[str, Lengths] | None:
    """None if the engine does not take these shapes together."""
    context = create_context(session, _loaded(session, file))
    for name, shape in inputs.items():
        context.set_input_shape(name, shape)
    shapes = current_shapes(session, context, describe_engine(session, file))
    return None if isinstance(shapes, str) else shapes


@cache
def runner_of(session: Session, file: EngineFile) -> GpuRunner:
    """What an `Engine` of this file runs on, so that what is checked is what is deployed."""
    from trtsurgeon.runtime.gpu_runner import GpuRunner

    return GpuRunner(session, file)


def open_engine(session: Session, file: EngineFile) -> EngineInfo:
    return runner_of(session, file).info


def run_engine(
    session: Session, file: EngineFile, feed: Tensors, padded: str | None = None
) -> Tensors:
    """The output `padded` is large, and comes without its last rows of zeros."""
    runner = runner_of(session, file)
    names = [tensor.name for tensor in runner.info.inputs]
    if missing := [name for name in names if name not in feed]:
        raise BadInput(
            f"The engine needs the input '{missing[0]}', which the reference lacks. "
            "Name the model that it was built from."
        )
    outputs = runner({name: feed[name] for name in names}, borrowed=padded)
    if padded is not None and padded in outputs:
        outputs[padded] = without_zero_rows(outputs[padded]).copy()
    return outputs


def without_zero_rows(array: Array) -> Array:
    """Of [images, rows, ...], up to the last row in which any image has a bit set."""
    is_used = array.reshape(*array.shape[:2], -1).view("u1").max((0, 2), initial=0) > 0
    return array[:, : is_used.nonzero()[0].max(initial=-1) + 1]
