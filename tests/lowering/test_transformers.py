"""FP16 on attention, normalization, GELU and GridSample."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from onnx import numpy_helper
from onnx.reference import ReferenceEvaluator

import trtsurgeon
from tests.support.graphs import assert_same, f32, parse, run, save
from tests.support.lowering import lowered
from tests.support.networks import GELUS, MASKS, NORMS, named, small_detr, transformer
from trtsurgeon.graph.convert import to_proto

ATTENTION = {"qk", "logits", "masked", "p", "a"}


def half_nodes(model, target="rtx", **settings):
    return set(lowered(model, target, fp16=True, **settings).half.nodes)


@given(*(st.sampled_from(list(each)) for each in (MASKS, NORMS, GELUS, ["8.5", "8.6", "rtx"])))
def test_true_half_arithmetic_stays_close_and_finite(mask, norm, gelu, target):
    model, feed = transformer(mask, norm, gelu)
    job = lowered(model, target, fp16=True)
    assert job.half.too_large == ()
    with np.errstate(invalid="ignore"):
        (found,) = ReferenceEvaluator(to_proto(job.model)).run(None, feed)
    expected = run(model, feed)["y"]
    assert np.isfinite(found).all()
    # An added mask rounds away the logits of a row that is all masked, and in half not wholly.
    rows = slice(1) if mask == "computed" else slice(2)
    np.testing.assert_allclose(found[rows], expected[rows], atol=0.02)


@pytest.mark.parametrize("mask", [name for name in MASKS if name != "none"])
def test_attention_is_all_half_and_builds(mask):
    built = trtsurgeon.build(save(transformer(mask)[0]), fp16=True, runtime="rtx")
    guard = {"lost", "w"} if mask == "infinite" else set()
    assert ATTENTION | guard | {"n", "g1", "g2", "g3", "g4", "g"} <= set(built.half.nodes)


@pytest.mark.parametrize(
    "logits",
    [
        "qk = MatMul(stored, k) logits = Div(qk, four)",
        """q16 = Cast<to=10>(x) k16 = Cast<to=10>(k) qk = MatMul(q16, k16) f = Cast<to=10>(four)
        scaled = Div(qk, f) logits = Cast<to=1>(scaled)""",
    ],
    ids=["queries that a simplifier stored", "half logits and an FP32 mask"],
)
def test_no_cast_parts_a_guard_from_its_product(logits):
    """TensorRT-RTX's builder fails on one."""
    random, shape = np.random.default_rng(0), (1, 2, 16, 16)
    constants = {"stored": random.normal(size=shape), "four": 4.0, "zero": 0.0}
    model = named(
        f"""(float[1,2,16,16] x, float[1,1,16,16] mask) => (float[1,2,16,16] y) {{
            k = Transpose<perm=[0,1,3,2]>(x) {logits} masked = Add(logits, mask)
            p = Softmax(masked) lost = IsNaN(p) w = Where(lost, zero, p) y = MatMul(w, x) }}""",
        **constants,
    )
    built = trtsurgeon.build(save(model), fp16=True, runtime="rtx")
    assert {"masked", "p", "lost", "w", "y"} <= set(built.half.nodes)
    feed = {"x": f32(random.normal(size=shape)), "mask": f32(random.normal(size=(1, 1, 16, 16)))}
    found = run(to_proto(lowered(model, "rtx", fp16=True).model), feed)["y"]
    np.testing.assert_allclose(found, run(model, feed)["y"], atol=0.02)


def test_keeping_one_node_of_an_attention_keeps_it_whole():
    built = trtsurgeon.build(save(transformer()[0]), fp16=True, keep_fp32=["p"], runtime="rtx")
    assert not (ATTENTION | {"lost", "w"}) & set(built.half.nodes)
    assert {"q0", "o"} <= set(built.half.nodes)


@pytest.mark.parametrize("norm", ["divided", "multiplied"])
def test_a_normalization_that_is_spelled_out_stays_whole_in_fp32(norm):
    steps = {"mean", "centred", "squares", "variance", "safe", "spread", "unit", "scaled", "n"}
    assert not steps & half_nodes(transformer(norm=norm)[0])


def test_gelu_by_tanh_is_all_half():
    assert {f"g{i}" for i in range(1, 8)} <= half_nodes(transformer(gelu="tanh")[0])


