"""mAP against pycocotools, on the same detections."""

import json
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import Image
from pycocotools import mask as coco_mask

from tests.support.tiles import pycocotools_map
from trtsurgeon import BadInput
from trtsurgeon.accuracy.data_files import read_dataset
from trtsurgeon.accuracy.dataset import Category, Dataset, Label, Sample
from trtsurgeon.accuracy.findings import Findings, write_results
from trtsurgeon.accuracy.metric import average_precision, labelled_kinds, limit_notes, rotated_box

HEIGHT, WIDTH, IDS = 48, 64, [1, 4, 90]
SEEDS = st.integers(0, 2**16)


def filled(box):
    mask, (x, y, w, h) = np.zeros((HEIGHT, WIDTH), bool), np.maximum(box, 0).astype(int)
    mask[y : y + h, x : x + w] = True
    return mask


def outline(random, box):
    """As a polygon, as plain run lengths, or as compressed ones."""
    (x, y, w, h), form = box, random.integers(3)
    if form == 0:
        return [[x, y, x + w, y, x + w, y + h], [x, y, x + w, y + h, x, y + h]]
    flat = np.hstack([False, filled(box).T.ravel()])
    counts = np.diff(np.flatnonzero(np.diff(flat)), prepend=0, append=flat.size - 1).tolist()
    return {"size": [HEIGHT, WIDTH], "counts": counts} if form == 1 else encoded(box)


def encoded(box):
    rle = coco_mask.encode(np.asfortranarray(filled(box), np.uint8))
    return rle | {"counts": rle["counts"].decode()}


def scene(seed, points):
    """COCO's labels with crowds and hidden keypoints, and detections near them, many with equal scores."""
    random, findings = np.random.default_rng(seed), {}
    labels = {"images": [], "annotations": [], "categories": [{"id": n, "name": str(n)} for n in IDS]}  # fmt: skip
    for image in random.permutation(6).tolist():
        Image.new("L", (WIDTH, HEIGHT)).save(f"{image}.png")
        labels["images"].append({"id": image, "file_name": f"{image}.png", "height": HEIGHT, "width": WIDTH})  # fmt: skip
        boxes = random.uniform([0, 0, 6, 6], [40, 24, 24, 24], (5, 4))
        places = boxes[:, None, :2] + random.random((5, points, 2)) * boxes[:, None, 2:]
        categories = random.integers(3, size=5)
        for index in range(random.integers(5) if image else 5):
            is_crowd = image and random.random() < 0.2
            shown = random.integers(3, size=points) * (not is_crowd) + (not image)
            labels["annotations"].append(
                {
                    "id": len(labels["annotations"]) + 1,
                    **{"image_id": image, "category_id": IDS[categories[index]]},
                    **{"bbox": boxes[index].tolist(), "area": boxes[index, 2:].prod() * 0.7},
                    **{"iscrowd": int(is_crowd), "segmentation": outline(random, boxes[index])},
                    "keypoints": np.column_stack([places[index], shown]).ravel().tolist(),
                    "num_keypoints": int(np.count_nonzero(shown)),
                }
            )
        near = random.integers(5, size=random.choice([0, 9, 330]) if image else 9)
        found = boxes[near] + random.normal(0, 1, (len(near), 4))
        findings[image] = Findings(
            categories[near],
            np.float32(random.integers(1, 30, len(near)) / 30),
            np.float32(np.hstack([found[:, :2], found[:, :2] + found[:, 2:]])),
            np.float32(places[near] + random.normal(0, 1, (len(near), points, 2))),
            [encoded(box) for box in found],
        )
    Path("labels.json").write_text(json.dumps(labels))
    return labels, [findings[image] for image in range(6)]


