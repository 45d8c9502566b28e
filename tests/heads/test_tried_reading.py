"""Edited exports give the results of the unedited one, at once or with the flag that is named."""

import numpy as np
import onnx
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import trtsurgeon
from tests.support import families
from tests.support.edits import after, before, first_flags, scale_weights, with_metadata
from tests.support.families import ANCHORS, HEIGHT, NAMES, WIDTH, Layers, frame, ultralytics
from tests.support.field import FIELD
from tests.support.frames import EndToEnd, photos, plainly
from tests.support.graphs import Surgery, f32, save
from trtsurgeon.heads.metadata import Declared
from trtsurgeon.inputs.generate import trial_picture
from trtsurgeon.pipeline import Pipeline

LETTERBOX = {"resize": "letterbox", "pixel_max": 1}
AS_ULTRALYTICS = {**LETTERBOX, "iou_threshold": 0.7}
MEAN, STD = f32([0.485, 0.456, 0.406]), f32([0.229, 0.224, 0.225])


def trained():
    if not FIELD.exists():
        pytest.skip("needs the trained models")
    return onnx.load(FIELD / "shapes/yolo11.onnx")


def sides(model):
    return [dim.dim_value for dim in model.graph.input[0].type.tensor_type.shape.dim[2:]]


def detect(model, **flags):
    made = EndToEnd(model, **flags)
    found = made.detect(trial_picture()[::-1].copy())
    twin = plainly(made.pipeline, trial_picture()[::-1])
    assert len(found) > 2
    assert_alike(found, twin)
    return found


def assert_alike(found, expected):
    """A library that is not known does not clip."""
    assert found.classes.tolist() == expected.classes.tolist()
    np.testing.assert_allclose(found.scores, expected.scores, atol=1e-4)
    frame_size = [*trial_picture().shape[1::-1]] * 2
    boxes = (each.boxes.clip(0, frame_size) for each in (found, expected))
    np.testing.assert_allclose(*boxes, atol=0.05)


def refusal(model, message, **flags):
    with pytest.raises(trtsurgeon.BadInput, match=message) as raised:
        trtsurgeon.replace(save(model), **{"end_to_end": "add_nms" not in flags} | flags)
    return raised.value


ROWS = """rows = Transpose<perm=[0,2,1]>(RAW) centre, size, scores = Split<axis=2>(rows, parts)
    half = Div(size, two) low = Sub(centre, half) high = Add(centre, half) """
BEST = """which = ArgMax<axis=2>(scores) best = GatherElements<axis=2>(scores, which)
    label = Cast<to=1>(which) """
PARTS = {"parts": [2, 2, 3], "two": 2.0}


def best_class(model):
    return after(model, "float[1,n,6] Y", f"{ROWS} {BEST} Y = Concat<axis=2>(low, high, best, label)", **PARTS)  # fmt: skip


def best_class_apart(model):
    body = f"{ROWS} {BEST} B = Concat<axis=2>(low, high) S = Identity(best) C = Identity(label)"
    return after(model, "float[1,n,4] B, float[1,n,1] S, float[1,n,1] C", body, **PARTS)


def best_class_by_top_k(model):
    body = f"""{ROWS} best, which = TopK<axis=2>(scores, one) label = Cast<to=1>(which)
        Y = Concat<axis=2>(low, high, label, best)"""
    return after(model, "float[1,n,6] Y", body, **PARTS, one=[1])


def top_anchors(model):
    body = f"""{ROWS} {BEST} top, order = TopK<axis=1>(best, k) at = Tile(order, wide)
        Y = GatherElements<axis=1>(rows, at)"""
    return after(model, "float[1,96,7] Y", body, **PARTS, k=[96], wide=[1, 1, 7])


def scaled_by_a_layer(model):
    swap = np.eye(3)[::-1, :, None, None] / 255
    return before(model, [1, 3, *sides(model)], "IMAGE = Conv(X, w)", w=swap)


