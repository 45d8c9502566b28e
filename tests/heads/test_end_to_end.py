"""`replace --end-to-end`: the results of each model's own library, from frames of any size."""

from dataclasses import replace
from pathlib import Path

import numpy as np
import onnx
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from onnx import helper, numpy_helper

import trtsurgeon
from tests.support import families
from tests.support.families import FAMILIES, FRAME_SIZES, HEIGHT, TASKS, WIDTH, frame, ultralytics
from tests.support.frames import EndToEnd, assert_as_predicted, assert_same, photos, plainly
from tests.support.graphs import EXPORTS, run, save
from tests.support.lowering import lowered
from trtsurgeon.inputs.frames import photo_frames
from trtsurgeon.pipeline import Pipeline, reference
from trtsurgeon.runtime.tensors import Profile

pytestmark = pytest.mark.heavy

PREDICTIONS = dict(np.load(EXPORTS / "ultralytics_predictions.npz"))


@pytest.mark.parametrize("name", [task + end for task in TASKS for end in ("", "_final")])
def test_it_and_its_plain_twin_give_what_ultralytics_gives(name):
    model = EndToEnd(FAMILIES[name][0]())
    for place, size in enumerate(FRAME_SIZES):
        for found in model.detect(frame(*size)), plainly(model.pipeline, frame(*size)):
            assert_as_predicted(found, PREDICTIONS, f"{name}/{place}")
            assert found.names == tuple(families.NAMES[n] for n in found.classes)


def test_those_frames_need_clipping_fast_nms_and_the_dropping_of_empty_masks():
    pixels = frame(*FRAME_SIZES[3])
    rows = {task: PREDICTIONS[f"{task}/3/rows"] for task in TASKS}
    assert (rows["detect"][:, :2] == 0).any()
    assert (PREDICTIONS["pose/3/keypoints"][..., :2] == 0).any()
    greedy = EndToEnd(ultralytics("obb"), rotated_nms="greedy")
    assert any(
        len(greedy.detect(frame(*size))) > len(PREDICTIONS[f"obb/{place}/rows"])
        for place, size in enumerate(FRAME_SIZES)
    )
    pipeline = EndToEnd(ultralytics("segment")).pipeline
    boxes_alone = replace(pipeline, head=replace(pipeline.head, prototypes=None))
    assert len(plainly(boxes_alone, pixels)) > len(rows["segment"])


@pytest.mark.parametrize("name", FAMILIES)
def test_each_family_passes_compare_and_builds_in_fp16(name):
    make, flags = FAMILIES[name]
    result = trtsurgeon.replace(save(make()), end_to_end=True, **flags)
    assert not result.data_dependent
    checked = trtsurgeon.compare(images=photos([*FRAME_SIZES, (1, 1), (2, 3000)]))
    assert (checked.verdict, checked.precision) == ("pass", "fp32")
    if not name.endswith("_final") or name == "segment_final":
        built = trtsurgeon.build(fp16=True, opt_shapes="frames:1x1080x1920x3", runtime="rtx")
        assert built.profiles["frames"].min == (1, 1, 1, 3)


@pytest.mark.parametrize(
    ("name", "library", "frames", "results"),
    [
        ("yolov5", "YOLOv5", "letterbox to 64x96, RGB, 0 to 1", "0.25, best class, greedy NMS by class at IoU above 0.45, at most 1000"),
        ("yolox", "YOLOX", "top-left to 64x96, BGR, 0 to 255", "0.3, best class, greedy NMS across classes at IoU above 0.45"),
        ("ssd", "SSD", "stretch", "0.7, every class, greedy NMS by class at IoU above 0.5"),
        ("detr", "DETR", "stretch to 64x96, RGB, 0 to 1, mean 0.485,0.456,0.406", "0.5, best class, no NMS added, at most 96"),
        ("refining_detr", "DETR with sigmoids", "stretch", "0.5, every class, no NMS added"),
    ],
)  # fmt: skip
def test_the_defaults_are_the_librarys(name, library, frames, results):
    make, flags = FAMILIES[name]
    steps = trtsurgeon.replace(save(make()), end_to_end=True, dry_run=True, **flags).pipeline
    assert steps["Defaults"] == library
    assert frames in steps["Frames"]
    assert results in steps["Results"]


