"""data.yaml and COCO's JSON, as people have them."""

import json
import re
import shlex
import shutil
import sys
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.support.graphs import ROOT
from tests.support.tiles import NAMES, as_coco, tile_data
from trtsurgeon import BadInput, MachineLacks
from trtsurgeon.accuracy.classes import match_classes
from trtsurgeon.accuracy.data_files import read_dataset
from trtsurgeon.accuracy.yolo_labels import read_labels

YAML, LABELS, JSON = Path("data/data.yaml"), Path("data/labels/val/001.txt"), Path("data/val.json")
LISTED = "names: [red, green, blue]\n"


@pytest.fixture(autouse=True)
def data(empty_folder):
    tile_data(count=3)


def summary(path=YAML, **options):
    dataset = read_dataset(path, **options)
    samples = (sample.in_pixels(64, 64) for sample in dataset.samples)
    return [c.name for c in dataset.categories], {
        s.image.name: [(label.category, *label.box.tolist()) for label in s.labels] for s in samples
    }


def coco(change=lambda content: None, path=JSON, **options):
    content = as_coco(YAML, **options)
    change(content)
    path.parent.mkdir(exist_ok=True)
    path.write_text(json.dumps(content))
    return path


def test_boxes_are_read_as_shares_of_the_image():
    LABELS.write_text("2 0.5 0.25 0.25 0.125\n")
    names, labels = summary()
    assert (names, len(labels), labels["001.png"]) == (NAMES, 3, [(2, 24, 12, 16, 8)])


@pytest.mark.parametrize(
    "text",
    [
        "val: images/val\nnames:\n  0: red\n  2: blue\n  1: green\n",
        "val: images/val/\ntest:\nnc: 3\nnames: {'0': red, '1': green, '2': blue}",
        "\ufeffval: images\\val  # from Windows\r\nnames:\r\n- red\r\n- green\r\n- blue\r\n",
        "path: {root}\nval: images/val\n" + LISTED,
        "path: ../data\nval: ./images\n" + LISTED,
        "path: datasets/data\nval: images/val\n" + LISTED,
        "path:\nval: {root}/images/val\n" + LISTED,
        "val: ../images/val\n" + LISTED,
        "path: /content/datasets/tiles\nval: images/val\n" + LISTED,
        "path: ../datasets/tiles\nval: images/val\n" + LISTED,
        "val: C:\\Users\\Zoë\\tiles\\images\\val\n" + LISTED,
        "val: /mnt/other/foreign.txt\n" + LISTED,
        "val: [images/val/000.png, rest.txt]\n" + LISTED,
        "val: [images/val, rest.txt]\n" + LISTED,
    ],
)
def test_every_spelling_of_the_yaml_gives_the_same(text):
    clean, root = summary(), YAML.parent.resolve()
    (root / "rest.txt").write_bytes(
        f"./images/val/001.png\r\n\r\n{root}/images/val/002.png".encode()
    )
    (root / "foreign.txt").write_text("".join(f"/mnt/other/images/val/00{n}.png\n" for n in "012"))
    (root / "images/val/._000.png").write_text("macOS leaves these")
    YAML.write_bytes(text.replace("{root}", str(root)).encode())
    assert summary() == clean


def test_names_stay_text():
    YAML.write_text("val: images/val\nnames: [no, 007, 1.50]")
    assert summary()[0] == ["no", "007", "1.50"]


@given(
    st.sampled_from(["\n", "\r\n", "\r", " \n\n"]),
    st.sampled_from([" ", "\t", "  "]),
    st.sampled_from(["utf-8", "utf-8-sig"]),
    st.sampled_from(["{:g}", "{:.6f}", "{:e}"]),
    st.booleans(),
)
def test_every_spelling_of_a_label_file_gives_the_same(end, gap, encoding, form, has_last_end):
    rows = [(1, 0.5, 0.25, 0.25, 0.125), (0, 0.25, 0.25, 0.75, 0.25, 0.5, 0.5)]
    text = end.join(gap.join(map(form.format, row)) for row in rows) + end * has_last_end
    LABELS.write_bytes(text.encode(encoding))
    assert summary()[1]["001.png"] == [(1, 24, 12, 16, 8), (0, 16, 16, 32, 16)]


