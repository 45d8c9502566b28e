"""Times `predict` from files to JSON lines, and records the microseconds for each frame.

    python -m benchmarks.predict ENGINE STOCK [--photos DIR] [--torch-python PYTHON]

ENGINE is an end-to-end YOLO of batch 1, and STOCK is stock's engine of its bare network.
`benchmarks.models yolov8n_frame --folder DIR` leaves both in DIR.
"""

from __future__ import annotations

import argparse
import itertools
import json
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path

import av
import numpy as np
from PIL import Image, ImageOps

import trtsurgeon
from benchmarks import timing
from benchmarks.caching import make_unless_kept
from benchmarks.scenes import FULL_HD, scenes
from trtsurgeon.pipeline.reference import network_feed
from trtsurgeon.sources.photos import read_image

CASES = ("predict_photos", "predict_video", "predict_streams")
PHOTOS, FRAMES, STREAMS, RUNS = 2000, 1800, 8, 3
SHOT = 60  # frames that pan over one photo, and start with a keyframe


def make_video(photos: list[Path], target: Path) -> None:
    height, width = FULL_HD
    with av.open(target, "w") as file:
        stream = file.add_stream("libx264", 30, {"preset": "veryfast", "g": str(SHOT)})
        assert isinstance(stream, av.VideoStream)
        stream.width, stream.height = width, height
        for photo in itertools.islice(itertools.cycle(photos), FRAMES // SHOT):
            size = width + 3 * SHOT, height + 2 * SHOT
            scene = np.asarray(ImageOps.fit(Image.fromarray(read_image(photo)), size))
            for step in range(SHOT):
                view = scene[2 * step :, 3 * step :][:height, :width]
                file.mux(stream.encode(av.VideoFrame.from_ndarray(view, "rgb24")))
        file.mux(stream.encode())


def make_inputs(folder: Path, given: Path | None) -> dict[str, list[Path]]:
    """Each case's files."""
    if given is None:
        (given := folder / "scenes").mkdir(exist_ok=True)
        for place, frame in enumerate(scenes(32, 480, 640)):
            Image.fromarray(frame).save(given / f"{place}.jpg", quality=95)
    photos, video = sorted(given.glob("*.jpg")), folder / "video.mp4"
    make_unless_kept(video, list(map(str, photos)), partial(make_video, photos, video))
    (folder / "photos").mkdir(exist_ok=True)
    copies = [folder / "photos" / f"{place}.jpg" for place in range(PHOTOS)]
    streams = [folder / f"stream{place}.mp4" for place in range(STREAMS)]
    pairs = (*zip(copies, itertools.cycle(photos)), *zip(streams, itertools.repeat(video)))
    for copy, original in pairs:
        copy.write_bytes(original.read_bytes())
    return dict(zip(CASES, (copies, [video], streams), strict=True))


def seconds(call: Callable[[], object]) -> float:
    start = time.perf_counter()
    call()
    return time.perf_counter() - start


def time_ours(
    engine: trtsurgeon.Engine, path: Path, files: list[Path], lines: Path
) -> dict[str, float]:
    """From Python with the engine loaded, and as a command with all its start."""
    sources = [files[0].parent] if len(files) == PHOTOS else files
    runs = [
        seconds(lambda: trtsurgeon.predict(engine, sources, lines).finish()) for _ in range(RUNS)
    ]
    frames = len(lines.read_bytes().splitlines())
    if frames != (PHOTOS if len(files) == PHOTOS else FRAMES * len(files)):
        raise RuntimeError(f"{lines} has {frames} lines, so frames were lost or doubled.")
    command = [
        sys.executable,
        "-m",
        "trtsurgeon",
        "predict",
        *map(str, [path, *sources, "-o", lines]),
    ]
    command_s = seconds(lambda: subprocess.run(command, check=True, capture_output=True))
    return {
        "ours_us": statistics.median(runs) * 1e6 / frames,
        "frames": frames,
        "command_s": command_s,
    }


def time_peer(
    engine: trtsurgeon.Engine, stock: Path, inputs: dict[str, list[Path]], folder: Path, python: str
) -> dict[str, dict[str, float]]:
    assert engine.pipeline is not None
    photo = read_image(inputs["predict_photos"][0])
    execution = timing.load(stock, network_feed([photo], engine.pipeline)[0])
    (head,) = execution.outputs().values()
    np.save(folder / "head.npy", head.numpy())
    cases = {name: list(map(str, files)) for name, files in inputs.items()}
    job = {"engine_us": timing.warm_time(execution), "cases": cases}
    (folder / "peer.json").write_text(json.dumps(job))
    return dict(timing.run_on_torch(python, "predict_peer", [folder]))


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("engine", type=Path)
    parser.add_argument("stock", type=Path)
    parser.add_argument("--photos", type=Path, help="JPEGs, in place of drawn scenes")
    parser.add_argument("--torch-python", help="a Python with ultralytics, for the peer")
    parser.add_argument("--folder", type=Path, help="where the inputs are kept")
    parser.add_argument("-o", "--output", type=Path, default=Path("benchmarks/predict.json"))
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as temporary, trtsurgeon.Engine(options.engine) as engine:
        (folder := (options.folder or Path(temporary)).resolve()).mkdir(parents=True, exist_ok=True)
        inputs = make_inputs(folder, options.photos)
        ways = {}
        if options.torch_python:
            ways = time_peer(engine, options.stock, inputs, folder, options.torch_python)
        for name, files in inputs.items():
            ours = time_ours(engine, options.engine, files, folder / "results.jsonl")
            peers = {"ultralytics": min(ways[name].values())} if ways else {}
            result = {**ours, **timing.with_fastest(peers), "peer_ways": ways.get(name)}
            timing.record(options.output, {name: result}, CASES)


if __name__ == "__main__":
    main()
