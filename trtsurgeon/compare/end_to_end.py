"""The truth for a model that takes frames: the original network, between plain numpy steps."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import closing
from dataclasses import dataclass, replace
from functools import partial
from itertools import chain, zip_longest

import numpy as np

from trtsurgeon.compare.close_calls import nudges
from trtsurgeon.compare.evidence import Margins, Rerun
from trtsurgeon.compare.reference import Reference, nudged
from trtsurgeon.compare.verdict import Expected, Reruns
from trtsurgeon.errors import BadInput
from trtsurgeon.graph import Array, Dim, Tensors
from trtsurgeon.pipeline import FRAMES, FramePipeline, Placement, reference, results

_CROPS = "the masks' boxes"
Finish = Callable[[Mapping[str, Array]], Tensors]


@dataclass(frozen=True)
class FrameReference:
    network: Reference
    pipeline: FramePipeline
    has_steps: bool  # the reference is an end-to-end model itself

    @classmethod
    def of(cls, network: Reference, candidate_metadata: Mapping[str, str]) -> FrameReference | None:
        """None unless one of the two sides is an end-to-end model."""
        if own := FramePipeline.read(network.model.metadata):
            return cls(network, own, has_steps=True)
        pipeline = FramePipeline.read(candidate_metadata)
        if pipeline is None:
            return None
        graph, head = network.model.graph, pipeline.head
        needed = {pipeline.preparation.input, *head.outputs, *filter(None, [head.prototypes])}
        if missing := needed - {value.name for value in (*graph.inputs, *graph.outputs)}:
            raise BadInput(
                f"The candidate was made from a model with '{min(missing)}', which the reference "
                "lacks. Name the model that it was made from."
            )
        return cls(network, pipeline, has_steps=False)

    @property
    def batch(self) -> Dim:
        name = FRAMES if self.has_steps else self.pipeline.preparation.input
        image = next(value for value in self.network.model.graph.inputs if value.name == name)
        return (image.shape or ("batch",))[0]

    def run(self, feed: Tensors) -> Expected:
        frames, pipeline = feed[FRAMES], self.pipeline
        if self.has_steps:
            raw = self.network.run(feed)
            outputs = self._with_boolean_masks(raw.outputs)
            return self._expected(outputs, raw, self._with_boolean_masks, frames)
        network_feed, placements = reference.network_feed(
            list(pipeline.reordered(frames)), pipeline
        )
        raw = self.network.run(network_feed)

        def finish(changed: Mapping[str, Array]) -> Tensors:
            return self._detect({**raw.outputs, **changed}, placements)

        found, boxes = [], []
        for image, placement in enumerate(placements):
            rows = reference.candidates(raw.outputs, pipeline, image)
            picks = reference.select(rows, pipeline, placement)
            each = reference.finish(rows, picks, pipeline, placement)
            kept = each.are_shown()
            found.append(each.where(kept))
            boxes.append(rows.boxes[picks.anchors[kept]])
        expected = self._expected(results.pad(found, pipeline), raw, finish, frames)
        return replace(
            expected,
            heads=[replace(head, crops=_CROPS) for head in expected.heads],
            inner={_CROPS: self._padded(boxes)} if pipeline.has_masks else {},
            close_calls=partial(self._close_calls, raw, placements, finish),
        )

    def _expected(self, outputs: Tensors, raw: Expected, finish: Finish, frames: Array) -> Expected:
        return Expected(
            outputs,
            [results.results_head(self.pipeline)],
            image_size=(frames.shape[1], frames.shape[2]),
            is_half=raw.is_half,
            chosen=frozenset(outputs),
            close_calls=partial(_reruns, finish, raw.close_calls),
            rounded=lambda precision, _, is_search: _reruns(
                finish, raw.rounded, precision, frozenset(), is_search
            ),
        )

    def _with_boolean_masks(self, outputs: Mapping[str, Array]) -> Tensors:
        width = self.pipeline.preparation.width
        return {
            name: results.as_booleans(array, width) if name == results.MASKS else array
            for name, array in outputs.items()
        }

    def _detect(self, raw: Mapping[str, Array], placements: Sequence[Placement]) -> Tensors:
        return results.pad(reference.detections(raw, self.pipeline, placements), self.pipeline)

    def _padded(self, crops: Sequence[Array]) -> Array:
        padded = np.zeros((len(crops), self.pipeline.selection.max_detections, 4))
        for rows, boxes in zip(padded, crops, strict=True):
            rows[: len(boxes)] = boxes
        return padded

    def _close_calls(
        self, raw: Expected, placements: Sequence[Placement], finish: Finish, margins: Margins
    ) -> Reruns:
        """Of the added steps and of the network's own last choices, in turn."""

        def of_the_steps() -> Iterator[Rerun]:
            for seed, nudge in enumerate(nudges(margins)):
                outputs = nudged(raw.outputs, self.pipeline, placements, nudge, seed)
                yield Rerun(outputs, nudge.cause)

        with closing(_reruns(finish, raw.close_calls, margins)) as of_the_network:
            yield from filter(
                None, chain.from_iterable(zip_longest(of_the_steps(), of_the_network))
            )


def _reruns(finish: Finish, start: Callable[..., Reruns], *arguments: object) -> Reruns:
    with closing(start(*arguments)) as reruns:
        for rerun in reruns:
            yield replace(rerun, outputs=finish(rerun.outputs))
