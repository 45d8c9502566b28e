"""Where `quantize` puts its Q/DQ pairs, and their scales."""

from pathlib import Path

import numpy as np
import onnx
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.support.graphs import export, f32, run
from tests.support.lowering import lowered
from tests.support.networks import named
from trtsurgeon.accuracy.quantizer import Quantizer
from trtsurgeon.graph.convert import to_proto
from trtsurgeon.graph.quantization import in_int8_region, is_quantized_layer

RANDOM = np.random.default_rng(0)
FEED = {"x": f32(RANDOM.normal(size=(1, 8, 8, 8)))}
CONSTANTS = {
    **{name: RANDOM.normal(0, 0.4, (8, 8, 1, 1)) for name in ("w", "last")},
    **{"wide": RANDOM.normal(0, 0.3, (8, 16, 1, 1)), "deep": RANDOM.normal(0, 0.4, (8, 1, 3, 3))},
    **{"up": RANDOM.normal(0, 0.4, (8, 16, 2, 2)), "matrix": RANDOM.normal(0, 0.1, (512, 8))},
    **{"halves": [8, 8], "twice": [1.0, 1, 2, 2], "square": [1, 8, 1, 1]},
}


def network(body):
    """From x to "end", before a last layer."""
    text = f"(float[1,8,8,8] x) => (float[1,8,?,?] y) {{ {body} y = Conv(end, last) }}"
    return named(text, **{name: value for name, value in CONSTANTS.items() if name in text})


def quantized(model, keep=(), feed=FEED, method="minmax"):
    quantizer = Quantizer(model, Path("model.onnx"), keep)
    quantizer.calibrate(lambda _: [feed], method)
    return quantizer.quantized()


def scales(model, name):
    """Of the pair before each of the node's inputs, or None."""
    node = next(node for node in model.graph.nodes if node.name == name)
    pairs = (value.made_by("DequantizeLinear") for value in node.inputs)
    return [pair and model.content(pair.inputs[1]).tolist() for pair in pairs]


def rounded(model, name):
    return [scale is not None for scale in scales(model, name)]


def test_a_silu_stays_whole_and_the_last_layer_reads_float():
    model = quantized(network("a = Conv(x, w) s = Sigmoid(a) m = Mul(a, s) end = Conv(m, w)"))
    assert [rounded(model, name) for name in ("a", "end")] == [[True, True]] * 2
    assert not any(flag for name in "smy" for flag in rounded(model, name))
    assert scales(model, "a")[0] == pytest.approx(np.abs(FEED["x"]).max() / 127)


@pytest.mark.parametrize(
    ("layer", "weights", "others"),
    [
        ("a = Conv(x, w) end = Relu(a)", "w", (1, 2, 3)),
        ("a = ConvTranspose<strides=[2,2]>(x, up) end = Conv(a, wide)", "up", (0, 2, 3)),
        ("f = Flatten(x) a = Gemm(f, matrix) end = Reshape(a, square)", "matrix", 0),
        ("f = Flatten(x) a = MatMul(f, matrix) end = Reshape(a, square)", "matrix", 0),
    ],
)
def test_weights_have_a_scale_for_each_output_channel(layer, weights, others):
    found = scales(quantized(network(layer)), "a")[1]
    assert found == pytest.approx(np.abs(CONSTANTS[weights]).max(others) / 127)


@pytest.mark.parametrize(
    ("branch", "sides"),
    [
        ("c = Conv(a, w) s = Sigmoid(c) b = Mul(c, s)", [True, True]),
        ("b = Conv(a, w)", [True, False]),
        ("b = Conv<group=8, pads=[1,1,1,1]>(a, deep)", [True, True]),
    ],
)
def test_both_sides_of_a_residual_add_unless_the_convolution_does_the_adding(branch, sides):
    body = f"z = Conv(x, w) a = Relu(z) {branch} sum = Add(a, b) r = Relu(sum) end = Conv(r, w)"
    assert rounded(quantized(network(body)), "sum") == sides


JOINS = """a = ConvTranspose<strides=[2,2]>(x, up) p, q = Split<axis=1>(a, halves)
    b = Conv(x, w) big = Resize<mode="nearest">(b, , twice)
    pool = MaxPool<kernel_shape=[3,3], pads=[1,1,1,1]>(q) c = Conv(p, w)
    joined = Concat<axis=1>(big, pool) d = Conv(joined, wide) end = Mul(c, d)"""


def test_one_scale_runs_through_splits_pools_resizes_and_joins():
    model = quantized(network(JOINS))
    shared = {scales(model, name)[0] for name in ("p", "big", "pool", "c", "joined", "d")}
    assert shared == {scales(model, "joined")[1]} != {None}


def test_a_layer_that_is_kept_float_reads_numbers_that_were_not_rounded_on_the_way():
    model = quantized(network(JOINS), keep=["d"])
    assert not any(flag for name in ("d", "joined", "big", "pool", "p") for flag in rounded(model, name))  # fmt: skip
    assert rounded(model, "c") == [True, True]


