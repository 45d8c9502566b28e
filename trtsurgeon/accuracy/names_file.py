"""Reading the class names of --names: a text file, a data.yaml, or JSON."""

from __future__ import annotations

import json
import re
from pathlib import Path

from trtsurgeon.accuracy.yolo_data import read_yolo_names
from trtsurgeon.accuracy.yolo_labels import lines_of
from trtsurgeon.errors import BadInput
from trtsurgeon.files import require_file


def read_names(path: Path) -> list[str]:
    """In the order of their classes."""
    require_file(path, "a text file with one class name on each line")
    readers = {".yaml": read_yolo_names, ".yml": read_yolo_names, ".json": _from_json}
    if names := readers.get(path.suffix.lower(), _from_text)(path):
        return names
    raise BadInput(f"{path} has no names. Write one on each line, in the order of the classes.")


def _from_text(path: Path) -> list[str]:
    """Lines may begin with their class's number, as in `0: person`. Blank ones between are kept."""
    lines = dict(lines_of(path))
    numbered = [re.fullmatch(rf"{n}[\s:,;]+(.+)", line) for n, line in enumerate(lines.values())]
    if all(numbered):
        return [match[1] for match in numbered if match]
    return [lines.get(number, "") for number in range(1, max(lines) + 1)]


def _from_json(path: Path) -> list[str]:
    try:
        names = json.loads(path.read_bytes())
    except (ValueError, RecursionError) as error:
        raise BadInput(f"{path} is not JSON ({error}). Mend it.") from error
    if isinstance(names, dict):
        names = names.get("id2label", names)  # as in transformers' config.json
    if isinstance(names, dict):
        names = [names.get(str(number)) for number in range(len(names))]
    if not isinstance(names, list) or not all(isinstance(name, str) for name in names):
        raise BadInput(
            f'{path} lists no class names. Write ["cat", "dog"], or {{"0": "cat", "1": "dog"}} '
            "with no number left out."
        )
    return names
