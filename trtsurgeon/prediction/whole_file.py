"""A results file that grows, and can be read at any moment."""

from __future__ import annotations

import os
from contextlib import suppress
from pathlib import Path

from trtsurgeon.files import write_failure


class WholeFile:
    """What is appended goes in whole or not at all, and `ending` always follows it."""

    def __init__(self, path: Path, beginning: bytes = b"", ending: bytes = b"") -> None:
        self._path, self._ending, self._size = path, ending, 0
        try:
            path.parent.mkdir(parents=True, exist_ok=True)
            self._file = path.open("wb", buffering=0)
        except OSError as error:
            raise write_failure(path, error) from error
        self.append(beginning)

    def append(self, content: bytes) -> None:
        if self._file.closed:  # by a failure, which has been raised. Nothing may follow the gap
            return
        try:
            self._write(content + self._ending)
        except OSError as error:
            with suppress(OSError), self._file:  # this much has had room before
                self._file.truncate(self._size + len(self._ending))
                self._write(self._ending)
            raise write_failure(self._path, error) from error
        self._size += len(content)

    def close(self) -> None:
        self._file.close()

    def _write(self, content: bytes) -> None:
        rest = memoryview(content)
        while rest:
            written = os.pwrite(self._file.fileno(), rest, self._size + len(content) - len(rest))
            rest = rest[written:]
