"""The sets of inputs that a comparison runs on: generated, from a file, or made of photos."""

from __future__ import annotations

import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np

from trtsurgeon.errors import BadInput
from trtsurgeon.files import PathLike
from trtsurgeon.graph import Array, Model, Tensors, Value
from trtsurgeon.heads import read_heads
from trtsurgeon.heads.choices import SCALING, Choices
from trtsurgeon.heads.other_inputs import fixed_input
from trtsurgeon.heads.preparing import choose_preparation, library_preparation, likely_pixel_max
from trtsurgeon.inputs.generate import generate_inputs, trial_picture
from trtsurgeon.inputs.image_inputs import ImageInput, find_image_inputs, no_image_input
from trtsurgeon.inputs.input_files import given_inputs
from trtsurgeon.lowering.profiles import ShapesLike, checked_shapes
from trtsurgeon.pipeline import Placement, Preparation
from trtsurgeon.pipeline.preparation import fit, scale
from trtsurgeon.runtime.tensors import Lengths

Inputs = PathLike | Mapping[str, Any] | None
_SHORTEST_SIDE = 8  # anything narrower is a list, of boxes or of scores for three classes


@dataclass(frozen=True)
class Picture:
    title: str
    pixels: Array  # [height, width, channels]
    placement: Placement | None = None  # of a frame, in the input of its network


@dataclass(frozen=True)
class Sample:
    title: str
    feed: Tensors
    pictures: tuple[Picture, ...]  # in the order of the batch
    preparation: Preparation | None = None  # of the pictures, where they were prepared here


def tensor_samples(
    model: Model, inputs: Inputs, shapes: ShapesLike, usual: Mapping[str, Lengths], seed: int
) -> Iterator[Sample]:
    wanted = model.graph.fed_inputs
    if inputs is None:
        sizes = {**usual, **checked_shapes(shapes, "--shapes", wanted)}
        feeds = {f"seed {seed}": generate_inputs(model, sizes, seed)}
    else:
        feeds = given_inputs(inputs, shapes, wanted)
    for title, feed in feeds.items():
        images = find_image_inputs(wanted, {name: array.shape for name, array in feed.items()})
        pictures = (
            Picture(f"{image.value.name}[{index}]", pixels)
            for image in images
            for index, pixels in enumerate(image.unstack(feed[image.value.name]))
            if min(pixels.shape[:2]) >= _SHORTEST_SIDE
        )
        yield Sample(title, feed, tuple(pictures))


def image_samples(
    model: Model,
    photos: Sequence[Path | Picture],
    choices: Choices,
    inputs: Inputs,
    shapes: ShapesLike,
    usual: Mapping[str, Lengths],
) -> Iterator[Sample]:
    """A batch at a time. The last is filled up with its own images again."""
    wanted = model.graph.fed_inputs
    images = find_image_inputs(wanted, {**usual, **checked_shapes(shapes, "--shapes", wanted)})
    if not images:
        raise no_image_input(wanted)
    heads, ranges = read_heads(model), dict[ImageInput, int]()

    @cache
    def preparation_of(image: ImageInput, height: int, width: int) -> Preparation:
        blank = image.blank(height, width)
        defaults = library_preparation(model, heads, blank, choices.library)
        if not defaults and not choices.given_of(SCALING):
            if image not in ranges:
                ranges[image] = likely_pixel_max(model, blank, trial_picture())
            defaults = {"resize": "stretch", "pixel_max": ranges[image]}
        return choose_preparation(blank, defaults or {"resize": "stretch"}, choices)

    others = [value for value in wanted if all(value is not image.value for image in images)]
    given = _given_inputs(others, inputs)
    slots = sum(image.batch or 1 for image in images)
    for start in range(0, len(photos), slots):
        batch = photos[start : start + slots]
        frames = [as_picture(photo) for photo in batch]
        feed, pictures = dict(given), list[Picture]()
        for image in images:
            places = range(len(pictures), len(pictures) + (image.batch or 1))
            height, width, _ = frames[places[0] % len(batch)].pixels.shape
            preparation = preparation_of(
                image,
                image.height or _in_strides(height, model),
                image.width or _in_strides(width, model),
            )
            for place in places:
                frame = frames[place % len(batch)]
                title = frame.title if place < len(batch) else f"{frame.title} (again)"
                pictures.append(Picture(title, fit(frame.pixels, preparation)[0]))
            stack = np.stack([scale(each.pixels, preparation) for each in pictures[places[0] :]])
            feed[image.value.name] = stack if image.batch else stack[0]
        for value in (value for value in others if value.name not in given):
            if fixed := fixed_input(value, preparation.height, preparation.width):
                feed[value.name] = fixed.array(image.batch or 1)
        yield Sample(", ".join(map(title_of, batch)), feed, tuple(pictures), preparation)


def as_picture(photo: Path | Picture) -> Picture:
    from trtsurgeon.sources.photos import read_image  # Pillow is slow to import

    return Picture(photo.name, read_image(photo)) if isinstance(photo, Path) else photo


def title_of(photo: Path | Picture) -> str:
    return str(photo) if isinstance(photo, Path) else photo.title


def _in_strides(side: int, model: Model) -> int:
    """A network that joins its levels takes only multiples of its largest stride."""
    strides = re.findall(r"\d+(?:\.0*)?", model.metadata.get("stride", ""))
    stride = max([1, *(int(float(text)) for text in strides)])
    return -(-side // stride) * stride


def follows_the_image(value: Value) -> bool:
    """Whether it is a mask or a size, which `image_samples` fills in unless it is given."""
    return fixed_input(value, 1, 1) is not None


def _given_inputs(others: Sequence[Value], inputs: Inputs) -> Tensors:
    optional = {value.name for value in others if follows_the_image(value)}
    if inputs is None and (needed := [v.name for v in others if v.name not in optional]):
        names = ", ".join(map(repr, needed))
        raise BadInput(f"Besides images, the model takes {names}. Give that with --inputs.")
    if inputs is None:
        return {}
    if not others:
        raise BadInput("The model takes only images. Leave out --images or --inputs.")
    first, *more = given_inputs(inputs, None, others, optional).values()
    if more:
        raise BadInput("With --images, --inputs must hold one set, which goes with every image.")
    return first