def top_rows(model):
    body = f"""{ROWS} {BEST} all = Concat<axis=2>(low, high, best, label)
        top, order = TopK<axis=1>(best, k) at = Tile(order, wide) Y = GatherElements<axis=1>(all, at)"""
    return after(model, "float[1,96,6] Y", body, **PARTS, k=[96], wide=[1, 1, 6])


def normalized(model):
    height, width = sides(model)
    body = "boxes, scores = Split<axis=1>(RAW, parts) shares = Div(boxes, sides) Y = Concat<axis=1>(shares, scores)"  # fmt: skip
    return after(model, "float[1,7,n] Y", body, parts=[4, 3], sides=f32([[width], [height]] * 2))


def transposed(model):
    return after(model, "float[1,n,7] Y", "Y = Transpose<perm=[0,2,1]>(RAW)")


def with_ones(model):
    anchors = model.graph.output[0].type.tensor_type.shape.dim[2].dim_value
    body = f"{ROWS} Y = Concat<axis=2>(centre, size, ones, scores)"
    return after(model, "float[1,n,8] Y", body, **PARTS, ones=np.ones((1, anchors, 1)))


def with_best_score(model):
    return after(model, "float[1,n,8] Y", f"{ROWS} {BEST} Y = Concat<axis=2>(centre, size, best, scores)", **PARTS)  # fmt: skip


def scores_first(model):
    return after(model, "float[1,n,7] Y", f"{ROWS} Y = Concat<axis=2>(scores, centre, size)", **PARTS)  # fmt: skip


def whole_bytes(model):
    body = (
        "wide = Cast<to=1>(X) planes = Transpose<perm=[0,3,1,2]>(wide) IMAGE = Div(planes, white)"
    )
    model = before(model, [1, *sides(model), 3], body, white=255.0)
    model.graph.input[0].type.tensor_type.elem_type = onnx.TensorProto.UINT8
    return model


def as_logits(model):
    body = """boxes, scores = Split<axis=1>(RAW, parts) safe = Max(scores, tiny) rest = Sub(one, safe)
        odds = Div(safe, rest) logits = Log(odds) Y = Concat<axis=1>(boxes, logits)"""
    return after(model, "float[1,7,n] Y", body, parts=[4, 3], one=1.0, tiny=1e-9)


def channels_last_bytes(model):
    body = "planes = Transpose<perm=[0,3,1,2]>(X) IMAGE = Div(planes, white)"
    return before(model, [1, *sides(model), 3], body, white=255.0)


def blue_first(model):
    return before(model, [1, 3, *sides(model)], "IMAGE = Gather<axis=1>(X, order)", order=[2, 1, 0])


def blue_first_bytes(model):
    body = """b, g, r = Split<axis=1>(X, ones) rgb = Concat<axis=1>(r, g, b) wide = Cast<to=1>(rgb)
        IMAGE = Mul(wide, step)"""
    return before(model, [1, 3, *sides(model)], body, ones=[1, 1, 1], step=0.00392157)


def stale(**entries):
    return lambda model: with_metadata(model, **entries)


EDITS = {
    "best class": best_class,
    "best class, said to be final": lambda m: with_metadata(best_class(m), end2end=True),
    "best class, two names": lambda m: with_metadata(best_class(m), names=["a", "b"]),
    "best class apart": best_class_apart,
    "best class by TopK": best_class_by_top_k,
    "top anchors": top_anchors,
    "scaled by a layer": scaled_by_a_layer,
    "normalized": normalized,
    "normalized best class": lambda m: best_class(normalized(m)),
    "transposed": transposed,
    "objectness of ones": with_ones,
    "best score as objectness": with_best_score,
    "scores first": scores_first,
    "uint8": whole_bytes,
    "channels last": channels_last_bytes,
    "blue first": blue_first,
    "blue first, in bytes": blue_first_bytes,
    "final": stale(end2end=True, args={"nms": True}),
    "a DETR": stale(head="RTDETRDecoder"),
    "one name fewer": stale(names=["a", "b"]),
    "more names": stale(names=list("abcde")),
    "rotated": stale(task="obb", names=["a", "b"]),
    "masks": stale(task="segment", names=["a"]),
    "keypoints": stale(task="pose", names=["a"], kpt_shape=[1, 2]),
}


