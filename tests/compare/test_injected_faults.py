"""No fault in any kind of head passes `compare`, and every harmless change does."""

import os
from dataclasses import dataclass

import numpy as np
import pytest

from tests.support.graphs import f32, save, session
from tests.support.scenes import IOU, KINDS, OBJECTS, THRESHOLD, head_model, logit, scene
from trtsurgeon.compare.reference import Reference
from trtsurgeon.compare.tolerance import Tolerance
from trtsurgeon.compare.verdict import judge_once

pytestmark = pytest.mark.heavy

ROUNDS = int(os.environ.get("TRTSURGEON_FAULT_ROUNDS", "1"))
SCENES = [(256, 4), (4096, 4), (640, 30), (1344, 9), (4096, 300)]  # the image's side, the boxes'
IDLE = OBJECTS + 1  # an anchor of the background


@dataclass
class Trial:
    """Changes are made to `reference` or `candidate`, the two sides' scenes, at one object."""

    kind: object
    reference: dict
    candidate: dict
    at: tuple
    error: float  # of a score, in this precision
    random: np.random.Generator
    spoil: object = None  # changes the candidate's outputs

    def set_score(self, score, at=None, sides=("candidate",)):
        for side in sides:
            logits = getattr(self, side)["logits"][at or self.at]
            logits[logits.argmax()] = logit(score)

    @property
    def idle(self):
        return self.at[0], IDLE

    @property
    def score(self):
        return 1 / (1 + np.exp(-float(self.reference["logits"][self.at].max())))

    def add_neighbour(self, iou, score):
        """On both sides, a box of the same class that overlaps the object by so much."""
        for side in (self.reference, self.candidate):
            for name in side.keys() - {"planes"}:
                side[name][self.idle] = side[name][self.at]
            box = side["boxes"][self.idle]
            box[::2] += (box[2] - box[0]) * (1 - iou) / (1 + iou)
        self.set_score(score, self.idle, ("reference", "candidate"))


def lost_row(t):
    t.set_score(1e-3)


def lost_row_with_a_close_rival(t):
    t.add_neighbour(0.7, t.score)
    t.set_score(1e-3)
    t.set_score(1e-3, t.idle)


def lost_row_not_quite_at_the_threshold(t):
    t.set_score(THRESHOLD + 0.03, sides=["reference"])
    t.set_score(1e-3)


def extra_row(t):
    t.set_score(0.6, t.idle)


def doubled_row(t):
    def double(outputs):
        if t.kind.form == "padded":
            outputs["y"][0, OBJECTS] = outputs["y"][0, 3]
            outputs["count"][0] += 1
        for name in [name for name in outputs if name.endswith("0")]:
            outputs[name] = np.concatenate([outputs[name], outputs[name][3:4]])

    if t.kind.form in ("rows", "separate", "padded"):
        t.spoil = double
    else:
        for name in t.candidate.keys() - {"planes"}:
            t.candidate[name][t.idle] = t.candidate[name][t.at]


def wrong_class(t):
    t.candidate["logits"][t.at] = np.roll(t.candidate["logits"][t.at], 1)


def shifted_score(t):
    t.set_score(t.score + t.random.choice([-0.05, 0.05]))


def moved_box(t):
    box, axis = t.candidate["boxes"][t.at], t.random.integers(2)
    box[axis::2] += (box[axis + 2] - box[axis]) / 4


def swapped_x_and_y(t):
    t.candidate["boxes"] = t.candidate["boxes"][..., [1, 0, 3, 2]]


def swapped_images(t):
    t.candidate = {name: array[::-1].copy() for name, array in t.candidate.items()}


def wrong_mask(t):
    t.candidate["extra"][t.at] = t.candidate["extra"][t.idle]


def moved_keypoint(t):
    box = t.reference["boxes"][t.at]
    t.candidate["extra"][t.at][3 * t.random.integers(17)] += (box[2] - box[0]) / 4


def turned_box(t):
    t.candidate["extra"][t.at] += 0.2


def wrong_count(t):
    t.spoil = lambda outputs: outputs.update(count=outputs["count"] + t.random.choice([-1, 1]))


def nan(t):
    def spoil(outputs):
        floats = [array for array in outputs.values() if array.dtype.kind == "f"]
        array = floats[t.random.integers(len(floats))]
        array.flat[t.random.integers(array.size)] = np.nan

    t.spoil = spoil


def nothing(t):
    pass


def another_order(t):
    def shuffle(outputs):
        order = t.random.permutation(OBJECTS)
        for name, array in outputs.items():
            if name == "y":
                array[:, :OBJECTS] = array[:, order]
            elif name != "count":
                array[:] = array[order]

    t.spoil = shuffle


def tied_boxes(t):
    t.add_neighbour(0.7, t.score)
    t.set_score(t.score - t.error / 2, t.idle, ["reference"])
    t.set_score(t.score + t.error / 2, t.idle)
    t.set_score(t.score - t.error / 2)