@settings(max_examples=4)
@given(SEEDS, st.sampled_from([3, 17]))
def test_it_equals_pycocotools_on_the_saved_results(seed, points):
    labels, findings = scene(seed, points)
    dataset = read_dataset(Path("labels.json"))
    with Path("results.json").open("wb") as file:
        write_results(file, dataset, findings)
    for kind, iou_type in {"box": "bbox", "mask": "segm", "keypoints": "keypoints"}.items():
        ours = average_precision(dataset, findings, kind)
        theirs = pycocotools_map(labels, "results.json", iou_type, [1 / 3] * 3 if points == 3 else None)  # fmt: skip
        assert (np.nanmean(ours.overall), np.nanmean(ours.at_half)) == pytest.approx(theirs, abs=1e-6)  # fmt: skip
        assert 0 < theirs[0] < 1


def corners(cx, cy, w, h, angle):
    along, across = np.array([[np.cos(angle), np.sin(angle)], [-np.sin(angle), np.cos(angle)]])
    return np.array([[cx, cy] + a * w / 2 * along + b * h / 2 * across for a, b in [(-1, -1), (1, -1), (1, 1), (-1, 1)]])  # fmt: skip


def one_image(boxes):
    labels = tuple(Label(0, np.ones(4), "", (corners(*box),)) for box in boxes)
    sample = Sample(0, Path(), Path(), labels, (1000, 1000))
    return Dataset(Path(), (Category(0, "a", ""),), (sample,), True)


@given(st.floats(-4, 4), st.floats(5, 90), st.floats(5, 90))
def test_four_corners_give_their_rotated_box(angle, w, h):
    (label,) = one_image([(50, 70, w, h, angle)]).samples[0].labels
    again = corners(*rotated_box(label))
    assert np.abs(again[:, None] - label.outline[0]).sum(2).min(0).max() < 1e-6


def test_rotated_boxes_are_matched_by_probiou():
    """A shift of d along a side w gives 1 - sqrt(1 - exp(-1.5 d² / w²)): 0.77 here."""
    boxes = np.array([(100, 100, 100, 20, 0), (400, 400, 100, 20, 0.7)])
    shifted, crossed = boxes.copy(), boxes.copy()
    shifted[0, 0] += 19
    crossed[:, 4] += np.pi / 2
    found = Findings(np.zeros(2, int), np.array([0.5, 0.9]), boxes)
    figures = [
        average_precision(one_image(boxes), [replace(found, boxes=given)], "rotated").overall[0]
        for given in (boxes, shifted, crossed)
    ]
    assert figures == pytest.approx([1, 0.6 + 0.4 * 51 / 101, 0])


def test_cocos_limit_is_told_of_and_spares_rotated_boxes():
    boxes = np.array([(8 * n, 8 * n, 6, 3, 0) for n in range(120)], float)
    dataset, found = one_image(boxes), Findings(np.zeros(120, int), np.ones(120), boxes)
    assert average_precision(dataset, [found], "rotated").overall == pytest.approx([1])
    (note,) = limit_notes(dataset, ["box", "rotated"])
    assert "box mAP counts 100" in note


def test_a_kind_needs_labels_and_all_of_them_fit():
    labels, _ = scene(0, points=3)
    kinds = ["box", "mask", "keypoints"]

    def labelled(kinds, points=3):
        Path("labels.json").write_text(json.dumps(labels))
        return labelled_kinds(read_dataset(Path("labels.json")), kinds, points)

    assert labelled(kinds) == kinds
    with pytest.raises(BadInput, match=r"annotations\[\d+\]: It has 3 keypoints, and the model gives 17"):  # fmt: skip
        labelled(kinds, 17)
    with pytest.raises(BadInput, match="four corners"):
        labelled(["rotated"])
    labels["annotations"][0] |= {"segmentation": [], "iscrowd": 0}
    with pytest.raises(BadInput, match=r"annotations\[0\]: It has only a box"):
        labelled(kinds)
    for annotation in labels["annotations"]:
        annotation |= {"segmentation": [[]], "keypoints": []}
    assert labelled(kinds) == ["box"]
