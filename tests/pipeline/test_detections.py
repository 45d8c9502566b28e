"""What `Detections` offers: indexing, masks in other forms, drawing and exports."""

import json
import sys
from dataclasses import replace
from itertools import groupby
from types import SimpleNamespace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from pycocotools import mask as coco_mask

from trtsurgeon import BadInput, Detections, MachineLacks
from trtsurgeon.pipeline.cutouts import Cutout, packed
from trtsurgeon.pipeline.packed_masks import PackedMasks

pytestmark = pytest.mark.filterwarnings("ignore::DeprecationWarning:pycocotools")
SEEDS = st.integers(0, 2**16)


def detections(masks=None, window=(0, 0, 80, 20), frame_size=(100, 200), count=3):
    return Detections(
        np.float32([[20, 40, 80, 90], [100, 30, 190, 60], [0, 0, 9, 9]])[:count],
        np.float32([0.9, 0.6, 0.3])[:count],
        np.int32([2, 0, 2])[:count],
        ("bird", "cat", "bird")[:count],
        np.float32([[[50, 70, 1]], [[150, 45, 0.1]], [[4, 4, 1]]])[:count],
        None if masks is None else PackedMasks.of(masks),
        None if masks is None else window,
        frame_size,
    )


def speckled(seed, share, shape=(20, 80)):
    random, mask = np.random.default_rng(seed), np.zeros(shape, bool)
    rows, columns = (slice(max(random.integers(-9, n), 0), random.integers(n // 2, n + 9)) for n in shape)  # fmt: skip
    mask[rows, columns] = random.random(mask[rows, columns].shape) < share
    return mask


@pytest.mark.parametrize(
    ("index", "rows"),
    [(1, [1]), (-1, [2]), (slice(None, None, -2), [2, 0]), ([2, 2], [2, 2]), ([], []), (np.array([True, False, True]), [0, 2])],
)  # fmt: skip
def test_indexing_takes_every_field_along(index, rows):
    every = detections(np.stack([speckled(seed, 0.5) for seed in range(3)]))
    some = every[index]
    for name in ("boxes", "scores", "classes", "keypoints", "masks"):
        np.testing.assert_array_equal(getattr(some, name), getattr(every, name)[rows])
    assert some.names == tuple(every.names[row] for row in rows)
    assert json.loads(some.to_json())["masks"] == [every.run_lengths()[row] for row in rows]


def test_filtering_by_class():
    found = detections()
    assert [one.names for one in found.of_classes("bird")] == [("bird",)] * 2
    assert found.of_classes(0, "dog").names == ("cat",)
    with pytest.raises(TypeError, match="of_classes"):
        found[found.names == "cat"]


def bilinear(old, new):
    """The weights of torch's and OpenCV's resize, as [new, old]."""
    centres = np.clip((np.arange(new) + 0.5) * old / new - 0.5, 0, old - 1)
    return np.maximum(1 - abs(centres[:, None] - np.arange(old)), 0)


@given(SEEDS, st.integers(1, 170), st.integers(1, 170), st.permutations([0, 0.3, 1]), st.sampled_from([(5, 2, 75, 19), (0, 0, 80, 20), (33, 11, 34, 12)]))  # fmt: skip
def test_masks_are_resized_as_their_whole_window_would_be(seed, height, width, shares, window):
    masks = np.stack([speckled(seed + n, share) for n, share in enumerate(shares)])
    found, (left, top, right, bottom) = detections(masks, window, (height, width)), window
    seen = masks[:, top:bottom, left:right]
    whole = bilinear(bottom - top, height) @ seen @ bilinear(right - left, width).T
    resized, is_clear = found.frame_masks(), abs(whole - 0.5) > 1e-9
    np.testing.assert_array_equal(resized[is_clear], whole[is_clear] > 0.5)
    expected = coco_mask.encode(np.asfortranarray(resized.transpose(1, 2, 0)))
    assert [rle["counts"].encode() for rle in found.run_lengths()] == [
        e["counts"] for e in expected
    ]
    assert found[:0].run_lengths() == found[:0].cutouts() == []


@given(st.lists(st.booleans(), min_size=9, max_size=9), st.integers(1, 2**24), st.integers(1, 9))
def test_long_runs_are_written_as_pycocotools_writes_them(pixels, height, repeats):
    size = [height, 9 * repeats]
    runs = [(value, len(list(run))) for value, run in groupby(pixels)]
    counts = [0] * runs[0][0] + [length * repeats * height for _, length in runs]
    expected = coco_mask.frPyObjects({"size": size, "counts": counts}, *size)["counts"]
    found = detections(np.array([[pixels]]), (0, 0, 9, 1), size, count=1)
    assert found.run_lengths() == [{"size": size, "counts": expected.decode()}]


@given(SEEDS, st.integers(0, 70), st.integers(0, 9))
def test_cutouts_are_packed_in_their_places(seed, left, top):
    cutouts = [Cutout(left, top, speckled(seed, share, (9, 30))) for share in (0.3, 0, 1)]
    expected = [np.pad(each.pixels, [(top, 9 - top), (left, 70 - left)]) for each in cutouts]
    np.testing.assert_array_equal(packed(cutouts, (18, 100)).unpack(), expected)


def test_polygons_run_round_each_part_and_pass_over_holes():
    mask = np.zeros((20, 80), bool)
    mask[:2, 78:], mask[5:15, 40:60], mask[8:10, 45:50] = True, True, False
    ((large, small),) = detections(mask[None], frame_size=(20, 80), count=1).polygons()
    assert [len(large), *large.min(0), *large.max(0)] == [8, 40, 5, 60, 15]
    assert [*small.min(0), *small.max(0)] == [78, 0, 80, 2]
    ((large, _),) = detections(mask[None], (8, 0, 80, 18), (54, 144), count=1).polygons()
    assert [*large.min(0), *large.max(0)] == [64, 15, 104, 45]
    assert detections(mask[None] & False, count=1).polygons() == [[]]


def encloses(ring, shape):
    """Each pixel's centre, by the number of the ring's crossings to its left."""
    y, x = np.indices(shape)[..., None] + 0.5
    (x1, y1), (x2, y2) = ring.T, np.roll(ring, 1, 0).T
    is_left = ((x - x1) * (y2 - y1) - (y - y1) * (x2 - x1)) * (y2 - y1) > 0
    return (((y1 > y) != (y2 > y)) & is_left).sum(-1) % 2 == 1


def spread(seeds, room, diagonally):
    """All of `room` that can be reached from `seeds`."""
    steps = [(y, x) for y in (-1, 0, 1) for x in (-1, 0, 1) if diagonally or not x * y]
    while ((wider := np.any([np.roll(seeds, s, (0, 1)) for s in steps], 0) & room) != seeds).any():
        seeds = wider
    return seeds


@given(SEEDS, st.sampled_from([0.2, 0.6, 0.9]))
def test_each_polygon_encloses_one_part_and_its_holes(seed, share):
    mask = speckled(seed, share, (12, 44))
    (rings,) = detections(mask[None], (25, 1, 41, 11), (10, 16), count=1).polygons()
    left = np.pad(mask[1:11, 25:41], 1)
    first, expected = np.eye(1, left.size, dtype=bool).reshape(left.shape), []
    while left.any():
        part = spread(np.roll(first, left.argmax()), left, diagonally=False)
        expected.append((~spread(first, ~part, diagonally=True))[1:-1, 1:-1].tolist())
        left &= ~part
    assert sorted(encloses(ring, (10, 16)).tolist() for ring in rings) == sorted(expected)


def test_drawing_marks_boxes_masks_and_visible_keypoints_on_a_copy():
    masks = np.zeros((3, 20, 80), bool)
    masks[1, 7:11, 44:52] = True
    frame = np.zeros((100, 200, 3), np.uint8)
    drawn = detections(masks).draw(frame)
    is_marked = drawn.any(2)
    assert not frame.any()
    assert all(is_marked[y, x] for x, y in [(20, 70), (150, 60), (50, 70), (120, 45), (30, 35)])
    assert not any(is_marked[y, x] for x, y in [(35, 70), (150, 45), (150, 80)])
    assert tuple(drawn[70, 20]) != tuple(drawn[60, 150])
    with pytest.raises(BadInput, match="Draw on that frame"):
        detections().draw(frame[:50])


@pytest.mark.parametrize(("name", "shown"), [("été", "ete"), ("человек", "2"), ("人", "2")])
def test_a_name_that_the_font_lacks_is_drawn_legibly(name, shown):
    frame = np.zeros((100, 200, 3), np.uint8)
    drawn = [replace(detections(count=1), names=(each,)).draw(frame) for each in (name, shown)]
    np.testing.assert_array_equal(*drawn)


def test_json_has_short_numbers_in_plain_lists():
    assert detections()[1].to_dict() == {
        "boxes": [[100, 30, 190, 60]],
        "scores": [0.6],
        "classes": [0],
        "names": ["cat"],
        "keypoints": [[[150, 45, 0.1]]],
    }


def test_supervision_gets_the_corners_of_a_rotated_box_and_the_box_around_them(monkeypatch):
    found = Detections(np.float32([[50, 40, 20, 10, np.pi / 2]]), np.ones(1), np.int32([4]), ("a",))
    monkeypatch.setitem(sys.modules, "supervision", SimpleNamespace(Detections=SimpleNamespace))
    theirs = found.to_supervision()
    np.testing.assert_allclose(theirs.xyxy, [[45, 30, 55, 50]])
    np.testing.assert_allclose(theirs.data["xyxyxyxy"], [[[55, 30], [55, 50], [45, 50], [45, 30]]])
    assert (theirs.class_id, theirs.data["class_name"], theirs.mask) == ([4], ["a"], None)
    monkeypatch.setitem(sys.modules, "supervision", None)
    with pytest.raises(MachineLacks, match="pip install supervision"):
        found.to_supervision()
