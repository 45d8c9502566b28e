"""Seeded frames for the whole-model benchmarks: coloured boxes on a noisy ground."""

from __future__ import annotations

import numpy as np

OBJECTS = 30
SIDE = 640
FULL_HD = 1080, 1920


def scenes(count: int, height: int = SIDE, width: int = SIDE) -> np.ndarray:
    """uint8 [count, height, width, 3]"""
    random = np.random.default_rng(0)
    frames = random.integers(90, 150, (count, height, width, 3), np.uint8)
    for frame in frames:
        for _ in range(OBJECTS):
            top, left = random.integers(0, (height, width))
            rows, columns = random.integers(10, 200, 2) * width // SIDE
            patch = frame[top : top + rows, left : left + columns]
            patch[...] = random.integers(0, 216, 3) + random.integers(0, 40, patch.shape)
    return frames


def as_images(frames: np.ndarray) -> np.ndarray:
    return np.ascontiguousarray(frames.transpose(0, 3, 1, 2) / np.float32(255))
