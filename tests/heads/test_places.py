"""Boxes must lie where their objects are: a reading or a flag that puts them elsewhere is refused."""

from pathlib import Path

import numpy as np
import onnx
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import trtsurgeon
from tests.heads.test_tried_reading import PARTS, ROWS, assert_alike, detect, refusal, top_rows
from tests.support import families
from tests.support.edits import after, before, first_flags
from tests.support.families import ANCHORS, FAMILIES, HEIGHT, WIDTH, Layers, frame, ultralytics
from tests.support.field import FIELD
from tests.support.frames import EndToEnd, photos
from tests.support.graphs import Surgery, f32, save
from tests.support.yolo_maps import yolo_maps
from trtsurgeon.accuracy.detectors import onnx_detector
from trtsurgeon.heads.choices import Choices
from trtsurgeon.pipeline import BOX_FORMATS

RAW = f"float[1,7,{ANCHORS}] Y"
UNEDITED = "without the steps that scale, shift or reorder"
CODINGS = {
    "ltwh": "B = Concat<axis=2>(low, size)",
    "yxyx": "corners = Concat<axis=2>(low, high) B = Gather<axis=2>(corners, swap)",
}


def recoded(model, coding):
    body = f"{ROWS} {CODINGS[coding]} Y = Concat<axis=2>(B, scores)"
    return after(model, "float[1,n,7] Y", body, **PARTS, swap=[1, 0, 3, 2])


def mapped(model, gains=1.0, offsets=0.0, width=7):
    gains, offsets = (f32(np.broadcast_to(each, width))[:, None] for each in (gains, offsets))
    body = "scaled = Mul(RAW, gains) Y = Add(scaled, offsets)"
    return after(model, f"float[1,{width},{ANCHORS}] Y", body, gains=gains, offsets=offsets)


def padded(model, top, bottom):
    pads = [0, 0, top, 0, 0, 0, bottom, 0]
    return before(model, [1, 3, HEIGHT - top - bottom, WIDTH], "IMAGE = Pad(X, pads)", pads=pads)


@pytest.mark.parametrize(
    ("step", "numbers", "seen"),
    [("Add", [2, 0, 0, 0], "a box around"), ("Mul", [1, 1, 1.1, 1.1], "a box whose sides")],
)
def test_a_small_edit_to_a_known_librarys_boxes_is_seen(step, numbers, seen):
    edit = np.reshape([*numbers, *[int(step == "Mul")] * 3], (7, 1)).astype(float)
    model = after(yolo_maps(), "float[1,7,120] Y", f"Y = {step}(RAW, edit)", edit=edit)
    with pytest.raises(trtsurgeon.BadInput, match=f"{seen}.*scale, shift or reorder"):
        EndToEnd(model)


@pytest.mark.parametrize("coding", CODINGS)
def test_another_coding_is_refused_with_the_flag_that_reads_it(coding):
    flags = first_flags(refusal(recoded(ultralytics(), coding), f"read as {coding}"))
    expected = detect(ultralytics())
    assert_alike(detect(recoded(ultralytics(), coding), **flags), expected)
    assert trtsurgeon.compare(images=photos()).verdict == "pass"


def test_another_coding_is_seen_behind_a_top_k():
    body = """low, high, rest = Split<axis=2>(RAW, parts) size = Sub(high, low)
        Y = Concat<axis=2>(low, size, rest)"""
    model = after(ultralytics(final=True), "float[1,30,6] Y", body, parts=[2, 2, 2])
    flags = first_flags(refusal(model, "read as ltwh"))
    assert_alike(detect(model, **flags), detect(ultralytics(final=True)))


def test_add_nms_reads_left_and_top_and_keeps_any_scale_or_order():
    feed = {"images": f32(frame(HEIGHT, WIDTH).transpose(2, 0, 1)[None] / 255)}
    expected = Surgery(ultralytics(), add_nms=True).run(feed)["detection_boxes"]
    flags = first_flags(refusal(recoded(ultralytics(), "ltwh"), "read as ltwh", add_nms=True))
    found = Surgery(recoded(ultralytics(), "ltwh"), add_nms=True, **flags).run(feed)
    np.testing.assert_allclose(found["detection_boxes"], expected, atol=1e-3)
    found = Surgery(mapped(ultralytics(), [0.5] * 4 + [1] * 3), add_nms=True).run(feed)
    np.testing.assert_allclose(found["detection_boxes"], expected / 2, atol=1e-3)
    found = Surgery(recoded(ultralytics(), "yxyx"), add_nms=True).run(feed)
    np.testing.assert_allclose(found["detection_boxes"], expected[..., [1, 0, 3, 2]], atol=1e-3)


