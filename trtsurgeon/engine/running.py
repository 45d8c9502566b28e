"""Loading an engine and running it through Polygraphy. This runs where TensorRT is loaded."""

from __future__ import annotations

import atexit
from contextlib import nullcontext
from dataclasses import dataclass, replace
from functools import cache
from pathlib import Path
from typing import TYPE_CHECKING, Any

from trtsurgeon.engine.host_code import holds_host_library
from trtsurgeon.engine.machine import why_it_cannot_run
from trtsurgeon.engine.note import EngineNote
from trtsurgeon.engine.session import Session
from trtsurgeon.errors import BadInput, MachineLacks
from trtsurgeon.lowering.profiles import Lengths, Profile
from trtsurgeon.lowering.settings import BuildSettings

if TYPE_CHECKING:  # the process that builds an engine starts faster without ONNX and numpy
    from trtsurgeon.graph import Array, Model


@dataclass(frozen=True)
class EngineFile:
    path: Path
    trusted: bool = False  # it may hold host code, which runs as it is loaded


@dataclass(frozen=True)
class EngineTensor:
    name: str
    dtype: str
    shape: Lengths  # -1 where it varies
    profile: Profile | None = None
    declared: str | None = None  # the type that TensorRT takes its bytes for, if that is another


@dataclass(frozen=True)
class EngineInfo:
    inputs: tuple[EngineTensor, ...]
    outputs: tuple[EngineTensor, ...]
    note: EngineNote | None
    has_int64: bool  # TensorRT 8 narrows it to int32

    def with_names(self, engine: Path) -> EngineInfo:
        return replace(self, note=self.note and self.note.with_names(engine))

    def build_settings(self, model: Model) -> BuildSettings:
        """Those that give this model the engine's shapes, also where the note has none."""
        dynamic = {value.name for value in model.graph.fed_inputs if value.static_shape is None}
        profiles = {t.name: t.profile for t in self.inputs if t.profile and t.name in dynamic}
        noted = self.note.build_settings() if self.note else BuildSettings()
        return replace(noted, profiles={**noted.profiles, **profiles})


def has_engine_header(path: Path) -> bool:
    with path.open("rb") as file:
        return file.read(4) in (b"ptrt", b"ftrt", b"vtrt")


def is_engine(path: Path) -> bool:
    return has_engine_header(path) or path.suffix.lower() in (".engine", ".plan", ".trt")


def check_installation(session: Session, to_run: bool) -> tuple[str, str | None]:
    """TensorRT's version once our library has loaded, and what running engines still lacks."""
    try:
        session.load_plugins()
    except OSError as error:
        raise MachineLacks(
            f"The plugin library does not load: {error}. "
            "In trtsurgeon's sources, run `pip install .` on this machine."
        ) from error
    try:
        if to_run:
            from polygraphy import cuda

            cuda.wrapper()
    except OSError:
        cure = "Run `pip install nvidia-cuda-runtime-cu12`."
        return session.version, f"Polygraphy finds no CUDA runtime. {cure}"
    return session.version, None


def load_engine(session: Session, file: EngineFile) -> Any:
    content = file.path.read_bytes()
    untrusted = BadInput(
        f"{file.path} holds code that would run on loading. If you trust it, add --trust-engine."
    )
    if not file.trusted and holds_host_library(content):
        raise untrusted
    if reason := why_it_cannot_run(session.runtime):
        raise MachineLacks(f"{file.path} cannot run here. {reason}")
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


_kept_engine = cache(load_engine)  # for the child process, which serves one command


def describe_engine(session: Session, file: EngineFile) -> EngineInfo:
    return engine_info(session, _kept_engine(session, file)).with_names(file.path)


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


def output_shapes(
    session: Session, file: EngineFile, inputs: dict[str, Lengths]
) -> dict[str, Lengths] | None:
    """None if the engine does not take these shapes together."""
    context = create_context(session, _kept_engine(session, file))
    for name, shape in inputs.items():
        context.set_input_shape(name, shape)
    shapes = current_shapes(session, context, describe_engine(session, file))
    return None if isinstance(shapes, str) else shapes


def _numpy_type(dtype: Any) -> str:
    return str({"FLOAT": "float32", "HALF": "float16"}.get(dtype.name, dtype.name.lower()))


def check_shape(tensor: EngineTensor, shape: Lengths) -> None:
    assert tensor.profile is not None
    least, most = tensor.profile.min, tensor.profile.max
    if len(shape) != len(least) or not all(
        a <= b <= c for a, b, c in zip(least, shape, most, strict=True)
    ):
        raise BadInput(
            f"The input '{tensor.name}' is {shape}, and the engine takes {least} to {most}. "
            "Use other inputs, or build with wider --min-shapes and --max-shapes."
        )


def engine_input(tensor: EngineTensor, array: Array) -> Array:
    """The array in the engine's type."""
    import numpy as np

    check_shape(tensor, array.shape)
    converted = np.asarray(array, tensor.dtype, order="C")
    both_floats = array.dtype.kind == converted.dtype.kind == "f"
    if not both_floats and (converted.dtype.kind == "f" or not np.array_equal(converted, array)):
        raise BadInput(
            f"The input '{tensor.name}' is {array.dtype}, "
            f"which does not fit the engine's {tensor.dtype}. Convert it to {tensor.dtype}."
        )
    return converted


def run_engine(
    session: Session, file: EngineFile, feed: dict[str, Array], padded: str | None = None
) -> dict[str, Array]:
    """The output `padded` is large, and comes without its last rows of zeros."""
    import numpy as np
    from polygraphy.backend.trt import TrtRunner
    from polygraphy.exception import PolygraphyException

    inputs = describe_engine(session, file).inputs
    if missing := [tensor.name for tensor in inputs if tensor.name not in feed]:
        raise BadInput(
            f"The engine needs the input '{missing[0]}', which the reference lacks. "
            "Name the model that it was built from."
        )
    arrays = {t.name: engine_input(t, feed[t.name]).view(t.declared or t.dtype) for t in inputs}
    try:
        engine = _kept_engine(session, file)
        with nullcontext(_kept_runner(session, file)) if padded else TrtRunner(engine) as runner:
            outputs = {
                name: np.array(without_zero_rows(array) if name == padded else array)
                for name, array in runner.infer(arrays, check_inputs=False).items()
            }
    except PolygraphyException as error:
        raise run_failure(f"{error}\n{session.take_errors()}") from error
    # TensorRT 8 logs a plugin's failure and carries on.
    if said := session.take_errors():
        raise run_failure(said)
    return outputs


@cache
def _kept_runner(session: Session, file: EngineFile) -> Any:
    """Making large buffers for each run would take longer than the run."""
    from polygraphy.backend.trt import TrtRunner

    runner = TrtRunner(_kept_engine(session, file))
    runner.activate()
    atexit.register(runner.deactivate)
    return runner


def without_zero_rows(array: Array) -> Array:
    """Of [images, rows, ...], up to the last row in which any image has a bit set."""
    is_used = array.reshape(*array.shape[:2], -1).view("u1").max((0, 2), initial=0) > 0
    return array[:, : is_used.nonzero()[0].max(initial=-1) + 1]


def run_failure(said: str) -> BadInput:
    return BadInput(
        "The engine failed to run. Check that the model takes these inputs in onnxruntime, and "
        f"that the GPU has memory free. TensorRT said:\n{said}"
    )
