"""`export triton` and `export deepstream`: an engine, with what a server needs to run it."""

from __future__ import annotations

import re
import shlex
import shutil
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path

from typing_extensions import Unpack

from trtsurgeon.accuracy.detectors import onnx_detector
from trtsurgeon.errors import BadInput
from trtsurgeon.files import PathLike
from trtsurgeon.graph.storage import read_proto, save_proto
from trtsurgeon.heads.choices import Choices, PixelOptions
from trtsurgeon.ops.cpu import Run
from trtsurgeon.pipeline import FramePipeline, Pipeline
from trtsurgeon.progress import log
from trtsurgeon.runners.child import describe_engine, output_shapes, run_engine
from trtsurgeon.runners.process import TensorRtProcess
from trtsurgeon.runtime.engine import Engine
from trtsurgeon.runtime.engine_files import find_engine, model_of
from trtsurgeon.runtime.loading import EngineFile, EngineInfo, is_engine
from trtsurgeon.runtime.machine import how_to_install, library_path
from trtsurgeon.runtime.note import EngineNote
from trtsurgeon.runtime.tensors import EngineTensor, Profile
from trtsurgeon.serving import deepstream
from trtsurgeon.serving.batch_mixing import why_not_apart
from trtsurgeon.serving.folders import check_folder, copy_engine, new_folder
from trtsurgeon.serving.triton import Batching, check_instances, find_batching, model_config
from trtsurgeon.serving.triton_python import MODEL_PY, PythonModel

_UNFIT_FOR_A_NAME = re.compile(r"[^A-Za-z0-9_.-]|^\.")  # it is a folder, and part of a URL
# Triton splits its list of plugins at ";". A Python model's path goes through a shell unquoted, and
# is then read as ASCII.
_UNFIT_FOR_A_PATH = {"tensorrt": re.compile(";"), "python": re.compile(r"(?a)[^\w@%+=:,./-]")}
_TURNED_OFF = "It was turned off with --no-batching."


@dataclass(frozen=True)
class ExportResult:
    engine: Path
    model: Path  # its folder in the repository
    max_batch_size: int
    not_batched: str | None  # why Triton will not join requests
    tensorrt: str | None  # the version that must run it, if the engine says
    command: str  # starts the server
    backend: str = "tensorrt"


@dataclass(frozen=True)
class DeepStreamResult:
    engine: Path
    config: Path  # for nvinfer's config-file-path
    preparation: str
    batch_size: int
    parser: str
    tensorrt: str  # the version that DeepStream must have


def export_triton(
    folder: PathLike,
    engine: PathLike | None = None,
    *,
    backend: str = "tensorrt",
    name: str | None = None,
    instances: int = 1,
    batching: bool = True,
    trust_engine: bool = False,
) -> ExportResult:
    """Add an engine to the Triton model repository `folder`; by default the one last built here.

    The `backend` "tensorrt" serves its tensors as they are. "python" takes encoded images and
    gives detections, with an end-to-end engine or ONNX model. `instances` copies run on each GPU.
    With `batching`, Triton joins requests if their images are shown to stay apart.
    """
    if backend not in _UNFIT_FOR_A_PATH:
        raise BadInput(f"--backend is one of {', '.join(_UNFIT_FOR_A_PATH)}.")
    if unfit := _UNFIT_FOR_A_PATH[backend].search(place := str(Path(folder).absolute())):
        raise BadInput(f"Triton cannot take the {unfit[0]!r} in {place}. Choose another folder.")
    if instances < 1:
        raise BadInput("--instances must be 1 or more.")
    if name is not None and (not name or _UNFIT_FOR_A_NAME.search(name)):
        raise BadInput(
            f"--name cannot take {name!r}. Use letters, digits, _, - and dots, with no dot first."
        )
    path = None if engine is None else Path(engine)
    if path and path.is_file() and _is_onnx(path):
        if backend != "python":
            raise BadInput(
                f"{path} is an ONNX model. Add --backend python to serve it on the CPU, or make an "
                "engine of it with `trtsurgeon build`."
            )
        target = _place_in(folder, name or path.stem.removesuffix(".surgeon"))
        return _model_for_python(target, path, instances, batching)
    file, runtime = find_engine(path, None, trust_engine)
    export = _engine_for_python if backend == "python" else _engine_for_tensorrt
    return export(_place_in(folder, name or file.path.stem), file, runtime, instances, batching)


