"""Every step from a frame to its results. An end-to-end model carries this in its metadata."""

from __future__ import annotations

import json
from collections.abc import Mapping, MutableMapping
from dataclasses import asdict, dataclass, replace
from typing import Any, Literal

import numpy as np

from trtsurgeon.errors import REPLACE_AGAIN, BadInput
from trtsurgeon.graph import Array
from trtsurgeon.heads.head import Field, Head

PIPELINE_KEY = "trtsurgeon.end_to_end"
NAMES_KEY = "trtsurgeon.class_names"  # apart, since an engine's note may have no room for them
FRAMES = "frames"
FILL = 114  # the grey around a letterboxed frame

Resize = Literal["letterbox", "top-left", "stretch"]
Suppression = Literal["greedy", "fast"]


@dataclass(frozen=True)
class Preparation:
    """A value is (byte / 255 * pixel_max - mean) / std, in the network's order of channels."""

    input: str
    height: int
    width: int
    resize: Resize
    bgr: bool = False
    pixel_max: int = 1
    mean: tuple[float, ...] = (0, 0, 0)
    std: tuple[float, ...] = (1, 1, 1)
    channels_last: bool = False
    dtype: str = "float32"

    @property
    def in_bytes(self) -> tuple[Array, Array]:
        """The mean and the std for pixels from 0 to 255."""
        mean, std = np.array([self.mean, self.std]) * (255 / self.pixel_max)
        return mean.astype(np.float32), std.astype(np.float32)

    def describe(self) -> str:
        words = [f"{self.resize} to {self.height}x{self.width}", "BGR" if self.bgr else "RGB"]
        words.append(f"0 to {self.pixel_max}")
        for name, numbers, neutral in (("mean", self.mean, 0), ("std", self.std, 1)):
            if set(numbers) != {neutral}:
                words.append(f"{name} {','.join(f'{number:g}' for number in numbers)}")
        return ", ".join(words)


@dataclass(frozen=True)
class FixedInput:
    """Another input of the network, which is the same for every frame."""

    name: str
    dtype: str
    shape: tuple[int, ...]  # for one image
    values: tuple[int, ...]  # along its last axis

    def array(self, images: int) -> Array:
        return np.full((images, *self.shape), self.values, self.dtype)


@dataclass(frozen=True)
class Selection:
    score_threshold: float
    iou_threshold: float = 1
    max_detections: int = 300
    suppression: Suppression | None = "greedy"  # None where the rows need no NMS
    best_class: bool = True
    class_agnostic: bool = False
    pixel_offset: float = 0  # added to each side, in the frame's pixels, for the overlap
    clip: bool = False  # boxes and keypoints, to the frame

    def describe(self) -> str:
        words = [f"score above {self.score_threshold:g}"]
        words.append("best class" if self.best_class else "every class")
        if self.suppression:
            among = "across classes" if self.class_agnostic else "by class"
            words.append(f"{self.suppression} NMS {among} at IoU above {self.iou_threshold:g}")
        else:
            words.append("no NMS added")
        words.append(f"at most {self.max_detections}")
        if self.clip:
            words.append("clipped to the frame")
        return ", ".join(words)


@dataclass(frozen=True)
class Pipeline:
    library: str | None  # whose defaults it follows
    preparation: Preparation
    head: Head
    selection: Selection
    in_shares: bool = False  # the head's boxes are shares of the sides, not pixels
    fixed_inputs: tuple[FixedInput, ...] = ()
    bgr_frames: bool = False
    packed_masks: bool = False

    @property
    def is_rotated(self) -> bool:
        return self.head.field("angle") is not None

    @property
    def has_masks(self) -> bool:
        return self.head.prototypes is not None

    def reordered(self, frames: Array) -> Array:
        """From RGB to the order of channels that the model takes its frames in, or back."""
        return frames[..., ::-1] if self.bgr_frames else frames

    def describe(self) -> dict[str, str]:
        order = "BGR" if self.bgr_frames else "RGB"
        units = "; boxes normalized from 0 to 1" if self.in_shares else ""
        return {
            **({"Defaults": self.library} if self.library else {}),
            "Frames": f"uint8 {order}; {self.preparation.describe()}",
            "Head": self.head.describe() + units,
            "Results": self.selection.describe(),
        }

    def write(self, metadata: MutableMapping[str, str]) -> None:
        stored = asdict(replace(self, head=replace(self.head, class_names=())))
        stored["head"]["channels_first"] = sorted(self.head.channels_first)
        stored["head"]["fields"] = [list(field.values()) for field in stored["head"]["fields"]]
        metadata[PIPELINE_KEY] = json.dumps(stored, separators=(",", ":"))
        if self.head.class_names:
            metadata[NAMES_KEY] = json.dumps(self.head.class_names, separators=(",", ":"))

    @classmethod
    def read(cls, metadata: Mapping[str, str]) -> Pipeline | None:
        if PIPELINE_KEY not in metadata:
            return None
        try:
            stored = json.loads(metadata[PIPELINE_KEY], object_hook=_with_tuples)
            head = stored["head"] | {
                "fields": tuple(Field(*field) for field in stored["head"]["fields"]),
                "channels_first": frozenset(stored["head"]["channels_first"]),
                "class_names": tuple(json.loads(metadata.get(NAMES_KEY, "[]"))),
            }
            parts = {
                "preparation": Preparation(**stored["preparation"]),
                "head": Head(**head),
                "selection": Selection(**stored["selection"]),
                "fixed_inputs": tuple(FixedInput(**each) for each in stored["fixed_inputs"]),
            }
            return cls(**stored | parts)
        except (ValueError, TypeError, KeyError) as error:
            raise BadInput(
                f"The model's '{PIPELINE_KEY}' metadata is damaged, or from a later release. "
                f"{REPLACE_AGAIN}"
            ) from error


def _with_tuples(entries: dict[str, Any]) -> dict[str, Any]:
    def frozen(value: Any) -> Any:
        return tuple(map(frozen, value)) if isinstance(value, list) else value

    return {key: frozen(value) for key, value in entries.items()}
