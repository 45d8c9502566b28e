"""Paths as labelling tools and other machines write them, and where those files are here."""

from __future__ import annotations

import os
from pathlib import Path
from urllib.parse import unquote, urlsplit


def as_path(text: str) -> Path:
    return Path(os.path.expanduser(text.replace("\\", "/")))  # noqa: PTH111, since Path's can raise


def exists(path: Path) -> bool:
    """Path's own raises for a name that is too long."""
    return os.path.exists(path)  # noqa: PTH110


def by_its_end(folder: Path, text: str) -> Path | None:
    """The longest end of a path or a URL that exists in the folder."""
    is_url = text.startswith(("http://", "https://", "file://"))
    for spelling in (urlsplit(text).path if is_url else text, unquote(text.partition("?")[0])):
        parts = [part for part in spelling.replace("\\", "/").split("/") if part.strip(".")]
        for start in range(len(parts)):
            if exists(found := folder.joinpath(*parts[start:])):
                return found
    return None


def is_foreign(folder: Path, text: str) -> bool:
    """Whether even its own folder is not here. A file that is only missing has no stand-in."""
    return not exists((folder / as_path(text)).parent)
