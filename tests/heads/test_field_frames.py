"""Trained models, where a folder of them is at hand: from frames to their libraries' results."""

import numpy as np
import pytest

import trtsurgeon
from tests.support.field import FIELD, field_model
from tests.support.frames import EndToEnd, assert_as_predicted
from trtsurgeon.sources.photos import read_image

pytestmark = [
    pytest.mark.heavy,
    pytest.mark.skipif(not FIELD.is_dir(), reason="The trained models are not at hand."),
]
PREDICTED = sorted(p.name.split(".")[0] for p in FIELD.glob("shapes/*.expected.npz"))


def build():
    built = trtsurgeon.build(fp16=True, runtime="rtx", opt_shapes="frames:1x1080x1920x3")
    assert built.precision == "fp16"


@pytest.mark.parametrize("name", PREDICTED)
def test_it_gives_what_ultralytics_gives(name):
    model = EndToEnd(field_model(f"shapes/{name}")[0])
    # ultralytics pads less for an open size, and we fix the size.
    predictions = np.load(FIELD / "shapes" / f"{name.removesuffix('_dynamic')}.expected.npz")
    for photo in sorted((FIELD / "shapes/data/detect/images/test").iterdir()):
        found = model.detect(read_image(photo))
        assert_as_predicted(found, predictions, photo.stem, pixels=0.75, score=0.01, mask_iou=0.98)
    build()


@pytest.mark.parametrize(
    ("name", "flags", "kind", "score", "box", "side"),
    [
        ("yolox_nano", {}, 0, 0.926, [9.4, 16.3, 300.3, 412.1], 416),
        ("yolofastest_xl", {"library": "darknet"}, 0, 0.987, [6.7, 20.2, 223.3, 321.4], 320),
        ("yunet", {}, 0, 0.945, [226.1, 69.4, 339.1, 221.6], 640),
        ("ultraface_rfb320", {"library": "ultraface"}, 1, 1, [0.350, 0.123, 0.526, 0.338], 1),
    ],
)  # fmt: skip
def test_it_finds_the_astronaut(name, flags, kind, score, box, side):
    photo = read_image(FIELD / "public/astronaut.jpg")
    found = EndToEnd(field_model(f"public/{name}")[0], **flags).detect(photo)
    assert (found.classes[0], found.scores[0]) == (kind, pytest.approx(score, abs=0.001))
    np.testing.assert_allclose(found.boxes[0], np.array(box) * len(photo) / side, atol=0.3)
    build()


@pytest.mark.parametrize("name", ["opset9_head", "background_column"])
def test_a_background_column_is_left_out(name):
    path, feed = field_model(f"graphs/{name}")
    model = EndToEnd(path, resize="stretch", pixel_max=1, score_threshold=0.3)
    pixels = np.uint8(255 * np.clip(feed["input"][0], 0, 1).transpose(1, 2, 0))
    assert set(model.detect(pixels).classes) == {1}


def test_a_coding_of_its_own_is_refused():
    with pytest.raises(trtsurgeon.BadInput, match=r"boxes as encoded.*--box-format"):
        trtsurgeon.replace(field_model("public/fastestdet")[0], end_to_end=True)


def test_a_rewritten_models_own_nms_keeps_its_threshold():
    rewritten = trtsurgeon.replace(field_model("shapes/yolo11_seg_nms")[0]).output
    steps = trtsurgeon.replace(rewritten, end_to_end=True, dry_run=True).pipeline
    assert steps["Results"].startswith("score above 0.25,")
