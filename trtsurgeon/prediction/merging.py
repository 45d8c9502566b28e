"""One frame's detections from those of its tiles.

Two tiles show the same object where their boxes agree inside the area that both tiles cover. The
best box that no tile's edge cuts stands for it. An object that every tile cuts is put together.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import cache

import numpy as np

from trtsurgeon.pipeline import Detections
from trtsurgeon.pipeline.arrays import Array
from trtsurgeon.pipeline.boxes import enclosing
from trtsurgeon.pipeline.cutouts import Bounds, Cutout, packed
from trtsurgeon.pipeline.suppression import iou, prob_iou

_SAME_OBJECT = 0.5  # the IoU above which two boxes agree
_EDGE = 0.01  # a box that ends within this share of a tile from its edge is cut


def merged(found: Sequence[Detections], windows: Sequence[Bounds]) -> Detections:
    """The first window is the whole frame."""
    tile_of = np.repeat(np.arange(len(found)), list(map(len, found)))
    every = _side_by_side(found, np.array(windows, np.float32)[tile_of, :2])
    groups = sorted(_Pieces(every, tile_of, windows).groups(), key=lambda g: -every.scores[g[0]])
    kept = every[[group[0] for group in groups]]
    for box, group in zip(kept.boxes, groups, strict=True):
        if len(box) == 4:
            box[:] = *every.boxes[group, :2].min(0), *every.boxes[group, 2:].max(0)
    if found[0].packed_masks is None:
        return kept
    cutouts = [
        Cutout(cutout.left + left, cutout.top + top, cutout.pixels)
        for each, (left, top, _, _) in zip(found, windows, strict=True)
        for cutout in each.cutouts() or ()
    ]
    masks = packed([_union([cutouts[row] for row in group]) for group in groups], windows[0][:1:-1])
    return replace(kept, packed_masks=masks, mask_window=windows[0])


def _side_by_side(found: Sequence[Detections], offsets: Array) -> Detections:
    """All of them in the frame's pixels, but for their masks."""
    boxes, scores, classes = (
        np.concatenate([getattr(each, name) for each in found])
        for name in ("boxes", "scores", "classes")
    )
    boxes[:, :2] += offsets
    if boxes.shape[1] == 4:
        boxes[:, 2:] += offsets
    names = None if found[0].names is None else (*(n for e in found for n in e.names or ()),)
    keypoints = None
    if points := [each.keypoints for each in found if each.keypoints is not None]:
        keypoints = np.concatenate(points)
        keypoints[..., :2] += offsets[:, None]
    return Detections(boxes, scores, classes, names, keypoints, frame_size=found[0].frame_size)


class _Pieces:
    def __init__(self, found: Detections, tile_of: Array, windows: Sequence[Bounds]) -> None:
        self._found, self._tile_of, self._tiles = found, tile_of, np.array(windows, np.float32)
        self._boxes = enclosing(found.boxes)
        # What a tile shows uncut: all but a margin along those edges that lie inside the frame.
        margins = np.tile(self._tiles[:, 2:] - self._tiles[:, :2], 2) * [1, 1, -1, -1] * _EDGE
        outside = np.array([-1, -1, 1, 1]) * np.inf
        self._inner = np.where(self._tiles == self._tiles[0], outside, self._tiles + margins)
        self._is_cut = ~_holds(self._inner[tile_of], self._boxes)
        self._is_free = np.ones(len(found), bool)
        self._near = cache(self._touching)

    def groups(self) -> Iterator[list[int]]:
        """The rows that make up each object, of which the first gives its score."""
        for row in np.flatnonzero(self._is_cut):
            # Another tile shows all of this piece, and more of its object.
            self._is_free[row] = not _holds(self._inner[1:], self._boxes[row]).any()
        for first in np.lexsort((-self._found.scores, self._is_cut)).tolist():
            if self._is_free[first]:
                self._is_free[first] = False
                group, tiles = [first], {self._tile_of[first]}
                for row in group:
                    same = self._claim(row, tiles)
                    group += same if self._is_cut[first] else []
                yield group

    def _claim(self, row: int, tiles: set[int]) -> list[int]:
        """The best match in each tile that is not among `tiles` yet."""
        rows = self._near(self._tile_of[row])
        rows = rows[self._is_free[rows] & (self._found.classes[rows] == self._found.classes[row])]
        overlaps, claimed = self._overlaps(row, rows), []
        for place in np.argsort(-overlaps)[: np.count_nonzero(overlaps > _SAME_OBJECT)]:
            if (tile := self._tile_of[rows[place]]) not in tiles:
                tiles.add(tile)
                claimed.append(int(rows[place]))
        self._is_free[claimed] = False
        return claimed

    def _overlaps(self, row: int, rows: Array) -> Array:
        own, others = self._tiles[self._tile_of[row]], self._tiles[self._tile_of[rows]]
        low = np.tile(np.maximum(own[:2], others[:, :2]), 2)
        high = np.tile(np.minimum(own[2:], others[:, 2:]), 2)
        overlaps = iou(self._boxes[row].clip(low, high), self._boxes[rows].clip(low, high))
        if self._found.boxes.shape[1] == 5:  # ships side by side share their upright boxes
            rotated = prob_iou(self._found.boxes[row], self._found.boxes[rows])
            overlaps = np.where(self._is_cut[row] | self._is_cut[rows], overlaps, rotated)
        return np.nan_to_num(overlaps)

    def _touching(self, tile: int) -> Array:
        low, high = self._tiles[tile].reshape(2, 2)
        return np.flatnonzero(((self._boxes[:, :2] < high) & (self._boxes[:, 2:] > low)).all(1))


def _holds(outer: Array, boxes: Array) -> Array:
    inside = (outer[..., :2] <= boxes[..., :2]) & (boxes[..., 2:] <= outer[..., 2:])
    return np.asarray(inside.all(-1))


def _union(cutouts: Sequence[Cutout]) -> Cutout:
    lefts, tops, rights, bottoms = zip(*(cutout.bounds for cutout in cutouts), strict=True)
    bounds = min(lefts), min(tops), max(rights), max(bottoms)
    return Cutout(*bounds[:2], np.any([cutout.within(bounds) for cutout in cutouts], 0))
