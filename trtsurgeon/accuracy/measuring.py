"""Running a detector over labelled images, and computing its mAP."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from contextlib import closing
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from trtsurgeon.accuracy.classes import left_out, match_classes
from trtsurgeon.accuracy.dataset import Dataset, Sample
from trtsurgeon.accuracy.detectors import Detector, Start
from trtsurgeon.accuracy.findings import Findings
from trtsurgeon.accuracy.metric import Precision, average_precision, labelled_kinds, limit_notes
from trtsurgeon.errors import BadInput, SurgeonError
from trtsurgeon.graph import Array, Tensors
from trtsurgeon.pipeline import Detections, Placement, reference
from trtsurgeon.progress import log
from trtsurgeon.runtime.runner import Runner
from trtsurgeon.sources.photos import read_image
from trtsurgeon.sources.prefetch import prefetched


@dataclass(frozen=True)
class Measurement:
    findings: list[Findings]
    precisions: dict[str, Precision]  # by the kind of mAP

    @property
    def map(self) -> dict[str, float]:
        return {kind: float(np.nanmean(each.overall)) for kind, each in self.precisions.items()}

    @property
    def map50(self) -> dict[str, float]:
        return {kind: float(np.nanmean(each.at_half)) for kind, each in self.precisions.items()}


@dataclass(frozen=True)
class _Batch:
    samples: list[Sample]  # with their labels in pixels
    inputs: Tensors | list[Array]  # a feed, or frames
    placements: Sequence[Placement] = ()  # of a feed


class Trial:
    """A detector and data that fit each other."""

    def __init__(self, detector: Detector, dataset: Dataset) -> None:
        self.detector, self._dataset = detector, dataset
        names = detector.pipeline.head.class_names
        classes = detector.classes_for(len(dataset.categories))
        self._places = match_classes(dataset, str(detector.path), names, classes)
        self.kinds = labelled_kinds(dataset, detector.kinds, detector.points)
        self.notes = [
            f"{dataset.path} has no {kind} labels, so there is no {kind} mAP."
            for kind in detector.kinds
            if kind not in self.kinds
        ]
        self.notes += limit_notes(dataset, self.kinds)
        self.notes += left_out(dataset, str(detector.path), names, self._places)

    def measure(self, title: str, start: Start | None = None) -> Measurement:
        """`start` runs another model with the same inputs and outputs in the detector's place."""
        samples: list[Sample] = []
        findings: list[Findings] = []
        with closing((start or self.detector.start)()) as runner:
            for batch in prefetched(self._load, self._chunks()):
                log.info("%s: image %d of %d", title, len(samples) + 1, len(self._dataset.samples))
                samples += batch.samples
                found = self._detect(runner, batch)
                findings += map(self._kept, batch.samples, found)
        log.info("%s: computing mAP", title)
        labelled = replace(self._dataset, samples=tuple(samples))
        precisions = {kind: average_precision(labelled, findings, kind) for kind in self.kinds}
        return Measurement(findings, precisions)

    def _chunks(self) -> Iterator[Sequence[Sample]]:
        # An engine takes frames of one size at a time.
        samples, step = (
            self._dataset.samples,
            1 if self.detector.takes_frames else self.detector.batch,
        )
        return (samples[start : start + step] for start in range(0, len(samples), step))

    def _load(self, samples: Sequence[Sample]) -> _Batch:
        pipeline = self.detector.pipeline
        frames = [read_image(sample.image) for sample in samples]
        sized = [s.in_pixels(*frame.shape[:2]) for s, frame in zip(samples, frames, strict=True)]
        frames += frames[-1:] * (self.detector.batch - len(frames))
        if not self.detector.takes_frames:
            return _Batch(sized, *reference.network_feed(frames, pipeline))
        return _Batch(sized, [np.ascontiguousarray(pipeline.reordered(f)) for f in frames])

    def _detect(self, runner: Runner, batch: _Batch) -> list[Detections]:
        try:
            if isinstance(batch.inputs, list):
                return runner.detect(batch.inputs)
            placements = batch.placements[: len(batch.samples)]
            return reference.detections(runner(batch.inputs), self.detector.pipeline, placements)
        except SurgeonError as error:
            error.args = (f"{self.detector.path} on {batch.samples[0].image}: {error}",)
            raise

    def _kept(self, sample: Sample, found: Detections) -> Findings:
        selection = self.detector.pipeline.selection
        (rows,) = np.nonzero(found.scores > np.float32(selection.score_threshold))
        rows = rows[: selection.max_detections]
        numbers = found.classes[rows].tolist()
        if self.detector.classes is None and (unknown := set(numbers) - self._places.keys()):
            raise BadInput(
                f"{self.detector.path} finds class {min(unknown)} in {sample.image}, which "
                f"{self._dataset.path} lacks. Use the data that it was trained on."
            )
        # A DETR has classes for the gaps among COCO's ids too.
        places = np.array([self._places.get(number, -1) for number in numbers], np.int32)
        rows, places = rows[places >= 0], places[places >= 0]
        if not np.isfinite(found.boxes[rows]).all():
            raise BadInput(
                f"{self.detector.path} gives boxes that are not finite for {sample.image}. "
                "Check --mean, --std and --pixel-max. In an FP16 engine, `compare --locate` on "
                "that image finds the node."
            )
        kept = found[rows]
        return Findings(places, kept.scores, kept.boxes, kept.keypoints, kept.run_lengths())


def changes(first: Mapping[str, float], other: Mapping[str, float]) -> dict[str, float]:
    return {kind: other[kind] - first[kind] for kind in first if kind in other}


def check_limit(max_drop: float | None) -> None:
    if max_drop is not None and not 0 <= max_drop < 1:
        raise BadInput("--max-drop must lie from 0 to below 1. For one point of mAP, write 0.01.")


def check_baseline(model: Path, baseline: Mapping[str, float], max_drop: float | None) -> None:
    """Refuse a limit that a model which finds nothing would meet too."""
    for kind, figure in baseline.items():
        if max_drop is not None and not figure > max_drop:
            raise BadInput(
                f"{model} has a {kind} mAP of {figure:.4f} itself, so no model could lose more "
                f"than --max-drop {max_drop:g}. Check that the labels fit its classes, and that "
                "its images are prepared as in training: `evaluate` alone prints how."
            )
