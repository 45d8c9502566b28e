"""What keeps boxes and scores FP32 under TensorRT 8, as far as it shows without a GPU."""

from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest

import trtsurgeon
from tests.support import networks
from tests.support.graphs import assert_same, export, save, shape_flags, single
from tests.support.lowering import lowered
from trtsurgeon import ops
from trtsurgeon.graph.storage import read_proto
from trtsurgeon.ops.cpu import on_cpu
from trtsurgeon.runners.process import TensorRtProcess
from trtsurgeon.tensorrt8.config import allow_varying_images
from trtsurgeon.tensorrt8.passes.fences import add_fences
from trtsurgeon.tensorrt8.passes.nodes import gemms_to_convolutions

pytestmark = pytest.mark.heavy


def staged(path, fenced=True):
    return lowered(path, "8.5", () if fenced else [add_fences], fp16=True).model


@pytest.mark.parametrize(("name", "joins"), [("tv_fasterrcnn_op17", 2), ("tv_retinanet_op17", 1)])
def test_fences_stand_behind_the_joined_levels_and_change_no_bit(name, joins):
    path, feed = export(name)
    trtsurgeon.replace(path, "rewritten.onnx", static=True)
    model = staged("rewritten.onnx")
    fences = [node for node in ops.plugin_nodes(model) if node.op == "SurgeonLeakyRelu"]
    assert [len(fence.inputs[0].made_by("Concat").inputs) for fence in fences] == [5] * joins
    assert all(fence.inputs[0].consumers == [fence] for fence in fences)
    ours = on_cpu(model, "")
    plain = on_cpu(staged("rewritten.onnx", False), "")
    assert_same(ours(feed), plain(feed))


@pytest.mark.parametrize("static", [False, True])
def test_the_clip_limits_and_scales_of_a_varying_image_size_are_fenced(static):
    path, feed = export("tv_fasterrcnn_dynhw_op17")
    trtsurgeon.replace(path, "rewritten.onnx", static=static)
    model = staged("rewritten.onnx")
    fences = [node for node in ops.plugin_nodes(model) if node.op == "SurgeonLeakyRelu"]
    numbers = [fence.output for fence in fences if fence.inputs[0].made_by("Unsqueeze")]
    readers = sorted([reader.op for reader in number.consumers] for number in numbers)
    assert readers == [["Min", "Min"]] * 2 + [["Mul", "Mul"]] * 2
    ours = on_cpu(model, "")
    plain = on_cpu(staged("rewritten.onnx", False), "")
    for inputs in (feed, {"images": feed["images"][..., 20:, :]}):
        assert_same(ours(inputs), plain(inputs))


@pytest.mark.parametrize(
    ("numbers", "target", "fenced"), [(4, "8.6", ["embedded"]), (2, "8.6", []), (4, "rtx", [])]
)
def test_the_sines_of_a_box_are_fenced_and_those_of_a_point_are_not(numbers, target, fenced):
    model, feed = networks.box_embedding(numbers)
    trtsurgeon.replace(save(model), "rewritten.onnx", all=True)
    model, plain = (
        lowered("rewritten.onnx", target, without, fp16=True).model
        for without in ((), [add_fences])
    )
    fences = [node for node in ops.plugin_nodes(model) if node.op == "SurgeonLeakyRelu"]
    singles = [fence for fence in fences if fence.output.dtype == np.float32]
    assert [fence.inputs[0].producer.name for fence in singles] == fenced
    ours = on_cpu(model, "")
    theirs = on_cpu(plain, "")
    assert_same(ours(feed), theirs(feed))


def test_a_model_without_plugins_gets_none():
    assert not ops.plugin_nodes(staged(export("tv_retinanet_op17")[0]))


@pytest.mark.parametrize(
    ("dtype", "shape", "has_products", "switched"),
    [
        ("float", (1, 3, -1, -1), False, [("dynamic shapes", False)]),
        ("half", (1, 3, 64, -1), False, [("dynamic shapes", False)]),
        ("float", (1, 3, -1, -1), True, []),
        ("float", (-1, 3, 64, 64), False, []),
        ("uint8", (-1, -1, -1, 3), False, []),
    ],
)
def test_varying_images_stay_out_of_the_graph_compiler(dtype, shape, has_products, switched):
    features = SimpleNamespace(FASTER_DYNAMIC_SHAPES_0805="dynamic shapes")
    trt, calls = SimpleNamespace(uint8="uint8", int8="int8", PreviewFeature=features), []
    inputs = [SimpleNamespace(dtype=dtype, shape=shape)]
    network = SimpleNamespace(num_inputs=1, get_input=inputs.__getitem__)
    config = SimpleNamespace(set_preview_feature=lambda *call: calls.append(call))
    allow_varying_images(trt, network, config, has_products)
    assert calls == switched


@pytest.mark.parametrize("fp16", [False, True])
def test_the_builder_is_told_of_attention_and_not_of_a_box_head(fp16, monkeypatch):
    requests, call = [], TensorRtProcess.call
    monkeypatch.setattr(
        TensorRtProcess, "call", lambda *args: requests.extend(args[2:]) or call(*args)
    )
    path, feed = export("variants/maskrcnn_dynhw_op17")
    trtsurgeon.replace(path, static=True)
    trtsurgeon.build(fp16=fp16, runtime="rtx", **shape_flags(path, feed))
    trtsurgeon.build(save(networks.small_detr()[0]), "detr.engine", fp16=fp16, runtime="rtx")
    assert [request.has_products for request in requests] == [False, True]


@pytest.mark.parametrize("name", ["tv_fasterrcnn_op17", "tv_maskrcnn_op17"])
def test_every_layer_of_a_box_head_becomes_a_convolution(name):
    path, feed = export(name)
    trtsurgeon.replace(path, "rewritten.onnx", static=True)
    ours, plain = (
        lowered("rewritten.onnx", "8.6", skip).model for skip in ((), [gemms_to_convolutions])
    )
    gemms = [sum(node.is_op("Gemm") for node in model.graph.walk()) for model in (ours, plain)]
    assert gemms == [0, 4]
    changed = on_cpu(ours, "")
    unchanged = on_cpu(plain, "")
    assert_same(changed(feed), unchanged(feed), atol=1e-3)


@pytest.mark.parametrize(
    ("dtype", "op"), [(np.float16, "SurgeonHalfRoiAlign"), (np.float32, "SurgeonRoiAlign")]
)
def test_rois_are_read_in_half_only_where_the_model_has_them_so(dtype, op):
    feed = {
        "x": np.random.default_rng(0).random((1, 8, 9, 9)).astype(dtype),
        "rois": np.array([[0.7, 1.3, 6.1, 7.9]], dtype),
        "images": np.int64([0]),
    }
    trtsurgeon.replace(save(single("RoiAlign", feed)), "rewritten.onnx", all=True)
    assert trtsurgeon.build(fp16=True, runtime="rtx").plugins == {op: 1}
    if dtype == np.float16:
        rewritten = ops.open_model(read_proto(Path("rewritten.onnx")), Path())
        ours = on_cpu(staged("rewritten.onnx"), "")
        plain = on_cpu(rewritten, "")
        assert_same(ours(feed), plain(feed))
