"""Old models are raised, and new ones lowered to what a parser reads rightly."""

from pathlib import Path

import numpy as np
import onnx
import pytest
from hypothesis import assume, given
from hypothesis import strategies as st
from onnx import defs

import trtsurgeon
from tests.cli.test_cli import cli
from tests.support.graphs import Surgery, assert_same, f32, parse, run, save, single, walk
from tests.support.lowering import TARGETS, lowered
from tests.support.new_ops import FEED, NEW_OPS, all_in_one, model_of
from trtsurgeon.graph.convert import to_proto
from trtsurgeon.lowering.opsets.misreadings import use_old_grid_modes
from trtsurgeon.lowering.opsets.older_spellings import OLDER_SPELLINGS, REVIEWED_OPSET
from trtsurgeon.runners import raising


def assert_lowers(model, feed, target):
    job = lowered(model, target, without=[use_old_grid_modes])
    job.raise_refusal()
    proto = to_proto(job.model)
    opset = proto.opset_import[0].version
    assert opset == min(model.opset_import[0].version, TARGETS[target].opset)
    for node in walk(proto.graph):
        schema, names = defs.get_schema(node.op_type, opset), {a.name for a in node.attribute}
        assert len(node.input) <= schema.max_input
        assert names <= schema.attributes.keys() - {"start", "noop_with_empty_axes", "reduction"}
        assert node.op_type not in TARGETS[target].missing_ops
    assert_same(run(proto, feed), run(model, feed), atol=2e-5)


@pytest.mark.parametrize("target", ["8.5", "8.6", "10.0", "11"])
@pytest.mark.parametrize("name", NEW_OPS)
def test_a_lowered_node_gives_the_same(name, target):
    assert_lowers(model_of(*NEW_OPS[name]), FEED, target)


@pytest.mark.parametrize("name", ["uneven Split", "Resize by scales", "part of a shape"])
def test_also_where_lengths_are_open(name):
    assert_lowers(model_of(*NEW_OPS[name], "N,4,H,W"), FEED, "8.6")


@given(st.lists(st.integers(0, 3), unique=True), st.booleans(), st.booleans(), st.booleans())
def test_reductions_over_any_axes(axes, from_the_end, keep, noop):
    text = f"(float[2,4,5,7] x) => (float[A] y) {{ y = ReduceMax<keepdims={keep:d}, noop_with_empty_axes={noop:d}>(x, axes) }}"
    model = parse(text, 18, axes=np.int64(axes) - 4 * from_the_end)
    model.graph.output[0].type.tensor_type.ClearField("shape")
    assert_lowers(model, FEED, "8.5")


def test_a_node_in_a_branch_is_lowered_too():
    text = """(float[2,4,5,7] x, bool c) => (float[A,B,C,D] y) {
        y = If(c) <then_branch = t () => (float[A,B,C,D] a) { m = Mish(x) a = ReduceMean(m, axes) },
                   else_branch = e () => (float[A,B,C,D] b) { b = ReduceMax(x, axes) }> }"""
    assert_lowers(parse(text, 18, axes=[1]), FEED | {"c": np.array(True)}, "8.6")


@pytest.mark.parametrize(
    ("opset", "body", "named"),
    [
        (18, 'y = Resize<axes=[2,3], mode="cubic", antialias=1>(x, , scales)', "antialias = 1"),
        (18, 'y = Resize<axes=[2,3], keep_aspect_ratio_policy="not_larger">(x, , , sizes)', "not_larger"),
        (19, 'y = Resize<axes=[2,3], coordinate_transformation_mode="half_pixel_symmetric">(x, , scales)', "symmetric"),
        (19, "y = AveragePool<kernel_shape=[2,2], dilations=[2,2]>(x)", "dilations"),
        (18, "y = LpPool<kernel_shape=[2,2], ceil_mode=1>(x)", "ceil_mode"),
        (19, 'y = Pad<mode="wrap">(x, pads, , last_two)', "wrap"),
        (16, 'y = ScatterND<reduction="add">(x, places, rows)', "'add'"),
        (18, 'y = ScatterND<reduction="max">(x, places, rows)', "'max'"),
        (18, "i = Cast<to=6>(x) n = BitwiseNot(i) y = Cast<to=1>(n)", "no BitwiseNot"),
        (18, "a = ArgMax<keepdims=0>(x) b = ReduceMax<keepdims=0>(a) c = Reshape(b, last_two) y = ReduceMean(x, c)", "run time"),
        (defs.onnx_opset_version() + 1, "y = Relu(x)", "does not know"),
    ],
)  # fmt: skip
def test_what_has_no_older_spelling_is_refused_by_name(opset, body, named):
    with pytest.raises(trtsurgeon.BadInput, match=named) as refusal:
        lowered(model_of(opset, body), "8.6").raise_refusal()
    assert refusal.value.nodes in (("y",), ("n",))
    assert "Export" in refusal.value.cure


