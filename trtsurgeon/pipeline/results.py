"""The outputs of a model with a pipeline in it, and each image's results."""

from __future__ import annotations

import json
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np

from trtsurgeon.errors import BadInput, MachineLacks
from trtsurgeon.pipeline.arrays import Array, Tensors
from trtsurgeon.pipeline.boxes import corners, enclosing
from trtsurgeon.pipeline.coco import Rle
from trtsurgeon.pipeline.cutouts import Cutout
from trtsurgeon.pipeline.drawing import draw, lettering
from trtsurgeon.pipeline.frame_masks import FrameMasks
from trtsurgeon.pipeline.head import Field, Head
from trtsurgeon.pipeline.packed_masks import PackedMasks
from trtsurgeon.pipeline.preparation import Placement
from trtsurgeon.pipeline.steps import Pipeline

if TYPE_CHECKING:
    from typing_extensions import Self

COUNT, BOXES = "num_detections", "detection_boxes"
SCORES, CLASSES = "detection_scores", "detection_classes"
KEYPOINTS, MASKS = "detection_keypoints", "detection_masks"
_ROW_FIELDS = "boxes", "scores", "classes", "keypoints", "packed_masks"


@dataclass(frozen=True, eq=False)
class Detections:
    """What was found in one frame, best first, in the frame's pixels."""

    boxes: Array  # [N, 4] as x1, y1, x2, y2; or [N, 5] as cx, cy, w, h, radians
    scores: Array
    classes: Array
    names: tuple[str, ...] | None = None  # of those classes, if the model has names
    keypoints: Array | None = None  # [N, K, D]
    packed_masks: PackedMasks | None = None
    # The frame's part of each mask, without the letterbox's padding: left, top, right, bottom.
    mask_window: tuple[int, int, int, int] | None = None
    frame_size: tuple[int, int] | None = None  # height, width

    @cached_property
    def masks(self) -> Array | None:
        """bool [N, h, w], at the network's input size. They are unpacked on first use."""
        return None if self.packed_masks is None else self.packed_masks.unpack()

    def __len__(self) -> int:
        return len(self.scores)

    def __getitem__(self, index: int | slice | Sequence[int] | Array) -> Self:
        """Some of them, chosen as in numpy. One number gives a `Detections` of one."""
        if isinstance(index, bool | np.bool_ | str):  # as `found.names == "cat"` gives
            raise TypeError("Index with numbers, a slice or booleans, or use `of_classes`.")
        rows = np.atleast_1d(np.arange(len(self))[index])
        names = None if self.names is None else tuple(self.names[row] for row in rows.tolist())
        each = {name: getattr(self, name) for name in _ROW_FIELDS}
        return replace(self, names=names, **{k: a[rows] for k, a in each.items() if a is not None})

    def __iter__(self) -> Iterator[Self]:
        return (self[row] for row in range(len(self)))

    def are_shown(self) -> Array:
        """False for each detection with an empty mask, which a model drops."""
        if self.packed_masks is None:
            return np.ones(len(self), bool)
        return self.packed_masks.have_pixels()

    def of_classes(self, *classes: str | int) -> Self:
        """Those of any of these classes, by name or by number."""
        wanted, names = set(classes), self.names or [None] * len(self)
        pairs = zip(self.classes.tolist(), names, strict=True)
        return self[[row for row, pair in enumerate(pairs) if not wanted.isdisjoint(pair)]]

    def cutouts(self) -> list[Cutout] | None:
        """Each mask in the frame's pixels, cut to its bounds."""
        return masks.cutouts() if (masks := self._masks_in_frame()) else None

    def frame_masks(self) -> Array | None:
        """bool [N, H, W], at the frame's size."""
        if (cutouts := self.cutouts()) is None or self.frame_size is None:
            return None
        masks = np.zeros((len(self), *self.frame_size), bool)
        for mask, cutout in zip(masks, cutouts, strict=True):
            left, top, right, bottom = cutout.bounds
            mask[top:bottom, left:right] = cutout.pixels
        return masks

    def polygons(self) -> list[list[Array]] | None:
        """For each mask, the outline of each of its parts: [points, 2] in the frame's pixels."""
        return masks.polygons() if (masks := self._masks_in_frame()) else None

    def run_lengths(self) -> list[Rle] | None:
        """Each mask as COCO's RLE, at the frame's size."""
        return masks.run_lengths() if (masks := self._masks_in_frame()) else None

    def draw(self, frame: Array) -> Array:
        """A copy of their frame, uint8 [H, W, 3], with these drawn on it."""
        frame = np.asarray(frame)
        size = self.frame_size or frame.shape[:2]
        if frame.dtype != np.uint8 or frame.shape != (*size, 3):
            raise BadInput(
                f"These were found in a frame of uint8 {[*size, 3]}, and this is {frame.dtype} "
                f"{list(frame.shape)}. Draw on that frame."
            )
        rows = zip(self.names or [""] * len(self), self.classes, self.scores, strict=True)
        labels = [f"{lettering(name) or number} {score:.2f}" for name, number, score in rows]
        outlines = corners(self.boxes)
        return draw(frame, outlines, self.classes, labels, self.cutouts(), self.keypoints)

    def to_json(self) -> str:
        """On one line. Masks are `run_lengths`."""
        import orjson

        as_lists = np.ndarray.tolist  # for an array that is not contiguous
        return orjson.dumps(self._record(), as_lists, orjson.OPT_SERIALIZE_NUMPY).decode()

    def to_dict(self) -> dict[str, Any]:
        """What `to_json` holds, in plain lists."""
        return dict(json.loads(self.to_json()))

    def to_supervision(self) -> Any:
        """As `supervision.Detections`, with any names, corners and keypoints in its `data`."""
        try:
            import supervision
        except ModuleNotFoundError as error:
            raise MachineLacks("supervision is missing. Run `pip install supervision`.") from error
        data = {
            "class_name": None if self.names is None else np.array(self.names, str),
            "xyxyxyxy": corners(self.boxes) if self.boxes.shape[1] == 5 else None,
            "keypoints": self.keypoints,
        }
        return supervision.Detections(
            xyxy=enclosing(self.boxes),
            mask=self.frame_masks(),
            confidence=self.scores,
            class_id=self.classes.astype(int),
            data={key: array for key, array in data.items() if array is not None},
        )

    def _masks_in_frame(self) -> FrameMasks | None:
        if self.packed_masks is None or self.mask_window is None or self.frame_size is None:
            return None
        return FrameMasks(self.packed_masks, self.mask_window, self.frame_size)

    def _record(self) -> dict[str, Any]:
        record: dict[str, Any] = {
            "boxes": self.boxes,
            "scores": self.scores,
            "classes": self.classes,
            "names": self.names,
        }
        if self.keypoints is not None:
            record["keypoints"] = self.keypoints
        if self.packed_masks is not None:
            record["masks"] = self.run_lengths()
        return record

    @classmethod
    def of(
        cls,
        rows: Mapping[str, Array],
        masks: PackedMasks | None,
        pipeline: Pipeline,
        placement: Placement | None = None,
    ) -> Detections:
        """From one frame's rows of each output, without padding. It keeps no view of them."""
        return cls(
            rows[BOXES].copy(),
            rows[SCORES].copy(),
            rows[CLASSES].copy(),
            class_names(rows[CLASSES], pipeline.head),
            rows[KEYPOINTS].copy() if KEYPOINTS in rows else None,
            masks,
            placement.window if placement and masks is not None else None,
            placement.frame[::-1] if placement else None,
        )


