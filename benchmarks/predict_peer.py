"""Times ultralytics' steps from files to JSON lines. It runs under a Python with torch.

    python -m benchmarks.predict_peer FOLDER    # reads its peer.json, prints {case: {way: µs}}

That Python has no TensorRT. In place of the stock engine, a kernel waits for as long as the engine
takes from a CUDA graph, and the steps behind it get that engine's output for one of the photos.
"""

from __future__ import annotations

import json
import multiprocessing
import os
import queue
import sys
import threading
import time
from collections.abc import Iterator
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
from functools import cache
from pathlib import Path
from typing import Any

import cv2
import numpy as np
import torch

from benchmarks.torch_peers import microseconds, yolo_predictor

PROCESSES = min(len(os.sched_getaffinity(0)), 16)
SECONDS = 2.5  # for each way
# Processes, and threads in each. A video is read by one process.
WAYS = {
    "predict_photos": [(1, 4), (4, 1), (8, 1), (PROCESSES, 1)],
    "predict_video": [(1, 1), (1, 2), (1, 4)],
    "predict_streams": [(4, 2), (8, 1), (8, 2)],
}


class Model:
    def __init__(self, folder: Path) -> None:
        self._head = torch.from_numpy(np.load(folder / "head.npy")).cuda()
        self._cycles = json.loads((folder / "peer.json").read_text())["cycles"]
        self._predictor, self._stream = yolo_predictor(self._head), torch.cuda.Stream()

    def line(self, frame: np.ndarray) -> str:
        with torch.inference_mode(), torch.cuda.stream(self._stream):
            images = self._predictor.preprocess([frame])
            torch.cuda._sleep(self._cycles)
            (found,) = self._predictor.postprocess(self._head.clone(), images, [frame])
            return json.dumps(found.boxes.data.tolist()) + "\n"


@cache
def models(folder: Path) -> list[Model]:
    """One for each of a process's threads."""
    torch.set_num_threads(1)
    made = [Model(folder) for _ in range(4)]
    for model in made:
        model.line(np.zeros((1080, 1920, 3), np.uint8))
    return made


def frames_of(files: list[str]) -> Iterator[Any]:
    """A photo is left to the thread that takes it."""
    for file in files:
        if file.endswith(".jpg"):
            yield file
            continue
        video = cv2.VideoCapture(file)
        while (frame := video.read()[1]) is not None:
            yield frame


def work(folder: Path, files: list[str], threads: int, start: Any) -> tuple[int, float]:
    """The frames that it finished, and the seconds that they took."""
    own, waiting = models(folder)[:threads], queue.Queue(8)
    start.wait()
    began = time.perf_counter()

    def read() -> None:
        for frame in frames_of(files):
            if time.perf_counter() > began + SECONDS:
                break
            waiting.put(frame)
        for _ in own:
            waiting.put(None)

    def detect(model: Model) -> int:
        count = 0
        with (folder / f"{threading.get_native_id()}.jsonl").open("w") as lines:
            while (frame := waiting.get()) is not None:
                lines.write(model.line(cv2.imread(frame) if isinstance(frame, str) else frame))
                count += 1
        return count

    with ThreadPoolExecutor(threads + 1) as pool:
        reading = pool.submit(read)
        count = sum(pool.map(detect, own))
    reading.result()
    return count, time.perf_counter() - began


def main(folder: Path) -> None:
    job = json.loads((folder / "peer.json").read_text())
    cycles_per_us = 10**6 / microseconds(lambda: torch.cuda._sleep(10**6))
    job["cycles"] = round(job["engine_us"] * cycles_per_us)
    (folder / "peer.json").write_text(json.dumps(job))
    context, times = multiprocessing.get_context("spawn"), {}
    with context.Manager() as manager, ProcessPoolExecutor(PROCESSES, context) as pool:

        def run(files: list[str], processes: int, threads: int) -> list[tuple[int, float]]:
            start = manager.Barrier(processes)
            shares = [files[n::processes] for n in range(processes)]
            jobs = [pool.submit(work, folder, share, threads, start) for share in shares]
            return [each.result() for each in jobs]

        run([], PROCESSES, 1)  # each loads its models
        for case, files in job["cases"].items():
            times[case] = {}
            for processes, threads in WAYS[case]:
                done = run(files, min(processes, PROCESSES), threads)
                rate = sum(count / seconds for count, seconds in done)
                times[case][f"{processes}x{threads}"] = 1e6 / rate
    print(json.dumps(times))


if __name__ == "__main__":
    main(Path(sys.argv[1]))
