"""The files of --labels: YOLO's text, one for each frame."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np

from trtsurgeon.pipeline import Detections
from trtsurgeon.pipeline.arrays import Array
from trtsurgeon.pipeline.boxes import corners
from trtsurgeon.prediction.places import frame_file, write_small_file
from trtsurgeon.prediction.results import Prediction
from trtsurgeon.sources.frames import Frame


class Labels:
    def __init__(self, folder: Path) -> None:
        self._folder = folder

    def write(self, frames: Sequence[Frame], found: Sequence[Prediction]) -> None:
        for frame, each in zip(frames, found, strict=True):
            path = frame_file(self._folder, frame.source, frame.number, ".txt")
            write_small_file(path, "".join(_lines(each)).encode())

    def close(self) -> None:
        pass


def _lines(found: Detections) -> Iterator[str]:
    """The class, then a centre and a size, or else an outline, then any keypoints."""
    assert found.frame_size is not None
    sides, polygons = np.array(found.frame_size[::-1]), found.polygons()
    for row, kind in enumerate(found.classes.tolist()):
        box = found.boxes[row : row + 1]
        if polygons is not None and polygons[row]:
            points = _joined(polygons[row])
        elif polygons is not None or box.size == 5:
            points = corners(box)[0]
        else:
            low, high = np.clip(box.reshape(2, 2), 0, sides)
            points = np.array([(low + high) / 2, high - low])
        numbers = (points / sides).ravel().tolist()
        if found.keypoints is not None:
            numbers += (found.keypoints[row] / [*sides, 1][: found.keypoints.shape[2]]).flat
        yield f"{kind}{' %.6f' * len(numbers) % tuple(numbers)}\n"


def _joined(parts: Sequence[Array]) -> Array:
    """A line holds one polygon, so it goes to each further part and back by the shortest way."""
    whole = parts[0]
    for part in parts[1:]:
        across, down = (np.subtract.outer(whole[:, axis], part[:, axis]) for axis in (0, 1))
        here, there = divmod(int((across**2 + down**2).argmin()), len(part))
        whole = np.vstack([whole[: here + 1], part[there:], part[: there + 1], whole[here:]])
    return whole
