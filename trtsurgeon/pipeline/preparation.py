"""From a frame to a network's input, and from that input's pixels back to the frame's."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property
from typing import Literal

import numpy as np

from trtsurgeon.pipeline.arrays import Array
from trtsurgeon.pipeline.resizing import resize

FILL = 114  # the grey around a letterboxed frame
_LUMA = np.array([19595, 38470, 7471])  # BT.601's weights of red, green and blue, in 16 bits

Resize = Literal["letterbox", "top-left", "stretch"]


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
    grey: bool = False  # the network takes one channel
    fill: int = FILL  # the byte around a frame that does not fill the input

    @property
    def in_bytes(self) -> tuple[Array, Array]:
        """The mean and the std for pixels from 0 to 255."""
        mean, std = np.array([self.mean, self.std]) * (255 / self.pixel_max)
        return mean.astype(np.float32), std.astype(np.float32)

    def describe(self) -> str:
        order = "grey" if self.grey else "BGR" if self.bgr else "RGB"
        words = [f"{self.resize} to {self.height}x{self.width}", order]
        if self.fill != FILL and self.resize != "stretch":
            words.insert(1, f"padded with {self.fill}")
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
    is_shared: bool = False  # it has one row, however many images there are

    def array(self, images: int) -> Array:
        return np.full((1 if self.is_shared else images, *self.shape), self.values, self.dtype)


@dataclass(frozen=True)
class Placement:
    """Where a frame lies in the network's input. Each pair is x, y."""

    corner: tuple[int, int]
    gain: tuple[float, float]
    size: tuple[int, int]  # there
    frame: tuple[int, int]  # its own

    @property
    def window(self) -> tuple[int, int, int, int]:
        (left, top), (width, height) = self.corner, self.size
        return left, top, left + width, top + height

    def to_frame(self, points: Array, clip: bool = False) -> Array:
        """Of [..., 2] in the input's pixels."""
        corner, gain, frame, nearly_frame = self._arrays
        points = (points - corner) / gain
        if clip:  # the input's own edge comes out an ulp short of the frame's at times
            points = np.where(points >= nearly_frame, frame, np.maximum(points, 0))
        return np.asarray(points, np.float32)

    def boxes_in_frame(self, boxes: Array, clip: bool) -> Array:
        """Of corners, or of centres, sizes and angles, which are never clipped."""
        if boxes.shape[1] == 5:
            sizes = boxes[:, 2:4] / self._arrays[1]
            return np.hstack([self.to_frame(boxes[:, :2]), sizes, boxes[:, 4:]])
        return self.to_frame(boxes.reshape(-1, 2, 2), clip).reshape(-1, 4)

    @cached_property
    def _arrays(self) -> tuple[Array, ...]:
        corner, gain, frame = np.array([self.corner, self.gain, self.frame], np.float32)
        return corner, gain, frame, np.nextafter(frame, np.float32(0))


def place(rows: int, columns: int, preparation: Preparation) -> Placement:
    height, width = preparation.height, preparation.width
    ratio = min(height / rows, width / columns)
    whole = round if preparation.resize == "letterbox" else int
    high, wide = (max(whole(side * ratio), 1) for side in (rows, columns))
    top = left = 0
    if preparation.resize == "stretch":
        high, wide = height, width
    elif preparation.resize == "letterbox":
        top, left = (height - high) // 2, (width - wide) // 2
    gain = (ratio, ratio) if preparation.resize == "top-left" else (wide / columns, high / rows)
    return Placement((left, top), gain, (wide, high), (columns, rows))


def fit(frame: Array, preparation: Preparation) -> tuple[Array, Placement]:
    """The frame's bytes at the network's size, as [height, width, channels]."""
    placement = place(frame.shape[0], frame.shape[1], preparation)
    left, top, right, bottom = placement.window
    canvas = np.full((preparation.height, preparation.width, 3), preparation.fill, np.uint8)
    canvas[top:bottom, left:right] = resize(frame, bottom - top, right - left)
    if preparation.grey:
        canvas = (canvas @ _LUMA + (1 << 15) >> 16).astype(np.uint8)[..., None]
    return canvas, placement


def scale(pixels: Array, preparation: Preparation) -> Array:
    """From what `fit` gives to the network's values, in its order of channels and axes."""
    mean, std = (numbers[: pixels.shape[-1]] for numbers in preparation.in_bytes)
    image = ((pixels[..., ::-1] if preparation.bgr else pixels) - mean) / std
    image = image if preparation.channels_last else image.transpose(2, 0, 1)
    return np.ascontiguousarray(image, preparation.dtype)


def prepare(frame: Array, preparation: Preparation) -> tuple[Array, Placement]:
    """One image as the network takes it, from a frame of RGB bytes."""
    pixels, placement = fit(frame, preparation)
    return scale(pixels, preparation), placement
