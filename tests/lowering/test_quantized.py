"""Q/DQ models."""

import re
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from onnxruntime.quantization import QuantFormat, QuantType

import trtsurgeon
from tests.support.graphs import Surgery, assert_same, f32, parse, run
from tests.support.lowering import lowered
from tests.support.networks import IMAGE, SYMMETRIC, quantized
from trtsurgeon.graph.convert import to_proto

pytestmark = pytest.mark.heavy


@pytest.mark.parametrize("target", ["8.5", "8.6", "10.0", "rtx"])
@pytest.mark.parametrize("per_channel", [False, True])
def test_the_lowering_changes_no_bit_and_leaves_no_int32_bias(per_channel, target):
    path = quantized(per_channel=per_channel, **SYMMETRIC)
    job = lowered(path, target, fp16=target.startswith("8"))  # the others get half scales
    assert job.obstacles == []
    types = {n.inputs[0].dtype for n in job.model.graph.nodes if n.op == "DequantizeLinear"}
    assert types == {np.dtype(np.int8)}
    assert_same(run(to_proto(job.model), IMAGE), run(path, IMAGE))


def test_no_plugin_and_no_cast_comes_between_quantized_layers_and_fp16_takes_the_rest():
    surgery = Surgery(Path(quantized(nodes_to_exclude=["y"], **SYMMETRIC)), all=True)
    assert surgery.plugins == {}
    assert [kept.node for kept in surgery.result.kept if "INT8" in kept.reason] == ["p", "r"]
    built = trtsurgeon.build(fp16=True, runtime="rtx")
    assert (built.precision, built.half.nodes) == ("int8", ("r", "p", "s", "y"))
    assert trtsurgeon.build(runtime="rtx").precision == "int8"


def test_plugins_still_serve_outside_the_quantized_part():
    surgery = Surgery(Path(quantized(nodes_to_exclude=["b", "y"], **SYMMETRIC)))
    assert surgery.plugins == {"MaxPool": 1}
    surgery.check(IMAGE)


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({}, "zero point"),
        ({"activation_type": QuantType.QUInt8}, "zero point|uint8"),
        ({"quant_format": QuantFormat.QOperator, **SYMMETRIC}, "QLinearConv"),
    ],
)
def test_what_tensorrt_cannot_take_is_refused_with_a_cure_that_works(options, cause):
    with pytest.raises(trtsurgeon.BadInput, match=cause) as refusal:
        trtsurgeon.build(quantized(**options), runtime="rtx")
    assert refusal.value.nodes
    assert not Path("model.engine").exists()
    stops = trtsurgeon.inspect("model.onnx", runtime="rtx").model.obstacles
    assert any(o.effect == "stops" and re.search(cause, o.problem) for o in stops)
    typed = eval(f"dict({refusal.value.cure.partition('that is: ')[2]})")
    assert trtsurgeon.build(quantized(**typed), runtime="rtx").precision == "int8"


@given(st.integers(0, 2**16), st.sampled_from(["", "<axis=0>", "<axis=-1>"]), st.booleans())
def test_stored_integers_come_out_the_same_along_any_axis(seed, axis, has_zero_point):
    random = np.random.default_rng(seed)
    zero_point = ", zeros" * has_zero_point
    model = parse(
        f"""(float[3,3,3] x) => (float[3,3,3] y) {{ w = DequantizeLinear{axis}(q, scales {zero_point})
            b = DequantizeLinear{axis}(wide, scales)  m = Mul(x, w)  y = Add(m, b) }}""",
        q=random.integers(-128, 128, (3, 3, 3), np.int8),
        wide=random.integers(-(2**20), 2**20, (3, 3, 3), np.int32),
        scales=10 ** random.uniform(-7, 2, 3),
        zeros=np.zeros(3, np.int8),
    )
    feed, job = {"x": f32(random.random((3, 3, 3)))}, lowered(model, "8.6")
    assert_same(run(to_proto(job.model), feed), run(model, feed))
    for node in job.model.graph.nodes:
        assert "Linear" not in node.op or (len(node.inputs), "axis" in node.attrs) == (3, True)


def test_half_scales_become_float_for_a_parser_that_would_misread_them():
    model = parse(
        "(float16[4] x) => (float16[4] y) { q = QuantizeLinear(x, s, z) y = DequantizeLinear(q, s, z) }",
        19,
        s=np.float16(0.125),
        z=np.int8(0),
    )
    feed, job = {"x": np.float16([-20, -0.3, 0.07, 3.3])}, lowered(model, "8.6")
    scales = {node.inputs[1].dtype.name for node in job.model.graph.nodes if "Linear" in node.op}
    assert scales == {"float32"}
    assert_same(run(to_proto(job.model), feed), run(model, feed))
