"""How an engine was built, in enough detail to lower its model or to build it again."""

from __future__ import annotations

import re
import shlex
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path

from trtsurgeon import ops
from trtsurgeon.builder.passes import BEFORE_HALF, PASSES, Pass, lower
from trtsurgeon.builder.targets import target_of
from trtsurgeon.diagnose.half import simulate_half
from trtsurgeon.errors import BadInput
from trtsurgeon.graph import Model
from trtsurgeon.graph.storage import read_proto
from trtsurgeon.lowering.job import Job
from trtsurgeon.lowering.profiles import dynamic_inputs
from trtsurgeon.runners.candidates import Candidate, engine_candidate, onnx_candidate
from trtsurgeon.runners.compared_files import ComparedFiles
from trtsurgeon.runtime.build_settings import BuildSettings
from trtsurgeon.runtime.engine_files import find_engine, model_of
from trtsurgeon.runtime.loading import EngineInfo, is_engine
from trtsurgeon.runtime.machine import installed_runtimes
from trtsurgeon.runtime.note import EngineNote


@dataclass(frozen=True)
class Recipe:
    engine: Path
    model: Path
    note: EngineNote
    loaded: EngineInfo | None  # None where the engine cannot run

    @classmethod
    def of(cls, engine: Path, info: EngineInfo | None, original: Path) -> Recipe:
        note = info.note if info else EngineNote.from_file(engine)
        if note is None:
            raise BadInput(
                f"--locate needs the model of {engine}, which holds no record of it. "
                "Build it with `trtsurgeon build`."
            )
        model = model_of(engine, note, original)
        if model is None:
            raise BadInput(
                f"--locate needs {note.model} as it was when {engine} was built. "
                "Put it beside the engine, or build again."
            )
        return cls(engine, model, note, info)

    @cached_property
    def settings(self) -> BuildSettings:
        if self.loaded is None:
            return self.note.build_settings()
        return self.loaded.build_settings(dynamic_inputs(self._open()))

    def staged(self) -> Model:
        """A fresh copy as `build` has it before FP16, with the names that --keep-fp32 matches."""
        return self._lower(BEFORE_HALF).model

    @cached_property
    def half(self) -> list[str]:
        """The nodes that run in half."""
        report = self._lower(PASSES).half if self.settings.fp16 else None
        return list(dict.fromkeys(report.nodes)) if report else []

    def command(self, keep_fp32: Sequence[str]) -> str:
        """The line that builds the engine again, with these nodes kept too."""
        settings = replace(self.settings, keep_fp32=(*self.settings.keep_fp32, *keep_fp32))
        model, engine = (re.sub("^-", "./-", str(path)) for path in (self.model, self.engine))
        words = ["trtsurgeon", "build", model, "-o", engine, *settings.flags()]
        if installed_runtimes() != [self.note.runtime]:
            words += ["--runtime", self.note.runtime]
        return shlex.join(words)

    def _open(self) -> Model:
        return ops.open_model(read_proto(self.model), self.model.parent, inline=None)

    def _lower(self, passes: Sequence[Pass]) -> Job:
        target = target_of(self.note.runtime, self.note.tensorrt)
        return lower(self._open(), replace(self.settings, plan="tensorrt"), target, passes)


@contextmanager
def open_candidate(
    files: ComparedFiles, locate: bool, runtime: str | None, trusted: bool
) -> Iterator[tuple[Candidate, Recipe | None, str | None]]:
    """With `locate`, also the recipe of the engine, whose FP16 is simulated if it cannot run.

    Last comes why the engine of the last build is not run.
    """
    path, idle = files.candidate, files.idle_engine
    recipe = Recipe.of(idle, None, files.reference) if locate and idle else None
    if is_engine(path):
        with engine_candidate(*find_engine(path, runtime, trusted)) as candidate:
            yield (
                candidate,
                Recipe.of(path, candidate.engine, files.reference) if locate else None,
                None,
            )
    elif recipe is not None and recipe.half:
        is_recorded = recipe.note.keep_fp32 is not None
        caveat = "" if is_recorded else ", without any --keep-fp32 that it was built with"
        why = f"{files.why_idle} Its FP16 was simulated on the CPU{caveat}."
        yield simulate_half(recipe.staged(), recipe.half)(()), recipe, why
    else:
        with onnx_candidate(path) as candidate:
            yield candidate, recipe, files.why_idle
