"""Where the files of --save and --labels go."""

from __future__ import annotations

from pathlib import Path

from trtsurgeon.files import atomic_write, write_failure
from trtsurgeon.sources.frames import Source

_KEPT_SUFFIXES = (".jpg", ".jpeg", ".png", ".bmp", ".webp", ".tif", ".tiff")


def frame_file(folder: Path, source: Source, number: int, suffix: str) -> Path:
    if source.kind == "photo":
        return folder / f"{source.stem}{suffix}"
    return folder / f"{source.stem}.frames" / f"{number:06}{suffix}"


def drawn_file(folder: Path, source: Source, number: int = 0) -> Path:
    if source.kind in ("video", "camera"):
        return folder / f"{source.stem}.mp4"
    suffix = source.address.suffix if source.kind == "photo" else ""
    return frame_file(
        folder, source, number, suffix if suffix.lower() in _KEPT_SUFFIXES else ".jpg"
    )


def write_small_file(path: Path, content: bytes) -> None:
    """Whole or not at all. Thousands of them cannot each wait for the disk."""
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise write_failure(path, error) from error
    with atomic_write(path, sync=False) as file:
        file.write(content)
