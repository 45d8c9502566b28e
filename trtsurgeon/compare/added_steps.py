"""The truth for --add-nms and --end-to-end: the pipeline's plain numpy steps around the network."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np

from trtsurgeon.compare.expected import Pool
from trtsurgeon.compare.tables import Table
from trtsurgeon.compare.tolerance import Tolerance
from trtsurgeon.graph import Array, Tensors
from trtsurgeon.heads import Head
from trtsurgeon.pipeline import Pipeline, Placement, reference, results
from trtsurgeon.pipeline.reference import Candidates, Picks

CROPS = "the masks' boxes"
_UNCLIPPED = "the boxes as the NMS sees them"
_MOST_BELOW = 4096  # rows under the threshold that a pool holds


@dataclass(frozen=True)
class AddedSteps:
    """Those after the network, for one batch."""

    pipeline: Pipeline
    placements: Sequence[Placement | None] | None

    @property
    def head(self) -> Head:
        head = results.results_head(self.pipeline)
        return replace(head, crops=CROPS) if self.pipeline.has_masks else head

    def run(self, raw: Mapping[str, Array]) -> tuple[Tensors, Tensors]:
        """The outputs, and the inner tensors that the head names."""
        images, picks = self._candidates(raw), []
        for rows, placement in images:
            chosen = reference.select(rows, self.pipeline, placement)
            if self.pipeline.has_masks:  # a model drops the rows whose masks are empty
                patches = reference.patches(rows, chosen.anchors, self.pipeline)
                chosen = chosen.at(np.array([(p.logits > 0).any() for p in patches], bool))
            picks.append(chosen)
        return self._finish(raw, images, picks, self.pipeline.selection.max_detections, True)

    def pool(self, raw: Mapping[str, Array], inner: Pool | None, tolerance: Tolerance) -> Pool:
        """`inner` is that of the network's own selection, where its head has final rows."""
        selection, head = self.pipeline.selection, self.pipeline.head
        inner = inner if inner and inner.rows.head.fields == head.fields else None
        raw = inner.rows.tensors if inner else raw
        images, picks, reach = self._candidates(raw), [], 2 * tolerance.score
        for image, (rows, _) in enumerate(images):
            below = rows.scores[rows.scores <= np.float32(selection.score_threshold)]
            below = below[below > selection.score_threshold - reach]
            least = np.sort(below)[-_MOST_BELOW:].min(initial=np.inf)
            is_near = (rows.scores > np.float32(selection.score_threshold)) | (rows.scores >= least)
            if selection.best_class:
                is_near &= rows.scores >= rows.scores.max(1, keepdims=True) - 2 * reach
            if inner:
                own = inner.rows.rows[inner.rows.images == image] % inner.rows.capacity
                is_near &= np.isin(np.arange(len(is_near)), own)[:, None]
            picks.append(Picks(*np.nonzero(is_near)))
        table = self._table(raw, images, picks, False)

        def with_masks(which: Array) -> Table:
            owners, places = np.divmod(table.rows[which], table.capacity)
            some = [each.at(places[owners == image]) for image, each in enumerate(picks)]
            in_order = np.argsort(np.argsort(owners, kind="stable"))
            return self._table(raw, images, some, True).take(in_order)

        pool = Pool(
            table,
            np.full(len(images), selection.max_detections),
            selection.score_threshold,
            selection.iou_threshold if selection.suppression else None,
            selection.class_agnostic,
            selection.best_class and images[0][0].scores.shape[1] > 1,
            selection.suppression == "fast",
            unclipped=replace(
                table, tensors={**table.tensors, results.BOXES: table.tensors[_UNCLIPPED]}
            ),
            with_masks=with_masks if self.pipeline.has_masks else None,
        )
        if inner is None:
            return pool
        suppressing = pool if selection.suppression else inner
        return replace(
            pool,
            limits=np.minimum(pool.limits, inner.limits),
            threshold=max(pool.threshold, inner.threshold),
            iou_threshold=suppressing.iou_threshold,
            across_classes=suppressing.across_classes,
            best_class=inner.best_class or pool.best_class,
            least_iou_margin=suppressing.least_iou_margin,
        )

    def _candidates(self, raw: Mapping[str, Array]) -> list[tuple[Candidates, Placement | None]]:
        images = len(raw[self.pipeline.head.outputs[0]])
        placements: Sequence[Placement | None] = self.placements or [None] * images
        return [(reference.candidates(raw, self.pipeline, n), p) for n, p in enumerate(placements)]

    def _table(
        self,
        raw: Mapping[str, Array],
        images: Sequence[tuple[Candidates, Placement | None]],
        picks: Sequence[Picks],
        with_masks: bool,
    ) -> Table:
        lengths = np.array([len(each.anchors) for each in picks])
        outputs, inner = self._finish(raw, images, picks, int(lengths.max()), with_masks)
        rows = np.flatnonzero(np.arange(lengths.max()) < lengths[:, None])
        return Table(self.head, outputs | inner, rows).within(outputs)

    def _finish(
        self,
        raw: Mapping[str, Array],
        images: Sequence[tuple[Candidates, Placement | None]],
        picks: Sequence[Picks],
        capacity: int,
        with_masks: bool,
    ) -> tuple[Tensors, Tensors]:
        pipeline, found = self.pipeline, []
        crops, unclipped = np.zeros((2, len(images), capacity, 4 + pipeline.is_rotated))
        for image, ((rows, placement), chosen) in enumerate(zip(images, picks, strict=True)):
            found.append(reference.finish(rows, chosen, pipeline, placement, with_masks))
            boxes = crops[image, : len(chosen.anchors)] = rows.boxes[chosen.anchors]
            unclipped[image, : len(boxes)] = reference.nms_geometry(boxes, pipeline, placement)[0]
        unclipped[..., 2:4] += pipeline.selection.pixel_offset
        sized = replace(pipeline, selection=replace(pipeline.selection, max_detections=capacity))
        outputs = results.pad(found, sized)
        if pipeline.preparation is None:
            for name in (results.BOXES, results.SCORES):
                outputs[name] = outputs[name].astype(raw[pipeline.head.outputs[0]].dtype)
        return outputs, {CROPS: crops, _UNCLIPPED: unclipped}
