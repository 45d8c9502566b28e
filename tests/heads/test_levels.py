"""Heads that the graph leaves undecoded. The right boxes are worked out by hand."""

import json
import re
from contextlib import contextmanager
from itertools import product

import numpy as np
import onnx
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import trtsurgeon
from tests.support import level_heads as heads
from tests.support.edits import after
from tests.support.families import HEIGHT, WIDTH, frame
from tests.support.field import FIELD
from tests.support.frames import EndToEnd, assert_as_predicted, photos, plainly
from tests.support.graphs import save
from tests.support.level_heads import RESPONSIVE, SURE, flags_for, undecoded
from tests.support.lowering import lowered
from trtsurgeon.cli.options import LIBRARY_NAMES
from trtsurgeon.heads import network_inputs
from trtsurgeon.heads.libraries import LIBRARIES
from trtsurgeon.pipeline import Pipeline
from trtsurgeon.runtime.build_settings import Profile
from trtsurgeon.sources.photos import read_image

PIXELS = frame(HEIGHT, WIDTH)
FROM_CELL = np.arange(10).reshape(5, 2) * 2 + [48, 32]
IN_BOX = np.arange(10).reshape(5, 2)[:, ::-1] / 8 * [16, 8] + [5, 7]
POSE = heads.values(*[0.5, -0.25, 0] * 5)
YOLOX = [heads.values(0.25, 0.5, np.log(2), 0), heads.scores(), heads.scores(3)]
SOME_ANCHORS = ",".join(map(str, range(10, 28)))
ROTATED = [heads.bins(16, 1, 1, 1, 1), heads.values(*[-12] * 15, usual=-12), heads.values(0)]
V5 = {"anchors": 3}
V5_FACE = [heads.joined(heads.values(SURE, 0, 0, -SURE, usual=0), heads.scores(), heads.values(*[0.5, -1] * 5), heads.scores())]  # fmt: skip


@contextmanager
def planting(model, name):
    (plant,) = (each for each in model.graph.initializer if each.name == name)
    values = onnx.numpy_helper.to_array(plant).copy()
    yield values
    plant.CopyFrom(onnx.numpy_helper.from_array(values, name))


def detect(model, library, **flags):
    # The planted maps ignore the image, which only a flag makes acceptable.
    pixel_max = LIBRARIES[library].prepares.get("pixel_max", 1)
    return EndToEnd(model, pixel_max=pixel_max, **flags_for(library) | flags).detect(PIXELS)


