"""--library, further inputs, and outputs that belong together."""

import json
from pathlib import Path

import numpy as np
import onnx
import pytest
from onnx import helper

import trtsurgeon
from tests.support import families
from tests.support.edits import after, with_metadata
from tests.support.families import ANCHORS, HEIGHT, PLAIN_PIXELS, WIDTH, Layers, frame
from tests.support.frames import EndToEnd, photos, plainly
from tests.support.graphs import f32, parse, run, save
from trtsurgeon.accuracy.detectors import onnx_detector
from trtsurgeon.graph import inference
from trtsurgeon.heads import read_heads
from trtsurgeon.heads.choices import Choices
from trtsurgeon.heads.evidence import Evidence
from trtsurgeon.heads.libraries import LIBRARIES
from trtsurgeon.pipeline import reference
from trtsurgeon.rules.standard import standard_model

PIXELS = frame(120, 90)
LETTERBOX = {"resize": "letterbox", "pixel_max": 1}


def assert_alike(model, expected_model):
    found, expected = model.detect(PIXELS), expected_model.detect(PIXELS)
    assert len(expected) > 1
    assert found.classes.tolist() == expected.classes.tolist()
    np.testing.assert_allclose(found.boxes, expected.boxes, atol=1e-3)
    np.testing.assert_allclose(found.scores, expected.scores, atol=1e-6)


def taking(model, **inputs):
    for name, (kind, shape) in inputs.items():
        model.graph.input.append(helper.make_tensor_value_info(name, kind, shape))
    return model


def corners(scale=1.0, tail="boxes = Identity(rows)", shape=f"{ANCHORS},4", **constants):
    """Corner boxes beside scores, as PP-YOLOE and darknet give them."""
    layers = Layers()
    body = f"""{layers.boxes(scale)} both = Concat<axis=1>(low, high)
        rows = Transpose<perm=[0,2,1]>(both) {tail} {layers.scores()}"""
    layers.constants |= constants
    return layers.model(body, {"boxes": shape, "scores": f"3,{ANCHORS}"})


@pytest.mark.parametrize(
    ("make", "library", "frames", "results"),
    [
        (lambda: families.yolov5(False), "yolov7", "letterbox to 64x96, RGB, 0 to 1", "above 0.25, best class, greedy NMS by class at IoU above 0.45, at most 300, clipped"),
        (corners, "ppyoloe", "stretch to 64x96, RGB, 0 to 1", "above 0.5, every class, greedy NMS by class at IoU above 0.7"),
        (lambda: families.detr(True), "dfine", "stretch to 64x96, RGB, 0 to 1", "above 0.4, every class, no NMS added, at most 96"),
        (lambda: families.detr(True), "rf-detr", "std 0.229,0.224,0.225", "at most 96, clipped"),
    ],
)  # fmt: skip
def test_a_library_gives_its_preparation_and_thresholds(make, library, frames, results):
    steps = trtsurgeon.replace(save(make()), end_to_end=True, library=library).pipeline
    assert steps["Defaults"] == LIBRARIES[library].name
    assert steps["Frames"].endswith(frames)
    assert results in steps["Results"]
    assert trtsurgeon.compare(images=photos([(50, 70)])).verdict == "pass"


@pytest.mark.parametrize(
    ("make", "library", "own", "unnamed"),
    [
        (lambda: families.detr(True), "rtdetr", "score above 0.6", "score above 0.5"),
        (families.ssd, "ultraface", "IoU above 0.3", "IoU above 0.5"),
    ],
)
def test_a_head_of_many_libraries_has_thresholds_of_its_own(make, library, own, unnamed):
    for flags, expected in (({"library": library}, own), ({}, unnamed)):
        result = trtsurgeon.replace(save(make()), end_to_end=True, **flags, **PLAIN_PIXELS, mean=0, std=1)  # fmt: skip
        assert expected in result.pipeline["Results"]


@pytest.mark.parametrize(
    ("make", "library"), [(corners, "rtdetr"), (corners, "centernet"), (families.detr, "yolov7")]
)
def test_a_library_of_another_kind_is_refused(make, library):
    with pytest.raises(trtsurgeon.BadInput, match=f"unlike those of {LIBRARIES[library].name}"):
        trtsurgeon.replace(save(make()), end_to_end=True, library=library)


