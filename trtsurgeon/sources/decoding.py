"""One open video file or connection: from its packets to decoded frames."""

from __future__ import annotations

import time
from collections.abc import Callable, Generator, Iterator
from contextlib import closing, contextmanager
from fractions import Fraction
from functools import partial
from pathlib import Path
from typing import Any

import av
from av.codec import Capabilities
from av.codec.hwaccel import HWAccel
from av.container import InputContainer
from av.stream import Disposition

from trtsurgeon.progress import log
from trtsurgeon.runtime import cuda
from trtsurgeon.sources.draining import Decoded, ThreadedDecoder, attempt
from trtsurgeon.sources.finding import WEBCAM
from trtsurgeon.sources.frames import USUAL_RATE
from trtsurgeon.sources.losses import Losses

_TIMEOUTS = 10, 5  # seconds to connect, and to wait for a packet
_SILENCE = "no answer in time"
AS_NV12 = ("yuv420p", "yuvj420p")
# Of a pixel's sides. Scaling to an even size often leaves them a little off, and more is nonsense.
_NEARLY_SQUARE, _MOST_OBLONG = 1.01, 8
_BARE = {"h264", "hevc", "mjpeg", "mpeg", "mpegts"}
_WITH_DURATION = {"mov", "matroska", "avi"}  # other formats' is a guess


class Unreadable(Exception):
    """Its text is FFmpeg's reason without the address, which may hold a password."""


class Video:
    def __init__(self, address: Path | str, threads: int, hardware: HWAccel | None = None) -> None:
        self._container = _opened(address, hardware)
        self._kind = self._container.format.name.partition(",")[0]
        stream = self._container.streams.best("video")
        # FFmpeg would take a text file as a video of its scrolling by.
        if not isinstance(stream, av.VideoStream) or self._kind == "tty" or _is_cover(stream):
            self.close()
            raise Unreadable("it holds no video")
        if stream.codec_context is None:
            self.close()
            raise Unreadable("FFmpeg has no decoder for its video")
        self.stream, self.codec = stream, stream.codec_context
        self._first_aspect = self.codec.sample_aspect_ratio
        self.codec.thread_type = "AUTO"
        self.codec.thread_count = 1 if self.codec.is_hwaccel else threads
        self._decode: Callable[[av.Packet[Any] | None], list[Decoded]] = partial(
            attempt, self.codec
        )
        if (
            self.codec.thread_count > 1
            and self.codec.codec.capabilities & Capabilities.frame_threads
        ):
            self._decode = ThreadedDecoder(self.codec, partial(_one_thread, address))
        self.problem: str | None = None  # why the packets ended early
        self._losses = Losses(float(1 / self.rate / (stream.time_base or 1)))

    def close(self) -> None:
        self._container.close()

    @property
    def has_end(self) -> bool:
        """A bare stream states no duration, but as a file it has a size."""
        has_size = self._kind in _BARE and (self._container.size or 0) > 0
        return has_size or self._container.duration is not None

    @property
    def rate(self) -> Fraction:
        return self.stream.guessed_rate or self.stream.average_rate or USUAL_RATE

    @property
    def pixel_aspect(self) -> Fraction:
        """Width over height. The container's goes before the codec's, until that changes."""
        has_changed = self.codec.sample_aspect_ratio != self._first_aspect
        aspect = (self.codec if has_changed else self.stream).sample_aspect_ratio or Fraction(1)
        return aspect if _NEARLY_SQUARE < max(aspect, 1 / aspect) <= _MOST_OBLONG else Fraction(1)

    def frames(self) -> Generator[Decoded]:
        for packet in self.packets():
            yield from self.decode(packet)
        yield from self.decode(None)

    def packets(self) -> Iterator[av.Packet[Any]]:
        ends: dict[Any, int] = {}  # of each stream, in its own ticks
        try:
            for packet in self._container.demux():
                stream, start = packet.stream, packet.pts or packet.dts or 0
                ends[stream] = max(ends.get(stream, 0), start + (packet.duration or 0))
                if stream is self.stream and packet.size:
                    yield packet
        except av.FFmpegError as error:
            self.problem = _SILENCE if isinstance(error, av.error.ExitError) else error.strerror
        else:
            self.problem = self._shortfall(ends)

    def decode(self, packet: av.Packet[Any] | None) -> list[Decoded]:
        """None asks for the frames that the decoder still holds.

        PyAV's frames lack `pixel_aspect`. It changes only at keyframes, whose `opaque` holds it.
        """
        losses, decoded = self._losses, list[Decoded]()
        if (
            packet is not None
            and packet.pts is not None
            and not packet.is_discard
            and self._kind != "avi"
        ):
            losses.expect(packet.pts)  # in an AVI, FFmpeg only guesses it
        for frame in [None] if packet is not None and packet.is_corrupt else self._decode(packet):
            if frame is None:
                decoded += [None] * losses.at_error()
            elif frame.pts is None or not losses.is_late(frame.pts):
                decoded += [] if frame.pts is None else [None] * losses.before(frame.pts)
                if frame.key_frame:
                    frame.opaque = self.pixel_aspect
                decoded.append(None if frame.is_corrupt else frame)
        return decoded + [None] * (losses.at_end() if packet is None else 0)

    def _shortfall(self, ends: dict[Any, int]) -> str | None:
        """A file that is cut between two packets ends with no error."""
        if self._kind not in _WITH_DURATION:
            return None
        if self.stream.duration:
            tick = float(self.stream.time_base or 0)
            stated = self.stream.duration * tick
            reached = (ends[self.stream] - (self.stream.start_time or 0)) * tick
        else:
            stated = (self._container.duration or 0) / av.time_base
            reached = float(max(end * (stream.time_base or 0) for stream, end in ends.items()))
        slack = max(3 / float(self.rate), 0.2)
        return f"it ends at {reached:.1f} s of {stated:.1f}" if reached < stated - slack else None


