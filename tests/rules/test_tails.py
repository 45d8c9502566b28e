"""The ways in which exporters end a detector. No Trim is left before the outputs."""

import re

import numpy as np
import onnx
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import trtsurgeon
from tests.support.graphs import Surgery, parse, run, session, shape_flags, walk
from trtsurgeon import ops
from trtsurgeon.graph.convert import to_proto
from trtsurgeon.graph.inference import analyse
from trtsurgeon.graph.lengths import single_length
from trtsurgeon.graph.symbols import Capped, Spare
from trtsurgeon.graph.trips import trip_count
from trtsurgeon.rules.batch_loops import unroll_batch_loops

both_modes = pytest.mark.parametrize("static", [False, True], ids=["trimmed", "static"])
CONSTANTS = {"zero": 0, "one": 1, "two": 2, "zeros": [0], "ones": [1], "twos": [2], "flat": [-1]}
CONSTANTS |= {"k": [5], "kf": [5.0], "most": [8], "iou": [0.5], "least": [0.6], "nothing": 0.0}
CONSTANTS |= {"far": [2**31 - 1], "column": [-1, 1], "both": [0, 1], "one_by_one": [[0.0]]}
CONSTANTS |= {"two_zeros": [0, 0], "fours": [4], "go": True, "fives": [5]}
# The best boxes `b` [n,4] and their scores `s` [n], of at most 8; `n` is [n].
NMS = """
    picks = NonMaxSuppression(boxes, scores, most, iou, least)  keep = Gather<axis=1>(picks, two)
    all_boxes = Squeeze(boxes, zeros)  all_scores = Reshape(scores, flat)
    b = Gather(all_boxes, keep)  s = Gather(all_scores, keep)  n = Shape(s)
"""
# Each computes `m`, the smaller of `n` and 5.
MINIMA = {
    "Min": "m = Min(n, k)",
    "Clip": "c = Squeeze(k, zeros)  m = Clip(n, , c)",
    "Where and Less": "c = Less(k, n)  m = Where(c, k, n)",
    "Where and Not": "g = Greater(n, k)  c = Not(g)  m = Where(c, n, k)",
    "ReduceMin": "c = Concat<axis=0>(n, k)  m = ReduceMin(c)",
    "floats": "f = Cast<to=1>(n)  c = Min(f, kf)  m = Cast<to=7>(c)",
    "flags": "c = Less(n, k)  f = Cast<to=7>(c)  g = Sub(ones, f)  u = Mul(f, n)  w = Mul(g, k)  m = Add(u, w)",
    "Max": "d = Sub(n, k)  e = Max(d, zeros)  m = Sub(n, e)",
}
TAILS = {
    **{
        f"top by {name}": f"{text}  v, i = TopK<largest=0>(s, m)  y = Gather(b, i)"
        for name, text in MINIMA.items()
    },
    "join": "r = Sub(most, n)  w = Concat<axis=0>(r, fours)  z = ConstantOfShape(w)  y = Concat<axis=0>(b, z)",
    "pad": "r = Sub(most, n)  p = Concat<axis=0>(two_zeros, r, zeros)  y = Pad(b, p)",
    "pad or clip": """d = Sub(n, k)  over = Greater(d, zeros)  e = Where(over, k, far)  ends = Concat<axis=0>(e, far)
        ends32 = Cast<to=6>(ends)  ends64 = Cast<to=7>(ends32)  c = Slice(b, two_zeros, ends64)
        m = Shape<end=1>(c)  r = Sub(k, m)  p = Concat<axis=0>(two_zeros, r, zeros)  y = Pad(c, p)""",
    "batch column": """v = Concat<axis=0>(ones, n)  h = OneHot(ones, two, v)  times = Reshape(h, flat)
        t = Tile(one_by_one, times)  c = Reshape(t, column)  w = Concat<axis=1>(c, b)  y = Slice(w, zeros, fours, ones)""",
    "filter by class": """g = Greater(b, kf)  at = NonZero(g)  pairs = Transpose(at)  v = GatherND(b, pairs)
        rows = Gather<axis=1>(pairs, zero)  u = Unsqueeze(v, ones)  c = Gather(b, rows)  y = Mul(c, u)""",
    "valid count": """g = Greater(all_scores, least)  f = Cast<to=7>(g)  valid = ReduceSum(f)  e = Min(valid, n)
        y = Slice(b, zeros, e)""",
}


