"""Which inputs of a model are images."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from trtsurgeon.errors import BadInput
from trtsurgeon.graph import Array, Value
from trtsurgeon.lowering.profiles import describe_shape
from trtsurgeon.pipeline import Preparation
from trtsurgeon.runtime.tensors import Lengths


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

    def blank(self, height: int, width: int) -> Preparation:
        """With what the input settles, and nothing chosen yet."""
        return Preparation(
            *(self.value.name, height, width, "stretch"),
            channels_last=self.channels_last,
            dtype=str(np.dtype(self.value.dtype)),
            grey=self.channels == 1,
        )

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
