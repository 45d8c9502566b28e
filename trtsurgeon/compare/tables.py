"""A head's outputs as a table, with a row for each detection or anchor."""

from __future__ import annotations

from collections.abc import Container, Mapping
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from trtsurgeon.compare.tolerance import magnitude
from trtsurgeon.graph import Array
from trtsurgeon.heads import Field, Head, Role
from trtsurgeon.pipeline.arrays import sigmoid, softmax
from trtsurgeon.pipeline.results import MASKS
from trtsurgeon.pipeline.suppression import iou, prob_iou

_THINNEST = 1 / 64  # of a box's longer side
_SIZES = {"small boxes": 0.05, "medium boxes": 0.15, "large boxes": np.inf}  # of the image's side
_PLACES = np.array(["the top left", "the top right", "the bottom left", "the bottom right"])
_USUAL_SIZE = 640, 640  # of an image that is no input


@dataclass(frozen=True)
class Table:
    head: Head
    tensors: Mapping[str, Array]  # the outputs, and any inner tensors that the head names
    rows: Array  # the places of its rows among those of all images
    image_size: tuple[int, int] | None = None

    @classmethod
    def of(
        cls, head: Head, tensors: Mapping[str, Array], image_size: tuple[int, int] | None = None
    ) -> Table:
        name = head.outputs[0]
        return cls(head, tensors, np.arange(len(head.matrix(name, tensors[name]))), image_size)

    def __len__(self) -> int:
        return len(self.rows)

    def take(self, which: Array) -> Table:
        return replace(self, rows=self.rows[which])

    def within(self, outputs: Container[str]) -> Table:
        """The same rows, with only the fields of these outputs."""
        fields = tuple(field for field in self.head.fields if field.output in outputs)
        return replace(self, head=replace(self.head, fields=fields))

    @cached_property
    def capacity(self) -> int:
        """The rows of one image, padding included."""
        name = self.head.outputs[0]
        shape = self.head.rows_first(name, self.tensors[name]).shape
        return int(np.prod(shape[self.head.per_image : self.head.row_axes]))

    @cached_property
    def images(self) -> Array:
        return self.rows // max(self.capacity, 1)

    def lengths(self, images: int = 1) -> Array:
        """The number of rows in each image."""
        return np.bincount(self.images, minlength=images)

    @cached_property
    def matrices(self) -> dict[str, Array]:
        """Each output with all its rows, also those that are not the table's."""
        return {name: self.head.matrix(name, self.tensors[name]) for name in self.head.outputs}

    def whole(self, field: Field) -> Array:
        return self.matrices[field.output][:, field.start : field.stop]

    def cell(self, field: Field, row: int) -> Array:
        return np.asarray(self.whole(field)[self.rows[row]])

    def columns(self, field: Field) -> Array:
        whole = self.whole(field)
        is_all = len(whole) == len(self.rows) and (np.diff(self.rows) > 0).all()
        return whole if is_all else whole[self.rows]

    def get(self, role: Role) -> Array | None:
        field = self.head.field(role)
        return None if field is None else self.columns(field).astype(np.float64)

    def scores(self, field: Field) -> Array:
        """As the model's user reads them: after the activation."""
        scores = self.columns(field).astype(np.float64)
        if field.role != "score" or self.head.activation is None:
            return scores
        with np.errstate(invalid="ignore"):
            return sigmoid(scores) if self.head.activation == "sigmoid" else softmax(scores)

    @cached_property
    def class_scores(self) -> Array | None:
        """Those that a threshold would be set on. The background's are -inf."""
        fields = [field for field in self.head.fields if field.role == "score"]
        objectness = self.get("objectness")
        if not fields:
            return objectness
        scores = np.hstack([self.scores(field) for field in fields])
        scores *= 1 if objectness is None else objectness[:, :1]
        return np.where(np.arange(scores.shape[1]) == self.head.background, -np.inf, scores)

    @cached_property
    def confidence(self) -> Array | None:
        return None if self.class_scores is None else self.class_scores.max(1, initial=-np.inf)

    @property
    def classes(self) -> Array | None:
        """Each row's own, or else the column of its best score."""
        if (named := self.get("class")) is not None:
            return named[:, 0]
        scores = self.class_scores
        return None if scores is None or scores.shape[1] == 1 else np.asarray(scores.argmax(1))

    @property
    def is_normalized(self) -> bool:
        """Whether the head's boxes run from 0 to 1, or a little beyond, and are not in pixels."""
        corners = Table.of(self.head, self.tensors).corners
        return corners is not None and 0 < magnitude(corners).max(initial=0) <= 2

    def grouped(self, values: Array) -> list[tuple[str, Array]]:
        """The rows' values: all of them under "", then by class, size and place, in words."""
        groups = [np.full(len(self), "")]
        if (classes := self.classes) is not None:
            groups.append(np.array([f"class {number:g}" for number in classes], str))
        if self.corners is not None and self.head.box_format != "yolox":
            size = (1, 1) if self.is_normalized else (self.image_size or _USUAL_SIZE)[::-1]
            corners = np.nan_to_num(self.corners, posinf=0, neginf=0)
            low, high = corners[:, :2], corners[:, 2:]
            sides = np.sqrt(((high - low) / size).prod(1))
            groups.append(np.array(list(_SIZES))[np.searchsorted(list(_SIZES.values()), sides)])
            groups.append(_PLACES[(low + high > size) @ [1, 2]])
        return [(str(name), values[names == name]) for names in groups for name in set(names)]

    def holds_drawn_masks(self, field: Field) -> bool:
        """Those of an end-to-end model, which are not pasted, and are checked as they are read."""
        return field.output == MASKS and self.tensors[MASKS].dtype == np.bool_

    def are_finite(self) -> Array:
        floats = (field for field in self.head.fields if self.whole(field).dtype.kind == "f")
        parts = [np.isfinite(self.columns(field)).all(1) for field in floats]
        return np.asarray(np.all([np.ones(len(self), bool), *parts], 0))

    @cached_property
    def corners(self) -> Array | None:
        """Left, top, right, bottom, before any rotation. YOLOX's are in strides from the cell."""
        box, coding = self.get("box"), self.head.box_format
        if box is None or coding in (None, "encoded"):
            return None
        first, second = box[:, :2], box[:, 2:]
        with np.errstate(invalid="ignore", over="ignore"):
            if coding in ("cxcywh", "yolox"):
                half = (np.exp(second) if coding == "yolox" else second) / 2
                first, second = first - half, first + half
            elif coding == "ltwh":
                second = first + second
            corners = np.hstack([np.minimum(first, second), np.maximum(first, second)])
        return corners[:, [1, 0, 3, 2]] if coding == "yxyx" else corners


