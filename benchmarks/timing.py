"""How the benchmarks time an engine, and what they record of the machine."""

from __future__ import annotations

import ctypes
import json
import os
import statistics
import subprocess
import time
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from benchmarks.caching import make_unless_kept
from trtsurgeon.builder.stock import build_stock_engine
from trtsurgeon.builder.timing_cache import TimingCache
from trtsurgeon.runners.process import TensorRtProcess
from trtsurgeon.runtime import cuda
from trtsurgeon.runtime.build_settings import BuildSettings
from trtsurgeon.runtime.execution import Execution
from trtsurgeon.runtime.loading import EngineFile
from trtsurgeon.runtime.machine import find_gpu, pick_runtime
from trtsurgeon.runtime.session import session_of
from trtsurgeon.state import digest

REPOSITORY = Path(__file__).parents[1]
RUNS, CALLS = 7, 20
COLD_BYTES = 200 << 20  # several times any L2 cache


class _FillOnly(TimingCache):
    """The build gets nothing from it, and still adds what it has timed."""

    def load(self, config: Any, warnings: list[str]) -> Any:
        empty = config.create_timing_cache(b"")
        config.set_timing_cache(empty, ignore_mismatch=False)
        return empty


def build_stock(
    model: Path,
    engine: Path,
    cache: Path,
    level: int | None,
    streams: int | None = None,
    cold: bool = False,
) -> None:
    """The untouched file, with TensorRT's own FP16 flag. A `cold` build starts from no timings.

    No timing cache spares TensorRT 8 the compiling of a transformer, so an engine that was built
    from the same file, TensorRT, GPU and settings is kept, with the time that it took.
    """
    settings = BuildSettings(fp16=True, optimization_level=level, aux_streams=streams)
    timings, start = (_FillOnly if cold else TimingCache)(cache, True), time.perf_counter()
    with TensorRtProcess(pick_runtime(None)) as process:

        def make() -> None:
            process.call(build_stock_engine, model, engine, settings, timings)
            engine.with_suffix(".us").write_text(str((time.perf_counter() - start) * 1e6))

        machine = process.version, str(find_gpu())
        make_unless_kept(engine, [digest(model), *machine, level, streams, cold], make)


def build_time(engine: Path) -> float:
    return float(engine.with_suffix(".us").read_text())


def load(engine: Path, inputs: Mapping[str, np.ndarray]) -> Execution:
    """The engine, warmed up."""
    execution = Execution(session_of(pick_runtime(None)), EngineFile(engine))
    execution.bind(inputs)
    execution.time(CALLS)
    return execution


def warm_time(execution: Execution) -> float:
    return statistics.median(execution.time(RUNS, CALLS))


def wall_time(call: Callable[[], Any]) -> float:
    times = []
    for _ in range((RUNS + 1) * CALLS):
        start = time.perf_counter()
        call()
        times.append((time.perf_counter() - start) * 1e6)
    return statistics.median(times[CALLS:])


def cold_time(execution: Execution) -> float:
    """With the L2 cache overwritten before each launch."""
    scratch, times = cuda.Buffer(COLD_BYTES), []
    for _ in range(CALLS):
        address, size = ctypes.c_void_p(scratch.address), ctypes.c_size_t(COLD_BYTES)
        cuda.call("cuMemsetD8Async", address, 1, size, execution.stream.handle)
        times += execution.time(1)
    return statistics.median(times)


def copy_bandwidth() -> float:
    """Bytes per microsecond, counting those read and those written."""
    size, stream, events = 1 << 30, cuda.Stream(), [cuda.Event() for _ in range(3)]
    buffers = cuda.Buffer(size), cuda.Buffer(size)
    for event in events:
        addresses = (ctypes.c_void_p(buffer.address) for buffer in buffers)
        cuda.call("cuMemcpyDtoDAsync_v2", *addresses, ctypes.c_size_t(size), stream.handle)
        event.record(stream)
    stream.wait()
    return 2 * size / events[2].microseconds_since(events[1])


def run_on_torch(python: str, module: str, arguments: Sequence[str | Path]) -> Any:
    """The JSON that a module of this folder prints last, under a Python with torch."""
    env = os.environ | {"YOLO_OFFLINE": "true", "YOLO_AUTOINSTALL": "false"}
    command = [python, "-m", f"benchmarks.{module}", *arguments]
    done = subprocess.run(command, stdout=subprocess.PIPE, check=True, cwd=REPOSITORY, env=env)
    return json.loads(done.stdout.splitlines()[-1])


def time_torch_peers(python: str, folders: Sequence[Path]) -> dict[str, float]:
    """By the name of each folder that asks for one."""
    return dict(run_on_torch(python, "torch_peers", folders))


def with_fastest(peers: dict[str, float]) -> dict[str, Any]:
    fastest = min(peers, key=peers.__getitem__, default=None)
    return {"peer": fastest, "peer_us": peers[fastest] if fastest else None, "peers": peers}


def record(output: Path, results: dict[str, dict[str, Any]], order: Sequence[str]) -> None:
    """Prints them, and puts them in place of the file's results of the same names."""
    kept = json.loads(output.read_text()) if output.exists() else {}
    setup = {"gpu": str(find_gpu()), "tensorrt": session_of(pick_runtime(None)).version}
    for name, result in results.items():
        ours, theirs = result["ours_us"], result["peer_us"]
        ratio = f"{theirs / ours:6.2f}x {result['peer']} {theirs:.1f}" if theirs else ""
        more = [f"{key} {result[key]:.1f}" for key in ["stock_streams_us"] if key in result]
        more += [f"plan {result['plan']}"] if "plan" in result else []
        print(f"{name:22} {ours:9.1f} us {ratio}", *more, sep=", ", flush=True)
        kept[name] = result | setup
    output.write_text(json.dumps({n: kept[n] for n in order if n in kept}, indent=1) + "\n")
