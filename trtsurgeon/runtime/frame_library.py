"""The calls into the compiled library for frames. plugins/frames says what each field means."""

from __future__ import annotations

import ctypes
from collections.abc import Callable
from ctypes import POINTER, Structure, c_float, c_int, c_int64, c_void_p
from functools import cache
from typing import Any

import numpy as np

from trtsurgeon.errors import MachineLacks
from trtsurgeon.files import compiled_library
from trtsurgeon.pipeline.arrays import Array

Enqueue = ctypes.CFUNCTYPE(c_int)


def _fields(*groups: tuple[Any, str]) -> list[tuple[str, Any]]:
    return [(name, kind) for kind, names in groups for name in names.split()]


class Upload(Structure):
    _fields_ = _fields((c_void_p, "source"), (c_int64, "start size pitch count"))


class Frame(Structure):
    _fields_ = _fields(
        (c_void_p, "pixels chroma"),
        (c_int64, "pitch"),
        (Upload, "upload"),
        (c_int, "height width turns reverses_channels left top fitted_width fitted_height"),
        (c_float, "red_weight blue_weight"),
        (c_int, "full_range"),
    )


class Canvases(Structure):
    _fields_ = _fields((c_void_p, "data"), (c_int, "batch height width fill"))


class Table(Structure):
    _fields_ = _fields((c_void_p, "source target"), (c_int, "words"))


class Masks(Structure):
    _fields_ = _fields(
        (c_void_p, "source scratch windows words"), (c_int, "height width are_packed")
    )


class Results(Structure):
    _fields_ = _fields(
        (c_void_p, "counts target_counts"),
        (Table * 4, "tables"),
        (Masks, "masks"),
        (c_int, "table_count rows"),
    )


class Job(Structure):
    _fields_ = _fields(
        (POINTER(Frame), "frames"),
        (c_int, "frame_count"),
        (Canvases, "canvases"),
        (Results, "results"),
        (c_void_p, "graph"),
        (Enqueue, "enqueue"),
        (c_void_p, "stream uploads uploaded"),
    )


class Planes(Structure):
    _fields_ = _fields(
        (c_void_p, "y u v"),
        (c_int64, "luma_pitch chroma_pitch"),
        (c_int, "height width"),
        (c_float, "red_weight blue_weight"),
        (c_int, "full_range"),
    )


@cache
def _library() -> ctypes.CDLL:
    library = ctypes.CDLL(str(compiled_library("frames")))
    library.trtsurgeonDetect.argtypes = [POINTER(Job)]
    library.trtsurgeonDetect.restype = ctypes.c_char_p
    library.trtsurgeonToRgb.argtypes = [POINTER(Planes), c_void_p]
    return library


def to_rgb(planes: Planes) -> Array:
    """The pixels that `Engine.detect` would make of the same frame in NV12. It needs no GPU."""
    pixels = np.empty((planes.height, planes.width, 3), np.uint8)
    _library().trtsurgeonToRgb(planes, pixels.ctypes.data)
    return pixels


def run(job: Job, launch: Callable[[], None]) -> None:
    """`launch` runs the engine once, for a job that has no graph."""
    raised: list[BaseException] = []

    def enqueue() -> int:
        try:
            launch()
        except BaseException as error:  # none can pass through the library
            raised.append(error)
        return len(raised)

    if not job.graph:
        job.enqueue = Enqueue(enqueue)
    failure = _library().trtsurgeonDetect(job)
    if raised:
        raise raised[0]
    if failure:
        raise MachineLacks(
            f"CUDA failed on the frames: {failure.decode()}. Run `trtsurgeon doctor`, and check "
            "the GPU with nvidia-smi."
        )
