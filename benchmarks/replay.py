from __future__ import annotations

from collections.abc import Mapping
from pathlib import Path

import numpy as np

import trtsurgeon
from trtsurgeon.graph import Array


def check_replay(path: Path, feed: Mapping[str, Array]) -> None:
    """A CUDA graph captured on one input must give, on another, the bits of a direct launch."""
    mirrored = {name: np.flip(array, -2 if array.ndim > 1 else 0) for name, array in feed.items()}
    direct = trtsurgeon.Engine(path)(mirrored)
    engine = trtsurgeon.Engine(path)
    first, _, replayed = engine(feed), engine(feed), engine(mirrored)
    if not engine.replays_graph:
        raise AssertionError(f"{path} does not replay from a CUDA graph")
    if all(np.array_equal(first[name], replayed[name]) for name in first):
        raise AssertionError(f"{path} gives the same for another input")
    for name, array in direct.items():
        np.testing.assert_array_equal(replayed[name], array)
