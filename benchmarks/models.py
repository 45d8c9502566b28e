"""Times whole models in FP16 beside their peers, and records each under its name.

    python -m benchmarks.models [CASE...] --torch-python PYTHON [--timing-cache FILE]

Engines share a timing cache. They are built one at a time, since builders disturb each other's
timing; from a cache that holds their layers already, --builders can be raised.
With --folder, a later run reuses the exports and stock's engines, and --steps can run apart:
`prepare` needs no GPU.
"""

from __future__ import annotations

import argparse
import json
import os
import subprocess
import sys
import tempfile
from collections import defaultdict
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any, Literal

import numpy as np
import onnx
from PIL import Image

import trtsurgeon
from benchmarks import timing
from benchmarks.cases import Arrays, with_efficient_nms
from benchmarks.jobs import in_parallel
from benchmarks.keeping import make_unless_kept
from benchmarks.layers import count_layers, engine_layers
from benchmarks.replay import check_replay
from benchmarks.scenes import FULL_HD, as_images, scenes
from trtsurgeon.engine.execution import Execution
from trtsurgeon.engine.machine import pick_runtime
from trtsurgeon.engine.session import session_of
from trtsurgeon.engine.timing import profile_layers
from trtsurgeon.pipeline import FRAMES, FramePipeline
from trtsurgeon.pipeline.reference import network_feed
from trtsurgeon.state import digest

REPOSITORY = Path(__file__).parents[1]
EXPORTERS = ("benchmarks/networks.py", "benchmarks/scenes.py", "samples/torchvision_rcnn.py")
STEPS = ("prepare", "build", "check", "measure")
NMS: dict[str, Any] = {"score_threshold": 0.25, "iou_threshold": 0.45, "max_detections": 100}
STOCK, EFFICIENT_NMS, OUR_FP16 = "stock", "EfficientNMS_TRT", "our FP16"
REWRITES: dict[str, dict[str, Any]] = {
    "static": {"static": True},
    "add_nms": {"static": True, "add_nms": True, **NMS},
    "frames": {"end_to_end": True},
}


@dataclass(frozen=True)
class Case:
    network: str  # in networks.py
    batch: int = 1
    rewrite: Literal["static", "add_nms", "frames"] = "static"
    peer: str | None = STOCK  # the engine to beat; without one, torchvision is the peer
    from_host: str | None = None  # the name of its time from numpy to numpy


CASES = {
    "yolo_frame": Case("yolo11n", rewrite="frames", from_host="yolo_host"),
    "yolo_seg_frame": Case("yolo11n-seg", rewrite="frames", from_host="yolo_seg_host"),
    "yolo_b1": Case("yolo11n", 1, "add_nms", EFFICIENT_NMS),
    "yolo_b32": Case("yolov8n", 32, "add_nms", EFFICIENT_NMS),
    "yolo_int8": Case("yolov8n", 32, "add_nms", OUR_FP16),
    "detr_r50": Case("detr_r50"),
    "rtdetr": Case("rtdetr_v2_r18"),
    "darknet_spp": Case("darknet", 8),
    "faster_rcnn": Case("fasterrcnn_resnet50_fpn", peer=None),
    "mask_rcnn": Case("maskrcnn_resnet50_fpn", peer=None),
    "retinanet": Case("retinanet_resnet50_fpn", peer=None),
}
# Each result's name, and the case that measures it.
NAMES = {given: name for name, case in CASES.items() for given in (name, case.from_host) if given}


def prepare(root: Path, torch_python: str, name: str) -> None:
    """Writes ours.onnx and peer.onnx into a folder of the case's own."""
    case, folder = CASES[name], root / name
    folder.mkdir(exist_ok=True)
    export(case, folder, torch_python)
    os.chdir(folder)
    options = REWRITES[case.rewrite]
    if case.peer == OUR_FP16:
        quantize(case)
        trtsurgeon.replace("model.onnx", "peer.onnx", **options)
    elif case.peer == EFFICIENT_NMS:
        onnx.save(with_efficient_nms(onnx.load("model.onnx"), **NMS), "peer.onnx")
    trtsurgeon.replace(reference_of(case), "ours.onnx", **options)


def export(case: Case, folder: Path, torch_python: str) -> None:
    network = [case.network, str(case.batch)]
    command = [torch_python, "-Wignore", "-m", "benchmarks.networks", *network, str(folder)]
    # Exports run side by side, where threads that spin would starve each other.
    env = os.environ | {"OMP_WAIT_POLICY": "passive"}
    make_unless_kept(
        folder / "model.onnx",
        [*network, *(digest(REPOSITORY / source) for source in EXPORTERS)],
        partial(subprocess.run, command, check=True, cwd=REPOSITORY, env=env),
    )


def quantize(case: Case) -> None:
    with tempfile.TemporaryDirectory() as photos:
        for index, frame in enumerate(scenes(case.batch)):
            Image.fromarray(frame).save(Path(photos, f"{index}.bmp"))
        # The method changes only the scales, and this one needs the least memory at such a batch.
        trtsurgeon.quantize("model.onnx", photos, "qdq.onnx", method="minmax", sensitivity_images=0)


def reference_of(case: Case) -> str:
    return "qdq.onnx" if case.peer == OUR_FP16 else "model.onnx"


def feed_of(case: Case) -> Arrays:
    if case.peer is None:
        return dict(np.load("inputs.npz"))
    if case.rewrite == "frames":
        return {FRAMES: scenes(case.batch, *FULL_HD)}
    return {"images": as_images(scenes(case.batch))}


