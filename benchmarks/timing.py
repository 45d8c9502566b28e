"""How the benchmarks time an engine, and what they record of the machine."""

from __future__ import annotations

import ctypes
import json
import statistics
import subprocess
from pathlib import Path
from typing import Any

import numpy as np

from trtsurgeon.engine import cuda
from trtsurgeon.engine.execution import Execution
from trtsurgeon.engine.machine import find_gpu, pick_runtime
from trtsurgeon.engine.running import EngineFile
from trtsurgeon.engine.session import session_of

RUNS, CALLS = 7, 20
COLD_BYTES = 200 << 20  # several times any L2 cache


def load(engine: Path) -> Execution:
    """The engine, warmed up on the inputs.npz beside it."""
    execution = Execution(session_of(pick_runtime(None)), EngineFile(engine))
    with np.load(engine.with_name("inputs.npz")) as inputs:
        execution.bind(dict(inputs))
    execution.time(CALLS)
    return execution


def warm_time(execution: Execution) -> float:
    return statistics.median(execution.time(RUNS, CALLS))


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


def time_torchvision(python: str | None, root: Path) -> dict[str, Any]:
    if python is None:
        return {"version": None, "times": {}}
    script = Path(__file__).with_name("torch_peers.py")
    printed = subprocess.run([python, script, root], stdout=subprocess.PIPE, check=True).stdout
    return json.loads(printed.splitlines()[-1])


def with_fastest(peers: dict[str, float]) -> dict[str, Any]:
    fastest = min(peers, key=peers.__getitem__, default=None)
    return {"peer": fastest, "peer_us": peers[fastest] if fastest else None, "peers": peers}


def show(name: str, result: dict[str, Any]) -> None:
    ours, theirs = result["ours_us"], result["peer_us"]
    ratio = f"{theirs / ours:6.2f}x {result['peer']} {theirs:.1f}" if theirs else ""
    print(f"{name:22} {ours:9.1f} us {ratio}", flush=True)


def record(output: Path, results: dict[str, Any], **setup: Any) -> None:
    setup = {"gpu": str(find_gpu()), "tensorrt": session_of(pick_runtime(None)).version, **setup}
    output.write_text(json.dumps(results, indent=1) + "\n")
    output.with_suffix(".setup.json").write_text(json.dumps(setup, indent=1) + "\n")
