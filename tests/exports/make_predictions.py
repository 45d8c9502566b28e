"""Writes ultralytics_predictions.npz: what ultralytics makes of our own one-layer detectors.

python -m tests.exports.make_predictions    # needs ultralytics and onnxruntime
"""

import tempfile
from pathlib import Path

import numpy as np
import onnx
from ultralytics import YOLO

from tests.support.families import FRAME_SIZES, TASKS, frame, ultralytics


def predictions(task, final, folder):
    name = task + "_final" * final
    onnx.save(ultralytics(task, final), path := Path(folder, f"{name}.onnx"))
    model = YOLO(path, task=task)
    for place, size in enumerate(FRAME_SIZES):
        (result,) = model.predict(frame(*size)[..., ::-1].copy(), verbose=False)
        yield f"{name}/{place}/rows", (result.obb if task == "obb" else result.boxes).data.numpy()
        if task == "pose":
            yield f"{name}/{place}/keypoints", result.keypoints.data.numpy()
        if task == "segment":
            yield f"{name}/{place}/masks", result.masks.data.numpy() > 0


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        found = [p for t in TASKS for final in (False, True) for p in predictions(t, final, folder)]
    np.savez_compressed(Path(__file__).with_name("ultralytics_predictions.npz"), **dict(found))
