"""Heads that a graph leaves undecoded, level by level: their description, and decoding in numpy."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Literal, NamedTuple

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from trtsurgeon.pipeline.arrays import Array, sigmoid, softmax

# "distances" go from a point to the four sides. The others are a step to the centre, and a size
# as its logarithm, as it is, or squashed by a sigmoid as in YOLOv5.
BoxCoding = Literal["distances", "log-size", "size", "squashed"]
# Whether boxes may leave the input. A "shifted" one moves in at the left and the top.
Bounds = Literal["free", "clipped", "shifted"]


@dataclass(frozen=True)
class Coding:
    """docs/ops/level_nms.md has the formulas."""

    box: BoxCoding
    cell_offset: float = 0  # in cells, from a cell's corner to where its box is measured from
    bins: int = 1  # of each distance
    root: bool = False  # a score is the square root of class times objectness
    peaks: bool = False  # a score counts only if none of its eight neighbours is higher
    bounds: Bounds = "free"
    keypoint_width: int = 2
    keypoint_scale: float = 1
    keypoints_in_box: bool = False  # y and x as fractions of the box, and not from the cell


class Plane(NamedTuple):
    """Where some channels of a map lie among one image's values in an output."""

    output: int
    start: int
    channel_step: int
    cell_step: int
    needs_sigmoid: int


class Level(NamedTuple):
    """One anchor for each cell. A map with more of them counts as so many levels."""

    rows: int
    columns: int
    stride: int
    anchor: tuple[float, float]  # the pixels of one unit of width and of height
    scores: Plane
    objectness: Plane | None
    box: tuple[Plane, ...]  # left, top, right, bottom; or x, y, width, height
    keypoints: Plane | None

    @property
    def planes(self) -> list[Plane | None]:
        return [self.scores, self.objectness, *self.box, self.keypoints]


class Decoded(NamedTuple):
    """A row for each anchor of one image, in the input's pixels."""

    boxes: Array
    scores: Array
    keypoints: Array | None


