"""Runs the benchmarks beside their peers, and records {case: {"ours_us", "peer", "peer_us", ...}}.

    python -m benchmarks.run [CASE...] [--sweep] [--torch-python PYTHON] [-o results.json]

Engines are built and checked against onnxruntime in parallel, then timed one at a time.
"""

from __future__ import annotations

import argparse
import json
import os
import sys
import tempfile
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import onnx
import onnxruntime

import trtsurgeon
from benchmarks import deformable, timing
from benchmarks.cases import HEADLINE, SWEEP, Work
from benchmarks.frames import FRAME_SWEEP, FRAMES
from benchmarks.jobs import in_parallel
from benchmarks.timing import cold_time, load, warm_time

USUAL = HEADLINE | FRAMES | deformable.CASES
AWAY = SWEEP | FRAME_SWEEP | deformable.SWEEP
CASES = USUAL | AWAY


def prepare(root: Path, name: str) -> dict[str, Any]:
    """Build the case's engines in a folder of its own, and check ours."""
    folder = root / name
    folder.mkdir()
    os.chdir(folder)
    work = CASES[name]()
    onnx.save(work.model, "model.onnx")
    np.savez("inputs.npz", **work.inputs)
    if work.torchvision:
        Path("torchvision.json").write_text(json.dumps(work.torchvision))
    if name in FRAMES | FRAME_SWEEP:
        _build_as_it_is(work)
    else:
        _replace_and_build(work)
    print(f"{name} is built and correct", file=sys.stderr)
    facts = {"least_bytes": work.least_bytes, "stock": work.stock, "torch_peer": work.torch_peer}
    if work.stock:
        onnx.save(work.stock_model or work.model, "stock.onnx")
        try:
            trtsurgeon.build("stock.onnx", "stock.engine")
        except trtsurgeon.BadInput as error:
            facts["stock_fails"] = str(error)
    return facts


def _build_as_it_is(work: Work) -> None:
    """The engine must give the bits of the op's definition. torch_peers.py checks the peer too."""
    trtsurgeon.build("model.onnx", "ours.engine")
    trtsurgeon.restore("model.onnx", "plain.onnx")
    found = trtsurgeon.Engine("ours.engine")(work.inputs)
    expected = onnxruntime.InferenceSession("plain.onnx").run(list(found), work.inputs)
    for name, array in zip(found, expected, strict=True):
        np.testing.assert_array_equal(found[name], array, name)
    np.savez("outputs.npz", **found)


def _replace_and_build(work: Work) -> None:
    reference = "ours.onnx" if work.half_features else "model.onnx"
    padded = trtsurgeon.replace("model.onnx", "ours.onnx", all=True, static=True)
    if work.half_features:
        _retype_features("ours.onnx")
    trtsurgeon.build("ours.onnx", "ours.engine")
    checked = trtsurgeon.compare(reference, "ours.engine", inputs=work.inputs)
    if checked.verdict == "differ":
        raise RuntimeError(f"The engine is wrong: {checked.cases}")
    if padded.added_outputs:
        trtsurgeon.replace("model.onnx", "trimmed.onnx", all=True)
        trtsurgeon.build("trimmed.onnx", "trimmed.engine")


def _retype_features(path: str) -> None:
    model = onnx.load(path)
    for value in (*model.graph.input[:-1], *model.graph.output):
        value.type.tensor_type.elem_type = onnx.TensorProto.FLOAT16
    onnx.save(model, path)


def measure(
    folder: Path, facts: dict[str, Any], torch_us: float | None, bandwidth: float
) -> dict[str, Any]:
    inputs = dict(np.load(folder / "inputs.npz"))
    ours = load(folder / "ours.engine", inputs)
    result = {
        "ours_us": warm_time(ours),
        "ours_cold_us": cold_time(ours),
        "cuda_graph": ours.replays_graph,
        "device_memory_bytes": ours.scratch_bytes,
    }
    if facts.get("least_bytes"):
        result["floor_us"] = facts["least_bytes"] / bandwidth
    peers = {facts["torch_peer"]: torch_us} if torch_us else {}
    if (folder / "trimmed.engine").exists():
        result["trimmed_us"] = warm_time(load(folder / "trimmed.engine", inputs))
    if (folder / "stock.engine").exists():
        stock = load(folder / "stock.engine", inputs)
        peers[facts["stock"]], result["stock_cold_us"] = warm_time(stock), cold_time(stock)
    if "stock_fails" in facts:
        result["stock_fails"] = facts["stock_fails"]
    return result | timing.with_fastest(peers)


def measure_all(root: Path, facts: dict[str, Any], torch_python: str | None, output: Path) -> None:
    folders, bandwidth = [root / name for name in facts], timing.copy_bandwidth()
    torch_times = timing.time_torch_peers(torch_python, folders) if torch_python else {}
    for name in facts:
        result = measure(root / name, facts[name], torch_times.get(name), bandwidth)
        timing.record(output, {name: result}, list(CASES))


def main() -> int:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("cases", nargs="*", metavar="CASE", help=", ".join(CASES))
    parser.add_argument("--sweep", action="store_true", help="add the cases away from the headline")
    parser.add_argument(
        "--torch-python", help="a Python with torchvision and ultralytics, for peers"
    )
    parser.add_argument("-o", "--output", type=Path, default=Path("benchmarks/results.json"))
    options = parser.parse_args()
    if unknown := set(options.cases) - CASES.keys():
        parser.error(f"There is no case '{min(unknown)}'. Whole models are in benchmarks.models.")
    names = (options.cases or list(USUAL)) + (list(AWAY) if options.sweep else [])

    with tempfile.TemporaryDirectory() as temporary:
        facts = in_parallel(partial(prepare, Path(temporary)), names)
        measure_all(Path(temporary), facts, options.torch_python, options.output)
    return int(len(facts) < len(names))


if __name__ == "__main__":
    sys.exit(main())