def overlap(expected: Table, rows: Array, found: Table, others: Array) -> Array | None:
    """The IoU of these rows' boxes, or the ProbIoU of rotated ones. The indices broadcast."""
    if expected.corners is None or found.corners is None:
        return None
    angles = expected.get("angle"), found.get("angle")
    with np.errstate(all="ignore"):
        a, b = _with_area(expected.corners[rows]), _with_area(found.corners[others])
        if angles[0] is not None and angles[1] is not None:
            result = prob_iou(_centred(a, angles[0][rows]), _centred(b, angles[1][others]), 0)
        else:
            result = np.where((a == b).all(-1), 1, iou(a, b))
    return np.nan_to_num(result)


def _with_area(corners: Array) -> Array:
    """Clipping can leave a box as thin as a line, which would overlap nothing."""
    sides = corners[..., 2:] - corners[..., :2]
    growth = np.maximum(_THINNEST * sides.max(-1, keepdims=True) - sides, 0) / 2
    return np.asarray(corners + np.concatenate([-growth, growth], -1))


def _centred(corners: Array, angle: Array) -> Array:
    low, high = corners[..., :2], corners[..., 2:]
    return np.concatenate([(low + high) / 2, high - low, angle], -1)


def settled(head: Head, tensors: Mapping[str, Array]) -> Head:
    """The head, with what its graph left open or only suggested checked against its numbers."""
    head = replace(head, fields=tuple(_as_mask(head, field, tensors) for field in head.fields))
    table = Table.of(head, tensors)
    scores = head.field("score")
    if head.background is not None and scores is not None:
        is_on_top = table.scores(scores).argmax(1) == head.background
        if 2 * is_on_top.sum() < len(table):
            head = replace(head, background=None)
    box = table.get("box")
    if box is None or head.box_format is not None:
        return head
    box = box[np.isfinite(box).all(1)]
    if (box[:, 2:] >= box[:, :2]).all():
        return replace(head, box_format="xyxy")
    return replace(head, box_format="cxcywh" if (box[:, 2:] >= 0).all() else "encoded")


def _as_mask(head: Head, field: Field, tensors: Mapping[str, Array]) -> Field:
    """A plane of zeros and ones for each box is its mask."""
    array = tensors[field.output]
    planes = array.shape[head.row_axes :]
    if field.role != "unknown" or len(planes) < 2 or min(planes[-2:]) < 4 or not head.field("box"):
        return field
    return replace(field, role="mask") if ((array == 0) | (array == 1)).all() else field