def feeds(batch=1):
    """From no detection to more than any cap."""
    rng = np.random.default_rng(0)
    for scale in (0, 0.63, 0.8, 3):
        corners = rng.random((batch, 30, 2), np.float32) * 40
        scores = rng.random((batch, 1, 30), np.float32) * np.float32(scale)
        yield {"boxes": np.concatenate([corners, corners + 6], 2), "scores": scores}


def tail(text):
    signature = "(float[1,30,4] boxes, float[1,1,30] scores) => (float[R,4] y)"
    return parse(f"{signature} {{ {NMS} {text} }}", **CONSTANTS)


def assert_trims_are_last(surgery):
    outputs = {value.name for value in surgery.model.graph.output}
    nodes = list(walk(surgery.model.graph))
    trimmed = {name for node in nodes if node.op_type == "SurgeonTrim" for name in node.output}
    for node in nodes:
        if trimmed & set(node.input):
            assert node.op_type in ("Transpose", "Identity") and node.output[0] in outputs
    assert not surgery.result.kept


@both_modes
@pytest.mark.parametrize("name", TAILS)
def test_a_tail_keeps_its_result(name, static):
    surgery = Surgery(tail(TAILS[name]), static=static)
    assert_trims_are_last(surgery)
    assert not {"TopK", "OneHot"} & set(surgery.ops)
    real_rows = [surgery.check(feed)["y"].any(1).sum() for feed in feeds()]
    assert real_rows[0] == 0 < real_rows[1] < real_rows[-1]


@pytest.mark.parametrize("name", ["join", "pad or clip", "batch column", "top by Where and Less"])
def test_a_tail_builds(name):
    Surgery(tail(TAILS[name]))
    trtsurgeon.build(fp16=True, runtime="rtx")


def analysed(model, tmp_path):
    return ops.open_model(model, tmp_path)


def length_of_m(text, tmp_path):
    model = analysed(
        parse(f"(float[N] x) => (int64[1] m) {{ n = Shape(x) {text} }}", **CONSTANTS), tmp_path
    )
    return model.symbols, single_length(model.graph.outputs[0])


@pytest.mark.parametrize("name", MINIMA)
def test_each_spelling_of_a_minimum_is_the_same_length(name, tmp_path):
    symbols, length = length_of_m(MINIMA[name], tmp_path)
    assert symbols.formula(length) == Capped("N", 5)


@pytest.mark.parametrize(
    "text",
    [
        "c = Less(k, n)  m = Where(c, n, k)",
        "c = Less(most, n)  m = Where(c, k, n)",
        "f = Cast<to=10>(n)  m = Cast<to=7>(f)",
        "f = Cast<to=9>(n)  g = Cast<to=7>(f)  m = Mul(g, k)",
        "m = Mul(n, n)",
    ],
)
def test_what_only_looks_like_a_minimum_is_no_length(text, tmp_path):
    assert length_of_m(text, tmp_path)[1] is None


numbers = st.sampled_from(["n", "n", "k", "most", "ones", "zeros"])
expressions = st.recursive(
    numbers,
    lambda inner: (
        st.tuples(st.sampled_from(["Min", "Max", "Sub", "Add"]), inner, inner)
        | st.tuples(st.sampled_from(["Less", "Equal", "GreaterOrEqual"]), *[inner] * 4)
    ),
    max_leaves=8,
)


def spelled(expression, lines):
    if isinstance(expression, str):
        return expression
    op, *operands = expression[0], *(spelled(part, lines) for part in expression[1:])
    name = f"t{len(lines)}"
    lines.append(f"{name} = {op}({operands[0]}, {operands[1]})")
    if len(operands) == 2:
        return name
    lines.append(f"{name}w = Where({name}, {operands[2]}, {operands[3]})")
    return f"{name}w"


