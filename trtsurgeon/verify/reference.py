"""The side of a comparison that is taken as the truth."""

from __future__ import annotations

from collections.abc import Callable, Generator, Iterator, Mapping
from contextlib import closing, contextmanager
from dataclasses import dataclass

from trtsurgeon.graph import Model
from trtsurgeon.ops.added_nms import OUTPUT_NAMES, AddedNms
from trtsurgeon.verify.cpu import Run, Tensors, cpu_runner
from trtsurgeon.verify.layout import Group, Layout, find_layout
from trtsurgeon.verify.plain_nms import detect
from trtsurgeon.verify.rounding import rounded_differently


@dataclass(frozen=True)
class Reference:
    model: Model
    _load: Callable[[], Model]
    _run: Run
    _added: AddedNms | None

    def run(self, feed: Tensors) -> Tensors:
        return self._finish(self._run(feed))

    def variants(self, feed: Tensors, precision: str) -> Generator[Tensors, None, None]:
        with closing(rounded_differently(self._load, feed, precision)) as runs:
            yield from map(self._finish, runs)

    def layout(self, feed: Tensors, outputs: Tensors) -> Layout:
        if self._added is not None:
            count, *rows = OUTPUT_NAMES
            return Layout([Group(per_image=True, names=rows)], [count])
        batch = next((len(array) for array in feed.values() if array.ndim > 2), 1)
        return find_layout(self.model, outputs, batch)

    def _finish(self, outputs: Tensors) -> Tensors:
        return outputs if self._added is None else detect(self._added, outputs)


@contextmanager
def open_reference(
    load: Callable[[], Model], title: str, candidate_metadata: Mapping[str, str]
) -> Iterator[Reference]:
    """`load` gives a fresh copy of the model in standard ONNX."""
    model = load()
    added = AddedNms.read(candidate_metadata)
    if added and not {added.boxes, added.scores} <= {value.name for value in model.graph.outputs}:
        added = None  # the reference is not the raw head
    with cpu_runner(model, title) as run:
        yield Reference(model, load, run, added)
