"""The results file of -o, in the format that its suffix names."""

from __future__ import annotations

import csv
import io
from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import orjson

from trtsurgeon.errors import BadInput
from trtsurgeon.pipeline import Pipeline
from trtsurgeon.pipeline.coco import coco_entries
from trtsurgeon.prediction.coco_ids import category_ids, image_ids
from trtsurgeon.prediction.results import Prediction
from trtsurgeon.prediction.whole_file import WholeFile
from trtsurgeon.sources.frames import Frame, Source

_FORMULA_STARTS = ("=", "+", "-", "@", "\t", "\r", "\n")


class Table(ABC):
    def __init__(self, path: Path, pipeline: Pipeline, sources: Sequence[Source]) -> None:
        self._file = WholeFile(path)

    @abstractmethod
    def write(self, frames: Sequence[Frame], found: Sequence[Prediction]) -> None: ...

    def close(self) -> None:
        self._file.close()


class JsonLines(Table):
    """A line for each frame."""

    def write(self, frames: Sequence[Frame], found: Sequence[Prediction]) -> None:
        self._file.append("".join([f"{each.to_json()}\n" for each in found]).encode())


class Csv(Table):
    """A row for each detection."""

    def __init__(self, path: Path, pipeline: Pipeline, sources: Sequence[Source]) -> None:
        head, texts = pipeline.head, [*pipeline.head.class_names, *(s.name for s in sources)]
        columns = ["source", "frame", "time", "class", "name", "score"]
        columns += ("cx cy width height radians" if pipeline.is_rotated else "x1 y1 x2 y2").split()
        if points := head.field("keypoint"):
            parts = ("x", "y", "visibility")[: head.keypoint_width]
            numbers = range(points.width // head.keypoint_width)
            columns += [f"keypoint{number}_{part}" for number in numbers for part in parts]
        # Excel reads UTF-8 only behind this mark, which trips other readers.
        encoding = "utf-8" if all(map(str.isascii, texts)) else "utf-8-sig"
        self._file = WholeFile(path, f"{','.join(columns)}\r\n".encode(encoding))

    def write(self, frames: Sequence[Frame], found: Sequence[Prediction]) -> None:
        text = io.StringIO()
        csv.writer(text).writerows(row for each in found for row in self._rows(each))
        self._file.append(text.getvalue().encode())

    @staticmethod
    def _rows(found: Prediction) -> Iterator[list[Any]]:
        source = _as_text(found.source)
        for row, kind in enumerate(found.classes.tolist()):
            name = _as_text(found.names[row]) if found.names else ""
            numbers = [found.scores[row], *found.boxes[row]]
            numbers += [] if found.keypoints is None else found.keypoints[row].flat
            yield [source, found.frame, found.time, kind, name, *map(str, numbers)]


def _as_text(text: str) -> str:
    """A spreadsheet would run what looks like a formula."""
    return f"'{text}" if text.lstrip(" ").startswith(_FORMULA_STARTS) else text


class CocoResults(Table):
    """One list of all detections."""

    def __init__(self, path: Path, pipeline: Pipeline, sources: Sequence[Source]) -> None:
        self._file = WholeFile(path, b"[", b"\n]\n")
        self._separator = b"\n"
        self._images, self._categories = image_ids(sources), category_ids(pipeline.head, sources)

    def write(self, frames: Sequence[Frame], found: Sequence[Prediction]) -> None:
        entries = [
            orjson.dumps(entry)
            for frame, each in zip(frames, found, strict=True)
            for entry in coco_entries(
                self._image_id(frame),
                [self._categories.get(number, number) for number in each.classes.tolist()],
                each.scores,
                each.boxes,
                each.keypoints,
                each.run_lengths(),
            )
        ]
        if entries:
            self._file.append(self._separator + b",\n".join(entries))
            self._separator = b",\n"

    def _image_id(self, frame: Frame) -> int | str:
        own = self._images[frame.source]
        return own if frame.source.kind == "photo" else f"{own}#{frame.number}"


def table_kind(path: Path) -> type[Table]:
    kinds: dict[str, type[Table]] = {".jsonl": JsonLines, ".csv": Csv, ".json": CocoResults}
    if path.suffix.lower() not in kinds:
        raise BadInput(
            f"-o chooses the format by its suffix, and {path} has none of {', '.join(kinds)}. "
            "Use one of those. For drawn photos and videos, use --save."
        )
    return kinds[path.suffix.lower()]