@settings(max_examples=150)
@given(expressions)
def test_a_length_that_is_found_is_the_one_computed(tmp_path, expression):
    lines = []
    result = spelled(expression, lines)
    text = f"{' '.join(lines)} m = Identity({result})"
    symbols, length = length_of_m(text, tmp_path)

    def at(dim, n):
        formula = symbols.formula(dim)
        if isinstance(formula, Capped):
            return min(at(formula.length, n), formula.cap)
        if isinstance(formula, Spare):
            return formula.size - at(formula.length, n)
        if formula is not None:
            return sum(at(part, n) for part in formula.parts)
        return n if dim == "N" else dim

    if length is not None:
        model = parse(f"(float[N] x) => (int64[1] m) {{ n = Shape(x) {text} }}", **CONSTANTS)
        computed = session(model)
        for n in range(20):
            assert computed({"x": np.zeros(n, np.float32)})["m"] == at(length, n)


def test_a_sort_that_is_cut_sorts_only_what_is_used():
    text = """(float[9000] x) => (float[5] y, int64[8] j) {
        n = Shape(x)  v, i = TopK(x, n)  y = Slice(v, zeros, k)  j = Slice(i, zeros, most) }"""
    surgery = Surgery(parse(text, **CONSTANTS))
    (top,) = (node for node in surgery.model.graph.node if node.op_type == "SurgeonTopK")
    assert onnx.helper.get_node_attr_value(top, "k") == 8
    surgery.check({"x": np.random.default_rng(0).random(9000, np.float32)})


def test_a_shape_computed_from_a_count_is_named():
    model = tail("h = Div(n, twos)  w = Concat<axis=0>(h, fours)  y = Expand(kf, w)")
    surgery = Surgery(model)
    assert [(k.node, k.reason) for k in surgery.result.kept] == [
        ("y", "the shape that Expand gives is computed from the data")
    ]
    for feed in feeds():
        surgery.check(feed)
    with pytest.raises(trtsurgeon.BadInput, match=r"Node 'y'.*computed from the data"):
        Surgery(model, static=True)


def test_rows_that_leave_a_branch_are_trimmed_and_the_branch_is_named():
    text = f"""(float[1,30,4] boxes, float[1,1,30] scores, bool wanted) => (float[R,4] y) {{
        y = If(wanted) <then_branch = t () => (float[R,4] b) {{ {NMS} }},
            else_branch = e () => (float[30,4] each) {{ each = Squeeze(boxes, zeros) }}> }}"""
    surgery = Surgery(parse(text, **CONSTANTS))
    assert [kept.node for kept in surgery.result.kept] == ["y"]
    for feed in feeds():
        surgery.check(feed | {"wanted": np.array(True)})
    with pytest.raises(trtsurgeon.BadInput, match=r"Node 'y'.*leave the subgraph of If"):
        Surgery(parse(text, **CONSTANTS), static=True)


@both_modes
def test_rows_shared_by_a_batch_that_varies(static):
    """Each image takes its best from the rows of all, by an index into the flattened batch."""
    text = """(float[B,30,4] boxes, float[B,1,30] scores) => (float[B,R,4] y) {
        picks = NonMaxSuppression(boxes, scores, most, iou, least)
        at = Gather<axis=1>(picks, image_and_box)  b = GatherND(boxes, at)  s = GatherND(scores, picks)
        batch = Shape<end=1>(boxes)  images = Squeeze(batch)  each = Range(zero, images, one)
        own = Unsqueeze(each, ones)  image = Gather<axis=1>(picks, zero)  mine = Equal(own, image)
        ranked = Where(mine, s, nothing)  times = Concat<axis=0>(batch, ones, ones)
        u = Unsqueeze(b, zeros)  tiled = Tile(u, times)
        n = Shape(s)  m = Min(n, k)  v, i = TopK(ranked, m)
        first = Mul(own, n)  places = Add(i, first)  rows = Flatten<axis=2>(tiled)  y = Gather(rows, places) }"""
    surgery = Surgery(parse(text, image_and_box=[0, 2], **CONSTANTS), static=static)
    assert_trims_are_last(surgery)
    for batch in (1, 3):
        for feed in feeds(batch):
            surgery.check(feed)


