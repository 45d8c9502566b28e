"""--add-nms on heads that show what they are: it is right, or it refuses."""

import numpy as np
import onnx
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import trtsurgeon
from tests.heads.test_heads import raw_head
from tests.support.field import FIELD, field_model, field_models
from tests.support.graphs import Surgery, assert_same, f32, parse, save

pytestmark = pytest.mark.heavy

IMAGE = {"x": f32(np.random.default_rng(0).normal(size=(1, 3, 8, 8)))}
SSD = """(float[1,3,8,8] x) => (float[1,64,3] scores, float[1,64,4] boxes) {
    c = Conv(x, w3) r = Reshape(c, rows3) t = Transpose<perm=[0,2,1]>(r) scores = Softmax(t)
    b = Conv(x, w2) s = Reshape(b, rows2) u = Transpose<perm=[0,2,1]>(s) low = Sigmoid(u)
    high = Add(low, side) boxes = Concat<axis=2>(low, high) }"""
ONE_HEAD = """(float[1,3,8,8] x) => (float[1,A,B] y) {{
    b = Conv(x, w4) o = Conv(x, w1) c = Conv(x, w3) {body} r = Reshape(all, rows) {turn} }}"""


def model_of(text, **metadata):
    random = np.random.default_rng(1)
    constants = {f"w{n}": random.normal(size=(n, 3, 1, 1)) for n in range(1, 5)}
    constants |= {f"rows{n}": [1, n, 64] for n in (2, 3)} | {"rows": [1, -1, 64], "side": 0.3}
    grid = np.mgrid[:8, :8] * 8.0
    constants["anchors"] = np.concatenate([grid, np.full((2, 8, 8), 20.0)])[None]
    constants["cells"] = grid[None]
    model = parse(text, **{name: value for name, value in constants.items() if name in text})
    onnx.helper.set_model_props(model, metadata)
    return model


def one_head(body, channels_first=True, **metadata):
    turn = "y = Identity(r)" if channels_first else "y = Transpose<perm=[0,2,1]>(r)"
    return model_of(ONE_HEAD.format(body=body, turn=turn), **metadata)


def classes_of(model, **flags):
    found = Surgery(model, add_nms=True, **flags).run(IMAGE)
    return set(found["detection_classes"][0, : found["num_detections"].item()].tolist())


def test_the_first_column_of_a_softmax_is_the_background_unless_a_flag_says_otherwise():
    assert classes_of(model_of(SSD)) == {1, 2}
    assert classes_of(model_of(SSD), background_class=2) == {0, 1}
    assert classes_of(model_of(SSD), background_class=-1) == {0, 1, 2}
    with pytest.raises(trtsurgeon.BadInput, match="from 0 to 2"):
        classes_of(model_of(SSD), background_class=3)


DECODED = "d = Add(b, anchors) p = Sigmoid(c) "


@pytest.mark.parametrize("channels_first", [True, False])
def test_a_head_without_objectness_keeps_all_its_classes(channels_first):
    names = "{0: 'a', 1: 'b', 2: 'c'}"
    model = one_head(DECODED + "all = Concat<axis=1>(d, p)", channels_first, names=names)
    assert classes_of(model) == {0, 1, 2}


def test_a_class_is_not_taken_for_an_objectness():
    model = one_head(DECODED + "all = Concat<axis=1>(d, p)", channels_first=False)
    assert classes_of(model) == {0, 1, 2}
    assert classes_of(model, layout="yolov5") == {0, 1}


def test_boxes_that_are_not_decoded_are_refused_until_a_flag_vouches_for_them():
    model = one_head("q = Sigmoid(o) p = Sigmoid(c) all = Concat<axis=1>(b, q, p)", False)
    with pytest.raises(trtsurgeon.BadInput, match=r"not decoded.*--box-coding center"):
        classes_of(model, layout="yolov5")
    assert classes_of(model, box_coding="center") == {0, 1, 2}


