"""The original model in onnxruntime, which a candidate is compared with."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import cache, lru_cache, partial
from pathlib import Path

import numpy as np

from trtsurgeon.compare.added_steps import AddedSteps
from trtsurgeon.compare.expected import Expected, Pool
from trtsurgeon.compare.graph_pool import graph_pool
from trtsurgeon.compare.last_choices import LastChoices
from trtsurgeon.compare.padding import real_rows
from trtsurgeon.compare.rounding import add_noise, is_exact
from trtsurgeon.compare.tables import Table, settled
from trtsurgeon.compare.tolerance import MIN_SCORE
from trtsurgeon.errors import BadInput
from trtsurgeon.graph import Array, Model, Tensors
from trtsurgeon.graph.walking import exposing
from trtsurgeon.heads import BOX_FORMATS, Head, Overrides, read_heads
from trtsurgeon.heads.reading import is_peak_finder
from trtsurgeon.inputs.drawn import Guesses
from trtsurgeon.inputs.image_inputs import find_image_inputs
from trtsurgeon.ops.cpu import on_cpu
from trtsurgeon.pipeline import FRAMES, FramePipeline, Pipeline, reference, results
from trtsurgeon.rules.standard import standard_model
from trtsurgeon.runners.candidates import precision_of

NoisyRun = Callable[[Tensors, float], Tensors]


class Reference:
    """A model in onnxruntime, with the steps that `replace` added to the candidate."""

    def __init__(
        self, path: Path, candidate_metadata: Mapping[str, str], overrides: Overrides | None = None
    ) -> None:
        self._load = partial(standard_model, path, candidate_metadata)
        self.model = model = self._load()
        self._overrides = overrides or Overrides({})
        self._own = FramePipeline.read(model.metadata)
        self.added = None if self._own else _added_steps(model, candidate_metadata)
        # None unless one of the two sides is an end-to-end model.
        self.frames = self.added if isinstance(self.added, FramePipeline) else self._own
        self._choices = LastChoices(model)
        self._is_half, self._is_exact = precision_of(model) != "fp32", is_exact(model)
        self._heads = lru_cache(maxsize=4)(lambda shapes: read_heads(model, dict(shapes)))
        self._noisy = cache(self._open_noisy)
        peak_finders = (node for node in model.graph.nodes if is_peak_finder(node))
        heatmaps = (value for node in peak_finders for value in node.reads() if value.rank == 4)
        inner = [value for value in (*self._choices.inputs, *heatmaps) if value.producer]
        with exposing(model.graph, inner):
            self._run = on_cpu(model, str(path))

    def run(self, feed: Tensors) -> Expected:
        given, placements = feed, None
        if isinstance(self.added, FramePipeline):
            frames = list(self.added.reordered(feed[FRAMES]))
            feed, placements = reference.network_feed(frames, self.added)
        tensors = feed | self._run(feed)
        raw = {value.name: tensors[value.name] for value in self.model.graph.outputs}
        steps = self.added and AddedSteps(self.added, raw, placements)
        finish = steps.run if steps else self._with_boolean_masks

        def pool(head: Head, margin: float) -> Pool | None:
            head = steps.pipeline.head if steps else head
            inner = graph_pool(self._choices, tensors, head, margin) if head.selection else None
            return steps.pool(inner, margin) if steps else inner

        def rounded(precision: str, strength: float) -> Tensors | None:
            run = self._noisy(precision)
            return None if run is None else finish(run(feed, strength))

        expected = replace(
            self.read(finish(raw), given), inner=tensors, pool=cache(pool), rounded=rounded
        )
        if steps:
            return replace(expected, best_scores=steps.best_scores)
        if self._is_exact:
            return expected
        return replace(expected, variants=cache(partial(self._choices.variants, tensors)))

    def guess(self, feed: Tensors) -> Guesses | None:
        """None where the model's boxes have no place in the picture."""
        expected = self.run(feed)
        for head in (head for head in expected.heads if head.box_format in BOX_FORMATS):
            rows = Table.of(head, expected.outputs)
            rows = real_rows(rows, rows) if head.selection else rows
            if rows.confidence is None or not expected.image_size:
                continue
            detections = int((rows.confidence >= MIN_SCORE).sum())
            if not len(rows) and (pool := expected.pool(head, 0.5)):
                rows = pool.rows
            rows = rows.take((rows.images == 0) & rows.are_finite())
            assert rows.corners is not None and rows.confidence is not None
            units = np.tile(expected.image_size[::-1], 2) if rows.is_normalized else 1
            return Guesses(rows.corners * units, rows.confidence, detections)
        return None

    def read(self, outputs: Mapping[str, Array], feed: Mapping[str, Array]) -> Expected:
        """Outputs that are at hand. `feed` may be empty."""
        shapes = {name: array.shape for name, array in outputs.items()}
        fed = {name: array.shape for name, array in feed.items()}
        heads: Sequence[Head]
        if pipeline := self._own or self.added:
            heads = [results.results_head(pipeline)]
        else:
            heads = self._heads(tuple((fed | shapes).items()))
        if self.frames and FRAMES in fed:
            sizes = {(fed[FRAMES][1], fed[FRAMES][2])}
        else:
            images = find_image_inputs(self.model.graph.fed_inputs, fed)
            sizes = {(i.height or 0, i.width or 0) for i in images if i.batch or i.channels == 3}
        height, width = sizes.pop() if len(sizes) == 1 else (0, 0)
        return Expected(
            outputs,
            [settled(head, outputs) for head in self._overrides.apply(heads, shapes)],
            image_size=(height, width) if height and width else None,
            is_half=self._is_half,
            is_exact=self._is_exact,
            has_early_choices=self._choices.has_early_choices,
        )

    def _open_noisy(self, precision: str) -> NoisyRun | None:
        model = self._load()
        if (knob := add_noise(model, precision)) is None:
            return None
        run = on_cpu(model, "the reference with noise")
        return lambda feed, strength: run({**feed, knob.name: np.array(strength, np.float32)})

    def _with_boolean_masks(self, outputs: Tensors) -> Tensors:
        if not self._own or not self._own.has_masks:
            return outputs
        masks = results.as_booleans(outputs[results.MASKS], self._own.preparation.width)
        return outputs | {results.MASKS: masks}


def _added_steps(model: Model, candidate_metadata: Mapping[str, str]) -> Pipeline | None:
    added = Pipeline.read(candidate_metadata)
    if added is None:
        return None
    names = {value.name for value in (*model.graph.inputs, *model.graph.outputs)}
    if added.preparation is None:  # the reference may have the NMS too
        return added if names.issuperset(added.head.outputs) else None
    needed = {added.preparation.input, *added.head.outputs, *filter(None, [added.head.prototypes])}
    if missing := needed - names:
        raise BadInput(
            f"The candidate was made from a model with '{min(missing)}', which the reference "
            "lacks. Name the model that it was made from."
        )
    return added
