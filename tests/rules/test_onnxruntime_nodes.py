"""The fused nodes of onnxruntime's optimizer, against onnxruntime's own kernels for them."""

import numpy as np
import onnx
import pytest
from onnx import helper

import trtsurgeon
from tests.support.graphs import Surgery, parse, save

pytestmark = pytest.mark.heavy

RNG = np.random.default_rng(0)
WEIGHTS = {"w": (4, 4, 3, 3), "m": (4, 4), "four": (4,), "five": (5,), "shift": (5,)}
PADS = "pads=[1,1,1,1]"
NODES = [
    f"FusedConv<{PADS}, activation='Relu'>(maps, w, four, maps)",
    f"FusedConv<{PADS}, activation='Tanh'>(maps, w, , maps)",
    "FusedConv<strides=[2,1], activation='LeakyRelu', activation_params=[0.2]>(maps, w)",
    "FusedConv<activation='Clip', activation_params=[-0.5, 2.0]>(maps, w, four)",
    "FusedConv<activation='HardSigmoid', activation_params=[0.1, 0.4]>(maps, w, four)",
    "FusedGemm<transB=1, alpha=0.5, activation='Sigmoid'>(rows, m, four)",
    "FusedGemm<activation='LeakyRelu', activation_alpha=0.3>(rows, m)",
    "FusedMatMul<transB=1, alpha=0.25>(maps, maps)",
    "FusedMatMul<transA=1>(maps, maps)",
    "FusedMatMul<transBatchA=1, transBatchB=1, transB=1>(maps, maps)",
    "QuickGelu<alpha=1.0>(maps)",
    "QuickGelu(maps)",
    "Gelu(maps)",
    "BiasGelu(maps, five)",
    "FastGelu(maps, five)",
    "SkipLayerNormalization<epsilon=0.1>(tokens, tokens, five, shift, five)",
]


def fused(node, domain="com.microsoft"):
    inputs = {"maps": (2, 4, 3, 5), "rows": (3, 4), "tokens": (2, 3, 5)}
    feed = {name: RNG.standard_normal(shape, "f") for name, shape in inputs.items()}
    declared = ", ".join(f"float{list(shape)} {name}" for name, shape in inputs.items())
    weights = {name: RNG.standard_normal(shape, "f") / 2 for name, shape in WEIGHTS.items()}
    text = f"({declared}) => (float[] y) {{ y = {domain}.{node} }}".replace("'", '"')
    model = parse(text, 13, **weights)
    model.opset_import.append(helper.make_opsetid(domain, 1))
    return model, feed


@pytest.mark.parametrize("node", NODES)
def test_the_standard_nodes_give_what_the_fused_one_does(node):
    model, feed = fused(node)
    surgery = Surgery(model)
    assert not surgery.result.custom_nodes
    surgery.check(feed, atol=1e-5)


def test_weights_that_are_laid_out_for_one_cpu_are_refused_with_a_cure():
    model, _ = fused("Conv(maps, w)", "com.microsoft.nchwc")
    assert "ORT_ENABLE_EXTENDED" in trtsurgeon.replace(save(model)).kept[0].reason


def test_onnxs_own_gelu_stays():
    model = parse("(float[2] x) => (float[2] y) { y = Gelu(x) }", 20)
    result = trtsurgeon.replace(save(model))
    assert not result.replaced and onnx.load(result.output) == model
