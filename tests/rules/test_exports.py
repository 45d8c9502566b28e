"""Real exporter output: rewritten, restored to the same results, and built with TensorRT-RTX."""

import random

import numpy as np
import onnx
import pytest

import trtsurgeon
from tests.support.graphs import Surgery, assert_same, export, exports, run, save, shape_flags, walk

pytestmark = pytest.mark.heavy

EXPORTS = [name for name in exports("*") if "crop_and_resize" not in name]
ORIGINALS = {"RoiAlign", "NonMaxSuppression", "LeakyRelu", "MaxPool", "NonZero", "If", "Loop"}
both_modes = pytest.mark.parametrize("static", [False, True], ids=["trimmed", "static"])


def other_inputs(feed):
    """The same kind of data in another arrangement, and images of another size where allowed."""
    rng = np.random.default_rng(0)
    for _ in range(2):
        yield {
            name: np.roll(
                array, rng.integers(1, 99), -1 if array.ndim == 4 and name != "boxes" else 0
            )
            if name != "scores"
            else rng.permuted(array)
            for name, array in feed.items()
        }


def with_no_detections(path):
    """The model with each score threshold raised beyond reach."""
    model = onnx.load(path)
    thresholds = {
        node.input[-1]
        for node in walk(model.graph)
        if node.op_type == "Greater"
        or (node.op_type == "NonMaxSuppression" and len(node.input) == 5)
    }
    constants = [(t.name, t) for t in model.graph.initializer]
    constants += [
        (n.output[0], n.attribute[0].t) for n in model.graph.node if n.op_type == "Constant"
    ]
    for name, tensor in constants:
        if name in thresholds and tensor.data_type == onnx.TensorProto.FLOAT:
            tensor.CopyFrom(
                onnx.numpy_helper.from_array(np.full(tensor.dims, 2, np.float32), tensor.name)
            )
    return model


def scrambled(path):
    model, rng = onnx.load(path), random.Random(0)
    names = {value.name: value.name for value in (*model.graph.input, *model.graph.output)} | {
        "": ""
    }

    def rename(name):
        return names.setdefault(name, f"{rng.getrandbits(48):x}")

    def scramble(graph):
        for item in (*graph.input, *graph.output, *graph.value_info, *graph.initializer):
            item.name = rename(item.name)
        for node in graph.node:
            node.name = ""
            node.input[:], node.output[:] = (
                map(rename, list(node.input)),
                map(rename, list(node.output)),
            )
            for attribute in node.attribute:
                if attribute.HasField("g"):
                    scramble(attribute.g)
        graph.node.sort(key=lambda _: rng.random())

    scramble(model.graph)
    return model


def assert_built_with_its_plugins(built, surgery):
    layers = {f"Surgeon{op}": count for op, count in surgery.plugins.items()}
    if "SurgeonPyramidTopK" in built.plugins:  # one for all of a head's levels
        del layers["SurgeonTopK"]
        layers["SurgeonPyramidTopK"] = 1
    assert built.plugins == layers


@both_modes
@pytest.mark.parametrize("name", EXPORTS)
def test_it_restores_to_the_same_outputs_and_builds(name, static):
    path, feed = export(name)
    surgery = Surgery(path, all=True, static=static)
    onnx.checker.check_model(surgery.model)
    assert surgery.plugins
    assert not ORIGINALS & set(surgery.ops)
    assert not surgery.result.kept
    assert not (static and surgery.result.data_dependent)
    original = onnx.load(path).graph
    assert surgery.model.graph.input == original.input
    assert static or surgery.model.graph.output == original.output

    assert all(array.size for array in surgery.check(feed).values())
    for other in other_inputs(feed):
        surgery.check(other)
    if "dynhw" in name:
        for height, width in ((480, 640), (200, 333)):
            surgery.check({"images": np.tile(feed["images"], (1, 1, 2, 2))[..., :height, :width]})

    for fp16 in (False, True):
        built = trtsurgeon.build(fp16=fp16, runtime="rtx", **shape_flags(path, feed))
        assert_built_with_its_plugins(built, surgery)
        has_dense_layers = "Conv" in surgery.ops or any("RoiAlign" in op for op in surgery.plugins)
        assert built.precision == ("fp16" if fp16 and has_dense_layers else "fp32")

    again = trtsurgeon.replace("rewritten.onnx", "again.onnx", all=True, static=static)
    assert not again.replaced
    assert onnx.load("again.onnx") == surgery.model


@both_modes
@pytest.mark.parametrize("name", exports("tv_*", "paddle_*", "tf_combined*"))
def test_no_detections(name, static):
    path, feed = export(name)
    surgery = Surgery(with_no_detections(path), static=static)
    outputs = surgery.check(feed)
    assert not any(array.any() for array in outputs.values())


@pytest.mark.parametrize("name", EXPORTS)
def test_names_and_order_do_not_matter(name):
    path, feed = export(name)
    plain, expected = Surgery(path, all=True, static=True), run(path, feed)
    surgery = Surgery(save(scrambled(path), "scrambled.onnx"), all=True, static=True)
    assert surgery.plugins == plain.plugins
    assert_same(surgery.run(feed), expected, padded=True)


@pytest.mark.parametrize("name", exports("variants/*"))
def test_other_detectors_opsets_and_slimmed_graphs(name):
    path, feed = export(name)
    for static in (False, True):
        surgery = Surgery(path, static=static)
        assert not ORIGINALS & set(surgery.ops)
        assert not surgery.result.kept
        assert all(array.any() for array in surgery.check(feed).values())
        for other in other_inputs(feed):
            surgery.check(other)
        if "dyn" in name:
            surgery.check({"images": feed["images"][:1, :, :40, :52]})
    assert not surgery.result.data_dependent
    built = trtsurgeon.build(fp16=True, runtime="rtx", **shape_flags(path, feed))
    assert_built_with_its_plugins(built, surgery)

    nothing = Surgery(save(with_no_detections(path), "strict.onnx"), static=True).check(feed)
    assert not any(array.any() for array in nothing.values())


@pytest.mark.parametrize("name", exports("ops_pooler_*"))
def test_a_pooler_with_no_boxes(name):
    path, feed = export(name)
    assert Surgery(path).check(feed | {"rois": feed["rois"][:0]})["out"].shape == (0, 2, 7, 7)


def test_crop_and_resize_is_no_roi_align():
    path, _ = export("tf_crop_and_resize_op17")
    assert Surgery(path, all=True).model == onnx.load(path)


def test_the_branches_of_ssd_become_one():
    assert Surgery(export("tv_ssdlite_op17")[0]).plugins == {"TopK": 1, "GroupedNms": 1, "Trim": 1}