def batch_loop(batch, goes_on="Less(next, limit)"):
    """As TensorFlow's map_fn: a counter in the state, and a condition that repeats the count."""
    inner = re.sub(r"\b(boxes|scores)\b", r"own_\1", NMS)
    text = f"""(float[{batch},30,4] boxes, float[{batch},1,30] scores) => (float[{batch},8,4] dets, int64[1] total) {{
        batch = Shape<end=1>(boxes)  trips = Squeeze(batch)  starts = Less(zero, trips)
        last, same, total, dets = Loop(trips, starts, zero, trips, zeros) <body = each (int64 trip, bool running, int64 i, int64 limit, int64[1] sum)
            => (bool again, int64 next, int64 kept_limit, int64[1] more, float[8,4] y) {{
            at = Unsqueeze(i, zeros)  own_boxes = Gather(boxes, at)  own_scores = Gather(scores, at)
            {inner} {TAILS["join"]}
            more = Add(sum, n)  next = Add(i, one)  again = {goes_on}  kept_limit = Identity(limit) }}> }}"""
    return parse(text, **CONSTANTS)


@both_modes
def test_a_loop_over_a_fixed_batch_is_unrolled(static):
    surgery = Surgery(batch_loop(3), static=static)
    assert surgery.plugins == {"GroupedNms": 3}
    assert "Loop" not in surgery.ops
    for feed in feeds(3):
        surgery.check(feed)
    trtsurgeon.build(fp16=True, runtime="rtx")


def test_a_loop_over_an_open_batch_is_unrolled_for_its_range(tmp_path):
    surgery = Surgery(batch_loop("B"), static=True)
    assert surgery.plugins == {"GroupedNms": 1}
    model = analysed(surgery.model, tmp_path)
    unroll_batch_loops(model, {"boxes": ([1, 30, 4], [4, 30, 4])})
    assert len(ops.plugin_nodes(model)) == 4
    ops.expand(ops.plugin_nodes(model))
    unrolled = to_proto(model)
    assert "Loop" not in {node.op_type for node in unrolled.graph.node}
    for batch in (1, 2, 4):
        for feed in feeds(batch):
            expected = surgery.check(feed)
            np.testing.assert_equal(run(unrolled, feed), expected)
    built = trtsurgeon.build(runtime="rtx", **shape_flags(surgery.source, next(feeds(2))))
    assert built.plugins == {"SurgeonGroupedNms": 4}


def test_a_loop_that_resizes_the_batch_comes_before_it(tmp_path):
    model = batch_loop("B")
    first = parse(
        """(float[B,1,15] small) => (float[B,1,30] scores) {
        rows = Shape<end=1>(small)  images = Squeeze(rows)
        scores = Loop(images, go) <body = each (int64 at, bool on) => (bool still, float[1,30] large) {
            image = Gather(small, at)  large = Resize(image, , doubled)  still = Identity(on) }> }""",
        doubled=[1.0, 2.0],
    ).graph
    model.graph.input[1].CopyFrom(first.input[0])
    model.graph.initializer.extend(first.initializer)
    nodes = [*first.node, *model.graph.node]
    nodes[3].input[0] = "scores"  # the second loop takes its batch from the first
    model.graph.node.extend(nodes)
    del model.graph.node[: -len(nodes)]
    surgery = Surgery(model)
    opened = analysed(surgery.model, tmp_path)
    opened.graph.inputs[0].declared.type.tensor_type.shape.dim[0].Clear()
    analyse(opened.graph)
    unroll_batch_loops(opened, {"small": ([1, 1, 15], [3, 1, 15])})
    assert not any(node.is_op("Loop") for node in opened.graph.walk())
    ops.expand(ops.plugin_nodes(opened))
    for feed in feeds(2):
        feed = {"boxes": feed["boxes"], "small": feed["scores"][..., :15]}
        np.testing.assert_equal(run(to_proto(opened), feed), surgery.check(feed))


@pytest.mark.parametrize("goes_on", ["Less(next, two)", "Less(more, k)", "Greater(next, limit)"])
def test_a_loop_that_can_end_early_stays(goes_on, tmp_path):
    model = batch_loop(3, goes_on)
    (loop,) = (node for node in analysed(model, tmp_path).graph.nodes if node.is_op("Loop"))
    assert trip_count(loop) is None
    surgery = Surgery(model)
    assert surgery.ops["Loop"] == 1
    for feed in feeds(3):
        surgery.check(feed)
