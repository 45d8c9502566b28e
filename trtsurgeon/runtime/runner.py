"""The one interface of all that runs a model: TensorRT on a GPU, or onnxruntime on the CPU."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any, Protocol

from trtsurgeon.pipeline import Detections
from trtsurgeon.runtime.frames import Order


class Runner(Protocol):
    """`Engine` is one too, and says what each method does."""

    def __call__(self, inputs: Mapping[str, Any]) -> dict[str, Any]: ...

    def detect(self, frames: Any, order: Order | None = None) -> list[Detections]: ...

    def close(self) -> None: ...
