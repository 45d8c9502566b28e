"""Labelled images, whichever format they came in."""

from __future__ import annotations

import importlib
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np

from trtsurgeon.errors import BadInput, MachineLacks
from trtsurgeon.pipeline.arrays import Array
from trtsurgeon.pipeline.coco import Rle

Id = int | float | str  # as the data spells it, which a results file must repeat
_KEYPOINT_AREA = 0.53  # of the box, where no area is given: the usual ratio on COCO's people


@dataclass(frozen=True, slots=True)
class Label:
    category: int  # its place among the data's categories
    box: Array  # x, y, width, height
    place: str  # in its file, such as "line 3"
    outline: tuple[Array, ...] | Rle | None = None  # polygons are [points, 2]
    keypoints: Array | None = None  # [points, 3]; the third number is 0 where one is not labelled
    given_area: float | None = None
    is_crowd: bool = False

    @property
    def area(self) -> float:
        if self.given_area is not None:
            return self.given_area
        return float(_KEYPOINT_AREA * self.box[2] * self.box[3])

    def scaled(self, height: int, width: int) -> Label:
        sides = np.array([width, height])
        polygons = self.outline if isinstance(self.outline, tuple) else ()
        return replace(
            self,
            box=self.box * np.tile(sides, 2),
            outline=tuple(polygon * sides for polygon in polygons) or None,
            keypoints=None if self.keypoints is None else self.keypoints * [*sides, 1],
        )


@dataclass(frozen=True, slots=True)
class Sample:
    id: Id
    image: Path
    source: Path  # the file of its labels
    labels: tuple[Label, ...]
    size: tuple[int, int] | None = None  # height and width; None while labels are normalized

    def in_pixels(self, height: int, width: int) -> Sample:
        if self.size is None:
            labels = tuple(label.scaled(height, width) for label in self.labels)
            return replace(self, labels=labels, size=(height, width))
        if self.size != (height, width):
            raise BadInput(
                f"{self.image} is {width}x{height} when upright, and {self.source} gives it as "
                f"{self.size[1]}x{self.size[0]}. Use the images that were labelled."
            )
        return self


@dataclass(frozen=True)
class Category:
    id: int
    name: str | None
    place: str  # in the data's file
    spelled_id: Id | None = None  # where the data may have "7" for 7


@dataclass(frozen=True)
class Dataset:
    path: Path
    categories: tuple[Category, ...]
    samples: tuple[Sample, ...]
    ids_are_classes: bool  # as in data.yaml; COCO's ids may be anything
    sigmas: tuple[float, ...] | None = None  # of the keypoints
    notes: tuple[str, ...] = ()
    listings: tuple[Path, ...] = ()  # text files that name its images

    @property
    def files(self) -> set[Path]:
        """All that is read for it."""
        own = (file for sample in self.samples for file in (sample.image, sample.source))
        return {self.path, *self.listings, *own}

    def __post_init__(self) -> None:
        # COCO's order, which settles equal scores.
        ordered = sorted(self.samples, key=lambda sample: (isinstance(sample.id, str), sample.id))
        object.__setattr__(self, "samples", tuple(ordered))


def from_extra(module: str) -> Any:
    try:
        return importlib.import_module(module)
    except ImportError as error:
        raise MachineLacks(
            f"Reading a data set needs the module {module}. "
            "Run `pip install 'faster-coco-eval>=1.8.1' 'pyyaml>=6'`."
        ) from error