@pytest.mark.parametrize(
    ("library", "maps", "export", "box", "score", "label", "keypoints"),
    [
        ("scrfd", heads.SCRFD, {"form": "rows", "anchors": 2}, [32, 24, 80, 56], 0.9, 0, FROM_CELL),
        ("scrfd", heads.SCRFD[:2], {"form": "no batch", "anchors": 2}, [32, 24, 80, 56], 0.9, 0, None),
        ("scrfd", heads.SCRFD[::-1], {"form": "channels last"}, [32, 24, 80, 56], 0.9, 0, FROM_CELL),
        ("nanodet", heads.NANODET, {"form": "rows"}, [40, 24, 88, 56], 0.9, 2, None),
        ("nanodet", heads.NANODET, {"form": "one", "strides": (4, 8, 16, 32)}, [32, 16, 80, 48], 0.9, 2, None),
        ("nanodet-plus", [heads.joined(*heads.NANODET)], {}, [32, 16, 80, 48], 0.9, 2, None),
        ("picodet", heads.NANODET, {"form": "rows", "strides": (4, 8, 16, 32)}, [40, 24, 88, 56], 0.9, 2, None),
        ("yunet", heads.YUNET, {"form": "rows"}, [36, 32, 68, 48], 0.6, 0, FROM_CELL),
        ("centerface", heads.CENTERFACE, {"strides": [4]}, [5, 7, 21, 15], 0.9, 0, IN_BOX),
        ("centernet", heads.CENTERNET, {"strides": [4]}, [5, 7, 21, 15], 0.9, 2, None),
        ("centernet", heads.CENTERNET[::-1], {"strides": [4]}, [5, 7, 21, 15], 0.9, 2, None),
        ("ultralytics", heads.YOLOV8, {}, [40, 24, 88, 56], 0.9, 2, None),
        ("ultralytics", [*heads.YOLOV8, POSE], {"form": "one"}, [40, 24, 88, 56], 0.9, 2, [[64, 24, 0.5]] * 5),
        ("ultralytics", [heads.scores(4, False), heads.values(1, 1, 2, 1)], {}, [40, 24, 88, 56], 0.9, 3, None),
        ("yolov9", heads.YOLOV8, {}, [40, 24, 88, 56], 0.9, 2, None),
        ("yolox", YOLOX, {}, [36, 32, 68, 48], 0.81, 2, None),
        ("yolov5", heads.YOLOV5, {"form": "anchors", **V5}, [39.3, 37.62, 96, 42.38], 0.81, 1, None),
        ("yolov5", [heads.YOLOV5[0]._replace(squashed=True)], V5, [39.3, 37.62, 96, 42.38], 0.81, 1, None),
        ("yolov5-face", V5_FACE, {"form": "anchors", **V5}, [32.3, 37.9, 96, 42.1], 0.81, 0, [[84.5, 0]] * 5),
    ],
)  # fmt: skip
def test_a_planted_object_is_found(library, maps, export, box, score, label, keypoints):
    model = undecoded(maps, **export)
    found = detect(model, library=library, score_threshold=0.3)
    pipeline = Pipeline.read({p.key: p.value for p in onnx.load("restored.onnx").metadata_props})
    for each in (found, plainly(pipeline, PIXELS)):
        np.testing.assert_allclose(each.boxes, [box], atol=1e-3)
        assert (each.scores[0], each.classes[0]) == (pytest.approx(score), label)
        assert (each.keypoints is None) == (keypoints is None)
        if keypoints is not None:
            np.testing.assert_allclose(each.keypoints, [keypoints], atol=1e-3)


def test_yolov7_needs_its_anchors_and_ignores_a_lone_class():
    row = heads.joined(heads.values(0, 0, 0, 0), heads.scores(), heads.values(0))
    model = undecoded([row], **V5)
    with pytest.raises(trtsurgeon.BadInput, match="--anchors the 18 numbers"):
        detect(model, library="yolov7")
    found = detect(model, library="yolov7", anchors=SOME_ANCHORS)
    np.testing.assert_allclose([*found.boxes[0], *found.scores], [46, 29.5, 66, 50.5, 0.9], 1e-6)


@pytest.mark.parametrize(("library", "maps"), [("yolov5", heads.YOLOV5), ("yolov5-face", V5_FACE)])
def test_anchors_are_never_assumed(library, maps):
    with pytest.raises(trtsurgeon.BadInput, match="not in the graph") as refused:
        detect(undecoded(maps, **V5), library, anchors=None)
    published = re.search(r"--anchors ([\d,]+),", str(refused.value))[1]
    assert len(detect(undecoded(maps, **V5), library, anchors=published)) == 1


def test_channels_that_are_no_classes_are_refused():
    """As NanoDet's, a YOLOv5's 48 channels would be 16 classes and 32 bins."""
    with pytest.raises(trtsurgeon.BadInput, match=r"every cell finds an.*--library yolov5-face"):
        detect(undecoded(V5_FACE, **V5), "nanodet")


@pytest.mark.parametrize("bins", [8, 11, 17])
def test_a_run_shows_where_the_classes_end_and_the_bins_begin(bins):
    model = undecoded([heads.joined(heads.scores(40), heads.bins(bins, 1, 1, 2, 1))])
    found = detect(model, "nanodet")
    np.testing.assert_allclose([*found.boxes.ravel(), *found.classes], [40, 24, 88, 56, 39], 1e-5)


