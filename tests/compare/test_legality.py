"""Whatever a selection makes of a head within tolerance is legal, with no run with noise."""

import numpy as np
import onnx
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import trtsurgeon
from tests.support.graphs import f32, save, session
from tests.support.scenes import ANCHORS, CLASSES, KINDS, head_model, logit
from trtsurgeon.compare.examining import examine
from trtsurgeon.compare.reference import Reference
from trtsurgeon.compare.tolerance import Tolerance
from trtsurgeon.compare.verdict import Judge
from trtsurgeon.runners.candidates import onnx_candidate

FP16 = Tolerance("fp16")
seeds = st.integers(0, 2**32)


def crowd(random, objects):
    """Boxes in clusters, whose scores tie with each other and with the threshold."""
    which = random.integers(0, objects, (2, ANCHORS))
    low = random.uniform(0, 500, (objects, 2))[which] + random.normal(0, 9, (2, ANCHORS, 2))
    boxes = np.concatenate([low, low + random.uniform(50, 70, low.shape)], -1)
    scores = random.choice([0.05, 0.25, 0.4, 0.7], (2, ANCHORS, CLASSES))
    scores[..., 2] = 0.05  # in a graph, only an ArgMax's runner-up is looked for
    return boxes, scores + random.uniform(-0.02, 0.02, scores.shape)


def feeds(seed, objects):
    random = np.random.default_rng(seed)
    boxes, scores = crowd(random, objects)
    moved = boxes + random.uniform(-0.1, 0.1, boxes.shape)
    shifted = scores + random.uniform(-0.9, 0.9, scores.shape) * FP16.score / 2
    return [
        {"boxes": f32(b), "logits": f32(logit(s))} for b, s in ((boxes, scores), (moved, shifted))
    ]


def strays(truth, run, seed, objects):
    exact, rounded = feeds(seed, objects)
    findings = examine(truth.run(exact), run(rounded), FP16)
    assert not findings.is_broken
    return [each.summary for each in findings.detections if each.strays]


@pytest.mark.parametrize("name", ["rows", "separate", "padded and counted", "top rows"])
def test_a_selection_in_the_graph(name):
    path = save(head_model(KINDS[name]))
    run = session(path)
    truth = Reference(path, {})

    @settings(max_examples=15)
    @given(seeds, st.sampled_from([3, 12, 200]))
    def check(seed, objects):
        assert not strays(truth, run, seed, objects)

    check()


def added_nms(name, **flags):
    raw = save(head_model(KINDS["raw"]), "raw.onnx")
    settings = {"layout": "yolov8", "score_threshold": 0.25, "iou_threshold": 0.5} | flags
    return trtsurgeon.replace(raw, name, add_nms=True, **settings).output


@pytest.mark.parametrize("best_class", [False, True])
@pytest.mark.parametrize("class_agnostic", [False, True])
def test_an_added_selection(best_class, class_agnostic):
    path = added_nms(
        "a.onnx", best_class=best_class, class_agnostic=class_agnostic, max_detections=20
    )
    with onnx_candidate(path) as side:
        truth = Reference(path.with_name("raw.onnx"), side.metadata)

        @settings(max_examples=15)
        @given(seeds, st.sampled_from([3, 12, 200]))
        def check(seed, objects):
            assert not strays(truth, side.run, seed, objects)

        check()


@pytest.mark.parametrize(
    "wrong",
    [
        {},
        {"iou_threshold": 0.56},
        {"iou_threshold": 0.44},
        {"score_threshold": 0.24},
        {"score_threshold": 0.3},
        {"class_agnostic": True},
        {"best_class": False},
    ],
    ids=str,
)
def test_another_rule_is_no_legal_outcome(wrong):
    right = {"best_class": True, "class_agnostic": False}
    metadata = {p.key: p.value for p in onnx.load(added_nms("a.onnx", **right)).metadata_props}
    path = added_nms("b.onnx", **right | wrong)
    judge = Judge(FP16)
    truth = Reference(path.with_name("raw.onnx"), metadata)
    with onnx_candidate(path) as side:
        for seed in range(8):
            feed = feeds(seed, 12)[0]
            feed["logits"] = f32(np.random.default_rng(seed).normal(-1.5, 1, feed["logits"].shape))
            judge.add("", truth.run(feed), side.run(feed))
    assert judge.decide().verdict == ("differ" if wrong else "pass")