def test_sampling_positions_stay_fp32_also_where_a_dense_layer_reads_them_too():
    model = named(
        """(float[1,16,4,4] x) => (float[1,16,8,4] y, float[1,16,4,4] z) {
            values = Conv(x, w)  offsets = Conv(x, w)  places = Sigmoid(offsets)
            wide = Add(places, x)  grid = Reshape(wide, pairs)  part = Slice(grid, zero, eight, one)
            sampled = GridSample(values, part)  y = Conv(sampled, w)  z = Conv(wide, w) }""",
        w=np.ones((16, 16, 1, 1)),
        **{"pairs": [1, 32, 4, 2], "zero": [0], "eight": [8], "one": [1]},
    )
    assert half_nodes(model) == {"values", "offsets", "y", "z"}


@pytest.mark.parametrize(
    ("body", "half"),
    [
        ("p = Softmax(a) y = MatMul(p, w)", {"a"}),
        ('y = Einsum<equation="ij,jk->ik">(a, w)', {"a", "y"}),
        ('y = Einsum<equation="ij,ij->ij">(a, w)', {"a"}),
    ],
    ids=["expected box sides", "a sum of products", "products alone"],
)
def test_which_products_are_dense(body, half):
    text = f"(float[17,17] x) => (float[17,17] y) {{ a = MatMul(x, w) {body} }}"
    assert half_nodes(named(text, w=np.eye(17))) == half


@pytest.mark.parametrize("target", ["8.6", "rtx"])
def test_a_row_that_is_all_masked_is_zero_also_where_softmax_gives_no_nan(target):
    """TensorRT 8 takes -inf for a very low number."""
    model, feed = transformer("infinite")
    proto = to_proto(lowered(model, target).model)
    for tensor in (tensor for tensor in proto.graph.initializer if tensor.name == "minus_inf"):
        tensor.CopyFrom(numpy_helper.from_array(np.array(-3e38, np.float32), tensor.name))
    is_right = np.allclose(run(proto, feed)["y"], run(model, feed)["y"], atol=1e-5)
    assert is_right == (target == "8.6")


@pytest.mark.parametrize("target", ["8.6", "rtx"])
@pytest.mark.parametrize("hidden", [0, 3])
def test_constant_positions_are_folded_and_a_mask_stays_only_if_it_hides(hidden, target):
    model, feed = small_detr(hidden)
    expected = run(model, feed)
    proto = to_proto(lowered(model, target).model)
    names = {node.name for node in proto.graph.node}
    assert not names & {"places", "positions", "mask"}
    assert names & {"masked", "lost", "w"} == ({"masked", "lost", "w"} if hidden else set())
    assert_same(run(proto, feed), expected)


@given(
    st.sampled_from([np.int64, np.int32, np.bool_]),
    st.sampled_from([16, 160]),  # the analysis reads only the smaller
    st.integers(1, 16),
    st.sampled_from(["8.6", "rtx"]),
)
def test_a_stored_pixel_mask_is_folded_with_its_valid_share(dtype, side, shown, target):
    """As the dynamo exporter writes RF-DETR and Deformable DETR."""
    is_shown = np.arange(side) < shown * side // 16
    model = named(
        """(float[1,1,16,16] x) => (float[1,1,16,16] y) {
            pixels = Cast<to=1>(pixel_mask) small = Resize(pixels, , , sizes)
            valid = Cast<to=9>(small) ones = Cast<to=7>(valid) width = ReduceSum(ones, last)
            real = Cast<to=1>(width) share = Div(real, sixteen) q = Mul(x, share)
            qk = MatMul(q, x) p = Softmax(qk) v = Where(valid, x, zero) y = MatMul(p, v) }""",
        pixel_mask=np.broadcast_to(is_shown, (1, 1, side, side)).astype(dtype),
        **{"sizes": [1, 1, 16, 16], "last": [3], "sixteen": 16.0, "zero": 0.0},
    )
    feed = {"x": f32(np.random.default_rng(0).normal(size=(1, 1, 16, 16)))}
    proto = to_proto(lowered(model, target).model)
    left = [node.name for node in proto.graph.node if node.op_type != "Constant"]
    assert left == ["q", "qk", "p", "v", "y"]
    assert_same(run(proto, feed), run(model, feed))


def test_a_guard_stays_where_the_input_decides_the_mask():
    assert {"lost", "w"} <= half_nodes(transformer("infinite")[0])


@pytest.mark.parametrize("name", ["positions", "lost"])
def test_keep_fp32_still_finds_a_node_that_would_go(name):
    job = lowered(small_detr()[0], fp16=True, keep_fp32=(name,))
    assert name in {node.name for node in job.model.graph.nodes}


def fenced(target="8.6", keep_fp32=(), **options):
    trtsurgeon.replace(save(small_detr(**options)[0]), "rewritten.onnx", all=True)
    job = lowered("rewritten.onnx", target, fp16=True, keep_fp32=keep_fp32)
    fences = [node for node in job.model.graph.nodes if node.op == "SurgeonLeakyRelu"]
    return sorted(fence.inputs[0].producer.name for fence in fences), job.half_regions


