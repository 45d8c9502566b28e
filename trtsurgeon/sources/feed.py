"""Reading several sources at once, and handing out the frames that are ready as batches."""

from __future__ import annotations

import math
import threading
import time
from collections import deque
from collections.abc import Iterator, Sequence
from contextlib import closing
from dataclasses import dataclass, field

from trtsurgeon.errors import MachineLacks
from trtsurgeon.sources.frames import Frame, Source
from trtsurgeon.sources.prefetch import CORES
from trtsurgeon.sources.reading import Chunks, Reading, read_arrays, read_photos

_FILES_AT_ONCE = min(max(CORES, 4), 16)
_QUEUE_BYTES, _LONGEST_QUEUE = 64 << 20, 32
_CAMERA_QUEUE = 8  # room for a network's bursts. More would only make results late
_PATIENCE = 2  # seconds for readers to stop; one may be waiting for a camera or a generator


@dataclass(eq=False)
class _Lane:
    """A thread's readers, which it runs one after another, and their waiting frames."""

    readers: Iterator[Chunks]
    room: threading.Condition
    frames: deque[Frame] = field(default_factory=deque)
    is_over: bool = False


class Feed:
    """Each source keeps its order. A file waits for room, and a camera drops its oldest frames."""

    def __init__(self, sources: Sequence[Source], reading: Reading) -> None:
        lock = threading.Lock()
        self._ready, self._stopped = threading.Condition(lock), reading.stopped
        self._lanes = deque(
            _Lane(readers, threading.Condition(lock)) for readers in _readers(sources, reading)
        )
        self._error: BaseException | None = None
        self._threads = [
            threading.Thread(target=self._fill, args=[lane], daemon=True) for lane in self._lanes
        ]

    def batches(self, most: int) -> Chunks:
        """Waits for one frame, and never for more."""
        for thread in self._threads:
            thread.start()
        try:
            while batch := self._take(most):
                yield batch
        finally:
            self.stop()
            deadline = time.monotonic() + _PATIENCE
            for thread in self._threads:
                thread.join(max(deadline - time.monotonic(), 0))
        if self._error:
            raise self._error

    def stop(self) -> None:
        with self._ready:
            self._stopped.set()
            self._ready.notify()
            for lane in self._lanes:
                lane.frames.clear()
                lane.room.notify()

    def _take(self, most: int) -> list[Frame]:
        batch: list[Frame] = []
        with self._ready:
            while not (waiting := [lane for lane in self._lanes if lane.frames]):
                if self._stopped.is_set() or all(lane.is_over for lane in self._lanes):
                    return []
                self._ready.wait()
            for place, lane in enumerate(waiting):
                share = -((len(batch) - most) // (len(waiting) - place))
                batch += (lane.frames.popleft() for _ in range(min(share, len(lane.frames))))
                lane.room.notify()
            while self._lanes[0] is not waiting[0]:
                self._lanes.rotate(-1)
            self._lanes.rotate(-1)  # so that each gets its turn to go first
        return batch

    def _fill(self, lane: _Lane) -> None:
        try:
            for reader in lane.readers:
                with closing(reader):
                    if not all(self._put(lane, chunk) for chunk in reader):
                        break
        except BaseException as error:
            self._error = error
            self._stopped.set()  # the frames that wait are still handed out
        with self._ready:
            lane.is_over = True
            self._ready.notify()

    def _put(self, lane: _Lane, chunk: list[Frame]) -> bool:
        """Whether to go on."""
        source, size = chunk[0].source, math.prod(chunk[0].pixels.shape)
        length = min(max(_QUEUE_BYTES // size, 1), _LONGEST_QUEUE)
        with self._ready:
            if source.kind == "camera" and len(lane.frames) >= _CAMERA_QUEUE:
                lane.frames.popleft()
                source.dropped += 1
            while source.kind != "camera" and len(lane.frames) >= length:
                lane.room.wait()
            if self._stopped.is_set():
                return False
            lane.frames += chunk
            self._ready.notify()
        return True


def _readers(sources: Sequence[Source], reading: Reading) -> list[Iterator[Chunks]]:
    """Those of each lane. The lanes of video files share one iterator."""
    photos, files, cameras, arrays = (
        [source for source in sources if source.kind == kind]
        for kind in ("photo", "video", "camera", "arrays")
    )
    own = [read_arrays(source, reading) for source in arrays]
    own += [read_photos(photos, reading)] if photos else []
    shared: list[Iterator[Chunks]] = []
    if files or cameras:
        try:
            from trtsurgeon.sources.video import read_camera, read_video
        except ModuleNotFoundError as error:
            raise MachineLacks(
                f"{(files + cameras)[0].name} is no photo, and reading video needs PyAV. "
                "Run `pip install 'av>=17'`."
            ) from error
        lanes = min(len(files), _FILES_AT_ONCE)
        own += [read_camera(source, reading) for source in cameras]
        shared = [iter([read_video(file, reading, lanes + len(cameras)) for file in files])] * lanes
    return [*(iter([reader]) for reader in own), *shared]