# The wording changed, or the change is a new attribute whose default is the old behaviour.
SAME_BY_DEFAULT = {
    *("BitShift", "EyeLike", "HammingWindow", "MaxPool", "MeanVarianceNormalization", "Range"),
    *("OptionalGetElement", "OptionalHasElement", "SpaceToDepth", "Transpose"),
    "DFT",  # no TensorRT has it
}


def test_every_change_since_opset_17_has_been_looked_at():
    def signature(schema):
        attributes = {name: a.default_value for name, a in schema.attributes.items()}
        return (schema.doc or "").split(), attributes, [formal.name for formal in schema.inputs]

    newest = min(REVIEWED_OPSET, defs.onnx_opset_version())
    old_ops = {s.name for s in defs.get_all_schemas() if not s.domain and defs.has(s.name, 17)}
    changed = {
        op
        for op in old_ops
        if signature(defs.get_schema(op, 17)) != signature(defs.get_schema(op, newest))
    }
    assert "ReduceMean" in changed
    assert changed <= OLDER_SPELLINGS.keys() | SAME_BY_DEFAULT


@pytest.mark.parametrize("target", TARGETS)
def test_no_parser_is_given_a_grid_mode_that_it_takes_for_nearest(target):
    modes = [
        node.attrs.get("mode", "bilinear")
        for name in ("GridSample", "cubic GridSample")
        for node in lowered(model_of(*NEW_OPS[name]), target).model.graph.nodes
        if node.op == "GridSample"
    ]
    assert modes == ["bilinear", *(["nearest"] * 16 if target.startswith("8") else ["bicubic"])]


@pytest.mark.parametrize(
    ("maps", "grid"), [("float16", "float"), ("float16", "double"), ("float", "float16")]
)
def test_a_grid_of_another_type_than_its_maps(maps, grid):
    text = f"""({maps}[2,4,5,7] x, float[2,5,3,2] at) => ({maps}[2,4,5,3] y) {{
        grid = Cast<to={getattr(onnx.TensorProto, grid.upper())}>(at)  y = GridSample(x, grid) }}"""
    model, rng = parse(text, 20), np.random.default_rng(0)
    x = np.float16(rng.normal(size=(2, 4, 5, 7))).astype("f4" if maps == "float" else "f2")
    at = np.float32(np.float16(rng.uniform(-1, 1, (2, 5, 3, 2))))  # the same in every type
    plain = "(float[2,4,5,7] x, float[2,5,3,2] at) => (float[2,4,5,3] y) { y = GridSample(x, at) }"
    expected = run(parse(plain, 20), {"x": np.float32(x), "at": at})["y"].astype(x.dtype)
    proto = to_proto(lowered(model, "11", without=[use_old_grid_modes]).model)
    np.testing.assert_array_equal(run(proto, {"x": x, "at": at})["y"], expected, strict=True)
    for fp16 in (False, True):
        assert trtsurgeon.build(save(model), fp16=fp16, runtime="rtx").engine.exists()


@given(
    st.tuples(st.integers(2, 9), st.integers(1, 9)),
    st.sampled_from(["zeros", "border", "reflection"]),
    st.integers(0, 1),
    st.integers(0, 99),
)
def test_cubic_sampling_is_spelled_out_for_tensorrt_8(size, padding, aligned, seed):
    assume(size[1] > 1 or not aligned or padding != "reflection")  # that has no width to mirror in
    random = np.random.default_rng(seed)
    feed = {"x": f32(random.normal(size=(2, 3, *size))), "at": f32(random.uniform(-1.6, 1.6, (2, 4, 5, 2)))}  # fmt: skip
    model = single(
        "GridSample", feed, 20, mode="cubic", padding_mode=padding, align_corners=aligned
    )
    expected, job = run(model, feed), lowered(model, "8.6")
    assert job.obstacles == []
    assert_same(run(to_proto(job.model), feed), expected, atol=2e-5)


