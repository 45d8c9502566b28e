"""An ONNX model in onnxruntime, behind the interface of an engine."""

from __future__ import annotations

from collections.abc import Mapping
from itertools import groupby
from pathlib import Path
from typing import Any

import numpy as np

from trtsurgeon.errors import BadInput
from trtsurgeon.graph import Array, Model, Tensors, Value
from trtsurgeon.ops.cpu import on_cpu
from trtsurgeon.pipeline import FRAMES, Detections, FramePipeline
from trtsurgeon.pipeline.preparation import place
from trtsurgeon.pipeline.results import unpack
from trtsurgeon.rules.standard import standard_model
from trtsurgeon.runtime.frames import DeviceFrame, Nv12Frame, Order, needs_reversing, split_frames
from trtsurgeon.runtime.loading import EngineInfo
from trtsurgeon.runtime.tensors import EngineTensor, Profile, check_names, in_type_of


class CpuRunner:
    replays_graph, device = False, None

    def __init__(self, model: Model, title: str, cure: str) -> None:
        """`cure` is for inputs that onnxruntime refuses."""
        inputs, outputs = model.graph.fed_inputs, model.graph.outputs
        self.info = EngineInfo((*map(_tensor, inputs),), (*map(_tensor, outputs),), None, True)
        self._title, self.pipeline = title, FramePipeline.read(model.metadata)
        self._run = on_cpu(model, title, cure=cure)

    @classmethod
    def of_file(cls, path: Path) -> CpuRunner:
        return cls(standard_model(path), str(path), "Check the inputs' shapes")

    def __call__(self, inputs: Mapping[str, Any]) -> Tensors:
        check_names(self.info.inputs, inputs)
        given = ((tensor, self._on_host(inputs[tensor.name])) for tensor in self.info.inputs)
        return self._run({tensor.name: in_type_of(tensor, array) for tensor, array in given})

    def detect(self, frames: Any, order: Order | None = None) -> list[Detections]:
        if self.pipeline is None:
            raise BadInput(
                f"{self._title} does not take frames. Call it with its inputs, or open a model "
                "that `trtsurgeon replace --end-to-end` wrote."
            )
        size = max(self.info.inputs[0].shape[0], 1)  # a CPU gains nothing from an open batch
        step = -1 if needs_reversing(order, self.pipeline.bgr_frames) else 1
        arrays = [self._on_host(frame)[..., ::step] for frame in split_frames(frames)]
        found: list[Detections] = []
        for (height, width, _), run in groupby(arrays, np.shape):
            alike, placement = list(run), place(height, width, self.pipeline.preparation)
            for start in range(0, len(alike), size):
                batch = alike[start : start + size]
                outputs = self._run({FRAMES: np.stack(batch + batch[-1:] * (size - len(batch)))})
                found += unpack(outputs, self.pipeline, placement)[: len(batch)]
        return found

    def close(self) -> None:
        del self._run  # which holds the weights

    def _on_host(self, given: Any) -> Array:
        if isinstance(given, DeviceFrame | Nv12Frame) or hasattr(given, "__cuda_array_interface__"):
            raise BadInput(f"{self._title} runs on the CPU. Pass numpy arrays.")
        return np.asarray(given)


def _tensor(value: Value) -> EngineTensor:
    shape = tuple(length if isinstance(length, int) else -1 for length in value.shape or ())
    profile = None if value.static_shape is None else Profile(shape, shape, shape)
    return EngineTensor(value.name, str(value.dtype), shape, profile)
