"""Every step around a network. A rewritten model carries this in its metadata."""

from __future__ import annotations

import json
from collections.abc import Mapping, MutableMapping
from dataclasses import asdict, dataclass, replace
from typing import Any

from trtsurgeon.errors import REPLACE_AGAIN, BadInput
from trtsurgeon.pipeline.arrays import Array
from trtsurgeon.pipeline.head import Field, Head
from trtsurgeon.pipeline.layouts import LAYOUTS
from trtsurgeon.pipeline.levels import Levels
from trtsurgeon.pipeline.preparation import FixedInput, Preparation
from trtsurgeon.pipeline.selection import Selection

END_TO_END_KEY = "trtsurgeon.end_to_end"
ADDED_NMS_KEY = "trtsurgeon.added_nms"
NAMES_KEY = "trtsurgeon.class_names"
FRAMES = "frames"
_NAMES_SHOWN = 5


@dataclass(frozen=True)
class Pipeline:
    """Without a preparation, the network keeps its inputs, and results keep the head's units."""

    library: str | None  # whose defaults it follows
    preparation: Preparation | None
    head: Head
    selection: Selection
    in_shares: bool = False  # the head's boxes are normalized, and are scaled to pixels
    keypoints_differ: bool = False  # they are in the other unit than the boxes

    @property
    def is_rotated(self) -> bool:
        return self.head.field("angle") is not None

    @property
    def keypoints_in_shares(self) -> bool:
        return self.in_shares != self.keypoints_differ

    @property
    def overlaps_in_frame(self) -> bool:
        """Whether the NMS takes boxes in the frame's pixels, as YOLOX's does for its offset."""
        return bool(self.selection.pixel_offset) and self.head.box_format == "yolox"

    @property
    def has_masks(self) -> bool:
        return self.head.prototypes is not None

    def describe(self) -> dict[str, str]:
        units = "; boxes normalized from 0 to 1" if self.in_shares else ""
        if self.keypoints_differ:
            units += f"; keypoints {'in pixels' if self.in_shares else 'normalized'}"
        steps = {
            "Head": self.head.describe() + units,
            "Results": self.selection.describe(self.head.field("class") is None),
        }
        if names := self.head.class_names:
            more = f" and {len(names) - _NAMES_SHOWN} more" if len(names) > _NAMES_SHOWN else ""
            steps["Classes"] = ", ".join(names[:_NAMES_SHOWN]) + more
        return steps

    def write(self, metadata: MutableMapping[str, str]) -> None:
        stored = asdict(replace(self, head=replace(self.head, class_names=())))
        stored["head"]["channels_first"] = sorted(self.head.channels_first)
        stored["head"]["fields"] = [list(field.values()) for field in stored["head"]["fields"]]
        key = END_TO_END_KEY if self.preparation else ADDED_NMS_KEY
        metadata[key] = json.dumps(stored, separators=(",", ":"))
        if self.head.class_names:
            metadata[NAMES_KEY] = json.dumps(self.head.class_names, separators=(",", ":"))

    @classmethod
    def read(cls, metadata: Mapping[str, str]) -> Pipeline | None:
        """What --end-to-end or --add-nms put into a model."""
        key = END_TO_END_KEY if END_TO_END_KEY in metadata else ADDED_NMS_KEY
        if key not in metadata:
            return None
        try:
            stored = json.loads(metadata[key], object_hook=_with_tuples)
            if "layout" in stored:
                return _from_layout(**stored)
            return _from_stored(stored, tuple(json.loads(metadata.get(NAMES_KEY, "[]"))))
        except (ValueError, TypeError, KeyError) as error:
            raise BadInput(
                f"The model's '{key}' metadata is damaged, or from a later release. {REPLACE_AGAIN}"
            ) from error


@dataclass(frozen=True)
class FramePipeline(Pipeline):
    """One that starts from frames, and gives results in their pixels."""

    preparation: Preparation
    fixed_inputs: tuple[FixedInput, ...] = ()
    bgr_frames: bool = False
    packed_masks: bool = False
    is_cut: bool = False  # the head lies before the outputs, whose own selection is left out

    def reordered(self, frames: Array) -> Array:
        """From RGB to the order of channels that the model takes its frames in, or back."""
        return frames[..., ::-1] if self.bgr_frames else frames

    def describe(self) -> dict[str, str]:
        order = "BGR" if self.bgr_frames else "RGB"
        return {
            **({"Defaults": self.library} if self.library else {}),
            "Frames": f"uint8 {order}; {self.preparation.describe()}",
            **super().describe(),
        }

    @classmethod
    def read(cls, metadata: Mapping[str, str]) -> FramePipeline | None:
        """None unless the model is end-to-end."""
        pipeline = Pipeline.read(metadata)
        return pipeline if isinstance(pipeline, FramePipeline) else None


def _from_stored(stored: dict[str, Any], class_names: tuple[str, ...]) -> Pipeline:
    head = stored["head"] | {
        "fields": tuple(Field(*field) for field in stored["head"]["fields"]),
        "channels_first": frozenset(stored["head"]["channels_first"]),
        "class_names": class_names,
    }
    if head.get("levels"):
        head["levels"] = Levels.from_stored(head["levels"])
    head.pop("crops", None)  # version 1 stores it, always as null
    stored = stored | {"head": Head(**head), "selection": Selection(**stored["selection"])}
    if stored["preparation"] is None:
        return Pipeline(**stored)
    frames: dict[str, Any] = {
        "preparation": Preparation(**stored["preparation"]),
        "fixed_inputs": tuple(FixedInput(**each) for each in stored["fixed_inputs"]),
    }
    return FramePipeline(**stored | frames)


def _from_layout(
    boxes: str,
    scores: str,
    layout: str,
    center_size: bool,
    background_class: int = -1,
    **selection: Any,
) -> Pipeline:
    """Version 1 of an added NMS names a layout in place of the head's columns."""
    head = LAYOUTS[layout].head(boxes, scores, center_size)
    head = replace(head, background=None if background_class < 0 else background_class)
    selection.setdefault("best_class", False)
    return Pipeline(None, None, head, Selection(**selection))


def _with_tuples(entries: dict[str, Any]) -> dict[str, Any]:
    def frozen(value: Any) -> Any:
        return tuple(map(frozen, value)) if isinstance(value, list) else value

    return {key: frozen(value) for key, value in entries.items()}
