"""Masks at the frame's size, from plugins/frames/outlines.cpp.

That takes one call for a frame, without the GIL. numpy would need a hundred, and wait for the GIL
after most of them.
"""

from __future__ import annotations

import ctypes
from collections.abc import Iterator
from ctypes import POINTER, Structure, c_int, c_int64, c_void_p
from dataclasses import dataclass
from functools import cache
from typing import Any

import numpy as np

from trtsurgeon.files import compiled_library
from trtsurgeon.pipeline.arrays import Array
from trtsurgeon.pipeline.coco import Rle
from trtsurgeon.pipeline.cutouts import Bounds, Cutout
from trtsurgeon.pipeline.packed_masks import PackedMasks


@dataclass(frozen=True)
class FrameMasks:
    packed: PackedMasks
    window: Bounds  # the part of each that covers the frame
    size: tuple[int, int]  # the frame's height and width

    def cutouts(self) -> list[Cutout]:
        edges = self._call(_library().trtsurgeonMaskEdges)
        return [Cutout.of_edges(each, self.size[0]) for each in edges]

    def run_lengths(self) -> list[Rle]:
        lines = self._call(_library().trtsurgeonMaskRles).decode().splitlines()
        return [{"size": list(self.size), "counts": line} for line in lines]

    def polygons(self) -> list[list[Array]]:
        """They are traced in the network's pixels, since the frame's show no more."""
        left, top, right, bottom = self.window
        half_pixel = np.divide(self.size[::-1], (right - left, bottom - top), dtype=np.float32) / 2
        polygons: list[list[Array]] = [[] for _ in range(len(self.packed))]
        for outline in self._call(_library().trtsurgeonMaskOutlines):
            corners = outline[:-1].reshape(-1, 2).astype(np.float32)
            polygons[outline[-1]].append(corners * half_pixel)
        return polygons

    def _call(self, function: Any) -> Any:
        arrays = (
            np.ascontiguousarray(self.packed.windows, np.int32),
            np.ascontiguousarray(self.packed.starts, np.int64),
            np.ascontiguousarray(self.packed.words, np.uint32),
        )
        addresses = (array.ctypes.data for array in arrays)
        return function(_Masks(*addresses, len(self.packed), *self.window, *self.size))


class _Masks(Structure):
    _fields_ = (
        *((name, c_void_p) for name in ("windows", "starts", "words")),
        *((name, c_int) for name in ("count", "left", "top", "right", "bottom", "height", "width")),
    )


class _Lists(Structure):
    _fields_ = ("numbers", c_void_p), ("size", c_int64)

    def __iter__(self) -> Iterator[Array]:
        rest = np.frombuffer(ctypes.string_at(self.numbers, 8 * self.size), np.int64)
        while len(rest):
            end = 1 + int(rest[0])
            yield rest[1:end]
            rest = rest[end:]


@cache
def _library() -> ctypes.CDLL:
    library = ctypes.CDLL(str(compiled_library("frames")))
    for name, result in (("Edges", _Lists), ("Rles", ctypes.c_char_p), ("Outlines", _Lists)):
        function = getattr(library, f"trtsurgeonMask{name}")
        function.argtypes, function.restype = [POINTER(_Masks)], result
    return library