def test_corners_in_one_head_are_not_taken_for_centres():
    body = "s = Conv(x, w2) t = Exp(s) low = Sub(cells, t) high = Add(cells, t) p = Sigmoid(c)"
    model = save(one_head(f"{body} all = Concat<axis=1>(low, high, p)"))
    assert "boxes as xyxy" in trtsurgeon.replace(model, add_nms=True).head
    with pytest.raises(trtsurgeon.BadInput, match="--box-format xyxy in place of --box-coding"):
        trtsurgeon.replace(model, add_nms=True, box_coding="center")


def test_keypoints_are_not_taken_for_classes():
    metadata = {"task": "pose", "names": "['a', 'b', 'c']", "kpt_shape": "[1, 3]"}
    model = one_head(DECODED + "all = Concat<axis=1>(d, p, c)", **metadata)
    with pytest.raises(trtsurgeon.BadInput, match="keypoints"):
        trtsurgeon.replace(save(model), add_nms=True, layout="yolov8")


@settings(max_examples=12)
@given(st.booleans(), st.booleans(), st.integers(-1, 2), st.integers(0, 99))
def test_the_flags_agree_with_a_plain_nms(best_class, class_agnostic, background_class, seed):
    flags = {"best_class": best_class, "class_agnostic": class_agnostic}
    trtsurgeon.replace(
        raw_head("2,7,300"),
        add_nms=True,
        layout="yolov8",
        background_class=background_class,
        **flags,
    )
    stored = {a.name: a.i for a in onnx.load("model.surgeon.onnx").graph.node[-1].attribute}
    assert stored.items() >= (flags | {"background_class": background_class}).items()
    assert trtsurgeon.compare(atol=0, rtol=0, seed=seed).verdict == "pass"


REAL = {
    "public/yolox_nano": "not decoded",
    "public/fastestdet": "not decoded",
    "public/yunet": "not decoded",
    "shapes/yolo11_pose": "keypoints",
    "shapes/yolo11_obb": "an angle",
    "shapes/yolo11_seg": "mask coefficients",
    "shapes/yolo26_e2e": "final",
    "shapes/rtdetr": "final",
    "graphs/detr": "logits",
    "graphs/rtdetr_v2": "logits",
}


@pytest.mark.parametrize("name", [name for name in REAL if name in field_models()])
def test_real_heads_that_it_would_get_wrong_are_refused(name):
    with pytest.raises(trtsurgeon.BadInput, match=REAL[name]):
        trtsurgeon.replace(field_model(name)[0], add_nms=True)


@pytest.mark.skipif(not field_models(), reason="needs the folder of real exports")
def test_real_heads_give_their_known_detections():
    def detections(name):
        path, feed = field_model(name)
        return Surgery(path, add_nms=True).run(feed)

    expected = dict(np.load(FIELD / "graphs/background_column.expected.npz"))
    assert_same(detections("graphs/background_column"), expected, atol=1e-6)
    for name, label, box in (
        ("public/ultraface_rfb320", 1, [0.350, 0.123, 0.526, 0.338]),
        ("public/yolofastest_xl", 0, [6.7, 20.2, 223.3, 321.4]),
    ):
        found = detections(name)
        assert found["detection_classes"][0, 0] == label
        np.testing.assert_allclose(found["detection_boxes"][0, 0], box, rtol=0.01)


def test_a_name_that_it_needs_is_told_apart_from_an_nms():
    model = parse(
        "(float[1,7,64] detection_boxes) => (float[1,7,64] y) { y = Relu(detection_boxes) }"
    )
    with pytest.raises(trtsurgeon.BadInput, match="uses the name 'detection_boxes'"):
        trtsurgeon.replace(save(model), add_nms=True)


def test_a_head_in_half_gives_results_in_half():
    model = parse("(float16[1,7,64] x) => (float16[1,7,64] y) { y = Abs(x) }")
    found = Surgery(model, add_nms=True, layout="yolov8").run(
        {"x": np.ones((1, 7, 64), np.float16)}
    )
    assert found["detection_boxes"].dtype == found["detection_scores"].dtype == np.float16
    assert found["num_detections"].item() == 3
