"""The side of a comparison that is taken as the truth."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping
from contextlib import closing, contextmanager
from dataclasses import dataclass, replace
from functools import lru_cache, partial

from trtsurgeon.compare.candidates import precision_of
from trtsurgeon.compare.close_calls import LastChoices, nudges
from trtsurgeon.compare.evidence import ROUNDED, Margins, Rerun
from trtsurgeon.compare.plain_nms import detect
from trtsurgeon.compare.rounding import add_noise, is_exact, rounded_differently
from trtsurgeon.compare.tables import settled
from trtsurgeon.compare.verdict import Expected, Reruns
from trtsurgeon.graph import Array, Model, Tensors, Value
from trtsurgeon.graph.walking import expose
from trtsurgeon.heads import Field, Head, Overrides, read_heads
from trtsurgeon.heads.reading import is_peak_finder
from trtsurgeon.inputs.image_inputs import find_image_inputs
from trtsurgeon.ops.added_nms import OUTPUT_NAMES, AddedNms
from trtsurgeon.ops.cpu import Run, cpu_runner

_COUNT, _BOXES, _SCORES, _CLASSES = OUTPUT_NAMES
_ADDED_NMS = Head(
    (Field(_BOXES, "box", 0, 4), Field(_SCORES, "score", 0, 1), Field(_CLASSES, "class", 0, 1)),
    row_axes=2,
    selection="nms",
    box_format="xyxy",
    count=_COUNT,
)


@dataclass(frozen=True)
class Reference:
    model: Model
    _with_noise: Callable[[str, frozenset[str]], tuple[Model, Value | None]]
    _run: Run  # it also gives inner tensors
    _choices: LastChoices
    _added: AddedNms | None
    _overrides: Overrides

    def run(self, feed: Tensors) -> Expected:
        tensors = feed | self._run(feed)
        outputs = self._finish(
            {value.name: tensors[value.name] for value in self.model.graph.outputs}
        )
        chosen = OUTPUT_NAMES if self._added else (value.name for value in self._choices.outputs)
        return replace(
            self.read(outputs, feed),
            inner=tensors,
            chosen=frozenset(chosen),
            close_calls=partial(self._close_calls, tensors),
            rounded=partial(self._rounded, feed),
        )

    def read(self, outputs: Mapping[str, Array], feed: Mapping[str, Array]) -> Expected:
        """Outputs of the model that are at hand. `feed` may be empty."""
        graph = self.model.graph
        shapes = {name: array.shape for name, array in outputs.items()}
        fed = {name: array.shape for name, array in feed.items()}
        heads = [_ADDED_NMS] if self._added else read_heads(self.model, fed | shapes)
        images = find_image_inputs([value for value in graph.fed_inputs if value.rank == 4], fed)
        sizes = {(image.height, image.width) for image in images}
        height, width = sizes.pop() if len(sizes) == 1 else (None, None)
        return Expected(
            outputs,
            [settled(head, outputs) for head in self._overrides.apply(heads, shapes)],
            image_size=(height, width) if height and width else None,
            is_half=precision_of(self.model) != "fp32",
            is_exact=is_exact(self.model),
        )

    def _close_calls(self, tensors: Tensors, margins: Margins) -> Reruns:
        if (added := self._added) is None:
            yield from self._choices.reruns(tensors, margins)
            return
        for seed, nudge in enumerate(nudges(margins)):
            moved = replace(
                added,
                score_threshold=added.score_threshold - nudge.scores,
                iou_threshold=added.iou_threshold + nudge.iou,
            )
            yield Rerun(detect(moved, tensors, nudge.jitter, seed), nudge.cause)

    def _rounded(
        self, feed: Tensors, precision: str, unwanted: frozenset[str], is_search: bool
    ) -> Reruns:
        model, strength = self._with_noise(precision, unwanted)
        if strength is None:
            return
        with closing(rounded_differently(model, strength, feed, is_search)) as runs:
            for outputs in runs:
                yield Rerun(self._finish(outputs), ROUNDED, self._choices.has_early_choices)

    def _finish(self, outputs: Tensors) -> Tensors:
        return outputs if self._added is None else detect(self._added, outputs)


@contextmanager
def open_reference(
    load: Callable[[], Model],
    title: str,
    candidate_metadata: Mapping[str, str],
    overrides: Overrides | None = None,
) -> Iterator[Reference]:
    """`load` gives a fresh copy of the model in standard ONNX."""
    model = load()
    graph = model.graph
    added = AddedNms.read(candidate_metadata)
    if added and not {added.boxes, added.scores} <= {value.name for value in graph.outputs}:
        added = None  # the reference is not the raw head

    @lru_cache(maxsize=1)
    def with_noise(precision: str, unwanted: frozenset[str]) -> tuple[Model, Value | None]:
        copy = load()
        return copy, add_noise(copy, precision, unwanted)

    choices = LastChoices(model)
    heatmaps = (
        v for node in graph.nodes if is_peak_finder(node) for v in node.reads() if v.rank == 4
    )
    own = len(graph.outputs)
    expose(graph, [value for value in (*choices.inputs, *heatmaps) if value.producer])
    with cpu_runner(model, title) as run:
        for _ in graph.outputs[own:]:
            graph.outputs.pop()
        yield Reference(model, with_noise, run, choices, added, overrides or Overrides({}))
