"""A TensorRT engine on the GPU that it was loaded on, whichever thread calls it."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from functools import cached_property
from typing import Any

import numpy as np

from trtsurgeon.pipeline import Detections, FramePipeline
from trtsurgeon.runtime import cuda
from trtsurgeon.runtime.detection import Detector
from trtsurgeon.runtime.execution import Execution
from trtsurgeon.runtime.frames import Order
from trtsurgeon.runtime.loading import EngineFile, require_fit_gpu
from trtsurgeon.runtime.machine import find_gpu
from trtsurgeon.runtime.session import Session


class GpuRunner:
    def __init__(
        self, session: Session, file: EngineFile, device: int | None = None, stream: Any = None
    ) -> None:
        if find_gpu() is None:  # there is no context to load it in
            require_fit_gpu(session, file)
        self._context = cuda.Context.current() if device is None else cuda.Context.of_device(device)
        self._session = session.for_one_engine()
        with self._context, self._session:
            self._execution = Execution(self._session, file, stream)
            self._execution.read_layouts()
            self.device = cuda.current_device()
        self.info = self._execution.info
        self._detector: Detector | None = None
        self._lent = cuda.HostArrays()  # making a large array would take longer than the run

    @cached_property
    def pipeline(self) -> FramePipeline | None:
        return FramePipeline.read(self.info.metadata)

    @property
    def replays_graph(self) -> bool:
        return self._execution.replays_graph

    def __call__(self, inputs: Mapping[str, Any], borrowed: str | None = None) -> dict[str, Any]:
        """The output `borrowed` is a view of page-locked memory that the next call overwrites."""
        with self._context, self._session:
            self._execution.bind(inputs)
            self._execution.launch()
            outputs = self._execution.outputs()
            if any(hasattr(tensor, "__cuda_array_interface__") for tensor in inputs.values()):
                return outputs
            return {
                name: tensor.copy_to(
                    (self._lent.take if name == borrowed else np.empty)(tensor.shape, tensor.dtype)
                )
                for name, tensor in outputs.items()
            }

    def detect(self, frames: Any, order: Order | None = None) -> list[Detections]:
        with self._context, self._session:
            self._detector = self._detector or Detector(self._execution)
            return self._detector.detect(frames, order)

    @contextmanager
    def executing(self) -> Iterator[Execution]:
        """For launches without copies, as in timing."""
        with self._context, self._session:
            yield self._execution

    def close(self) -> None:
        with self._context, self._session:
            self._detector, self._lent = None, cuda.HostArrays()
            self._execution.close()
