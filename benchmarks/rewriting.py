"""Time and peak memory of `trtsurgeon replace --static`, as JSON.

python -m benchmarks.rewriting MODEL... [--copies 10]   # with copies side by side in one graph
"""

from __future__ import annotations

import argparse
import json
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import onnx


def side_by_side(source: Path, copies: int, target: Path) -> Path:
    original = onnx.load(source)
    model = onnx.compose.add_prefix(original, "0/")
    for copy in range(1, copies):
        model.graph.MergeFrom(onnx.compose.add_prefix_graph(original.graph, f"{copy}/"))
    onnx.save(model, target)
    return target


def measure(model: Path, folder: str) -> dict[str, float]:
    command = [sys.executable, "-m", "trtsurgeon", "replace", model, "--static", "-o", "out.onnx"]
    start = time.monotonic()
    child = subprocess.Popen(command, cwd=folder, stdout=subprocess.DEVNULL)
    _, status, usage = os.wait4(child.pid, 0)
    if status:
        raise SystemExit(f"replace failed on {model}")
    return {
        "seconds": round(time.monotonic() - start, 1),
        "peak_mb": round(usage.ru_maxrss * 1024 / 1e6),
        "file_mb": round(model.stat().st_size / 1e6, 1),
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("models", nargs="+", type=Path)
    parser.add_argument("--copies", type=int, default=1)
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        for model in options.models:
            file = model.resolve()
            if options.copies > 1:
                file = side_by_side(file, options.copies, Path(folder, "copies.onnx"))
            print(
                json.dumps({"model": model.name, "copies": options.copies, **measure(file, folder)})
            )


if __name__ == "__main__":
    main()