def with_nodes(model, body, **constants):
    """The nodes make a further output, MORE."""
    outputs = f"float[1,{ANCHORS},5] Y, float[] MORE"
    return after(model, outputs, f"Y = Identity(RAW) {body}", **constants)


def test_a_deim_with_a_vit_takes_normalized_pixels():
    body = "MORE = Conv<strides=[16,16]>(picture, patches)"
    model = with_nodes(families.detr(True), body, picture=np.zeros((1, 3, 16, 16)), patches=np.ones((4, 3, 16, 16)))  # fmt: skip
    assert "mean 0.485" in EndToEnd(model, library="deim", head="MORE=values").result.pipeline["Frames"]  # fmt: skip
    assert "mean" not in EndToEnd(families.detr(True), library="deim").result.pipeline["Frames"]


@pytest.mark.parametrize(("queries", "limit"), [((500, 300), 100), ((300, 300), None)])
def test_a_detr_whose_encoder_samples_too_keeps_100(queries, limit):
    grids = {f"grid{n}": np.zeros((1, count, 1, 2)) for n, count in enumerate(queries)}
    body = "a = GridSample(map, grid0) b = GridSample(map, grid1) MORE = Concat<axis=2>(a, b)"
    model = with_nodes(families.detr(True), body, map=np.zeros((1, 1, 2, 2)), **grids)
    opened = standard_model(save(model))
    assert Evidence(opened).detr_limit(read_heads(opened)[0]) == limit


def test_boxes_with_an_axis_for_the_classes_are_read_beside_the_scores():
    shares = 1 / f32([[WIDTH], [HEIGHT]])
    model = corners(shares, "boxes = Unsqueeze(rows, third)", f"{ANCHORS},1,4", third=[2])
    assert_alike(EndToEnd(model, library="darknet"), EndToEnd(corners(), library="darknet"))


SPREAD = "four = Tile(pair, twice) row = Unsqueeze(four, second)"
SHIFTED = "Add(kept_boxes, overlap)"
SWAPPED = "pair = Gather<axis=1>(given, swap)"


@pytest.mark.parametrize(
    ("tail", "is_normalized", "values"),
    [
        (f"pair = Identity(given) {SPREAD} boxes = Mul(rows, row)", True, [[96, 64]]),
        (f"{SWAPPED} {SPREAD} boxes = Mul(rows, row)", True, [[64, 96]]),
        (f"{SWAPPED} {SPREAD} boxes = Div(rows, row)", False, [[1, 1]]),
        (f"""own = Div(given, other) up = Add(own, nudge) whole = Floor(up)
            pair = Gather<axis=1>(whole, swap) {SPREAD} boxes = Mul(rows, row)""", True, [[64, 96], [1, 1]]),
    ],
    ids=["width first", "height first", "scale_factor", "im_shape and scale_factor"],
)  # fmt: skip
def test_further_inputs_are_known_by_their_use(tail, is_normalized, values):
    scale = 1 / f32([[WIDTH], [HEIGHT]]) if is_normalized else 1
    model = corners(scale, tail, twice=[1, 2], second=[1], swap=[1, 0], nudge=0.5)
    names = ["given", "other"][: len(values)]
    made = EndToEnd(taking(model, **dict.fromkeys(names, (1, [1, 2]))), library="ppyoloe")
    assert [list(fixed.values) for fixed in made.pipeline.fixed_inputs] == values
    assert_alike(made, EndToEnd(corners(), library="ppyoloe"))


@pytest.mark.parametrize(("step", "value"), [("Identity", True), ("Not", False)])
def test_a_mask_shows_every_pixel_whichever_value_means_padding(step, value):
    tail = f"""shown = {step}(given) ones = Cast<to=1>(shown) counts = CumSum(ones, axis)
        most = ReduceMax<keepdims=0>(counts) unit = Div(most, side) boxes = Mul(rows, unit)"""
    model = taking(corners(1, tail, axis=1, side=8.0), given=(9, [1, 8, 8]))
    made = EndToEnd(model, box_format="xyxy", **PLAIN_PIXELS)
    assert (reference.network_feed([PIXELS], made.pipeline)[0]["given"] == value).all()


