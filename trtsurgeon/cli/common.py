"""What the commands share: calling their function, progress, errors and JSON."""

from __future__ import annotations

import dataclasses
import json
import logging
import os
import signal
import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext
from pathlib import Path
from typing import Any, NoReturn

import click

import trtsurgeon
from trtsurgeon.errors import BadInput, MachineLacks, SurgeonError
from trtsurgeon.files import write_failure
from trtsurgeon.progress import log

INTERRUPTED = 130


def run(command: str, options: dict[str, Any], function: Callable[..., Any] | None = None) -> None:
    """Call `function`, or else that of this name, with the options, print its result, and exit."""
    as_json, verbose = options.pop("as_json"), options.pop("verbose")
    from trtsurgeon.cli import printing, terminal

    terminal.escape_what_cannot_be_encoded()
    try:
        with _ending_on_sigterm(), _progress(verbose):
            result = _call(function or getattr(trtsurgeon, command), options)
    except SurgeonError as error:
        fail(error, as_json)
    except KeyboardInterrupt:
        terminal.show_error("Interrupted. No file was left half-written.")
        sys.exit(INTERRUPTED)
    try:
        if as_json:
            click.echo(json.dumps(dataclasses.asdict(result), indent=2, default=str))
        else:
            getattr(printing, f"show_{command}")(result)
    except BrokenPipeError:
        raise  # click ends quietly
    except OSError as error:
        os.dup2(os.open(os.devnull, os.O_WRONLY), 1)  # or Python would try again as it exits
        fail(write_failure(Path("the printed result"), error), as_json=False)
    sys.exit(getattr(result, "exit_code", 0))


def fail(error: SurgeonError, as_json: bool) -> NoReturn:
    from trtsurgeon.cli.terminal import show_error

    if as_json:
        parts = {"cause": error.cause, "nodes": error.nodes, "cure": error.cure}
        fields = {"error": str(error), "exit_code": error.exit_code}
        click.echo(json.dumps(fields | parts if error.cause else fields))
    show_error(str(error))
    sys.exit(error.exit_code)


def _call(function: Callable[..., Any], options: dict[str, Any]) -> Any:
    try:
        return function(**options)
    except MemoryError as error:
        raise MachineLacks(
            "This machine ran out of memory. Free some, or use a smaller model."
        ) from error
    except OSError as error:
        raise BadInput(
            f"Cannot use {error.filename or 'a file'}: {error.strerror or error}."
        ) from error


@contextmanager
def _ending_on_sigterm() -> Iterator[None]:
    """By unwinding, so that scratch files go too."""
    if threading.current_thread() is not threading.main_thread():
        yield
        return
    before = signal.signal(signal.SIGTERM, lambda number, _: sys.exit(128 + number))
    try:
        yield
    finally:
        signal.signal(signal.SIGTERM, before)


@contextmanager
def _progress(verbose: bool) -> Iterator[None]:
    from rich.progress import BarColumn, Progress, SpinnerColumn, TextColumn, TimeElapsedColumn

    from trtsurgeon.cli.terminal import errors, plain

    columns = SpinnerColumn(), TextColumn("{task.description}", markup=False), TimeElapsedColumn()
    spinner = Progress(*columns, console=errors, transient=True, redirect_stdout=False)
    task = spinner.add_task("Starting")

    class Handler(logging.Handler):
        def emit(self, record: logging.LogRecord) -> None:
            message = plain(record.getMessage())
            if record.levelno == logging.INFO and errors.is_terminal:
                done, total = getattr(record, "steps", (0, 0))
                bar = BarColumn(), TextColumn("{task.completed} of {task.total}")
                spinner.columns = (columns[0], *bar, *columns[:0:-1]) if total > 1 else columns
                spinner.update(task, description=message.plain, completed=done, total=total or None)
            elif record.levelno != logging.INFO or verbose or message.plain.startswith("Building"):
                errors.print(message)

    handler = Handler()
    log.addHandler(handler)
    log.setLevel(logging.DEBUG if verbose else logging.INFO)
    try:
        with spinner if errors.is_terminal else nullcontext():
            yield
    finally:
        log.removeHandler(handler)
