"""The files that `predict` writes, read back by other tools."""

import csv
import json
from pathlib import Path

import av
import numpy as np
import pytest
from PIL import Image
from pycocotools import mask as coco_mask

from tests.support.commands import folder_content
from tests.support.families import TASKS, frame
from tests.support.field import FIELD
from tests.support.videos import RATE, of_aspect, pictures, read_video, write_video
from trtsurgeon import BadInput, predict
from trtsurgeon.accuracy.yolo_labels import read_labels
from trtsurgeon.pipeline.boxes import corners, enclosing
from trtsurgeon.pipeline.head import Field, Head
from trtsurgeon.prediction.coco_ids import category_ids
from trtsurgeon.sources.finding import find_sources

pytestmark = pytest.mark.filterwarnings("ignore::DeprecationWarning:pycocotools")
PIXELS = frame(120, 90)


def photo(name="000042.png", pixels=PIXELS):
    Path(name).parent.mkdir(exist_ok=True)
    Image.fromarray(pixels).save(name)
    return name


def lines(name="out.jsonl"):
    return [json.loads(line) for line in Path(name).read_bytes().splitlines()]


@pytest.mark.parametrize("task", TASKS)
def test_json_lines_hold_the_very_numbers(task, engine_of):
    blank = photo("blank.png", np.full((64, 96, 3), 114, np.uint8))
    found, nothing = predict(engine_of(task), [photo(), blank], "out.jsonl")
    line, empty = lines()
    assert (line["source"], line["frame"], "time" in line) == ("000042.png", 0, False)
    assert (line["classes"], line["names"]) == (found.classes.tolist(), list(found.names))
    for name in ("boxes", "scores", *["keypoints"] * (task == "pose")):
        np.testing.assert_array_equal(np.float32(line[name]), getattr(found, name))
    if task == "segment":
        np.testing.assert_array_equal(list(map(coco_mask.decode, line["masks"])), found.frame_masks())  # fmt: skip
    assert (len(nothing), empty["boxes"], empty.keys()) == (0, [], line.keys())


@pytest.mark.parametrize("task", ["detect", "pose", "obb"])
def test_csv_has_a_row_for_each_detection(task, engine_of):
    found = list(predict(engine_of(task), write_video("a,b.mp4", pictures(2)), "out.csv"))
    with Path("out.csv").open(newline="") as file:
        header, *rows = csv.reader(file)
    assert header[:7] == ["source", "frame", "time", "class", "name", "score", "cx" if task == "obb" else "x1"]  # fmt: skip
    for row, one in zip(rows, [one for each in found for one in each], strict=True):
        assert row[:5] == ["a,b.mp4", *map(str, (one.frame, one.time, *one.classes)), *one.names]
        points = one.keypoints.flat if task == "pose" else []
        np.testing.assert_array_equal(np.float32(row[5:]), [*one.scores, *one.boxes[0], *points])
        assert len(row) == len(header)


def test_names_stay_text_in_a_spreadsheet(engine):
    predict(engine, photo("@a.png"), "out.csv", names=["=1+1", ' -"2"\n', "été"]).finish()
    assert Path("out.csv").read_bytes().startswith(b"\xef\xbb\xbfsource,")
    with Path("out.csv").open(newline="", encoding="utf-8-sig") as file:
        cells = {cell for row in csv.DictReader(file) for cell in (row["source"], row["name"])}
    assert cells == {"'@a.png", "'=1+1", '\' -"2"\n', "été"}


def test_cocos_results(engine_of):
    found = list(predict(engine_of("segment"), [photo(), photo("b.png")], "out.json"))
    entries = json.loads(Path("out.json").read_text())
    assert [e["image_id"] for e in entries] == [42] * len(found[0]) + ["b"] * len(found[1])
    for entry, one in zip(entries, found[0], strict=False):
        x, y, width, height = entry["bbox"]
        np.testing.assert_allclose([[x, y, x + width, y + height]], one.boxes)
        assert (entry["category_id"], entry["score"]) == (one.classes[0], one.scores[0])
        np.testing.assert_array_equal(coco_mask.decode(entry["segmentation"]), one.frame_masks()[0])
    predict(engine_of(), photo(), "out.json", score_threshold=1).finish()
    assert json.loads(Path("out.json").read_text()) == []


