"""Among many photos, what rounding gives passes, and a bias does not."""

from pathlib import Path

import numpy as np
import onnx
import pytest

import trtsurgeon
from tests.support.families import HEIGHT, WIDTH, frame, ultralytics
from tests.support.graphs import enlarged_top, f32, save, trained_export
from trtsurgeon.compare.reference import Reference
from trtsurgeon.compare.strays import RELABELLED, Errors, StrayCount
from trtsurgeon.compare.tables import Table
from trtsurgeon.compare.tolerance import Tolerance
from trtsurgeon.compare.verdict import Judge, judge_once
from trtsurgeon.heads import Field, Head

PHOTOS = 128
BOXES, SCORES, CLASSES = "detection_boxes", "detection_scores", "detection_classes"


@pytest.fixture(scope="module", params=["fp16", "int8"])
def runs(request, tmp_path_factory):
    """The tolerance, and for each photo the reference and a right engine's stand-in."""
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(tmp_path_factory.mktemp("strays"))
        path = Path(save(ultralytics())).resolve()
        rewritten = trtsurgeon.replace(path, end_to_end=True, score_threshold=0.6).output
        metadata = {p.key: p.value for p in onnx.load(rewritten).metadata_props}
    truth = Reference(path, metadata)
    expected = [truth.run({"frames": frame(HEIGHT, WIDTH, n)[None]}) for n in range(PHOTOS)]
    yield Tolerance(request.param), [(e, e.rounded(request.param, 0.4)) for e in expected]


def decision(runs, touches=None, change=None):
    tolerance, pairs = runs
    judge = Judge(tolerance)
    for expected, outputs in pairs:
        found = {name: array.copy() for name, array in outputs.items()}
        if touches:
            rows = np.flatnonzero(
                touches(found[BOXES][0], found[CLASSES][0]) & (found[SCORES][0] > 0)
            )
            change(found, rows[:1], tolerance)
        judge.add("", expected, found)
    return judge.decide()


def test_rounding_passes(runs):
    result = decision(runs)
    assert result.verdict == "pass"
    assert {case.verdict for case in result.cases} <= {"pass", "inconclusive"}
    assert result.detections[0].reference > 5 * PHOTOS


def lower_score(found, rows, tolerance):
    found[SCORES][0, rows] -= 2.5 * tolerance.score


def move_box(found, rows, tolerance):
    boxes = found[BOXES][0]
    boxes[rows, ::2] += 2.5 * tolerance.box * (boxes[rows, 2:3] - boxes[rows, :1])


@pytest.mark.parametrize("change", [lower_score, move_box])
@pytest.mark.parametrize(
    "touches",
    [
        lambda boxes, classes: classes == 2,
        lambda boxes, classes: (
            (boxes[:, 2:] - boxes[:, :2]).prod(1) < 0.15**2 * HEIGHT * WIDTH * 1.5
        ),
        lambda boxes, classes: (boxes[:, 0] > 0.75 * WIDTH) & (boxes[:, 1] > 0.6 * HEIGHT),
    ],
    ids=["one class", "small boxes", "one corner"],
)
def test_a_fault_in_one_row_of_some_photos_fails(runs, touches, change):
    result = decision(runs, touches, change)
    assert result.verdict == "differ"
    assert "rounding gives the reference" in result.reason


def test_one_lost_detection_among_all_photos_fails(runs):
    tolerance, pairs = runs
    expected, outputs = max(pairs, key=lambda pair: pair[1][SCORES].max())
    lost = {name: np.roll(array, -1, 1) for name, array in outputs.items()}
    for name in (BOXES, SCORES, CLASSES):
        lost[name][:, -1] = 0
    lost["num_detections"] -= 1
    if tolerance.precision == "fp16":
        result = decision((tolerance, [*pairs, (expected, lost)]))
        assert [case.verdict for case in result.cases].count("differ") == 1
    assert (
        judge_once(expected, lost, tolerance).detections[0].matched
        < expected.outputs["num_detections"]
    )


def test_scores_that_drift_within_the_tolerance_fail(runs):
    tolerance, pairs = runs
    for share, verdict in ((0.2, "pass"), (0.8, "differ")):
        judge = Judge(tolerance)
        for expected, _ in pairs[:16]:
            found = {name: array.copy() for name, array in expected.outputs.items()}
            found[SCORES][(found[SCORES] > 0) & (found[CLASSES] == 1)] += share * tolerance.score
            judge.add("", expected, found)
        assert judge.decide().verdict == verdict
    assert "scores in class 1 are" in judge.decide().reason
    has_class = [(expected.outputs[CLASSES] == 1).any() for expected, _ in pairs[:16]]
    assert [list(case.faults) for case in judge.decide().cases] == [
        [SCORES] * int(n) for n in has_class
    ]
    assert has_class[judge.suspect]


HEAD = Head((Field("y", "box", 0, 4), Field("y", "class", 4, 5)), 1, "nms", box_format="xyxy")
PLACES = {
    "class 7": [10, 10, 400, 400, 7],
    "small boxes": [10, 10, 20, 20, 0],
    "the bottom right": [300, 300, 600, 600, 0],
}
USUAL = [10, 10, 400, 400, 0]


def errors(row):
    strays = Table.of(HEAD, {"y": f32([row])}, (640, 640)).grouped(np.array([3.0]))
    return [Errors(("y",), 50, np.full(49, 0.1), strays)]


@pytest.mark.parametrize("group", PLACES)
def test_a_bias_fails_though_noise_gives_as_many_strays_elsewhere(group):
    count = StrayCount()
    for photo in range(PHOTOS):
        count.add(errors(PLACES[group] if photo % 32 == 31 else USUAL), lambda _: errors(USUAL))
        if photo == 64:
            assert count.beyond_rounding() is None
    assert f"4 results in {group} are beyond" in count.beyond_rounding()


def test_many_wrong_classes_on_one_photo_fail_though_noise_loses_as_many_rows():
    strays = Table.of(HEAD, {"y": f32([USUAL] * 6)}, (640, 640)).grouped(np.full(6, 5.0))
    lost, relabelled = (
        [Errors(("y",), 500, np.full(494, 0.1), [*strays, (RELABELLED, np.array(classes))])]
        for classes in ([], [5.0] * 6)
    )
    count = StrayCount()
    count.add(relabelled, lambda _: lost)
    assert "6 results with another class" in count.beyond_rounding()


def test_too_many_strays_hide_faults_even_if_noise_gives_them():
    count, many = StrayCount(), [Errors(("y",), 50, np.full(30, 0.1), [("", np.full(20, 3.0))])]
    assert count.add(many, lambda _: many)
    assert (count.beyond_rounding(), count.too_many()) == (
        None,
        "20 of 50 results differ by rounding",
    )


def test_a_trained_faster_rcnn_passes_whichever_proposals_flip():
    path, feed = trained_export("tv_fasterrcnn_dynhw_op17", "any")
    truth = Reference(path, {})
    expected = truth.run({"images": enlarged_top(feed["images"])})
    found = [expected.rounded("fp16", 0.25) for _ in range(4)]
    cases = [judge_once(expected, each, Tolerance("fp16")) for each in found]
    assert [case.verdict for case in cases] == ["pass"] * 4
    assert any(case.detections[0].excused for case in cases)
    without_the_best = {name: array[1:] for name, array in found[0].items()}
    assert judge_once(expected, without_the_best, Tolerance("fp16")).verdict == "differ"
