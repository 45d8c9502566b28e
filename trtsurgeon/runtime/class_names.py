"""Class names that are too long for an engine's metadata lie in a file beside the engine.

The engine holds their SHA-256, so it never takes another model's names.
"""

from __future__ import annotations

import hashlib
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path

from trtsurgeon.files import atomic_write
from trtsurgeon.pipeline.steps import NAMES_KEY

DIGEST_KEY = f"{NAMES_KEY}_sha256"
_SUFFIX = ".names.json"
LOST = (
    f"The engine's class names are in the {_SUFFIX} file that `build` wrote beside it, which is "
    "missing or changed. Copy it to the engine's folder."
)


def names_file(engine: Path) -> Path:
    return engine.with_name(engine.name + _SUFFIX)


def without_names(metadata: Mapping[str, str]) -> dict[str, str]:
    rest = {key: text for key, text in metadata.items() if key != NAMES_KEY}
    return rest | {DIGEST_KEY: _digest(metadata[NAMES_KEY].encode())}


def with_names(metadata: Mapping[str, str], engine: Path) -> dict[str, str]:
    """They are known by their content, so an engine can be renamed without them."""
    if DIGEST_KEY in metadata:
        for file in (names_file(engine), *engine.resolve().parent.glob(f"*{_SUFFIX}")):
            with suppress(OSError):
                if _digest(content := file.read_bytes()) == metadata[DIGEST_KEY]:
                    return {**metadata, NAMES_KEY: content.decode()}
    return dict(metadata)


def are_lost(metadata: Mapping[str, str]) -> bool:
    return DIGEST_KEY in metadata and NAMES_KEY not in metadata


def save_names(metadata: Mapping[str, str], engine: Path) -> Path | None:
    """Writes them if the engine does not hold them."""
    if DIGEST_KEY not in metadata or NAMES_KEY not in metadata:
        return None
    with atomic_write(names_file(engine)) as file:
        file.write(metadata[NAMES_KEY].encode())
    return names_file(engine)


def _digest(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()
