"""Writing files whole or not at all."""

from __future__ import annotations

import errno
import os
import secrets
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import BinaryIO

from trtsurgeon.errors import BadInput, MachineLacks, SurgeonError

PathLike = str | os.PathLike[str]


def require_file(path: Path, what: str) -> None:
    if path.is_dir():
        raise BadInput(f"{path} is a folder. Name {what}.")
    if not path.exists():
        raise BadInput(f"{path} does not exist. Name {what}.")
    if not os.access(path, os.R_OK):
        raise BadInput(f"{path} cannot be read. Check its permissions.")


def check_output(path: Path, inputs: Iterable[Path]) -> None:
    """Refuse, before any work is done, an output that cannot or must not be written."""
    if path.is_dir():
        raise BadInput(f"{path} is a folder. Name a file with -o.")
    if path.exists() and any(source.exists() and path.samefile(source) for source in inputs):
        raise BadInput(f"Writing {path} would overwrite an input. Choose another name with -o.")
    if not path.parent.is_dir():
        raise BadInput(f"The folder {path.parent} does not exist. Create it, or use -o.")
    if not os.access(path.parent, os.W_OK):
        raise BadInput(f"The folder {path.parent} is read-only. Choose another with -o.")


def write_failure(path: Path, error: OSError) -> SurgeonError:
    if error.errno in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG):
        return MachineLacks(f"There is no room for {path}: {error.strerror}. Free some space.")
    return BadInput(f"Cannot write {path}: {error.strerror}. Choose another place.")


@contextmanager
def atomic_write(path: Path) -> Iterator[BinaryIO]:
    """Yield a file that takes the place of `path` only if the block ends well."""
    draft = path.with_name(f".trtsurgeon-{secrets.token_hex(6)}.part")
    try:
        with draft.open("xb") as file:
            yield file
            file.flush()
            os.fsync(file.fileno())
        draft.replace(path)
    except OSError as error:
        raise write_failure(path, error) from error
    finally:
        with suppress(OSError):
            draft.unlink()
