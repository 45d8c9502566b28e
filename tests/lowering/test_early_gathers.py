"""Rows and layers are picked before the work on them, with the same results."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.support.field import FIELD
from tests.support.graphs import assert_same, f32, run
from tests.support.lowering import lowered
from tests.support.networks import named
from trtsurgeon.graph.convert import to_proto
from trtsurgeon.lowering.speed.early_gathers import gather_rows_first, skip_stacks

PIXELS, KEPT, WIDTH = 20, 3, 12
HEAD = "a = MatMul(x, w) b = Add(bias, a) c = Relu(b) d = MatMul(c, v)"


def after(model, feed, **settings):
    """Each node's first output's shape, by the node's name."""
    lowering = lowered(model, **settings).model
    assert_same(run(to_proto(lowering), feed), run(model, feed), atol=1e-5)
    return {node.name: node.output.shape for node in lowering.graph.nodes}


def picked(steps, batch=1, spread="Tile(rows, repeats)", outputs="", **settings):
    """`steps` end in boxes, of which the model takes the best rows."""
    random, images = np.random.default_rng(0), 2 if batch == "n" else batch
    sizes = {"w": (WIDTH, WIDTH), "bias": (WIDTH,), "v": (WIDTH, 4), "mix": (PIXELS, PIXELS)}
    sizes |= {"anchors": (1, PIXELS, 4), "flat": (PIXELS, 4), "gain": (1, 1, 4)}
    model = named(
        f"""(float[{batch},{PIXELS},{WIDTH}] x, float[{batch},{PIXELS},1] scores)
            => (float[{batch},?,?] y {outputs}) {{
            k = Constant<value=int64[1]{{{KEPT}}}>() repeats = Constant<value=int64[3]{{1,1,4}}>()
            fewer = Constant<value=int64[3]{{1,1,2}}>()
            best, rows = TopK<axis=1>(scores, k) {steps}
            places = {spread} y = GatherElements<axis=1>(boxes, places) }}""",
        **{name: random.normal(0, 0.3, size) for name, size in sizes.items()},
    )
    feed = {
        name: f32(random.normal(size=(images, PIXELS, width)))
        for name, width in (("x", WIDTH), ("scores", 1))
    }
    return after(model, feed, **settings)


@given(
    batch=st.sampled_from([1, 2, "n"]),
    spread=st.sampled_from(["Tile(rows, repeats)", "Expand(rows, repeats)"]),
    last=st.sampled_from(
        ["Add(d, anchors)", "Sub(anchors, d)", "Mul(d, gain)", "Mul(scores, d)", "Mul(d, d)"]
    ),
)
def test_a_head_works_on_the_kept_rows_alone(batch, spread, last):
    shapes = picked(f"{HEAD} boxes = {last}", batch, spread)
    assert [shapes[name][1] for name in ("a", "d", "boxes")] == [KEPT] * 3


@pytest.mark.parametrize(
    ("steps", "options"),
    [
        (f"{HEAD} boxes = Softmax<axis=1>(d)", {}),
        (f"{HEAD} boxes = MatMul(mix, d)", {}),
        (f"{HEAD} boxes = Add(d, flat)", {}),
        (f"{HEAD} boxes = Relu(d)", {"spread": "Tile(rows, fewer)"}),
        (f"{HEAD} boxes = Relu(d)", {"outputs": f", float[1,{PIXELS},4] d"}),
        (f"{HEAD} boxes = Relu(d)", {"keep_fp32": ("y",)}),
    ],
)
def test_what_needs_all_rows_keeps_them(steps, options):
    assert picked(steps, **options)["d"][1] == PIXELS


def test_rows_that_repeat_are_not_computed_again():
    many = f"times = Constant<value=int64[3]{{1,{PIXELS},1}}>() many = Tile(rows, times)"
    shapes = picked(f"{HEAD} boxes = Relu(d) {many}", spread="Tile(many, repeats)")
    assert shapes["d"][1] == PIXELS


def test_the_rows_are_taken_behind_the_last_layer_that_others_read():
    shapes = picked(f"{HEAD} boxes = Relu(d)", outputs=f", float[1,{PIXELS},{WIDTH}] b")
    assert [shapes[name][1] for name in "abcd"] == [PIXELS, PIXELS, KEPT, KEPT]


def stacked(index, stack_axis=1, gather_axis=1, **settings):
    model = named(f"""(float[3,3] x) => (float[?,?] y) {{
        axes = Constant<value=int64[1]{{{stack_axis}}}>() index = Constant<value=int64{{{index}}}>()
        a = Sin(x) b = Cos(x) c = Exp(x)
        p = Unsqueeze(a, axes) q = Unsqueeze(b, axes) r = Unsqueeze(c, axes)
        stack = Concat<axis={stack_axis}>(p, q, r)
        y = Gather<axis={gather_axis}>(stack, index) }}""")
    feed = {"x": f32(np.random.default_rng(0).normal(size=(3, 3)))}
    left = after(model, feed, **settings)
    return "".join(name for name in "abc" if name in left)


@given(index=st.integers(-3, 2), stack_axis=st.integers(-3, 2), gather_axis=st.integers(-3, 2))
def test_only_the_layer_that_is_taken_is_computed(index, stack_axis, gather_axis):
    is_one_axis = stack_axis % 3 == gather_axis % 3
    assert stacked(index, stack_axis, gather_axis) == ("abc"[index] if is_one_axis else "abc")


@pytest.mark.parametrize(("name", "left"), [("a", "abc"), ("y", "abc"), ("c", "c")])
def test_keep_fp32_still_finds_each_name(name, left):
    assert stacked(-1, keep_fp32=(name,)) == left


@pytest.mark.skipif(not FIELD.exists(), reason="needs the exported models")
def test_an_export_of_transformers():
    path, feed = FIELD / "graphs/rtdetr_v2.onnx", dict(np.load(FIELD / "graphs/rtdetr_v2.npz"))
    ours, plain = (
        lowered(path, without=skip).model for skip in ((), [skip_stacks, gather_rows_first])
    )
    rows = [
        sum(node.output.size for node in model.graph.nodes if node.is_op("MatMul"))
        for model in (ours, plain)
    ]
    assert rows[0] < rows[1]
    assert_same(run(to_proto(ours), feed), run(to_proto(plain), feed), atol=1e-5)