@dataclass(frozen=True)
class Levels:
    outputs: tuple[str, ...]
    image_values: int  # of one image in the first output, which may have no axis for the batch
    coding: Coding
    classes: int
    keypoints: int
    levels: tuple[Level, ...]

    @classmethod
    def from_stored(cls, stored: Mapping[str, Any]) -> Levels:
        def typed(bare: Level) -> Level:
            return bare._replace(
                scores=Plane(*bare.scores),
                objectness=bare.objectness and Plane(*bare.objectness),
                box=tuple(Plane(*side) for side in bare.box),
                keypoints=bare.keypoints and Plane(*bare.keypoints),
            )

        levels = tuple(typed(Level(*values)) for values in stored["levels"])
        return cls(**{**stored, "coding": Coding(**stored["coding"]), "levels": levels})

    def describe(self) -> str:
        coding, strides = self.coding, dict.fromkeys(level.stride for level in self.levels)
        sizes = " ".join("{:g},{:g}".format(*level.anchor) for level in self.levels)
        anchors = len(self.levels) // len(strides)
        box = "distances" if coding.box == "distances" else f"centre and {coding.box}"
        facts = {
            f"undecoded at strides {', '.join(map(str, strides))}": True,
            f"{anchors} anchors per cell": anchors > 1,
            f"anchors {sizes}": coding.box == "squashed",
            f"boxes as {box}, cell offset {coding.cell_offset:g}": True,
            f"{coding.bins} bins": coding.bins > 1,
            "heatmap peaks": coding.peaks,
        }
        return "; ".join(fact for fact, holds in facts.items() if holds)

    def image_count(self, outputs: Mapping[str, Array]) -> int:
        return int(outputs[self.outputs[0]].size // self.image_values)

    def cell_squares(self) -> Array:
        """For each anchor, corners that overlap those of its cell's eight neighbours alone."""
        return np.vstack(
            [np.hstack([_cells(at), _cells(at) + 2]) * at.stride for at in self.levels]
        )

    def read(
        self, outputs: Mapping[str, Array], image: int, level: Level, plane: Plane, width: int
    ) -> Array:
        """[cells, width] in FP32"""
        values = outputs[self.outputs[plane.output]].reshape(self.image_count(outputs), -1)[image]
        cells = np.arange(level.rows * level.columns)[:, None] * plane.cell_step
        found = values[plane.start + cells + np.arange(width) * plane.channel_step]
        found = found.astype(np.float32)
        return sigmoid(found) if plane.needs_sigmoid else found

    def decode(self, outputs: Mapping[str, Array], image: int, size: tuple[int, int]) -> Decoded:
        """`size` is the input's height and width."""
        limits = np.array(size[::-1], np.float32)
        with np.errstate(over="ignore", invalid="ignore"):
            parts = [self._decode(outputs, image, level, limits) for level in self.levels]
        boxes, scores, keypoints = zip(*parts, strict=True)
        return Decoded(
            np.vstack(boxes), np.vstack(scores), np.vstack(keypoints) if self.keypoints else None
        )

    def _decode(
        self, outputs: Mapping[str, Array], image: int, level: Level, limits: Array
    ) -> Decoded:
        def read(plane: Plane, width: int) -> Array:
            return self.read(outputs, image, level, plane, width)

        coding, anchor = self.coding, np.array(level.anchor, np.float32)
        scores = read(level.scores, self.classes)
        is_peak = _are_peaks(scores, level) if coding.peaks else True
        scores = scores * read(level.objectness, 1) if level.objectness else scores
        scores = np.where(is_peak, np.sqrt(scores) if coding.root else scores, np.float32(0))

        cells = _cells(level)
        sides = np.stack([read(plane, coding.bins) for plane in level.box], 1)
        if coding.bins > 1:
            sides = softmax(sides) * np.arange(coding.bins, dtype=np.float32)
        low, sizes = _corner_and_size(coding, cells, sides.sum(2), level.stride, anchor)
        low = low.clip(0, limits) if coding.bounds == "shifted" else low
        corners = np.stack([low, low + sizes], 1)
        corners = corners if coding.bounds == "free" else corners.clip(0, limits)

        points = None
        if level.keypoints:
            width = coding.keypoint_width
            points = read(level.keypoints, self.keypoints * width).reshape(len(cells), -1, width)
            if coding.keypoints_in_box:
                points[..., :2] = corners[:, :1] + points[..., 1::-1] * sizes[:, None]
            else:
                steps = points[..., :2] * (anchor * coding.keypoint_scale)
                points[..., :2] = cells[:, None] * level.stride + steps
            points[..., 2:] = sigmoid(points[..., 2:])
        return Decoded(corners.reshape(-1, 4), scores, points)


def _cells(level: Level) -> Array:
    """The column and the row of each."""
    return np.indices((level.rows, level.columns), np.float32)[::-1].reshape(2, -1).T


def _corner_and_size(
    coding: Coding, cells: Array, values: Array, stride: int, anchor: Array
) -> tuple[Array, Array]:
    origins, first, second = cells + coding.cell_offset, values[:, :2], values[:, 2:]
    if coding.box == "distances":
        return (origins - first) * stride, (first + second) * stride
    if coding.box == "squashed":  # the sigmoid is behind them
        first, second = 2 * first, (2 * second) ** 2
    sizes = (np.exp(second) if coding.box == "log-size" else second) * anchor
    return (origins + first) * stride - sizes / 2, sizes


def _are_peaks(scores: Array, level: Level) -> Array:
    highest = scores.reshape(level.rows, level.columns, -1)
    highest = np.pad(highest, [(1, 1), (1, 1), (0, 0)], "edge")
    for axis in (0, 1):
        highest = np.maximum.reduce(np.moveaxis(sliding_window_view(highest, 3, axis), -1, 0))
    return np.asarray(scores >= highest.reshape(scores.shape))
