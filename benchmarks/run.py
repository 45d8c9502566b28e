"""Runs the benchmarks beside their peers, and writes {case: {"ours_us", "peer", "peer_us", ...}}.

    python -m benchmarks.run [CASE...] [--sweep] [--torch-python PYTHON] [-o results.json]

Engines are built and checked against onnxruntime in parallel, then timed one at a time.
"""

from __future__ import annotations

import argparse
import ctypes
import json
import multiprocessing
import os
import statistics
import subprocess
import sys
import tempfile
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from typing import Any

import numpy as np
import onnx

import trtsurgeon
from benchmarks.cases import HEADLINE, SWEEP
from trtsurgeon.engine import cuda
from trtsurgeon.engine.execution import Execution
from trtsurgeon.engine.machine import find_gpu, pick_runtime
from trtsurgeon.engine.running import EngineFile
from trtsurgeon.engine.session import session_of

RUNS, CALLS = 7, 20
CASES = HEADLINE | SWEEP
COLD_BYTES = 200 << 20  # several times any L2 cache


def prepare(name: str, root: Path) -> dict[str, Any]:
    """Build the case's engines in a folder of its own, and check ours."""
    folder = root / name
    folder.mkdir()
    os.chdir(folder)
    work = CASES[name]()
    onnx.save(work.model, "model.onnx")
    np.savez("inputs.npz", **work.inputs)
    if work.torchvision:
        Path("torchvision.json").write_text(json.dumps(work.torchvision))
    reference = "ours.onnx" if work.half_features else "model.onnx"
    padded = trtsurgeon.replace("model.onnx", "ours.onnx", all=True, static=True)
    if work.half_features:
        _retype_features("ours.onnx")
    trtsurgeon.build("ours.onnx", "ours.engine")
    checked = trtsurgeon.compare(reference, "ours.engine", inputs=work.inputs)
    if checked.verdict == "differ":
        raise RuntimeError(f"{name} is wrong: {checked.cases}")
    if padded.added_outputs:
        trtsurgeon.replace("model.onnx", "trimmed.onnx", all=True)
        trtsurgeon.build("trimmed.onnx", "trimmed.engine")
    print(f"{name} is built and correct", file=sys.stderr)
    facts = {"least_bytes": work.least_bytes, "stock": work.stock}
    if work.stock:
        onnx.save(work.stock_model or work.model, "stock.onnx")
        try:
            trtsurgeon.build("stock.onnx", "stock.engine")
        except trtsurgeon.BadInput as error:
            facts["stock_fails"] = str(error)
    return facts


def _retype_features(path: str) -> None:
    model = onnx.load(path)
    for value in (*model.graph.input[:-1], *model.graph.output):
        value.type.tensor_type.elem_type = onnx.TensorProto.FLOAT16
    onnx.save(model, path)


def load(engine: Path) -> Execution:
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


def measure(
    folder: Path, facts: dict[str, Any], torchvision_us: float | None, bandwidth: float
) -> dict[str, Any]:
    ours = load(folder / "ours.engine")
    result = {
        "ours_us": warm_time(ours),
        "ours_cold_us": cold_time(ours),
        "cuda_graph": ours.replays_graph,
        "device_memory_bytes": ours.scratch_bytes,
    }
    if facts.get("least_bytes"):
        result["floor_us"] = facts["least_bytes"] / bandwidth
    peers = {"torchvision": torchvision_us} if torchvision_us else {}
    if (folder / "trimmed.engine").exists():
        result["trimmed_us"] = warm_time(load(folder / "trimmed.engine"))
    if (folder / "stock.engine").exists():
        stock = load(folder / "stock.engine")
        peers[facts["stock"]], result["stock_cold_us"] = warm_time(stock), cold_time(stock)
    if "stock_fails" in facts:
        result["stock_fails"] = facts["stock_fails"]
    fastest = min(peers, key=peers.__getitem__, default=None)
    return {**result, "peer": fastest, "peer_us": peers.get(fastest), "peers": peers}


def time_torchvision(python: str | None, root: Path) -> dict[str, Any]:
    if python is None:
        return {"version": None, "times": {}}
    script = Path(__file__).with_name("torch_peers.py")
    printed = subprocess.run([python, script, root], stdout=subprocess.PIPE, check=True).stdout
    return json.loads(printed.splitlines()[-1])


def main() -> int:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("cases", nargs="*", metavar="CASE", help=", ".join(CASES))
    parser.add_argument("--sweep", action="store_true", help="add the cases away from the headline")
    parser.add_argument("--torch-python", help="a Python with torchvision, for its peers")
    parser.add_argument("-o", "--output", type=Path, default=Path("benchmarks/results.json"))
    options = parser.parse_args()
    names = (options.cases or list(HEADLINE)) + list(SWEEP) * options.sweep

    results, facts = {}, {}
    with tempfile.TemporaryDirectory() as temporary:
        root = Path(temporary)
        with ProcessPoolExecutor(mp_context=multiprocessing.get_context("spawn")) as pool:
            jobs = {name: pool.submit(prepare, name, root) for name in names}
        for name, job in jobs.items():
            if job.exception():
                print(f"{name}: {job.exception()}", file=sys.stderr)
            else:
                facts[name] = job.result()
        torchvision, bandwidth = time_torchvision(options.torch_python, root), copy_bandwidth()
        for name in facts:
            results[name] = r = measure(
                root / name, facts[name], torchvision["times"].get(name), bandwidth
            )
            ratio = (
                f"{r['peer_us'] / r['ours_us']:6.2f}x {r['peer']} {r['peer_us']:.1f}"
                if r["peer"]
                else ""
            )
            print(f"{name:22} {r['ours_us']:9.1f} us {ratio}", flush=True)

    setup = {
        "gpu": str(find_gpu()),
        "tensorrt": session_of(pick_runtime(None)).version,
        "torchvision": torchvision["version"],
        "copy_tb_per_s": bandwidth / 1e6,
    }
    options.output.write_text(json.dumps(results, indent=1) + "\n")
    options.output.with_suffix(".setup.json").write_text(json.dumps(setup, indent=1) + "\n")
    return int(len(results) < len(names))


if __name__ == "__main__":
    sys.exit(main())