def test_empty_missing_and_repeated_labels():
    LABELS.with_stem("000").unlink()
    LABELS.write_text("")
    LABELS.with_stem("002").write_text("0 .5 .5 .5 .5\n0 0.5 0.5 0.5 0.5\n")
    assert summary()[1] == {"000.png": [], "001.png": [], "002.png": [(0, 16, 16, 32, 32)]}
    assert [note.split(": ")[1] for note in read_dataset(YAML).notes] == ["1 of 3.", "1."]


def test_labels_may_lie_beside_the_images():
    clean = summary()
    for file in LABELS.parent.iterdir():
        shutil.move(file, "data/images/val")
    shutil.rmtree("data/labels")
    assert summary() == clean


def test_keypoints_of_two_numbers_are_unlabelled_where_negative():
    LABELS.write_text("0 .5 .5 .5 .5 .25 .75 -1 -1\n")
    (label,), _ = read_labels(LABELS, 1, (2, 2))
    assert label.scaled(100, 200).keypoints[:, 2].tolist() == [1, 0]
    assert label.scaled(100, 200).keypoints[0].tolist() == [50, 75, 1]


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ("3 .5 .5 .5 .5", "class is 3"),
        ("-1 .5 .5 .5 .5", "class is -1"),
        ("0.5 .5 .5 .5 .5", "class is 0.5"),
        ("red .5 .5 .5 .5", "'red' is not a number"),
        ("0 0,5 0,5 0,5 0,5", "'0,5' is not a number"),
        ("0 nan .5 .5 .5", "'nan' is not a number"),
        ("0 .5 .5 .5", "4 numbers"),
        ("0 .5 .5 .5 .5 .9", "6 numbers"),
        ("0 32 32 16 16", "32 is not a normalized"),
        ("0 .5 .5 -.1 .5", "negative side"),
    ],
)
def test_a_broken_line_is_named(line, cause):
    LABELS.write_text(f"0 .5 .5 .5 .5\n\n{line}\n")
    with pytest.raises(BadInput, match=rf"001\.txt, line 3: .*{re.escape(cause)}"):
        summary()


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("val: images/val\nnames: [a, b\nnc: 2", r"line 3: This is not YAML"),
        ("val: images/val\nnames: {0: a, 2: b}", r"line 2: 'names' has no class 1"),
        ("val: images/val\nnc: 4\n" + LISTED, r"line 2: 'nc' must be 3"),
        ("val: images/gone\n" + LISTED, r"line 1: data/images/gone does not exist"),
        ("path: gone\nval: images/val\n" + LISTED, r"line 1: data/gone is not a folder"),
        ("train: images/val\n" + LISTED, r"no 'val'.*--split train"),
        ("val: labels\n" + LISTED, r"holds no images"),
        ("val: labels/val/000.txt\n" + LISTED, r"000\.txt, line 1: .* is not a file"),
        ("val: images/val\nkpt_shape: [17, 3]\n" + LISTED, r"000\.txt, line 1: .* make 56"),
        ("val: images/val\n", r"no 'names'"),
        ("", r"describes no data"),
    ],
)
def test_a_broken_yaml_is_named(text, cause):
    YAML.write_text(text)
    with pytest.raises(BadInput, match=cause):
        summary()


def test_data_without_labels_is_refused():
    for file in LABELS.parent.iterdir():
        file.write_text("")
    with pytest.raises(BadInput, match="have no labels"):
        summary()
    shutil.rmtree("data/labels")
    with pytest.raises(BadInput, match=r"labels/val/000\.txt"):
        summary()


