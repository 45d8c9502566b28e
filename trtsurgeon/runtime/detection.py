"""From frames to their results with an end-to-end engine.

A kernel letterboxes each frame where it lies into a canvas of the network's size, which the engine
takes as its frame. So frames of any size and kind share a batch and one CUDA graph, and the network
sees the same bytes as if the engine had resized them.
"""

from __future__ import annotations

import math
from collections import deque
from collections.abc import Iterator, Sequence
from functools import lru_cache, partial
from itertools import groupby
from typing import Any

import numpy as np

from trtsurgeon.errors import BadInput, FrameOutOfRange
from trtsurgeon.pipeline import FRAMES, Detections, FramePipeline, Placement
from trtsurgeon.pipeline.preparation import place
from trtsurgeon.pipeline.resizing import rows_read
from trtsurgeon.pipeline.results import in_frame
from trtsurgeon.progress import log
from trtsurgeon.runtime import cuda
from trtsurgeon.runtime import frame_library as library
from trtsurgeon.runtime.class_names import LOST, are_lost
from trtsurgeon.runtime.execution import Execution
from trtsurgeon.runtime.frames import (
    DeviceFrame,
    Frame,
    Nv12Frame,
    Order,
    describe_range,
    needs_reversing,
    split_frames,
    takes_frame,
)
from trtsurgeon.runtime.host_results import HostResults, mask_words

# Frames go to the GPU in groups of at least one batch, and otherwise within these limits.
_MOST_FRAMES, _MOST_BYTES = 64, 128 << 20
# A new batch size needs a new graph, so the largest of so many calls is kept.
_RECENT_CALLS = 32


