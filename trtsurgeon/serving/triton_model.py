"""What runs in Triton's Python backend: encoded images in, detections out.

Each exported model.py imports `TritonPythonModel` from here, so that name is a stored format.
"""

from __future__ import annotations

import json
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import numpy as np
import triton_python_backend_utils as triton

from trtsurgeon.errors import BadInput, MachineLacks
from trtsurgeon.pipeline import Detections
from trtsurgeon.pipeline.arrays import Array
from trtsurgeon.runtime.engine import Engine
from trtsurgeon.serving.triton_python import IMAGE, output_arrays
from trtsurgeon.sources.photos import decode_image


class TritonPythonModel:
    def initialize(self, args: dict[str, str]) -> None:
        _check_numpy()
        entries = json.loads(args["model_config"])["parameters"]
        parameters = {key: entry["string_value"] for key, entry in entries.items()}
        on_gpu = args["model_instance_kind"] == "GPU"
        self._engine = Engine(
            Path(args["model_repository"], args["model_version"], parameters["model"]),
            device=int(args["model_instance_device_id"]) if on_gpu else None,
            trust_engine=parameters["trust_engine"] == "true",
        )
        self._max_pixels = int(parameters["max_pixels"])
        self._decoders = ThreadPoolExecutor()

    def execute(self, requests: list[Any]) -> list[Any]:
        decoded = list(self._decoders.map(self._decode, requests))
        frames = [each for each in decoded if isinstance(each, np.ndarray)]
        found = iter(detect_each(self._engine, frames))
        return [
            _response(request, next(found) if isinstance(each, np.ndarray) else each)
            for request, each in zip(requests, decoded, strict=True)
        ]

    def finalize(self) -> None:
        self._decoders.shutdown()
        self._engine.close()

    def _decode(self, request: Any) -> Array | BadInput:
        images = triton.get_input_tensor_by_name(request, IMAGE).as_numpy()
        if images.size != 1:
            return BadInput(f"The request has {images.size} images. Send each in its own request.")
        try:
            return decode_image(images.item(), "The image", max_pixels=self._max_pixels)
        except BadInput as error:
            return error


def detect_each(engine: Engine, frames: list[Array]) -> list[Detections | BadInput]:
    """A frame that the engine refuses spoils no other."""
    try:
        return [*engine.detect(frames, order="rgb")]
    except BadInput as error:
        if len(frames) < 2:
            return [error]
        return [result for frame in frames for result in detect_each(engine, [frame])]


def _response(request: Any, result: Detections | BadInput) -> Any:
    if isinstance(result, BadInput):
        error = triton.TritonError(str(result), triton.TritonError.INVALID_ARG)
        return triton.InferenceResponse(error=error)
    arrays, wanted = output_arrays(result), request.requested_output_names()
    return triton.InferenceResponse([triton.Tensor(name, arrays[name][None]) for name in wanted])


def _check_numpy() -> None:
    """A backend that was compiled before numpy 2 takes each of its items to have no bytes."""
    sent = triton.Tensor("sent", np.arange(2))
    if triton.Tensor.from_dlpack("received", sent).as_numpy().tolist() != [0, 1]:
        raise MachineLacks(
            f"This Triton corrupts tensors under numpy {np.__version__}. "
            "Run `pip install 'numpy<2' ml-dtypes` in its Python, or use a later Triton."
        )
