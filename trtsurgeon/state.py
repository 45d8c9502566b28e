"""The last steps taken in this folder, so that `build` and `compare` need no arguments."""

from __future__ import annotations

import hashlib
import json
import shlex
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import Any

from trtsurgeon.errors import BadInput, SurgeonError
from trtsurgeon.files import atomic_write
from trtsurgeon.progress import log

STATE_FILE = Path(".trtsurgeon.json")
_VERSION = 1


def digest(path: Path) -> str:
    sha = hashlib.sha256()
    with path.open("rb") as file:
        while chunk := file.read(1 << 20):
            sha.update(chunk)
    return sha.hexdigest()


@dataclass(frozen=True)
class Snapshot:
    """A file and its weight files, each with the SHA-256 that it had."""

    path: str
    digests: dict[str, str]

    @classmethod
    def of(cls, files: Sequence[Path]) -> Snapshot:
        return cls(str(files[0]), {str(file): digest(file) for file in files})

    def is_of(self, path: Path) -> bool:
        return Path(self.path).resolve() == path.resolve() and self._stale_file() is None

    def fresh_path(self, cure: str) -> Path:
        if stale := self._stale_file():
            fate = "has changed" if stale.exists() else "has been removed"
            raise BadInput(
                f"{stale} {fate} since the last step. Run `{cure}` again, with the same flags."
            )
        return Path(self.path)

    def _stale_file(self) -> Path | None:
        files = ((Path(name), known) for name, known in self.digests.items())
        return next((f for f, known in files if not f.is_file() or digest(f) != known), None)


@dataclass(frozen=True)
class State:
    source: Snapshot  # the original model
    model: Snapshot  # what `replace` made of it; the same after `quantize`, or a named `build`
    engine: Snapshot | None = None
    runtime: str | None = None
    engine_identity: str | None = None  # as it was when this was saved
    failed_build: str | None = None  # why, if the last build gave no engine

    def vouches_for(self, engine: Path) -> bool:
        """Whether it is the very file recorded. Anyone may have written a copy's record."""
        return self.engine_identity == _identity(engine)

    def fresh_models(self) -> tuple[Path, Path]:
        original = self.source.path
        if not Path(original).exists():
            raise BadInput(
                f"{original} has been removed since the last step. Put it back, or name the files."
            )
        step = "build" if self.source == self.model else "replace"
        cure = f"trtsurgeon {step} {shlex.quote(original)}"
        return self.source.fresh_path(cure), self.model.fresh_path(cure)

    def save(self) -> None:
        identity = _identity(Path(self.engine.path)) if self.engine else None
        try:
            _write(replace(self, engine_identity=identity))
        except SurgeonError as error:
            log.warning(
                "This step was not recorded, so name the files in the next command. %s", error
            )


def _write(state: State) -> None:
    with atomic_write(STATE_FILE) as file:
        file.write(json.dumps({"version": _VERSION, **asdict(state)}, indent=2).encode())


@contextmanager
def recording_failure() -> Iterator[None]:
    """Around a build. It counts as failed until it saves its own state, since it may be killed."""
    _record_failure("It was stopped, or is still running.")
    try:
        yield
    except SurgeonError as error:
        _record_failure(error.cause or str(error))
        raise


def _record_failure(cause: str) -> None:
    if state := state_if_readable():
        with suppress(SurgeonError):  # the build's own error, or its warning, is the one to show
            _write(replace(state, failed_build=cause))


def _identity(file: Path) -> str:
    """What the file system gives a file, and no archive or checkout can set."""
    status = file.stat()
    return f"{status.st_ino}:{status.st_ctime_ns}"


def last_state() -> State | None:
    if not STATE_FILE.exists():
        return None
    try:
        stored = json.loads(STATE_FILE.read_bytes())
        if stored["version"] > _VERSION:
            raise BadInput(
                f"{STATE_FILE} is from a later release. Upgrade trtsurgeon, or delete it."
            )
        engine = None if stored["engine"] is None else _snapshot(stored["engine"])
        runtime = None if stored["runtime"] is None else str(stored["runtime"])
        source, model = _snapshot(stored["source"]), _snapshot(stored["model"])
        failure = None if stored.get("failed_build") is None else str(stored["failed_build"])
        return State(source, model, engine, runtime, stored.get("engine_identity"), failure)
    except (OSError, ValueError, KeyError, TypeError, RecursionError) as error:
        raise BadInput(f"{STATE_FILE} is damaged. Delete it, or name the files.") from error


def _snapshot(stored: Any) -> Snapshot:
    path, digests = stored["path"], dict(stored["digests"])
    # With no digest of its own, a file would pass as unchanged whatever it held.
    if path not in digests or not all(isinstance(n, str) and "\0" not in n for n in digests):
        raise ValueError(path)
    return Snapshot(path, digests)


def state_if_readable() -> State | None:
    """For commands that were given their files, and only look here for extras."""
    try:
        return last_state()
    except BadInput:
        return None
