"""The kinds of frame that `Engine.detect` takes."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any, Literal

import numpy as np

from trtsurgeon.errors import BadInput
from trtsurgeon.pipeline.arrays import Array
from trtsurgeon.runtime.device_inputs import strides_of
from trtsurgeon.runtime.tensors import Lengths, Profile

Order = Literal["rgb", "bgr"]


@dataclass(frozen=True)
class DeviceFrame:
    """Three bytes for each pixel, on the GPU."""

    address: int
    pitch: int  # bytes from one row to the next
    shape: Lengths  # height, width, 3
    stream: int | None  # on which it may still be being written


@dataclass(frozen=True)
class Nv12Frame:
    """A video frame on the GPU, which a decoder may still be writing on the default stream."""

    luma: int  # the address of each plane
    chroma: int
    pitch: int  # bytes from one row to the next, in either plane
    height: int  # as it is stored
    width: int
    kr: float  # the weights of red and blue in its luma
    kb: float
    full_range: bool
    turns: int = 0  # quarters counter-clockwise, which make it upright
    owner: object = None  # of its memory

    @property
    def shape(self) -> Lengths:
        """As an upright array."""
        return (self.width, self.height, 3) if self.turns % 2 else (self.height, self.width, 3)


Frame = Array | DeviceFrame | Nv12Frame


def split_frames(given: Any) -> list[Frame]:
    if isinstance(given, list | tuple):
        return [frame for each in given for frame in split_frames(each)]
    if isinstance(given, Nv12Frame):
        return [given]
    view = getattr(given, "__cuda_array_interface__", None)
    if view is None:
        array = np.asarray(given)
        _check(array.shape, array.dtype)
        return list(array) if array.ndim == 4 else [array]
    shape, strides = tuple(map(int, view["shape"])), strides_of(view)
    _check(shape, np.dtype(view["typestr"]))
    if strides[-2:] != (3, 1):
        raise BadInput("The frames' rows on the GPU are not contiguous. Pass a contiguous copy.")
    return [
        DeviceFrame(
            view["data"][0] + place * strides[0], strides[-3], shape[-3:], view.get("stream")
        )
        for place in range(shape[0] if len(shape) == 4 else 1)
    ]


def _check(shape: Lengths, dtype: np.dtype[Any]) -> None:
    if dtype != np.uint8 or len(shape) not in (3, 4) or shape[-1] != 3 or 0 in shape[-3:]:
        raise BadInput(
            f"A frame is uint8 [H, W, 3], and a batch [B, H, W, 3]. This is {dtype} {list(shape)}. "
            "Pass the pixels as they were decoded: the engine resizes and scales them."
        )


def needs_reversing(order: Order | None, takes_bgr: bool) -> bool:
    """Frames of no stated order are in the model's."""
    if order not in (None, "rgb", "bgr"):
        raise BadInput(f"`order` is 'rgb' or 'bgr'. This is {order!r}.")
    return order is not None and (order == "bgr") != takes_bgr


def takes_frame(profile: Profile, height: int, width: int) -> bool:
    return profile.min[1] <= height <= profile.max[1] and profile.min[2] <= width <= profile.max[2]


def describe_range(profile: Profile) -> str:
    least, most = (f"{shape[1]}x{shape[2]}" for shape in (profile.min, profile.max))
    return f"{least} to {most}, as height x width"
