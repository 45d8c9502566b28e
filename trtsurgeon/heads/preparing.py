"""How a model's images are prepared: as its library does it, unless the user says otherwise."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from trtsurgeon.errors import BadInput
from trtsurgeon.graph import Model, Value
from trtsurgeon.heads.choices import Choices, read_normalisation
from trtsurgeon.heads.libraries import IMAGENET, library_of
from trtsurgeon.heads.metadata import Declared
from trtsurgeon.pipeline import Head, Preparation

_IMAGENET_FLAGS = " ".join(f"--{k} {','.join(map(str, v))}" for k, v in IMAGENET.items())
_PREPARATION_CURE = (
    "Add --resize letterbox, top-left or stretch, and --pixel-max 1 or 255; also --bgr, --mean "
    "and --std if it was trained with them. For example:\n"
    "  YOLOv5 to v7                --resize letterbox --pixel-max 1\n"
    "  RT-DETR, D-FINE, darknet    --resize stretch --pixel-max 1\n"
    f"  Deformable DETR, RF-DETR    --resize stretch --pixel-max 1 {_IMAGENET_FLAGS}\n"
    "  UltraFace                   --resize stretch --pixel-max 255 --mean 127 --std 128"
)


def library_preparation(model: Model, heads: Sequence[Head], image: Value) -> Mapping[str, Any]:
    """Fields of a Preparation. Empty where the model does not show them."""
    # A graph that scales its own pixels does not take them as its library's others do.
    if len(heads) != 1 or any(node.is_op("Add", "Sub", "Mul", "Div") for node in image.consumers):
        return {}
    return library_of(heads[0], Declared.read(model.metadata)).prepares


def choose_preparation(
    blank: Preparation, defaults: Mapping[str, Any], choices: Choices
) -> Preparation:
    """`blank` has what the input settles. Without `defaults`, the choices must say the rest."""
    if np.dtype(blank.dtype).kind != "f":
        defaults = _for_whole_pixels(blank, defaults, choices)
    pixel_max = choices.pixel_max or defaults.get("pixel_max")
    mean, std = read_normalisation(choices.mean, choices.std, pixel_max)
    if not defaults and not (choices.resize and (pixel_max or mean or std)):
        raise BadInput.of("The model does not say how its images are prepared.", _PREPARATION_CURE)
    settings = dict(defaults) | choices.given_of(("resize", "bgr", "pixel_max"))
    channels = 1 if blank.grey else 3
    for name, numbers in (("mean", mean), ("std", std)):
        if len(numbers) not in (0, 1, channels):
            raise BadInput(
                f"--{name} has {len(numbers)} numbers. Give one, or one for each of the "
                f"{channels} channels of '{blank.input}'."
            )
        if numbers:
            settings[name] = numbers * (3 // len(numbers))
        elif name in defaults and (pixel_max or 1) != defaults.get("pixel_max", 1):
            raise BadInput(
                f"The default --{name} does not fit this --pixel-max. Give --{name} too."
            )
    return replace(blank, **settings)


def _for_whole_pixels(
    blank: Preparation, defaults: Mapping[str, Any], choices: Choices
) -> dict[str, Any]:
    name, dtype = blank.input, blank.dtype
    if not np.can_cast(np.uint8, np.dtype(dtype)):
        raise BadInput(f"'{name}' is {dtype}, which cannot hold pixels. Use --inputs.")
    if choices.given_of(("mean", "std")) or choices.pixel_max == 1:
        raise BadInput(
            f"'{name}' is {dtype}, so it takes pixels as they are. "
            "Leave out --mean, --std and --pixel-max."
        )
    return {k: v for k, v in defaults.items() if k in ("resize", "bgr")} | {"pixel_max": 255}