def open_video(address: Path | str, threads: int, gpu: int | None) -> Video:
    """With NVDEC where it gives NV12 of square pixels, and the CPU for all else."""
    video = Video(address, threads)
    # Once NVDEC has been asked for, the stream no longer shows its own format.
    is_plain = video.codec.pix_fmt in AS_NV12 and video.pixel_aspect == 1
    if gpu is None or not is_plain or not video.codec.codec.hardware_configs:
        return video
    video.close()
    try:
        return open_on_gpu(address, threads, gpu)
    except Unreadable as error:
        log.debug("NVDEC cannot start (%s), so the CPU decodes.", error)
        return Video(address, threads)


def open_on_gpu(address: Path | str, threads: int, gpu: int) -> Video:
    """FFmpeg itself turns to the CPU for a codec or a size that the GPU lacks."""
    # It must join the engine's context. By default it would try to set that up anew.
    options: dict[str, object] = {"primary_ctx": "0", "current_ctx": "1"}
    with cuda.Context.of_device(gpu):
        return Video(address, threads, HWAccel("cuda", gpu, True, options, is_hw_owned=True))


def _is_cover(stream: av.VideoStream) -> bool:
    """As music has one."""
    return bool(stream.disposition & Disposition.attached_pic)


@contextmanager
def _one_thread(address: Path | str) -> Iterator[av.VideoCodecContext]:
    with closing(Video(address, 1)) as video:
        yield video.codec


def _opened(address: Path | str, hardware: HWAccel | None) -> InputContainer:
    kind = timeouts = None
    if isinstance(address, Path):
        address = f"file:{address}"  # or a colon in its name would name a protocol
    elif WEBCAM.fullmatch(address):
        kind = "v4l2"
    else:
        timeouts = _TIMEOUTS
    deadline = time.monotonic() + _TIMEOUTS[0]
    try:
        return av.open(
            address,
            "r",
            format=kind,
            container_options={"rtsp_flags": "prefer_tcp"},  # UDP loses packets under any load
            metadata_errors="replace",
            timeout=timeouts,
            hwaccel=hardware,
        )
    except av.FFmpegError as error:
        reason = _SILENCE if timeouts and time.monotonic() > deadline else error.strerror
    raise Unreadable(reason)  # here, it does not keep FFmpeg's error as its context
