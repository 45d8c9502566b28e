"""The interface of a model for Triton's Python backend: its config.pbtxt, and its outputs."""

from __future__ import annotations

import math
from dataclasses import dataclass

import numpy as np

from trtsurgeon.pipeline import Detections, FramePipeline
from trtsurgeon.pipeline.arrays import Tensors
from trtsurgeon.pipeline.results import BOXES, CLASSES, KEYPOINTS, MASKS, SCORES
from trtsurgeon.serving.triton import block, quoted

IMAGE, NAMES, MASK_WINDOW = "image", "detection_names", "mask_window"
MODEL_PY = "from trtsurgeon.serving.triton_model import TritonPythonModel\n"
_LARGEST_BATCH = 32  # of requests; `Engine.detect` fits them to the engine's own
_MOST_PIXELS = 64_000_000  # a small file can unpack to gigabytes


@dataclass(frozen=True)
class PythonModel:
    pipeline: FramePipeline
    file: str  # the engine or the ONNX model, beside model.py
    instances: int
    joins_requests: bool
    has_host_code: bool = False

    @property
    def largest_batch(self) -> int:
        return _LARGEST_BATCH if self.joins_requests else 1

    def config(self, name: str) -> str:
        kind = "CPU" if self.file.endswith(".onnx") else "GPU"
        parameters = {
            "model": self.file,
            "trust_engine": str(self.has_host_code).lower(),
            "max_pixels": _MOST_PIXELS,
        }
        lines = [
            f"name: {quoted(name)}",
            'backend: "python"',
            f"max_batch_size: {self.largest_batch}",
            _tensor("input", IMAGE, "STRING", [1]),
            *(_tensor("output", name, *form) for name, form in _outputs(self.pipeline).items()),
            f"instance_group {{ kind: KIND_{kind} count: {self.instances} }}",
            *(["dynamic_batching { }"] if self.joins_requests else []),
            *(
                f'parameters {{ key: "{key}" value {{ string_value: "{value}" }} }}'
                for key, value in parameters.items()
            ),
        ]
        return "\n".join(lines) + "\n"


def _tensor(side: str, name: str, dtype: str, dims: list[int]) -> str:
    return block(side, f'name: "{name}"', f"data_type: TYPE_{dtype}", f"dims: {dims}")


def _outputs(pipeline: FramePipeline) -> dict[str, tuple[str, list[int]]]:
    head, size = pipeline.head, pipeline.preparation
    outputs = {
        BOXES: ("FP32", [-1, 5 if pipeline.is_rotated else 4]),
        SCORES: ("FP32", [-1]),
        CLASSES: ("INT32", [-1]),
        NAMES: ("STRING", [-1]),
    }
    if points := head.field("keypoint"):
        outputs[KEYPOINTS] = "FP32", [-1, points.width // head.keypoint_width, head.keypoint_width]
    if pipeline.has_masks:
        outputs[MASKS] = "UINT8", [-1, size.height, math.ceil(size.width / 8)]
        outputs[MASK_WINDOW] = "INT32", [4]
    return outputs


def output_arrays(found: Detections) -> Tensors:
    """Without the batch axis. Where the model has no names, a class's name is its number."""
    names = found.names or map(str, found.classes.tolist())
    arrays = {
        BOXES: found.boxes,
        SCORES: found.scores,
        CLASSES: found.classes,
        NAMES: np.array([name.encode(errors="replace") for name in names], object),
    }
    if found.keypoints is not None:
        arrays[KEYPOINTS] = found.keypoints
    if found.masks is not None:
        arrays[MASKS] = np.packbits(found.masks, -1)
        arrays[MASK_WINDOW] = np.array(found.mask_window, np.int32)
    return arrays
