"""The rule for multi-scale deformable attention."""

from pathlib import Path

import numpy as np
import onnx
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from onnx.reference import ReferenceEvaluator

import trtsurgeon
from tests.support.attention import attention
from tests.support.field import FIELD, field_model
from tests.support.graphs import Surgery, parse, run
from tests.support.lowering import lowered
from trtsurgeon import ops
from trtsurgeon.lowering.precision.half import to_half
from trtsurgeon.ops.cpu import on_cpu

SIZES = [(6, 8), (3, 4), (2, 2)]


@settings(max_examples=15)
@given(
    st.sampled_from(["split", "stack"]),
    st.lists(
        st.tuples(st.integers(2, 5), st.integers(1, 5), st.integers(1, 6)), min_size=1, max_size=4
    ),
    st.integers(2, 4),
    st.integers(1, 3),
    st.booleans(),
)
def test_the_plugin_reads_the_exporters_own_tensors(spelling, levels, heads, batch, is_open):
    points = [level[2] if spelling == "split" else levels[0][2] for level in levels]
    sizes = [level[:2] for level in levels]
    model, feed = attention(spelling, sizes, points, heads, batch, is_open)
    surgery = Surgery(model)
    surgery.check(feed)
    assert surgery.plugins == {"DeformableAttention": 1}
    assert surgery.ops["GridSample"] == surgery.ops["Transpose"] == 0
    assert surgery.ops["Slice"] == 0 or len(levels) == 1  # that one takes everything


@pytest.mark.parametrize("is_open", [False, True])
def test_values_in_another_order_are_put_in_order(is_open):
    model, feed = attention("split", [(3, 4), (4, 3)], [2, 3], is_open=is_open, order=[1, 0])
    surgery = Surgery(model)
    surgery.check(feed)
    assert surgery.plugins == {"DeformableAttention": 1}


def bare(weights="N,1,Q,3", axis=3, keep=0):
    text = f"""(float[N,4,H,W] x, float[N,Q,3,2] grid, float[{weights}] w)
        => (float[{"A,B,C,D" if keep else "A,B,C"}] y) {{
        samples = GridSample(x, grid) weighted = Mul(samples, w)
        y = ReduceSum<keepdims={keep}>(weighted, axis)
    }}"""
    shape = [{"N": 2, "Q": 5}.get(dim) or int(dim) for dim in weights.split(",")]
    shapes, rng = {"x": (2, 4, 6, 7), "grid": (2, 5, 3, 2), "w": shape}, np.random.default_rng(0)
    feed = {name: rng.uniform(-1, 1, shape).astype("f4") for name, shape in shapes.items()}
    return parse(text, axis=[axis]), feed


@pytest.mark.parametrize("options", [{}, {"keep": 1}, {"weights": "1,1,1,3"}, {"axis": -1}])
def test_open_sizes_and_broadcast_weights(options):
    model, feed = bare(**options)
    surgery = Surgery(model)
    surgery.check(feed)
    assert surgery.plugins == {"DeformableAttention": 1}


@pytest.mark.parametrize("options", [{"weights": "N,4,Q,3"}, {"axis": 2}])
def test_other_sums_of_samples_are_left(options):
    assert not Surgery(bare(**options)[0]).plugins


@pytest.mark.parametrize("how", ['mode="nearest"', 'padding_mode="border"', "align_corners=1"])
def test_other_sampling_is_kept_with_the_reason(how):
    surgery = Surgery(attention("split", SIZES, [3, 6, 3], sampling=f"<{how}>")[0])
    assert not surgery.plugins
    assert "samples bilinearly" in surgery.reasons


def in_double(kind="float", sampling=""):
    """As torch's tracer writes Deformable DETR's encoder at a fixed size."""
    text = f"""({kind}[2,4,6,7] x, float[2,5,3,2] offsets, {kind}[2,1,5,3] w) => ({kind}[2,4,5] y) {{
        centre = Constant<value=double{{0.1}}>() wide = Cast<to=11>(offsets) grid = Add(centre, wide)
        samples = GridSample{sampling}(x, grid) weighted = Mul(samples, w)
        y = ReduceSum<keepdims=0>(weighted, axis)
    }}"""
    model, rng = parse(text, 20, axis=[3]), np.random.default_rng(0)
    dtype = {"float": "f4", "float16": "f2", "double": "f8"}[kind]
    shapes = {"x": (2, 4, 6, 7), "offsets": (2, 5, 3, 2), "w": (2, 1, 5, 3)}
    feed = {name: rng.uniform(-1, 1, shape).astype(dtype) for name, shape in shapes.items()}
    feed["offsets"] = np.float32(feed["offsets"])
    return model, feed


@pytest.mark.parametrize(
    ("kind", "atol", "sampling", "plugins"),
    [
        ("float", 1e-5, "", 1),
        ("float16", 4e-3, "", 1),
        ("float", 1e-5, "<align_corners=1>", 0),
        ("float16", 4e-3, "<align_corners=1>", 0),
    ],
)
def test_a_grid_in_float64(kind, atol, sampling, plugins):
    model, feed = in_double(kind, sampling)
    surgery = Surgery(model)
    assert surgery.ops["SurgeonDeformableAttention"] == plugins
    (expected,) = ReferenceEvaluator(model).run(None, feed)
    np.testing.assert_allclose(surgery.run(feed)["y"], expected, atol=atol)
    assert trtsurgeon.compare(surgery.source, "rewritten.onnx", inputs=feed).verdict == "pass"
    assert sum(trtsurgeon.build(fp16=True, runtime="rtx").plugins.values()) == plugins