def test_photos_never_share_an_id(engine):
    names = ["1.png", "01.png", "COCO_val2014_000000000139.png", "2.png"]
    predict(engine, list(map(photo, names)), "out.json").finish()
    assert {e["image_id"] for e in json.loads(Path("out.json").read_text())} == {"1", "01", 139, 2}


@pytest.mark.parametrize(
    ("names", "name", "ids"),
    [
        (["Traffic_light", "sofa", "toothbrush"], "000000000139.png", [10, 63, 90]),
        (["traffic light", "sofa", "toothbrush"], "139.png", [0, 1, 2]),
        (["traffic light", "sofa", "helmet"], "000000000139.png", [0, 1, 2]),
    ],
)
def test_some_of_cocos_classes_get_its_ids_on_its_photos(engine, names, name, ids):
    (found,) = predict(engine, photo(name), "out.json", names=names)
    entries = json.loads(Path("out.json").read_text())
    assert [entry["category_id"] for entry in entries] == [ids[n] for n in found.classes]


@pytest.mark.parametrize(
    ("count", "background", "name", "ends"),
    [(80, None, "000000000139", {0: 1, 79: 90}), (81, 0, "000000000139", {1: 1, 80: 90}), (91, None, "000000000139", {}), (80, None, "a", {})],
)  # fmt: skip
def test_eighty_classes_without_names_are_cocos_on_its_photos(count, background, name, ends):
    head = Head((Field("y", "score", 0, count),), 2, background=background)
    ids = list(category_ids(head, find_sources(photo(f"{name}.png"))).items())
    assert dict(ids[:1] + ids[-1:]) == ends


@pytest.mark.heavy
@pytest.mark.skipif(not FIELD.is_dir(), reason="needs ../shared/field")
def test_a_coco_model_has_cocos_ids_on_any_photo():
    categories = json.loads((FIELD / "coco/val/instances_from_labels.json").read_text())["categories"]  # fmt: skip
    names, ids = zip(*((each["name"], each["id"]) for each in categories), strict=True)
    assert (
        tuple(category_ids(Head((), 2, class_names=names), find_sources(photo())).values()) == ids
    )
    predict(FIELD / "coco/yolov8n.onnx", FIELD / "coco/photos/zidane.jpg", "out.json").finish()
    assert [entry["category_id"] for entry in json.loads(Path("out.json").read_text())] == [
        1,
        1,
        32,
    ]


@pytest.mark.heavy
@pytest.mark.skipif(not FIELD.is_dir(), reason="needs ../shared/field")
def test_so_has_a_detr_with_80_classes_and_no_names_on_its_photos():
    path = next((FIELD / "coco/val/images").rglob("*139.jpg"))
    (found,) = predict(FIELD / "coco/deimv2_femto.onnx", path, "out.json", library="deim")
    ids = [entry["category_id"] for entry in json.loads(Path("out.json").read_text())]
    assert dict(zip(found.classes.tolist(), ids, strict=True))[56] == 62  # a chair


@pytest.mark.parametrize("task", TASKS)
def test_labels_are_those_that_evaluate_reads(task, engine_of):
    (found,) = predict(engine_of(task), photo(), labels="labels")
    labels, _ = read_labels(Path("labels/000042.txt"), 3, (2, 3) if task == "pose" else None)
    for label, one in zip((label.scaled(120, 90) for label in labels), found, strict=True):
        assert label.category == one.classes[0]
        if task == "segment":  # a polygon has no holes
            rle = coco_mask.frPyObjects([label.outline[0].ravel().tolist()], 120, 90)
            filled, (mask,) = coco_mask.decode(rle)[..., 0], one.frame_masks()
            assert (mask > filled).sum() <= 0.1 * mask.sum() + 2
            assert filled.sum() <= 2 * mask.sum() + 2
        elif task == "obb":
            np.testing.assert_allclose(label.outline[0], corners(one.boxes)[0], atol=1e-3)
        else:
            x, y, width, height = label.box
            np.testing.assert_allclose([[x, y, x + width, y + height]], enclosing(one.boxes), atol=1e-3)  # fmt: skip
        if task == "pose":
            np.testing.assert_allclose(label.keypoints[:, :2], one.keypoints[0, :, :2], atol=1e-3)


