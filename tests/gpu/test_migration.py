"""Migrated nodes in engines, and against NVIDIA's own plugins, which TensorRT 8 still carries."""

from functools import cache

import numpy as np
import pytest

import trtsurgeon
from tests.gpu.building import build
from tests.support import vendors
from tests.support.field import FIELD, field_model
from tests.support.foreign import examples
from tests.support.graphs import assert_same, save
from trtsurgeon.runtime import cuda
from trtsurgeon.runtime.session import session_of

pytestmark = pytest.mark.gpu


@pytest.mark.parametrize("name", [name for name in examples() if name != "leaky_relu"])
def test_ours_equals_nvidias(name, tensorrt_8):
    model, feed = examples()[name]
    theirs = trtsurgeon.Engine(build(save(model), "theirs.engine").engine)(feed)
    trtsurgeon.replace("model.onnx")
    ours = trtsurgeon.Engine(build().engine)(feed)
    assert all(array.any() for array in theirs.values())
    for output, array in theirs.items():
        np.testing.assert_allclose(ours[output], array, rtol=1e-5, atol=1e-5, strict=True)


def test_leaky_relu_equals_nvidias(tensorrt_8):
    """LReLU_TRT only goes into a network with an implicit batch, so it is built by hand."""
    model, feed = examples()["leaky_relu"]
    x, session = feed["x"], session_of("tensorrt")
    trt, slope = session.trt, np.float32([0.2])
    fields = trt.PluginFieldCollection(
        [trt.PluginField("negSlope", slope, trt.PluginFieldType.FLOAT32)]
    )
    plugin = (
        trt.get_plugin_registry().get_plugin_creator("LReLU_TRT", "1").create_plugin("y", fields)
    )
    builder = trt.Builder(session.logger)
    network, config = builder.create_network(), builder.create_builder_config()
    config.set_tactic_sources(0)
    layer = network.add_plugin_v2([network.add_input("x", trt.float32, x.shape[1:])], plugin)
    network.mark_output(layer.get_output(0))
    engine = builder.build_engine(network, config)
    buffers = [cuda.Buffer(x.nbytes) for _ in range(2)]
    buffers[0].upload(x)
    assert engine.create_execution_context().execute(1, [buffer.address for buffer in buffers])

    trtsurgeon.replace(save(model))
    ours = trtsurgeon.Engine(build().engine)(feed)["y"]
    np.testing.assert_array_equal(ours, cuda.DeviceArray(buffers[1], x.shape, x.dtype).numpy())


# Each is several layers to build, so these stand for the rest.
PYRAMIDS = [
    *("pyramid", "pyramid-legacy=1", "pyramid-roi_coords_transform=0"),
    "pyramid-size=256-roi_coords_plusone=1-roi_coords_swap=1",
    "pyramid-size=352-sampling_ratio=2-roi_coords_absolute=0",
    "pyramid-size=224-sampling_ratio=2-roi_coords_absolute=0",
    "pyramid-size=352-sampling_ratio=2",
]


@cache
def pooled_by_both():
    model, feed = vendors.side_by_side({name: vendors.PYRAMIDS[name] for name in PYRAMIDS})
    theirs = trtsurgeon.Engine(build(save(model), "theirs.engine").engine)(feed)
    trtsurgeon.replace("model.onnx")
    return theirs, trtsurgeon.Engine(build().engine)(feed)


@pytest.mark.parametrize("name", PYRAMIDS)
def test_the_pyramid_equals_nvidias_also_on_the_boundaries_of_levels(name, tensorrt_8):
    theirs, ours = (outputs[f"{name}/y0"] for outputs in pooled_by_both())
    assert theirs.any()
    np.testing.assert_allclose(ours, theirs, rtol=0, atol=1e-4, strict=True)


@pytest.mark.parametrize("precision", ["fp32", "fp16"])
def test_deformable_convolution_equals_torchvisions(precision):
    examples = vendors.by_torchvision()
    model, feed = vendors.side_by_side(examples)
    trtsurgeon.replace(save(model))
    found = trtsurgeon.Engine(build(fp16=precision == "fp16").engine)(feed)
    expected = {f"{name}/y0": example.expected()["y0"] for name, example in examples.items()}
    # These are sums of 144 products. They reach 4, and TensorRT 8 may also add them up in half.
    assert_same(found, expected, atol=2e-2 if precision == "fp16" else 2e-5)


@pytest.mark.parametrize("name", [*vendors.GROUPS, *vendors.FIELD_GRAPHS * FIELD.exists()])
def test_an_fp16_engine_passes_compare(name):
    if name in vendors.GROUPS:
        model, feed = vendors.group(name)
        path = save(model)
    else:
        path, feed = field_model(f"graphs/{name}")
    trtsurgeon.replace(path)
    engine = build(fp16=True, opt_shapes={key: array.shape for key, array in feed.items()}).engine
    result = trtsurgeon.compare(path, engine, inputs=feed)
    assert result.verdict == "pass", result.cases
