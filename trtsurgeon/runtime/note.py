"""Engine metadata: how it was built. It is stored as the engine's name, inside the file."""

from __future__ import annotations

import json
import mmap
from dataclasses import asdict, dataclass, field, fields, replace
from pathlib import Path
from typing import Any

from trtsurgeon.errors import BadInput
from trtsurgeon.runtime.build_settings import BuildSettings
from trtsurgeon.runtime.tensors import Profile

_PREFIX = "trtsurgeon:"
_VERSION = 1
LONGEST_NOTE = 4095  # bytes of a network's name
_SETTINGS = ("fp16", "workspace", "optimization_level", "plan", "aux_streams")


@dataclass(frozen=True)
class EngineNote:
    release: str  # of trtsurgeon
    runtime: str
    tensorrt: str
    precision: str
    model: str
    model_sha256: str
    plugins: dict[str, int]
    metadata: dict[str, str] = field(default_factory=dict)  # the model's "trtsurgeon." entries
    embedded: bool = False
    settings: dict[str, Any] = field(default_factory=dict)  # of `build`, for a fair baseline
    keep_fp32: list[str] | None = None  # None where it was not recorded
    profiles: dict[str, list[list[int]]] | None = None  # min, opt and max; likewise
    byte_inputs: list[str] = field(default_factory=list)  # declared int8, and read as uint8

    @staticmethod
    def fields_for(settings: BuildSettings) -> dict[str, Any]:
        return {
            "settings": {name: getattr(settings, name) for name in _SETTINGS},
            "keep_fp32": list(settings.keep_fp32),
            "embedded": settings.embed_plugins,
            "profiles": {
                name: [list(p.min), list(p.opt), list(p.max)]
                for name, p in settings.profiles.items()
            },
        }

    def build_settings(self) -> BuildSettings:
        return BuildSettings(
            **{name: self.settings[name] for name in _SETTINGS if name in self.settings},
            keep_fp32=tuple(self.keep_fp32 or ()),
            embed_plugins=self.embedded,
            profiles={
                name: Profile(*map(tuple, shapes)) for name, shapes in (self.profiles or {}).items()
            },
        )

    @property
    def needs_library(self) -> bool:
        return bool(self.plugins) and not self.embedded

    def to_name(self) -> str:
        return _PREFIX + json.dumps({"version": _VERSION, **asdict(self)}, separators=(",", ":"))

    @classmethod
    def from_name(cls, name: str) -> EngineNote | None:
        """None for an engine that something else built."""
        if not name.startswith(_PREFIX):
            return None
        try:
            stored, _ = json.JSONDecoder().raw_decode(name, len(_PREFIX))
            return cls(**{f.name: stored[f.name] for f in fields(cls) if f.name in stored})
        except (ValueError, TypeError) as error:
            raise BadInput("The engine's metadata is damaged. Build it again.") from error

    @classmethod
    def from_file(cls, path: Path) -> EngineNote | None:
        """Find it among the file's bytes, which needs no GPU and runs none of the engine's code."""
        if path.stat().st_size == 0:
            return None
        with path.open("rb") as file, mmap.mmap(file.fileno(), 0, prot=mmap.PROT_READ) as content:
            start = content.find(f'{_PREFIX}{{"version":'.encode())
            if start < 0:
                return None
            end = content.find(b"\0", start)  # the note is ASCII, and what follows it is ignored
            note = cls.from_name(content[start : end if end > 0 else None].decode("latin-1"))
        return note and note.with_names(path)

    def with_names(self, engine: Path) -> EngineNote:
        """With the class names that lie beside the engine, if they did not fit inside."""
        from trtsurgeon.runtime.class_names import with_names  # the building process needs no numpy

        return replace(self, metadata=with_names(self.metadata, engine))
