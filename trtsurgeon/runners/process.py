"""TensorRT in a child process, since it can abort or crash on a graph."""

from __future__ import annotations

import logging
import os
import signal
import socket
import subprocess
import sys
import threading
import traceback
from collections import deque
from collections.abc import Callable
from functools import cached_property
from multiprocessing.connection import Connection
from pathlib import Path
from typing import IO, Concatenate, ParamSpec, TypeVar, cast

from trtsurgeon.errors import BadInput, MachineLacks, SurgeonError
from trtsurgeon.progress import log
from trtsurgeon.runtime.loading import EngineFile
from trtsurgeon.runtime.machine import runtime_title
from trtsurgeon.runtime.session import Session, session_of

Arguments = ParamSpec("Arguments")
Result = TypeVar("Result")

PROGRESS = "trtsurgeon progress: "  # the parent shows such lines of the child as its status
# The child sees the parent's modules, and none that happen to lie in the working folder.
_START = (
    "import sys; sys.path[:] = sys.argv[2:]; from trtsurgeon.runners.process import serve; serve()"
)


class TensorRtProcess:
    """The child starts with the first call, and anew after a failure or after the `with` block."""

    def __init__(self, runtime: str) -> None:
        self.runtime = runtime
        self._child: subprocess.Popen[bytes] | None = None

    def __enter__(self) -> TensorRtProcess:
        return self

    def __exit__(self, *exception: object) -> None:
        if self._child is not None:
            self._child.kill()
            self._wait()

    @cached_property
    def version(self) -> str:
        """TensorRT's, once our library has loaded."""
        return self.call(_checked_version)

    @property
    def title(self) -> str:
        return runtime_title(self.runtime, self.version)

    def call(
        self,
        function: Callable[Concatenate[Session, Arguments], Result],
        *args: Arguments.args,
        **kwargs: Arguments.kwargs,
    ) -> Result:
        """Run a module-level function in the child, which passes it the session."""
        if self._child is None:
            self._start()
        try:
            is_verbose = log.isEnabledFor(logging.DEBUG)
            self._connection.send((self.runtime, is_verbose, function, args, kwargs))
            result, error = self._connection.recv()
        except (EOFError, OSError):
            engines = [arg.path for arg in args if isinstance(arg, EngineFile)]
            raise self._crash(*engines[:1]) from None
        if error is not None:
            # Our plugins give their reasons on standard error.
            self._wait()
            reasons = dict.fromkeys(
                line for line in self._last_lines if line.startswith("trtsurgeon: ")
            )
            error.args = ("\n".join([str(error), *reasons]),)
            error.log = "\n".join([error.log, *reasons])
            raise error
        return cast(Result, result)

    def _start(self) -> None:
        parent_end, child_end = socket.socketpair()
        with child_end:
            self._child = subprocess.Popen(
                [sys.executable, "-c", _START, str(child_end.fileno()), *sys.path],
                pass_fds=[child_end.fileno()],
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=subprocess.STDOUT,
            )
        self._connection = Connection(parent_end.detach())
        self._last_lines: deque[str] = deque(maxlen=8)
        self._reader = threading.Thread(target=self._read, args=[self._child.stdout], daemon=True)
        self._reader.start()

    def _read(self, output: IO[bytes]) -> None:
        with output:
            for raw in output:
                line = raw.decode(errors="replace").rstrip()
                if line.startswith(PROGRESS):
                    log.info("%s", line.removeprefix(PROGRESS))
                    continue
                self._last_lines.append(line)
                log.debug("%s", line)

    def _wait(self) -> int:
        assert self._child is not None and self._child.stdin is not None
        status = self._child.wait()
        self._reader.join()
        self._connection.close()
        self._child.stdin.close()
        self._child = None
        return status

    def _crash(self, engine: Path | None = None) -> SurgeonError:
        status = self._wait()
        if status == -signal.SIGKILL:
            return MachineLacks("TensorRT was killed, most likely for lack of memory. Free some.")
        how = signal.strsignal(-status) if status < 0 else f"exit status {status}"
        cure = (
            "Run again with -v to see how far it got, or try another TensorRT with --runtime."
            if engine is None
            else "The engine may be damaged, or from another TensorRT or GPU. Build it again here."
        )
        summary = f"TensorRT crashed on {engine or 'this model'} ({how}). Your files are unchanged."
        return BadInput("\n".join([f"{summary} {cure}", *self._last_lines]))


def _checked_version(session: Session) -> str:
    try:
        session.load_plugins()
    except OSError as error:
        raise MachineLacks(
            f"The plugin library does not load: {error}. "
            "In trtsurgeon's sources, run `pip install .` on this machine."
        ) from error
    return session.version


def _leave_with_the_parent() -> None:
    os.read(0, 1)  # returns when the parent is gone, however it went
    os._exit(1)


def serve() -> None:
    """Answer calls until the parent leaves or one fails."""
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # the parent ends us
    threading.Thread(target=_leave_with_the_parent, daemon=True).start()
    connection = Connection(int(sys.argv[1]))
    while True:
        try:
            runtime, verbose, function, args, kwargs = connection.recv()
        except EOFError:
            return
        try:
            session = session_of(runtime)
            session.verbose = verbose
            connection.send((function(session, *args, **kwargs), None))
        except Exception as error:
            if isinstance(error, MemoryError):
                error = MachineLacks("TensorRT ran out of memory. Free some.")
            elif not isinstance(error, SurgeonError):
                traceback.print_exc()
                error = BadInput(f"TensorRT failed: {error}. Run again with -v for its log.")
            connection.send((None, error))
            sys.stderr.flush()
            os._exit(1)  # tearing down a failed TensorRT can hang