class Detector:
    def __init__(self, execution: Execution) -> None:
        pipeline = FramePipeline.read(execution.info.metadata)
        profile = execution.info.inputs[0].profile
        if pipeline is None or profile is None:
            raise BadInput(
                "This engine does not take frames. Call it with its inputs, or build it from a "
                "model that `trtsurgeon replace --end-to-end` wrote."
            )
        if are_lost(execution.info.metadata):
            log.warning("%s", LOST)
        self._execution, self._pipeline, self._profile = execution, pipeline, profile
        self._place = lru_cache(1024)(partial(place, preparation=pipeline.preparation))
        self._network = pipeline.preparation.height, pipeline.preparation.width
        # Otherwise the engine gets each frame at its own size: an NMS that counts the frame's
        # pixels needs that.
        self._letterboxes = takes_frame(profile, *self._network) and not pipeline.overlaps_in_frame
        self._recent = deque([profile.min[0]], _RECENT_CALLS)
        self._canvases, self._uploaded = cuda.Buffer(0), cuda.Buffer(0)
        self._uploads, self._event = cuda.Stream(independent=True), cuda.Event()
        self._results = HostResults(pipeline)

    def detect(self, given: Any, order: Order | None = None) -> list[Detections]:
        frames, reverses = split_frames(given), needs_reversing(order, self._pipeline.bgr_frames)
        runs = [(size, list(run)) for size, run in groupby(frames, self._canvas_size)]
        _wait_for_writers(frames)
        found: list[Detections] = []
        for size, run in runs:
            canvases = self._bind(len(run), size)
            for group in self._groups(run, canvases.batch):
                found += self._run(group, canvases, reverses)
        return found

    def _canvas_size(self, frame: Frame) -> tuple[int, int]:
        height, width, _ = frame.shape
        if self._letterboxes:
            return self._network
        if not takes_frame(self._profile, height, width):
            raise FrameOutOfRange(
                f"A frame is {height}x{width}, and the engine takes "
                f"{describe_range(self._profile)}. Resize it, or build with wider --min-shapes and "
                "--max-shapes."
            )
        return height, width

    def _bind(self, frames: int, size: tuple[int, int]) -> library.Canvases:
        """Canvases that no frame needs hold whatever the memory does."""
        self._recent.append(min(max(frames, self._profile.min[0]), self._profile.max[0]))
        shape = max(self._recent), *size, 3
        self._canvases = self._canvases.grown(math.prod(shape))
        if not self._execution.reads(self._canvases.address, shape):
            canvases = cuda.DeviceArray(self._canvases, shape, np.dtype(np.uint8))
            self._execution.bind({FRAMES: canvases})
            self._results.read_from(self._execution.outputs())
        fill = self._pipeline.preparation.fill
        return library.Canvases(self._canvases.address, *shape[:3], fill)

    def _groups(self, frames: Sequence[Frame], batch: int) -> Iterator[Sequence[Frame]]:
        largest = max(map(_host_bytes, frames)) + 4 * mask_words(self._pipeline)
        most = max(min(_MOST_BYTES // max(largest, 1), _MOST_FRAMES) // batch, 1) * batch
        return (frames[start : start + most] for start in range(0, len(frames), most))

    def _run(
        self, frames: Sequence[Frame], canvases: library.Canvases, reverses: bool
    ) -> list[Detections]:
        frames = [np.ascontiguousarray(f) if isinstance(f, np.ndarray) else f for f in frames]
        placements = [self._place(*frame.shape[:2]) for frame in frames]
        self._uploaded = self._uploaded.grown(sum(map(_host_bytes, frames)))
        described, offset = (library.Frame * len(frames))(), 0
        for index, (frame, placement) in enumerate(zip(frames, placements, strict=True)):
            described[index] = self._describe(frame, placement, reverses, offset)
            offset += _host_bytes(frame)
        job = library.Job(
            described,
            len(frames),
            canvases,
            self._results.with_room(len(frames)),
            self._execution.graph,
            stream=self._execution.stream.handle,
            uploads=self._uploads.handle,
            uploaded=self._event.handle,
        )
        library.run(job, self._execution.launch)
        return [self._detections(index, placement) for index, placement in enumerate(placements)]

    def _describe(
        self, frame: Frame, placement: Placement, reverses: bool, offset: int
    ) -> library.Frame:
        """A frame on the host goes to `offset` in the buffer, less the rows that no tap reads."""
        height, width, _ = frame.shape
        window = (
            (*placement.corner, *placement.size) if self._letterboxes else (0, 0, width, height)
        )
        if isinstance(frame, Nv12Frame):
            source = frame.luma, frame.chroma, frame.pitch, library.Upload()
            stored = frame.height, frame.width, frame.turns % 4, self._pipeline.bgr_frames
            return library.Frame(*source, *stored, *window, frame.kr, frame.kb, frame.full_range)
        if isinstance(frame, DeviceFrame):
            address, pitch, upload = frame.address, frame.pitch, library.Upload()
        else:
            address, pitch = self._uploaded.address + offset, 3 * width
            period, rows = rows_read(height, window[3])
            runs = rows.start * pitch, len(rows) * pitch, period * pitch, height // period
            upload = library.Upload(frame.ctypes.data, *runs)
        return library.Frame(address, None, pitch, upload, height, width, 0, reverses, *window)

    def _detections(self, index: int, placement: Placement) -> Detections:
        rows, masks = self._results.of_frame(index)
        if self._letterboxes:
            rows = in_frame(rows, placement, self._pipeline.selection.clip)
        return Detections.of(rows, masks, self._pipeline, placement)


def _wait_for_writers(frames: Sequence[Frame]) -> None:
    tensors = [frame for frame in frames if isinstance(frame, DeviceFrame)]
    if not all(cuda.is_on_this_gpu(frame.address) for frame in tensors):
        raise BadInput("The frames are not on the engine's GPU. Move them there.")
    if not all(isinstance(frame, np.ndarray) for frame in frames):
        for stream in {cuda.DEFAULT_STREAM, *(frame.stream for frame in tensors if frame.stream)}:
            cuda.wait_for(stream)


def _host_bytes(frame: Frame) -> int:
    return frame.nbytes if isinstance(frame, np.ndarray) else 0
