"""The files of --save: photos and videos with their detections drawn."""

from __future__ import annotations

from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from io import BytesIO
from pathlib import Path
from typing import TYPE_CHECKING

import simplejpeg
from PIL import Image

from trtsurgeon.pipeline.arrays import Array
from trtsurgeon.prediction.places import drawn_file, write_small_file
from trtsurgeon.prediction.results import Prediction
from trtsurgeon.sources.frames import Frame, Source
from trtsurgeon.sources.prefetch import CORES

if TYPE_CHECKING:
    from trtsurgeon.prediction.video_file import VideoFile

_QUALITY = 90


class Drawings:
    def __init__(self, folder: Path) -> None:
        self._folder, self._pool = folder, ThreadPoolExecutor(CORES)
        self._videos: dict[Source, VideoFile] = {}

    def write(self, frames: Sequence[Frame], found: Sequence[Prediction]) -> None:
        clips: dict[Source, list[tuple[Frame, Array]]] = {}
        for frame, drawn in zip(frames, self._pool.map(self._draw, frames, found), strict=True):
            if frame.source.kind in ("video", "camera"):
                clips.setdefault(frame.source, []).append((frame, drawn))
        list(self._pool.map(self._encode, clips, clips.values()))
        for source, video in list(self._videos.items()):
            if video.last_frame == source.last_frame:  # or a folder of videos would fill the memory
                self._videos.pop(source).close()

    def close(self) -> None:
        self._pool.shutdown()
        with ExitStack() as stack:
            for video in self._videos.values():
                stack.callback(video.close)

    def _draw(self, frame: Frame, found: Prediction) -> Array:
        drawn = found.draw(frame.rgb)
        if frame.source.kind not in ("video", "camera"):
            path = drawn_file(self._folder, frame.source, frame.number)
            write_small_file(path, _photo(drawn, path.suffix.lower()))
        return drawn

    def _encode(self, source: Source, clip: Sequence[tuple[Frame, Array]]) -> None:
        from trtsurgeon.prediction.video_file import VideoFile  # PyAV comes with an extra

        if source not in self._videos:
            self._videos[source] = VideoFile(drawn_file(self._folder, source), clip[0][0])
        for frame, drawn in clip:
            self._videos[source].add(frame, drawn)


def _photo(pixels: Array, suffix: str) -> bytes:
    kind, content = Image.registered_extensions()[suffix], BytesIO()
    if kind == "JPEG":  # Pillow would hold the GIL
        return bytes(simplejpeg.encode_jpeg(pixels, _QUALITY, colorsubsampling="420"))
    Image.fromarray(pixels).save(content, kind, quality=_QUALITY, compress_level=1)
    return content.getvalue()
