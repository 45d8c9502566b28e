"""Decoding in threads, without the loss of a file's last frames.

Each thread holds a packet. When one of those fails as the decoder is drained, PyAV gives nothing
that comes after it. The last packets are therefore kept, for one thread to decode again.
"""

from __future__ import annotations

from collections import deque
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager
from typing import Any

import av

Decoded = av.VideoFrame | None  # None stands for a damaged one
_MOST_HELD = 32  # packets, in the threads and for reordering
_MOST_BYTES = 128 << 20  # of a GOP that is kept


def attempt(codec: av.VideoCodecContext, packet: av.Packet[Any] | None) -> list[Decoded]:
    """No packet asks for the frames that the decoder still holds."""
    try:
        return [*codec.decode(packet)]
    except av.FFmpegError:
        return [None]


class ThreadedDecoder:
    """Not every packet has a time. So its duration, which its frame gets, is set to its number."""

    def __init__(
        self,
        codec: av.VideoCodecContext,
        alone: Callable[[], AbstractContextManager[av.VideoCodecContext]],
    ) -> None:
        """`alone` opens a decoder of the same stream with one thread."""
        self._codec, self._alone, self._count = codec, alone, 0
        self._last: deque[av.Packet[Any]] = deque()
        self._given: deque[int] = deque(maxlen=2 * _MOST_HELD)
        self._lead: list[av.Packet[Any]] = []  # from a keyframe up to the last ones
        self._lead_bytes = 0

    def __call__(self, packet: av.Packet[Any] | None) -> list[Decoded]:
        if packet is None:
            return self._drained()
        packet.duration = self._count = self._count + 1
        self._keep(packet)
        decoded = attempt(self._codec, packet)
        self._given += (frame.duration for frame in decoded if frame)
        return decoded

    def _keep(self, packet: av.Packet[Any]) -> None:
        self._last.append(packet)
        if len(self._last) > _MOST_HELD:
            older = self._last.popleft()
            if older.is_keyframe:
                self._lead, self._lead_bytes = [], 0
            self._lead_bytes += older.size
            if self._lead_bytes <= _MOST_BYTES:
                self._lead.append(older)

    def _drained(self) -> list[Decoded]:
        drained = attempt(self._codec, None)
        owed = {packet.duration for packet in self._last} - set(self._given)
        if owed <= {frame.duration for frame in drained if frame} or self._lead_bytes > _MOST_BYTES:
            return drained
        return max(list(self._again(owed)), drained, key=len)

    def _again(self, owed: set[int | None]) -> Iterator[Decoded]:
        told = self._count - self._codec.thread_count + 1  # errors up to this packet have come out
        with self._alone() as codec:
            for packet in (*self._lead, *self._last, None):
                is_new = packet is None or (packet.duration or 0) > told
                for frame in attempt(codec, packet):
                    if frame.duration in owed if frame else is_new:
                        yield frame
