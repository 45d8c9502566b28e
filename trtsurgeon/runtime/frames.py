"""A caller's frames, checked against an end-to-end engine and grouped into its batches."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import groupby
from typing import Any

import numpy as np

from trtsurgeon.errors import BadInput
from trtsurgeon.pipeline.arrays import Array
from trtsurgeon.runtime.device_inputs import is_contiguous
from trtsurgeon.runtime.tensors import Lengths, Profile


@dataclass(frozen=True)
class Frame:
    shape: Lengths  # height, width, 3
    pixels: Array | None = None  # None where it lies on the GPU
    address: int = 0
    stream: int | None = None  # on which it may still be being written


def split_frames(given: Any, profile: Profile) -> list[Frame]:
    if isinstance(given, list | tuple):
        return [frame for each in given for frame in split_frames(each, profile)]
    view = getattr(given, "__cuda_array_interface__", None)
    if view is None:
        array = np.asarray(given)
        _check(array.shape, array.dtype, profile)
        return [Frame(a.shape, a) for a in (array if array.ndim == 4 else [array])]
    shape = tuple(map(int, view["shape"]))
    _check(shape, np.dtype(view["typestr"]), profile)
    if not is_contiguous(view):
        raise BadInput("The frames on the GPU are not contiguous. Pass a contiguous copy.")
    size, start = math.prod(shape[-3:]), view["data"][0]
    return [
        Frame(shape[-3:], None, start + place * size, view.get("stream"))
        for place in range(math.prod(shape[:-3]))
    ]


def _check(shape: Lengths, dtype: np.dtype[Any], profile: Profile) -> None:
    if dtype != np.uint8 or len(shape) not in (3, 4) or shape[-1] != 3:
        raise BadInput(
            f"A frame is uint8 [H, W, 3], and a batch [B, H, W, 3]. This is {dtype} {list(shape)}. "
            "Pass the pixels as they were decoded: the engine resizes and scales them."
        )
    if not takes_frame(profile, *shape[-3:-1]):
        raise BadInput(
            f"A frame is {shape[-3]}x{shape[-2]}, and the engine takes {describe_range(profile)}. "
            "Resize it, or build with wider --min-shapes and --max-shapes."
        )


def takes_frame(profile: Profile, height: int, width: int) -> bool:
    return profile.min[1] <= height <= profile.max[1] and profile.min[2] <= width <= profile.max[2]


def describe_range(profile: Profile) -> str:
    least, most = (f"{shape[1]}x{shape[2]}" for shape in (profile.min, profile.max))
    return f"{least} to {most}, as height x width"


def batches(frames: Sequence[Frame], most: int) -> Iterator[list[Frame]]:
    """Neighbours of one size."""
    for _, run in groupby(frames, lambda frame: frame.shape):
        alike = list(run)
        yield from (alike[start : start + most] for start in range(0, len(alike), most))
