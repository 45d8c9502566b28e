"""What the plugin library was compiled for: a CUDA, and GPUs as CMake's CUDAARCHS spells them."""

from __future__ import annotations

import re
from collections.abc import Iterable
from pathlib import Path

_RECORD = re.compile(rb"trtsurgeon-architectures:([\w,-]*)\0")
_ENTRY = re.compile(r"(\d+)(\d)([af]?)(?:-(real|virtual))?")
_CUDA_RECORD = re.compile(rb"trtsurgeon-cuda:(\d+)\0")
_JETSONS = {(7, 2), (8, 7), (10, 1), (11, 0)}

Version = tuple[int, int]


def cuda_version(number: int) -> Version:
    """CUDA writes 12.6 as 12060."""
    return number // 1000, number % 1000 // 10


def compiled_with(library: Path) -> Version:
    record = _CUDA_RECORD.search(library.read_bytes())
    return cuda_version(int(record[1])) if record else (13, 0)  # all that lack a record


def compiled_for(library: Path) -> tuple[str, ...]:
    """Empty if the library does not say, or left the choice to nvcc, as "all-major" does."""
    record = _RECORD.search(library.read_bytes())
    entries = record[1].decode().split(",") if record else []
    return tuple(entries) if all(map(_ENTRY.fullmatch, entries)) else ()


def covers(architectures: Iterable[str], capability: Version, with_ptx: bool = True) -> bool:
    for entry in filter(None, map(_ENTRY.fullmatch, architectures)):
        target, suffix, form = (int(entry[1]), int(entry[2])), entry[3], entry[4]
        if capability < target or (suffix == "a" and capability != target):
            continue
        in_generation = target[0] == capability[0]
        # Machine code runs within its generation, but a Jetson shares it with no other GPU.
        has_jetson = bool({capability, target} & _JETSONS)
        if form != "virtual" and (capability == target or (in_generation and not has_jetson)):
            return True
        # The driver compiles PTX for any later GPU.
        if form != "real" and with_ptx and (in_generation or not suffix):
            return True
    return False