def test_predict_gives_a_placeholder_the_size_that_replace_does(monkeypatch):
    monkeypatch.setattr(network_inputs, "_PLACEHOLDER", WIDTH)
    path = save(RESPONSIVE["centerface"](batch=3), "faces.onnx")
    flags = {"library": "centerface", "input_size": "96x128", "score_threshold": 0.3}
    found = next(iter(trtsurgeon.predict(path, PIXELS, **flags)))
    expected = EndToEnd(path, **flags).detect(PIXELS)
    assert len(expected) > 1
    np.testing.assert_allclose(found.boxes, expected.boxes, atol=1e-3)


def test_anchors_that_disagree_on_an_object_are_refused():
    """Four cells see an object of 24x24 at their common corner, with all three anchors."""
    model, sizes = undecoded(heads.YOLOV5, **V5), np.reshape(range(10, 28), (3, 3, 2))
    with planting(model, "m0_8_plant") as values:
        for anchor, x, y in product(range(3), (4, 5), (2, 3)):
            chances = np.array([5.5 - x, 3.5 - y, *np.sqrt(24 / sizes[0, anchor])]) / 2
            values[7 * anchor :][:7, y, x] = [*np.log(chances / (1 - chances)), 14, 14, 0]
    found = detect(model, library="yolov5", anchors=SOME_ANCHORS)
    np.testing.assert_allclose(found.boxes[0], [28, 12, 52, 36], atol=1e-3)
    with pytest.raises(trtsurgeon.BadInput, match=r"different sizes.*--anchors"):
        detect(model, library="yolov5")


def test_scores_that_the_graph_computes_from_two_sigmoids():
    """As PicoDet's second version does."""
    model = undecoded([heads.scores(3, False), heads.NANODET[1]], strides=[16])
    body = """one = Sigmoid(RAW) both = Mul(one, one) safe = Add(both, tiny) Y = Sqrt(safe)"""
    found = detect(after(model, "float[1,3,4,6] Y", body, tiny=1e-9), library="picodet")
    np.testing.assert_allclose([*found.boxes[0], *found.scores], [40, 24, 88, 56, 0.9], 1e-5)


@pytest.mark.parametrize("library", RESPONSIVE)
def test_the_rewritten_model_passes_compare(library):
    model = EndToEnd(RESPONSIVE[library](batch="n"), **flags_for(library), score_threshold=0.3)
    assert len(model.detect(frame(333, 500))) > 1
    assert trtsurgeon.compare(images=photos()).verdict == "pass"


def test_outputs_without_a_batch_axis_pass_compare_in_fp16():
    EndToEnd(undecoded(heads.SCRFD, "no batch", anchors=2, unit=1))
    assert trtsurgeon.compare(images=photos(), precision="fp16").verdict == "pass"


@settings(max_examples=5)
@given(st.sampled_from(["maps", "channels last", "rows"]), st.sampled_from([1, 2, "n"]), st.data())
def test_the_form_and_the_order_of_outputs_change_nothing(form, batch, data):
    def results(model):
        frames = np.stack([frame(50, 70, seed) for seed in range(1 if batch == 1 else 2)])
        return EndToEnd(model, library="scrfd").run({"frames": frames})

    model = undecoded(heads.SCRFD, form, anchors=2, batch=batch, unit=1)
    shuffled = data.draw(st.permutations(list(model.graph.output)))
    model.graph.ClearField("output")
    model.graph.output.extend(shuffled)
    expected = results(undecoded(heads.SCRFD, anchors=2, batch=batch, unit=1))
    assert expected["num_detections"].all()
    np.testing.assert_equal(results(model), expected)


def test_a_heatmap_that_the_graph_has_masked_to_its_peaks():
    def model():
        maps = [heads.scores(3), *heads.CENTERNET[1:]]
        return undecoded(maps, strides=[4], unit=4)

    masked = model()
    masked.graph.node.extend(
        onnx.parser.parse_graph("""g () => () {
            top = MaxPool<kernel_shape=[3,3], pads=[1,1,1,1]>(m0_4) same = Equal(top, m0_4)
            mask = Cast<to=1>(same) peaks = Mul(m0_4, mask) }""").node
    )
    masked.graph.output[0].name = "peaks"
    found, expected = (EndToEnd(m, library="centernet").detect(PIXELS) for m in (masked, model()))
    assert len(found) > 1
    np.testing.assert_equal(found.boxes, expected.boxes)


