"""Which frames a damaged packet costs, so that all others keep their numbers.

A decoder's error comes some frames early, and says nothing of the frames that needed the packet.
While the decoder is being drained, PyAV may not raise it at all. So the times that went in are held
against those that come out.
"""

from __future__ import annotations

import math


class Losses:
    """`at_error`, `before` and `at_end` return how many frames are missing at that place."""

    def __init__(self, period: float) -> None:
        """`period` is that of a frame, in the ticks that the times count."""
        self._period, self._newest = period, -math.inf
        self._waiting: list[int] = []
        self._given_up: list[int] = []  # in the last gap
        self._errors = 0  # for which no gap has been seen yet

    def expect(self, time: int) -> None:
        self._waiting.append(time)

    def at_error(self) -> int:
        if not self._waiting:  # the stream has no times
            return 1
        self._errors += 1
        return 0

    def before(self, time: int) -> int:
        """With no error a gap is no loss: a packet may hold one field, or a hidden frame."""
        # An earlier time than the newest is of a clock that starts anew, where files were joined.
        missing = [each for each in self._waiting if self._errors and self._newest < each < time]
        self._given_up = missing or self._given_up
        self._waiting = [waiting for waiting in self._waiting if waiting > time]
        self._errors, self._newest = max(self._errors - len(missing), 0), time
        return len(missing)

    def is_late(self, time: int) -> bool:
        """After a lost keyframe, a decoder can give frames out of order."""
        return time in self._given_up and time not in self._waiting

    def at_end(self) -> int:
        second_field = self._newest + 0.75 * self._period
        missing = sum(waiting > second_field for waiting in self._waiting)
        missing, self._waiting, self._errors = max(missing, min(self._errors, 1)), [], 0
        return missing