def export_deepstream(
    folder: PathLike,
    engine: PathLike | None = None,
    *,
    deepstream_version: int | None = None,
    box_units: str | None = None,
    **options: Unpack[PixelOptions],
) -> DeepStreamResult:
    """Write `folder` for nvinfer, from an engine of `add_nms`; by default the one last built here.

    Its model must be at hand, and shows how images are prepared unless the `options` say so.
    """
    choices = Choices.of(options, PixelOptions, box_units=box_units)
    target = Path(folder)
    path = find_engine(None if engine is None else Path(engine), None, False)[0].path
    check_folder(target, "folder")
    note = None if _is_onnx(path) else EngineNote.from_file(path)
    added = Pipeline.read(note.metadata) if note else None
    if note is None or added is None or isinstance(added, FramePipeline):
        raise BadInput(
            f"{path} is no engine of --add-nms, which nvinfer needs. Run `trtsurgeon replace "
            "--add-nms` on the original model, and then `trtsurgeon build`."
        )
    _refuse_rtx(path, note, "DeepStream")
    if note.embedded:
        raise BadInput(
            f"{path} has the plugin library inside, and nvinfer allows no host code in an engine. "
            "Build without --embed-plugins."
        )
    model = model_of(path, note)
    if model is None:
        raise BadInput(
            f"{Path(note.model).name} shows how images are prepared, and is missing or has "
            f"changed. Put it beside {path}, as it was built."
        )
    profile = next(iter(note.build_settings().profiles.values()), None)
    if profile and len(usual := profile.opt) == 4:
        choices = replace(choices, input_size=usual[2:] if usual[1] in (1, 3) else usual[1:3])
    detector, library = onnx_detector(model, choices), library_path()
    pipeline, batch = detector.pipeline, profile.max[0] if profile else detector.batch
    if not detector.classes:
        raise BadInput(f"{model} does not show its classes. Export it with a score for each.")
    classes = max(detector.classes) + 1
    parser = deepstream.parser_name(pipeline.in_shares, note.tensorrt, deepstream_version)
    config = deepstream.nvinfer_config(
        replace(pipeline, selection=added.selection), classes, batch, library.name, parser
    )
    with new_folder(target) as draft:
        (draft / deepstream.CONFIG).write_text(config)
        labels = deepstream.labels(pipeline.head.class_names, classes)
        (draft / deepstream.LABELS).write_text(labels, "utf-8", "replace")
        shutil.copyfile(path, draft / deepstream.ENGINE)
        shutil.copyfile(library, draft / library.name)
    preparation = pipeline.preparation.describe()
    return DeepStreamResult(
        path, target / deepstream.CONFIG, preparation, batch, parser, note.tensorrt
    )


def _is_onnx(path: Path) -> bool:
    return path.suffix.lower() == ".onnx" and not is_engine(path)


def _place_in(repository: PathLike, name: str) -> Path:
    target = Path(repository, _UNFIT_FOR_A_NAME.sub("_", name))
    check_folder(target, "--name")
    return target


def _refuse_rtx(engine: Path, note: EngineNote, server: str) -> None:
    if note.runtime != "rtx":
        return
    model = (model_of(engine, note) or Path(note.model)).absolute()
    flags = [*note.build_settings().flags(), "--runtime", "tensorrt"]
    command = shlex.join(["trtsurgeon", "build", str(model), "-o", str(engine.absolute()), *flags])
    raise BadInput(
        f"{engine} was built by TensorRT-RTX, and {server} runs TensorRT. "
        f"{how_to_install('tensorrt')} Then run `{command}`."
    )


