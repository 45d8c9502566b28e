"""Timing an engine on the device. This runs where TensorRT is loaded."""

from __future__ import annotations

import ctypes
import statistics
from collections import defaultdict
from dataclasses import dataclass
from typing import Any

import numpy as np

from trtsurgeon.graph import Array
from trtsurgeon.runners.child import runner_of
from trtsurgeon.runtime.execution import Execution
from trtsurgeon.runtime.loading import EngineFile
from trtsurgeon.runtime.machine import library_path
from trtsurgeon.runtime.session import Session

_WARM_UP_US, _MEASURE_US = 2e5, 1e6
_LEAST_RUNS, _MOST_RUNS = 100, 5000
_PROFILED_RUNS = 20
_StepListener = ctypes.CFUNCTYPE(None, ctypes.c_char_p, ctypes.c_float)


@dataclass(frozen=True)
class LayerTime:
    name: str
    kind: str  # "plugin" for ours, "step" of a chain among those, "reformat", or "native"
    microseconds: float


@dataclass(frozen=True)
class Timing:
    median_us: float
    p99_us: float
    per_second: float  # inferences, each of a whole batch
    runs: int
    cuda_graph: bool
    device_memory_bytes: int  # scratch, inputs and outputs; not the weights
    layers: tuple[LayerTime, ...] = ()


def time_engine(
    session: Session, file: EngineFile, feed: dict[str, Array], profile: bool
) -> Timing:
    with runner_of(session, file).executing() as execution:
        execution.bind(feed)
        return _time(session, execution, profile)


def _time(session: Session, execution: Execution, profile: bool) -> Timing:
    estimate = statistics.median(execution.time(10))
    execution.time(min(int(_WARM_UP_US / estimate) + 1, _MOST_RUNS))
    times = execution.time(int(np.clip(_MEASURE_US / estimate, _LEAST_RUNS, _MOST_RUNS)))
    return Timing(
        median_us=statistics.median(times),
        p99_us=float(np.percentile(times, 99)),
        per_second=1e6 / statistics.mean(times),
        runs=len(times),
        cuda_graph=execution.replays_graph,
        device_memory_bytes=execution.scratch_bytes + execution.buffer_bytes,
        layers=(*profile_steps(execution), *profile_layers(session, execution)) if profile else (),
    )


def profile_layers(session: Session, execution: Execution) -> tuple[LayerTime, ...]:
    times: dict[str, list[float]] = defaultdict(list)

    def report(_: Any, name: str, milliseconds: float) -> None:
        times[name].append(milliseconds * 1000)

    profiler = type("Profiler", (session.trt.IProfiler,), {"report_layer_time": report})()
    execution.context.profiler = profiler
    for _ in range(_PROFILED_RUNS):
        execution.launch_directly()
        execution.stream.wait()
    return tuple(
        LayerTime(name, layer_kind(name), statistics.median(us)) for name, us in times.items()
    )


def profile_steps(execution: Execution) -> list[LayerTime]:
    """Of its chains, under the names of the model's nodes."""
    steps: list[LayerTime] = []
    listener = _StepListener(
        lambda name, us: steps.append(LayerTime(name.decode(errors="replace"), "step", us))
    )
    listen = ctypes.CDLL(str(library_path())).trtsurgeonProfileSteps
    listen(listener)
    try:
        execution.launch_directly()
        execution.stream.wait()
    finally:
        listen(None)
    return steps


def layer_kind(name: str) -> str:
    if name.startswith("Reformatting") or name.endswith(" copy"):
        return "reformat"
    return "plugin" if name.rpartition("/")[2].startswith("Surgeon") else "native"
