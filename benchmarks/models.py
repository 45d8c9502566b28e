"""Times whole models in FP16 beside their peers, and writes each one's time by kind of layer.

    python -m benchmarks.models [MODEL...] --torch-python PYTHON [-o models.json]

Engines are built one at a time, since builders slow each other down, and share a timing cache, so
that a layer which two have in common gets the same kernel.
"""

from __future__ import annotations

import argparse
import json
import os
import subprocess
import sys
import tempfile
from collections import Counter
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import onnx
from onnx import helper

import trtsurgeon
from benchmarks import timing
from benchmarks.cases import DETECTIONS, efficient_nms
from benchmarks.jobs import in_parallel
from benchmarks.replay import check_replay
from trtsurgeon.engine.machine import pick_runtime
from trtsurgeon.engine.session import session_of
from trtsurgeon.engine.timing import profile_layers

SCORE, IOU, MOST_DETECTIONS = 0.25, 0.45, 100


@dataclass(frozen=True)
class Network:
    name: str  # in networks.py
    batch: int = 1
    stock: str | None = None  # the name of the peer that stock TensorRT makes
    tries_native_pools: bool = False  # to see that replacing them pays, where stock cannot build

    @property
    def sides(self) -> list[str]:
        return ["ours", *["native_pools"] * self.tries_native_pools, *["stock"] * bool(self.stock)]


MODELS = {
    "faster_rcnn": Network("fasterrcnn_resnet50_fpn", tries_native_pools=True),
    "mask_rcnn": Network("maskrcnn_resnet50_fpn"),
    "retinanet": Network("retinanet_resnet50_fpn"),
    "yolo_b1": Network("yolo", 1, "EfficientNMS_TRT"),
    "yolo_b32": Network("yolo", 32, "EfficientNMS_TRT"),
    "darknet_spp": Network("darknet", 8, "native"),
}


def with_efficient_nms(model: onnx.ModelProto) -> onnx.ModelProto:
    head, channels = model.graph.output.pop(), 84
    model.graph.initializer.append(onnx.numpy_helper.from_array(np.int64([4, channels - 4]), "cut"))
    model.graph.node.extend(
        [
            helper.make_node("Transpose", [head.name], ["rows"], perm=[0, 2, 1]),
            helper.make_node("Split", ["rows", "cut"], ["boxes", "scores"], axis=2),
            efficient_nms(SCORE, IOU, MOST_DETECTIONS, centred=True),
        ]
    )
    for name, dtype in DETECTIONS.items():
        element = helper.np_dtype_to_tensor_dtype(np.dtype(dtype))
        model.graph.output.append(helper.make_tensor_value_info(name, element, None))
    return model


def prepare(root: Path, torch_python: str, name: str) -> None:
    """Export the model into a folder of its own, and write each side's ONNX file there."""
    network, folder = MODELS[name], root / name
    folder.mkdir()
    export = [torch_python, "-Wignore", "-m", "benchmarks.networks", network.name]
    subprocess.run([*export, str(network.batch), folder], check=True, cwd=Path(__file__).parents[1])
    os.chdir(folder)
    add_nms = network.stock == "EfficientNMS_TRT"
    nms = {"score_threshold": SCORE, "iou_threshold": IOU, "max_detections": MOST_DETECTIONS}
    options: dict[str, Any] = {"static": True, "add_nms": add_nms, **(nms if add_nms else {})}
    trtsurgeon.replace("model.onnx", "ours.onnx", **options)
    if network.tries_native_pools:
        trtsurgeon.replace("model.onnx", "native_pools.onnx", skip="maxpool", **options)
    if network.stock:
        model = onnx.load("model.onnx")
        onnx.save(with_efficient_nms(model) if add_nms else model, "stock.onnx")


def build(root: Path, cache: Path, level: int | None, only_ours: bool, name: str) -> None:
    os.chdir(root / name)
    for side in ["ours"] if only_ours else MODELS[name].sides:
        built = trtsurgeon.build(
            f"{side}.onnx", fp16=True, timing_cache=cache, optimization_level=level
        )
        print(f"{name}: built {side} in {built.seconds:.0f} s", file=sys.stderr)


def check(root: Path, name: str) -> str:
    os.chdir(root / name)
    check_replay(Path("ours.engine"), dict(np.load("inputs.npz")))
    checked = trtsurgeon.compare("model.onnx", "ours.engine", inputs="inputs.npz")
    details = (*checked.cases[0].outputs, *(d.summary for d in checked.cases[0].detections))
    print(f"{name}: {checked.verdict}", checked.reason or "", *details, sep="\n  ", file=sys.stderr)
    return checked.verdict


def measure(folder: Path, verdict: str, torchvision_us: float | None) -> dict[str, Any]:
    peers = {"torchvision": torchvision_us} if torchvision_us else {}
    ours = timing.load(folder / "ours.engine")
    result = {"ours_us": timing.warm_time(ours), "cuda_graph": ours.replays_graph}
    if stock := MODELS[folder.name].stock:
        peers[stock] = timing.warm_time(timing.load(folder / "stock.engine"))
    if MODELS[folder.name].tries_native_pools:
        result["native_pools_us"] = timing.warm_time(timing.load(folder / "native_pools.engine"))
    by_kind: Counter[str] = Counter()
    for layer in profile_layers(session_of(pick_runtime(None)), ours):
        by_kind[layer.kind] += layer.microseconds
    return {
        **result,
        **timing.with_fastest(peers),
        "compare": verdict,
        "device_memory_bytes": ours.scratch_bytes,
        "profiled_us": dict(by_kind),
    }


def measure_all(root: Path, verdicts: dict[str, str], torch_python: str, output: Path) -> None:
    torchvision, results = timing.time_torchvision(torch_python, root), {}
    for name, verdict in verdicts.items():
        results[name] = measure(root / name, verdict, torchvision["times"].get(name))
        timing.show(name, results[name])
        timing.record(output, results, torchvision=torchvision["version"])


def record_verdicts(verdicts: dict[str, str], output: Path) -> None:
    results = json.loads(output.read_text())
    for name, verdict in verdicts.items():
        results[name]["compare"] = verdict
    output.write_text(json.dumps(results, indent=1) + "\n")


def main() -> int:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("models", nargs="*", metavar="MODEL", help=", ".join(MODELS))
    parser.add_argument("--torch-python", required=True, help="a Python with torchvision")
    parser.add_argument("--timing-cache", type=Path, help="one to start from and add to")
    parser.add_argument(
        "--verdicts-only", action="store_true", help="judge ours again, and keep the recorded times"
    )
    parser.add_argument("--optimization-level", type=int, help="of the builder; 0 is quick")
    parser.add_argument("-o", "--output", type=Path, default=Path("benchmarks/models.json"))
    options = parser.parse_args()
    names = [name for name in MODELS if name in (options.models or MODELS)]

    with tempfile.TemporaryDirectory() as temporary:
        root = Path(temporary)
        cache = (options.timing_cache or root / "timing.cache").resolve()
        ready = in_parallel(partial(prepare, root, options.torch_python), names)
        make = partial(build, root, cache, options.optimization_level, options.verdicts_only)
        built = in_parallel(make, list(ready), workers=1)
        verdicts = in_parallel(partial(check, root), list(built))
        if options.verdicts_only:
            record_verdicts(verdicts, options.output)
        else:
            measure_all(root, verdicts, options.torch_python, options.output)
    # Random weights can amplify rounding beyond what `compare` will excuse. The table says so.
    return int(len(verdicts) < len(names) or "differ" in verdicts.values())


if __name__ == "__main__":
    sys.exit(main())
