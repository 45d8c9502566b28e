"""TensorRT inside this process, with our library loaded."""

from __future__ import annotations

import copy
import ctypes
import importlib
import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import cache
from typing import Any

from trtsurgeon.errors import MachineLacks
from trtsurgeon.runtime.machine import RUNTIME_MODULES, how_to_install, is_legacy, library_path

_OLDEST = {"tensorrt": (8, 5), "rtx": (1, 7)}


class _Thread(threading.local):
    errors: list[str] | None = None  # of the engine that it is working for


_thread = _Thread()


class Session:
    def __init__(self, runtime: str) -> None:
        module = RUNTIME_MODULES[runtime]
        try:
            self.trt: Any = importlib.import_module(module)
        except (ImportError, OSError) as error:
            raise MachineLacks(f"{module} does not load: {error}. Install it again.") from error
        self.runtime = runtime
        self.version: str = self.trt.__version__
        release = tuple(int(part) for part in self.version.split(".")[:2])
        if release < _OLDEST[runtime] or (runtime == "tensorrt" and release[0] == 9):
            raise MachineLacks(
                f"{module} {self.version} is not supported; 8.5, 8.6, 10, 11 and RTX 1.7 are. "
                f"Uninstall it. {how_to_install(runtime)}"
            )
        self.is_legacy = is_legacy(runtime, self.version)
        self.errors: list[str] = []
        self.verbose = False
        self.listeners: list[Callable[[str], None]] = []
        self.logger = _make_logger(self)
        if hasattr(self.trt, "init_libnvinfer_plugins"):
            self.trt.init_libnvinfer_plugins(self.logger, "")

    def load_plugins(self) -> None:
        ctypes.CDLL(str(library_path()))

    def create_network(self, builder: Any) -> Any:
        """One that takes its types from the graph, where this TensorRT has such."""
        flags = self.trt.NetworkDefinitionCreationFlag
        typing = flags.EXPLICIT_BATCH if self.is_legacy else getattr(flags, "STRONGLY_TYPED", None)
        return builder.create_network(0 if typing is None else 1 << int(typing))

    @contextmanager
    def heard_by(self, listener: Callable[[str], None]) -> Iterator[None]:
        """It gets every message of the log, the verbose ones too."""
        self.listeners.append(listener)
        try:
            yield
        finally:
            self.listeners.remove(listener)

    def take_errors(self) -> str:
        said = "\n".join(dict.fromkeys(self.errors))
        self.errors.clear()
        return said

    def for_one_engine(self) -> Session:
        """One with its own errors: those that a thread logs inside its `with` block.

        TensorRT keeps one logger for the process, so only the thread tells engines apart.
        """
        own = copy.copy(self)
        own.errors = []
        return own

    def __enter__(self) -> None:
        self._earlier, _thread.errors = _thread.errors, self.errors

    def __exit__(self, *exception: object) -> None:
        _thread.errors = self._earlier


@cache
def session_of(runtime: str) -> Session:
    return Session(runtime)


def _make_logger(session: Session) -> Any:
    base = session.trt.ILogger

    def log(self: Any, severity: Any, message: str) -> None:
        if int(severity) <= int(base.Severity.ERROR):
            (session.errors if _thread.errors is None else _thread.errors).append(message.strip())
        for listener in session.listeners:
            listener(message)
        if session.verbose and int(severity) <= int(base.Severity.INFO):
            print(f"[TensorRT] {message}", file=sys.stderr, flush=True)

    return type("Logger", (base,), {"log": log})()
