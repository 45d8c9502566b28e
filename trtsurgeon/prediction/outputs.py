"""The files that a run is to write, checked before it starts."""

from __future__ import annotations

import os
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Protocol

from trtsurgeon.errors import BadInput
from trtsurgeon.files import check_output
from trtsurgeon.pipeline import Pipeline
from trtsurgeon.prediction.drawings import Drawings
from trtsurgeon.prediction.labels import Labels
from trtsurgeon.prediction.places import drawn_file, frame_file
from trtsurgeon.prediction.results import Prediction
from trtsurgeon.prediction.tables import table_kind
from trtsurgeon.sources.frames import Frame, Source


class Writer(Protocol):
    def write(self, frames: Sequence[Frame], found: Sequence[Prediction]) -> None: ...

    def close(self) -> None: ...


@dataclass(frozen=True)
class Outputs:
    table: Path | None
    save: Path | None
    labels: Path | None

    @property
    def paths(self) -> tuple[Path, ...]:
        return tuple(filter(None, (self.table, self.save, self.labels)))

    def check(self, sources: Sequence[Source], other_inputs: Iterable[Path]) -> None:
        inputs = [*other_inputs, *(s.address for s in sources if isinstance(s.address, Path))]
        if self.table:
            table_kind(self.table)
            check_output(self.table, inputs)
        if self.save:
            _check_folder(self.save, drawn_file, sources, inputs, "--save")
        if self.labels:
            first_file = partial(frame_file, number=0, suffix=".txt")
            _check_folder(self.labels, first_file, sources, inputs, "--labels")

    def writers(self, pipeline: Pipeline, sources: Sequence[Source]) -> Iterator[Writer]:
        if self.table:
            yield table_kind(self.table)(self.table, pipeline, sources)
        if self.labels:
            yield Labels(self.labels)
        if self.save:
            yield Drawings(self.save)


def _check_folder(
    folder: Path,
    file_of: Callable[[Path, Source], Path],
    sources: Sequence[Source],
    inputs: Sequence[Path],
    flag: str,
) -> None:
    if folder.suffix.lower() in (".mp4", ".jpg", ".png", ".txt") and not folder.is_dir():
        raise BadInput(f"{flag} names a folder, and {folder} looks like a file. Drop its suffix.")
    there = next(place for place in (folder, *folder.absolute().parents) if place.exists())
    if not there.is_dir():
        raise BadInput(f"{there} is a file. Name a folder with {flag}.")
    if not os.access(there, os.W_OK):
        raise BadInput(f"The folder {there.absolute()} is read-only. Choose another with {flag}.")
    if (resolved := folder.resolve()).exists():
        read = set(map(_identity, inputs)) - {None}
        if clash := next((s for s in sources if _identity(file_of(resolved, s)) in read), None):
            raise BadInput(
                f"Writing {file_of(folder, clash)} would overwrite an input. Choose another folder "
                f"with {flag}."
            )


def _identity(path: Path) -> tuple[int, int] | None:
    """It is the same under any link or spelling."""
    try:
        status = path.stat()
    except OSError:
        return None
    return status.st_dev, status.st_ino
