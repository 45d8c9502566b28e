"""A YOLO's decoding goes into its NMS, and only where the plugin decodes alike."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import Image

import trtsurgeon
from tests.support.families import HEIGHT, WIDTH, frame
from tests.support.field import FIELD
from tests.support.graphs import assert_same, f32, save
from tests.support.lowering import lowered
from tests.support.yolo_maps import FAULTS, yolo_maps
from trtsurgeon import ops
from trtsurgeon.lowering.speed.head_decoding import decode_in_nms
from trtsurgeon.ops.cpu import on_cpu

pytestmark = pytest.mark.heavy


def images(batch):
    frames = np.stack([frame(HEIGHT, WIDTH, seed) for seed in range(batch)])
    return {"images": f32(frames.transpose(0, 3, 1, 2) / 255)}


def nms_of(path, feed, target="rtx", **settings):
    """The NMS node that TensorRT is given, once its results are those without the pass."""
    model, plain = (lowered(path, target, skip, **settings).model for skip in ((), [decode_in_nms]))
    (node,) = (node for node in ops.plugin_nodes(model) if "Nms" in node.op)
    found = node.op, dict(node.attrs), [value.dtype for value in node.inputs]
    ours = on_cpu(model, "")
    theirs = on_cpu(plain, "")
    expected = theirs(feed)
    assert expected["num_detections"].all()
    assert_same(ours(feed), expected, atol=1e-3)
    return found


@settings(max_examples=12)
@given(
    strides=st.sampled_from([(8,), (8, 16), (16, 8), (4, 8, 16, 32)]),
    bins=st.sampled_from([1, 4, 16]),
    batch=st.sampled_from([1, 3]),
    expectation=st.sampled_from(["Conv", "ReduceSum"]),
    best_class=st.booleans(),
)
def test_any_spelling_is_taken(strides, bins, batch, expectation, best_class):
    model = save(yolo_maps(strides, bins, batch, expectation))
    trtsurgeon.replace(model, "rewritten.onnx", add_nms=True, best_class=best_class)
    op, attrs, _ = nms_of("rewritten.onnx", images(batch))
    assert (op, tuple(attrs["strides"])) == ("SurgeonPyramidNms", strides)


@pytest.mark.parametrize("fault", FAULTS)
def test_another_decoding_is_left_alone(fault):
    trtsurgeon.replace(save(yolo_maps(fault=fault)), "rewritten.onnx", add_nms=True)
    assert nms_of("rewritten.onnx", images(1))[0] == "SurgeonDetectionNms"


@pytest.mark.parametrize("target", ["8.6", "rtx"])
def test_fp16_reads_the_maps_in_half(target):
    trtsurgeon.replace(save(yolo_maps()), "rewritten.onnx", add_nms=True)
    op, _, types = nms_of("rewritten.onnx", images(1), target, fp16=True)
    assert (op, types) == ("SurgeonHalfPyramidNms", [np.float16] * 4)


@pytest.mark.parametrize(("target", "op"), [("8.6", "DetectionNms"), ("rtx", "PyramidNms")])
def test_a_map_that_is_kept_in_fp32_is_not_rounded(target, op):
    model = yolo_maps()
    for node in model.graph.node:
        node.name = node.output[0]
    trtsurgeon.replace(save(model), "rewritten.onnx", add_nms=True)
    found, _, types = nms_of("rewritten.onnx", images(1), target, fp16=True, keep_fp32=("sides8*",))
    assert (found, set(types)) == (f"Surgeon{op}", {np.dtype(np.float32)})


@pytest.mark.parametrize(
    ("point_scale", "batch", "op"), [(None, 1, "Level"), (2, "n", "Level"), (1, 1, "Pyramid")]
)
def test_the_steps_behind_the_nms_go_into_it_if_they_are_the_same(point_scale, batch, op):
    model = save(yolo_maps(batch=batch, point_scale=point_scale))
    trtsurgeon.replace(model, "rewritten.onnx", end_to_end=True)
    assert nms_of("rewritten.onnx", {"frames": frame(100, 70)[None]})[0] == f"Surgeon{op}Nms"


@pytest.mark.parametrize("fp16", [False, True])
def test_rtx_builds_it_for_an_open_batch(fp16):
    trtsurgeon.replace(save(yolo_maps(batch="n")), end_to_end=True)
    built = trtsurgeon.build(fp16=fp16, runtime="rtx", opt_shapes="frames:2x100x100x3")
    nms = "SurgeonHalfLevelNms" if fp16 else "SurgeonLevelNms"
    assert built.plugins == {"SurgeonLetterbox": 1, nms: 1}


@pytest.mark.skipif(not FIELD.exists(), reason="needs the trained models")
@pytest.mark.parametrize(
    ("name", "op"), [("yolo11", "Level"), ("yolo11_pose", "Level"), ("yolo11_seg", "Pyramid")]
)
def test_a_trained_model(name, op):
    trtsurgeon.replace(FIELD / f"shapes/{name}.onnx", "rewritten.onnx", end_to_end=True)
    photo = min((FIELD / "shapes/data/detect/images/test").iterdir())
    feed = {"frames": np.asarray(Image.open(photo).convert("RGB"))[None]}
    assert nms_of("rewritten.onnx", feed)[0] == f"Surgeon{op}Nms"
