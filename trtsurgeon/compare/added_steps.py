"""The reference for --add-nms and --end-to-end: their steps in plain numpy."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np

from trtsurgeon.compare.expected import Pool
from trtsurgeon.compare.tables import Table
from trtsurgeon.graph import Array, Tensors
from trtsurgeon.pipeline import Detections, Pipeline, Placement, reference, results
from trtsurgeon.pipeline.reference import Picks

_MOST_BELOW = 4096  # rows under the threshold that a pool holds


@dataclass(frozen=True)
class AddedSteps:
    """For one batch."""

    pipeline: Pipeline
    raw: Mapping[str, Array]  # the network's outputs
    placements: Sequence[Placement] | None

    def run(self, raw: Mapping[str, Array]) -> Tensors:
        found = reference.detections(raw, self.pipeline, self.placements)
        return self._padded(found, self.pipeline.selection.max_detections)

    def best_scores(self) -> Array | None:
        """[images, classes]. None where each row has one class."""
        if self.pipeline.head.field("class"):
            return None
        images = range(reference.image_count(self.raw, self.pipeline.head))
        every = (reference.candidates(self.raw, self.pipeline, image) for image in images)
        return np.array([rows.scores.max(0) for rows in every])

    def pool(self, inner: Pool | None, margin: float) -> Pool:
        """`inner` is that of the network's own selection, where its head has final rows."""
        pipeline, squares = reference.peaks_as_nms(self.pipeline)
        selection = pipeline.selection
        inner = inner if inner and inner.rows.head.fields == pipeline.head.fields else None
        raw = inner.rows.tensors if inner else self.raw
        count = reference.image_count(raw, pipeline.head)
        images = [reference.candidates(raw, pipeline, image) for image in range(count)]
        picks = [self._near(rows.scores, 2 * margin) for rows in images]
        if inner:
            places = [each.anchors + n * inner.rows.capacity for n, each in enumerate(picks)]
            picks = [p.at(np.isin(n, inner.rows.rows)) for p, n in zip(picks, places, strict=True)]
        placements: Sequence[Placement | None] = self.placements or [None] * count

        def finished(steps: Pipeline, picks: Sequence[Picks], with_masks: bool = False) -> Table:
            found = [
                reference.finish(rows, some, steps, placement, with_masks)
                for rows, some, placement in zip(images, picks, placements, strict=True)
            ]
            lengths = np.array(list(map(len, found)))
            outputs = self._padded(found, int(lengths.max()))
            rows = np.flatnonzero(np.arange(lengths.max()) < lengths[:, None])
            return Table(results.results_head(pipeline), outputs, rows).within(outputs)

        def with_masks(which: Array) -> Table:
            owners, places = np.divmod(table.rows[which], table.capacity)
            some = [each.at(places[owners == image]) for image, each in enumerate(picks)]
            by_image = np.argsort(owners, kind="stable")
            return finished(pipeline, some, True).take(np.argsort(by_image))

        table = finished(pipeline, picks)
        unclipped = finished(replace(pipeline, selection=replace(selection, clip=False)), picks)
        for boxes, placement in zip(unclipped.tensors[results.BOXES], placements, strict=True):
            gain = 1 if pipeline.overlaps_in_frame or placement is None else placement.gain
            boxes[:, 2:4] += np.divide(selection.pixel_offset, gain)
        if squares is not None:
            for boxes, each in zip(unclipped.tensors[results.BOXES], picks, strict=True):
                boxes[: len(each.anchors)] = squares[each.anchors]
        added = Pool(
            table,
            np.full(count, selection.max_detections),
            selection.score_threshold,
            selection.iou_threshold if selection.suppression else None,
            selection.class_agnostic,
            selection.best_class and images[0].scores.shape[1] > 1,
            selection.suppression == "fast",
        )
        inner = inner or added
        return replace(
            added if selection.suppression else inner,
            rows=table,
            limits=np.minimum(added.limits, inner.limits),
            threshold=max(added.threshold, inner.threshold),
            best_class=added.best_class or inner.best_class,
            unclipped=unclipped,
            with_masks=with_masks if pipeline.has_masks else None,
        )

    def _near(self, scores: Array, reach: float) -> Picks:
        """The scores that pass, or that would if they moved so far."""
        selection = self.pipeline.selection
        passes = scores > np.float32(selection.score_threshold)
        below = np.sort(scores[~passes & (scores > selection.score_threshold - reach)])
        is_near = passes | (scores >= below[-_MOST_BELOW:].min(initial=np.inf))
        if selection.best_class:
            is_near &= scores >= scores.max(1, keepdims=True) - 2 * reach
        return Picks(*np.nonzero(is_near))

    def _padded(self, found: Sequence[Detections], rows: int) -> Tensors:
        pipeline = self.pipeline
        sized = replace(pipeline, selection=replace(pipeline.selection, max_detections=rows))
        outputs = results.pad(found, sized)
        if pipeline.preparation is None:
            for name in (results.BOXES, results.SCORES):
                outputs[name] = outputs[name].astype(self.raw[pipeline.head.outputs[0]].dtype)
        return outputs
