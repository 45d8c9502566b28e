"""Masks as bits, each cut to the rectangle that holds its pixels."""

from __future__ import annotations

from dataclasses import dataclass, replace

import numpy as np

from trtsurgeon.pipeline.arrays import Array

WORD = 32  # pixels. Pixel x of a line is bit x % 32 of word x // 32.


@dataclass(frozen=True, eq=False)
class PackedMasks:
    size: tuple[int, int]  # the height and the width of a whole mask
    windows: Array  # [N, 4] as left, top, right, bottom. Columns count words.
    starts: Array  # [N], where each window's words begin
    words: Array

    @classmethod
    def in_turn(cls, size: tuple[int, int], windows: Array, words: Array) -> PackedMasks:
        """From windows whose words follow each other. It copies those, and not what comes after."""
        areas = (windows[:, 2] - windows[:, 0]) * (windows[:, 3] - windows[:, 1])
        return cls(size, windows.copy(), areas.cumsum() - areas, words[: areas.sum()].copy())

    @classmethod
    def of(cls, masks: Array) -> PackedMasks:
        """From booleans, [N, h, w]."""
        count, height, width = masks.shape
        octets = np.zeros((count, height, -(-width // WORD) * 4), np.uint8)
        octets[..., : -(-width // 8)] = np.packbits(masks, -1, "little")
        windows, parts = np.zeros((count, 4), np.int32), [np.zeros(0, np.uint32)]
        for window, words in zip(windows, octets.view(np.uint32), strict=True):
            rows, columns = np.flatnonzero(words.any(1)), np.flatnonzero(words.any(0))
            if len(rows):
                left, top, right, bottom = columns[0], rows[0], columns[-1] + 1, rows[-1] + 1
                window[:] = left, top, right, bottom
                parts.append(words[top:bottom, left:right].ravel())
        return cls.in_turn((height, width), windows, np.concatenate(parts))

    def __len__(self) -> int:
        return len(self.windows)

    def __getitem__(self, rows: Array | slice) -> PackedMasks:
        return replace(self, windows=self.windows[rows], starts=self.starts[rows])

    def have_pixels(self) -> Array:
        return np.asarray(self.windows[:, 2] > 0)

    def patch(self, row: int) -> tuple[tuple[slice, slice], Array]:
        """The rows and columns of a mask outside which it is empty, and its booleans there."""
        left, top, right, bottom = self.windows[row].tolist()
        high, wide = bottom - top, right - left
        words = self.words[self.starts[row] :][: high * wide].reshape(high, wide)
        columns = slice(left * WORD, min(right * WORD, self.size[1]))
        bits = np.unpackbits(words.view(np.uint8), -1, columns.stop - columns.start, "little")
        return (slice(top, bottom), columns), bits.view(np.bool_)

    def unpack(self) -> Array:
        """Booleans, [N, h, w]."""
        masks = np.zeros((len(self), *self.size), bool)
        for row, mask in enumerate(masks):
            window, pixels = self.patch(row)
            mask[window] = pixels
        return masks
