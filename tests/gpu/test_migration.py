"""Migrated nodes against NVIDIA's own plugins, which TensorRT 8 still carries."""

import numpy as np
import pytest

import trtsurgeon
from tests.gpu.building import build
from tests.support.foreign import examples
from tests.support.graphs import save
from trtsurgeon.engine import cuda
from trtsurgeon.engine.machine import pick_runtime
from trtsurgeon.engine.session import session_of

pytestmark = pytest.mark.gpu


@pytest.fixture(autouse=True)
def tensorrt_8():
    if not session_of(pick_runtime(None)).is_legacy:
        pytest.skip("Only TensorRT 8 carries all of NVIDIA's plugins.")


@pytest.mark.parametrize("name", [name for name in examples() if name != "leaky_relu"])
def test_ours_equals_nvidias(name):
    model, feed = examples()[name]
    theirs = trtsurgeon.Engine(build(save(model), "theirs.engine").engine)(feed)
    trtsurgeon.replace("model.onnx")
    ours = trtsurgeon.Engine(build().engine)(feed)
    assert all(array.any() for array in theirs.values())
    for output, array in theirs.items():
        np.testing.assert_allclose(ours[output], array, rtol=1e-5, atol=1e-5, strict=True)


def test_leaky_relu_equals_nvidias():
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
