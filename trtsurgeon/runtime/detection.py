"""From frames to their results with an end-to-end engine, copying as little as it can."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from trtsurgeon.errors import BadInput
from trtsurgeon.pipeline import FRAMES, Detections, FramePipeline, Placement
from trtsurgeon.pipeline.arrays import Array
from trtsurgeon.pipeline.preparation import place
from trtsurgeon.pipeline.resizing import rows_read
from trtsurgeon.pipeline.results import COUNT
from trtsurgeon.progress import log
from trtsurgeon.runtime import cuda
from trtsurgeon.runtime.class_names import LOST, are_lost
from trtsurgeon.runtime.execution import Execution
from trtsurgeon.runtime.frames import Frame, batches, split_frames


class Detector:
    """Frames are copied to one place on the GPU, so that the CUDA graph holds for any source."""

    def __init__(self, execution: Execution) -> None:
        note = execution.info.note
        pipeline = FramePipeline.read(note.metadata) if note else None
        profile = execution.info.inputs[0].profile
        if pipeline is None or profile is None:
            raise BadInput(
                "This engine does not take frames. Call it with its inputs, or build it from a "
                "model that `trtsurgeon replace --end-to-end` wrote."
            )
        if note and are_lost(note.metadata):
            log.warning("%s", LOST)
        self._execution, self._stream = execution, execution.stream
        self._pipeline, self._profile = pipeline, profile
        self._frames = cuda.Buffer(0)
        self._staging: dict[str, cuda.HostBuffer] = {}

    def detect(self, given: Any) -> list[Detections]:
        frames = split_frames(given, self._profile)
        on_gpu = [frame for frame in frames if frame.pixels is None]
        if not all(cuda.is_on_this_gpu(frame.address) for frame in on_gpu):
            raise BadInput("The frames are not on the engine's GPU. Move them there.")
        for stream in {frame.stream or cuda.DEFAULT_STREAM for frame in on_gpu}:
            cuda.wait_for(stream)
        found: list[Detections] = []
        for batch in batches(frames, self._profile.max[0]):
            placement = place(batch[0].shape[0], batch[0].shape[1], self._pipeline.preparation)
            _sources = self._upload(batch, placement)
            self._execution.launch()
            found += self._download(len(batch), placement)
        return found

    def _upload(self, batch: Sequence[Frame], placement: Placement) -> list[Array]:
        """Returns the arrays that the copies may still be reading.

        The rows that the resize skips, and any further frames that the engine's least batch needs,
        are whatever the memory holds.
        """
        shape = max(len(batch), self._profile.min[0]), *batch[0].shape
        size, line = math.prod(shape[1:]), math.prod(shape[2:])
        if self._frames.size < math.prod(shape):
            self._frames = cuda.Buffer(math.prod(shape))
        self._execution.bind({FRAMES: cuda.DeviceArray(self._frames, shape, np.dtype(np.uint8))})
        period, rows = rows_read(shape[1], placement.size[1])
        start, sources = rows.start * line, []
        for index, frame in enumerate(batch):
            target = self._frames.address + index * size
            if frame.pixels is None:
                self._stream.copy(target, frame.address, size)
                continue
            sources.append(pixels := np.ascontiguousarray(frame.pixels))
            self._stream.upload_runs(
                target + start,
                pixels.ctypes.data + start,
                size=len(rows) * line,
                pitch=period * line,
                count=shape[1] // period,
            )
        return sources

    def _download(self, images: int, placement: Placement) -> list[Detections]:
        outputs = self._execution.outputs()
        (counts,) = self._fetch({COUNT: outputs.pop(COUNT)}, 0, images).values()
        return [
            Detections.of(self._fetch(outputs, image, count), self._pipeline, placement)
            for image, count in enumerate(counts.tolist())
        ]

    def _fetch(
        self, outputs: Mapping[str, cuda.DeviceArray], image: int, rows: int
    ) -> dict[str, Array]:
        """Views of the rows from the start of one image on, which the next call overwrites."""
        views = {}
        for name, output in outputs.items():
            row = math.prod(output.shape[2:]) * output.dtype.itemsize
            size, start = rows * row, image * output.shape[1] * row
            staging = self._host(name, size)
            self._stream.copy(staging.address, output.address + start, size)
            array = staging.bytes[:size].view(output.dtype)
            views[name] = array.reshape(rows, *output.shape[2:])
        self._stream.wait()
        return views

    def _host(self, name: str, size: int) -> cuda.HostBuffer:
        if name not in self._staging or self._staging[name].size < size:
            self._staging[name] = cuda.HostBuffer(1 << max(size - 1, 0).bit_length())
        return self._staging[name]
