"""NonMaxSuppression keeps onnxruntime's results through `replace` and `restore`."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import trtsurgeon
from tests.support import cases
from tests.support.graphs import Surgery, f32, parse, save, single

UNIT, FAR, NAN, INF = [0, 0, 1, 1], [5, 5, 6, 6], np.nan, np.inf
DISJOINT = [[3 * i, 0, 3 * i + 1, 1] for i in range(6000)]


def nms(boxes, scores, limit=9999, iou=0.5, score=None, opset=17, **attrs):
    feed = {"boxes": f32(boxes).reshape(1, -1, 4), "scores": np.atleast_2d(f32(scores))[None]}
    settings = {"limit": (limit, np.int64), "iou": (iou, np.float32), "score": (score, np.float32)}
    constants = {name: np.array(v, t) for name, (v, t) in settings.items() if v is not None}
    inputs = [*feed, *(name if name in constants else "" for name in settings)]
    return single("NonMaxSuppression", feed, opset, constants, inputs, **attrs), feed


CASES = {
    "score equal to the threshold goes": (nms([UNIT, FAR], [0.5, 0.6], score=0.5), [1]),
    "no threshold keeps any score": (nms(DISJOINT[:3], [-INF, -1, 0]), [2, 1, 0]),
    "a threshold of -inf drops -inf": (nms([UNIT, FAR], [-INF, -1], score=-INF), [1]),
    "equal IoU survives": (nms([UNIT, UNIT], [2, 1], iou=1), [0, 1]),
    "touching boxes survive at 0": (nms([UNIT, [1, 0, 2, 1]], [2, 1], iou=0), [0, 1]),
    "IoU left out is 0": (nms([UNIT, [0.9, 0.9, 5, 5]], [2, 1], iou=None, score=0), [0]),
    "IoU rounds in FP32": (nms([[0, 0, 1, 10], [0, 0, 1, 7]], [2, 1], iou=0.7), [0, 1]),
    "ties go to the lower index": (nms([UNIT] * 3000, [0.0, -0.0] * 1500), [0]),
    "only kept boxes suppress": (nms([[i, 0, i + 4, 1] for i in range(3)], [3, 2, 1]), [0, 2]),
    "flipped corners are sorted": (nms([UNIT, [1, 1, 0, 0]], [2, 1]), [0]),
    "empty boxes take no part": (nms([[1, 1, 1, 1]] * 2, [2, 1], iou=0), [0, 1]),
    "NaN suppresses nothing": (nms([[0, 0, NAN, 1], UNIT], [2, 1], iou=0), [0, 1]),
    "infinite boxes survive": (nms([[0, 0, INF, INF]] * 2, [2, 1]), [0, 1]),
    "centre and size": (nms([[0, 0, 2, 2], [0.1, 0, 2, 2]], [2, 1], center_point_box=1), [0]),
    "negative sizes stay": (nms([[0, 0, -2, -2]] * 2, [2, 1], center_point_box=1), [0, 1]),
    "limit left out": (nms([UNIT], [1], limit=None), []),
    "limit 0": (nms([UNIT], [1], limit=0), []),
    "limit negative": (nms([UNIT], [1], limit=-1), []),
    "limit 2^32": (nms([UNIT, FAR], [1, 2], limit=2**32), [1, 0]),
    "limit INT64_MAX": (nms([UNIT, FAR], [1, 2], limit=[2**63 - 1]), [1, 0]),
    "a longer limit gives its first": (nms([UNIT, FAR], [1, 2], limit=[1, 5]), [1]),
    "the limit is per class": (nms([UNIT, FAR], [[1, 2], [2, 1]], limit=1), [1, 0]),
    "NaN scores fail a threshold": (nms([UNIT, FAR], [NAN, 1], score=0), [1]),
    "a NaN threshold passes nothing": (nms([UNIT], [INF], score=NAN), []),
    "no boxes": (nms([], []), []),
    "no cap": (nms(DISJOINT, [1] * 6000), list(range(6000))),
    "the 5001st box": (nms([UNIT] * 5000 + [FAR], [2] * 5000 + [1]), [0, 5000]),
    "opset 10": (nms([UNIT, UNIT, FAR], [3, 2, 1], opset=10), [0, 2]),
}


@pytest.mark.parametrize("name", CASES)
def test_semantics(name):
    (model, feed), kept = CASES[name]
    surgery = Surgery(model)
    assert surgery.plugins == {"Nms": 1, "Trim": 1}
    assert surgery.check(feed)["y"][:, 2].tolist() == kept


@pytest.mark.parametrize("setting", [{"iou": 1.5}, {"iou": NAN}, {"center_point_box": 2}])
def test_what_onnxruntime_rejects_is_kept(setting):
    result = trtsurgeon.replace(save(nms([UNIT], [1], **setting)[0]))
    assert not result.replaced
    assert [kept.node for kept in result.kept] == ["node"]


@pytest.mark.parametrize("survivors", [0, 1])
def test_static_output_is_padded_and_counted(survivors):
    model, feed = nms([UNIT] * 5, [0.1, 0.1, 0.9 * survivors, 0.1, 0.1], limit=4, score=0.5)
    outputs = Surgery(model, static=True).run(feed)
    assert outputs["num_detections"].tolist() == [survivors]
    assert outputs["num_detections"].dtype == np.int32
    assert outputs["y"].tolist() == [[0, 0, 2 * survivors]] + [[0, 0, 0]] * 3


@given(
    st.integers(0, 2**32),
    st.sampled_from([10, 11, 13, 21]),
    st.booleans(),
    st.sampled_from([-5, 3, 2**40]),
)
def test_run_time_settings_and_dynamic_shapes(seed, opset, static, limit):
    text = """(float[B,N,4] boxes, float[B,C,N] scores, int64[1] limit, float score) => (int64[K,3] y)
        { y = NonMaxSuppression(boxes, scores, limit, iou, score) }"""
    rng = np.random.default_rng(seed)
    images, classes, count = rng.integers(1, 4), rng.integers(1, 4), rng.integers(0, 60)
    feed = {
        "boxes": cases.boxes(rng, images, count),
        "scores": cases.scores(rng, images, classes, count),
    }
    surgery = Surgery(parse(text, opset, iou=0.4), static=static and opset > 10)
    assert surgery.plugins["Nms"] == 1
    surgery.check(feed | {"limit": np.int64([limit]), "score": f32(0.3)})


OFFSET = """(float[2,4] boxes, float[1,1,2] scores, int64[2,1] groups) => (int64[K] y) {
    largest = ReduceMax<keepdims=0>(boxes)  stride = Add(largest, margin)
    factor = Cast<to=1>(groups)  offset = Mul(factor, stride)  shifted = Add(boxes, offset)
    batched = Unsqueeze(shifted, zero)  rows = NonMaxSuppression(batched, scores, limit, iou)
    y = Gather<axis=1>(rows, two) }"""


@pytest.mark.parametrize(("margin", "kept"), [(1.0, [0, 1]), (0.5, [0])])
def test_groups_never_meet_where_the_offset_trick_lets_them(margin, kept):
    """With a margin under 1 it is not the trick, and the model's own result stands."""
    surgery = Surgery(parse(OFFSET, margin=margin, zero=[0], limit=[9], iou=0.5, two=2))
    assert [kept.node for kept in surgery.result.kept] == ["shifted"] * (margin < 1)
    feed = {"boxes": f32([[0, 0, 10, 10], [-11, -11, -1, -1]]), "scores": f32([[[2, 1]]])}
    assert surgery.run(feed | {"groups": np.int64([[0], [1]])})["y"].tolist() == kept
