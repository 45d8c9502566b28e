"""Time and peak memory of `trtsurgeon replace --static`, as JSON.

python -m benchmarks.rewriting MODEL... [--copies 10]   # with copies side by side in one graph
python -m benchmarks.rewriting --large 2.5              # GB of weights; also restore and build
"""

from __future__ import annotations

import argparse
import json
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import numpy as np
import onnx
from onnx import TensorProto, helper

_WIDTH = 4096  # of the large model's layers


def side_by_side(source: Path, copies: int, target: Path) -> Path:
    original = onnx.load(source)
    model = onnx.compose.add_prefix(original, "0/")
    for copy in range(1, copies):
        model.graph.MergeFrom(onnx.compose.add_prefix_graph(original.graph, f"{copy}/"))
    onnx.save(model, target)
    return target


def large_model(gigabytes: float, target: Path) -> Path:
    """Pooled ROIs through as many dense layers as fill that much external data."""
    rng = np.random.default_rng(0)
    inputs = [
        helper.make_tensor_value_info("maps", TensorProto.FLOAT, [1, _WIDTH // 16, 32, 32]),
        helper.make_tensor_value_info("rois", TensorProto.FLOAT, [8, 4]),
        helper.make_tensor_value_info("images", TensorProto.INT64, [8]),
    ]
    names = [value.name for value in inputs]
    nodes = [
        helper.make_node("RoiAlign", names, ["pooled"], output_height=4, output_width=4),
        helper.make_node("Flatten", ["pooled"], ["x0"]),
    ]
    graph = helper.make_graph(nodes, "large", inputs, [])
    with target.with_suffix(".weights").open("wb") as file:
        while file.tell() < gigabytes * 1e9:
            layer = len(graph.initializer)
            weights = rng.standard_normal((_WIDTH, _WIDTH), np.float32) * _WIDTH**-0.5
            place = {
                "location": Path(file.name).name,
                "offset": file.tell(),
                "length": weights.nbytes,
            }
            graph.initializer.add(
                name=f"w{layer}",
                data_type=TensorProto.FLOAT,
                dims=weights.shape,
                data_location=TensorProto.EXTERNAL,
                external_data=[{"key": key, "value": str(text)} for key, text in place.items()],
            )
            file.write(weights.data)
            graph.node.add(op_type="MatMul", input=[f"x{layer}", f"w{layer}"], output=[f"y{layer}"])
            graph.node.add(op_type="Tanh", input=[f"y{layer}"], output=[f"x{layer + 1}"])
    result = graph.node[-1].output[0]
    graph.output.append(helper.make_tensor_value_info(result, TensorProto.FLOAT, [8, _WIDTH]))
    opsets = [helper.make_opsetid("", 17)]
    onnx.save(helper.make_model(graph, opset_imports=opsets, ir_version=10), target)
    return target


def made_apart(make: Callable[..., Path], *arguments: object) -> Path:
    """In another process, since a child's peak memory starts from that of its parent."""
    with ProcessPoolExecutor(1) as pool:
        return pool.submit(make, *arguments).result()


def measure(folder: Path, *arguments: str | Path) -> dict[str, float]:
    """The peak is that of the largest process, which for `build` may be TensorRT's."""
    command = [sys.executable, "-m", "trtsurgeon", *arguments]
    start = time.monotonic()
    child = subprocess.Popen(command, cwd=folder, stdout=subprocess.DEVNULL)
    _, status, usage = os.wait4(child.pid, 0)
    if status:
        raise SystemExit(f"trtsurgeon {' '.join(map(str, arguments))} failed")
    return {
        "seconds": round(time.monotonic() - start, 1),
        "peak_mb": round(usage.ru_maxrss * 1024 / 1e6),
    }


def megabytes(file: Path) -> float:
    return round(file.stat().st_size / 1e6, 1)


def report_large(gigabytes: float, folder: Path) -> None:
    model = made_apart(large_model, gigabytes, folder / "large.onnx")
    for line, written in (
        (f"replace {model.name} --static -o out.onnx", "out.onnx.data"),
        (f"replace {model.name} --static -o out.onnx", "out.onnx.data"),  # it must not grow
        ("restore out.onnx -o plain.onnx", "plain.onnx.data"),
        ("build", "out.engine"),
        ("build --fp16", "out.engine"),
    ):
        figures = measure(folder, *line.split())
        print(json.dumps({"command": line, **figures, "written_mb": megabytes(folder / written)}))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("models", nargs="*", type=Path)
    parser.add_argument("--copies", type=int, default=1)
    parser.add_argument("--large", type=float, metavar="GB")
    options = parser.parse_args()
    if not options.models and not options.large:
        parser.error("name a model, or --large")
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        for model in options.models:
            file = model.resolve()
            if options.copies > 1:
                file = made_apart(side_by_side, file, options.copies, folder / "copies.onnx")
            figures = measure(folder, "replace", file, "--static", "-o", "out.onnx")
            about = {"model": model.name, "copies": options.copies}
            print(json.dumps({**about, **figures, "file_mb": megabytes(file)}))
        if options.large:
            report_large(options.large, folder)


if __name__ == "__main__":
    main()
