"""MaxPool, SPP and LeakyRelu."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.support import host
from tests.support.graphs import Surgery, f32, parse, single
from trtsurgeon import ops

FIVE = [1, 2, 3, 4, 5]
X = {"x": np.random.default_rng(0).standard_normal((1, 2, 9, 9), np.float32)}


def row_pool(values, kernel, stride=1, pads=None, dilation=1, opset=17, **attrs):
    feed = {"x": f32(values).reshape(1, 1, 1, -1)}
    attrs |= {"kernel_shape": [1, kernel], "strides": [1, stride], "dilations": [1, dilation]}
    attrs |= {"pads": [0, pads[0], 0, pads[1]]} if pads else {}
    return single("MaxPool", feed, opset, **attrs), feed


POOLS = {
    "ceil_mode drops a window in the padding": (
        row_pool(FIVE, 2, 2, (1, 1), ceil_mode=1),
        [1, 3, 5],
    ),
    "the same at opset 10": (row_pool(FIVE, 2, 2, (1, 1), ceil_mode=1, opset=10), [1, 3, 5]),
    "the same without pads": (row_pool(FIVE[:4], 1, 2, ceil_mode=1), [1, 3]),
    "SAME_UPPER pads the end": (row_pool(FIVE, 2, 2, auto_pad="SAME_UPPER"), [2, 4, 5]),
    "SAME_LOWER pads the start": (row_pool(FIVE, 2, 2, auto_pad="SAME_LOWER"), [1, 3, 5]),
    "SAME ignores dilation": (row_pool(FIVE, 2, dilation=2, auto_pad="SAME_UPPER"), [3, 4, 5, 4]),
    "VALID rounds up": (row_pool(FIVE, 2, 2, auto_pad="VALID", ceil_mode=1), [2, 4, 5]),
    "a window longer than the input": (row_pool([1, 2], 3, 2), [2]),
    "padding never wins": (row_pool([-1, -2, -3], 2, pads=(0, 1)), [-1, -2, -3]),
    "darknet": (row_pool([*FIVE, 6], 3, 2, (1, 1)), [2, 4, 6]),
    "only padding": (row_pool([1], 2, pads=(1, 1), dilation=2), [np.finfo(np.float32).min]),
}


@pytest.mark.parametrize("name", POOLS)
def test_pool_semantics(name):
    (model, feed), values = POOLS[name]
    surgery = Surgery(model)
    assert surgery.check(feed)["y"].ravel().tolist() == values
    (node,) = ops.plugin_nodes(ops.open_model(surgery.model, surgery.source.parent))
    (output,) = host.plugin_of(ops.plugin_of(node)).outputs(host.tensors_like(feed.values()))
    assert output.shape == node.output.shape == (1, 1, 1, len(values))


def on_maps(body, opset=17, outputs="", **constants):
    return parse(
        f"(float[1,2,9,9] x) => (float[A,B,C,D] y {outputs}) {{ {body} }}", opset, **constants
    )


@pytest.mark.parametrize(
    ("pad", "last", "fused"),
    [
        ("Pad(x, end)", 0, True),
        ("Pad(x, end, low)", -3, False),
        ('Pad<mode="reflect">(x, end)', -2, False),
        ('Pad<mode="edge">(x, end)', -3, False),
    ],
)
def test_only_a_zero_pad_is_fused(pad, last, fused):
    text = f"(float[1,1,1,3] x) => (float[1,1,1,3] y) {{ p = {pad} y = MaxPool<kernel_shape=[1,2]>(p) }}"
    surgery = Surgery(parse(text, end=[0] * 7 + [1], low=-np.inf))
    assert surgery.check({"x": f32([[[[-1, -2, -3]]]])})["y"].ravel().tolist() == [-1, -2, last]
    assert ("Pad" not in surgery.ops) == fused


@pytest.mark.parametrize(
    ("model", "reason"),
    [
        (on_maps("y, i = MaxPool<kernel_shape=[2,2]>(x)", outputs=", int64[A,B,C,D] i"), "Indices"),
        (parse("(float[1,1,5] x) => (float[1,1,4] y) { y = MaxPool<kernel_shape=[2]>(x) }"), "1-D"),
    ],
)
def test_a_pool_beyond_the_plugin_is_kept_with_its_reason(model, reason):
    surgery = Surgery(model)
    assert not surgery.plugins
    assert reason in surgery.reasons


def centred(source, side):
    return f"MaxPool<kernel_shape=[{side},{side}], pads={[side // 2] * 4}>({source})"


@pytest.mark.parametrize(
    ("body", "plugins"),
    [
        (f"a={centred('x', 5)} b={centred('x', 9)} y=Concat<axis=1>(b, a, x)", {"Spp": 1}),
        (
            f"a={centred('x', 5)} b={centred('a', 5)} c={centred('b', 5)} y=Concat<axis=1>(x, a, b, c)",
            {"Spp": 1},
        ),
        (f"a={centred('x', 5)} y=Concat<axis=2>(x, a)", {"MaxPool": 1}),
        (f"a={centred('x', 33)} y=Concat<axis=1>(x, a)", {"MaxPool": 1}),
        (f"a=LeakyRelu<alpha=0.1>(x) y={centred('a', 3)}", {"MaxPool": 1}),
        (f"a=LeakyRelu<alpha=-0.5>(x) y={centred('a', 3)}", {"MaxPool": 1, "LeakyRelu": 1}),
        (f"a={centred('x', 3)} m=Mul(a, k) y=Max(m, a)", {"MaxPool": 1}),
    ],
)
def test_fusions(body, plugins):
    surgery = Surgery(on_maps(body, k=-0.5))
    assert surgery.plugins == plugins
    surgery.check(X)


SPELLINGS = {
    "y = PRelu(x, a)": lambda a: True,
    "m = Mul(x, a) y = Max(x, m)": lambda a: a <= 1,
    "i = Identity(x) m = Mul(a, i) c = Cast<to=1>(m) y = Max(c, x)": lambda a: a <= 1,
    "m = Mul(x, a) y = Min(m, x)": lambda a: a >= 1,
    "m = Mul(x, a) c = Greater(x, zero) y = Where(c, x, m)": lambda a: True,
    "m = Mul(x, a) c = Greater(zero, x) y = Where(c, m, x)": lambda a: True,
    "m = Mul(x, a) c = Less(x, zero) n = Not(c) y = Where(n, x, m)": lambda a: True,
    "m = Mul(x, a) c = Less(x, zero) y = Where(c, x, m)": lambda a: False,
    "p = Relu(x) n = Neg(x) r = Relu(n) m = Mul(a, r) y = Sub(p, m)": lambda a: True,
    "p = Relu(x) n = Neg(x) r = Relu(n) m = Mul(a, r) y = Sub(m, p)": lambda a: False,
    "p = Relu(x) n = Min(x, zero) m = Mul(n, a) y = Add(m, p)": lambda a: True,
}


@pytest.mark.parametrize("body", SPELLINGS)
@pytest.mark.parametrize("alpha", [-0.5, 0.1, 2.0])
def test_leaky_relu_spellings(body, alpha):
    surgery = Surgery(on_maps(body, a=alpha, zero=0.0))
    assert bool(surgery.plugins) == SPELLINGS[body](alpha)
    surgery.check(X)


@given(st.floats(-4, 4, width=32) | st.none(), st.integers(0, 5))
def test_leaky_relu_of_any_slope_and_rank(alpha, rank):
    feed = {"x": np.resize(f32([-2, 3, np.nan, -0.0, -np.inf]), (5,) * rank)}
    surgery = Surgery(single("LeakyRelu", feed, alpha=alpha))
    assert surgery.plugins == {"LeakyRelu": 1}
    surgery.check(feed)


@pytest.mark.parametrize(
    "model",
    [
        on_maps("y = PRelu(x, a)", a=f32([0.1, 0.2]).reshape(2, 1, 1)),
        on_maps("m = Mul(x, a) y = Max(x, m)", outputs=", float[1,2,9,9] m", a=0.1),
        on_maps("m = Mul(x, a) y = Max(x, m)", a=np.full((3, 1, 1, 1), 0.1)),
    ],
    ids=["two slopes", "a part is used elsewhere", "the slope broadcasts"],
)
def test_near_misses_stay(model):
    assert not Surgery(model, all=True).plugins


def test_what_tensorrt_fuses_is_kept_unless_all_is_asked_for():
    model = on_maps("c = Conv(x, w) y = LeakyRelu(c)", w=np.ones((2, 2, 1, 1)))
    assert "TensorRT fuses it into the Conv" in Surgery(model).reasons
    assert Surgery(model, all=True).plugins == {"LeakyRelu": 1}
