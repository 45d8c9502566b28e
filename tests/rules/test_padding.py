"""Padding never changes a real row, whatever follows a filter."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import trtsurgeon
from tests.support.graphs import Surgery, parse

pytestmark = pytest.mark.heavy

# Each step turns the matrix `$in` of a varying number of rows into `$out`.
PADDED = {
    "arithmetic": "$out = Mul($in, $in)",
    "filter": "$c = Gather<axis=1>($in, one) $m = Greater($c, half) $n = NonZero($m) $t = Transpose($n) $out = GatherND($in, $t)",
    "products": "$u = Unsqueeze($in, ones) $b = Unsqueeze($u, zeros) $t = Transpose<perm=[0,1,3,2]>($b) $p = MatMul($t, $b) $q = MatMul($b, $p) $out = Reshape($q, rows_of_two)",
    "join": "$out = Concat<axis=0>($in, x, $in)",
    "cap": "$out = Slice($in, zeros, threes)",
    "merge": "$w = Concat<axis=1>($in, $in) $out = Reshape($w, rows_of_two)",
    "interleave": "$u = Unsqueeze($in, zeros) $w = Concat<axis=0>($u, $u) $out = Reshape($w, rows_of_two)",
    "count": "$s = Shape<end=1>($in) $f = Cast<to=1>($s) $out = Add($in, $f)",
    "number": "$s = Shape($in) $n = Gather($s, zero) $r = Range(zero, $n, one) $u = Unsqueeze($r, ones) $f = Cast<to=1>($u) $out = Add($in, $f)",
    "indices": "$c = Gather<axis=1>($in, zero) $m = Less($c, half) $n = NonZero($m) $t = Transpose($n) $f = Cast<to=1>($t) $out = Concat<axis=1>($f, $f)",
    "top": "$c = Gather<axis=1>($in, zero) $s = Shape($c) $k = Min($s, threes) $v, $i = TopK($c, $k) $out = Gather($in, $i)",
    "sum up": "$out = CumSum($in, zero)",
    "pad": "$out = Pad($in, one_row_before)",
    "scatter": "$c = Gather<axis=1>($in, one) $m = Less($c, half) $n = NonZero($m) $t = Transpose($n) $g = GatherND($in, $t) $u = Neg($g) $out = ScatterND($in, $t, $u)",
    "fill by joining": "$c = Slice($in, zeros, threes) $s = Shape<end=1>($c) $r = Sub(fives, $s) $w = Concat<axis=0>($r, twos) $z = Expand(half, $w) $out = Concat<axis=0>($c, $z)",
    "fill in front": "$c = Slice($in, zeros, threes) $s = Shape<end=1>($c) $r = Sub(fives, $s) $w = Concat<axis=0>($r, twos) $z = ConstantOfShape($w) $out = Concat<axis=0>($z, $c)",
    "fill or cut": "$s = Shape<end=1>($in) $r = Sub(threes, $s) $p = Concat<axis=0>(zeros, zeros, $r, zeros) $out = Pad($in, $p, half)",
    "fill at least": "$s = Shape<end=1>($in) $d = Sub(threes, $s) $r = Max($d, zeros) $p = Concat<axis=0>(zeros, zeros, $r, zeros) $out = Pad($in, $p)",
    "join and cut": "$w = Concat<axis=0>($in, x) $out = Slice($w, zeros, fives)",
    "join and top": "$w = Concat<axis=0>($in, x) $out, $i = TopK<axis=0>($w, threes)",
    "first half": "$s = Shape<end=1>($in) $h = Div($s, twos) $e = Concat<axis=0>($h, far) $out = Slice($in, two_zeros, $e)",
    "best half": "$s = Shape<end=1>($in) $h = Div($s, twos) $out, $i = TopK<axis=0>($in, $h)",
    "all but the last": "$out = Slice($in, zeros, minus_ones)",
    "as many": "$s = Shape<end=1>($in) $out = Slice(x, zeros, $s)",
    "sort": "$s = Shape<end=1>($in) $v, $i = TopK<axis=0>($in, $s) $c = Slice($v, zeros, $s) $out = Sub($c, $in)",
    "repeat": "$out = Tile($in, twice_down)",
    "batch column": "$s = Shape<end=1>($in) $v = Concat<axis=0>(ones, $s) $h = OneHot(ones, two, $v) $r = Reshape($h, minus_ones) $t = Tile(one_by_one, $r) $c = Reshape($t, one_column) $out = Add($in, $c)",
    "pairs": "$m = Greater($in, half) $n = NonZero($m) $t = Transpose($n) $g = GatherND($in, $t) $u = Unsqueeze($g, ones) $f = Cast<to=1>($t) $out = Add($f, $u)",
    "scatter pairs": "$m = Less($in, half) $n = NonZero($m) $t = Transpose($n) $g = GatherND($in, $t) $u = Neg($g) $out = ScatterND($in, $t, $u)",
    "largest": "$t = ReduceMax<axes=[0]>($in) $out = Sub($in, $t)",
    "nms": "$w = Concat<axis=1>($in, $in) $p = Add($w, unit_box) $b = Unsqueeze($p, zeros) $t = Transpose($in) $s = Unsqueeze($t, zeros) $k = NonMaxSuppression($b, $s, threes, half) $i = Gather<axis=1>($k, two) $out = Gather($in, $i)",
}
TRIMMED = {
    "total": "$s = ReduceSum($in, zeros) $out = Sub($in, $s)",
    "skip": "$out = Slice($in, ones, far)",
    "softmax": "$p = Pad($in, one_row_before) $out = Softmax<axis=0>($p)",
}
STEPS = PADDED | TRIMMED
CONSTANTS = {
    "zero": 0,
    "one": 1,
    "half": 0.5,
    "zeros": [0],
    "ones": [1],
    "threes": [3],
    "far": [2**62],
}
CONSTANTS |= {"rows_of_two": [-1, 2], "one_row_before": [1, 0, 0, 0]}
CONSTANTS |= {"two": 2, "twos": [2], "fives": [5], "minus_ones": [-1], "two_zeros": [0, 0]}
CONSTANTS |= {"twice_down": [2, 1], "one_column": [-1, 1], "one_by_one": [[0.25]]}
CONSTANTS |= {"unit_box": [0.0, 0, 1, 1]}


def chain(names):
    lines = [
        STEPS[name].replace("$in", f"s{i}out" if i else "x").replace("$", f"s{i + 1}")
        for i, name in enumerate(["filter", *names])
    ]
    return parse(
        f"(float[6,2] x) => (float[N,2] s{len(lines)}out) {{ {' '.join(lines)} }}", **CONSTANTS
    )


def check(surgery):
    rng = np.random.default_rng(0)
    for scale in (0.5, 1, 1, 30):  # from no row to nearly all
        surgery.check({"x": rng.random((6, 2), np.float32) * scale}, atol=0)


@settings(max_examples=120)
@given(st.lists(st.sampled_from(list(STEPS)), min_size=1, max_size=4))
def test_any_chain_keeps_its_result(names):
    check(Surgery(chain(names)))


@settings(max_examples=80)
@given(st.lists(st.sampled_from(list(PADDED)), min_size=1, max_size=4))
def test_chains_of_known_steps_have_fixed_shapes(names):
    surgery = Surgery(chain(names), static=True)
    assert not surgery.result.data_dependent
    check(surgery)


def test_rows_that_are_always_enough_get_no_filling():
    check(Surgery(chain(["join", "fill at least"]), static=True))


@pytest.mark.parametrize("name", TRIMMED)
def test_a_step_across_rows_is_named_and_static_refuses(name):
    assert Surgery(chain([name])).result.kept[0].node.startswith("s2")
    with pytest.raises(trtsurgeon.BadInput, match=r"Node 's2.*without --static"):
        Surgery(chain([name]), static=True)


@pytest.mark.parametrize(("shape", "axis"), [("5000", 0), ("2,5000", 1), ("2,5000,3", 1)])
def test_top_k_beyond_tensorrts_limit(shape, axis):
    open_shape = ",".join("ABC"[: shape.count(",") + 1])
    model = parse(
        f"(float[{shape}] x) => (float[{open_shape}] v, int64[{open_shape}] i) {{ v, i = TopK<axis={axis}>(x, k) }}",
        k=[3841],
    )
    surgery = Surgery(model)
    assert surgery.plugins == {"TopK": 1}
    surgery.check(
        {
            "x": np.random.default_rng(0)
            .integers(0, 99, [*map(int, shape.split(","))])
            .astype(np.float32)
        }
    )
    with pytest.raises(trtsurgeon.BadInput, match=r"node 'v'.*takes the top 3841"):
        trtsurgeon.build("model.onnx")


@pytest.mark.parametrize(
    ("shape", "k", "replaced"),
    [("B,8192", 10, 1), ("2,8192", 300, 1), ("2,8191", 300, 0), ("2,8192", 9, 0), ("2,N", 10, 0)],
)
def test_top_k_is_replaced_where_the_plugin_is_faster(shape, k, replaced):
    text = f"(float[{shape}] x) => (float[A,K] v, int64[A,K] i) {{ v, i = TopK<largest=0>(x, k) }}"
    surgery = Surgery(parse(text, k=[k]))
    assert surgery.plugins.get("TopK", 0) == replaced
    x = np.random.default_rng(0).integers(0, 999, (2, 8191 + ("8191" not in shape)))
    surgery.check({"x": x.astype(np.float32)})


def test_a_long_top_k_within_filtered_rows_stays_static():
    text = """(float[3,8192] x, bool[3] keep) => (float[R,10] v) {
        n = NonZero(keep)  rows = Squeeze(n, zeros)  kept = Gather(x, rows)  v, i = TopK(kept, k) }"""
    surgery = Surgery(parse(text, k=[10], zeros=[0]), static=True)
    x = np.random.default_rng(0).random((3, 8192), np.float32)
    surgery.check({"x": x, "keep": np.array([True, False, True])})