@pytest.mark.parametrize("make", [ultralytics, pytest.param(trained, marks=pytest.mark.slow)])
@pytest.mark.parametrize("edit", EDITS)
def test_an_edit_changes_no_result(make, edit):
    expected, found = detect(make()), detect(EDITS[edit](make()))
    assert_alike(found, expected)
    assert found.names in (expected.names, None)
    assert (found.keypoints, found.masks) == (None, None)


@pytest.mark.parametrize("make", [ultralytics, pytest.param(trained, marks=pytest.mark.slow)])
@pytest.mark.parametrize(
    ("edit", "message"),
    [
        (as_logits, "not from 0 to 1"),
        (lambda model: scale_weights(model, 1 / 255), "barely responds"),
    ],
)
def test_what_only_the_user_knows_is_asked_for(make, edit, message):
    flags = first_flags(refusal(edit(make()), message))
    assert_alike(detect(edit(make()), **flags), detect(make()))


def test_a_head_that_shows_no_sign_of_itself_is_cured_flag_by_flag():
    model, flags = with_metadata(as_logits(ultralytics()), keep=False), dict(AS_ULTRALYTICS)
    for message in ("no sign of a head", "not from 0 to 1"):
        flags |= first_flags(refusal(model, message, **flags))
    assert_alike(detect(model, **flags), detect(ultralytics()))


def test_columns_are_mask_coefficients_only_beside_prototypes():
    model = with_metadata(ultralytics("obb"), task="segment")
    flags = first_flags(refusal(model, "score:3,unknown .*left out"))
    flags["head"] = flags["head"][0].replace("unknown", "angle")
    assert EndToEnd(model, **flags).pipeline.is_rotated


def test_pixels_are_not_scaled_twice_even_if_a_flag_says_so():
    model = with_metadata(channels_last_bytes(ultralytics()), keep=False)
    flags = {**AS_ULTRALYTICS, "head": "output0=box,score:3"}
    flags |= first_flags(refusal(model, "scales 'X' itself", **flags))
    assert_alike(detect(model, **flags), detect(ultralytics()))


def test_the_best_score_is_no_class_of_a_head_without_metadata():
    model = with_metadata(with_best_score(ultralytics()), keep=False)
    assert_alike(detect(model, **AS_ULTRALYTICS), detect(ultralytics()))


def test_uint8_does_not_say_how_frames_are_resized():
    model = with_metadata(whole_bytes(ultralytics()), keep=False)
    refusal(model, "does not say how its images are prepared")
    flags = {"resize": "letterbox", "iou_threshold": 0.7, "head": "output0=box,score:3"}
    assert_alike(detect(model, **flags), detect(ultralytics()))
    assert trtsurgeon.compare(images=photos()).verdict == "pass"


def test_uint8_that_the_graph_does_not_scale_is_not_told_to_take_fractions():
    model = before(ultralytics(), [1, 3, HEIGHT, WIDTH], "IMAGE = Cast<to=1>(X)")
    model.graph.input[0].type.tensor_type.elem_type = onnx.TensorProto.UINT8
    assert first_flags(refusal(model, "far too hard")) == {"pixel_max": 255}


def test_scores_behind_two_sigmoids_are_refused():
    body = f"{ROWS} again = Sigmoid(scores) Y = Concat<axis=2>(centre, size, again)"
    refusal(after(ultralytics(), "float[1,n,7] Y", body, **PARTS), "second Sigmoid")