def engines_of(name: str) -> list[str]:
    return [f"{name}/{side}" for side in (("peer", "ours") if CASES[name].peer else ("ours",))]


def build(root: Path, cache: Path, level: int | None, engine: str) -> None:
    name, side = engine.split("/")
    os.chdir(root / name)
    Path("verdict.txt").unlink(missing_ok=True)  # it was that of the last engine
    case = CASES[name]
    if side == "peer" and case.peer != OUR_FP16:
        model = Path("model.onnx" if case.peer == STOCK else "peer.onnx")
        timing.build_stock(model, Path("peer.engine"), cache, level)
        return
    shapes = {FRAMES: (case.batch, *FULL_HD, 3)} if case.rewrite == "frames" else None
    settings: dict[str, Any] = {"optimization_level": level, "timing_cache": cache}
    trtsurgeon.build(f"{side}.onnx", f"{side}.engine", fp16=True, opt_shapes=shapes, **settings)


def check(root: Path, name: str) -> None:
    os.chdir(root / name)
    feed = feed_of(CASES[name])
    check_replay(Path("ours.engine"), feed)
    checked = trtsurgeon.compare(reference_of(CASES[name]), "ours.engine", inputs=feed)
    details = (*checked.cases[0].outputs, *(d.summary for d in checked.cases[0].detections))
    print(f"{name}: {checked.verdict}", checked.reason or "", *details, sep="\n  ", file=sys.stderr)
    Path("verdict.txt").write_text(checked.verdict)
    # Random weights can amplify rounding beyond what `compare` will excuse. The table says so.
    if checked.verdict == "differ":
        raise RuntimeError("The engine is wrong.")


def profile_of(execution: Execution) -> dict[str, Any]:
    layers = profile_layers(session_of(pick_runtime(None)), execution)
    by_kind: dict[str, float] = defaultdict(float)
    for layer in layers:
        by_kind[layer.kind] += layer.microseconds
    return {"layers": len(layers), "profiled_us": dict(by_kind)}


def measure(folder: Path, torch_python: str) -> dict[str, dict[str, Any]]:
    os.chdir(folder)
    if not Path("verdict.txt").exists():
        sys.exit(f"The engine of {folder.name} is not checked. Add check to --steps.")
    case, verdict = CASES[folder.name], Path("verdict.txt").read_text()
    feed = peer_feed = feed_of(case)
    ours = timing.load(Path("ours.engine"), feed)
    note = ours.info.note
    assert note is not None
    shared = {"compare": verdict, "optimization_level": note.build_settings().optimization_level}
    result: dict[str, Any] = {"ours_us": timing.warm_time(ours), **shared}
    result |= {"cuda_graph": ours.replays_graph, "device_memory_bytes": ours.scratch_bytes}
    results = {folder.name: result}
    if case.peer is None:
        peers = {"torchvision": timing.time_torch_peers(torch_python, [folder])[folder.name]}
    else:
        if pipeline := FramePipeline.read(note.metadata):
            peer_feed, _ = network_feed(list(feed[FRAMES]), pipeline)
        peer = timing.load(Path("peer.engine"), peer_feed)
        peers = {case.peer: timing.warm_time(peer)}
        if case.from_host:
            results[case.from_host] = from_host(feed[FRAMES], peer, torch_python) | shared
        result["peer_profile"] = profile_of(peer)
    if case.peer == OUR_FP16:
        result["int8"] = count_layers(engine_layers(Path("ours.engine")))
    result |= timing.with_fastest(peers) | profile_of(ours)
    return results


def from_host(frames: np.ndarray, stock: Execution, torch_python: str) -> dict[str, Any]:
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


def main() -> int:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("cases", nargs="*", metavar="CASE", help=", ".join(NAMES))
    parser.add_argument(
        "--torch-python", required=True, help="a Python with torch, ultralytics and transformers"
    )
    parser.add_argument("--timing-cache", type=Path, help="one to start from and add to")
    parser.add_argument("--optimization-level", type=int, help="for both sides")
    parser.add_argument("--builders", type=int, default=1, help="how many work at once")
    parser.add_argument("--folder", type=Path, help="where exports and engines are kept")
    parser.add_argument("--steps", nargs="+", choices=STEPS, default=STEPS)
    parser.add_argument("-o", "--output", type=Path, default=Path("benchmarks/models.json"))
    options = parser.parse_args()
    if unknown := set(options.cases) - NAMES.keys():
        parser.error(f"There is no case '{min(unknown)}'. The cases are {', '.join(NAMES)}.")
    names = ready = list(dict.fromkeys(NAMES[name] for name in options.cases or NAMES))
    output = options.output.resolve()

    with tempfile.TemporaryDirectory() as temporary:
        root = (options.folder or Path(temporary)).resolve()
        root.mkdir(parents=True, exist_ok=True)
        cache = (options.timing_cache or root / "timing.cache").resolve()
        if "prepare" in options.steps:
            ready = list(in_parallel(partial(prepare, root, options.torch_python), ready))
        if "build" in options.steps:
            work = partial(build, root, cache, options.optimization_level)
            engines = [engine for name in ready for engine in engines_of(name)]
            built = in_parallel(work, engines, options.builders)
            ready = [name for name in ready if built.keys() >= set(engines_of(name))]
        if "check" in options.steps:
            ready = list(in_parallel(partial(check, root), ready))
        for name in ready if "measure" in options.steps else ():
            timing.record(output, measure(root / name, options.torch_python), list(NAMES))
    return int(len(ready) < len(names))


if __name__ == "__main__":
    sys.exit(main())
