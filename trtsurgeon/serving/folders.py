"""Writing a server's folder whole or not at all."""

from __future__ import annotations

import shutil
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from trtsurgeon.errors import BadInput
from trtsurgeon.files import write_failure
from trtsurgeon.runtime.class_names import save_names
from trtsurgeon.runtime.note import EngineNote


def check_folder(target: Path, other: str) -> None:
    """An empty one is replaced, unless the user is in it. `other` is what to choose instead."""
    is_free = target.is_dir() and not any(target.iterdir()) and not target.samefile(".")
    if (target.exists() and not is_free) or target.is_symlink():
        raise BadInput(f"{target} exists already. Remove it, or choose another {other}.")
    if target.parent.exists() and not target.parent.is_dir():
        raise BadInput(f"{target.parent} is a file. Name a folder.")
    if not target.parent.parent.is_dir():
        raise BadInput(f"The folder {target.parent.parent} does not exist. Create it.")


@contextmanager
def new_folder(target: Path) -> Iterator[Path]:
    """Yield a draft. A running server may be watching, so the folder appears all at once."""
    is_new = not target.parent.exists()
    try:
        target.parent.mkdir(exist_ok=True)
        with tempfile.TemporaryDirectory(prefix=".trtsurgeon-", dir=target.parent) as scratch:
            (draft := Path(scratch, target.name)).mkdir()
            yield draft
            draft.rename(target)
    except OSError as error:
        raise write_failure(target, error) from error
    finally:
        if is_new and not target.exists():
            with suppress(OSError):
                target.parent.rmdir()


def copy_engine(engine: Path, copy: Path) -> None:
    """With the class names that did not fit inside it."""
    shutil.copyfile(engine, copy)
    if note := EngineNote.from_file(engine):
        save_names(note.metadata, copy)
