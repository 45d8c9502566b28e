"""What the lowering hands to a real TensorRT gives the results of the original."""

from itertools import pairwise

import numpy as np
import pytest
from onnx.reference import ReferenceEvaluator

import trtsurgeon
from tests.gpu.building import build
from tests.gpu.test_engines import assert_passes
from tests.support import networks, new_ops
from tests.support.field import FIELD
from tests.support.graphs import parse, save
from trtsurgeon.builder import engines
from trtsurgeon.builder.building import build_engine

pytestmark = pytest.mark.gpu


def test_new_ops():
    built = build(save(new_ops.all_in_one()))
    found = trtsurgeon.Engine(built.engine)(new_ops.FEED)
    # The onnxruntime of older Pythons does not take opset 24.
    reference = ReferenceEvaluator("model.onnx")
    for name, expected in zip(
        reference.output_names, reference.run(None, new_ops.FEED), strict=True
    ):
        np.testing.assert_allclose(found[name], expected, 1e-4, 1e-4, err_msg=name, strict=True)


@pytest.mark.parametrize(
    "spelling",
    [("infinite", "fused", "erf"), ("filled", "divided", "tanh"), ("stored", "multiplied", "erf")],
    ids="-".join,
)
@pytest.mark.parametrize("plan", ["tensorrt", "chain"])
def test_a_transformer_in_fp16(spelling, plan):
    model, feed = networks.transformer(*spelling)
    assert build(save(model), fp16=True, plan=plan).precision == "fp16"
    assert_passes(inputs=feed)


@pytest.mark.parametrize("refines", [False, True])
@pytest.mark.parametrize("plan", ["tensorrt", "chain"])
def test_a_half_transformer_gives_fp32_boxes(refines, plan):
    model, feed = networks.small_detr(refines=refines)
    trtsurgeon.replace(save(model), all=True)
    engine = build(fp16=True, plan=plan).engine
    assert_passes(inputs=feed)
    boxes = trtsurgeon.Engine(engine)(feed)["boxes"]
    assert np.mean(boxes == np.float16(boxes)) < 0.5, "rounded to half"


@pytest.mark.parametrize("plan", ["tensorrt", "chain"])
def test_boxes_behind_their_own_sines_stay_fp32(plan):
    model, feed = networks.box_embedding()
    trtsurgeon.replace(save(model), "rewritten.onnx", all=True)
    engine = build(fp16=True, plan=plan).engine
    assert_passes(inputs=feed)
    boxes = trtsurgeon.Engine(engine)(feed)["y0"]
    assert np.mean(boxes == np.float16(boxes)) < 0.5, "rounded to half"


# Not rtdetr_v2: its untrained maps are too faint for half, also on the CPU.
@pytest.mark.skipif(not FIELD.exists(), reason="needs the exported models")
@pytest.mark.parametrize("name", ["graphs/detr", "shapes/rtdetr"])
@pytest.mark.parametrize("plan", ["tensorrt", "chain"])
def test_an_exported_detr_in_fp16(name, plan):
    trtsurgeon.replace(FIELD / f"{name}.onnx", "rewritten.onnx")
    assert build(fp16=True, plan=plan).plan == plan
    assert_passes(inputs=FIELD / f"{name}.npz")


def convolutions_timed(session, request):
    messages = []
    with session.heard_by(messages.append):
        build_engine(session, request)
    # A format that has no kernel is announced on every build.
    return [
        text
        for text, following in pairwise(messages)
        if "Timing Runner" in text and "Convolution" in text and "no valid tactics" not in following
    ]


def test_a_second_fp16_build_times_no_convolution(monkeypatch, caplog, tensorrt_8):
    monkeypatch.setattr(engines, "build_engine", convolutions_timed)  # its result is logged
    text = "(float[1,16,8,8] x) => (float[1,16,6,6] y) { y = Conv(x, w) }"
    model = save(parse(text, w=np.ones((16, 16, 3, 3))))
    for is_first in (True, False):
        caplog.clear()
        build(model, fp16=True, timing_cache="own.cache")
        assert ("Timing Runner" in caplog.text) == is_first


@pytest.mark.parametrize("fp16", [False, True])
def test_a_quantized_model(fp16):
    trtsurgeon.replace(networks.quantized(nodes_to_exclude=["y"], **networks.SYMMETRIC))
    assert build(fp16=fp16).precision == "int8"
    assert_passes(inputs=networks.IMAGE)
