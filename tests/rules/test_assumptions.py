"""What a rewrite may not take for granted: a row to read, a harmless Cast, a truthful name."""

import numpy as np
import pytest

from tests.support.graphs import Surgery, f32, parse

CONSTANTS = {"zeros": [0], "ones": [1], "both": [0, 1], "two": 2, "least": 0.5, "lower": 0.1}
CONSTANTS |= {"most": [100], "iou": [0.5], "unit": 1.0, "flat": [-1], "column": [-1, 1]}
# Each reads or writes the vector `p` at the indices `j`.
LOOKUPS = {
    "Gather": "y = Gather(p, j)",
    "from the end": "n = Shape(p)  back = Sub(j, n)  y = Gather(p, back)",
    "GatherElements": "y = GatherElements(p, j)",
    "GatherND": "m = Unsqueeze(p, zeros)  c = Unsqueeze(j, ones)  z = Sub(c, c)  at = Concat<axis=1>(z, c)  y = GatherND(m, at)",
    "ScatterElements": "u = Cast<to=1>(j)  y = ScatterElements(p, j, u)",
    "ScatterND": "u = Cast<to=1>(j)  c = Unsqueeze(j, ones)  y = ScatterND(p, c, u)",
    "ScatterND of pairs": """m = Unsqueeze(p, zeros)  u = Cast<to=1>(j)  c = Unsqueeze(j, ones)  z = Sub(c, c)
        at = Concat<axis=1>(z, c)  w = ScatterND(m, at, u)  y = Squeeze(w, zeros)""",
}


@pytest.mark.parametrize("name", LOOKUPS)
def test_padded_indices_into_trimmed_rows(name):
    text = f"""(float[6] s) => (float[K] y) {{
        g = Greater(s, least)  nz = NonZero(g)  i = Squeeze(nz, zeros)  kept = Gather(s, i)  p = Softmax<axis=0>(kept)
        h = Greater(kept, lower)  nz2 = NonZero(h)  j = Squeeze(nz2, zeros)  {LOOKUPS[name]} }}"""
    surgery = Surgery(parse(text, **CONSTANTS))
    assert surgery.check({"s": f32([0] * 6)})["y"].size == 0
    assert surgery.check({"s": f32([0, 0.9, 0, 0.6, 0.7, 0])})["y"].size == 3


@pytest.mark.parametrize("name", LOOKUPS)
def test_padded_indices_into_an_empty_input(name):
    text = f"""(float[6] s, float[M] p) => (float[K] y) {{
        g = Greater(s, least)  nz = NonZero(g)  j = Squeeze(nz, zeros)  {LOOKUPS[name]} }}"""
    surgery = Surgery(parse(text, **CONSTANTS))
    surgery.check({"s": f32([0] * 6), "p": f32([])})
    surgery.check({"s": f32([0, 1, 1, 0, 0, 0]), "p": f32([4, 5, 6])})


def batched_nms(casts, rows="N"):
    names = ["labels", *(f"c{i}" for i in range(len(casts)))]
    lines = " ".join(
        f"{b} = Cast<to={to}>({a})" for a, b, to in zip(names, names[1:], casts, strict=False)
    )
    text = f"""(float[N,4] b, float[N] s, int64[{rows}] labels) => (int64[K] keep) {{
        {lines}  f = Cast<to=1>({names[-1]})  top = ReduceMax<keepdims=0>(b)  stride = Add(top, unit)
        o = Mul(f, stride)  u = Unsqueeze(o, ones)  moved = Add(b, u)  b3 = Unsqueeze(moved, zeros)  s3 = Unsqueeze(s, both)
        picks = NonMaxSuppression(b3, s3, most, iou)  keep = Gather<axis=1>(picks, two) }}"""
    return Surgery(parse(text, **CONSTANTS))


EQUAL_BOXES = {"b": f32([[0, 0, 9, 9]] * 3), "s": f32([0.9, 0.8, 0.7])}


@pytest.mark.parametrize(
    ("casts", "labels", "kept"),
    [
        ([], [1, 2, 3], 3),
        ([9], [1, 2, 0], 2),
        ([2], [1, 257, 2], 2),
        ([1, 9, 7], [1, 2, 3], 1),
        ([6], [1, 2**32 + 1, 2], 2),
    ],
    ids=["none", "bool", "uint8", "there and back", "int32"],
)
def test_a_cast_that_merges_classes(casts, labels, kept):
    surgery = batched_nms(casts)
    assert "ReduceMax" not in surgery.ops
    assert len(surgery.check(EQUAL_BOXES | {"labels": np.array(labels)})["keep"]) == kept


def test_one_class_for_all_boxes():
    assert len(batched_nms([]).check(EQUAL_BOXES | {"labels": np.array([4])})["keep"]) == 1


# Each has a filter, so that the model is rewritten, and would be wrong if `a` and `b` were as long.
NAMESAKES = {
    "gather": "y = Gather(b, i)",
    "expand": "n = Shape(b)  e = Expand(a, n)  k = Gather(a, i)  y = Concat<axis=0>(e, k)",
    "minimum": "n = Shape(a)  m = Shape(b)  s = Min(m, n)  f = Cast<to=1>(s)  k = Gather(a, i)  y = Mul(k, f)",
    "top": "n = Shape(a)  v, j = TopK(b, n)  k = Gather(a, i)  y = Concat<axis=0>(v, k)",
    "branch": """n = Shape(a)  m = Shape(b)  e = Equal(n, m)  k = Gather(a, i)
        w = If(e) <then_branch = t () => (float p) { p = Identity(least) }, else_branch = f () => (float q) { q = Identity(lower) }>
        y = Mul(k, w)""",
}


@pytest.mark.parametrize("placeholder", ["?", "N"])
@pytest.mark.parametrize("name", NAMESAKES)
def test_two_lengths_of_one_name(name, placeholder):
    text = f"""(float[A] a, float[B] b) => (float[K] y) {{
        g = Greater(a, least)  nz = NonZero(g)  i = Squeeze(nz, zeros)  {NAMESAKES[name]} }}"""
    model = parse(text, **CONSTANTS)
    for value in model.graph.input:
        value.type.tensor_type.shape.dim[0].dim_param = placeholder
    surgery = Surgery(model)
    assert surgery.model.graph.input == model.graph.input
    surgery.check({"a": f32([0.9]), "b": f32([1, 2, 3])})
    surgery.check({"a": f32([0.9, 0, 0.7]), "b": f32([1, 2, 3])})


def test_inputs_that_share_a_name_still_lose_their_trims():
    text = """(float[N,4] b, float[N] s, float[N] t) => (float[K,4] y) {
        p = Mul(s, t)  g = Greater(p, lower)  nz = NonZero(g)  i = Squeeze(nz, zeros)
        boxes = Gather(b, i)  scores = Gather(s, i)  b3 = Unsqueeze(boxes, zeros)  s3 = Unsqueeze(scores, both)
        picks = NonMaxSuppression(b3, s3, most, iou)  keep = Gather<axis=1>(picks, two)  y = Gather(boxes, keep) }"""
    surgery = Surgery(parse(text, **CONSTANTS), static=True)
    assert len(surgery.check(EQUAL_BOXES | {"t": f32([0, 1, 1])})["y"]) == 1
