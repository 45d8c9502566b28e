"""Files that a later run of the benchmarks need not make again."""

from __future__ import annotations

import json
import sys
from collections.abc import Callable, Sequence
from pathlib import Path


def make_unless_kept(file: Path, origin: Sequence[object], make: Callable[[], object]) -> None:
    """It is made again if `origin` has changed, or if its making was cut short."""
    stamp, text = file.with_suffix(".stamp"), json.dumps(origin)
    if file.exists() and stamp.exists() and stamp.read_text() == text:
        print(f"{file.absolute()} is up to date", file=sys.stderr)
        return
    stamp.unlink(missing_ok=True)
    make()
    stamp.write_text(text)