@pytest.mark.parametrize(
    ("lead", "new_lead", "verdict"),
    [(-0.002, 0.002, "pass"), (-0.002, 0, "pass"), (-1, 0, "differ")],
)
def test_compare_lets_a_peak_move_to_a_neighbour_that_is_nearly_as_high(lead, new_lead, verdict):
    def with_neighbour(lead):
        model = undecoded(heads.CENTERNET, strides=[4])
        with planting(model, "m0_4_plant") as values:
            values[2, 3, 4], values[0, 9, 9] = values[2, 2, 3] + lead, 12
        return model

    EndToEnd(with_neighbour(new_lead), library="centernet", pixel_max=1)
    save(with_neighbour(lead), "original.onnx")
    files = "original.onnx", "model.surgeon.onnx"
    assert (
        trtsurgeon.compare(*files, images=photos([(64, 96)]), precision="fp16").verdict == verdict
    )


def test_where_libraries_share_a_coding_its_authors_is_taken():
    result = trtsurgeon.replace(save(undecoded(heads.YOLOV8, unit=1)), end_to_end=True)
    assert result.pipeline["Defaults"] == "ultralytics"


def test_normalized_pixels_are_not_blamed_for_large_weights():
    model = undecoded(heads.NANODET[::-1], "rows", unit=0.005)
    assert EndToEnd(model, library="nanodet").pipeline.preparation.pixel_max == 255


def test_where_one_library_fits_it_is_taken():
    result = trtsurgeon.replace(save(RESPONSIVE["yunet"]()), end_to_end=True)
    assert result.pipeline["Defaults"] == "YuNet"
    assert "padded with 0, BGR, 0 to 255" in result.pipeline["Frames"]


@pytest.mark.parametrize(
    ("maps", "export", "flags", "message"),
    [
        (heads.NANODET, {}, {}, "--library nanodet or --library nanodet-plus or --library picodet"),
        (heads.NANODET, {"strides": (4, 8, 16, 32)}, {}, "model: --library nanodet-plus or --library picodet"),
        (heads.CENTERFACE[:3], {"strides": [4]}, {}, "--library centernet or --library centerface"),
        ([heads.scores(3), heads.values(1, 1, 1, 1)], {}, {}, "made the model: --library ultralytics"),
        (heads.YUNET[:3], {}, {}, "--library yolox or --library yunet"),
        ([heads.scores(3), heads.bins(17, 1, 1, 1, 1)], {}, {}, "made the model: --library nanodet"),
        (ROTATED, {"task": "obb"}, {}, "any known library"),
        (ROTATED, {}, {}, "keypoints lie far from their boxes"),
        (heads.SCRFD, {"anchors": 2}, {"library": "yunet"}, "not fit --library yunet.*--library scrfd"),
        ([*heads.YOLOV8, heads.values(*range(32))], {}, {}, "3, 32, 64 channels.*any known library"),
        ([heads.scores(3), heads.values(*[90] * 4, usual=90)], {}, {"library": "ultralytics"}, "sides of"),
        (heads.SCRFD, {"anchors": 2}, {"box_units": "shares"}, "Leave out --box-units"),
        (heads.SCRFD, {"anchors": 2}, {"anchors": "1,2"}, "Leave out --anchors"),
        (heads.SCRFD, {"form": "no batch", "batch": 2}, {"library": "scrfd"}, "export the model with its decoding"),
    ],
)  # fmt: skip
def test_what_is_not_certain_is_refused(maps, export, flags, message):
    with pytest.raises(trtsurgeon.BadInput, match=message):
        trtsurgeon.replace(save(undecoded(maps, unit=1, **export)), end_to_end=True, **flags)