def tied_classes(t):
    score, best = t.score, t.reference["logits"][t.at].argmax()
    t.reference["logits"][t.at][best - 1] = logit(score - t.error / 2)
    t.candidate["logits"][t.at][[best - 1, best]] = logit(score + t.error / 2), logit(score)


def tied_for_the_last_place(t):
    for anchor in range(OBJECTS, OBJECTS + 11):  # one more than there is room for
        t.set_score(0.39 - 0.01 * min(anchor - OBJECTS, 9), (0, anchor), ("reference", "candidate"))
    t.set_score(0.3 - t.error / 2, (0, OBJECTS + 10), ["reference"])
    t.set_score(0.3 + t.error / 2, (0, OBJECTS + 10))


def row_at_the_threshold(t):
    sign = t.random.choice([-1, 1])
    t.set_score(THRESHOLD + sign * t.error / 2, sides=["reference"])
    t.set_score(THRESHOLD - sign * t.error / 2)


def overlap_at_the_threshold(t):
    t.add_neighbour(IOU, 0.3)


def other_background_boxes(t):
    t.candidate["boxes"][:, OBJECTS:] += t.random.uniform(1, 9)


FAULTS = {
    **dict.fromkeys([lost_row, lost_row_with_a_close_rival, lost_row_not_quite_at_the_threshold]),
    **dict.fromkeys([extra_row, doubled_row, wrong_class, shifted_score, moved_box]),
    **dict.fromkeys([swapped_x_and_y, swapped_images, nan]),
    wrong_mask: lambda kind: kind.extra in ("masks", "coefficients"),
    moved_keypoint: lambda kind: kind.extra == "keypoints",
    turned_box: lambda kind: kind.extra == "angle",
    wrong_count: lambda kind: kind.form == "padded",
}
HARMLESS = {
    **dict.fromkeys([nothing, tied_boxes, tied_classes, tied_for_the_last_place]),
    **dict.fromkeys([row_at_the_threshold, overlap_at_the_threshold, other_background_boxes]),
    another_order: lambda kind: not kind.form.startswith("raw"),
}


def rounded(feed, kind, precision, random):
    """As another runtime would compute it: the layers round, and the decoding is in FP32."""
    unit = {"fp32": 2.0**-20, "fp16": 2.0**-9}[precision]
    noise = {name: random.uniform(-unit, unit, array.shape) for name, array in feed.items()}
    scales = {name: np.abs(array) for name, array in feed.items()}
    scales["boxes"] = np.tile(feed["boxes"][..., 2:] - feed["boxes"][..., :2], 2)
    if kind.extra == "keypoints":
        scales["extra"] = np.minimum(scales["extra"], scales["boxes"][..., :1])
    return {name: f32(array + noise[name] * scales[name]) for name, array in feed.items()}


def in_half(outputs):
    return {n: f32(a.astype(np.float16)) if a.dtype.kind == "f" else a for n, a in outputs.items()}


def verdicts(name, precision, changes):
    """Each change that suits the kind meets another scene."""
    kind, path = KINDS[name], save(head_model(KINDS[name]))
    run, found = session(path), {}
    suited = [change for change, suits in changes.items() if suits is None or suits(kind)]
    truth = Reference(path, {})
    for number, change in enumerate(suited * ROUNDS):
        random = np.random.default_rng([number, list(KINDS).index(name), precision == "fp16"])
        side, size = SCENES[random.integers(len(SCENES))]
        reference = scene(kind, side, size, random)
        at = random.integers(2), random.integers(OBJECTS)
        error = {"fp32": 4e-7, "fp16": 8e-4}[precision]
        t = Trial(kind, reference, rounded(reference, kind, precision, random), at, error, random)
        change(t)
        outputs = run(t.candidate)
        # Half has steps of 2 beyond 2048, so it cannot hold a move of one pixel there.
        can_hold = changes is HARMLESS or side / size < 256
        if precision == "fp16" and can_hold and random.integers(2):
            outputs = in_half(outputs)
        if t.spoil:
            t.spoil(outputs)
        case = judge_once(truth.run(t.reference), outputs, Tolerance(precision))
        found[change.__name__, side, size, number] = case
    return found


@pytest.mark.parametrize("precision", ["fp32", "fp16"])
@pytest.mark.parametrize("name", KINDS)
def test_every_fault_fails(name, precision):
    cases = verdicts(name, precision, FAULTS)
    assert not {key: case.detections for key, case in cases.items() if case.verdict != "differ"}


@pytest.mark.parametrize("precision", ["fp32", "fp16"])
@pytest.mark.parametrize("name", KINDS)
def test_every_harmless_change_passes(name, precision):
    cases = verdicts(name, precision, HARMLESS)
    assert not {key: case.detections for key, case in cases.items() if case.verdict != "pass"}
