"""What plugins/frames does, in numpy, on memory of the host."""

import ctypes

import numpy as np

from tests.support.device import on_gpu
from trtsurgeon.pipeline.packed_masks import PackedMasks
from trtsurgeon.pipeline.resizing import resize
from trtsurgeon.pipeline.results import as_booleans
from trtsurgeon.runtime.frames import Nv12Frame

BT709 = 0.2126, 0.0722


def at(address, *shape, dtype=np.uint8):
    size = int(np.prod(shape)) * np.dtype(dtype).itemsize
    return np.frombuffer((ctypes.c_uint8 * size).from_address(address), dtype).reshape(shape)


def nv12_to_rgb(luma, chroma, kr, kb, full_range):
    """By inverting the matrix that defines Y, U and V."""
    y = np.array([kr, 1 - kr - kb, kb])
    to_yuv = np.array([y, ([0, 0, 1] - y) / (2 - 2 * kb), ([1, 0, 0] - y) / (2 - 2 * kr)])
    pairs = chroma.reshape(len(chroma), -1, 2).repeat(2, 0).repeat(2, 1)
    yuv = np.dstack([luma, pairs[: len(luma), : luma.shape[1]]]) - [
        0 if full_range else 16,
        128,
        128,
    ]
    yuv = yuv * (1 if full_range else 255 / np.array([219, 224, 224]))
    return np.rint(yuv @ np.linalg.inv(to_yuv).T).clip(0, 255).astype(np.uint8)


def nv12_frame(pixels, matrix=BT709, full_range=False, turns=0):
    """One that takes these channels for Y, U and V, with its upright RGB."""
    height, width, _ = pixels.shape
    pitch, luma = width + width % 2 + 14, pixels[..., 0]
    chroma = pixels[::2, ::2, 1:].reshape((height + 1) // 2, -1)
    planes = [on_gpu(np.pad(p, [(0, 0), (0, pitch - p.shape[1])])) for p in (luma, chroma)]
    addresses = (plane.address for plane in planes)
    frame = Nv12Frame(*addresses, pitch, height, width, *matrix, full_range, turns, planes)
    return frame, np.rot90(nv12_to_rgb(luma, chroma, *matrix, full_range), turns)


class Library:
    def __init__(self):
        self.uploaded, self.groups = 0, []

    def __call__(self, job):
        self.groups.append(job.frame_count)
        size = job.canvases
        canvases = at(size.data, size.batch, size.height, size.width, 3)
        for first in range(0, job.frame_count, size.batch):
            frames = job.frames[first : min(first + size.batch, job.frame_count)]
            for frame, canvas in zip(frames, canvases, strict=False):
                canvas[:] = size.fill
                window = canvas[frame.top :, frame.left :][
                    : frame.fitted_height, : frame.fitted_width
                ]
                window[:] = resize(self._pixels(frame), frame.fitted_height, frame.fitted_width)
            if job.enqueue():
                return b"launch failure"
            for image in range(len(frames)):
                _gather(job.results, image, first + image)
        return None

    def _pixels(self, frame):
        upload = frame.upload
        for start in (upload.start + run * upload.pitch for run in range(upload.count)):
            ctypes.memmove(frame.pixels + start, upload.source + start, upload.size)
            self.uploaded += upload.size
        lines = at(frame.pixels, frame.height, frame.pitch)
        if frame.chroma:
            chroma = at(frame.chroma, (frame.height + 1) // 2, frame.pitch)
            matrix = frame.red_weight, frame.blue_weight
            pixels = nv12_to_rgb(lines[:, : frame.width], chroma, *matrix, frame.full_range)
        else:
            pixels = lines[:, : 3 * frame.width].reshape(frame.height, -1, 3)
        return np.rot90(pixels, frame.turns)[..., :: -1 if frame.reverses_channels else 1]


def _gather(results, image, frame):
    def part(address, place, *shape, dtype=np.int32):
        return at(address, place + 1, *shape, dtype=dtype)[place]

    count = part(results.target_counts, frame, 1)[0] = part(results.counts, image, 1)[0]
    for table in results.tables[: results.table_count]:
        shape = results.rows, table.words
        part(table.target, frame, *shape)[:count] = part(table.source, image, *shape)[:count]
    if (masks := results.masks).source:
        words = -(-masks.width // 32)
        wide, dtype = (words, np.int32) if masks.are_packed else (masks.width, np.float16)
        given = part(masks.source, image, results.rows, masks.height, wide, dtype=dtype)[:count]
        packed = PackedMasks.of(as_booleans(given, masks.width))
        part(masks.windows, frame, results.rows, 4)[:count] = packed.windows
        target = part(masks.words, frame, results.rows * masks.height * words, dtype=np.uint32)
        target[: len(packed.words)] = packed.words