def test_a_drawn_video_has_the_frames_and_the_times_of_its_source(engine):
    smooth = [np.full((65, 97, 3), (200, 30 + 9 * number, 60), np.uint8) for number in range(9)]
    write_video("a.mkv", smooth, "ffv1")
    found = list(predict(engine, "a.mkv", save="drawn", labels="drawn", every=2, images=True))
    for drawn, each in zip(read_video("drawn/a.mp4"), found, strict=True):
        errors = [np.abs(drawn[:65, :97].astype(int) - p).mean() for p in (each.draw(each.image), each.image)]  # fmt: skip
        assert errors[0] < errors[1] / 2
    with av.open("drawn/a.mp4") as video:
        assert [each.time for each in video.decode()] == [n / RATE for n in range(0, 9, 2)]
    assert sorted(p.stem for p in Path("drawn/a.frames").iterdir()) == [f"00000{n}" for n in "02468"]  # fmt: skip


def test_anamorphic_video_is_found_and_drawn_as_a_player_shows_it(engine):
    write_video("a.mp4", pictures(1), prepare=of_aspect("3/2"))
    (found,) = predict(engine, "a.mp4", save="drawn", images=True)
    assert found.frame_size == (64, 144)
    np.testing.assert_array_equal(found.boxes, engine.detect(found.image)[0].boxes)
    with av.open("drawn/a.mp4") as video:
        (stream,) = video.streams.video
        assert (stream.height, stream.width, stream.sample_aspect_ratio) == (64, 144, 1)


def test_a_drawn_video_keeps_its_colours(engine):
    write_video("a.mkv", [np.full((64, 96, 3), (200, 30, 60), np.uint8)], "ffv1")
    predict(engine, "a.mkv", save="drawn", score_threshold=1).finish()
    np.testing.assert_allclose(read_video("drawn/a.mp4"), read_video("a.mkv"), atol=3)


@pytest.mark.parametrize("suffix", ["gif", "png", "tif", "webp"])
def test_each_picture_of_an_animation_is_a_frame(engine, suffix):
    first, *rest = (Image.fromarray(each // 128 * 255) for each in pictures(5))
    first.save(f"a.{suffix}", save_all=True, append_images=rest, lossless=True)
    found = list(predict(engine, [f"a.{suffix}", photo("b.png")], save="out", every=2, images=True))
    assert [each.frame for each in found] == [0, 2, 4, 0]
    np.testing.assert_array_equal([each.image for each in found[:3]], [first, *rest[1::2]])
    assert sorted(path.stem for path in Path("out").rglob("*.??g")) == ["000000", "000002", "000004", "b"]  # fmt: skip


def test_a_tiffs_overviews_are_no_pages(engine):
    image = Image.fromarray(PIXELS)
    image.save("a.tif", save_all=True, append_images=[image.reduce(2)], tiffinfo={254: 1})
    assert predict(engine, "a.tif", labels="out").finish().frames == 1
    assert Path("out/a.txt").exists()


def test_sources_of_one_name_do_not_collide(engine):
    names = ["x/a.png", "y/a.png", "y/a.bmp", "y/a-2.png"]
    sources = [photo(name, frame(64, 96, seed)) for seed, name in enumerate(names)]
    found = list(predict(engine, [*sources, "x/a.png"], save="out", labels="out", images=True))
    assert [each.source for each in found] == [*names, "x/a.png#2"]
    for each, name in zip(found, ["x/a.png", "y/a.png", "y/a-3.bmp", "y/a-2.png", "x/a-2.png"], strict=True):  # fmt: skip
        np.testing.assert_array_equal(Image.open(f"out/{name}"), each.draw(each.image))
        assert Path("out", name).with_suffix(".txt").read_text().count("\n") == len(each)


@pytest.mark.parametrize(
    "outputs",
    [{"save": "in"}, {"save": "link"}, {"save": "."}, {"output": "in/a.json"}, {"labels": "in", "names": "in/a.txt"}, {"save": "new/../in"}],
)  # fmt: skip
def test_no_input_is_overwritten(engine, outputs):
    photo("in/a.png"), write_video("b.mp4", pictures(1)), Path("link").symlink_to("in")
    Path("in/a.json").write_text('["a", "b", "c"]'), Path("in/a.txt").write_text("a\nb\nc")
    before = folder_content()
    with pytest.raises(BadInput, match="would overwrite an input"):
        predict(engine, ["in", "b.mp4"], **{"names": "in/a.json", **outputs}).finish()
    assert folder_content() == before