def test_a_head_without_a_batch_axis_is_told_so():
    body = "rows = Squeeze(RAW, first) Y = Transpose(rows)"
    refusal(after(ultralytics(), "float[n,7] Y", body, first=[0]), "no batch axis")


def test_a_normalisation_in_the_graph_is_left_out_of_the_preparation():
    constants = {"mean": MEAN[:, None, None], "std": STD[:, None, None]}
    body = "centred = Sub(X, mean) IMAGE = Div(centred, std)"
    model = before(families.detr(), [1, 3, HEIGHT, WIDTH], body, **constants)
    assert_alike(detect(model), detect(families.detr()))
    strange = before(ultralytics(), [1, 3, HEIGHT, WIDTH], body, **constants)
    refusal(strange, "does not say how its images are prepared")


def test_a_yolox_that_takes_normalised_pixels_is_refused():
    model = scale_weights(families.yolox(), 255)
    flags = first_flags(refusal(model, "far too hard"))
    assert_alike(detect(model, **flags), detect(families.yolox()))


def test_boxes_in_the_pixels_of_another_size_are_refused():
    body = 'IMAGE = Resize<mode="linear">(X, , scales)'
    model = before(ultralytics(), [1, 3, 80, 120], body, scales=[1, 1, 0.8, 0.8])
    refusal(model, "resizes its image")
    body = "boxes, scores = Split<axis=1>(RAW, parts) far = Mul(boxes, three) Y = Concat<axis=1>(far, scores)"  # fmt: skip
    refusal(after(ultralytics(), "float[1,7,n] Y", body, parts=[4, 3], three=3.0), "fits neither")


@pytest.mark.parametrize(("boxes", "points"), [(True, True), (True, False), (False, True)])
def test_boxes_and_keypoints_have_their_own_units(boxes, points):
    pair = [WIDTH, HEIGHT]
    units = (pair * 2 if boxes else [1] * 4) + [1] * 3 + [*(pair if points else [1, 1]), 1] * 2
    model = after(ultralytics("pose"), "float[1,13,n] Y", "Y = Div(RAW, units)", units=f32(units)[:, None])  # fmt: skip
    found, expected = detect(model), detect(ultralytics("pose"))
    assert_alike(found, expected)
    np.testing.assert_allclose(found.keypoints, expected.keypoints, atol=0.01)


def test_keypoints_may_have_an_output_of_their_own():
    outputs = ", ".join(f"float[1,{n},{ANCHORS}] {name}" for name, n in ("B4", "S3", "K6"))
    model = after(ultralytics("pose"), outputs, "B, S, K = Split<axis=1>(RAW, parts)", parts=[4, 3, 6])  # fmt: skip
    found, expected = detect(model), detect(ultralytics("pose"))
    assert_alike(found, expected)
    np.testing.assert_allclose(found.keypoints, expected.keypoints, atol=0.01)


def test_corners_that_the_graph_hides_are_not_taken_for_centres():
    body = f"{ROWS} corners = Concat<axis=2>(low, high) hidden = Max(corners, corners) Y = Concat<axis=2>(hidden, scores)"  # fmt: skip
    model = after(ultralytics(), "float[1,n,7] Y", body, **PARTS)
    flags = first_flags(refusal(model, "read as xyxy"))
    assert_alike(detect(model, **flags), detect(ultralytics()))


def test_centres_in_an_output_of_their_own_are_not_taken_for_corners():
    body = f"{ROWS} both = Concat<axis=2>(centre, size) B = Max(both, both) S = Identity(scores)"
    model = after(ultralytics(), "float[1,n,4] B, float[1,n,3] S", body, **PARTS)
    flags = first_flags(refusal(with_metadata(model, keep=False), "read as cxcywh", add_nms=True))
    assert flags == {"box_format": "cxcywh"}
    assert "cxcywh" in trtsurgeon.replace("model.onnx", add_nms=True, **flags).head


