"""The metadata that says which outputs are padded, and which outputs count their rows."""

from __future__ import annotations

import json
from collections.abc import Mapping, MutableMapping
from dataclasses import asdict, dataclass

from trtsurgeon.errors import REPLACE_AGAIN, BadInput

COUNTS_KEY = "trtsurgeon.counts"


@dataclass(frozen=True)
class Count:
    output: str  # holds the number of real rows; one for each image if the rows are on axis 1
    axis: int


def read_counts(metadata: Mapping[str, str]) -> dict[str, Count]:
    try:
        entries = json.loads(metadata.get(COUNTS_KEY, "{}"))
        return {name: Count(entry["output"], entry["axis"]) for name, entry in entries.items()}
    except (ValueError, KeyError, TypeError, AttributeError) as error:
        raise BadInput(
            f"The model's '{COUNTS_KEY}' metadata is damaged. {REPLACE_AGAIN}"
        ) from error


def write_counts(metadata: MutableMapping[str, str], counts: Mapping[str, Count]) -> None:
    if counts:
        metadata[COUNTS_KEY] = json.dumps({name: asdict(count) for name, count in counts.items()})
