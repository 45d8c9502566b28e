"""Checking paths, and writing files whole or not at all."""

from __future__ import annotations

import errno
import fcntl
import os
import secrets
import sys
import tempfile
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import BinaryIO, Literal

import trtsurgeon
from trtsurgeon.errors import BadInput, MachineLacks, SurgeonError
from trtsurgeon.progress import log

PathLike = str | os.PathLike[str]

_OPEN_FILES = Path("/proc/self/fd")


def compiled_library(name: Literal["plugins", "frames"]) -> Path:
    # It lies in the installed package. Python imports the sources in its place after an editable
    # install, and whenever it starts in a clone.
    for folder in (*trtsurgeon.__path__, *(f"{root}/trtsurgeon" for root in sys.path if root)):
        if (path := Path(folder, f"lib/libtrtsurgeon_{name}.so")).is_file():
            return path
    raise MachineLacks(
        "The plugin library is missing. In trtsurgeon's sources, run `pip install .`"
    )


def require_file(path: Path, what: str) -> None:
    if path.is_dir():
        raise BadInput(f"{path} is a folder. Name {what}.")
    if not path.exists():
        raise BadInput(f"{path} does not exist. Name {what}.")
    if not path.is_file():
        raise BadInput(f"{path} is a pipe or a device. Save its content to a file, and name that.")
    if not os.access(path, os.R_OK):
        raise BadInput(f"{path} cannot be read. Check its permissions.")


def check_output(path: Path, inputs: Iterable[Path], flag: str = "-o") -> None:
    """Refuse, before any work is done, an output that cannot or must not be written."""
    if path.is_dir():
        raise BadInput(f"{path} is a folder. Name a file with {flag}.")
    if path.exists() and not path.is_file():  # renaming a draft to /dev/null would replace that
        raise BadInput(f"{path} is a pipe or a device. Name a file with {flag}.")
    if path.exists() and any(source.exists() and path.samefile(source) for source in inputs):
        raise BadInput(f"Writing {path} would overwrite an input. Choose another name with {flag}.")
    if not path.parent.is_dir():
        raise BadInput(f"The folder {path.parent} does not exist. Create it, or use {flag}.")
    if not os.access(path.parent, os.W_OK):
        raise BadInput(
            f"The folder {path.parent.absolute()} is read-only. Choose another with {flag}."
        )


def write_failure(path: Path, error: OSError) -> SurgeonError:
    if error.errno not in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG):
        return BadInput(f"Cannot write {path}: {error.strerror}. Choose another place.")
    is_scratch = path.parent.match(f"{tempfile.gettempdir()}/trtsurgeon-*")
    cure = "Free some space, or point TMPDIR to a larger disk" if is_scratch else "Free some space"
    return MachineLacks(f"There is no room for {path}: {error.strerror}. {cure}.")


@contextmanager
def atomic_write(path: Path, *, sync: bool = True) -> Iterator[BinaryIO]:
    """Yield a file that takes the place of `path` only if the block ends well.

    With `sync` it waits for the disk, so that the file outlasts a power cut.
    """
    with atomic_writes(path, sync=sync) as (file,):
        yield file


@contextmanager
def atomic_writes(path: Path, *companions: Path, sync: bool = True) -> Iterator[list[BinaryIO]]:
    """Likewise for a file and those that it refers to. It is never seen beside the wrong ones."""
    try:
        with ExitStack() as stack:
            drafts = [stack.enter_context(_Draft(target)) for target in (path, *companions)]
            yield [draft.file for draft in drafts]
            for draft in drafts:
                draft.finish(sync)
            if companions:
                path.unlink(missing_ok=True)
            for draft in reversed(drafts):
                draft.path.replace(draft.target)
    except OSError as error:
        raise write_failure(path, error) from error


class _Draft:
    """Where the file system allows, it has no name until it is whole, so a kill leaves nothing."""

    def __init__(self, target: Path) -> None:
        self.target = target
        self.path = target.with_name(f".trtsurgeon-{secrets.token_hex(6)}.part")

    def __enter__(self) -> _Draft:
        try:
            _OPEN_FILES.stat()  # only from there can such a file get a name
            descriptor = os.open(self.path.parent, os.O_TMPFILE | os.O_WRONLY, 0o666)
        except OSError:
            descriptor = os.open(self.path, os.O_CREAT | os.O_EXCL | os.O_WRONLY, 0o666)
        self.file: BinaryIO = os.fdopen(descriptor, "wb")
        return self

    def finish(self, sync: bool) -> None:
        self.file.flush()
        if sync:
            os.fsync(self.file.fileno())
        if not self.path.exists():
            with _opened_folder(_OPEN_FILES) as folder:
                os.link(str(self.file.fileno()), self.path, src_dir_fd=folder)

    def __exit__(self, *exception: object) -> None:
        for discard in (self.file.close, self.path.unlink):
            with suppress(OSError):
                discard()


@contextmanager
def taking_turns(folder: Path) -> Iterator[None]:
    """Keep other runs from writing models into the folder meanwhile."""
    with ExitStack() as stack:
        with suppress(OSError):  # some network file systems cannot lock a folder
            descriptor = stack.enter_context(_opened_folder(folder))
            try:
                fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
            except BlockingIOError:
                log.warning("Waiting for another run that is writing in %s.", folder.absolute())
                fcntl.flock(descriptor, fcntl.LOCK_EX)
        yield


@contextmanager
def _opened_folder(folder: Path) -> Iterator[int]:
    descriptor = os.open(folder, os.O_RDONLY | os.O_DIRECTORY)
    try:
        yield descriptor
    finally:
        os.close(descriptor)
