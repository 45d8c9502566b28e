"""Two convolutions that are added become one, where one can do the same."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.support.graphs import assert_same, f32, run
from tests.support.lowering import lowered
from tests.support.networks import named
from trtsurgeon.graph.convert import to_proto

FEED = {"x": f32(np.random.default_rng(0).normal(size=(2, 4, 9, 8)))}


def block(first="pads=[1,1,1,1]", second="group=1", kernels=((3, 3), (1, 1)), group=1, more=""):
    random = np.random.default_rng(1)
    w, v = (random.normal(size=(4, 4 // group, *kernel)) for kernel in kernels)
    text = f"""(float[2,4,9,8] x) => (float[2,4,?,?] y) {{
        a = Conv<{first}>(x, w, bias) b = Conv<{second}>(x, v) sum = Add(b, a)
        {more or "y = Relu(sum)"} }}"""
    return named(text, w=w, v=v, bias=random.normal(size=4))


def convolutions(model, **settings):
    proto = to_proto(lowered(model, **settings).model)
    if not settings:
        assert_same(run(proto, FEED), run(model, FEED), atol=2e-5)
    return sum(node.op_type == "Conv" for node in proto.graph.node)


@given(
    large=st.tuples(*[st.sampled_from([3, 5])] * 2),
    small=st.tuples(*[st.sampled_from([1, 3])] * 2),
    stride=st.integers(1, 2),
    group=st.sampled_from([1, 2, 4]),
)
def test_a_kernel_within_the_other_is_merged(large, small, stride, group):
    shared = f"strides={[stride] * 2}, group={group}"
    first, second = (f"pads={[n // 2 for n in k] * 2}, {shared}" for k in (large, small))
    assert convolutions(block(first, second, (large, small), group)) == 1


@pytest.mark.parametrize(
    "model",
    [
        block("pads=[1,0,1,0]", "pads=[0,1,0,1]", ((3, 1), (1, 3))),
        block("pads=[2,2,2,2], dilations=[2,2]"),
        block('auto_pad="SAME_UPPER"'),
        block(more="y = Mul(sum, a)"),
        block("group=1", "strides=[9,9]"),
    ],
    ids=["crossed", "dilated", "auto_pad", "read again", "broadcast"],
)
def test_others_are_left_alone(model):
    assert convolutions(model) == 2


def test_a_kernel_off_the_centre_keeps_its_place():
    assert convolutions(block("pads=[2,0,0,2]")) == 1


@pytest.mark.parametrize(("name", "count"), [("a", 1), ("b", 2), ("sum", 2)])
def test_keep_fp32_still_finds_each_name(name, count):
    assert convolutions(block(), fp16=True, keep_fp32=(name,)) == count