@pytest.mark.parametrize("name", ["detect", "detect_final", "yolov5", "ssd"])
def test_only_the_right_flag_is_taken(name):
    make, flags = FAMILIES[name]
    right = EndToEnd(make(), **flags).pipeline
    units = ["pixels", "shares"][:: -1 if right.in_shares else 1]
    told = {"box_format": right.head.box_format, "box_units": units[0]}
    assert EndToEnd(make(), **flags, **told).pipeline == right
    wrongs = [("box_format", each) for each in BOX_FORMATS if each != told["box_format"]]
    for flag, wrong in [*wrongs, ("box_units", units[1])]:
        error = refusal(make(), "anchor", **flags, **{flag: wrong})
        assert first_flags(error) == {flag: told[flag]}


def test_a_flag_does_not_make_coordinates_of_a_yoloxs_offsets():
    flags = {"resize": "top-left", "pixel_max": 255, "box_units": "pixels"}
    refusal(families.yolox(), "Leave out --box-format", box_format="cxcywh", **flags)


def test_a_flag_that_both_a_detrs_graph_and_its_run_contradict_is_refused():
    refusal(families.detr(), "Use --box-units shares", box_units="pixels")
    smaller = after(families.detr(), f"float[1,{ANCHORS},5] Y", "Y = Identity(RAW)")
    (bias,) = (tensor for tensor in smaller.graph.initializer if tensor.name == "bb")
    bias.CopyFrom(onnx.numpy_helper.from_array(f32([0, 0, -2, -2]), "bb"))
    refusal(smaller, "Use --box-format cxcywh", box_format="xyxy")


@settings(max_examples=12)
@given(
    st.sampled_from([0, 1]),
    st.one_of(
        st.tuples(st.floats(0.6, 0.85) | st.floats(1.15, 1.4), st.just(0)),
        st.tuples(st.just(1), st.floats(-24, -16) | st.floats(16, 24)),
    ),
)
def test_boxes_that_are_scaled_or_shifted_are_refused(axis, change):
    gains, offsets = np.ones(7), np.zeros(7)
    gains[[axis, axis + 2]], offsets[axis] = change
    refusal(mapped(ultralytics(), gains, offsets), "anchor")


def test_what_no_flag_mends_names_the_export():
    refusal(mapped(ultralytics(), [0.75] * 4 + [1] * 3), UNEDITED)
    refusal(top_rows(mapped(ultralytics(), [0.75] * 4 + [1] * 3)), UNEDITED)
    refusal(mapped(ultralytics("pose"), [1] * 7 + [0.5, 0.5, 1] * 2, width=13), "a keypoint at")
    refusal(mapped(ultralytics("obb"), [1] * 7 + [180 / np.pi], width=8), "not radians")


def test_boxes_that_the_graph_clips_are_in_their_places():
    body = f"""{ROWS} corners = Concat<axis=2>(low, high) inside = Max(corners, zero)
        clipped = Min(inside, sides) Y = Concat<axis=2>(clipped, scores)"""
    constants = {"zero": 0.0, "sides": f32([WIDTH, HEIGHT] * 2)}
    model = after(ultralytics(), "float[1,n,7] Y", body, **PARTS, **constants)
    assert EndToEnd(model).pipeline.head.box_format == "xyxy"


def test_a_pad_in_front_is_refused_where_it_moves_a_result():
    for model in (ultralytics(), families.yolox(), families.detr()):
        refusal(padded(model, 8, 8), "pads, crops or turns")
    refusal(padded(ultralytics("segment"), 0, 16), "its masks")
    assert len(detect(padded(ultralytics(), 0, 16))) > 2
    moved_back = mapped(padded(ultralytics(), 8, 8), offsets=[0, -8, 0, 0, 0, 0, 0])
    assert len(detect(moved_back)) > 2


