"""Trying the readings of an undecoded head on what the network gave for a picture."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from trtsurgeon.graph import Tensors
from trtsurgeon.heads.correcting import refusal
from trtsurgeon.pipeline import Head

_BEST = 32  # anchors, whose boxes were trained if any were
_SILENT = 0.1  # no trained head scores its usual anchor higher
_HALF, _SIGMOID_OF_ONE = 0.5, 0.7311
_LARGEST_BOX = 1.5  # as a multiple of the input
_CURE = "Check --library, or export the model with its decoding."


class _Doubts(NamedTuple):
    """The gravest first."""

    problem: str
    is_loud: bool
    steps_exceed_sizes: bool


def tried_head(heads: Sequence[Head], outputs: Tensors, size: tuple[int, int]) -> Head:
    """The first of those with the least against them."""
    doubts, head = min(((_doubts(h, outputs, size), h) for h in heads), key=lambda pair: pair[0])
    if doubts.problem:
        raise refusal(head, f"On a test picture {doubts.problem}.", _CURE)
    return head


def _doubts(head: Head, outputs: Tensors, size: tuple[int, int]) -> _Doubts:
    levels = head.levels
    assert levels is not None
    boxes, scores, _ = levels.decode(outputs, 0, size)
    best = np.argsort(-scores.max(1))[:_BEST]
    side = np.median(boxes[best, 2:] - boxes[best, :2])
    is_bounded = levels.coding.bins > 1 or levels.coding.box == "squashed"
    finest = levels.levels[0]
    first, width = (finest.objectness, 1) if finest.objectness else (finest.scores, levels.classes)
    chances, problem = levels.read(outputs, 0, finest, first, width), ""
    if not ((scores >= 0) & (scores <= 1.001)).all():
        problem = "its scores do not lie from 0 to 1"
    elif first.needs_sigmoid and _HALF <= chances.min() < chances.max() <= _SIGMOID_OF_ONE:
        problem = "its logits lie from 0 to 1, as if they were scores already"
    elif not is_bounded and not 0 < side < _LARGEST_BOX * max(size):
        problem = f"its best boxes have sides of {side:.3g} pixels"
    stored = np.vstack(
        [np.hstack([levels.read(outputs, 0, at, p, 1) for p in at.box]) for at in levels.levels]
    )
    steps, sizes = np.median(np.abs(stored[best]).reshape(-1, 2, 2), (0, 2))
    is_centred = levels.coding.box in ("size", "log-size")
    return _Doubts(problem, np.median(chances) > _SILENT, is_centred and steps > 2 * sizes)