def test_tensorrt_8_gets_a_half_transformer_apart_from_the_boxes():
    fences, regions = fenced()
    assert fences == ["b", "c"]
    assert {"flat", "p", "n", "b", "c"} <= regions.keys()
    assert not {"projected", "sides", "boxes", "logits"} & regions.keys()
    assert set(regions.values()) == {3}


@pytest.mark.parametrize(
    "options", [{"target": "rtx"}, {"refines": True}, {"pooled": False}, {"keep_fp32": ("q",)}]
)
def test_other_transformers_are_not_fenced(options):
    assert fenced(**options) == ([], {})


def test_large_embeddings_are_folded_and_transposed_weights_are_not():
    random = np.random.default_rng(0)
    model = named(
        """(float[1,160,160] x) => (float[1,160,160] y) {
            positions = Sin(learned) placed = Add(x, positions) turned = Transpose(w)
            q = MatMul(placed, turned) qk = MatMul(q, x) p = Softmax(qk) y = MatMul(p, x) }""",
        **{name: random.normal(0, 0.1, (160, 160)) for name in ("learned", "w")},
    )
    feed = {"x": np.float32(random.normal(0, 0.3, (1, 160, 160)))}
    expected, proto = run(model, feed), to_proto(lowered(model).model)
    assert {node.name for node in proto.graph.node} & {"positions", "turned"} == {"turned"}
    assert_same(run(proto, feed), expected)


@pytest.mark.parametrize("target", ["8.5", "8.6", "10.0", "rtx"])
@pytest.mark.parametrize("source", ["learned", "given"])
@pytest.mark.parametrize(
    ("opset", "attention"),
    [(18, "qk = MatMul(q, x) p = Softmax(qk) y = MatMul(p, x)"), (23, "y = Attention(q, x, x)")],
)
def test_antialiased_embeddings_are_folded_also_where_the_parser_lacks_that(
    opset, attention, source, target
):
    random = np.random.default_rng(0)
    model = parse(
        f"""(float[1,1,16,16] x, float[1,1,37,37] given) => (float[1,1,16,16] y) {{
            positions = Resize<mode="cubic", antialias=1>({source}, , , sizes)
            q = Add(x, positions) {attention} }}""",
        opset,
        learned=random.normal(size=(1, 1, 37, 37)),
        sizes=[1, 1, 16, 16],
    )
    job = lowered(model, target)
    assert any(node.is_op("Resize") for node in job.model.graph.nodes) == (source == "given")
    if source == "learned":
        job.raise_refusal()
        feed = {"x": f32(random.normal(size=(1, 1, 16, 16))), "given": f32(np.ones((1, 1, 37, 37)))}
        assert_same(run(to_proto(job.model), feed), run(model, feed), atol=1e-6)
    elif target.startswith("8"):
        with pytest.raises(trtsurgeon.BadInput, match="antialias"):
            job.raise_refusal()


@pytest.mark.parametrize("target", ["8.6", "10.0", "11", "rtx"])
def test_antialiased_embeddings_of_a_half_export_are_folded(target):
    random = np.random.default_rng(0)
    model = parse(
        """(float16[1,1,16,16] x) => (float16[1,1,16,16] y) {
            wide = Cast<to=1>(learned) small = Resize<mode="cubic", antialias=1>(wide, , , sizes)
            positions = Cast<to=10>(small) q = Add(x, positions)
            qk = MatMul(q, x) p = Softmax(qk) y = MatMul(p, x) }""",
        18,
        learned=np.float16(random.normal(size=(1, 1, 137, 137))),
        sizes=[1, 1, 16, 16],
    )
    proto = to_proto(lowered(model, target).model)
    assert "Resize" not in {node.op_type for node in proto.graph.node}
    feed = {"x": np.float16(random.normal(size=(1, 1, 16, 16)))}
    assert_same(run(proto, feed), run(model, feed), atol=4e-3)


def test_a_transformer_that_a_branch_reads_keeps_fp32_borders():
    """The branch computes boxes, and may be fused with it."""
    model = named(
        """(float[1,16,16] x, bool flag) => (float[1,16,16] y) {
            t = MatMul(x, w) n = LayerNormalization(t, gain) h = MatMul(n, w)
            y = If(flag) <
                then_branch = boxes () => (float[1,16,16] a) { b = MatMul(h, w) a = Exp(b) },
                else_branch = others () => (float[1,16,16] c) { d = MatMul(h, w) c = Sin(d) }
            > }""",
        w=np.eye(16),
        gain=np.ones(16),
    )
    assert lowered(model, "8.6", fp16=True).half_regions == {}
