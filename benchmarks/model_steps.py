"""The steps of a whole-model case. Each works in the case's own folder, and can run apart."""

from __future__ import annotations

import json
import os
import subprocess
import sys
import tempfile
import time
from collections import defaultdict
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import onnx
from PIL import Image

import trtsurgeon
from benchmarks import timing
from benchmarks.caching import make_unless_kept
from benchmarks.cases import Arrays, with_efficient_nms
from benchmarks.layers import count_layers, engine_layers
from benchmarks.model_cases import EFFICIENT_NMS, NMS, OUR_FP16, REWRITES, TENSORRT_PLAN, Case
from benchmarks.replay import check_replay
from benchmarks.scenes import FULL_HD, scenes
from benchmarks.timing import REPOSITORY
from trtsurgeon.pipeline import FRAMES, FramePipeline
from trtsurgeon.pipeline.reference import network_feed
from trtsurgeon.runners.timing import profile_layers
from trtsurgeon.runtime.execution import Execution
from trtsurgeon.runtime.machine import pick_runtime
from trtsurgeon.runtime.note import EngineNote
from trtsurgeon.runtime.session import session_of
from trtsurgeon.state import digest

EXPORTERS = (
    *(f"benchmarks/{name}.py" for name in ("networks", "yolox", "scenes")),
    "samples/torchvision_rcnn.py",
)
STREAMS = 7  # auxiliary ones, for stock's second engine
STOCK_BUILD_LEVEL = 1  # the quickest at which TensorRT times its kernels
BUILT, VERDICT = Path("built.json"), Path("verdict.txt")
Result = dict[str, Any]