def crowded():
    """Its boxes are so large that neighbours overlap, as a trained head's do on one object."""
    body = f"{ROWS} wide = Mul(size, twenty) all = Concat<axis=2>(centre, wide, scores) Y = Transpose<perm=[0,2,1]>(all)"  # fmt: skip
    return after(ultralytics(), f"float[1,7,{ANCHORS}] Y", body, **PARTS, twenty=20.0)


@pytest.mark.parametrize("make", [crowded, pytest.param(trained, marks=pytest.mark.slow)])
def test_top_rows_with_duplicates_get_an_nms(make):
    assert_alike(detect(with_metadata(top_rows(make()), end2end=True)), detect(make()))


def test_top_rows_without_duplicates_get_an_nms_only_if_it_is_asked_for():
    model = ultralytics(final=True)
    assert len(detect(model, iou_threshold=0.1)) < len(detect(model))
    assert trtsurgeon.compare(images=photos()).verdict == "pass"


@pytest.mark.parametrize("edit", [best_class, best_class_apart, with_ones, as_logits])
def test_add_nms_reads_what_end_to_end_reads(edit):
    feed = {"images": f32(frame(HEIGHT, WIDTH).transpose(2, 0, 1)[None] / 255)}
    flags = {"add_nms": True, "best_class": True}
    expected = Surgery(ultralytics(), **flags).run(feed)
    if edit is as_logits:
        flags |= first_flags(refusal(edit(ultralytics()), "not from 0 to 1", **flags))
    found = Surgery(edit(ultralytics()), **flags).run(feed)
    assert expected["num_detections"].item() > 2
    for name, array in expected.items():
        np.testing.assert_allclose(found[name], array, atol=1e-4)
    assert trtsurgeon.compare(inputs=feed).verdict == "pass"


def test_classes_from_a_table_or_from_one_keep_their_numbers():
    expected = detect(ultralytics())
    for nodes, ids in (
        ("id = Gather(ids, which)", [3, 90, 7]),
        ("id = Add(which, one)", [1, 2, 3]),
    ):
        body = f"{ROWS} {BEST} {nodes} number = Cast<to=1>(id) Y = Concat<axis=2>(low, high, best, number)"  # fmt: skip
        model = after(ultralytics(), "float[1,n,6] Y", body, **PARTS, ids=ids, one=1)
        found = detect(model)
        assert found.classes.tolist() == np.take(ids, expected.classes).tolist()
        assert found.names in (None, expected.names)


def one_sigmoid(gains, biases, grown="Exp(log)", **metadata):
    """[1,N,4+C] whose last columns come from one layer. A bias of -9 is a trained silence."""
    layers = Layers()
    body = layers.boxes().replace("Exp(log)", grown) + layers.columns(
        "logits", len(gains), 1, biases
    )
    layers.constants["logits_map_w"] *= np.reshape(gains, (-1, 1, 1, 1))
    body += """chances = Sigmoid(logits) all = Concat<axis=1>(centres, sizes, chances)
        y = Transpose<perm=[0,2,1]>(all)"""
    return layers.model(body, {"y": f"{ANCHORS},{4 + len(gains)}"}, **metadata)


@pytest.mark.parametrize("grown", ["Exp(log)", "Softplus(log)"])
@pytest.mark.parametrize("flags", [{"add_nms": True}, {"end_to_end": True, **LETTERBOX}])
def test_the_run_tells_an_objectness_from_a_class(grown, flags):
    def reading(*head):
        named = {} if "add_nms" in flags else {"box_format": "cxcywh"}
        return trtsurgeon.replace(save(one_sigmoid(*head, grown)), **flags, **named).head

    assert "y=box,score:3 " in reading([9, 9, 9], [-12, -12, -12])
    assert "y=box,objectness,score:2 " in reading([9, 2, 2], [-12, 0, 0])


