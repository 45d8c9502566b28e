"""The peer of benchmarks/serving.py: ultralytics' steps around a bare YOLO, in OpenCV and numpy."""

from __future__ import annotations

from pathlib import Path
from typing import Any

import cv2
import numpy as np
import triton_python_backend_utils as triton

from trtsurgeon import Detections, Engine
from trtsurgeon.serving.triton_python import IMAGE, output_arrays

_SCORE, _IOU, _MOST, _GREY = 0.25, 0.7, 300, (114, 114, 114)


class TritonPythonModel:
    def initialize(self, args: dict[str, str]) -> None:
        cv2.setNumThreads(1)  # the instances fill the cores
        (file,) = Path(args["model_repository"], args["model_version"]).glob("stock.*")
        self._engine = Engine(file)

    def execute(self, requests: list[Any]) -> list[Any]:
        responses = []
        for request in requests:
            jpeg = triton.get_input_tensor_by_name(request, IMAGE).as_numpy().item()
            arrays = output_arrays(detect(self._engine, jpeg))
            tensors = [triton.Tensor(name, array[None]) for name, array in arrays.items()]
            responses.append(triton.InferenceResponse(tensors))
        return responses


def detect(engine: Engine, jpeg: bytes) -> Detections:
    frame, (image,) = cv2.imdecode(np.frombuffer(jpeg, np.uint8), cv2.IMREAD_COLOR), engine.inputs
    own, sides = np.array(frame.shape[1::-1]), np.array(image.shape[:1:-1])  # width, height
    size = np.rint(own * (sides / own).min()).astype(int)
    (left, top), (right, bottom) = (sides - size) // 2, (sides - size + 1) // 2
    if (size != own).any():
        frame = cv2.resize(frame, size.tolist())
    frame = cv2.copyMakeBorder(frame, top, bottom, left, right, cv2.BORDER_CONSTANT, value=_GREY)
    (head,) = engine({image.name: cv2.dnn.blobFromImage(frame, 1 / 255, swapRB=True)}).values()

    rows = head[0][:, head[0, 4:].max(0) > _SCORE].T
    scores, classes = rows[:, 4:].max(1), rows[:, 4:].argmax(1).astype(np.int32)
    boxes = np.hstack([rows[:, :2] - rows[:, 2:4] / 2, rows[:, 2:4]])
    kept = np.array(cv2.dnn.NMSBoxesBatched(boxes, scores, classes, _SCORE, _IOU), int)[:_MOST]
    corners = boxes[kept].reshape(-1, 2, 2).cumsum(1)
    corners = ((corners - (left, top)) * own / size).clip(0, own)
    return Detections(corners.reshape(-1, 4).astype(np.float32), scores[kept], classes[kept])