@dataclass(frozen=True)
class Steps:
    cases: dict[str, Case]
    root: Path
    cache: Path
    torch_python: str | None = None
    level: int | None = None
    plan: str | None = None
    streams: bool = True  # whether stock is also built with auxiliary streams

    def _enter(self, name: str) -> Case:
        (self.root / name).mkdir(exist_ok=True)
        os.chdir(self.root / name)
        return self.cases[name]

    def prepare(self, name: str) -> None:
        """Writes model.onnx, ours.onnx and, if the peer has its own, peer.onnx."""
        case = self._enter(name)
        if case.model is None:
            export(case, Path.cwd(), self.torch_python)
        else:
            adopt(case, case.model)
        options: dict[str, Any] = {**REWRITES[case.rewrite], "library": case.library}
        if case.peer == OUR_FP16:
            quantize(case)
        if case.peer in (OUR_FP16, TENSORRT_PLAN):
            trtsurgeon.replace("model.onnx", "peer.onnx", **options)
        elif case.peer == EFFICIENT_NMS:
            onnx.save(with_efficient_nms(onnx.load("model.onnx"), **NMS), "peer.onnx")
        trtsurgeon.replace(case.reference, "ours.onnx", **options)

    def engines_to_build(self, name: str) -> list[str]:
        case = self.cases[name]
        has_streams = self.streams and case.has_stock and not case.times_build
        sides = {
            "peer": case.peer and not case.stock,
            "streams": has_streams and not case.stock_streams,
            "ours": True,
        }
        return [f"{name}/{side}" for side, is_wanted in sides.items() if is_wanted]

    def build(self, engine: str) -> None:
        name, side = engine.split("/")
        case, target = self._enter(name), Path(f"{side}.engine")
        if side != "ours" and case.has_stock:
            model = Path("peer.onnx" if case.peer == EFFICIENT_NMS else "model.onnx")
            level = STOCK_BUILD_LEVEL if case.times_build else self.level
            streams = STREAMS if side == "streams" else None
            timing.build_stock(model, target, self.cache, level, streams, cold=case.times_build)
            return
        flags = ["-o", str(target), "--fp16", "--json"]
        if case.rewrite == "frames":
            flags += ["--opt-shapes", f"{FRAMES}:{case.batch}x{FULL_HD[0]}x{FULL_HD[1]}x3"]
        if side == "peer":
            plan = "tensorrt" if case.peer == TENSORRT_PLAN else self.plan
        else:
            plan = "chain" if case.times_build or case.peer == TENSORRT_PLAN else self.plan
            VERDICT.unlink(missing_ok=True)  # it was that of the last engine
        flags += ["--plan", plan] if plan else []
        if case.times_build:
            flags += ["--no-timing-cache"]
        else:
            flags += ["--timing-cache", str(self.cache)]
            flags += [] if self.level is None else ["--optimization-level", str(self.level)]
        built = _timed_build([f"{side}.onnx", *flags], cold=case.times_build)
        if side == "ours":
            BUILT.write_text(json.dumps(built))

    def check(self, name: str) -> None:
        case = self._enter(name)
        feed = case.feed(Path())
        check_replay(Path("ours.engine"), feed)
        checked = trtsurgeon.compare(case.reference, "ours.engine", inputs=feed)
        print(f"{name}: {checked.verdict}", checked.reason or "", file=sys.stderr)
        # Random weights can amplify rounding beyond what `compare` can judge. The table says so.
        if checked.verdict == "differ":
            np.savez("wrong.npz", allow_pickle=False, **feed)
            command = f"trtsurgeon compare {case.reference} ours.engine --inputs wrong.npz"
            raise RuntimeError(f"The engine is wrong. In {Path.cwd()}, see `{command}`.")
        VERDICT.write_text(checked.verdict)

    def measure(self, name: str) -> dict[str, Result]:
        case = self._enter(name)
        if not VERDICT.exists():
            sys.exit(f"The engine of {name} is not checked. Add check to --steps.")
        built = json.loads(BUILT.read_text())
        shared = {key: built[key] for key in ("plan", "convolutions", "chained_convolutions")}
        shared |= {"compare": VERDICT.read_text(), "optimization_level": built["level"]}
        shared |= {"model": case.model and case.model.name, "photo": case.photo and case.photo.name}
        if case.times_build:
            peers = {f"stock at level {STOCK_BUILD_LEVEL}": timing.build_time(Path("peer.engine"))}
            return {name: {"ours_us": built["wall_us"], **timing.with_fastest(peers), **shared}}

        feed = case.feed(Path())
        ours = timing.load(Path("ours.engine"), feed)
        result: Result = {"ours_us": timing.warm_time(ours)}
        results = {name: result}
        if case.peer is None:
            times = timing.time_torch_peers(self._python(), [Path.cwd()])
            result |= timing.with_fastest({"torchvision": times[name]})
        else:
            peer_feed = _bare_feed(ours, feed) if case.has_stock else feed
            peer = timing.load(case.stock or Path("peer.engine"), peer_feed)
            result |= timing.with_fastest({case.peer: timing.warm_time(peer)})
            if case.has_stock and (self.streams or case.stock_streams):
                streams = timing.load(case.stock_streams or Path("streams.engine"), peer_feed)
                result["stock_streams_us"] = timing.warm_time(streams)
            if case.from_host and self.torch_python:
                results[case.from_host] = from_host(feed[FRAMES], peer, self.torch_python) | shared
            result["peer_profile"] = profile_of(peer)
        if case.peer == OUR_FP16:
            result["int8"] = count_layers(engine_layers(Path("ours.engine")))
        result |= {"cuda_graph": ours.replays_graph, "device_memory_bytes": ours.scratch_bytes}
        result |= shared | profile_of(ours)
        return results

    def _python(self) -> str:
        return self.torch_python or sys.exit("torchvision is the peer. Add --torch-python.")


def _timed_build(arguments: list[str], cold: bool) -> Result:
    """`trtsurgeon build` as it is typed, so that the time has the start of Python in it."""
    with tempfile.TemporaryDirectory() as empty:
        env = os.environ | {"PYTHONPATH": os.pathsep.join(sys.path)}
        env |= {"XDG_CACHE_HOME": empty, "CUDA_CACHE_PATH": empty} if cold else {}
        command = [sys.executable, "-m", "trtsurgeon", "build", *arguments]
        start = time.perf_counter()
        done = subprocess.run(command, stdout=subprocess.PIPE, env=env, check=False)
        wall_us = (time.perf_counter() - start) * 1e6
    built = json.loads(done.stdout or "{}")
    if done.returncode:
        raise RuntimeError(built.get("error", f"build exits with {done.returncode}."))
    note = EngineNote.from_file(Path(built["engine"]))
    assert note is not None
    return dict(built, wall_us=wall_us, level=note.build_settings().optimization_level)