def with_list(last="Identity(kept_boxes)", background=-1, least=0.01):
    """Paddle's multi-class NMS behind the corners."""
    tail = f"{SWAPPED} {SPREAD} boxes = Div(rows, row)"
    model = taking(corners(1, tail, twice=[1, 2], second=[1], swap=[1, 0]), given=(1, [1, 2]))
    ending = parse(
        f"""() => (float[n,6] list, int32[1] count) {{
        found = NonMaxSuppression(boxes, scores, most, overlap, least)
        found_classes = Gather<axis=1>(found, one) apart = Sub(found_classes, background)
        wanted = NonZero(apart) wanted_rows = Squeeze(wanted, first) picks = Gather(found, wanted_rows)
        classes = Gather<axis=1>(picks, second) places = Gather<axis=1>(picks, third)
        starts = Mul(classes, anchors) flat_places = Add(starts, places) every = Reshape(scores, all)
        kept_scores = Gather(every, flat_places) list_places = Reshape(places, all)
        image_boxes = Squeeze(boxes, first) kept_boxes = Gather(image_boxes, list_places)
        final_boxes = {last} labels = Cast<to=1>(classes)
        list = Concat<axis=1>(labels, kept_scores, final_boxes)
        length = Shape<end=1>(list) count = Cast<to=6>(length) }}""",
        **{"most": [100], "overlap": [0.3], "least": [least], "first": [0], "third": [2]},
        **{"anchors": ANCHORS, "all": [-1], "one": 1, "background": [background]},
    ).graph
    model.graph.ClearField("output")
    for part in ("node", "initializer", "output"):
        getattr(model.graph, part).extend(getattr(ending, part))
    return model


def test_a_list_behind_an_nms_gives_way_to_each_images_rows():
    with pytest.raises(trtsurgeon.BadInput, match=r"list of any length.*--library"):
        EndToEnd(with_list(), **PLAIN_PIXELS)
    made, pixels = EndToEnd(with_list(), library="ppyoloe"), frame(HEIGHT, WIDTH)
    rows = run("model.onnx", reference.network_feed([pixels], made.pipeline)[0])["list"]
    rows = rows[np.argsort(-rows[:, 1])][: (rows[:, 1] > 0.5).sum()]
    found = made.detect(pixels)
    assert len(found) > 1
    np.testing.assert_allclose(np.c_[found.classes, found.scores, found.boxes], rows, atol=1e-4)
    assert trtsurgeon.compare(images=photos()).verdict == "pass"
    detector = onnx_detector(Path("model.onnx"), Choices(library="ppyoloe"))
    feed = reference.network_feed([pixels], detector.pipeline)[0]
    assert detector.start()(feed).keys() == {"boxes", "scores"}


@pytest.mark.parametrize(
    "edit",
    [{"last": SHIFTED}, {"last": SHIFTED, "least": 1.0}, {"background": 1}],
    ids=["shifted", "shifted, and empty on the test picture", "without one class"],
)
def test_a_list_that_is_edited_behind_its_nms_is_refused(edit):
    with pytest.raises(trtsurgeon.BadInput, match="list of any length") as refused:
        EndToEnd(with_list(**edit), library="ppyoloe")
    assert "--library" not in str(refused.value)


@pytest.mark.parametrize("change", [{"batch": 2}, {"batch": "any"}, {"input_size": "96x128"}])
def test_a_list_is_cut_off_before_the_batch_or_size_is_changed(change):
    made = EndToEnd(with_list(), library="ppyoloe", **change)
    assert trtsurgeon.compare(images=photos([(50, 70)])).verdict == "pass"
    bare = EndToEnd(corners(), library="ppyoloe", iou_threshold=0.3, **change)
    feed = {"frames": np.stack([PIXELS] * (2 if "batch" in change else 1))}
    assert bare.run(feed)["num_detections"].all()
    np.testing.assert_equal(made.run(feed), bare.run(feed))


@pytest.mark.parametrize(("rows", "change"), [(1, {}), ("M", {"input_size": "96x128"})])
def test_a_scale_may_declare_another_batch_than_the_image(rows, change):
    tail = f"{SWAPPED} {SPREAD} boxes = Div(rows, row)"
    model = taking(corners(1, tail, twice=[1, 2], second=[1], swap=[1, 0]), given=(1, [rows, 2]))
    for value in (model.graph.input[0], *model.graph.output):
        value.type.tensor_type.shape.dim[0].dim_param = "N"
    made = EndToEnd(model, library="ppyoloe", **change)
    np.savez("frames.npz", frames=np.stack([frame(50, 70, seed) for seed in range(3)]))
    assert trtsurgeon.compare(inputs="frames.npz").verdict == "pass"
    assert_alike(made, EndToEnd(corners(), library="ppyoloe", **change))


