"""Which of a model's detections are kept, and what their classes are called."""

from __future__ import annotations

import difflib
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace

import numpy as np

from trtsurgeon.errors import BadInput
from trtsurgeon.pipeline import Detections, Head, Pipeline
from trtsurgeon.pipeline.results import class_names

Classes = str | int | Iterable[str | int] | None  # "person,car", 0 or ["person", 2]


class Filter:
    def __init__(
        self,
        pipeline: Pipeline,
        score_threshold: float | None,
        classes: Classes,
        names: Sequence[str] | None,
    ) -> None:
        self._is_renamed = names is not None
        head = pipeline.head if names is None else _renamed(pipeline.head, names)
        self.pipeline = replace(pipeline, head=head)  # with the names that the results have
        self._threshold = _threshold(score_threshold, pipeline.selection.score_threshold)
        self._classes = None if classes is None else set(_numbers(classes, head))
        if self._classes == set():
            raise BadInput("--classes is empty. Name some, as in person,car, or leave it out.")

    def __call__(self, found: Detections) -> Detections:
        if self._threshold is not None:
            found = found[found.scores > self._threshold]
        if self._classes is not None:
            found = found.of_classes(*self._classes)
        if self._is_renamed:
            found = replace(found, names=class_names(found.classes, self.pipeline.head))
        return found


def _threshold(asked: float | None, own: float) -> np.float32 | None:
    """None where the model's own does it."""
    if asked is None or np.float32(asked) == np.float32(own):
        return None
    if not 0 <= asked <= 1:
        raise BadInput("--score-threshold must lie from 0 to 1.")
    if asked < own:
        raise BadInput(
            f"This model keeps only scores above {own:g}, so it cannot give those down to "
            f"{asked:g}. Run `trtsurgeon replace --end-to-end --score-threshold {asked:g}` on the "
            "original model, and build again."
        )
    return np.float32(asked)


def class_count(head: Head) -> int | None:
    scores = head.field("score")
    return head.class_count if scores is None or head.field("class") else scores.width


def _renamed(head: Head, names: Sequence[str]) -> Head:
    """Lists differ on whether they name a background class, and on what a blank line means."""
    listed, count = list(names), class_count(head)
    if "" in listed and count is None:
        raise BadInput(
            f"Line {listed.index('') + 1} of --names is blank, which may or may not stand for a "
            "class. Remove it, or write a name there."
        )
    if len(listed) != count:
        listed = list(filter(None, listed))
    if head.background is not None and count == len(listed) + 1:
        listed.insert(head.background, "background")
    if count not in (None, len(listed)):
        raise BadInput(
            f"--names gives {len(listed)} names, and the model has {count} classes. Give one name "
            "on each line, in the order of the classes, with no heading."
        )
    return replace(head, class_names=tuple(name or str(n) for n, name in enumerate(listed)))


def _numbers(classes: str | int | Iterable[str | int], head: Head) -> Iterator[int]:
    """A name goes before a number, since a class may be called 7."""
    names = [plain(name) for name in head.class_names]
    count = class_count(head) or len(names)
    for given in [classes] if isinstance(classes, str | int | np.integer) else classes:
        is_text = isinstance(given, str)
        text = plain(str(given))
        for word in [text] if text in names else filter(None, map(str.strip, text.split(","))):
            if is_text and word in names:
                yield from (number for number, name in enumerate(names) if name == word)
            elif word.isdecimal() and (not count or int(word) < count):
                yield int(word)
            else:
                raise BadInput(f"The model has no class {word!r}. {_cure(word, names, count)}")


def plain(name: str) -> str:
    """Tools differ on `Traffic light` and `traffic_light`."""
    return " ".join(name.casefold().replace("_", " ").split())


def _cure(word: str, names: Sequence[str], count: int) -> str:
    numbers = f"a number from 0 to {count - 1}" if count else "a number"
    if not names:
        return f"Its classes have no names: give {numbers}, or add --names."
    nearest = difflib.get_close_matches(word, names, 5, cutoff=0)
    return f"Give --classes {numbers}, or a name such as {', '.join(nearest)}."
