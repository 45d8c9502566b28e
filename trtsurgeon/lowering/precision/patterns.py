"""Writing the --keep-fp32 patterns that match some nodes and no others."""

from __future__ import annotations

import glob
import re
import shlex
from collections.abc import Collection, Iterable


def patterns_for(chosen: Collection[str], names: Collection[str]) -> list[str]:
    """A module whose nodes among `names` are all chosen becomes one pattern."""
    others = [name for name in names if name not in chosen]

    def pattern(name: str) -> str:
        for separator in re.finditer(r"(?<=.)[/.]", name):
            module = name[: separator.end()]
            is_shared = sum(other.startswith(module) for other in chosen) > 1
            if is_shared and not any(other.startswith(module) for other in others):
                return glob.escape(module) + "*"
        return glob.escape(name)

    return list(dict.fromkeys(map(pattern, chosen)))


def keep_flags(patterns: Iterable[str]) -> str:
    return " ".join(f"--keep-fp32 {shlex.quote(pattern)}" for pattern in patterns)
