"""What the lowering hands to a real TensorRT gives the results of the original."""

import numpy as np
import pytest
from onnx.reference import ReferenceEvaluator

import trtsurgeon
from tests.gpu.building import build
from tests.gpu.test_engines import assert_passes
from tests.support import networks, new_ops
from tests.support.graphs import save

pytestmark = pytest.mark.gpu


def test_new_ops(caplog):
    built = build(save(new_ops.all_in_one()))
    found = trtsurgeon.Engine(built.engine)(new_ops.FEED)
    # The onnxruntime of older Pythons does not take opset 24.
    reference = ReferenceEvaluator("model.onnx")
    for name, expected in zip(
        reference.output_names, reference.run(None, new_ops.FEED), strict=True
    ):
        if name.startswith("cubic") and "bicubic GridSample can differ" in caplog.text:
            np.testing.assert_allclose(found[name], expected, atol=0.02 * np.abs(expected).max())
            continue
        np.testing.assert_allclose(found[name], expected, 1e-4, 1e-4, err_msg=name, strict=True)


@pytest.mark.parametrize(
    "spelling",
    [("infinite", "fused", "erf"), ("filled", "divided", "tanh"), ("stored", "multiplied", "erf")],
    ids="-".join,
)
def test_a_transformer_in_fp16(spelling):
    model, feed = networks.transformer(*spelling)
    assert build(save(model), fp16=True).precision == "fp16"
    assert_passes(inputs=feed)


def test_a_half_transformer_gives_fp32_boxes():
    model, feed = networks.small_detr()
    trtsurgeon.replace(save(model), all=True)
    engine = build(fp16=True).engine
    assert_passes(inputs=feed)
    boxes = trtsurgeon.Engine(engine)(feed)["boxes"]
    assert np.mean(boxes == np.float16(boxes)) < 0.5, "rounded to half"


@pytest.mark.parametrize("fp16", [False, True])
def test_a_quantized_model(fp16):
    trtsurgeon.replace(networks.quantized(nodes_to_exclude=["y"], **networks.SYMMETRIC))
    assert build(fp16=fp16).precision == "int8"
    assert_passes(inputs=networks.IMAGE)
