"""Tiles cover a frame, and each object in them comes out once, and whole."""

from types import SimpleNamespace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.support.families import TASKS, frame
from tests.support.frames import assert_same
from tests.support.tiles import tile_model
from trtsurgeon import Detections, predict
from trtsurgeon.pipeline.packed_masks import PackedMasks
from trtsurgeon.prediction.merging import merged
from trtsurgeon.prediction.tiles import Tiling

SIDES = st.integers(1, 400)


def blobs(pixels, sees_whole_frames):
    """A faultless detector, of objects that each have a shade of their own, and one class."""
    shades = np.unique(pixels[pixels > 0]) if sees_whole_frames or len(pixels) <= 64 else []
    masks = pixels[..., 0] == np.reshape(shades, (-1, 1, 1))
    points = [np.argwhere(mask)[:, ::-1] for mask in masks]
    boxes = np.float32([[*each.min(0), *each.max(0) + 1] for each in points]).reshape(-1, 4)
    height, width, _ = pixels.shape
    scores, classes = np.float32(shades) / 255, np.zeros(len(masks), np.int32)
    return Detections(boxes, scores, classes, None, None, PackedMasks.of(masks), (0, 0, width, height), (height, width))  # fmt: skip


@given(SIDES, SIDES, st.integers(32, 200), st.sampled_from([0, 0.2, 0.75]))
def test_whatever_is_no_larger_than_the_overlap_lies_whole_in_a_tile(height, width, side, overlap):
    whole, *tiles = Tiling((side, side), overlap).windows(height, width)
    reach, covered = max(int(side * overlap), 1), np.zeros((height, width), bool)
    for left, top, right, bottom in tiles or [whole]:
        assert (bottom - top, right - left) == (min(side, height), min(side, width))
        covered[top : max(bottom - reach + 1, 0), left : max(right - reach + 1, 0)] = True
    assert covered[: max(height - reach + 1, 0), : max(width - reach + 1, 0)].all()


@given(st.integers(0, 2**16), st.booleans())
def test_each_object_comes_out_once_and_whole(seed, sees_whole_frames):
    random, pixels = np.random.default_rng(seed), np.zeros((150, 210, 3), np.uint8)
    for shade in range(10, 250, 10):
        (top, left), sides = random.integers(0, (145, 205)), random.integers(3, random.choice([12, 130]), 2)  # fmt: skip
        place = pixels[top : top + sides[0], left : left + sides[1]]
        place[:] = place if place.any() else shade
    engine = SimpleNamespace(detect=lambda tiles, _: [blobs(t, sees_whole_frames) for t in tiles])
    (found,), expected = Tiling((64, 64), 0.2).detect(engine, [pixels], "rgb"), blobs(pixels, True)
    assert_same(found, expected[::-1])


def test_rotated_neighbours_stay_apart_where_their_upright_boxes_agree():
    def seen(*centres):
        boxes = np.float32([[x, y, 30, 2, np.pi / 4] for x, y in centres]).reshape(-1, 5)
        return Detections(boxes, np.ones(len(boxes)), np.zeros(len(boxes), int))

    windows = [(0, 0, 150, 100), (0, 0, 100, 100), (50, 0, 150, 100)]
    assert len(merged([seen(), seen((75, 50)), seen((25, 50))], windows)) == 1
    assert len(merged([seen(), seen((75, 50)), seen((28, 47))], windows)) == 2


def test_small_objects_are_found_only_in_tiles():
    pixels = np.zeros((160, 160, 3), np.uint8)
    pixels[40:48, 72:80, 0] = pixels[144:152, 8:16, 2] = 255
    (whole,), (found,) = (predict(tile_model(), pixels, **o) for o in ({}, {"tile_overlap": 0.5}))
    assert len(whole) == 0
    assert dict(zip(found.names, found.boxes.tolist(), strict=True)) == {"red": [72, 40, 80, 48], "blue": [8, 144, 16, 152]}  # fmt: skip


@pytest.mark.parametrize("task", TASKS)
def test_every_field_moves_with_its_tile(task, engine_of):
    pixels, engine = frame(128, 192), engine_of(task)
    (found,), (last,) = predict(engine, pixels, tile_overlap=0), engine.detect(pixels[64:, 96:])
    one = next(one for one in last if one.scores in found.scores and (one.boxes[0, :2] > 9).all())
    moved = found[found.scores == one.scores][0]
    np.testing.assert_allclose(moved.boxes[:, :2], one.boxes[:, :2] + [96, 64])
    if task == "pose":
        np.testing.assert_allclose(moved.keypoints, one.keypoints + np.array([96, 64, 0]))
    if task == "segment":
        np.testing.assert_array_equal(moved.frame_masks()[:, 64:, 96:], one.frame_masks())
    assert_same(*predict(engine, frame(60, 90), tile=True), *engine.detect(frame(60, 90)))