def test_an_objectness_that_may_come_last_is_asked_about():
    model, flags = one_sigmoid([2, 2, 9], [0, 0, -12]), {"add_nms": True}
    flags |= first_flags(refusal(model, "last score could be an objectness", **flags))
    assert "y=box,score:2,objectness " in trtsurgeon.replace("model.onnx", **flags).head


@pytest.mark.parametrize("has_metadata", [True, False])
def test_an_objectness_that_the_graph_has_multiplied_in_counts_once(has_metadata):
    body = """box, found, classes = Split<axis=2>(RAW, parts) both = Mul(classes, found)
        Y = Concat<axis=2>(box, found, both)"""
    model = after(families.yolov5(has_metadata), "float[1,n,8] Y", body, parts=[4, 1, 3])
    assert_alike(detect(model, library="yolov5"), detect(families.yolov5()))


def objectness_apart(model, classes):
    outputs = f"float[1,{ANCHORS},4] B, float[1,{ANCHORS},{classes}] S, float[1,{ANCHORS},1] O"
    return after(model, outputs, "B, O, S = Split<axis=2>(RAW, parts)", parts=[4, 1, classes])


def test_an_objectness_in_an_output_of_its_own_may_follow_the_classes():
    assert_alike(detect(objectness_apart(families.yolov5(), 3)), detect(families.yolov5()))


def test_one_that_the_graph_does_not_show_gets_a_cure_that_names_it():
    model, flags = objectness_apart(one_sigmoid([9, 2, 2], [-12, 0, 0]), 2), {"add_nms": True}
    flags |= first_flags(refusal(model, "needs one box and one group", **flags))
    assert "S=score:2 O=objectness " in trtsurgeon.replace("model.onnx", **flags).head


def test_names_that_fit_the_columns_go_before_the_run():
    def reading(gains, biases, names):
        model = save(one_sigmoid(gains, biases, names=names, stride=32))
        return trtsurgeon.replace(model, add_nms=True).head

    assert "y=box,score:3 " in reading([9, 2, 2], [-12, 0, 0], NAMES)
    assert "y=box,objectness,score:2 " in reading([9, 9, 9], [-12, -12, -12], NAMES[:2])


def test_a_first_score_that_is_as_silent_as_another_is_asked_about():
    model = one_sigmoid([9, 9, 2], [-12, -14, 0], "Softplus(log)")
    error = refusal(model, "could be an objectness", add_nms=True)
    for spelled in ("y=box,objectness,score:2", "y=box,score:3"):
        assert f"--head {spelled}" in error.cure
        assert f"{spelled} " in trtsurgeon.replace("model.onnx", add_nms=True, head=spelled).head


@pytest.mark.parametrize(
    ("gain", "bias", "metadata", "is_multiplied"),
    [
        (0.01, 0, {}, False),
        (0.5, 0, {}, False),
        (0.01, 4, {}, False),
        (0.01, 0, {"stride": 32, "names": ["a"]}, False),
        (0.01, 4, {"stride": 32, "names": ["a"]}, True),
    ],
)
def test_an_untrained_class_column_is_left_out_of_the_score(gain, bias, metadata, is_multiplied):
    model = one_sigmoid([4, gain], [-3, bias], **metadata)
    head = "y=box,objectness,score" if is_multiplied else "y=box,score,unknown"
    assert_alike(detect(model, **LETTERBOX), detect(model, head=head, **LETTERBOX))


def test_a_trained_class_column_stays_in_the_score():
    layers = Layers()
    body = f"""{layers.boxes()} {layers.scores("found", 1, -1)} {layers.scores(channels=1, bias=1)}
        all = Concat<axis=1>(centres, sizes, found, scores) y = Transpose<perm=[0,2,1]>(all)"""
    model = save(layers.model(body, {"y": f"{ANCHORS},6"}))
    assert "objectness" in trtsurgeon.replace(model, end_to_end=True, **LETTERBOX).head


