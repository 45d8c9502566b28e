"""Trying the readings of an undecoded head on what the network gave for a picture.

A trained head has many anchors that see one object, and they agree on its box. Where that shows,
it is used to check what the maps' shapes cannot tell: the cell's offset, and the anchors' sizes.
"""

from __future__ import annotations

from itertools import combinations
from typing import NamedTuple

import numpy as np

from trtsurgeon.graph import Array, Tensors
from trtsurgeon.heads.correcting import refusal
from trtsurgeon.heads.fitting import FOUND, SILENT
from trtsurgeon.heads.level_heads import LevelHeads
from trtsurgeon.heads.trial import Trial
from trtsurgeon.pipeline import Head
from trtsurgeon.pipeline.levels import Decoded, Levels

_BEST, _ENOUGH = 32, 8  # anchors, whose boxes were trained if any were
_LOUD = 0.1  # no trained head scores its usual anchor higher
_HALF, _SIGMOID_OF_ONE = 0.5, 0.7311
_LARGEST_BOX = 1.5  # as a multiple of the input
_SAME_OBJECT = 0.4  # cells between two centres; untrained neighbours' are a whole one apart
_OFF_CENTRE = 0.3  # cells; trained heads give up to 0.25, and a wrong offset 0.5
_OTHER_SIZE = np.log(1.25)


class _Doubts(NamedTuple):
    """The gravest first."""

    problem: str
    is_uneven: bool  # most cells find one class, while another is as silent as trained ones are
    is_loud: bool
    steps_exceed_sizes: bool


def tried_head(undecoded: LevelHeads, trial: Trial, size: tuple[int, int]) -> Head:
    """The first of those with the least against them."""
    heads, cure = undecoded.heads, undecoded.cure
    tried = [(_doubts(h.levels, trial.outputs, size), h) for h in heads if h.levels]
    doubts, head = min(tried, key=lambda pair: pair[0])
    assert head.levels is not None
    if doubts.problem:
        raise refusal(head, f"On a test picture {doubts.problem}.", cure)
    is_trained = any(other.is_uneven for other, _ in tried)
    if undecoded.is_one_map and is_trained and (doubts.is_uneven or doubts.is_loud):
        raise refusal(head, "On a test picture nearly every cell finds an object.", cure)
    rows = head.levels.decode(trial.outputs, 0, size)
    if trial.mirrored and not doubts.is_loud:
        if _are_off_centre(head.levels, rows, head.levels.decode(trial.mirrored, 0, size), size):
            raise refusal(head, "On a test picture its boxes lie half a cell off.", cure)
        if head.levels.coding.box == "squashed" and _anchors_disagree(head.levels, rows):
            problem = "On a test picture its anchors give one object different sizes."
            raise refusal(head, problem, "Give --anchors the sizes that it was trained with.")
    return head


def _doubts(levels: Levels, outputs: Tensors, size: tuple[int, int]) -> _Doubts:
    boxes, scores, keypoints = levels.decode(outputs, 0, size)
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
    elif keypoints is not None and _are_astray(keypoints[best], boxes[best], levels):
        problem = "its keypoints lie far from their boxes"
    stored = np.vstack(
        [np.hstack([levels.read(outputs, 0, at, p, 1) for p in at.box]) for at in levels.levels]
    )
    steps, sizes = np.median(np.abs(stored[best]).reshape(-1, 2, 2), (0, 2))
    is_centred = levels.coding.box in ("size", "log-size")
    usual = np.median(chances, 0)
    is_uneven = usual.min() < SILENT and usual.max() > FOUND
    return _Doubts(problem, is_uneven, np.median(chances) > _LOUD, is_centred and steps > 2 * sizes)


def _are_astray(keypoints: Array, boxes: Array, levels: Levels) -> bool:
    """Whether a box's usual keypoint is further from it than half its size and a coarse cell."""
    middles = np.median(keypoints[..., :2], 1)
    beyond = np.maximum(boxes[:, :2] - middles, middles - boxes[:, 2:]).max(1)
    room = (boxes[:, 2:] - boxes[:, :2]).max(1) / 2 + levels.levels[-1].stride
    return bool(np.median(beyond - room) > 0)


class _Found(NamedTuple):
    """The best anchors, for those checks."""

    rows: Array
    levels: Array
    strides: Array
    centres: Array
    same_object: Array  # [rows, rows]

    @classmethod
    def of(cls, levels: Levels, boxes: Array, scores: Array, most: int) -> _Found:
        rows = np.argsort(-scores)[: min((scores > FOUND).sum(), most)]
        ends = np.cumsum([level.rows * level.columns for level in levels.levels])
        own = np.searchsorted(ends, rows, "right")
        strides = np.array([level.stride for level in levels.levels])[own]
        centres = (boxes[rows, :2] + boxes[rows, 2:]) / 2
        apart = np.abs(centres[:, None] - centres).max(2)
        is_near = apart < _SAME_OBJECT * np.minimum.outer(strides, strides)
        return cls(rows, own, strides, centres, is_near)

    def are_trained(self) -> bool:
        """Whether most agree with another cell of their level."""
        peers = self.same_object & (self.levels[:, None] == self.levels)
        return len(self.rows) >= _ENOUGH and bool((peers.sum(1) > 1).mean() > 0.5)


def _are_off_centre(
    levels: Levels, rows: Decoded, mirrored: Decoded, size: tuple[int, int]
) -> bool:
    """A cell's box and that of its twin in the mirror image are off by twice any wrong offset."""
    twins, start, scores = [], 0, rows.scores.max(1)
    for level in levels.levels:
        cells = start + np.arange(level.rows * level.columns).reshape(level.rows, -1)
        twins.append(cells[:, ::-1].ravel())
        start += cells.size
        if level.columns * level.stride != size[1]:
            scores[cells] = 0
    others = np.hstack(twins)
    scores = np.minimum(scores, mirrored.scores.max(1)[others])
    found = _Found.of(levels, rows.boxes, scores, _BEST)
    if not found.are_trained():
        return False
    there = mirrored.boxes[others[found.rows], ::2].mean(1)
    errors = (found.centres[:, 0] + there - size[1]) / 2 / found.strides
    low, high = np.percentile(errors, [25, 75])
    return bool(low > _OFF_CENTRE or high < -_OFF_CENTRE)


def _anchors_disagree(levels: Levels, rows: Decoded) -> bool:
    """Whether one anchor makes objects larger than another does, time after time."""
    found = _Found.of(levels, rows.boxes, rows.scores.max(1), 8 * _BEST)
    if not found.are_trained():
        return False
    sizes = np.log(np.maximum(rows.boxes[found.rows, 2:] - rows.boxes[found.rows, :2], 1))
    for one, other in combinations(np.unique(found.levels), 2):
        pairs = found.same_object & (found.levels[:, None] == one) & (found.levels == other)
        if pairs.sum() >= _ENOUGH:
            low, high = np.percentile((sizes[:, None] - sizes)[pairs], [25, 75], axis=0)
            if ((low > _OTHER_SIZE) | (high < -_OTHER_SIZE)).any():
                return True
    return False
