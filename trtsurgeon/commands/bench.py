"""`bench`: timing an engine on the GPU."""

from __future__ import annotations

import tempfile
from collections.abc import Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np

from trtsurgeon.builder.baseline import make_baseline
from trtsurgeon.errors import BadInput
from trtsurgeon.files import PathLike
from trtsurgeon.graph import Array, Value
from trtsurgeon.inputs.generate import generate_inputs
from trtsurgeon.inputs.input_files import given_inputs
from trtsurgeon.lowering.profiles import ShapesLike, checked_shapes
from trtsurgeon.pipeline import FRAMES
from trtsurgeon.pipeline.steps import END_TO_END_KEY
from trtsurgeon.progress import log
from trtsurgeon.rules.standard import standard_model
from trtsurgeon.runners.child import open_engine
from trtsurgeon.runners.process import TensorRtProcess
from trtsurgeon.runners.timing import Timing, time_engine
from trtsurgeon.runtime.engine_files import find_engine
from trtsurgeon.runtime.loading import EngineFile, EngineInfo
from trtsurgeon.runtime.tensors import EngineTensor
from trtsurgeon.state import State, state_if_readable


@dataclass(frozen=True)
class BenchResult:
    engine: Path
    inputs: str  # where they came from; NMS takes longer the more it finds
    timing: Timing
    baseline: Timing | None = None
    baseline_fails: str | None = None  # why stock TensorRT cannot build or run the original
    speed_up: float | None = None
    baseline_build: str | None = None  # what the baseline is, in words


def bench(
    engine: PathLike | None = None,
    *,
    baseline: bool = False,
    inputs: PathLike | Mapping[str, Any] | None = None,
    shapes: ShapesLike = None,
    profile: bool = False,
    runtime: str | None = None,
    trust_engine: bool = False,
) -> BenchResult:
    """Time an engine on the GPU; by default the one last built in this folder.

    `baseline` also builds and times the original model, as trtexec would with the same settings.
    `profile` adds the time of each layer.
    """
    file, chosen = find_engine(None if engine is None else Path(engine), runtime, trust_engine)
    state = state_if_readable()
    state = state if state and state.engine and state.engine.is_of(file.path) else None
    if baseline and state is None:
        raise BadInput(
            f"--baseline needs the model that {file.path} was built from. "
            "Run it in the folder where `replace` and `build` were run."
        )
    with TensorRtProcess(chosen) as process:
        info = process.call(open_engine, file)
        feed, origin = _feed(info, state, inputs, shapes)
        log.info("Timing %s", file.path)
        result = BenchResult(file.path, origin, _timed(process, file, feed, profile))
    if not baseline or state is None:
        return result
    original = state.fresh_models()[0]
    try:
        with tempfile.TemporaryDirectory(prefix="trtsurgeon-") as folder:
            stock = make_baseline(original, info, chosen, Path(folder, "baseline.engine"), feed)
            log.info("Timing the baseline")
            with TensorRtProcess(chosen) as process:
                timing = _timed(process, EngineFile(stock.engine), stock.feed, profile)
    except BadInput as failure:
        return replace(result, baseline_fails=str(failure))
    speed_up = timing.median_us / result.timing.median_us
    return replace(result, baseline=timing, speed_up=speed_up, baseline_build=stock.description)


def _timed(
    process: TensorRtProcess, file: EngineFile, feed: dict[str, Array], profile: bool
) -> Timing:
    timing = process.call(time_engine, file, feed, profile)
    if profile and not timing.layers:
        log.warning(
            "TensorRT gave no layer's time for %s. 8.6 can do that for an engine with auxiliary "
            "streams; Nsight Systems shows its kernels.",
            file.path.name,
        )
    return timing


def _feed(
    info: EngineInfo,
    state: State | None,
    inputs: PathLike | Mapping[str, Any] | None,
    shapes: ShapesLike,
) -> tuple[dict[str, Array], str]:
    wanted = [_as_value(tensor) for tensor in info.inputs]
    if inputs is not None:
        title, feed = next(iter(given_inputs(inputs, shapes, wanted).items()))
        return feed, title
    sizes = {t.name: t.profile.opt for t in info.inputs if t.profile} | checked_shapes(
        shapes, "--shapes", wanted
    )
    random = np.random.default_rng(0)
    if END_TO_END_KEY in info.metadata:
        return {FRAMES: random.integers(0, 256, sizes[FRAMES], np.uint8)}, "uniform noise"
    if state is not None:
        return generate_inputs(
            standard_model(state.fresh_models()[0], info.metadata), sizes, 0
        ), "generated"
    return {
        t.name: random.random(sizes[t.name]).astype(t.dtype) for t in info.inputs
    }, "uniform noise"


def _as_value(tensor: EngineTensor) -> Value:
    shape = (n if n >= 0 else f"axis {axis}" for axis, n in enumerate(tensor.shape))
    return Value(tensor.name, tensor.dtype, tuple(shape))
