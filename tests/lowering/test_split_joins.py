"""A Concat reads a Split's input in place of its parts, where those are the same channels."""

import numpy as np
import pytest
from hypothesis import example, given
from hypothesis import strategies as st

from tests.support.field import FIELD
from tests.support.graphs import assert_same, f32, parse, run
from tests.support.lowering import lowered
from trtsurgeon.graph.convert import to_proto
from trtsurgeon.lowering.speed.split_joins import rejoin_splits

FEED = {"x": f32(np.random.default_rng(0).normal(size=(1, 3, 3, 3)))}


def joined(parts, split_axis=1, concat_axis=1):
    """What the Concat reads afterwards."""
    model = parse(f"""(float[1,3,3,3] x) => (float[1,?,?,3] y) {{
        a, b, c = Split<axis={split_axis}>(x) m = Relu(c)
        y = Concat<axis={concat_axis}>({", ".join(parts)}) }}""")
    proto = to_proto(lowered(model).model)
    assert_same(run(proto, FEED), run(model, FEED))
    (concat,) = (node for node in proto.graph.node if node.op_type == "Concat")
    return "".join(concat.input)


@given(st.lists(st.sampled_from(["abc", "ab", "a", "b", "c", "m"]), min_size=2, max_size=5))
@example(["abc", "m"])
def test_each_run_of_all_the_parts_is_the_whole(runs):
    parts = "".join(runs)
    assert joined(parts) == parts.replace("abc", "x")


@pytest.mark.parametrize(
    ("axes", "read"), [((-3, 1), "xm"), ((1, -3), "xm"), ((1, 2), "abcm"), ((2, 1), "abcm")]
)
def test_both_must_be_of_the_channels(axes, read):
    assert joined("abcm", *axes) == read


@given(scales=st.lists(st.sampled_from([0.02, 0.02, 0.02, 0.07]), min_size=5, max_size=5))
@example(scales=[0.02] * 5)
def test_quantized_parts_are_the_whole_only_on_its_scale(scales):
    constants = " ".join(f"s{i} = Constant<value=float{{{s}}}>()" for i, s in enumerate(scales))
    model = parse(f"""(float[1,3,3,3] x) => (float[1,?,3,3] y) {{
        {constants} zero = Constant<value=int8{{0}}>() cut = Constant<value=int64[2]{{1, 2}}>()
        xq = QuantizeLinear(x, s0, zero) whole = DequantizeLinear(xq, s0, zero)
        first, second = Split<axis=1>(whole, cut)
        aq = QuantizeLinear(first, s1, zero) a = DequantizeLinear(aq, s2, zero)
        bq = QuantizeLinear(second, s3, zero) b = DequantizeLinear(bq, s4, zero)
        y = Concat<axis=1>(a, b, x) }}""")
    proto = to_proto(lowered(model).model)
    assert_same(run(proto, FEED), run(model, FEED))
    (concat,) = (node for node in proto.graph.node if node.op_type == "Concat")
    assert concat.input == (["whole", "x"] if len(set(scales)) == 1 else ["a", "b", "x"])


@pytest.mark.skipif(not FIELD.exists(), reason="needs the trained models")
@pytest.mark.parametrize(("name", "spared"), [("yolo11", 8), ("yolo11_qdq", 0)])
def test_a_trained_model_keeps_its_bits(name, spared):
    path, feed = FIELD / f"shapes/{name}.onnx", dict(np.load(FIELD / f"shapes/{name}.npz"))
    ours, plain = (to_proto(lowered(path, without=skip).model) for skip in ((), [rejoin_splits]))
    reads = [
        sum(len(n.input) for n in m.graph.node if n.op_type == "Concat") for m in (ours, plain)
    ]
    assert reads[1] - reads[0] == spared
    assert_same(run(ours, feed), run(plain, feed))