def in_frame(rows: Tensors, placement: Placement, clip: bool) -> Tensors:
    """One frame's rows of each output, from the network's pixels to the frame's."""
    moved = {BOXES: placement.boxes_in_frame(rows[BOXES], clip)}
    if KEYPOINTS in rows:
        points = moved[KEYPOINTS] = rows[KEYPOINTS].copy()
        points[..., :2] = placement.to_frame(points[..., :2], clip)
    return rows | moved


def class_names(classes: Array, head: Head) -> tuple[str, ...] | None:
    names = head.class_names
    if not names:
        return None
    return tuple(names[n] if 0 <= n < len(names) else str(n) for n in classes.tolist())


def as_booleans(masks: Array, width: int) -> Array:
    """From half, or from words of 32 pixels."""
    if masks.dtype == np.float16:
        return np.asarray(masks.view(np.uint16) != 0)  # numpy is slow in half
    octets = np.ascontiguousarray(masks).view(np.uint8)
    return np.unpackbits(octets, -1, width, "little").view(np.bool_)


def unpack(
    outputs: Mapping[str, Array], pipeline: Pipeline, placement: Placement | None = None
) -> list[Detections]:
    found = []
    for image, count in enumerate(outputs[COUNT][:, 0]):
        rows = {name: array[image, :count] for name, array in outputs.items() if name != COUNT}
        masks = None
        if MASKS in rows and pipeline.preparation:
            masks = PackedMasks.of(as_booleans(rows[MASKS], pipeline.preparation.width))
        found.append(Detections.of(rows, masks, pipeline, placement))
    return found


def pad(found: Sequence[Detections], pipeline: Pipeline) -> Tensors:
    """As a rewritten model gives them, but with masks as booleans."""
    outputs = {COUNT: np.array([[len(each)] for each in found], np.int32)}
    fields = {BOXES: "boxes", SCORES: "scores", CLASSES: "classes"}
    for name, field in (fields | {KEYPOINTS: "keypoints", MASKS: "masks"}).items():
        parts = [getattr(each, field) for each in found]
        if parts[0] is not None:
            shape = len(found), pipeline.selection.max_detections, *parts[0].shape[1:]
            outputs[name] = np.zeros(shape, parts[0].dtype)
            for padded, part in zip(outputs[name], parts, strict=True):
                padded[: len(part)] = part
    return outputs


def results_head(pipeline: Pipeline) -> Head:
    """What the columns of a rewritten model's outputs are."""
    fields = [Field(BOXES, "box", 0, 4)]
    if pipeline.is_rotated:
        fields.append(Field(BOXES, "angle", 4, 5))
    fields += [Field(SCORES, "score", 0, 1), Field(CLASSES, "class", 0, 1)]
    if points := pipeline.head.field("keypoint"):
        fields.append(Field(KEYPOINTS, "keypoint", 0, points.width))
    if pipeline.has_masks and pipeline.preparation:
        pixels = pipeline.preparation.height * pipeline.preparation.width
        fields.append(Field(MASKS, "mask", 0, pixels))
    return Head(
        tuple(fields),
        row_axes=2,
        selection="nms",
        box_format="cxcywh" if pipeline.is_rotated else "xyxy",
        keypoint_width=pipeline.head.keypoint_width,
        count=COUNT,
        class_names=pipeline.head.class_names,
    )
