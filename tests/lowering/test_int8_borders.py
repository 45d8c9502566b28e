"""INT8 beside half on a strongly typed TensorRT: half scales, and the two borders that go wrong."""

from pathlib import Path

import numpy as np
import onnx
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import trtsurgeon
from tests.accuracy.test_placement import FEED, STEPS, network, quantized
from tests.support.graphs import f32, parse, run, save
from tests.support.lowering import lowered
from tests.support.networks import GELUS, named, transformer
from trtsurgeon.accuracy.pairs import insert_pairs
from trtsurgeon.accuracy.placement import place
from trtsurgeon.accuracy.quantizer import Quantizer
from trtsurgeon.graph.convert import to_proto
from trtsurgeon.graph.quantization import is_quantized_layer


def int8_layers(model):
    return {node.name for node in model.graph.nodes if is_quantized_layer(node)}


def types(job):
    return {node.name: node.output.dtype.name for node in job.model.graph.nodes}


def with_head(gelu="erf"):
    """The block, and a last layer behind it."""
    model, feed = transformer("none", gelu=gelu)
    model.graph.node.append(onnx.helper.make_node("MatMul", ["y", "w2"], ["z"], "z"))
    model.graph.output[0].name = "z"
    return model, feed


def quantized_by_others(model, names):
    opened = Quantizer(model, Path("model.onnx")).open()
    placement = place(opened.graph, [node for node in opened.graph.nodes if node.name in names])
    insert_pairs(opened.graph, placement, {value.name: 5.0 for value in placement.sources})
    return to_proto(opened)


@pytest.mark.parametrize("gelu", GELUS)
def test_attention_stays_float_with_its_projections_and_an_mlp_is_int8_as_a_whole(gelu):
    model, feed = with_head(gelu)
    assert int8_layers(quantized(model, feed=feed)) == {"h", "y"}
    quantizer = Quantizer(model, Path("model.onnx"))
    assert {name for name, why in quantizer.left if "attention" in why} == {"q0", "k0", "v0", "o"}
    first, second = quantizer.layers
    assert quantizer.with_dependents([first]) == [first]
    assert quantizer.with_dependents([second]) == [second, first]
    with pytest.raises(trtsurgeon.BadInput, match=r"GELU that is read in float \(1\)"):
        Quantizer(model, Path("model.onnx"), ["y"])


def test_the_projections_of_an_attention_op_stay_float():
    model = parse(
        """(float[1,4,16] x) => (float[1,4,16] z) { q = MatMul(x, w)
            a = Attention<q_num_heads=2, kv_num_heads=2>(q, q, q)
            o = MatMul(a, w) r = Relu(o) y = MatMul(r, w) z = MatMul(y, w) }""",
        23,
        w=np.eye(16),
    )
    quantizer = Quantizer(model, Path("model.onnx"))
    assert list(map(quantizer.label, quantizer.layers)) == ["y"]


@pytest.mark.parametrize("gelu", GELUS)
@pytest.mark.parametrize(
    ("int8", "single", "half"),
    [
        ({"o"}, {"qk", "p", "a", "a2"}, {"h", "g", "y"}),
        ({"h"}, {"h", "g", "y"}, {"qk", "p", "a"}),
        ({"h", "y"}, set(), {"qk", "h", "g", "y"}),
    ],
)
def test_a_model_that_has_such_a_border_gets_fp32_on_its_float_side(gelu, int8, single, half):
    job = lowered(quantized_by_others(with_head(gelu)[0], int8), "11", fp16=True)
    expected = dict.fromkeys(single, "float32") | dict.fromkeys(half, "float16")
    assert {name: types(job)[name] for name in expected} == expected
    assert int8_layers(job.model) == int8


def test_rtx_builds_those_borders():
    model = save(quantized_by_others(with_head()[0], {"o", "h", "z"}))
    assert trtsurgeon.build(model, fp16=True, runtime="rtx").precision == "int8"


@settings(max_examples=15)
@given(st.lists(st.tuples(st.sampled_from(STEPS), st.integers(0, 9)), max_size=6))
def test_all_between_int8_layers_is_half_and_the_results_stay(steps):
    lines = [s.format(y=f"t{n + 1}", a=f"t{n}", b=f"t{b % (n + 1)}") for n, (s, b) in enumerate(steps)]  # fmt: skip
    model = quantized(network(f"t0 = Conv(x, w) {' '.join(lines)} end = Conv(t{len(steps)}, w)"))
    proto, layers = to_proto(model), int8_layers(model)
    job = lowered(proto, "11", fp16=True)
    singles = [n.op for n in job.model.graph.nodes if n.output.dtype == np.float32]
    assert (singles, int8_layers(job.model)) == (["Cast"], layers)
    onnx.checker.check_model(to_proto(job.model), full_check=True)
    expected, found = run(proto, FEED)["y"], run(to_proto(job.model), FEED)["y"]
    assert np.linalg.norm(found - expected) <= 0.04 * np.linalg.norm(expected)
    assert "float16" not in {types(lowered(proto, "8.6", fp16=True))[name] for name in layers}


def weights_as_integers(model, name):
    layer = next(node for node in model.graph.nodes if node.name == name)
    weights, scale, _ = map(model.content, layer.inputs[1].producer.inputs[0].producer.inputs)
    return np.rint(f32(weights) / f32(scale)[:, None, None, None])


@pytest.mark.parametrize(("size", "dtype"), [(1, "float16"), (1e-4, "float32")])
def test_weights_keep_their_integers_and_scales_that_half_cannot_hold_stay_fp32(size, dtype):
    weights = np.random.default_rng(0).normal(0, size, (8, 8, 3, 3))
    text = "(float[1,8,8,8] x) => (float[1,8,4,4] y) { a = Conv(x, w) y = Conv(a, w) }"
    model = quantized(named(text, w=weights))
    job = lowered(to_proto(model), "11", fp16=True)
    assert types(job)["a"] == dtype
    np.testing.assert_array_equal(*(weights_as_integers(m, "a") for m in (model, job.model)))


def test_ops_that_changed_on_the_way_to_half_scales_keep_their_meaning():
    model = parse(
        """(float[1,8,8,8] x) => (float[1,4,1,1] y, float[1,8,2,2] pooled) {
            a = Conv(x, w) b = Conv(a, w) p, q = Split<axis=1>(b) y = ReduceMax<axes=[2,3]>(q)
            pooled = RoiAlign<output_height=2, output_width=2>(x, roi, image) }""",
        13,
        w=np.eye(8).reshape(8, 8, 1, 1),
        roi=[[1.0, 1, 5, 6]],
        image=[0],
    )
    proto = to_proto(quantized(model))
    job = lowered(proto, "11", fp16=True)
    assert job.model.opset == 19
    expected, found = run(proto, FEED), run(to_proto(job.model), FEED)
    np.testing.assert_allclose(found["y"], expected["y"], atol=0.04)
    np.testing.assert_array_equal(found["pooled"], expected["pooled"])