def test_yolox_is_decoded_by_its_cells_and_strides():
    model, pixels = EndToEnd(families.yolox()), frame(2 * HEIGHT, 2 * WIDTH)
    image = pixels.reshape(HEIGHT, 2, WIDTH, 2, 3).sum((1, 3)) + 2 >> 2
    rows = run("model.onnx", {"images": np.float32(image.transpose(2, 0, 1)[None, ::-1])})["y"][0]
    cells = [(x, y, n) for n in (8, 16) for y, x in np.ndindex(HEIGHT // n, WIDTH // n)]
    best = (rows[:, 4] * rows[:, 5:].max(1)).argmax()
    *cell, stride = cells[best]
    centre, size = (rows[best, :2] + cell) * stride, np.exp(rows[best, 2:4]) * stride
    expected = 2 * np.hstack([centre - size / 2, centre + size / 2])
    np.testing.assert_allclose(model.detect(pixels).boxes[0], expected, atol=1e-3)


def test_a_detr_drops_its_last_class_after_the_softmax():
    model, pixels = EndToEnd(families.detr()), frame(3 * HEIGHT, WIDTH)
    image = (pixels[1::3] / 255 - [0.485, 0.456, 0.406]) / [0.229, 0.224, 0.225]
    raw = run("model.onnx", {"images": np.float32(image.transpose(2, 0, 1)[None])})
    chances = np.exp(raw["logits"][0]) / np.exp(raw["logits"][0]).sum(1, keepdims=True)
    scores = chances[:, :-1].max(1)
    kept = np.argsort(-scores)[: (scores > 0.5).sum()]
    centres, sizes = np.split(raw["boxes"][0, kept] * np.tile([WIDTH, 3 * HEIGHT], 2), 2, 1)
    found = model.detect(pixels)
    assert 0 < len(found) < families.ANCHORS
    assert found.classes.tolist() == chances[kept, :-1].argmax(1).tolist()
    np.testing.assert_allclose(found.boxes, np.hstack([centres - sizes / 2, centres + sizes / 2]), atol=1e-3)  # fmt: skip


FLAGS = {
    "score_threshold": st.floats(0.125, 0.75, width=32),
    "iou_threshold": st.sampled_from([0, 0.3, 1]),
    "max_detections": st.sampled_from([1, 7, 500]),
    "best_class": st.booleans(),
    "class_agnostic": st.booleans(),
    "background_class": st.integers(-1, 2),
    "resize": st.sampled_from(["letterbox", "top-left", "stretch"]),
    "bgr": st.booleans(),
    "frames": st.sampled_from(["rgb", "bgr"]),
    "mean": st.just("0.1,0.2,0.3"),
    "std": st.just(0.9),
}


def preparing(flags):
    return {k: v for k, v in flags.items() if k in ("resize", "bgr", "pixel_max", "mean", "std")}


@settings(max_examples=12)
@given(
    st.sampled_from([*TASKS, "yolov5", "yolox"]),
    st.fixed_dictionaries({}, optional=FLAGS),
    st.tuples(st.integers(1, 300), st.integers(1, 300)),
)
def test_any_flags_give_the_results_of_the_plain_steps(name, flags, size):
    trtsurgeon.replace(save(FAMILIES[name][0]()), end_to_end=True, **flags)
    result = trtsurgeon.compare(images=photos([size, FRAME_SIZES[1]]), **preparing(flags))
    assert result.verdict == "pass" or result.reason == "nothing was detected"


def test_the_interface_and_its_padding():
    model = EndToEnd(ultralytics("pose"), max_detections=200)
    outputs = model.run({"frames": frame(50, 70)[None]})
    assert {name: (str(a.dtype), a.shape) for name, a in outputs.items()} == {
        "num_detections": ("int32", (1, 1)),
        "detection_boxes": ("float32", (1, 200, 4)),
        "detection_scores": ("float32", (1, 200)),
        "detection_classes": ("int32", (1, 200)),
        "detection_keypoints": ("float32", (1, 200, 2, 3)),
    }
    count = outputs.pop("num_detections").item()
    assert count > 0
    assert not any(array[:, count:].any() for array in outputs.values())


@pytest.mark.parametrize("task", TASKS)
def test_a_frame_with_nothing_in_it(task):
    outputs = EndToEnd(ultralytics(task)).run({"frames": np.full((1, 40, 90, 3), 114, np.uint8)})
    assert not any(array.any() for array in outputs.values())


def test_bgr_frames_and_packed_masks_give_the_same():
    pixels = frame(*FRAME_SIZES[1])
    expected = EndToEnd(ultralytics("segment")).detect(pixels)
    other = EndToEnd(ultralytics("segment"), frames="bgr", packed_masks=True)
    assert_same(other.detect(pixels[..., ::-1]), expected)
    assert other.run({"frames": pixels[None]})["detection_masks"].shape == (1, 300, HEIGHT, 3)
    assert trtsurgeon.compare(images=photos()).verdict == "pass"


@pytest.mark.parametrize("task", ["segment", "pose"])
def test_an_open_size_is_fixed_and_an_open_batch_stays(task):
    frames = np.stack([frame(50, 70, seed) for seed in range(3)])
    alone = EndToEnd(ultralytics(task))
    together = EndToEnd(ultralytics(task, batch="n", size="hw")).run({"frames": frames})
    for place, pixels in enumerate(frames):
        for name, array in alone.run({"frames": pixels[None]}).items():
            np.testing.assert_allclose(together[name][place], array[0], atol=1e-3)
    shapes = {"opt_shapes": "frames:2x480x640x3", "max_shapes": "frames:4x720x1280x3"}
    assert trtsurgeon.build(runtime="rtx", **shapes).precision == "fp32"


def test_outputs_of_the_network_may_have_our_names():
    model = families.ssd()
    names = {"boxes": "detection_boxes", "scores": "detection_scores", "images": "frames"}
    for value in (*model.graph.input, *model.graph.output):
        value.name = names[value.name]
    for node in model.graph.node:
        node.input[:], node.output[:] = ([names.get(n, n) for n in s] for s in (node.input, node.output))  # fmt: skip
    trtsurgeon.replace(save(model), end_to_end=True, **families.PLAIN_PIXELS)
    assert trtsurgeon.compare(images=photos()).verdict == "pass"


def test_a_pixel_mask_is_all_ones():
    model = families.detr()
    model.graph.input.append(helper.make_tensor_value_info("pixel_mask", 7, [1, 8, 8]))
    for node in model.graph.node:
        node.input[:] = ["scaled" if name == "wc" else name for name in node.input]
    nodes = [
        helper.make_node("Cast", ["pixel_mask"], ["shown"], to=1),
        helper.make_node("MatMul", ["shown", "wc"], ["scaled"]),
        *model.graph.node,
    ]
    del model.graph.node[:]
    model.graph.node.extend(nodes)
    made = EndToEnd(model, head="logits=score:5", score_activation="softmax", score_threshold=0.1)
    feed, _ = reference.network_feed([frame(50, 70)], made.pipeline)
    assert feed["pixel_mask"].tolist() == np.ones((1, 8, 8)).tolist()
    assert trtsurgeon.compare(images=photos()).verdict == "pass"


def test_the_pipeline_is_stored_whole():
    pipeline = EndToEnd(ultralytics("segment"), frames="bgr").pipeline
    pipeline.write(metadata := {})
    assert Pipeline.read(metadata) == pipeline
    assert trtsurgeon.inspect("model.surgeon.onnx").pipeline == pipeline.describe()
    with pytest.raises(trtsurgeon.BadInput, match="damaged"):
        Pipeline.read({key: text[:-9] for key, text in metadata.items()})


@pytest.mark.parametrize("classes", [80, 600])
def test_class_names_stay_with_the_engine(classes):
    def names_of(engine):
        return Pipeline.read(trtsurgeon.inspect(engine).engine.note.metadata).head.class_names

    names = tuple(f"clase número {n}" for n in range(classes))
    trtsurgeon.replace(save(ultralytics(names=names)), end_to_end=True)
    patterns = ["log_map*", "shift_map*", "scores_logits_map*"]
    built = trtsurgeon.build(fp16=True, keep_fp32=patterns, opt_shapes="1x9x9x3", runtime="rtx")
    assert names_of(built.engine.rename("renamed.engine")) == names
    beside = list(Path().glob("*.names.json"))
    assert len(beside) == (classes == 600)
    for file in beside:
        file.write_text('["those of another model"]')
        assert names_of("renamed.engine") == ()
        assert "Copy it" in trtsurgeon.inspect("renamed.engine").pipeline["Classes"]


def without_metadata(model):
    del model.metadata_props[:]
    return model


def with_unknown_columns():
    model = without_metadata(ultralytics("segment"))
    del model.graph.output[1]
    return model


LETTERBOX = {"resize": "letterbox", "pixel_max": 1}


@pytest.mark.parametrize(
    ("make", "flags", "message", "cure"),
    [
        (families.ssd, {}, "how its images are prepared", families.PLAIN_PIXELS),
        (families.ssd, {"resize": "stretch"}, "--pixel-max 1 or 255", {"pixel_max": 1}),
        (lambda: families.yolov5(False), {}, "--resize letterbox", LETTERBOX),
        (lambda: families.detr(refines=True), {}, "--library .* rtdetr, dfine", {"library": "dfine"}),
        (families.detr, {"pixel_max": 255}, "Give --mean too", {"mean": 120, "std": 58}),
        (lambda: without_metadata(ultralytics(size="hw")), LETTERBOX, "--input-size", {"input_size": "64x96"}),
        (ultralytics, {"input_size": 0}, "HEIGHTxWIDTH", {"input_size": 640}),
        (ultralytics, {"mean": 127}, "--pixel-max 255", {"pixel_max": 255}),
        (ultralytics, {"packed_masks": True}, "no masks", {"packed_masks": False}),
        (ultralytics, {"rotated_nms": "fast"}, "not rotated", {"rotated_nms": None}),
        (ultralytics, {"add_nms": True}, "Leave out --add-nms", {"add_nms": False}),
        (ultralytics, {"score_threshold": np.nan}, "from 0 to 1", {"score_threshold": 0}),
        (ultralytics, {"background_class": 3}, "from 0 to 2", {"background_class": 2}),
        (families.detr, {"iou_threshold": 0.5}, "no NMS", {"iou_threshold": None}),
        (with_unknown_columns, LETTERBOX, "--head output0=box,.*,unknown:8", {"head": "output0=box,score:3,unknown:8"}),
        (families.detr, {"score_activation": "none", **LETTERBOX}, "from 0 to 1", {"score_activation": "softmax"}),
    ],
)  # fmt: skip
def test_a_refusal_writes_nothing_and_its_cure_works(make, flags, message, cure):
    path = save(make())
    with pytest.raises(trtsurgeon.BadInput, match=message):
        trtsurgeon.replace(path, end_to_end=True, **flags)
    assert list(Path().iterdir()) == [path]
    trtsurgeon.replace(path, end_to_end=True, **flags | cure)
    assert (
        trtsurgeon.compare(images=photos(FRAME_SIZES[:2]), **preparing(flags | cure)).verdict
        != "differ"
    )


def test_photos_outside_an_engines_range_get_one_warning(caplog):
    files, small = sorted(Path(photos()).iterdir()), (1, 8, 8, 3)
    profile = Profile((1, 1, 1, 3), small, small)
    samples = list(photo_frames(files, EndToEnd(ultralytics()).pipeline, 1, profile))
    assert all(max(sample.feed["frames"].shape) == 8 for sample in samples)
    (warning,) = (record.message for record in caplog.records if record.levelname == "WARNING")
    assert "the engine takes 1x1 to 8x8" in warning
    assert f"{len(files)} of {len(files)}" in warning


def test_its_flags_need_it_and_it_is_done_once():
    with pytest.raises(trtsurgeon.BadInput, match="--frames only applies with --end-to-end"):
        trtsurgeon.replace(save(ultralytics()), frames="bgr")
    with pytest.raises(trtsurgeon.BadInput, match="end-to-end already"):
        trtsurgeon.replace(EndToEnd(ultralytics()).result.output, end_to_end=True)
    with pytest.raises(trtsurgeon.BadInput, match="Leave out --box-format"):
        trtsurgeon.compare(images=photos(), box_format="xyxy")


def spoiled(op, **attrs):
    model = onnx.load("model.surgeon.onnx")
    node = next(node for node in model.graph.node if node.op_type == f"Surgeon{op}")
    for attribute in (a for a in node.attribute if a.name in attrs):
        attribute.CopyFrom(helper.make_attribute(attribute.name, attrs[attribute.name]))
    return save(model, "spoiled.onnx")


@pytest.mark.parametrize(
    ("task", "op", "attrs"),
    [
        ("detect", "Letterbox", {"fit": 1}),
        ("detect", "Letterbox", {"reverse_channels": 1}),
        ("detect", "DetectionNms", {"best_class": 0}),
        ("segment", "DetectionNms", {"iou_threshold": 0.45}),
        ("obb", "RotatedNms", {"fast": 0}),
    ],
)
def test_compare_sees_a_wrong_step(task, op, attrs):
    trtsurgeon.replace(save(ultralytics(task)), end_to_end=True)
    result = trtsurgeon.compare("model.onnx", spoiled(op, **attrs), images=photos(), locate=True)
    assert (result.verdict, result.fault.kind) == ("differ", "model")


def test_an_end_to_end_model_can_be_the_reference():
    EndToEnd(ultralytics("segment"))
    pair = "restored.onnx", "model.surgeon.onnx"
    assert trtsurgeon.compare(*pair, inputs={"frames": frame(70, 50)}).verdict == "pass"
    wrong = spoiled("Letterbox", reverse_channels=1)
    assert trtsurgeon.compare(pair[0], wrong, images=photos()).verdict == "differ"


@pytest.mark.parametrize("task", TASKS)
def test_honest_half_rounding_passes(task):
    trtsurgeon.replace(save(ultralytics(task)), end_to_end=True)
    trtsurgeon.build(fp16=True, opt_shapes="1x400x500x3", runtime="rtx")
    result = trtsurgeon.compare(images=photos(), locate=True)
    assert (result.verdict, result.precision) == ("pass", "fp16")


@pytest.mark.parametrize(
    ("task", "drawn"), [("segment", "data:image/png"), ("pose", "<circle"), ("obb", "rotate(")]
)
def test_the_report_draws_on_the_photo(task, drawn):
    trtsurgeon.replace(save(ultralytics(task)), end_to_end=True)
    page = trtsurgeon.compare(images=photos([(333, 500)]), report="out.html").report.read_text()
    assert 'viewBox="0 0 500 333"' in page
    assert drawn in page
    assert "&lt;b&gt;dog&lt;/b&gt; 0." in page
    assert "<b>" not in page


@pytest.mark.parametrize("precision", ["fp32", "fp16"])
def test_compare_sees_wrong_masks_in_right_boxes(precision):
    trtsurgeon.replace(save(ultralytics("segment")), end_to_end=True)
    model = onnx.load("model.surgeon.onnx")
    bias = next(tensor for tensor in model.graph.initializer if tensor.name == "prototypes_b")
    bias.CopyFrom(numpy_helper.from_array(numpy_helper.to_array(bias) + np.float32(0.5), bias.name))
    wrong = save(model, "spoiled.onnx")
    result = trtsurgeon.compare("model.onnx", wrong, images=photos([(64, 96)]), precision=precision)
    assert result.verdict == "differ"
    assert "with another mask" in result.cases[0].detections[0].summary


@pytest.mark.parametrize(
    ("target", "batch", "packed", "is_refused"),
    [
        ("8.6", 117, False, True),
        ("10.0", 117, False, True),
        ("10.0", 116, False, False),
        ("10.0", 117, True, False),
        ("11", 117, False, False),
    ],
)
def test_masks_of_2_31_elements_are_refused_where_tensorrt_cannot_hold_them(
    target, batch, packed, is_refused
):
    flags = {"max_detections": 3000, "packed_masks": packed}
    path = trtsurgeon.replace(save(ultralytics("segment", batch="n")), end_to_end=True, **flags)
    profiles = {"frames": Profile((1, 1, 1, 3), (1, 9, 9, 3), (batch, 9, 9, 3))}
    cures = [each.cure for each in lowered(path.output, target, profiles=profiles).obstacles]
    expected = "Run `trtsurgeon replace --end-to-end` again with --packed-masks, or build for a batch of at most 116."  # fmt: skip
    assert cures == [expected] * is_refused
