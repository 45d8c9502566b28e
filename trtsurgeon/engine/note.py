"""How an engine was built. The note is the engine's name, so it travels inside the file."""

from __future__ import annotations

import json
from dataclasses import asdict, dataclass, field, fields
from typing import Any

_PREFIX = "trtsurgeon:"
_VERSION = 1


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

    def to_name(self) -> str:
        return _PREFIX + json.dumps({"version": _VERSION, **asdict(self)}, separators=(",", ":"))

    @classmethod
    def from_name(cls, name: str) -> EngineNote | None:
        """None for an engine that something else built."""
        if not name.startswith(_PREFIX):
            return None
        stored = json.loads(name.removeprefix(_PREFIX))
        return cls(**{f.name: stored[f.name] for f in fields(cls) if f.name in stored})
