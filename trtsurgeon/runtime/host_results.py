"""The page-locked memory that the GPU writes the detections of several frames to."""

from __future__ import annotations

import math
from collections.abc import Mapping

import numpy as np

from trtsurgeon.pipeline import FramePipeline
from trtsurgeon.pipeline.arrays import Tensors
from trtsurgeon.pipeline.packed_masks import WORD, PackedMasks
from trtsurgeon.pipeline.results import COUNT, MASKS
from trtsurgeon.runtime import cuda
from trtsurgeon.runtime.frame_library import Masks, Results, Table


def mask_words(pipeline: FramePipeline) -> int:
    """The most that one frame's masks can take."""
    height, width = pipeline.preparation.height, pipeline.preparation.width
    return pipeline.has_masks * pipeline.selection.max_detections * height * math.ceil(width / WORD)


class HostResults:
    def __init__(self, pipeline: FramePipeline) -> None:
        self._pipeline, self._rows = pipeline, pipeline.selection.max_detections
        self._size = pipeline.preparation.height, pipeline.preparation.width
        self._counts, self._windows, self._words = (cuda.HostArrays() for _ in range(3))
        self._memory: dict[str, cuda.HostArrays] = {}
        self._scratch = cuda.Buffer(0)
        self._tables: Tensors = {}
        self.read_from({})

    def read_from(self, outputs: Mapping[str, cuda.DeviceArray]) -> None:
        self._outputs, self._room, self._results = outputs, 0, Results()

    def with_room(self, frames: int) -> Results:
        """What goes where, for up to so many frames."""
        if frames > self._room:
            self._results, self._room = self._prepare(self._outputs, frames), frames
        return self._results

    def _prepare(self, outputs: Mapping[str, cuda.DeviceArray], frames: int) -> Results:
        self._tables = {
            name: self._memory.setdefault(name, cuda.HostArrays()).take(
                (frames, *output.shape[1:]), output.dtype
            )
            for name, output in outputs.items()
            if name not in (COUNT, MASKS)
        }
        tables = tuple(
            Table(outputs[name].address, table.ctypes.data, math.prod(table.shape[2:]))
            for name, table in self._tables.items()
        )
        counts = self._counts.take((frames,), np.int32).ctypes.data
        masks = self._prepare_masks(outputs[MASKS], frames) if MASKS in outputs else Masks()
        return Results(outputs[COUNT].address, counts, tables, masks, len(tables), self._rows)

    def _prepare_masks(self, masks: cuda.DeviceArray, frames: int) -> Masks:
        windows = self._windows.take((frames, self._rows, 4), np.int32)
        words = self._words.take((frames, mask_words(self._pipeline)), np.uint32)
        self._scratch = self._scratch.grown(masks.shape[0] * windows[0].nbytes)
        addresses = masks.address, self._scratch.address, windows.ctypes.data, words.ctypes.data
        return Masks(*addresses, *self._size, self._pipeline.packed_masks)

    def of_frame(self, frame: int) -> tuple[Tensors, PackedMasks | None]:
        """Views of its rows, which the next run overwrites, and masks of their own."""
        count = int(self._counts.last[frame])
        rows = {name: table[frame, :count] for name, table in self._tables.items()}
        if not self._pipeline.has_masks:
            return rows, None
        windows, words = self._windows.last[frame, :count], self._words.last[frame]
        return rows, PackedMasks.in_turn(self._size, windows, words)
