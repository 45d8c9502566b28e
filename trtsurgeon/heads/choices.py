"""The user's options on preprocessing, the head and NMS. None leaves one to the model."""

from __future__ import annotations

import math
import re
from collections.abc import Container, Iterable, Mapping, Sequence
from dataclasses import dataclass, fields
from typing import Any, TypedDict, get_args

import numpy as np

from trtsurgeon.errors import BadInput
from trtsurgeon.heads.libraries import LIBRARIES
from trtsurgeon.ops.base import LARGEST_SIDE
from trtsurgeon.ops.detection_nms import MOST_DETECTIONS
from trtsurgeon.pipeline import BOX_FORMATS
from trtsurgeon.pipeline.layouts import LAYOUTS
from trtsurgeon.pipeline.preparation import Resize
from trtsurgeon.pipeline.selection import Suppression

Numbers = str | float | Sequence[float] | None  # one, or one for each channel; "0.5,0.4,0.3"
Size = str | int | Sequence[int] | None  # "640", "384x640" or (384, 640)

WORDS: dict[str, tuple[Any, ...]] = {
    "library": tuple(LIBRARIES),
    "resize": get_args(Resize),
    "pixel_max": (1, 255),
    "frames": ("rgb", "bgr"),
    "layout": tuple(LAYOUTS),
    "box_coding": ("corners", "center"),
    "box_format": BOX_FORMATS,
    "box_units": ("pixels", "shares"),
    "score_activation": ("none", "sigmoid", "softmax"),
    "rotated_nms": get_args(Suppression),
}
# The choices by the step that they are about.
PREPARING = ("library", "input_size", "resize", "bgr", "pixel_max", "mean", "std")
SCALING = ("pixel_max", "mean", "std")
SELECTING = ("score_threshold", "iou_threshold", "max_detections", "best_class", "class_agnostic")
_FLAGS_FOR_FALSE = {"bgr": "--rgb", "best_class": "--every-class", "class_agnostic": "--per-class"}


class PixelOptions(TypedDict, total=False):
    """How photos are preprocessed: keywords of every command that reads them."""

    library: str | None
    resize: str | None
    bgr: bool | None
    pixel_max: int | None
    mean: Numbers
    std: Numbers


class ModelOptions(PixelOptions, total=False):
    """With the network's size and its head's meaning: for `replace`, `quantize` and `evaluate`."""

    input_size: Size
    head: str | Iterable[str] | None
    box_format: str | None
    box_units: str | None
    score_activation: str | None
    background_class: int | None
    anchors: Numbers


@dataclass(frozen=True)
class Choices:
    """Each field is a flag of that name."""

    library: str | None = None
    input_size: Size = None
    resize: str | None = None
    bgr: bool | None = None  # the network's order of channels
    pixel_max: int | None = None
    mean: Numbers = None
    std: Numbers = None
    frames: str | None = None
    head: str | Iterable[str] | None = None
    layout: str | None = None
    box_coding: str | None = None
    box_format: str | None = None
    box_units: str | None = None
    score_activation: str | None = None
    background_class: int | None = None
    anchors: Numbers = None
    score_threshold: float | None = None
    iou_threshold: float | None = None
    max_detections: int | None = None
    best_class: bool | None = None
    class_agnostic: bool | None = None
    rotated_nms: str | None = None
    packed_masks: bool | None = None

    def __post_init__(self) -> None:
        for name, words in WORDS.items():
            if getattr(self, name) not in (None, *words):
                raise BadInput(f"{flag(name)} is one of {', '.join(map(str, words))}.")
        for name in ("score_threshold", "iou_threshold"):
            if not 0 <= (getattr(self, name) or 0) <= 1:
                raise BadInput(f"{flag(name)} must lie from 0 to 1.")
        if self.max_detections is not None and not 1 <= self.max_detections <= MOST_DETECTIONS:
            raise BadInput(f"--max-detections must lie from 1 to {MOST_DETECTIONS}.")

    @classmethod
    def of(cls, options: Mapping[str, Any], kind: type, **others: Any) -> Choices:
        """From a command's `**options`, which are declared as the TypedDict `kind`."""
        if unknown := options.keys() - kind.__annotations__.keys():
            raise TypeError(f"unexpected keyword argument {min(unknown)!r}")
        return cls(**options, **others)

    def given_of(self, names: Container[str]) -> dict[str, Any]:
        return {name: value for name, value in self.given.items() if name in names}

    @property
    def given(self) -> dict[str, Any]:
        values = {field.name: getattr(self, field.name) for field in fields(self)}
        return {name: value for name, value in values.items() if not _is_left_out(value)}

    @property
    def anchor_sizes(self) -> tuple[float, ...]:
        sizes = _numbers(self.anchors, "--anchors", "10,13,16,30,33,23")
        if any(size <= 0 for size in sizes):
            raise BadInput("--anchors are widths and heights, so they must be above 0.")
        return sizes

    @property
    def size(self) -> tuple[int, int] | None:
        given = self.input_size
        if given is None:
            return None
        text = given if isinstance(given, str) else "x".join(map(str, np.ravel(given)))
        found = re.fullmatch(r"\s*(\d{1,9})(?:\s*[xX,]\s*(\d{1,9}))?\s*", text)
        height, width = (int(found[1]), int(found[2] or found[1])) if found else (0, 0)
        if not (0 < height <= LARGEST_SIDE and 0 < width <= LARGEST_SIDE):
            raise BadInput(
                f"--input-size cannot take {given!r}. Write it as 640, or as HEIGHTxWIDTH, with "
                f"sides from 1 to {LARGEST_SIDE}."
            )
        return height, width


def flag(name: str) -> str:
    return f"--{name.replace('_', '-')}"


def first_flag(given: Mapping[str, Any]) -> str:
    """The first of these settings, as it was typed."""
    name, value = next(iter(given.items()))
    return _FLAGS_FOR_FALSE.get(name, flag(name)) if value is False else flag(name)


def _is_left_out(value: Any) -> bool:
    return value is None or (isinstance(value, tuple | list) and not value)


def read_normalisation(
    mean: Numbers, std: Numbers, pixel_max: int | None
) -> tuple[tuple[float, ...], tuple[float, ...]]:
    """The numbers of --mean and --std, or none where one is left out."""
    means, stds = _numbers(mean, "--mean"), _numbers(std, "--std")
    if pixel_max not in (None, 1, 255):
        raise BadInput("--pixel-max is 1 or 255.")
    if any(number <= 0 for number in stds):
        raise BadInput("--std divides the pixels, so it must be above 0.")
    if pixel_max is None and max((*means, *stds), default=0) > 1:
        raise BadInput(
            "Pixels run from 0 to 1, and --mean or --std is above 1. Add --pixel-max 255 if "
            "they are meant for pixels up to 255, or else --pixel-max 1."
        )
    return means, stds


def _numbers(given: Numbers, name: str, example: str = "0.485,0.456,0.406") -> tuple[float, ...]:
    if given is None:
        return ()
    parts = re.findall(r"[^][(),\s]+", given) if isinstance(given, str) else np.ravel(given)
    try:
        numbers = tuple(map(float, parts))
    except ValueError:
        numbers = ()
    if not numbers or not all(map(math.isfinite, numbers)):
        raise BadInput(f"{name} cannot read {given!r}. Write it as {example}.")
    return numbers
