"""Failures that a user can act on. Each message names the cause and the cure."""

from __future__ import annotations

from collections.abc import Iterable
from typing import TypeVar

Error = TypeVar("Error", bound="SurgeonError")

REPLACE_AGAIN = "Run `trtsurgeon replace` on the original model again."


class SurgeonError(Exception):
    """The base of every error that trtsurgeon raises on purpose."""

    exit_code = 2
    # The parts of the message, where a model is refused for something in it.
    cause: str | None = None
    nodes: tuple[str, ...] = ()
    cure: str | None = None
    log: str = ""

    @classmethod
    def of(
        cls: type[Error], cause: str, cure: str, nodes: Iterable[str] = (), log: str = ""
    ) -> Error:
        error = cls(" ".join(filter(None, (cause, cure, log))))
        error.cause, error.nodes, error.cure, error.log = cause, tuple(nodes), cure, log
        return error


class BadInput(SurgeonError):
    """A file or an argument cannot be used."""


class FrameOutOfRange(BadInput):
    """An engine was not built for frames of this size."""


class MachineLacks(SurgeonError):
    """This machine has no TensorRT, no GPU, or something else that the work needs."""

    exit_code = 4