def test_add_nms_points_to_end_to_end():
    with pytest.raises(trtsurgeon.BadInput, match=r"not decoded.*--end-to-end"):
        trtsurgeon.replace(save(RESPONSIVE["scrfd"]()), add_nms=True)


def test_the_help_lists_every_library():
    assert list(LIBRARY_NAMES) == list(LIBRARIES)


@pytest.mark.parametrize("target", ["8.6", "rtx"])
def test_tensorrt_is_left_only_the_chain_and_the_nms(target):
    path = trtsurgeon.replace(save(RESPONSIVE["scrfd"]()), end_to_end=True).output
    profiles = {"frames": Profile((1, 1, 1, 3), (1, 90, 70, 3), (1, 200, 200, 3))}
    job = lowered(path, target, fp16=True, plan="chain", profiles=profiles)
    left = [node.op for node in job.model.graph.nodes if node.op != "Constant"]
    assert left == ["SurgeonChain", "SurgeonHalfLevelNms"]


def test_a_map_that_is_kept_in_fp32_is_not_rounded():
    path = trtsurgeon.replace(save(RESPONSIVE["scrfd"]()), end_to_end=True).output
    job = lowered(path, fp16=True, keep_fp32=("*m1_8_conv*",))
    (nms,) = (node for node in job.model.graph.nodes if node.op.endswith("Nms"))
    assert nms.op == "SurgeonLevelNms"
    assert [value.producer.op for value in nms.inputs].count("Conv") == 1


def test_the_description_survives_storage():
    pipeline, metadata = EndToEnd(RESPONSIVE["yolov5"](), **flags_for("yolov5")).pipeline, {}
    pipeline.write(metadata)
    assert Pipeline.read(metadata) == pipeline
    assert len(json.dumps(metadata)) < 3000  # an engine's name holds 4095 bytes


@pytest.mark.heavy
@pytest.mark.skipif(not FIELD.is_dir(), reason="The trained models are not at hand.")
@pytest.mark.parametrize("name", ["nanodet_m_320", "scrfd_500m", "centerface"])
def test_a_trained_model_gives_what_its_library_gives(name):
    expected = json.loads((FIELD / f"levels/{name}.expected.json").read_text())
    model = EndToEnd(FIELD / f"levels/{name}.onnx", library=name.split("_")[0])
    found = model.detect(read_image(FIELD / "public/astronaut.jpg"))
    assert found.scores[0] == pytest.approx(expected["score"], abs=1e-4)
    np.testing.assert_allclose(found.boxes[0], expected["box"], atol=0.01)
    if "keypoints" in expected:
        np.testing.assert_allclose(found.keypoints[0], expected["keypoints"], atol=0.01)


@pytest.mark.heavy
@pytest.mark.skipif(not FIELD.is_dir(), reason="The trained models are not at hand.")
def test_a_trained_model_shows_a_wrong_offset():
    with pytest.raises(trtsurgeon.BadInput, match=r"half a cell off.*--library nanodet or"):
        EndToEnd(FIELD / "levels/nanodet_m_320.onnx", library="nanodet-plus")


@pytest.mark.heavy
@pytest.mark.skipif(not FIELD.is_dir(), reason="The trained models are not at hand.")
@pytest.mark.parametrize("name", ["yolo11", "yolo11_pose"])
def test_a_trained_yolo_that_is_cut_before_its_decoding(name):
    model = onnx.shape_inference.infer_shapes(onnx.load(FIELD / f"shapes/{name}.onnx"))
    last = re.compile(r"/model\.23/cv\d\.\d/cv\d\.\d\.2/Conv_output_0")
    maps = [value.name for value in model.graph.value_info if last.fullmatch(value.name)]
    cut = EndToEnd(onnx.utils.Extractor(model).extract_model(["images"], maps))
    predictions = np.load(FIELD / f"shapes/{name}.expected.npz")
    for photo in sorted((FIELD / "shapes/data/detect/images/test").iterdir())[:4]:
        found = cut.detect(read_image(photo))
        assert_as_predicted(found, predictions, photo.stem, pixels=0.75, score=0.01)