STEPS = [
    "{y} = Conv({a}, w)",
    "{y}c = Conv({a}, w) {y}s = Sigmoid({y}c) {y} = Mul({y}c, {y}s)",
    "{y} = Conv<group=8, pads=[1,1,1,1]>({a}, deep)",
    "{y} = Add({a}, {b})",
    "{y}c = Conv({a}, w) {y} = Add({y}c, {b})",
    "{y} = MaxPool<kernel_shape=[3,3], pads=[1,1,1,1]>({a})",
    "{y}j = Concat<axis=1>({a}, {b}) {y} = Conv({y}j, wide)",
    "{y}j = Concat<axis=1>({b}, {a}) {y}i, {y} = Split<axis=1>({y}j, halves)",
]


@settings(max_examples=15)
@given(st.lists(st.tuples(st.sampled_from(STEPS), st.integers(0, 9)), max_size=6), st.data())
def test_any_network_stays_valid_and_close_whichever_layers_go_back_to_float(steps, data):
    lines = [s.format(y=f"t{n + 1}", a=f"t{n}", b=f"t{b % (n + 1)}") for n, (s, b) in enumerate(steps)]  # fmt: skip
    model = network(f"t0 = Conv(x, w) {' '.join(lines)} end = Conv(t{len(steps)}, w)")
    quantizer = Quantizer(model, Path("model.onnx"))
    quantizer.calibrate(lambda _: [FEED], "minmax")
    without = data.draw(st.sets(st.sampled_from(quantizer.layers)))
    result = quantizer.quantized(without)
    proto = to_proto(result)
    onnx.checker.check_model(proto, full_check=True)
    assert sum(map(is_quantized_layer, result.graph.nodes)) == len(quantizer.layers) - len(without)
    assert lowered(proto, "8.6", fp16=True).obstacles == []
    exact, found = run(model, FEED)["y"], run(proto, FEED)["y"]
    assert np.linalg.norm(found - exact) <= 0.15 * np.linalg.norm(exact)


def test_the_activation_before_a_half_layer_is_not_pinned_to_fp32():
    model = quantized(network("a = Conv(x, w) s = Sigmoid(a) end = Mul(a, s)"))
    for fp16 in (False, True):
        nodes = lowered(to_proto(model), "8.6", fp16=fp16).model.graph.nodes
        assert [in_int8_region(n) for n in nodes if n.name in ("s", "end")] == [fp16] * 2


def test_all_that_follows_a_selection_stays_float():
    path, _ = export("tv_fasterrcnn_op17")
    quantizer = Quantizer(onnx.load(path), path)
    reasons = dict(quantizer.left)
    assert {reasons[name] for name in reasons if "roi_heads" in name} == {"follows a selection by score"}  # fmt: skip
    assert {name.split("/")[1] for name in map(quantizer.label, quantizer.layers)} == {"backbone", "rpn"}  # fmt: skip
    assert all("cls_logits" in name or "bbox_pred" in name for name in reasons if "rpn" in name)


@pytest.mark.parametrize(("method", "least", "most"), [("minmax", 39.9, 40.1), ("percentile", 4, 5), ("entropy", 9.9, 20)])  # fmt: skip
def test_histograms_clip_an_outlier_and_survive_a_black_first_image(method, least, most):
    model = named(
        "(float[1,8,200,200] x) => (float[1,8,200,200] y) { a = Conv(x, w) y = Conv(a, last) }",
        w=CONSTANTS["w"],
        last=CONSTANTS["last"],
    )
    image = f32(np.random.default_rng(0).normal(size=(1, 8, 200, 200)))
    image[0, 0, 0, 0] = 40
    quantizer = Quantizer(model, Path("model.onnx"))
    quantizer.calibrate(lambda _: [{"x": image * 1e-9}, {"x": image}], method)
    kept = scales(quantizer.quantized(), "a")[0] * 127
    assert least < kept < most  # entropy keeps at least a quarter of the peak


@pytest.mark.parametrize(("channels", "asked", "left"), [(8, False, 3), (8, True, 0), (32, False, 0)])  # fmt: skip
def test_a_narrow_stem_stays_float_unless_it_is_asked_for(channels, asked, left):
    stem = "s = Conv<strides=[2,2]>(x, rgb) u = Conv<strides=[2,2]>(s, w) t0 = Conv<strides=[2,2]>(u, w)"
    body = " ".join(f"t{n + 1} = Conv(t{n}, w)" for n in range(10))
    model = named(
        f"(float[1,3,16,16] x) => (float[1,{channels},2,2] t10) {{ {stem} {body} }}",
        rgb=np.ones((channels, 3, 1, 1)),
        w=np.ones((channels, channels, 1, 1)),
    )
    quantizer = Quantizer(model, Path("model.onnx"), quantize_stem=asked)
    assert [name for name, why in quantizer.left if "stem" in why] == ["s", "u", "t0"][:left]
