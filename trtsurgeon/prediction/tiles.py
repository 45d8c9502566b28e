"""A large frame as overlapping tiles, so that its small objects keep their pixels."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from trtsurgeon.errors import BadInput
from trtsurgeon.pipeline import Detections
from trtsurgeon.pipeline.arrays import Array
from trtsurgeon.pipeline.cutouts import Bounds
from trtsurgeon.prediction.merging import merged
from trtsurgeon.runtime.engine import Engine
from trtsurgeon.runtime.frames import Order

_LEAST_SIDE, _MOST_OVERLAP = 32, 0.75


@dataclass(frozen=True)
class Tiling:
    size: tuple[int, int]  # height, width
    overlap: float  # at least, as a share of a side

    def __post_init__(self) -> None:
        if min(self.size) < _LEAST_SIDE:
            raise BadInput(f"--tile-size is in pixels, and at least {_LEAST_SIDE}.")
        if not 0 <= self.overlap <= _MOST_OVERLAP:
            raise BadInput(f"--tile-overlap is a share of a tile, from 0 to {_MOST_OVERLAP}.")

    def windows(self, height: int, width: int) -> list[Bounds]:
        """The whole frame, which shows what is larger than a tile, and then the tiles."""
        tiles = [
            (left, top, right, bottom)
            for top, bottom in self._spans(height, self.size[0])
            for left, right in self._spans(width, self.size[1])
        ]
        return list(dict.fromkeys([(0, 0, width, height), *tiles]))

    def detect(self, engine: Engine, frames: Sequence[Array], order: Order) -> list[Detections]:
        return [self._detect(engine, frame, order) for frame in frames]

    def _detect(self, engine: Engine, frame: Array, order: Order) -> Detections:
        windows = self.windows(*frame.shape[:2])
        tiles = [frame[top:bottom, left:right] for left, top, right, bottom in windows]
        found = engine.detect(tiles, order)
        return merged(found, windows) if len(windows) > 1 else found[0]

    def _spans(self, length: int, side: int) -> Iterator[tuple[int, int]]:
        """As few as will do, evenly spread."""
        spare = max(length - side, 0)
        steps = math.ceil(spare / int(side * (1 - self.overlap)))
        for step in range(steps + 1):
            start = spare * step // max(steps, 1)
            yield start, min(start + side, length)
