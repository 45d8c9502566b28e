"""How an engine was built, in enough detail to lower its model or to build it again."""

from __future__ import annotations

import shlex
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path

from trtsurgeon import ops
from trtsurgeon.builder.passes import BEFORE_HALF, PASSES, Pass, lower
from trtsurgeon.builder.targets import target_of
from trtsurgeon.errors import BadInput
from trtsurgeon.graph import Model
from trtsurgeon.graph.storage import read_proto
from trtsurgeon.lowering.job import Job
from trtsurgeon.lowering.profiles import dynamic_inputs
from trtsurgeon.runtime.build_settings import BuildSettings
from trtsurgeon.runtime.engine_files import model_of
from trtsurgeon.runtime.loading import EngineInfo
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
        words = ["trtsurgeon", "build", _as_argument(self.model), "-o", _as_argument(self.engine)]
        words += settings.flags()
        if installed_runtimes() != [self.note.runtime]:
            words += ["--runtime", self.note.runtime]
        return shlex.join(words)

    def _open(self) -> Model:
        return ops.open_model(read_proto(self.model), self.model.parent, inline=None)

    def _lower(self, passes: Sequence[Pass]) -> Job:
        target = target_of(self.note.runtime, self.note.tensorrt)
        return lower(self._open(), replace(self.settings, plan="tensorrt"), target, passes)


def _as_argument(path: Path) -> str:
    return f"./{path}" if str(path).startswith("-") else str(path)
