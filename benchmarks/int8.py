"""Times the YOLO of networks.py at batch 32 after `quantize`, beside our own FP16 engine of it.

    python -m benchmarks.int8 --torch-python PYTHON [--folder DIR --steps STEP...] [-o int8.json]

With --folder, the steps can run apart: `prepare` needs no GPU, and a build can take minutes.
"""

from __future__ import annotations

import argparse
import json
import os
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

import trtsurgeon
from benchmarks import timing
from benchmarks.models import IOU, MOST_DETECTIONS, SCORE
from trtsurgeon.engine.execution import Execution
from trtsurgeon.engine.machine import pick_runtime
from trtsurgeon.engine.running import EngineFile, load_engine
from trtsurgeon.engine.session import session_of

CASE, BATCH, SIDE = "yolo_int8", 32, 640
STEPS = ("prepare", "build-fp16", "build-int8", "measure")


def pixels() -> np.ndarray:
    """Noise, which the random weights are scaled for."""
    return np.random.default_rng(0).integers(0, 256, (BATCH, SIDE, SIDE, 3), np.uint8)


def prepare(torch_python: str | None) -> None:
    """Writes fp16.onnx and int8.onnx, which end in an NMS, and qdq.onnx to check against."""
    if not Path("model.onnx").exists():
        export = [str(torch_python), "-Wignore", "-m", "benchmarks.networks", "yolo", str(BATCH)]
        subprocess.run([*export, Path.cwd()], check=True, cwd=Path(__file__).parents[1])
    with tempfile.TemporaryDirectory() as photos:
        for index, image in enumerate(pixels()):
            Image.fromarray(image).save(Path(photos, f"{index}.bmp"))
        options: dict[str, Any] = {"resize": "stretch", "pixel_max": 1, "sensitivity_images": 0}
        # The method changes only the scales, and this one needs the least memory at such a batch.
        trtsurgeon.quantize("model.onnx", photos, "qdq.onnx", method="minmax", **options)
    nms = {"score_threshold": SCORE, "iou_threshold": IOU, "max_detections": MOST_DETECTIONS}
    for source, target in (("model.onnx", "fp16.onnx"), ("qdq.onnx", "int8.onnx")):
        trtsurgeon.replace(source, target, static=True, add_nms=True, **nms)


def build(side: str, cache: Path | None, level: int | None) -> None:
    built = trtsurgeon.build(
        f"{side}.onnx", fp16=True, timing_cache=cache, optimization_level=level
    )
    print(f"{CASE}: built {side} in {built.seconds:.0f} s", file=sys.stderr)


def engine_layers(path: Path) -> list[dict[str, Any]]:
    """What TensorRT made of a quantized model."""
    session = session_of(pick_runtime(None))
    engine = load_engine(session, EngineFile(path))
    form = session.trt.LayerInformationFormat.JSON
    text = engine.create_engine_inspector().get_engine_information(form)
    return list(json.loads(text, strict=False)["Layers"])  # 8.6 leaves control characters in


def count_layers(layers: list[dict[str, Any]]) -> dict[str, int]:
    """A convolution runs in INT8 if its weights are. Siblings may be merged into one."""

    def is_int8(layer: dict[str, Any]) -> bool:
        return bool(layer.get("Weights", {}).get("Type") == "Int8")

    def is_convolution(layer: dict[str, Any]) -> bool:
        kinds = f"{layer['LayerType']} {layer.get('ParameterType')}".lower()
        return "convolution" in kinds or "correlation" in kinds

    convolutions = list(filter(is_convolution, layers))
    return {
        "layers": len(layers),
        "convolutions": len(convolutions),
        "int8_convolutions": sum(map(is_int8, convolutions)),
        "reformats": sum(layer["LayerType"] == "Reformat" for layer in layers),
    }


def measure(output: Path, level: int | None) -> str:
    inputs = {"images": np.ascontiguousarray(pixels().transpose(0, 3, 1, 2) / np.float32(255))}
    checked = trtsurgeon.compare("qdq.onnx", "int8.engine", inputs=inputs)
    print(f"{CASE}: {checked.verdict}", checked.reason or "", file=sys.stderr)
    times = {}
    for side in ("int8", "fp16"):
        execution = Execution(session_of(pick_runtime(None)), EngineFile(Path(f"{side}.engine")))
        execution.bind(inputs)
        execution.time(timing.CALLS)
        times[side] = timing.warm_time(execution)
    result = {
        "ours_us": times["int8"],
        **timing.with_fastest({"our FP16": times["fp16"]}),
        "compare": checked.verdict,
    }
    timing.show(CASE, result)
    result |= count_layers(engine_layers(Path("int8.engine")))
    timing.record(output, {CASE: result}, optimization_level=level)
    return checked.verdict


def main() -> int:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("--torch-python", help="a Python with torchvision, for `prepare`")
    parser.add_argument("--folder", type=Path, help="where models and engines are kept")
    parser.add_argument("--steps", nargs="+", choices=STEPS, default=STEPS)
    parser.add_argument("--timing-cache", type=Path, help="one to start from and add to")
    parser.add_argument("--optimization-level", type=int, help="of the builder; 0 is quick")
    parser.add_argument("-o", "--output", type=Path, default=Path("benchmarks/int8.json"))
    options = parser.parse_args()
    output, level = options.output.resolve(), options.optimization_level
    cache = options.timing_cache and options.timing_cache.resolve()

    with tempfile.TemporaryDirectory() as temporary:
        folder = options.folder or Path(temporary)
        folder.mkdir(exist_ok=True)
        os.chdir(folder)
        if "prepare" in options.steps:
            if options.torch_python is None and not Path("model.onnx").exists():
                parser.error("`prepare` needs --torch-python")
            prepare(options.torch_python)
        for side in ("fp16", "int8"):
            if f"build-{side}" in options.steps:
                build(side, cache, level)
        return int("measure" in options.steps and measure(output, level) == "differ")


if __name__ == "__main__":
    sys.exit(main())