def export(case: Case, folder: Path, torch_python: str | None) -> None:
    fed = "frames" if case.rewrite == "frames" else "images"
    network = [case.network, str(case.batch), str(case.side), fed]

    def make() -> None:
        if case.library:
            raise RuntimeError(f"Give {case.network}'s own export as a --model.")
        if torch_python is None:
            raise RuntimeError(f"Add --torch-python to export {case.network}, or give a --model.")
        command = [torch_python, "-Wignore", "-m", "benchmarks.networks", *network, str(folder)]
        # Exports run side by side, where threads that spin would starve each other.
        env = os.environ | {"OMP_WAIT_POLICY": "passive"}
        env |= {"YOLO_OFFLINE": "true", "YOLO_AUTOINSTALL": "false", "HF_HUB_OFFLINE": "1"}
        subprocess.run(command, check=True, cwd=REPOSITORY, env=env)

    sources = (digest(REPOSITORY / source) for source in EXPORTERS)
    make_unless_kept(folder / "model.onnx", [*network, *sources], make)


def adopt(case: Case, source: Path) -> None:
    """A given file as the case's model, which must then be of the case's size."""
    model = onnx.load(source)
    dims = model.graph.input[0].type.tensor_type.shape.dim
    own, wanted = [dim.dim_value for dim in dims], [case.batch, 3, case.side, case.side]
    if len(own) != 4 or any(n not in (0, length) for n, length in zip(own, wanted, strict=True)):
        raise RuntimeError(f"{source} takes {own}, and the case is for {wanted}. Export it so.")
    for dim, length in zip(dims, wanted, strict=True):
        dim.dim_value = length
    make_unless_kept(
        Path("model.onnx"), [digest(source), wanted], partial(onnx.save, model, "model.onnx")
    )


def quantize(case: Case) -> None:
    with tempfile.TemporaryDirectory() as photos:
        for index, frame in enumerate(scenes(case.batch)):
            Image.fromarray(frame).save(Path(photos, f"{index}.bmp"))
        # The method changes only the scales, and this one needs the least memory at such a batch.
        trtsurgeon.quantize("model.onnx", photos, "qdq.onnx", method="minmax", sensitivity_images=0)


def _bare_feed(ours: Execution, feed: Arrays) -> Arrays:
    """What the network gets inside our engine."""
    pipeline = FramePipeline.read(ours.info.note.metadata) if ours.info.note else None
    return network_feed(list(feed[FRAMES]), pipeline)[0] if pipeline else feed


def profile_of(execution: Execution) -> Result:
    layers = profile_layers(session_of(pick_runtime(None)), execution)
    by_kind: dict[str, float] = defaultdict(float)
    for layer in layers:
        by_kind[layer.kind] += layer.microseconds
    return {"layers": len(layers), "profiled_us": dict(by_kind)}


def from_host(frames: np.ndarray, stock: Execution, torch_python: str) -> Result:
    """By the wall clock. The peer's steps run under another Python, and are added up."""
    outputs: dict[str, Any] = {name: array.numpy() for name, array in stock.outputs().items()}
    np.savez("inputs.npz", frames=frames, **outputs)
    Path("torchvision.json").write_text(json.dumps({"op": "yolo_steps"}))
    (steps,) = timing.time_torch_peers(torch_python, [Path.cwd()]).values()

    def run_stock() -> None:
        stock.launch()
        stock.stream.wait()

    engine = timing.wall_time(run_stock)
    ours = timing.wall_time(partial(trtsurgeon.Engine("ours.engine").detect, frames[0]))
    return {"ours_us": ours, **timing.with_fastest({"ultralytics": steps + engine})}
