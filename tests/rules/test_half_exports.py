"""Boxes that a model computes in half. ONNX's reference evaluator does so; onnxruntime does not."""

import numpy as np
import pytest
from onnx.reference import ReferenceEvaluator

import trtsurgeon
from tests.support.graphs import Surgery, parse

CONSTANTS = {"zeros": [0], "ones": [1], "both": [0, 1], "two": 2, "most": [100], "iou": [0.7]}
CONSTANTS |= {name: np.float16(n) for name, n in (("unit", 1), ("side", 640), ("share", 1 / 80))}
CONSTANTS |= {"stride": np.float16(700), "wide_stride": 700.0}
# Each computes `moved` from `boxes` and the integer column `c`.
OFFSETS = {
    "fractions": "f = Cast<to=10>(c)  d = Div(boxes, side)  s = Mul(d, share)  o = Mul(f, share)  moved = Add(s, o)",
    "stride": "f = Cast<to=10>(c)  o = Mul(f, stride)  moved = Add(boxes, o)",
    "largest": "f = Cast<to=10>(c)  m = ReduceMax<keepdims=0>(boxes)  s = Add(m, unit)  o = Mul(f, s)  moved = Add(boxes, o)",
    "rounded after": "f = Cast<to=1>(c)  o = Mul(f, wide_stride)  w = Cast<to=1>(boxes)  a = Add(w, o)  moved = Cast<to=10>(a)",
    "none": "moved = Identity(boxes)",
}


def detector(offset):
    text = f"""(float16[24,4] boxes, float16[24] scores, int64[24] classes) => (float16[N,4] kept) {{
        c = Unsqueeze(classes, ones)  {OFFSETS[offset]}
        u = Unsqueeze(moved, zeros)  b = Cast<to=1>(u)  v = Unsqueeze(scores, both)  p = Cast<to=1>(v)
        picks = NonMaxSuppression(b, p, most, iou)  keep = Gather<axis=1>(picks, two)  kept = Gather(boxes, keep) }}"""
    return parse(text, **CONSTANTS)


def objects_seen_twice():
    """Twelve objects of late classes, each with a second box that the NMS should drop."""
    rng = np.random.default_rng(0)
    corners = np.stack([np.arange(12) * 50.0, rng.uniform(0, 500, 12)], 1)
    boxes = np.hstack([corners, corners + 14])
    return {
        "boxes": np.vstack([boxes, boxes + 0.5]).astype(np.float16),
        "scores": np.linspace(0.9, 0.3, 24).astype(np.float16),
        "classes": np.tile(rng.integers(60, 80, 12), 2),
    }


@pytest.mark.parametrize("offset", [name for name in OFFSETS if name != "none"])
def test_offsets_in_half_are_lifted(offset):
    model, feed = detector(offset), objects_seen_twice()
    with np.errstate(all="ignore"):
        assert len(ReferenceEvaluator(model).run(None, feed)[0]) > 12
    surgery = Surgery(model)
    assert "FP32 arithmetic" in [entry.op for entry in surgery.result.replaced]
    (kept,) = ReferenceEvaluator("restored.onnx").run(None, feed)
    np.testing.assert_array_equal(kept, feed["boxes"][:12], strict=True)
    assert not trtsurgeon.replace("rewritten.onnx", "again.onnx").replaced


def test_compare_lifts_its_reference_too():
    Surgery(detector("rounded after"))
    np.savez("in.npz", **objects_seen_twice())
    assert trtsurgeon.compare("model.onnx", "rewritten.onnx", inputs="in.npz").verdict == "pass"


def test_boxes_that_are_only_passed_on_stay_half():
    assert [entry.op for entry in Surgery(detector("none")).result.replaced] == [
        "SurgeonGroupedNms"
    ]


def test_decoding_is_lifted_up_to_the_network():
    """An area overflows half, and a far corner loses its fraction."""
    text = """(float16[1,4,2,1] x) => (float16[N] areas) {
        y = Conv(x, w)  t = Transpose<perm=[0,2,1,3]>(y)  d = Reshape(t, rows)  boxes = Add(d, anchors)
        b = Cast<to=1>(boxes)  picks = NonMaxSuppression(b, scores, most, iou)  keep = Gather<axis=1>(picks, two)
        low, high = Split<axis=2>(boxes)  sides = Sub(high, low)  across, down = Split<axis=2>(sides)
        a = Mul(across, down)  root = Sqrt(a)  f = Reshape(root, flat)  areas = Gather(f, keep) }"""
    anchors = np.array([[[0, 0, 300, 300], [2048, 2048, 2050, 2050]]], np.float16)
    w = np.eye(4, dtype=np.float16).reshape(4, 4, 1, 1)
    model = parse(
        text, w=w, anchors=anchors, rows=[1, 2, 4], flat=[-1], scores=[[[0.9, 0.8]]], **CONSTANTS
    )
    x = np.array([0, 0, 0, 0, 0, 0.5, 0, 0.5], np.float16).reshape(1, 4, 2, 1)
    with np.errstate(over="ignore"):
        assert ReferenceEvaluator(model).run(None, {"x": x})[0].tolist() == [np.inf, 2]
    surgery = Surgery(model)
    assert ReferenceEvaluator("restored.onnx").run(None, {"x": x})[0].tolist() == [300, 2.5]
    assert next(n for n in surgery.model.graph.node if n.op_type == "Conv").input == ["x", "w"]
