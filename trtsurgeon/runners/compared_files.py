"""Which two files `compare` is given, with the folder's last step for those left out."""

from __future__ import annotations

import shlex
from dataclasses import dataclass
from pathlib import Path

from trtsurgeon.errors import BadInput, MachineLacks
from trtsurgeon.files import PathLike, require_file
from trtsurgeon.graph import Tensors
from trtsurgeon.inputs import polygraphy_files
from trtsurgeon.runtime.machine import installed_runtimes, why_it_cannot_run
from trtsurgeon.runtime.note import EngineNote
from trtsurgeon.runtime.tensors import Lengths
from trtsurgeon.state import last_state


@dataclass(frozen=True)
class ComparedFiles:
    reference: Path
    candidate: Path
    idle_engine: Path | None = None  # of the last build, if the candidate stands in for it
    why_idle: str | None = None


def choose_files(
    reference: PathLike | None, candidate: PathLike | None, runtime: str | None
) -> ComparedFiles:
    if reference is not None and candidate is not None:
        return ComparedFiles(Path(reference), Path(candidate))
    state = last_state()
    if state is None:
        raise BadInput(
            "Nothing has been rewritten or built in this folder. "
            "Name a reference model and a candidate."
        )
    source, model = state.fresh_models()
    if reference is not None and not state.source.is_of(Path(reference)):
        raise BadInput(
            f"The last step in this folder started from {source}. "
            f"Name a candidate after {reference}."
        )
    if candidate is not None:
        return ComparedFiles(source, Path(candidate))
    if state.failed_build is not None:
        cure = "Mend that, and build again."
        if source != model:
            command = shlex.join(["trtsurgeon", "compare", str(source), str(model)])
            cure += f" To check the rewritten model alone, run `{command}`."
        raise BadInput.of(f"The last build in this folder failed. {state.failed_build}", cure)
    if state.engine is None and source == model:
        raise BadInput(f"{model} has not been built yet. Run `trtsurgeon build`.")
    if state.engine is None:
        return ComparedFiles(source, model)
    engine = state.engine.fresh_path("trtsurgeon build")
    needed = runtime or state.runtime or ""
    obstacle = why_it_cannot_run(needed)
    if obstacle is None and needed not in installed_runtimes():
        obstacle = "The TensorRT that built it is not installed."
    if obstacle is None:
        return ComparedFiles(source, engine)
    if source == model:
        raise MachineLacks(f"{engine} cannot run here. {obstacle}")
    return ComparedFiles(source, model, engine, f"{engine} was not run. {obstacle}")


def read_recorded(
    path: Path, runner: str | None, locate: bool, has_inputs: bool
) -> list[Tensors] | None:
    """None if the candidate is something to run."""
    if not path.is_dir() or not polygraphy_files.is_results(path):
        require_file(path, "an engine or an ONNX model")
    if not polygraphy_files.is_results(path):
        if runner is not None:
            raise BadInput("--runner only applies to Polygraphy's saved outputs. Leave it out.")
        return None
    if locate:
        raise BadInput(
            f"--locate has to run the candidate, and {path} is only its outputs. Name the engine "
            "or the model, or leave out --locate."
        )
    if not has_inputs:
        raise BadInput(f"{path} holds only outputs. Give the --inputs that they were made from.")
    return polygraphy_files.read_results(path, runner)


def shapes_of_idle_engine(files: ComparedFiles) -> dict[str, Lengths]:
    note = EngineNote.from_file(files.idle_engine) if files.idle_engine else None
    profiles = note.build_settings().profiles if note else {}
    return {name: profile.opt for name, profile in profiles.items()}