def _engine_for_tensorrt(
    target: Path, file: EngineFile, runtime: str, instances: int, batching: bool
) -> ExportResult:
    if note := EngineNote.from_file(file.path):
        _refuse_rtx(file.path, note, "Triton's TensorRT backend")
    log.info("Loading %s", file.path)
    with TensorRtProcess(runtime) as process:
        info = process.call(describe_engine, file)
        check_instances(info, instances)
        joined = Batching(obstacle=_TURNED_OFF)
        if batching:
            joined = find_batching(info, lambda shapes: process.call(output_shapes, file, shapes))
        if joined.largest and (obstacle := _engine_mixes(process, file, info, joined.largest)):
            joined = Batching(obstacle=obstacle)
    note, flags = info.note, []
    config = model_config(target.name, info, joined, instances)
    with _new_model(target, config) as version:
        copy_engine(file.path, version / "model.plan")
        if note is None or note.needs_library:
            library = library_path()
            shutil.copyfile(library, version.parent / library.name)
            flags.append(f"--backend-config=tensorrt,plugins={target.absolute() / library.name}")
        elif note.embedded:  # this is how Triton allows host code
            flags.append("--backend-config=tensorrt,version-compatible=true")
    tensorrt, command = note.tensorrt if note else None, _command(target, *flags)
    return ExportResult(file.path, target, joined.largest, joined.obstacle, tensorrt, command)


def _engine_for_python(
    target: Path, file: EngineFile, runtime: str, instances: int, batching: bool
) -> ExportResult:
    note = EngineNote.from_file(file.path)
    pipeline = _end_to_end(file.path, note.metadata if note else {})
    log.info("Loading %s", file.path)
    with TensorRtProcess(runtime) as process:
        info, obstacle = process.call(describe_engine, file), None if batching else _TURNED_OFF
        profile = info.inputs[0].profile
        if batching and profile and profile.max[0] > 1:
            obstacle = _engine_mixes(process, file, info, profile.max[0])
    assert note is not None
    served = PythonModel(pipeline, "model.engine", instances, not obstacle, note.embedded)
    with _new_model(target, served.config(target.name)) as version:
        (version / "model.py").write_text(MODEL_PY)
        copy_engine(file.path, version / served.file)
    return ExportResult(
        file.path, target, served.largest_batch, obstacle, note.tensorrt, _command(target), "python"
    )


def _model_for_python(target: Path, path: Path, instances: int, batching: bool) -> ExportResult:
    log.info("Loading %s", path)
    proto = read_proto(path)
    pipeline = _end_to_end(path, {entry.key: entry.value for entry in proto.metadata_props})
    with Engine(path) as engine:
        frames, obstacle = engine.inputs[0], None if batching else _TURNED_OFF
        if batching and (size := frames.shape[0]) > 1:  # an open batch runs one frame at a time
            shape = size, pipeline.preparation.height, pipeline.preparation.width, 3
            obstacle = _mixes([replace(frames, profile=Profile(*[shape] * 3))], size, engine, path)
    served = PythonModel(pipeline, "model.onnx", instances, not obstacle)
    with _new_model(target, served.config(target.name)) as version:
        (version / "model.py").write_text(MODEL_PY)
        save_proto(proto, path.parent, version / served.file)
    return ExportResult(
        path, target, served.largest_batch, obstacle, None, _command(target), "python"
    )


def _end_to_end(path: Path, metadata: Mapping[str, str]) -> FramePipeline:
    if pipeline := FramePipeline.read(metadata):
        return pipeline
    raise BadInput(
        f"{path} does not take frames, so it cannot serve encoded images. Start from a model that "
        "`trtsurgeon replace --end-to-end` wrote."
    )


def _engine_mixes(
    process: TensorRtProcess, file: EngineFile, info: EngineInfo, largest: int
) -> str | None:
    model = model_of(file.path, info.note) if info.note else None
    return _mixes(
        info.inputs, largest, lambda feed: process.call(run_engine, file, {**feed}), model
    )


def _mixes(
    inputs: Sequence[EngineTensor], largest: int, run: Run, model: Path | None
) -> str | None:
    log.info("Checking that the images of a batch stay apart")
    try:
        return why_not_apart(inputs, largest, run, model)
    except BadInput as error:
        return f"It could not be shown to keep the images of a batch apart. {error}"


@contextmanager
def _new_model(target: Path, config: str) -> Iterator[Path]:
    """Yield the folder of its first version."""
    with new_folder(target) as draft:
        (draft / "config.pbtxt").write_text(config)
        (draft / "1").mkdir()
        yield draft / "1"


def _command(target: Path, *flags: str) -> str:
    return shlex.join(["tritonserver", f"--model-repository={target.parent.absolute()}", *flags])
