"""The batch and size that a model is to have, and their place in its metadata."""

from __future__ import annotations

import json
import re
from collections.abc import Mapping
from dataclasses import asdict, dataclass
from typing import Literal

from trtsurgeon.errors import REPLACE_AGAIN, BadInput
from trtsurgeon.ops.base import LARGEST_SIDE

RESHAPED_KEY = "trtsurgeon.reshaped"
ANY: Literal["any"] = "any"
LARGEST_BATCH = 1024


@dataclass(frozen=True)
class Wanted:
    """None leaves one as it is."""

    batch: int | Literal["any"] | None = None
    size: tuple[int, int] | None = None  # height and width

    def __bool__(self) -> bool:
        return self.batch is not None or self.size is not None

    @classmethod
    def of(cls, batch: int | str | None, size: tuple[int, int] | None) -> Wanted:
        text = str(batch).strip().lower()
        if batch is None or text == ANY:
            return cls(None if batch is None else ANY, size)
        if not re.fullmatch(r"[0-9]{1,9}", text) or not 1 <= int(text) <= LARGEST_BATCH:
            raise BadInput(
                f"--batch cannot take {batch!r}. Give a number from 1 to {LARGEST_BATCH}, or any."
            )
        return cls(int(text), size)

    @classmethod
    def read(cls, metadata: Mapping[str, str]) -> Wanted:
        """What `replace` gave the model with this metadata."""
        try:
            stored = json.loads(metadata.get(RESHAPED_KEY, "{}"))
            height, width = stored.get("size") or (1, 1)
            if not all(type(side) is int and 0 < side <= LARGEST_SIDE for side in (height, width)):
                raise ValueError(height, width)
            return cls.of(stored.get("batch"), (height, width) if stored.get("size") else None)
        except (ValueError, TypeError, AttributeError, RecursionError, BadInput) as error:
            raise BadInput(f"The metadata '{RESHAPED_KEY}' is damaged. {REPLACE_AGAIN}") from error

    def write(self, metadata: dict[str, str]) -> None:
        """Also into ultralytics' entries, where the model has them."""
        earlier = Wanted.read(metadata)
        both = Wanted(self.batch or earlier.batch, self.size or earlier.size)
        metadata[RESHAPED_KEY] = json.dumps(asdict(both))
        if self.size and "imgsz" in metadata:
            metadata["imgsz"] = str(list(self.size))
        batch = 1 if self.batch == ANY else self.batch  # as its own dynamic exports have it
        if batch and "batch" in metadata:
            metadata["batch"] = str(batch)
        if batch and "args" in metadata:
            metadata["args"] = re.sub(r"'batch': \d+", f"'batch': {batch}", metadata["args"])

    def describe(self) -> str:
        batch = ["any batch" if self.batch == ANY else f"batch {self.batch}"] if self.batch else []
        return " and ".join([*batch, *(["size {}x{}".format(*self.size)] if self.size else [])])
