"""The GPUs that the plugin library has code for, spelled as in CMake's CUDAARCHS."""

from __future__ import annotations

import re
from collections.abc import Iterable
from pathlib import Path

_RECORD = re.compile(rb"trtsurgeon-architectures:([\w,-]*)\0")
_ENTRY = re.compile(r"(\d+)(\d)([af]?)(?:-(real|virtual))?")


def compiled_for(library: Path) -> tuple[str, ...]:
    """Empty if the library does not say, or left the choice to nvcc, as "all-major" does."""
    record = _RECORD.search(library.read_bytes())
    entries = record[1].decode().split(",") if record else []
    return tuple(entries) if all(map(_ENTRY.fullmatch, entries)) else ()


def covers(architectures: Iterable[str], capability: tuple[int, int]) -> bool:
    for entry in filter(None, map(_ENTRY.fullmatch, architectures)):
        target, suffix, form = (int(entry[1]), int(entry[2])), entry[3], entry[4]
        # Machine code runs within its generation. The driver compiles PTX for any later one.
        reaches = target[0] == capability[0] or (form != "real" and not suffix)
        if capability == target or (capability > target and reaches and suffix != "a"):
            return True
    return False
