"""Writing to the terminal. Users' names and paths are printed as text, never as markup."""

from __future__ import annotations

import io
import sys
from collections.abc import Iterable, Mapping, Sequence

from rich.console import Console
from rich.text import Text

console = Console(soft_wrap=True, highlight=False)
errors = Console(stderr=True, soft_wrap=True, highlight=False)

STYLES = {
    **dict.fromkeys(["match", "pass"], "green"),
    **dict.fromkeys(["rounding", "empty", "inconclusive", "slows"], "yellow"),
    **dict.fromkeys(["differs", "missing", "differ", "stops", "corrupts"], "red"),
}


def escape_what_cannot_be_encoded() -> None:
    """So that a name with an accent does not end the run where the output is ASCII."""
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")


def plain(text: str, style: str = "") -> Text:
    """Control characters in a name could steer the terminal, so they are spelled out."""
    return Text("".join(c if c.isprintable() or c == "\n" else ascii(c)[1:-1] for c in text), style)


def say(text: str, style: str = "") -> None:
    console.print(plain(text, style))


def table(rows: Sequence[Sequence[str]]) -> None:
    """Aligned columns that never wrap, so that a pipe gets whole lines."""
    cells = [[plain(cell, STYLES.get(cell, "")) for cell in row] for row in rows]
    widths = [max(cell.cell_len for cell in column) for column in zip(*cells, strict=True)]
    for row in cells:
        for cell, width in zip(row[:-1], widths, strict=False):
            cell.pad_right(width - cell.cell_len)
        line = Text("  ").join([Text(), *row])
        line.rstrip()
        console.print(line)


def some(names: Iterable[str], most: int = 3) -> str:
    listed = list(names)
    return ", ".join(listed[:most]) + (
        f" and {len(listed) - most} more" if len(listed) > most else ""
    )


def counted(counts: Mapping[str, int]) -> str:
    return ", ".join(f"{count} {name}" for name, count in counts.items()) or "none"


def show_error(message: str) -> None:
    errors.print(Text("Error: ", "bold red") + plain(message))