@pytest.mark.parametrize("zeros", ["sides = Shape(RAW) zeros = ConstantOfShape(sides)", ""])
def test_zeros_of_any_size_that_are_added_change_nothing(zeros, monkeypatch):
    """YOLOv5-face's exporter adds its columns to a tensor of zeros."""
    monkeypatch.setattr(inference, "_LARGEST_READ", 2 * ANCHORS)
    body = f"{zeros} Y = Add({'zeros' if zeros else 'stored'}, RAW)"
    stored = np.zeros((1, ANCHORS, 8))
    model = after(families.yolov5(False), f"float[1,{ANCHORS},8] Y", body, stored=stored)
    assert_alike(EndToEnd(model, **LETTERBOX), EndToEnd(families.yolov5(False), **LETTERBOX))


def test_an_added_nms_gives_way_with_its_settings():
    flags = {"score_threshold": 0.4, "iou_threshold": 0.2, "max_detections": 5, "best_class": False}
    added = trtsurgeon.replace(save(families.ultralytics()), "added.onnx", add_nms=True, **flags)
    made = EndToEnd(added.output)
    assert trtsurgeon.compare(images=photos([(50, 70)])).verdict == "pass"
    assert_alike(made, EndToEnd(families.ultralytics(), **flags))


def test_top_rows_that_are_only_joined_into_a_list():
    body = "LIST = Reshape(RAW, joined) COUNT = Identity(rows)"
    model = families.ultralytics(final=True)
    model = after(model, "float[30,6] LIST, int64[1] COUNT", body, joined=[-1, 6], rows=[30])
    with pytest.raises(trtsurgeon.BadInput, match="add --library rtdetr"):
        EndToEnd(model)
    made = EndToEnd(model, library="ultralytics")
    assert trtsurgeon.compare(images=photos()).verdict == "pass"
    assert_alike(made, EndToEnd(families.ultralytics(final=True)))


@pytest.mark.parametrize("box_format", ["xyxy", "cxcywh"])
def test_no_flag_makes_coordinates_of_offsets_from_priors(box_format):
    layers = Layers()
    body = f"{layers.columns('boxes', 4)} {layers.scores(bias=-5)}"
    model = layers.model(body, {"boxes": f"4,{ANCHORS}", "scores": f"3,{ANCHORS}"})
    with pytest.raises(trtsurgeon.BadInput, match=r"a side below 0.*with its decoding"):
        EndToEnd(model, box_format=box_format, **PLAIN_PIXELS)


def test_an_input_of_no_known_use_is_refused():
    tail = f"pair = Identity(given) {SPREAD} boxes = Add(rows, row)"
    model = taking(corners(1, tail, twice=[1, 2], second=[1]), given=(1, [1, 2]))
    with pytest.raises(trtsurgeon.BadInput, match="'given', which a frame does not give"):
        EndToEnd(model, library="ppyoloe")


def test_final_rows_that_keep_a_traced_batch_of_one():
    model = families.ultralytics(final=True)
    body = """first = Reshape(RAW, traced) BOXES, score, label = Split<axis=2>(first, parts)
        SCORES = Squeeze(score, last) class = Squeeze(label, last) LABELS = Cast<to=7>(class)"""
    outputs = "int64[1,30] LABELS, float[N,30,4] BOXES, float[1,30] SCORES"
    model = after(model, outputs, body, traced=[1, 30, 6], parts=[4, 1, 1], last=[2])
    model.graph.input[0].type.tensor_type.shape.dim[0].dim_param = "N"
    made = EndToEnd(model, box_format="xyxy")
    assert onnx.load("model.surgeon.onnx").graph.input[0].type.tensor_type.shape.dim[0].dim_value
    assert_alike(made, EndToEnd(families.ultralytics(final=True)))


def two_heads():
    layers = Layers()
    body = f"""{layers.boxes()} {layers.scores()} {layers.scores("other")}
        aux = Concat<axis=1>(centres, sizes, other) main = Concat<axis=1>(centres, sizes, scores)"""
    return layers.model(body, dict.fromkeys(["aux", "main"], f"7,{ANCHORS}"))