@pytest.mark.parametrize("module", ["yaml", "faster_coco_eval"])
def test_a_missing_package_is_cured_by_what_the_extra_holds(module, monkeypatch):
    monkeypatch.setitem(sys.modules, module, None)
    with pytest.raises(MachineLacks) as refusal:
        summary()
    packages = shlex.split(re.findall("`pip install (.*)`", str(refusal.value))[0])
    assert f"evaluate = {json.dumps(packages)}" in (ROOT / "pyproject.toml").read_text()


@pytest.mark.parametrize("place", ["val.json", "annotations/instances_val.json", "images/val/_annotations.coco.json"])  # fmt: skip
def test_coco_gives_the_same_labels_and_finds_its_images(place):
    clean = summary()
    path = coco(lambda c: c["categories"].reverse(), YAML.parent / place, ids=[1, 5, 90])
    assert summary(path) == clean


def test_coco_asks_for_images_that_it_cannot_find():
    path = coco(path=Path("labels.json"))
    with pytest.raises(BadInput, match="--images"):
        summary(path)
    assert summary(path, images=Path("data/images/val")) == summary()
    Path("data/images/val/002.png").unlink()
    with pytest.raises(BadInput, match=r"lacks 1 of the 3 images.*002\.png"):
        summary(path, images=Path("data/images/val"))


@pytest.mark.parametrize(
    ("key", "fields", "cause"),
    [
        ("annotations", {"category_id": 9}, "category_id 9"),
        ("annotations", {"image_id": 9}, "image_id 9"),
        ("annotations", {"bbox": [1, 2, 3]}, "bbox"),
        ("annotations", {"bbox": [1, 2, -3, 4]}, "bbox"),
        ("annotations", {"bbox": None}, "bbox"),
        ("annotations", {"segmentation": [[1, 2, 3]]}, "segmentation"),
        ("annotations", {"segmentation": [[0, 0, 1e9, 0, 5, 5]]}, "far outside"),
        ("annotations", {"segmentation": {"size": [9, 9], "counts": [81]}}, "size"),
        ("annotations", {"segmentation": {"size": [64, 64], "counts": [5, 5]}}, "add up"),
        ("annotations", {"segmentation": {"size": [64, 64], "counts": "62"}}, "add up"),
        ("annotations", {"segmentation": {"size": [64, 64]}}, "no 'counts'"),
        ("images", {"id": 0}, "id 0 too"),
        ("categories", {"id": 0}, "id 0 too"),
    ],
)
def test_a_broken_coco_entry_is_named(key, fields, cause):
    with pytest.raises(BadInput, match=rf"val\.json, {key}\[1\]: .*{cause}"):
        summary(coco(lambda content: content[key][1].update(fields)))


def test_broken_json_and_an_image_of_another_size_are_named():
    JSON.write_text('{"images": [],\n"annotations": [,]}')
    with pytest.raises(BadInput, match=r"val\.json, line 2, column 17"):
        summary(JSON)
    with pytest.raises(BadInput, match=r"001\.png is 64x64 .* 32x64"):
        summary(coco(lambda content: content["images"][1].update(width=32)))


def test_classes_are_matched_by_name_or_else_by_count():
    gaps = read_dataset(coco(ids=[1, 2, 5]))
    assert match_classes(gaps, "m", ["Blue", "red", "green"], range(3)) == {0: 2, 1: 0, 2: 1}
    assert match_classes(gaps, "m", [], range(3)) == {0: 0, 1: 1, 2: 2}
    assert match_classes(gaps, "m", [], range(6)) == {1: 0, 2: 1, 5: 2}
    assert match_classes(gaps, "m", [], [1, 2, 3]) == {1: 0, 2: 1, 3: 2}  # behind a background
    parent = coco(lambda c: c["categories"].append({"id": 0, "name": "red"}), ids=[1, 2, 3])
    for names in (NAMES, []):
        assert match_classes(read_dataset(parent), "m", names, range(3)) == {0: 1, 1: 2, 2: 3}


