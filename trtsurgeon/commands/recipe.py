"""How an engine was built, in enough detail to stage its model or to build it again."""

from __future__ import annotations

import shlex
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

from trtsurgeon import ops
from trtsurgeon.commands.engine_files import model_of
from trtsurgeon.engine import staging
from trtsurgeon.engine.machine import installed_runtimes, is_legacy
from trtsurgeon.engine.note import EngineNote
from trtsurgeon.engine.precision import to_half
from trtsurgeon.engine.profiles import Profile
from trtsurgeon.engine.running import EngineInfo
from trtsurgeon.errors import BadInput
from trtsurgeon.graph import Model
from trtsurgeon.graph.storage import read_proto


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

    def staged(self) -> Model:
        """A fresh copy as `build` has it before FP16, with the names that --keep-fp32 matches."""
        model = ops.open_model(read_proto(self.model), self.model.parent, inline=None)
        staging.freeze_defaults(model)
        staging.fix_shapes(model, self._open_profiles(model))
        staging.simplify(model, is_legacy(self.note.runtime, self.note.tensorrt))
        return model

    @cached_property
    def could_be_half(self) -> list[str]:
        """The nodes that --fp16 takes if none is kept."""
        is_half = self.note.settings.get("fp16")
        return list(dict.fromkeys(to_half(self.staged().graph).nodes)) if is_half else []

    @cached_property
    def half(self) -> list[str]:
        if not self.note.keep_fp32 or not self.could_be_half:
            return self.could_be_half
        return list(dict.fromkeys(to_half(self.staged().graph, self.note.keep_fp32).nodes))

    def options(self) -> dict[str, Any]:
        """Keywords for `build`."""
        model = ops.open_model(read_proto(self.model), self.model.parent, inline=None)
        profiles = self._open_profiles(model)
        shapes = {
            f"{end}_shapes": [
                f"{name}:{'x'.join(map(str, getattr(profile, end)))}"
                for name, profile in profiles.items()
            ]
            for end in ("min", "opt", "max")
        }
        kept = list(self.note.keep_fp32 or ())
        return {**self.note.settings, "keep_fp32": kept, **shapes}

    def command(self, keep_fp32: Sequence[str]) -> str:
        """The line that builds the engine again, with these nodes kept too."""
        options = self.options()
        options["embed_plugins"] = self.note.embedded
        options["keep_fp32"] += keep_fp32
        if installed_runtimes() != [self.note.runtime]:
            options["runtime"] = self.note.runtime
        words = ["trtsurgeon", "build", _as_argument(self.model), "-o", _as_argument(self.engine)]
        for name, setting in options.items():
            for value in setting if isinstance(setting, list) else [setting]:
                if value is not None and value is not False:
                    words += [
                        f"--{name.replace('_', '-')}",
                        *([] if value is True else [str(value)]),
                    ]
        return shlex.join(words)

    def _open_profiles(self, model: Model) -> dict[str, Profile]:
        names = {value.name for value in model.graph.fed_inputs if value.static_shape is None}
        inputs = self.loaded.inputs if self.loaded else ()
        return {t.name: t.profile for t in inputs if t.profile and t.name in names}


def _as_argument(path: Path) -> str:
    return f"./{path}" if str(path).startswith("-") else str(path)
