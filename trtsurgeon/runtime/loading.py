"""Loading an engine's file, and reading its inputs, outputs and metadata."""

from __future__ import annotations

from collections.abc import Container, Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from trtsurgeon.errors import BadInput, MachineLacks
from trtsurgeon.runtime.build_settings import BuildSettings
from trtsurgeon.runtime.host_code import holds_host_library
from trtsurgeon.runtime.machine import why_it_cannot_run
from trtsurgeon.runtime.note import EngineNote
from trtsurgeon.runtime.session import Session
from trtsurgeon.runtime.tensors import EngineTensor, Lengths, Profile


@dataclass(frozen=True)
class EngineFile:
    path: Path
    trusted: bool = False  # it may hold host code, which runs as it is loaded


@dataclass(frozen=True)
class EngineInfo:
    inputs: tuple[EngineTensor, ...]
    outputs: tuple[EngineTensor, ...]
    note: EngineNote | None
    has_int64: bool  # TensorRT 8 narrows it to int32

    @property
    def metadata(self) -> Mapping[str, str]:
        """Its model's entries."""
        return self.note.metadata if self.note else {}

    @property
    def precision(self) -> str | None:
        """Another tool's engine does not say; only half inputs or outputs can show it."""
        has_half = any(tensor.dtype == "float16" for tensor in (*self.inputs, *self.outputs))
        return self.note.precision if self.note else "fp16" if has_half else None

    def with_names(self, engine: Path) -> EngineInfo:
        return replace(self, note=self.note and self.note.with_names(engine))

    def build_settings(self, dynamic: Container[str]) -> BuildSettings:
        """With the engine's shapes for a model's `dynamic` inputs, also where the note has none."""
        profiles = {t.name: t.profile for t in self.inputs if t.profile and t.name in dynamic}
        noted = self.note.build_settings() if self.note else BuildSettings()
        return replace(noted, profiles={**noted.profiles, **profiles})


def has_engine_header(path: Path) -> bool:
    with path.open("rb") as file:
        return file.read(4) in (b"ptrt", b"ftrt", b"vtrt")


def is_engine(path: Path) -> bool:
    return has_engine_header(path) or path.suffix.lower() in (".engine", ".plan", ".trt")


def require_fit_gpu(session: Session, file: EngineFile) -> None:
    if reason := why_it_cannot_run(session.runtime):
        raise MachineLacks(f"{file.path} cannot run here. {reason}")


def load_engine(session: Session, file: EngineFile) -> Any:
    content = file.path.read_bytes()
    untrusted = BadInput(
        f"{file.path} holds code that would run on loading. If you trust it, add --trust-engine."
    )
    if not file.trusted and holds_host_library(content):
        raise untrusted
    require_fit_gpu(session, file)
    session.load_plugins()
    # A runtime takes an embedded library only once. The engine keeps its own alive.
    runtime = session.trt.Runtime(session.logger)
    if hasattr(runtime, "engine_host_code_allowed"):
        runtime.engine_host_code_allowed = file.trusted
    engine = runtime.deserialize_cuda_engine(content)
    if engine is None:
        said = session.take_errors()
        if "host" in said.lower() and "code" in said.lower():
            raise untrusted
        raise BadInput(
            f"{file.path} is damaged, or was built by another TensorRT than {session.version} or "
            f"for another GPU. Build it again here. TensorRT said:\n{said}"
        )
    return engine


def engine_info(session: Session, engine: Any) -> EngineInfo:
    inputs, outputs, note = [], [], EngineNote.from_name(engine.name)
    for name in map(engine.get_tensor_name, range(engine.num_io_tensors)):
        dtype = _numpy_type(engine.get_tensor_dtype(name))
        shape = tuple(engine.get_tensor_shape(name))
        if engine.get_tensor_mode(name) == session.trt.TensorIOMode.INPUT:
            shapes = (
                map(tuple, engine.get_tensor_profile_shape(name, 0)) if -1 in shape else [shape] * 3
            )
            tensor = EngineTensor(name, dtype, shape, Profile(*shapes))
            is_bytes = note is not None and name in note.byte_inputs
            inputs.append(replace(tensor, dtype="uint8", declared=dtype) if is_bytes else tensor)
        else:
            outputs.append(EngineTensor(name, dtype, shape))
    return EngineInfo(tuple(inputs), tuple(outputs), note, not session.is_legacy)


def create_context(session: Session, engine: Any) -> Any:
    context = engine.create_execution_context()
    if context is None:
        raise MachineLacks(
            "The engine cannot start, most likely for lack of GPU memory. Free some. "
            f"TensorRT said:\n{session.take_errors()}"
        )
    return context


def current_shapes(session: Session, context: Any, info: EngineInfo) -> dict[str, Lengths] | str:
    """The outputs' shapes, with -1 where the data decides, or else TensorRT's complaint."""
    dims = {tensor.name: context.get_tensor_shape(tensor.name) for tensor in info.outputs}
    return session.take_errors() or {name: tuple(shape) for name, shape in dims.items()}


def _numpy_type(dtype: Any) -> str:
    return str({"FLOAT": "float32", "HALF": "float16"}.get(dtype.name, dtype.name.lower()))


def run_failure(said: str) -> BadInput:
    return BadInput(
        "The engine failed to run. Check that the model takes these inputs in onnxruntime, and "
        f"that the GPU has memory free. TensorRT said:\n{said}"
    )
