"""Verdicts on rows that rounding gives too seldom for four runs with noise to show them."""

from functools import partial

import numpy as np
import pytest

import trtsurgeon
from tests.support.graphs import enlarged_top, f32, parse, save, trained_export
from trtsurgeon.compare import rounding
from trtsurgeon.compare.cases import Case, _remembering
from trtsurgeon.compare.evidence import ROUNDED, Rerun
from trtsurgeon.compare.reference import open_reference
from trtsurgeon.compare.tolerance import Tolerance
from trtsurgeon.compare.verdict import Expected, examine
from trtsurgeon.heads import Field, Head
from trtsurgeon.ops.cpu import cpu_runner
from trtsurgeon.rules.standard import standard_model

SURE, TIED, HOPELESS = range(10), range(10, 18), range(18, 21)
ANCHORS, CHANNELS = HOPELESS.stop, 16
CORNERS = 30.3 + 40 * np.arange(ANCHORS)[:, None] * [1, 0.5]
FEED = {
    "boxes": f32(np.hstack([CORNERS, CORNERS + 20])),
    "objectness": f32([[3]] * len(SURE) + [[2]] * len(TIED) + [[1]] * len(HOPELESS)).repeat(
        CHANNELS, 1
    ),
    "features": f32(np.linspace(0, 2, ANCHORS)[:, None]).repeat(CHANNELS, 1),
}


def detector(name, winner, gain=1.0):
    text = f"""(float[{ANCHORS},4] boxes, float[{ANCHORS},{CHANNELS}] objectness,
            float[{ANCHORS},{CHANNELS}] features) => (float[M,5] y) {{
        first = MatMul(objectness, one)  lifted = Add(first, lift)  line = Reshape(lifted, flat)
        best, proposals = TopK(line, k)  rois = Gather(boxes, proposals)
        pooled = Gather(features, proposals)  logits = MatMul(pooled, gain)  s = Sigmoid(logits)
        all = Unsqueeze(rois, zero)  ranked = Reshape(s, classes)
        picks = NonMaxSuppression(all, ranked, most, iou, threshold)
        keep = Gather<axis=1>(picks, two)  table = Concat<axis=1>(rois, s)  y = Gather(table, keep) }}"""
    lift = np.zeros((ANCHORS, 1), np.float32)
    lift[winner] = 1e-5 if winner in TIED else 1.5
    shapes = {"zero": [0], "flat": [-1], "classes": [1, 1, -1], "two": 2, "k": [len(SURE) + 1]}
    mean = np.full((CHANNELS, 1), 1 / CHANNELS)
    weights = {"one": f32(mean), "gain": f32(gain * mean), "lift": lift}
    return save(parse(text, most=[99], iou=[0.5], threshold=[0.25], **shapes, **weights), name)


def compared(winner, gain=1.001):
    files = detector("a.onnx", TIED[0]), detector("b.onnx", winner, gain)
    return trtsurgeon.compare(*files, inputs=FEED, precision="fp16")


def test_a_flip_that_only_the_search_finds_is_neither_wrong_nor_excused(noisy_runs):
    searched = 0
    for winner in TIED[1:]:
        noisy_runs.clear()
        result = compared(winner)
        assert result.verdict == ("pass" if len(noisy_runs) <= 4 else "inconclusive")
        searched += "only a longer search" in (result.reason or "")
    assert searched


@pytest.mark.parametrize("winner", HOPELESS)
def test_a_proposal_that_no_rounding_gives_is_wrong(winner):
    assert compared(winner).verdict == "differ"


def test_a_candidate_that_rounds_nothing_gets_no_search(noisy_runs):
    assert compared(HOPELESS[-1], gain=1).verdict == "differ"
    assert len(noisy_runs) == 4


@pytest.mark.parametrize(("appears", "verdict"), [(4, "inconclusive"), (None, "differ")])
@pytest.mark.parametrize("is_shaken", [True, False])
def test_one_stage_gets_a_search_if_noise_changes_its_rows(appears, verdict, is_shaken):
    rows = f32(np.hstack([FEED["boxes"], np.linspace(0.5, 0.9, ANCHORS)[:, None]]))
    head = Head(
        (Field("y", "box", 0, 4), Field("y", "score", 4, 5)),
        row_axes=1,
        selection="nms",
        box_format="xyxy",
    )

    def rounded(precision, unwanted, is_search):
        for run in range(8 if is_search else 4):
            first = 0 if is_search and run == appears else 1 + is_shaken
            yield Rerun({"y": rows[first:]}, ROUNDED)

    expected = Expected({"y": rows[1:]}, [head], rounded=rounded)
    findings = examine(expected, {"y": rows + f32([0, 0, 0, 0, 1e-3])}, Tolerance("fp16"))
    assert Case.of("", findings).verdict == (verdict if is_shaken else "differ")


def test_rounding_does_not_make_a_trained_faster_rcnn_wrong(monkeypatch):
    path, feed = trained_export("tv_fasterrcnn_dynhw_op17", "any")
    feed = {"images": enlarged_top(feed["images"])}
    load, add_to = partial(standard_model, path), rounding._add_to
    with monkeypatch.context() as patch:  # the engine's stand-in draws noise of its own
        patch.setattr(rounding, "_add_to", lambda *given: add_to(*given[:-1], given[-1] + 10000))
        strength = rounding.add_noise(engine := load(), "fp16", set())
    with cpu_runner(engine, "the engine") as run, open_reference(load, "the model", {}) as truth:
        expected = truth.run(feed)
        found = [run({**feed, strength.name: f32(2)}) for _ in range(4)]
        cases = [Case.of("", examine(expected, each, Tolerance("fp16"))) for each in found]
    assert "differ" not in [case.verdict for case in cases]
    assert any("only a longer search" in (case.reason or "") for case in cases)


def test_remembered_runs_go_on_where_they_were_left():
    starts = []

    def start(*key):
        starts.append(key)
        yield from (Rerun({"y": np.array(number)}, ROUNDED) for number in range(5))

    reruns, key = _remembering(start), ("fp16", frozenset(), True)
    for count, started in (2, 1), (2, 1), (9, 2), (9, 2):
        taken = [int(run.outputs["y"]) for _, run in zip(range(count), reruns(*key), strict=False)]
        assert (taken, len(starts)) == (list(range(min(count, 5))), started)
