"""`Engine`, which runs a model in the caller's own process."""

from __future__ import annotations

import threading
import weakref
from collections.abc import Mapping
from numbers import Integral
from pathlib import Path
from typing import TYPE_CHECKING, Any

from trtsurgeon.errors import BadInput, MachineLacks
from trtsurgeon.files import PathLike, require_file
from trtsurgeon.pipeline import Detections, FramePipeline
from trtsurgeon.runtime.engine_files import find_engine
from trtsurgeon.runtime.frames import Order
from trtsurgeon.runtime.gpu_runner import GpuRunner
from trtsurgeon.runtime.loading import is_engine
from trtsurgeon.runtime.machine import library_path, pick_runtime
from trtsurgeon.runtime.note import EngineNote
from trtsurgeon.runtime.runner import Runner
from trtsurgeon.runtime.session import session_of
from trtsurgeon.runtime.tensors import EngineTensor

if TYPE_CHECKING:
    from trtsurgeon.runners.cpu_runner import CpuRunner

_ON_THE_CPU = "To run on the CPU, name the ONNX model that the engine was built from."


def load_plugins(runtime: str | None = None) -> Path:
    """Register the plugins with TensorRT, for code that parses or deserializes by itself.

    Returns the library's path.
    """
    session_of(pick_runtime(runtime)).load_plugins()
    return library_path()


class Engine:
    """A TensorRT engine, or an ONNX model on the CPU, that is called with a mapping of inputs.

    With numpy arrays it returns numpy arrays. Device tensors (anything with
    `__cuda_array_interface__`) are read in place, and it then returns device tensors, which the
    next call overwrites. From the second call with the same shapes and addresses on, it replays a
    CUDA graph unless the engine has data-dependent shapes. A call waits for the default stream and
    for any that a tensor names, and returns when the outputs are ready.

    `device` is a GPU's number; by default it is the calling thread's current GPU. With `stream`,
    it runs there, behind the caller's own work. Any thread may call it, and calls take turns.
    """

    def __init__(
        self,
        path: PathLike,
        *,
        device: int | None = None,
        stream: Any = None,
        runtime: str | None = None,
        trust_engine: bool = False,
    ) -> None:
        self._path, self._lock = Path(path), threading.Lock()
        self._runner = _open(self._path, device, stream, runtime, trust_engine)
        self._closer = weakref.finalize(self, self._runner.close)
        self._closer.atexit = False  # CUDA may have gone by then
        self._is_open = True

    def __enter__(self) -> Engine:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def close(self) -> None:
        """Frees its memory, once a call that is running has ended. Its outputs stay valid."""
        with self._lock:
            self._is_open = False
            self._closer()

    @property
    def inputs(self) -> tuple[EngineTensor, ...]:
        return self._runner.info.inputs

    @property
    def outputs(self) -> tuple[EngineTensor, ...]:
        return self._runner.info.outputs

    @property
    def note(self) -> EngineNote | None:
        """The engine's metadata, which says how `build` made it."""
        return self._runner.info.note

    @property
    def pipeline(self) -> FramePipeline | None:
        """The steps around the network, with its class names. None unless it takes frames."""
        return self._runner.pipeline

    @property
    def device(self) -> int | None:
        """The number of its GPU. None for a model on the CPU."""
        return self._runner.device

    @property
    def replays_graph(self) -> bool:
        return self._runner.replays_graph

    def detect(self, frames: Any, order: Order | None = None) -> list[Detections]:
        """The results of each frame, for a model that `end_to_end` made.

        `frames` is uint8 [H, W, 3] or [B, H, W, 3], in numpy or on the GPU, or a list of those,
        which may differ in size. `order` is that of their channels, if it is not the one that the
        model was made for. The results are numpy arrays of their own.
        """
        with self._lock:
            return self._opened().detect(frames, order)

    def __call__(self, inputs: Mapping[str, Any]) -> dict[str, Any]:
        with self._lock:
            return self._opened()(inputs)

    def _opened(self) -> Runner:
        if not self._is_open:
            raise BadInput(f"The Engine of {self._path} has been closed. Make a new one.")
        return self._runner


def _open(
    path: Path, device: int | None, stream: Any, runtime: str | None, trusted: bool
) -> GpuRunner | CpuRunner:
    require_file(path, "a TensorRT engine or an ONNX model")
    if path.suffix.lower() != ".onnx" or is_engine(path):
        if device is not None and not isinstance(device, Integral):
            raise BadInput(f"`device` is a GPU's number, such as 0. This is {device!r}.")
        try:
            file, chosen = find_engine(path, runtime, trusted)
            number = None if device is None else int(device)
            return GpuRunner(session_of(chosen), file, number, stream)
        except MachineLacks as error:
            raise MachineLacks(f"{error}\n{_ON_THE_CPU}") from error
    for name, given in (("device", device), ("stream", stream), ("runtime", runtime)):
        if given is not None:
            raise BadInput(
                f"{path} is an ONNX model, which runs on the CPU. Leave out `{name}`, or make an "
                "engine of it with `trtsurgeon build`."
            )
    # Only here does the runtime reach for the rest of the package, and with it for ONNX.
    from trtsurgeon.runners.cpu_runner import CpuRunner

    return CpuRunner.of_file(path)
