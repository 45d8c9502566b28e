"""The side of a comparison that is taken as the truth."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import closing, contextmanager
from dataclasses import dataclass, replace
from functools import lru_cache, partial

import numpy as np

from trtsurgeon.compare.candidates import precision_of
from trtsurgeon.compare.close_calls import LastChoices, Nudge, nudges
from trtsurgeon.compare.evidence import ROUNDED, Margins, Rerun
from trtsurgeon.compare.rounding import add_noise, is_exact, rounded_differently
from trtsurgeon.compare.tables import settled
from trtsurgeon.compare.verdict import Expected, Reruns
from trtsurgeon.graph import Array, Model, Tensors, Value
from trtsurgeon.graph.walking import expose
from trtsurgeon.heads import Overrides, read_heads
from trtsurgeon.heads.reading import is_peak_finder
from trtsurgeon.inputs.image_inputs import find_image_inputs
from trtsurgeon.ops.cpu import Run, cpu_runner
from trtsurgeon.pipeline import Detections, Pipeline, Placement, reference, results


@dataclass(frozen=True)
class Reference:
    model: Model
    _with_noise: Callable[[str, frozenset[str]], tuple[Model, Value | None]]
    _run: Run  # it also gives inner tensors
    _choices: LastChoices
    _added: Pipeline | None
    _overrides: Overrides

    def run(self, feed: Tensors) -> Expected:
        tensors = feed | self._run(feed)
        outputs = self._finish(
            {value.name: tensors[value.name] for value in self.model.graph.outputs}
        )
        chosen = outputs if self._added else (value.name for value in self._choices.outputs)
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
        heads = (
            [results.results_head(self._added)]
            if self._added
            else read_heads(self.model, fed | shapes)
        )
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
            yield Rerun(nudged(tensors, added, None, nudge, seed), nudge.cause)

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
        if self._added is None:
            return outputs
        return _padded(reference.detections(outputs, self._added), outputs, self._added)


def nudged(
    outputs: Mapping[str, Array],
    pipeline: Pipeline,
    placements: Sequence[Placement] | None,
    nudge: Nudge,
    seed: int,
) -> Tensors:
    """A pipeline's results with its thresholds moved, and with noise on the scores' ranks."""
    selection = pipeline.selection
    moved = replace(
        selection,
        score_threshold=max(selection.score_threshold - nudge.scores, 0),
        iou_threshold=selection.iou_threshold + nudge.iou,
    )
    pipeline, found = replace(pipeline, selection=moved), []
    for image, at in enumerate(placements or [None] * len(outputs[pipeline.head.outputs[0]])):
        rows = reference.candidates(outputs, pipeline, image)
        noise = np.random.default_rng(seed).uniform(-1, 1, rows.scores.shape) * nudge.jitter
        picks = reference.select(rows, pipeline, at, rows.scores + noise)
        each = reference.finish(rows, picks, pipeline, at)
        found.append(each.where(each.are_shown()))
    return _padded(found, outputs, pipeline)


def _padded(found: Sequence[Detections], raw: Mapping[str, Array], pipeline: Pipeline) -> Tensors:
    outputs = results.pad(found, pipeline)
    if pipeline.preparation is None:
        for name in (results.BOXES, results.SCORES):
            outputs[name] = outputs[name].astype(raw[pipeline.head.outputs[0]].dtype)
    return outputs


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
    added = Pipeline.read(candidate_metadata)
    names = {value.name for value in graph.outputs}
    if added and (added.preparation or not names.issuperset(added.head.outputs)):
        added = None  # it takes frames, or the reference is not the raw head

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
