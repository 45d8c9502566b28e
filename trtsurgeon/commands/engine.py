"""Running engines in the caller's own process."""

from __future__ import annotations

from collections.abc import Mapping
from functools import cached_property
from pathlib import Path
from typing import Any

from trtsurgeon.engine.detection import Detector
from trtsurgeon.engine.engine_files import find_engine
from trtsurgeon.engine.execution import Execution
from trtsurgeon.engine.machine import library_path, pick_runtime
from trtsurgeon.engine.note import EngineNote
from trtsurgeon.engine.running import EngineTensor
from trtsurgeon.engine.session import session_of
from trtsurgeon.files import PathLike
from trtsurgeon.pipeline import Detections

__all__ = ["Detections", "Engine", "load_plugins"]


def load_plugins(runtime: str | None = None) -> Path:
    """Register the plugins with TensorRT, for code that parses or deserializes by itself.

    Returns the library's path.
    """
    session_of(pick_runtime(runtime)).load_plugins()
    return library_path()


class Engine:
    """An engine that is called with a mapping of inputs. Use one per thread.

    With numpy arrays it returns numpy arrays. Device tensors (anything with
    `__cuda_array_interface__`) are read in place, and it then returns device tensors, which the
    next call overwrites. From the second call with the same shapes and addresses on, it replays a
    CUDA graph unless the engine has data-dependent shapes. A call waits for the default stream and
    for any that a tensor names, and returns when the outputs are ready.
    """

    def __init__(
        self, path: PathLike, *, runtime: str | None = None, trust_engine: bool = False
    ) -> None:
        file, chosen = find_engine(Path(path), runtime, trust_engine)
        self._execution = Execution(session_of(chosen), file)
        self._execution.require_plain_tensors()

    @property
    def inputs(self) -> tuple[EngineTensor, ...]:
        return self._execution.info.inputs

    @property
    def outputs(self) -> tuple[EngineTensor, ...]:
        return self._execution.info.outputs

    @property
    def note(self) -> EngineNote | None:
        """How `build` made it."""
        return self._execution.info.note

    @property
    def replays_graph(self) -> bool:
        return self._execution.replays_graph

    def detect(self, frames: Any) -> list[Detections]:
        """The results of each frame, from an engine of a model that `end_to_end` made.

        `frames` is uint8 [H, W, 3] or [B, H, W, 3], in numpy or on the GPU, or a list of those,
        which may differ in size. The results are numpy arrays of their own.
        """
        return self._detector.detect(frames)

    @cached_property
    def _detector(self) -> Detector:
        return Detector(self._execution)

    def __call__(self, inputs: Mapping[str, Any]) -> dict[str, Any]:
        self._execution.bind(inputs)
        self._execution.launch()
        outputs = self._execution.outputs()
        if any(hasattr(tensor, "__cuda_array_interface__") for tensor in inputs.values()):
            return outputs
        return {name: tensor.numpy() for name, tensor in outputs.items()}
