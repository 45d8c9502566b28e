"""Finding an engine's file, its TensorRT and its model, and whether to trust it."""

from __future__ import annotations

from pathlib import Path

from trtsurgeon.errors import BadInput
from trtsurgeon.files import require_file
from trtsurgeon.runtime.loading import EngineFile
from trtsurgeon.runtime.machine import pick_runtime
from trtsurgeon.runtime.note import EngineNote
from trtsurgeon.state import digest, last_state, state_if_readable


def find_engine(path: Path | None, runtime: str | None, trusted: bool) -> tuple[EngineFile, str]:
    """With no path, the one last built in this folder. That one is trusted, unless it is a copy."""
    is_last = path is None
    state = last_state() if is_last else state_if_readable()
    if path is None:
        if state is None or state.engine is None:
            raise BadInput(
                "No engine has been built in this folder. Run `trtsurgeon build`, or name one."
            )
        path = state.engine.fresh_path("trtsurgeon build")
    require_file(path, "a TensorRT engine")
    if state and state.engine and (is_last or state.engine.is_of(path)):
        runtime, trusted = runtime or state.runtime, trusted or state.vouches_for(path)
    if runtime is None and (note := EngineNote.from_file(path)):
        runtime = note.runtime
    return EngineFile(path, trusted), pick_runtime(runtime)


def model_of(engine: Path, note: EngineNote, *others: Path) -> Path | None:
    """The model that the engine was built from, if it is at hand and has not changed."""
    state = state_if_readable()
    name = Path(note.model).name
    places = [*([Path(state.model.path)] if state else []), Path(name), *others]
    places += [file.parent / name for file in (engine, *others)]
    return next((p for p in places if p.is_file() and digest(p) == note.model_sha256), None)
