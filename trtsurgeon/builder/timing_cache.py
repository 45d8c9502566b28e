"""TensorRT's timing cache on disk, which makes later builds faster."""

from __future__ import annotations

import hashlib
import re
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import platformdirs

from trtsurgeon.errors import BadInput, SurgeonError
from trtsurgeon.files import atomic_write, check_output, taking_turns, write_failure
from trtsurgeon.runtime.loading import has_engine_header
from trtsurgeon.runtime.machine import find_gpu
from trtsurgeon.runtime.note import EngineNote


@dataclass(frozen=True)
class TimingCache:
    path: Path
    is_named: bool  # by the user. Trouble with the default one costs time, and not the engine

    @classmethod
    def named(cls, path: Path, others: Sequence[Path]) -> TimingCache:
        """It is overwritten after the build, and TensorRT-RTX takes any file for an empty cache."""
        check_output(path, others, "--timing-cache")
        # Caches start as engines do.
        if _holds_something(path) and (not has_engine_header(path) or EngineNote.from_file(path)):
            raise BadInput(
                f"{path} is not a timing cache, and would be overwritten. Name another file."
            )
        return cls(path, True)

    @classmethod
    def default(cls, tensorrt: str) -> TimingCache:
        """Timings hold for one TensorRT on one kind of GPU and driver."""
        gpu = find_gpu()
        machine = "{} CUDA {}.{}".format(gpu.name, *gpu.cuda_driver) if gpu else "no GPU"
        name = re.sub(r"[^\w.]+", "-", f"{tensorrt} {machine}")
        return cls(platformdirs.user_cache_path("trtsurgeon") / f"{name}.timings", False)

    def load(self, config: Any, warnings: list[str]) -> Any:
        """Give the builder what the file holds."""
        cache = self._read(config)
        is_usable = cache is not None and config.set_timing_cache(cache, ignore_mismatch=False)
        with suppress(OSError):
            if not (is_usable and _holds_something(self.path)):
                self._builds.unlink()  # they filled a cache that is gone
        if is_usable:
            return cache
        problem = f"{self.path} is not a timing cache of this TensorRT and GPU."
        if self.is_named:
            raise BadInput(f"{problem} Delete it, or name another.")
        warnings.append(f"{problem} A new one takes its place.")
        cache = config.create_timing_cache(b"")
        config.set_timing_cache(cache, ignore_mismatch=False)
        return cache

    def save(self, config: Any, cache: Any, warnings: list[str]) -> None:
        try:
            self._merge(config, cache)
        except SurgeonError as error:
            if self.is_named:
                raise
            warnings.append(
                f"The timing cache was not kept, as {self.path.parent} cannot be written "
                f"({error.__cause__}). Point XDG_CACHE_HOME elsewhere, or add --no-timing-cache."
            )

    def mark_filled_by(self, build: str) -> None:
        """`build` names the model and all its settings. A mark that is lost costs only time."""
        with suppress(OSError), self._builds.open("ab") as file:
            file.write(_mark(build))

    def was_filled_by(self, build: str) -> bool:
        with suppress(OSError):
            return _holds_something(self.path) and _mark(build) in self._builds.read_bytes()
        return False

    @property
    def _builds(self) -> Path:
        """TensorRT's own file has no room for the marks."""
        return self.path.with_name(f"{self.path.name}.trtsurgeon-builds")

    def _merge(self, config: Any, cache: Any) -> None:
        try:
            self.path.parent.mkdir(parents=True, exist_ok=True)
        except OSError as error:
            raise write_failure(self.path, error) from error
        with taking_turns(self.path.parent):
            if (latest := self._read(config)) is not None:  # another build may have added to it
                cache.combine(latest, False)
            with atomic_write(self.path) as file:
                file.write(cache.serialize())

    def _read(self, config: Any) -> Any:
        try:
            return config.create_timing_cache(self.path.read_bytes())
        except (FileNotFoundError, NotADirectoryError):
            return config.create_timing_cache(b"")
        except OSError:
            return None


def _holds_something(path: Path) -> bool:
    return path.exists() and path.stat().st_size > 0


def _mark(build: str) -> bytes:
    return f"{hashlib.sha256(build.encode()).hexdigest()}\n".encode()
