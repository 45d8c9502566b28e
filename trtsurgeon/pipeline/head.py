"""The description of a head: which outputs belong together, and what each column is."""

from __future__ import annotations

import math
from collections.abc import Iterable
from dataclasses import dataclass
from itertools import groupby
from typing import Literal

import numpy as np

from trtsurgeon.pipeline.arrays import Array
from trtsurgeon.pipeline.levels import Levels

Role = Literal[
    "box",
    "angle",
    "objectness",
    "score",  # one for a detection, or one for each class
    "class",
    "index",
    "keypoint",
    "peak",  # the height of a keypoint's heatmap
    "coefficient",  # of the prototypes
    "mask",
    "unknown",
]
# "ltwh" is left, top, width and height.
# "yolox" is an offset from the cell and a log size, in strides. "encoded" is any other
# regression that the graph does not decode.
BoxFormat = Literal["xyxy", "yxyx", "cxcywh", "ltwh", "yolox", "encoded"]
BOX_FORMATS: tuple[BoxFormat, ...] = ("xyxy", "yxyx", "cxcywh", "ltwh")
OPEN_END = 2**31 - 1  # where a field stops that takes the rest of an output of unknown width


@dataclass(frozen=True)
class Field:
    """Neighbouring columns of one output that have one role."""

    output: str
    role: Role
    start: int
    stop: int

    @property
    def width(self) -> int:
        return self.stop - self.start


def fields_of(output: str, roles: Iterable[Role]) -> list[Field]:
    fields: list[Field] = []
    for role, run in groupby(roles):
        start = fields[-1].stop if fields else 0
        fields.append(Field(output, role, start, start + len(list(run))))
    return fields


@dataclass(frozen=True)
class Head:
    """Outputs whose rows are the same anchors, queries or detections.

    What the model gives no evidence for is None, or has the role "unknown".
    """

    fields: tuple[Field, ...]  # they cover every column of its outputs
    row_axes: int  # 1 for [rows, ...], 2 for [images, rows, ...], 3 for a map of anchors
    # What chose its rows. None for a raw head, whose rows are in fixed places.
    selection: Literal["nms", "topk"] | None = None
    channels_first: frozenset[str] = frozenset()  # outputs that are [images, columns, rows...]
    box_format: BoxFormat | None = None
    activation: Literal["sigmoid", "softmax"] | None = None  # that its scores still need
    background: int | None = None  # the score column that is no class
    keypoint_width: int = 3  # x, y and maybe visibility
    count: str | None = None  # the output that counts its rows
    prototypes: str | None = None  # the output that its coefficients weigh, or with one per row
    heatmaps: str | None = None  # the inner tensor whose peaks are its keypoints
    class_names: tuple[str, ...] = ()
    has_queries: bool = False  # a DETR's rows, which need no NMS; its boxes are normalized
    grids: tuple[tuple[int, int], ...] = ()  # rows and columns of each level, for YOLOX's boxes
    objectness_is_logit: bool = False  # it still needs a Sigmoid
    class_count: int | None = None  # above every number in its class column, where that is known
    levels: Levels | None = None  # of an undecoded head, whose fields are its rows once decoded

    @property
    def outputs(self) -> list[str]:
        if self.levels:
            return list(self.levels.outputs)
        return list(dict.fromkeys(field.output for field in self.fields))

    @property
    def per_image(self) -> bool:
        return self.row_axes > 1

    @property
    def has_row_masks(self) -> bool:
        """Whether each row has a prototype of its own, which is not cut to its box."""
        return self.prototypes is not None and self.field("coefficient") is None

    def field(self, role: Role) -> Field | None:
        return next((field for field in self.fields if field.role == role), None)

    def width_of(self, output: str) -> int:
        return max(field.stop for field in self.fields if field.output == output)

    def rows_first(self, name: str, array: Array) -> Array:
        return np.moveaxis(array, 1, -1) if name in self.channels_first else array

    def matrix(self, name: str, array: Array) -> Array:
        """An output as [rows of all images, columns]."""
        array = self.rows_first(name, array)
        shape = array.shape
        return array.reshape(math.prod(shape[: self.row_axes]), math.prod(shape[self.row_axes :]))

    def spelled(self) -> list[str]:
        """Each output's columns, as `--head` takes them."""
        return [
            f"{name}=" + ",".join(self._spelled(f) for f in self.fields if f.output == name)
            for name in self.outputs
        ]

    def describe(self) -> str:
        if self.levels:
            return f"{','.join(map(self._spelled, self.fields))} ({self.levels.describe()})"
        columns = " ".join(self.spelled())
        facts = {
            {None: "raw", "nms": "rows after NMS", "topk": "top rows"}[self.selection]: True,
            f"boxes as {self.box_format}": self.box_format and self.field("box"),
            f"scores before {self.activation}": self.activation,
            "objectness before sigmoid": self.objectness_is_logit,
            f"background in score {self.background}": self.background is not None,
            f"counted by {self.count}": self.count,
            f"prototypes in {self.prototypes}": self.prototypes and not self.has_row_masks,
            f"masks in {self.prototypes}": self.has_row_masks,
        }
        return f"{columns} ({'; '.join(fact for fact, holds in facts.items() if holds)})"

    def _spelled(self, field: Field) -> str:
        if field.role == "keypoint":
            return f"keypoint:{field.width // self.keypoint_width}x{self.keypoint_width}"
        if field.stop == OPEN_END:
            return f"{field.role}:CLASSES"
        is_implied = field.width == 1 or field.role in ("box", "mask")
        return field.role if is_implied else f"{field.role}:{field.width}"
