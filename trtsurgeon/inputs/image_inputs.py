"""Which inputs of a model are images, and pixels as those inputs want them."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from trtsurgeon.errors import BadInput
from trtsurgeon.graph import Array, Value
from trtsurgeon.heads.choices import Numbers, read_normalisation
from trtsurgeon.lowering.profiles import Lengths, describe_shape


@dataclass(frozen=True)
class ImageInput:
    value: Value
    channels_last: bool
    batch: int | None  # None without a batch axis
    channels: int
    height: int | None  # None where each image keeps its own
    width: int | None

    @classmethod
    def of(cls, value: Value, size: Lengths | None) -> ImageInput | None:
        shape = [dim if isinstance(dim, int) else None for dim in size or value.shape or ()]
        if len(shape) not in (3, 4) or 0 in shape or value.dtype is None:
            return None
        batch = (shape[0] or 1) if len(shape) == 4 else None
        first, middle, last = shape[-3:]
        for channels in (3, 1):
            if first == channels:
                return cls(value, False, batch, channels, middle, last)
            if last == channels:
                return cls(value, True, batch, channels, first, middle)
        return None

    def stack(self, pictures: Sequence[Array]) -> Array:
        """From [height, width, channels] each."""
        batch = (
            np.stack(pictures) if self.channels_last else np.stack(pictures).transpose(0, 3, 1, 2)
        )
        return np.ascontiguousarray(batch if self.batch else batch[0], self.value.dtype)

    def unstack(self, array: Array) -> list[Array]:
        batch = array if self.batch else array[None]
        return list(batch if self.channels_last else batch.transpose(0, 2, 3, 1))


def find_image_inputs(inputs: Sequence[Value], sizes: Mapping[str, Lengths]) -> list[ImageInput]:
    """The likeliest kind only: scores of [1, classes, boxes] look just like a grey CHW image."""
    found = [image for v in inputs if (image := ImageInput.of(v, sizes.get(v.name)))]
    colour = [image for image in found if image.channels == 3]
    grey = [image for image in found if image.batch or len(inputs) == 1]
    return [image for image in colour if image.batch] or colour or grey


def no_image_input(inputs: Sequence[Value]) -> BadInput:
    listed = ", ".join(f"'{value.name}' ({describe_shape(value)})" for value in inputs)
    return BadInput(
        f"--images needs an input with 3 channels or 1, first or last, and the model takes "
        f"{listed}. If the channels are open, give them with --shapes; otherwise use --inputs."
    )


@dataclass(frozen=True)
class Preprocessing:
    """(pixel / 255 * pixel_max - mean) / std, in the model's order of channels."""

    mean: tuple[float, ...]
    std: tuple[float, ...]
    pixel_max: int | None
    bgr: bool
    letterbox: bool

    @classmethod
    def of(
        cls, mean: Numbers, std: Numbers, pixel_max: int | None, bgr: bool, letterbox: bool
    ) -> Preprocessing:
        means, stds = read_normalisation(mean, std, pixel_max)
        return cls(means, stds, pixel_max, bgr, letterbox)

    def check(self, image: ImageInput) -> None:
        name, dtype = image.value.name, image.value.dtype
        for flag, numbers in (("--mean", self.mean), ("--std", self.std)):
            if len(numbers) not in (0, 1, image.channels):
                raise BadInput(
                    f"{flag} has {len(numbers)} numbers. Give one, or one for each of the "
                    f"{image.channels} channels of '{name}'."
                )
        if image.value.is_float:
            return
        if not np.can_cast(np.uint8, np.dtype(dtype)):
            raise BadInput(f"'{name}' is {dtype}, which cannot hold pixels. Use --inputs.")
        if self.mean or self.std or self.pixel_max == 1:
            raise BadInput(
                f"'{name}' is {dtype}, so it takes pixels as they are. "
                "Leave out --mean, --std and --pixel-max."
            )

    def apply(self, pixels: Array, image: ImageInput) -> Array:
        pixels = pixels[..., ::-1] if self.bgr else pixels
        if not image.value.is_float:
            return pixels
        scaled: Array = pixels / (255 / (self.pixel_max or 1))
        scaled -= self.mean or 0
        scaled /= self.std or 1
        return scaled