@pytest.mark.parametrize("logits", [[4], [4, 5, 6, 7], [5, 6, 7]])
def test_an_objectness_may_be_a_logit_too(logits):
    body = """safe = Clip(RAW, tiny, most) rest = Sub(one, safe) odds = Div(safe, rest) logs = Log(odds)
        Y = Where(chosen, logs, RAW)"""
    constants = {"one": 1.0, "tiny": 1e-6, "most": 1 - 1e-6, "chosen": np.isin(range(8), logits)}
    model = after(families.yolov5(), "float[1,n,8] Y", body, **constants)
    flags = {"head": "Y=box,objectness,score:3", "box_format": "cxcywh"}
    flags |= first_flags(refusal(model, "not from 0 to 1", **flags))
    assert_alike(detect(model, **flags), detect(families.yolov5()))


def test_probabilities_get_no_second_activation():
    refusal(ultralytics(), "Leave out --score-activation", score_activation="sigmoid")


def test_a_background_in_the_last_column_is_asked_for():
    layers = Layers()
    body = f"""{layers.boxes()} corners = Concat<axis=1>(low, high)
        boxes = Transpose<perm=[0,2,1]>(corners) {layers.columns("logits", 3, 4, [0, 0, 6])}
        rows = Transpose<perm=[0,2,1]>(logits) scores = Softmax(rows)"""
    model = layers.model(body, {"scores": f"{ANCHORS},3", "boxes": f"{ANCHORS},4"})
    flags = first_flags(refusal(model, "as a background has", **LETTERBOX))
    assert set(detect(model, score_threshold=0.1, **LETTERBOX, **flags).classes) <= {0, 1}


def test_a_detr_with_its_softmax_keeps_its_background_last():
    model = after(families.detr(), "float[1,n,5] Y", "Y = Softmax(RAW)")
    flags = {"resize": "stretch", "pixel_max": 1, "mean": MEAN, "std": STD}
    assert_alike(detect(model, **flags), detect(families.detr()))


@pytest.mark.parametrize(
    ("shape", "body"),
    [
        ("1,n,4,2", "flat = Concat<axis=2>(RAW, RAW) most = Slice(flat, zero, eight, two) M = Reshape(most, masks)"),
        ("1,5", "sums = ReduceSum<keepdims=0>(RAW, one) M = Tanh(sums)"),
    ],
)  # fmt: skip
def test_no_output_is_dropped_in_silence(shape, body):
    constants = {"zero": [0], "one": [1], "two": [2], "eight": [8], "masks": [1, -1, 4, 2]}
    outputs = f"float[1,n,5] Y, float[{shape}] M"
    model = after(families.detr(), outputs, f"Y = Identity(RAW) {body}", **constants)
    flags = first_flags(refusal(model, "'M'"))
    assert flags == {"head": ["M=values"]}
    assert_alike(detect(model, **flags), detect(families.detr()))
    if shape.count(",") == 3:
        refusal(model, "mask columns of 'M'", head="M=mask")


def test_the_heads_own_maps_go_without_asking():
    model = families.yolov5()
    model.graph.output.append(onnx.helper.make_tensor_value_info("log_map", 1, [1, 2, 8, 12]))
    assert_alike(detect(model), detect(families.yolov5()))


@given(st.dictionaries(st.integers(0, 9), st.text(max_size=4)), st.sampled_from([int, str]))
def test_class_names_go_by_their_keys(names, key):
    read = Declared.read({"names": repr({key(n): name for n, name in names.items()})}).names
    assert read == tuple(names.get(n, str(n)) for n in range(max(names, default=-1) + 1))


@settings(max_examples=8)
@given(st.lists(st.integers(0, 2), min_size=1, unique=True))
def test_class_names_follow_the_columns_that_an_edit_keeps(kept):
    columns = [0, 1, 2, 3, *(4 + n for n in kept)]
    model = after(ultralytics(), f"float[1,{len(columns)},n] Y", "Y = Gather<axis=1>(RAW, at)", at=columns)  # fmt: skip
    assert EndToEnd(model).pipeline.head.class_names == tuple(NAMES[n] for n in kept)