def test_a_crop_or_a_flip_in_front_is_refused():
    body = "IMAGE = Slice(X, start, end, axis, step)"
    for height, start, end, step in ((HEIGHT + 32, 16, HEIGHT + 16, 1), (HEIGHT, -1, -999, -1)):
        constants = {"start": [start], "end": [end], "axis": [2], "step": [step]}
        model = before(ultralytics(), [1, 3, height, WIDTH], body, **constants)
        refusal(model, "pads, crops or turns")


def without_anchors(boxes):
    """Its scores pass a layer over all cells, as attention is. It is alike in a mirror image."""
    layers = Layers()
    body = f"""{layers.boxes(side=20)} {layers.scores()} mixed = MatMul(scores, every)
        rows = Concat<axis=1>({boxes}, mixed) Y = Mul(rows, gains)"""
    for name, gain in (("shift_map_w", 0.2), ("log_map_w", 0.2), ("scores_logits_map_w", 2)):
        weights = layers.constants[name]
        layers.constants[name] = (weights + weights[..., ::-1]) * gain
    layers.constants |= {"every": np.eye(ANCHORS), "gains": np.ones((7, 1))}
    return layers.model(body, {"Y": f"7,{ANCHORS}"}, task="detect", names=families.NAMES)


def test_boxes_without_anchors_must_follow_their_objects_into_a_mirror_image():
    expected = detect(without_anchors("centres, sizes"))
    flags = first_flags(refusal(without_anchors("low, sizes"), "mirror image"))
    assert_alike(detect(without_anchors("low, sizes"), **flags), expected)
    refusal(mapped(without_anchors("centres, sizes"), [0.75] * 4 + [1] * 3), UNEDITED)


@pytest.mark.slow
@pytest.mark.skipif(not FIELD.exists(), reason="needs the trained models")
@pytest.mark.parametrize("name", ["yolo11_qdq", "yolo26_e2e", "yolo11_seg_nms", "rtdetr"])
def test_a_trained_model_refuses_a_wrong_format(name):
    refusal(onnx.load(FIELD / f"shapes/{name}.onnx"), "Use --box-format", box_format="ltwh")


def two_levels():
    """Its levels join only at multiples of 16."""
    body = """fine = AveragePool<kernel_shape=[2,2], strides=[2,2]>(X) wide = Resize(fine, , twice)
        coarse = MaxPool<kernel_shape=[16,16], strides=[16,16]>(X) up = Resize(coarse, , sixteen)
        joined = Add(wide, up) IMAGE = Resize(joined, , , sides)"""
    constants = {"twice": f32([1, 1, 2, 2]), "sixteen": f32([1, 1, 16, 16])}
    model = before(families.ssd(), "[1,3,h,w]", body, sides=[1, 3, HEIGHT, WIDTH], **constants)
    return save(model)


def test_a_size_that_the_network_does_not_run_at_is_refused_with_one_that_it_does():
    flags = {"end_to_end": True, **families.PLAIN_PIXELS}
    with pytest.raises(trtsurgeon.BadInput, match="does not run at 50x70") as raised:
        trtsurgeon.replace(two_levels(), input_size="50x70", **flags)
    assert not Path("model.surgeon.onnx").exists()
    assert first_flags(raised.value) == {"input_size": "64x96"}
    for size in ("64x96", "48x80"):
        assert size in trtsurgeon.replace(two_levels(), input_size=size, **flags).pipeline["Frames"]
        assert trtsurgeon.compare(images=photos()).verdict != "differ"


def test_a_cure_for_evaluate_names_the_command_whose_flag_it_lacks():
    body = f"""{ROWS} which = ArgMax<axis=2>(scores) best = GatherElements<axis=2>(scores, which)
        id = Sub(which, one) label = Cast<to=1>(id) Y = Concat<axis=2>(low, high, best, label)"""
    model = after(ultralytics(), "float[1,n,6] Y", body, **PARTS, one=1)
    with pytest.raises(trtsurgeon.BadInput, match=r"`trtsurgeon replace.*--class-agnostic"):
        onnx_detector(Path(save(model)), Choices())