def summed_in_fp32(after, outputs="float16[2,4,5] y", keep=0):
    """As the dynamo exporter writes a half model's sum."""
    text = f"""(float16[2,4,6,7] x, float16[2,5,3,2] grid, float16[2,1,5,3] w) => ({outputs}) {{
        samples = GridSample(x, grid) weighted = Mul(samples, w) terms = Cast<to=1>(weighted)
        sums = ReduceSum<keepdims={keep}>(terms, axis) {after}
    }}"""
    shapes = {"x": (2, 4, 6, 7), "grid": (2, 5, 3, 2), "w": (2, 1, 5, 3)}
    rng = np.random.default_rng(0)
    feed = {name: rng.uniform(-1, 1, shape).astype("f2") for name, shape in shapes.items()}
    return parse(text, axis=[3]), feed


@pytest.mark.parametrize(("shape", "keep"), [("2,4,5", 0), ("2,4,5,1", 1)])
def test_a_half_sum_by_way_of_fp32(shape, keep):
    model, feed = summed_in_fp32("y = Cast<to=10>(sums)", f"float16[{shape}] y", keep)
    surgery = Surgery(model)
    assert surgery.plugins == {"DeformableAttention": 1}
    assert surgery.ops["GridSample"] == surgery.ops["ReduceSum"] == 0
    np.testing.assert_allclose(
        surgery.run(feed)["y"], run(model, feed)["y"], atol=2e-3, strict=True
    )
    assert sum(trtsurgeon.build(fp16=True, runtime="rtx").plugins.values()) == 1


@pytest.mark.parametrize(
    ("after", "outputs"),
    [
        ("", "float[2,4,5] sums"),
        ("y = Relu(sums)", "float[2,4,5] y"),
        ("y = Cast<to=11>(sums)", "double[2,4,5] y"),
        ("y = Cast<to=10>(sums)", "float16[2,4,5] y, float[2,4,5] sums"),
    ],
)
def test_a_sum_that_stays_wider_than_its_maps_is_kept_with_the_reason(after, outputs):
    surgery = Surgery(summed_in_fp32(after, outputs)[0])
    assert not surgery.plugins
    assert "would round them" in surgery.reasons


def test_maps_in_float64_keep_their_grid():
    model, feed = in_double("double")
    surgery = Surgery(model)
    surgery.check(feed)
    assert not surgery.plugins
    assert "float64" in surgery.reasons


def test_in_fp16_only_the_values_are_half():
    Surgery(attention("stack", SIZES, [4] * 3)[0])
    model = ops.open_model(onnx.load("rewritten.onnx"), Path())
    to_half(model.graph)
    (node,) = ops.plugin_nodes(model)
    assert [value.dtype for value in node.inputs] == ["f2", "f4", "f4", "i4"]
    assert trtsurgeon.build(fp16=True, runtime="rtx").precision == "fp16"


@pytest.mark.parametrize(
    ("dtype", "factor", "less", "op"),
    [
        (np.float16, 2, 1, ops.HalfDeformableAttention),
        (np.float16, 1.5, 1, ops.DeformableAttention),
        (np.float16, 2, 0.5, ops.DeformableAttention),
        (np.float32, 2, 1, ops.DeformableAttention),
    ],
)
def test_locations_are_read_in_half_only_where_the_model_has_them_so(dtype, factor, less, op):
    kind = "float16" if dtype == np.float16 else "float"
    text = f"""({kind}[2,4,6,7] x, {kind}[2,5,3,2] at, {kind}[2,1,5,3] w) => ({kind}[2,4,5] y) {{
        scaled = Mul(factor, at) grid = Sub(scaled, less) samples = GridSample(x, grid)
        weighted = Mul(samples, w) y = ReduceSum<keepdims=0>(weighted, axis)
    }}"""
    model = parse(text, axis=[3])
    for name, number in (("factor", factor), ("less", less)):
        model.graph.initializer.append(onnx.numpy_helper.from_array(np.array(number, dtype), name))
    shapes, rng = (
        {"x": (2, 4, 6, 7), "at": (2, 5, 3, 2), "w": (2, 1, 5, 3)},
        np.random.default_rng(0),
    )
    feed = {name: (rng.integers(0, 65, shape) / 64).astype(dtype) for name, shape in shapes.items()}
    Surgery(model)
    assert trtsurgeon.build(fp16=True, runtime="rtx").plugins == {op.op_type: 1}
    ours = on_cpu(lowered("rewritten.onnx").model, "")
    np.testing.assert_allclose(ours(feed)["y"], run(model, feed)["y"], atol=2e-3)


@pytest.mark.parametrize("name", ["shapes/rtdetr", "graphs/rtdetr_v2"] * FIELD.exists())
def test_real_exports_have_no_grid_sample_left(name):
    """test_field.py restores and builds them."""
    written = trtsurgeon.replace(field_model(name)[0]).output
    kinds = [node.op_type for node in onnx.load(written).graph.node]
    assert (kinds.count("GridSample"), kinds.count("SurgeonDeformableAttention")) == (0, 2)