def test_rtx_builds_them_all():
    assert trtsurgeon.build(save(all_in_one()), runtime="rtx").engine.stat().st_size > 0


def old_model(opset, ir_version):
    """An upsampling, a pad, a clip and a slice: each changed between opset 7 and 11."""
    grow = {
        7: 'Upsample<mode="linear", scales=[1.0,1.0,2.0,3.0]>(p)',
        9: 'Upsample<mode="nearest">(p, scales)',
        10: 'Resize<mode="linear">(p, scales)',
    }[7 if opset == 8 else opset]
    cut = "Slice(c, starts, ends)" if opset == 10 else "Slice<starts=[0,1], ends=[2,3]>(c)"
    model = parse(
        f"""(float[2,4,5,7] x) => (float[A,B,C,D] y) {{
            p = MaxPool<kernel_shape=[2,2]>(x)  u = {grow}  w = Pad<pads=[0,0,1,1,0,0,1,1]>(u)
            m = Mul(w, gain)  c = Clip<min=-1.0, max=2.5>(m)  s = {cut}  y = Softmax<axis=2>(s) }}""",
        opset,
        gain=[1.5],
        **({"scales": [1.0, 1, 1.5, 2.5]} if opset > 8 else {}),
        **({"starts": [0, 1], "ends": [2, 3]} if opset == 10 else {}),
    )
    model.ir_version = ir_version
    if ir_version < 4:
        model.graph.input.extend(
            onnx.helper.make_tensor_value_info(t.name, t.data_type, t.dims)
            for t in model.graph.initializer
        )
    onnx.helper.set_model_props(model, {"names": "cat"})
    return model


@pytest.mark.parametrize(("opset", "ir_version"), [(7, 3), (8, 3), (9, 4), (10, 5)])
def test_an_old_model_goes_through_the_three_commands(opset, ir_version):
    surgery = Surgery(old_model(opset, ir_version))
    surgery.check(FEED)
    assert (surgery.result.raised_from, surgery.plugins) == (opset, {"MaxPool": 1})
    assert [value.name for value in surgery.model.graph.input] == ["x"]
    assert [(p.key, p.value) for p in surgery.model.metadata_props] == [("names", "cat")]
    assert trtsurgeon.compare().verdict == "pass"
    assert trtsurgeon.inspect("model.onnx", runtime="rtx").model.opset == opset
    for path in ("rewritten.onnx", "model.onnx"):
        assert trtsurgeon.build(path, fp16=True, runtime="rtx").engine.exists()


@given(st.sampled_from(["nearest", "linear"]), st.sampled_from([0.3, 0.5, 0.75, 1.0, 1.5, 3.0]))
def test_an_old_resize_samples_where_it_did(mode, scale):
    text = f'(float[2,4,5,7] x) => (float[A,B,C,D] y) {{ y = Resize<mode="{mode}">(x, s) }}'
    surgery = Surgery(parse(text, 10, s=[1.0, 1, scale, scale]))
    assert surgery.result.raised_from == 10
    surgery.check(FEED)


def test_a_conversion_that_changes_the_results_is_not_used(monkeypatch, caplog):
    convert = raising.raised

    def wrongly(proto):
        new = convert(proto)
        new.graph.node[-1].op_type = "LogSoftmax"
        return new

    monkeypatch.setattr(raising, "raised", wrongly)
    with pytest.raises(trtsurgeon.BadInput, match="would change its output 'y'"):
        trtsurgeon.replace(save(old_model(9, 4)))
    assert list(Path().iterdir()) == [Path("model.onnx")]
    surgery = Surgery(old_model(10, 5))
    surgery.check(FEED)
    assert (surgery.result.raised_from, "stays at opset 10" in caplog.text) == (None, True)


def test_custom_nodes_are_named_and_survive_the_raising():
    text = "(float[1,1,2,2] x) => (float[1,1,2,2] y) { a = Mine(x) b = local.Yours(a) y = local.Yours(b) }"
    printed = cli(f"replace {save(parse(text, 9))}")
    assert all(part in printed for part in ("1 x Mine", "2 x local.Yours", "from opset 9"))
    nodes = onnx.load("model.surgeon.onnx").graph.node
    assert [(n.domain, n.op_type) for n in nodes] == [("", "Mine"), *[("local", "Yours")] * 2]
