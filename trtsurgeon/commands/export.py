"""`export triton`: adding an engine to a Triton model repository."""

from __future__ import annotations

import re
import shlex
import shutil
import tempfile
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from trtsurgeon.errors import BadInput
from trtsurgeon.files import PathLike, write_failure
from trtsurgeon.progress import log
from trtsurgeon.runners.child import describe_engine, output_shapes, run_engine
from trtsurgeon.runners.process import TensorRtProcess
from trtsurgeon.runtime.class_names import save_names
from trtsurgeon.runtime.engine_files import find_engine, model_of
from trtsurgeon.runtime.loading import EngineFile, EngineInfo
from trtsurgeon.runtime.machine import how_to_install, library_path
from trtsurgeon.runtime.note import EngineNote
from trtsurgeon.serving.batch_mixing import why_not_apart
from trtsurgeon.serving.triton import Batching, find_batching, model_config

_UNFIT_FOR_A_NAME = re.compile(r"[^A-Za-z0-9_.-]|^\.")  # it is a folder, and part of a URL


@dataclass(frozen=True)
class ExportResult:
    engine: Path
    model: Path  # its folder in the repository
    max_batch_size: int
    not_batched: str | None  # why Triton will not join requests
    tensorrt: str | None  # the version that the server must have, if the engine says
    command: str  # starts the server


def export_triton(
    folder: PathLike,
    engine: PathLike | None = None,
    *,
    name: str | None = None,
    instances: int = 1,
    batching: bool = True,
    trust_engine: bool = False,
) -> ExportResult:
    """Add an engine to the Triton model repository `folder`; by default the one last built here.

    `instances` copies of it run on each GPU. With `batching`, Triton joins requests if the engine
    can take that, and is shown to keep their images apart.
    """
    if instances < 1:
        raise BadInput("--instances must be 1 or more.")
    if name is not None and (not name or _UNFIT_FOR_A_NAME.search(name)):
        raise BadInput(
            f"--name cannot take {name!r}. Use letters, digits, _, - and dots, with no dot first."
        )
    file, runtime = find_engine(None if engine is None else Path(engine), None, trust_engine)
    note = EngineNote.from_file(file.path)
    if runtime == "rtx" and note is not None:
        raise BadInput(
            f"{file.path} was built by TensorRT-RTX, and Triton's TensorRT backend runs TensorRT. "
            f"{how_to_install('tensorrt')} Then run `{_build_command(file.path, note)}`."
        )
    if instances > 1 and note is not None and note.embedded and note.plugins:
        raise BadInput(
            f"{file.path} has the plugin library inside, which Triton's one runtime for all "
            "instances takes only once. Build without --embed-plugins, or leave out --instances."
        )
    target = Path(folder, name or _UNFIT_FOR_A_NAME.sub("_", file.path.stem))
    _check_target(target)

    log.info("Loading %s", file.path)
    with TensorRtProcess(runtime) as process:
        info = process.call(describe_engine, file)
        joined = Batching(obstacle="It was turned off with --no-batching.")
        if batching:
            joined = _safe_batching(process, file, info)
    note = info.note
    library = library_path() if note is None or note.needs_library else None
    _write(target, model_config(target.name, info, joined, instances), file.path, library)

    command = ["tritonserver", f"--model-repository={target.parent.absolute()}"]
    if library is not None:
        command.append(f"--backend-config=tensorrt,plugins={target.absolute() / library.name}")
    elif note is not None and note.embedded:  # this is how Triton allows host code
        command.append("--backend-config=tensorrt,version-compatible=true")
    version = note.tensorrt if note else None
    return ExportResult(
        file.path, target, joined.largest, joined.obstacle, version, shlex.join(command)
    )


def _build_command(engine: Path, note: EngineNote) -> str:
    model = (model_of(engine, note) or Path(note.model)).absolute()
    flags = [*note.build_settings().flags(), "--runtime", "tensorrt"]
    return shlex.join(["trtsurgeon", "build", str(model), "-o", str(engine.absolute()), *flags])


def _safe_batching(process: TensorRtProcess, file: EngineFile, info: EngineInfo) -> Batching:
    fitting = find_batching(info, lambda shapes: process.call(output_shapes, file, shapes))
    if not fitting.largest:
        return fitting
    log.info("Checking that %s keeps the images of a batch apart", file.path)
    model = model_of(file.path, info.note) if info.note else None
    try:
        obstacle = why_not_apart(
            info.inputs,
            fitting.largest,
            lambda feed: process.call(run_engine, file, {**feed}),
            model,
        )
    except BadInput as error:
        obstacle = f"It could not be shown to keep the images of a batch apart. {error}"
    return Batching(obstacle=obstacle) if obstacle else fitting


def _check_target(target: Path) -> None:
    if target.exists() or target.is_symlink():
        raise BadInput(f"{target} exists already. Remove it, or choose another --name.")
    if target.parent.exists() and not target.parent.is_dir():
        raise BadInput(f"{target.parent} is a file. Name a folder.")
    if not target.parent.parent.is_dir():
        raise BadInput(f"The folder {target.parent.parent} does not exist. Create it.")
    if ";" in str(target.absolute()):
        raise BadInput(f"Triton would split {target.absolute()} at the ';'. Choose another folder.")


def _write(target: Path, config: str, engine: Path, library: Path | None) -> None:
    """A running server may be watching the repository, so the model appears all at once."""
    is_new = not target.parent.exists()
    try:
        target.parent.mkdir(exist_ok=True)
        with tempfile.TemporaryDirectory(prefix=".trtsurgeon-", dir=target.parent) as scratch:
            draft = Path(scratch, target.name)
            (draft / "1").mkdir(parents=True)
            (draft / "config.pbtxt").write_text(config)
            shutil.copyfile(engine, draft / "1" / "model.plan")
            if note := EngineNote.from_file(engine):
                save_names(note.metadata, draft / "1" / "model.plan")
            if library is not None:
                shutil.copyfile(library, draft / library.name)
            draft.rename(target)
    except OSError as error:
        raise write_failure(target, error) from error
    finally:
        if is_new and not target.exists():
            with suppress(OSError):
                target.parent.rmdir()
