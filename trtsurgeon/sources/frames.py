"""A source, its frames, and what went wrong in reading them."""

from __future__ import annotations

import threading
from dataclasses import dataclass, field, replace
from fractions import Fraction
from pathlib import PurePath
from typing import Any, Literal, NamedTuple

import numpy as np

from trtsurgeon.errors import BadInput
from trtsurgeon.pipeline.arrays import Array
from trtsurgeon.progress import log

Kind = Literal["photo", "pages", "video", "camera", "arrays"]
USUAL_RATE = Fraction(25)  # frames a second, where a video does not say


@dataclass(eq=False)
class Source:
    """One photo, video file, camera or iterable of arrays. A photo may turn out to have pages."""

    kind: Kind
    address: Any = field(repr=False)  # a path, the iterable, or a URL, which may hold a password
    name: str  # for messages and results. No other source has it
    stem: PurePath  # for the files that are written of it. No other source has it
    # Its reader fills in the rest.
    length: int | None = None  # in frames, if it says
    rate: Fraction = USUAL_RATE
    last_frame: int | None = None  # the number of that, once it has been read
    dropped: int = 0
    is_refused: bool = False  # by the model, so that reading on would be in vain


class Frame(NamedTuple):
    source: Source
    number: int  # from 0, counting those that are passed over
    time: float | None  # seconds into a file; for a camera, since the Unix epoch
    pixels: Any  # upright uint8 [H, W, 3], or an Nv12Frame
    is_bgr: bool = False

    @property
    def rgb(self) -> Array:
        """Of a frame on the host."""
        return np.ascontiguousarray(self.pixels[..., ::-1] if self.is_bgr else self.pixels)


@dataclass(frozen=True)
class Fault:
    source: str
    message: str  # of the first
    count: int = 1


class Faults:
    """One for each source, so that a noisy camera fills neither the terminal nor the memory."""

    def __init__(self, has_one_source: bool = False) -> None:
        self._has_one_source, self._lock = has_one_source, threading.Lock()
        self._faults: dict[tuple[str, bool], Fault] = {}

    def add(self, source: Source, message: str, is_final: bool = False) -> None:
        """The fault that ends a source is always told."""
        with self._lock:
            if first := self._faults.get(key := (source.name, is_final)):
                self._faults[key] = replace(first, count=first.count + 1)
            else:
                self._faults[key] = Fault(source.name, message)
                log.warning("%s", message)

    def add_unreadable(self, source: Source, message: str) -> None:
        """With no other source to go on with, that is an error."""
        if self._has_one_source:
            raise BadInput(message) from None
        self.add(source, message, is_final=True)

    def listed(self) -> tuple[Fault, ...]:
        with self._lock:
            return tuple(self._faults.values())
