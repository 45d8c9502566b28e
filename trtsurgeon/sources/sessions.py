"""One video file on several decoding sessions at once.

Each session demuxes the whole file, which costs little, and decodes every nth run of packets.
A run starts where no picture refers across, so the frames are those of a single session.
"""

from __future__ import annotations

import re
from collections.abc import Callable, Generator, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing, suppress
from enum import Enum, auto
from itertools import cycle, groupby
from operator import itemgetter
from typing import Any, NamedTuple

import av

from trtsurgeon.sources.decoding import Unreadable, Video
from trtsurgeon.sources.draining import Decoded
from trtsurgeon.sources.prefetch import Ahead

_SHORTEST_RUN = 16  # packets
_PASSED_AT_ONCE = (
    64  # packets of other sessions, so that an idle one does not race through the file
)


class _Mark(Enum):
    END_OF_RUN = auto()
    PASSING = auto()


class _Syntax(NamedTuple):
    """Of a codec's NAL units."""

    type_of: Callable[[int], int]  # from the first byte
    idr_slices: set[int]
    parameter_sets: set[int]
    length_size_at: int  # in the extradata of MP4 and Matroska


_SYNTAXES = {
    "h264": _Syntax(lambda byte: byte & 31, {5}, {7, 8}, 4),
    "hevc": _Syntax(lambda byte: byte >> 1 & 63, {19, 20}, {33, 34}, 21),
}


def can_be_cut(video: Video) -> bool:
    return video.codec.name in (*_SYNTAXES, "vp9")


def decode_in_turns(
    first: Video, another: Callable[[], Video], count: int, frames_ahead: int
) -> Generator[Decoded]:
    """In order. `another` opens the same file again, for up to `count` sessions in all."""
    with ExitStack() as stack:
        videos = [first]
        with suppress(Unreadable), ThreadPoolExecutor(count) as pool:
            for opening in [pool.submit(another) for _ in range(count - 1)]:
                videos.append(stack.enter_context(closing(opening.result())))
        sessions = [
            stack.enter_context(closing(Ahead(_session(video, turn, len(videos)), frames_ahead)))
            for turn, video in enumerate(videos)
        ]
        longest = 0
        for session in cycle(sessions):
            for length, item in enumerate(session, 1):
                if item is _Mark.END_OF_RUN:
                    # This bounds the GPU's memory: more than a run ahead would gain no speed.
                    longest = max(longest, length)
                    for each in sessions:
                        each.limit(min(longest, frames_ahead))
                    break
                if item is not _Mark.PASSING:
                    yield item
            else:
                break
        list(sessions[0])  # so that it meets the file's end, and knows of any problem there


def _session(video: Video, turn: int, count: int) -> Generator[Decoded | _Mark]:
    for run, packets in groupby(_with_runs(video), itemgetter(0)):
        if run % count != turn:
            yield from (_Mark.PASSING for n, _ in enumerate(packets, 1) if n % _PASSED_AT_ONCE == 0)
            continue
        for _, packet in packets:
            yield from video.decode(packet)
        yield from video.decode(None)
        video.codec.flush_buffers()
        yield _Mark.END_OF_RUN


def _with_runs(video: Video) -> Iterator[tuple[int, av.Packet[Any]]]:
    """An open GOP's keyframe starts no run. Nor does one that needs what another session read."""
    syntax, extradata = _SYNTAXES.get(video.codec.name), video.codec.extradata or b""
    run = length = 0
    header_holds = True  # its parameter sets, until the packets bring others
    for packet in video.packets():
        is_start = packet.is_keyframe and not packet.is_corrupt
        if is_start and syntax:
            types = set(map(syntax.type_of, _unit_headers(bytes(packet), extradata, syntax)))
            if types & syntax.parameter_sets or packet.has_sidedata("new_extradata"):
                header_holds = False
            is_start = bool(types & syntax.idr_slices) and (
                header_holds or types >= syntax.parameter_sets
            )
        if is_start and length >= _SHORTEST_RUN:
            run, length = run + 1, 0
        length += 1
        yield run, packet


def _unit_headers(packet: bytes, extradata: bytes, syntax: _Syntax) -> Iterator[int]:
    """The first byte of each NAL unit. Either a length or a start code goes before it."""
    if not extradata.startswith(b"\1") or len(extradata) <= syntax.length_size_at:
        yield from b"".join(re.findall(b"\0\0\1(.)", packet, re.DOTALL))
        return
    size, place = (extradata[syntax.length_size_at] & 3) + 1, 0
    while place + size < len(packet):
        yield packet[place + size]
        place += size + int.from_bytes(packet[place : place + size], "big")
