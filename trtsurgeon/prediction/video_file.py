"""An H.264 file that plays however its writing ends."""

from __future__ import annotations

from contextlib import closing
from fractions import Fraction
from io import BytesIO
from pathlib import Path

import av
import numpy as np
from av.video.reformatter import ColorRange, Colorspace, VideoReformatter

from trtsurgeon.pipeline.arrays import Array
from trtsurgeon.prediction.whole_file import WholeFile
from trtsurgeon.sources.frames import Frame

_TICK = Fraction(1, 90000)
_BT709 = 1  # FFmpeg's number for the matrix, the primaries and the transfer
# A plain MP4 has its index at the end. This kind has one before each second of video.
_FRAGMENTS = {
    "movflags": "empty_moov+default_base_moof",
    "frag_duration": "1000000",
    "flush_packets": "1",
}


class _Pending(BytesIO):
    """What the muxer has written since it was last asked. It cannot go back over that."""

    def seekable(self) -> bool:
        return False

    def take(self) -> bytes:
        content = self.getvalue()
        self.seek(0)
        self.truncate()
        return content


class VideoFile:
    """It has the first frame's size, and keeps each frame's time."""

    def __init__(self, path: Path, first: Frame) -> None:
        self._file, self._pending = WholeFile(path), _Pending()
        self._container = av.open(self._pending, "w", "mp4", container_options=_FRAGMENTS)
        self._stream = self._container.add_stream(
            "libx264", first.source.rate, {"preset": "veryfast", "bf": "0"}
        )
        codec = self._stream.codec_context
        codec.height, codec.width = (side + side % 2 for side in first.pixels.shape[:2])
        codec.pix_fmt, codec.time_base, codec.thread_type = "yuv420p", _TICK, "AUTO"
        codec.colorspace = codec.color_primaries = codec.color_trc = _BT709
        codec.color_range = ColorRange.MPEG
        codec.sample_aspect_ratio = Fraction(1)
        self._reformatter, self._start, self._ticks = VideoReformatter(), first.time or 0, -1
        self.last_frame = first.number

    def add(self, frame: Frame, pixels: Array) -> None:
        height, width, _ = pixels.shape
        if height % 2 or width % 2:  # 4:2:0 has a colour for each 2x2 pixels
            pixels = np.pad(pixels, [(0, height % 2), (0, width % 2), (0, 0)], "edge")
        picture = self._reformatter.reformat(
            av.VideoFrame.from_numpy_buffer(pixels, "rgb24"),
            self._stream.width,
            self._stream.height,
            "yuv420p",
            dst_colorspace=Colorspace.ITU709,
            dst_color_range=ColorRange.MPEG,
        )
        ticks = round(((frame.time or 0) - self._start) / _TICK)
        if ticks <= self._ticks:  # the source's clock has gone back, as where two files were joined
            ticks = self._ticks + round(1 / frame.source.rate / _TICK)
            self._start = (frame.time or 0) - float(ticks * _TICK)
        picture.pts, picture.time_base = ticks, _TICK
        self._ticks, self.last_frame = ticks, frame.number
        self._container.mux(self._stream.encode(picture))
        self._file.append(self._pending.take())

    def close(self) -> None:
        with closing(self._file):
            with self._container:
                self._container.mux(self._stream.encode(None))
            self._file.append(self._pending.take())
