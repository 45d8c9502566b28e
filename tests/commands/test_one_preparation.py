"""`replace`, `compare`, `evaluate` and `quantize` prepare a photo alike, as its library does."""

from pathlib import Path

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import trtsurgeon
from tests.cli.test_cli import cli
from tests.support.edits import first_flags, scale_weights
from tests.support.families import FAMILIES, FRAME_SIZES, frame, ultralytics, yolov5
from tests.support.frames import EndToEnd, photos
from tests.support.graphs import parse, save
from trtsurgeon.accuracy.detectors import onnx_detector
from trtsurgeon.accuracy.photos import Photos
from trtsurgeon.heads.choices import Choices
from trtsurgeon.inputs.samples import Picture, image_samples
from trtsurgeon.pipeline.preparation import prepare
from trtsurgeon.rules.standard import standard_model


@pytest.mark.parametrize("name", ["detect", "yolov5", "yolox", "detr"])
def test_every_command_has_the_same_preparation(name):
    preparation = EndToEnd(FAMILIES[name][0]()).pipeline.preparation
    path, picture = Path("model.onnx"), Picture("a", frame(45, 201))
    (sample,) = image_samples(standard_model(path), [picture], Choices(), None, None, {})
    np.testing.assert_array_equal(sample.feed["images"][0], prepare(picture.pixels, preparation)[0])
    assert onnx_detector(path, Choices()).pipeline.preparation == preparation
    calibration = Photos(Path(photos(FRAME_SIZES * 2)), standard_model(path), Choices())
    assert calibration.preparation == preparation


def test_quantize_does_not_calibrate_on_pixels_that_are_scaled_twice():
    path = save(scale_weights(ultralytics(), 1 / 255))
    with pytest.raises(trtsurgeon.BadInput, match="Add --pixel-max 255"):
        Photos(Path(photos(FRAME_SIZES * 2)), standard_model(path), Choices())


CONTRADICTIONS = {
    "resize": st.just("top-left"),
    "bgr": st.just(True),
    "mean": st.just("-0.1,0.2,0.3"),
    "std": st.just(0.9),
}


@settings(max_examples=8)
@given(
    st.sampled_from(["detect", "detr"]),
    st.fixed_dictionaries({}, optional=CONTRADICTIONS).filter(bool),
)
def test_compare_must_be_told_what_contradicts_the_model(name, flags):
    trtsurgeon.replace(save(FAMILIES[name][0]()), end_to_end=True, **flags)
    with pytest.raises(trtsurgeon.BadInput, match="own library has") as raised:
        trtsurgeon.compare(images=photos(FRAME_SIZES[:2]))
    for told in (flags, first_flags(raised.value)):
        assert trtsurgeon.compare(images="photos", **told).verdict != "differ"


def test_pixels_up_to_255_contradict_an_ultralytics_model():
    trtsurgeon.replace(save(ultralytics()), end_to_end=True, pixel_max=255)
    with pytest.raises(trtsurgeon.BadInput, match="run `compare` with --pixel-max 255"):
        trtsurgeon.compare()


def test_flags_that_the_candidate_does_not_follow_are_refused():
    make, flags = FAMILIES["ssd"]
    trtsurgeon.replace(save(make()), end_to_end=True, **flags)
    assert trtsurgeon.compare(images=photos()).verdict == "pass"
    with pytest.raises(trtsurgeon.BadInput, match="these flags say stretch to 64x96, BGR"):
        trtsurgeon.compare(images="photos", bgr=True)


@pytest.mark.parametrize(("unit", "flags", "white"), [(1, {}, 1), (255, {}, 255), (255, {"pixel_max": 1}, 1)])  # fmt: skip
@pytest.mark.parametrize("has_photos", [False, True])
def test_compare_finds_the_range_of_a_model_of_no_known_library(unit, flags, white, has_photos):
    path = save(scale_weights(yolov5(has_metadata=False), 1 / unit))
    result = trtsurgeon.compare(path, path, images=photos() if has_photos else None, **flags)
    assert result.preparation == f"stretch to 64x96, RGB, 0 to {white}"
    assert result.preparation in cli(f"compare {path} {path} --pixel-max {white}")  # fmt: skip


@pytest.mark.parametrize(("gain", "white"), [(255, 1), (1, 255)])
def test_small_first_weights_that_the_next_layer_makes_up_for_get_no_255(gain, white):
    text = "(float[1,3,32,32] x) => (float[1,4,32,32] y) { a = Conv(x, first) y = Conv(a, second) }"
    eye = np.eye(4)[..., None, None]
    path = Path(save(parse(text, first=np.ones((4, 3, 1, 1)) / 255, second=eye * gain)))
    picture = Picture("a", frame(32, 32))
    (sample,) = image_samples(standard_model(path), [picture], Choices(), None, None, {})
    assert sample.feed["x"].max() == pytest.approx(picture.pixels.max() / 255 * white)
