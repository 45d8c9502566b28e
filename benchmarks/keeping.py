"""Files that a later run of the benchmarks need not make again."""

from __future__ import annotations

import json
import sys
from collections.abc import Callable, Sequence
from pathlib import Path


def make_unless_kept(file: Path, origin: Sequence[object], make: Callable[[], object]) -> None:
    """`origin` is all that the file depends on. A file whose making was cut short is made again."""
    stamp, text = file.with_suffix(".stamp"), json.dumps(origin)
    if file.exists() and stamp.exists() and stamp.read_text() == text:
        print(f"{file.absolute()} is up to date", file=sys.stderr)
        return
    stamp.unlink(missing_ok=True)
    make()
    stamp.write_text(text)