def top_pairs(model):
    """As in YOLO26: the best of all anchors' classes, each with its place modulo their number."""
    body = f"""{ROWS} flat = Flatten(scores) top, at = TopK(flat, k) place = Unsqueeze(at, last)
        which = Mod(place, three) anchor = Div(place, three) label = Cast<to=1>(which)
        best = Unsqueeze(top, last) corners = Concat<axis=2>(low, high) wide = Tile(anchor, four)
        box = GatherElements<axis=1>(corners, wide) Y = Concat<axis=2>(box, best, label)"""
    return after(model, "float[1,30,6] Y", body, **PARTS, k=[30], last=[2], three=3, four=[1, 1, 4])


@pytest.mark.parametrize("choose", [best_class, best_class_by_top_k, top_pairs])
def test_class_names_follow_the_columns_that_a_class_is_chosen_from(choose):
    at = [0, 1, 2, 3, 6, 4, 5]
    model = after(ultralytics(), "float[1,7,n] Y", "Y = Gather<axis=1>(RAW, at)", at=at)
    assert EndToEnd(choose(model)).pipeline.head.class_names == (NAMES[2], NAMES[0], NAMES[1])


def with_own_threshold(threshold):
    body = """box, score, label = Split<axis=2>(RAW, parts) passes = Greater(score, least)
        Y = Where(passes, RAW, zero)"""
    constants = {"parts": [4, 1, 1], "least": threshold, "zero": 0.0}
    return after(ultralytics(final=True), "float[1,30,6] Y", body, **constants)


def test_a_threshold_that_is_printed_is_the_one_in_force():
    flags = first_flags(refusal(with_own_threshold(0.4), "up to 0.4", score_threshold=0.1))
    assert detect(with_own_threshold(0.4), **flags).scores.min() > 0.4
    for own, printed in ((0.4, 0.4), (0.1, 0.25)):
        steps = trtsurgeon.replace(save(with_own_threshold(own)), end_to_end=True).pipeline
        assert steps["Results"] == f"score above {printed}, no NMS added, at most 30, clipped to the frame"  # fmt: skip


def test_a_limit_above_the_models_own_is_refused():
    flags = first_flags(refusal(ultralytics(final=True), "only 30 rows", max_detections=31))
    assert EndToEnd(ultralytics(final=True), **flags).pipeline.selection.max_detections == 30


def test_a_model_that_onnxruntime_cannot_run_is_read_from_its_graph(caplog):
    model = before(
        ultralytics(),
        [1, 3, HEIGHT, WIDTH],
        "d = Cast<to=11>(X) a = Asinh(d) IMAGE = Cast<to=1>(a)",
    )
    result = trtsurgeon.replace(save(model), end_to_end=True, **LETTERBOX)
    metadata = {entry.key: entry.value for entry in onnx.load(result.output).metadata_props}
    assert Pipeline.read(metadata).head.class_names == tuple(NAMES)
    assert "was not tried" in caplog.text


def test_one_class_that_was_cut_from_many_stays_in_the_score():
    model = one_sigmoid([4, 2, 2], [-3, 0, 0])
    model = after(model, "float[1,n,6] Y", "Y = Gather<axis=2>(RAW, at)", at=[0, 1, 2, 3, 4, 6])
    assert "objectness" in trtsurgeon.replace(save(model), end_to_end=True, **LETTERBOX).head


@pytest.mark.parametrize("flags", [{"add_nms": True}, {"end_to_end": True}])
def test_an_nms_by_the_rows_own_classes_builds(flags):
    trtsurgeon.replace(save(best_class(ultralytics())), **flags)
    shapes = "frames:1x9x9x3" if "end_to_end" in flags else None
    assert "SurgeonDetectionNms" in trtsurgeon.build(fp16=True, runtime="rtx", opt_shapes=shapes).plugins  # fmt: skip