def test_of_a_training_head_and_a_main_one_the_main_one_is_taken(caplog):
    assert EndToEnd(two_heads(), library="yolov9").pipeline.head.outputs == ["main"]
    assert "add --head main=values" in caplog.text
    assert trtsurgeon.compare(images=photos()).verdict == "pass"
    assert EndToEnd(two_heads(), head="main=values", **LETTERBOX).pipeline.head.outputs == ["aux"]


def test_landmarks_between_the_objectness_and_the_class_come_through():
    layers = Layers()
    body = f"""{layers.boxes()} {layers.scores("found", 1, -1)} {layers.columns("steps", 2, 9)}
        point = Add(steps, cells) {layers.conv("class_map", 1, 0.001, 4)}
        class_logit = Reshape(class_map, flat) class = Sigmoid(class_logit)
        all = Concat<axis=1>(centres, sizes, found, point, point, point, class)
        y = Transpose<perm=[0,2,1]>(all)"""
    made = EndToEnd(layers.model(body, {"y": f"{ANCHORS},12"}))
    assert "box,objectness,keypoint:3x2,score" in made.result.head
    pixels = frame(HEIGHT, WIDTH)
    rows = run("model.onnx", {"images": f32(pixels / 255).transpose(2, 0, 1)[None]})["y"][0]
    best, found = rows[rows[:, 4].argmax()], made.detect(pixels)
    assert found.scores[0] == pytest.approx(best[4] * best[11])
    np.testing.assert_allclose(found.keypoints[0].ravel(), best[5:11].clip(0, [96, 64] * 3), 1e-5)


def with_masks():
    layers = Layers()
    body = f"Y = Identity(RAW) {layers.conv('MASKS', ANCHORS, stride=4)}".replace("images", "X")
    constants = {name.lower(): array for name, array in layers.constants.items()}
    body = body.replace("MASKS_", "masks_")
    outputs = f"float[1,{ANCHORS},5] Y, float[1,{ANCHORS},16,24] MASKS"
    model = after(families.detr(True), outputs, body, **constants)
    for node in model.graph.node:
        node.input[:] = ["images" if name == "X" else name for name in node.input]
    return model


def test_each_querys_mask_comes_through_and_is_not_cut_to_its_box():
    made = EndToEnd(with_masks(), library="rf-detr", max_detections=10)
    found = made.detect(frame(HEIGHT, WIDTH))
    np.testing.assert_array_equal(found.masks, plainly(made.pipeline, frame(HEIGHT, WIDTH)).masks)
    x1, y1, x2, y2 = found.boxes[0].astype(int)
    assert found.masks[0].sum() > found.masks[0, y1 : y2 + 1, x1 : x2 + 1].sum() > 0
    assert trtsurgeon.compare(images=photos([(50, 70)])).verdict == "pass"
    assert trtsurgeon.build(fp16=True, runtime="rtx").plugins["SurgeonPrototypeMasks"]


def test_rf_detrs_metadata_needs_no_flags():
    entry = {"means": [0.5, 0.4, 0.3], "stds": [0.2] * 3, "num_select": 7}
    entry["class_id_to_name"] = dict(enumerate("abcd"))  # the fifth column is a spare
    made = EndToEnd(with_metadata(families.detr(True), rfdetr_inference=json.dumps(entry)))
    assert made.result.pipeline["Frames"].endswith("mean 0.5,0.4,0.3, std 0.2,0.2,0.2")
    assert made.result.pipeline["Results"].endswith("at most 7, clipped to the frame")
    assert made.pipeline.head.class_names == tuple("abcd")


@pytest.mark.parametrize(("categories", "classes"), [(4, 4), (5, 5)])
def test_evaluate_leaves_out_rf_detrs_last_column_only_if_it_is_spare(categories, classes):
    detector = onnx_detector(save(families.detr(True)), Choices(library="rf-detr"))
    assert detector.classes_for(categories) == tuple(range(classes))


@pytest.mark.parametrize("entry", ["{", "[]", '{"means": 3}', '{"means": [0], "stds": [0]}'])
def test_damaged_metadata_says_nothing(entry):
    with pytest.raises(trtsurgeon.BadInput, match="does not say how"):
        EndToEnd(with_metadata(families.detr(True), rfdetr_inference=entry))
