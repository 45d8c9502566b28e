"""Making end-to-end models, and running them on the CPU."""

from pathlib import Path

import numpy as np
import onnx
from PIL import Image

import trtsurgeon
from tests.support.families import FRAME_SIZES, frame
from tests.support.graphs import run, save, session
from trtsurgeon.pipeline import Pipeline, reference
from trtsurgeon.pipeline.results import unpack


class EndToEnd:
    def __init__(self, model, **flags):
        path = save(model) if isinstance(model, onnx.ModelProto) else model
        self.result = trtsurgeon.replace(path, "model.surgeon.onnx", end_to_end=True, **flags)
        restored = onnx.load(trtsurgeon.restore(self.result.output, "restored.onnx").output)
        self.pipeline = Pipeline.read({p.key: p.value for p in restored.metadata_props})
        self.run = session(restored)

    def detect(self, pixels):
        (found,) = unpack(self.run({"frames": pixels[None]}), self.pipeline)
        return found


def plainly(pipeline, pixels, model="model.onnx"):
    feed, placements = reference.network_feed([pixels], pipeline)
    return reference.detections(run(model, feed), pipeline, placements)[0]


def photos(sizes=FRAME_SIZES):
    Path("photos").mkdir(exist_ok=True)
    for place, size in enumerate(sizes):
        Image.fromarray(frame(*size)).save(f"photos/{place}.png")
    return "photos"


def assert_as_predicted(found, predictions, key, pixels=1e-3, score=1e-5, mask_iou=0.999):
    """Rows are ultralytics': the box, then the score and the class."""
    rows = predictions[f"{key}/rows"]
    assert found.classes.tolist() == rows[:, -1].tolist()
    np.testing.assert_allclose(found.boxes, rows[:, :-2], atol=pixels, rtol=0)
    np.testing.assert_allclose(found.scores, rows[:, -2], atol=score, rtol=0)
    if f"{key}/keypoints" in predictions:
        expected = predictions[f"{key}/keypoints"]
        np.testing.assert_allclose(found.keypoints, expected, atol=pixels, rtol=0)
    if f"{key}/masks" in predictions:
        ours, theirs = found.masks, predictions[f"{key}/masks"]
        assert ((ours & theirs).sum((1, 2)) >= mask_iou * (ours | theirs).sum((1, 2))).all()


def assert_same(found, expected):
    for name in ("boxes", "scores", "classes", "names", "keypoints", "masks"):
        np.testing.assert_equal(getattr(found, name), getattr(expected, name), err_msg=name)
