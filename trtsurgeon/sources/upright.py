"""From a decoder's frames to what `Engine.detect` takes: as a player shows them."""

from __future__ import annotations

from fractions import Fraction
from functools import partial

import av
import numpy as np
from av.sidedata.sidedata import Type as SideData
from av.video.reformatter import ColorRange, VideoReformatter

from trtsurgeon.pipeline.arrays import Array
from trtsurgeon.runtime.frame_library import Planes, to_rgb
from trtsurgeon.runtime.frames import Nv12Frame
from trtsurgeon.sources.decoding import AS_NV12

_BT601 = 0.299, 0.114  # which FFmpeg also takes for a stream that does not say
# The weights of red and blue in luma, by the matrix's number in H.273.
_WEIGHTS = {1: (0.2126, 0.0722), 4: (0.3, 0.11), 7: (0.212, 0.087), 9: (0.2627, 0.0593)}


class Upright:
    """For the frames of one stream. One on the GPU stays there, unless mirrored or stretched."""

    def __init__(self, first: av.VideoFrame) -> None:
        self._reformatter = VideoReformatter()
        self._turns = round(first.rotation / 90) % 4  # counter-clockwise, after any mirroring
        self._is_mirrored = False
        if (matrix := first.side_data.get(SideData.DISPLAYMATRIX)) is not None:
            a, b, _, c, d = np.frombuffer(matrix, np.int32)[:5].tolist()
            self._is_mirrored = a * d < b * c

    def __call__(self, frame: av.VideoFrame, aspect: Fraction | int = 1) -> Array | Nv12Frame:
        """Pixels of another `aspect` become square by stretching one side, so no detail is lost."""
        weights = _WEIGHTS.get(frame.colorspace, _BT601)
        is_full = frame.color_range == ColorRange.JPEG
        if frame.format.name == "cuda" and not self._is_mirrored and aspect == 1:
            luma, chroma = frame.planes
            place = luma.buffer_ptr, chroma.buffer_ptr, luma.line_size, frame.height, frame.width
            return Nv12Frame(*place, *weights, is_full, self._turns, frame)
        if frame.format.name == "cuda":
            frame = self._reformatter.reformat(frame, format="yuv420p")
        reformat = partial(self._reformatter.reformat, src_color_range=frame.color_range, threads=1)
        width, height = frame.width, frame.height
        if aspect != 1:
            width, height = max(round(width * aspect), width), max(round(height / aspect), height)
        if frame.format.name in AS_NV12:
            if aspect != 1:
                frame = reformat(frame, width, height, dst_color_range=frame.color_range)
            y, u, v = frame.planes
            planes = y.buffer_ptr, u.buffer_ptr, v.buffer_ptr, y.line_size, u.line_size
            pixels = to_rgb(Planes(*planes, height, width, *weights, is_full))
        else:
            pixels = reformat(frame, width, height, "rgb24").to_ndarray()
        pixels = pixels[::-1] if self._is_mirrored else pixels
        return np.ascontiguousarray(np.rot90(pixels, self._turns))
