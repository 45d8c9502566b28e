"""The frames of video files and of cameras."""

from __future__ import annotations

import math
import time
from collections.abc import Generator, Iterable, Iterator
from contextlib import closing
from fractions import Fraction
from functools import partial
from itertools import dropwhile
from typing import cast

from trtsurgeon.progress import log
from trtsurgeon.runtime import cuda
from trtsurgeon.sources.decoding import Unreadable, Video, open_on_gpu, open_video
from trtsurgeon.sources.draining import Decoded
from trtsurgeon.sources.frames import Frame, Source
from trtsurgeon.sources.prefetch import CORES
from trtsurgeon.sources.reading import Chunks, Reading
from trtsurgeon.sources.sessions import can_be_cut, decode_in_turns
from trtsurgeon.sources.upright import Upright

_FIRST_PAUSE, _LONGEST_PAUSE = 0.25, 5  # seconds between attempts to reconnect
_MOST_LAG = 10  # seconds that a camera's clock may fall behind
_MOST_THREADS = 8  # of a software decoder
_MOST_SESSIONS = 4
# For the frames that sessions decode ahead. They gain most with room for a whole GOP each.
_SHARE_OF_MEMORY, _MOST_AHEAD = 1 / 16, 300


def read_video(source: Source, reading: Reading, at_once: int) -> Chunks:
    """`at_once` is how many videos share the machine."""
    threads = min(max(CORES // at_once, 1), _MOST_THREADS)
    try:
        video = open_video(source.address, threads, reading.gpu)
    except Unreadable as error:
        cure = "Save it again, or leave it out."
        message = f"{source.name} cannot be read as a photo or a video ({error}). {cure}"
        reading.faults.add_unreadable(source, message)
        return
    with closing(video), closing(_decoded(source, video, reading.gpu, at_once)) as decoded:
        yield from _whole(source, reading, video, decoded)


def _decoded(source: Source, video: Video, gpu: int | None, at_once: int) -> Generator[Decoded]:
    """A GPU has several decoders, and one session keeps only one of them busy."""
    if gpu is None or not video.codec.is_hwaccel or not can_be_cut(video):
        return video.frames()
    with cuda.Context.of_device(gpu):
        sessions = min(cuda.decoder_units() // at_once, _MOST_SESSIONS)
        room = cuda.free_memory() * _SHARE_OF_MEMORY / at_once
    if sessions < 2:
        return video.frames()
    frames_ahead = int(room / (1.5 * video.codec.width * video.codec.height) / sessions)
    another = partial(open_on_gpu, source.address, 1, gpu)
    return decode_in_turns(video, another, sessions, min(max(frames_ahead, 1), _MOST_AHEAD))


def read_camera(source: Source, reading: Reading) -> Chunks:
    """One that never answered has a wrong address, most likely, and is not tried again."""
    try:
        video: Video | None = _connect(source, reading)
    except Unreadable as error:
        cure = "Check its address and any password, and that it is switched on."
        reading.faults.add_unreadable(source, f"{source.name} cannot be opened ({error}). {cure}")
        return
    numbering, pauses = _Numbering(source, reading), _pauses(reading)
    while video:
        with closing(video):
            if video.has_end and source.address.lower().startswith("http"):
                source.kind = "video"  # a file on a web server, which can wait
                yield from _whole(source, reading, video, video.frames())
                return
            before = numbering.count
            # Nothing can be decoded before the first keyframe, which is no damage.
            yield from numbering.frames(video, dropwhile(lambda f: f is None, video.frames()))
        if source.is_refused:
            break
        reason = video.problem or "it ended the stream"
        if numbering.count > before:
            log.warning("Lost %s (%s). Trying again.", source.name, reason)
            pauses = _pauses(reading)
        video = _reconnected(source, reading, pauses, reason)
    numbering.finish()


def _whole(source: Source, reading: Reading, video: Video, decoded: Iterable[Decoded]) -> Chunks:
    source.length = video.stream.frames or None
    numbering = _Numbering(source, reading)
    yield from numbering.frames(video, decoded)
    numbering.finish()
    if problem := video.problem or (None if numbering.count else "it has no frames"):
        message = f"{source.name} is cut short ({problem}), and was read as far as it goes."
        reading.faults.add(source, message, is_final=True)


class _Numbering:
    """Counts a source's frames, over all of its connections."""

    def __init__(self, source: Source, reading: Reading) -> None:
        self._source, self._reading = source, reading
        self._last: int | None = None
        self.count = 0

    def frames(self, video: Video, decoded: Iterable[Decoded]) -> Chunks:
        source, upright, clock = self._source, None, _Clock(video, self._source.kind == "camera")
        aspect = video.pixel_aspect
        for frame in decoded:
            if source.is_refused:
                return
            number, self.count, seconds = self.count, self.count + 1, clock.advance(frame)
            if frame is None:
                message = f"{source.name} is damaged at frame {number}, which was skipped."
                self._reading.faults.add(source, message)
                continue
            aspect = cast(Fraction, frame.opaque or aspect)
            if number % self._reading.every == 0:
                if upright is None:
                    upright, source.rate = Upright(frame), video.rate
                self._last = number
                yield [Frame(source, number, seconds, upright(frame, aspect))]

    def finish(self) -> None:
        self._source.last_frame = self._last
        self._source.length = self.count


class _Clock:
    """The times of one connection's frames."""

    def __init__(self, video: Video, is_live: bool) -> None:
        self._tick, self._start = float(video.stream.time_base or 0), video.stream.start_time or 0
        self._period, self._is_live = float(1 / video.rate), is_live
        self._seconds, self._unix_time = -self._period, math.inf

    def advance(self, frame: Decoded) -> float:
        before = self._seconds
        if frame is None or frame.pts is None:  # as in a bare H.264 file
            self._seconds += self._period
        else:
            self._seconds = (frame.pts - self._start) * self._tick
        if not self._is_live:
            return round(self._seconds, 6)
        # A camera's own steps are smoother than the network's, but its clock can jump and drift.
        now, step = time.time(), self._seconds - before if self._seconds > before else self._period
        self._unix_time = min(max(self._unix_time + step, now - _MOST_LAG), now)
        return self._unix_time


def _connect(source: Source, reading: Reading) -> Video:
    return open_video(source.address, 1, reading.gpu)  # each further thread adds a frame's lag


def _pauses(reading: Reading) -> Iterator[float]:
    """They double up to a limit, and end `reconnect` seconds after the first was asked for."""
    pause, deadline = _FIRST_PAUSE, time.monotonic() + reading.reconnect
    while (left := deadline - time.monotonic()) > 0:
        yield min(pause, left)
        pause = min(2 * pause, _LONGEST_PAUSE)


def _reconnected(
    source: Source, reading: Reading, pauses: Iterator[float], reason: str
) -> Video | None:
    for pause in pauses:
        if reading.stopped.wait(pause):
            return None
        try:
            return _connect(source, reading)
        except Unreadable as error:
            reason = str(error)
    message = (
        f"Gave up on {source.name} after {reading.reconnect:g} s ({reason}). "
        "To wait longer, raise --reconnect."
    )
    reading.faults.add(source, message, is_final=True)
    return None