@pytest.mark.parametrize(
    ("path", "names", "count", "cause"),
    [
        (YAML, ["red", "blue", "green"], 3, r"yaml, line 4: Class 1 is 'green'.*'blue'"),
        (YAML, ["red", "green"], 2, r"yaml, line 5: The data has 3 classes, and m has 2"),
        (YAML, [], 80, r"yaml, line 5: .* m has 80"),
        (JSON, ["red", "green", "pink"], 3, r"json, categories\[2\]: m has no class 'blue'"),
        (YAML, ["red", "green", "pink", "teal"], 4, r"yaml, line 5: m has no class 'blue'"),
        (JSON, [], 80, r"json, categories: There are 3"),
    ],
)
def test_other_classes_than_the_models_are_named(path, names, count, cause):
    coco()
    YAML.write_text("val: images/val\nnames:\n- red\n- green\n- blue\n")
    with pytest.raises(BadInput, match=cause):
        match_classes(read_dataset(path), "m", names, range(count))


@pytest.mark.parametrize("name", ["001.jfif", "001.PNG", "001.download", "001"])
def test_an_image_counts_whatever_its_suffix(name):
    clean = summary()[1]
    Path("data/images/val/001.png").rename(f"data/images/val/{name}")
    Path("data/images/val/001.xml").write_text("<annotation/>")
    LABELS.rename(LABELS.with_suffix(".TXT"))
    assert (summary()[1][name], read_dataset(YAML).notes) == (clean["001.png"], ())


@pytest.mark.parametrize("name", ["images/val/.001.png", "images/val/001.png.bak", "elsewhere.png"])
def test_labels_whose_image_is_not_read_are_named(name):
    Path("data/images/val/001.png").rename(f"data/{name}")
    LABELS.with_name("classes.txt").write_text("red\ngreen\nblue\n")
    assert re.search(r"no image are left out: 1, .*001\.txt", read_dataset(YAML).notes[0])


def test_an_image_that_cannot_be_read_is_met_before_any_model_runs():
    Path("data/images/val/002.png").rename("data/images/val/002.heic").write_text("not readable")
    with pytest.raises(BadInput, match=r"002\.heic cannot be read"):
        read_dataset(YAML)


@pytest.mark.parametrize(
    "start",
    ["/no/such/upload/", "C:\\Users\\Zoë\\val\\", "../../media/7/", "https://example.org/a%20b/", "{old}/"],
)  # fmt: skip
def test_coco_finds_images_whose_paths_are_foreign(start):
    start = start.format(old=shutil.copytree("data/images/val", Path("old").absolute()))

    def move(content):
        for image in content["images"]:
            image["file_name"] = start + image["file_name"]

    folder = Path("data/images/val")
    samples = read_dataset(coco(move), images=folder).samples
    assert [sample.image for sample in samples] == sorted(folder.iterdir())
    assert summary(JSON) == summary()


def test_two_foreign_paths_never_share_an_image():
    def move(content):
        content["images"][0]["file_name"] = "/left/000.png"
        content["images"][1]["file_name"] = "/right/000.png"

    folder = Path("data/images/val")
    with pytest.raises(BadInput, match="Put each in a folder that is named like its own"):
        read_dataset(coco(move), images=folder)
    for side in ("left", "right"):
        (folder / side).mkdir()
        shutil.copy(folder / "000.png", folder / side)
    images = [sample.image.parent.name for sample in read_dataset(JSON, images=folder).samples]
    assert images == ["left", "right", "val"]


def test_data_may_have_only_some_of_the_classes():
    names = ["pink", "blue", "red", "teal", "green"]
    for path in (YAML, coco(ids=[1, 2, 5])):
        assert match_classes(read_dataset(path), "m", names, range(5)) == {1: 2, 2: 0, 4: 1}
