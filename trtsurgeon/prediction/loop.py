"""Reading, detecting and writing overlap: each has threads of its own, and hands on batches."""

from __future__ import annotations

import time
import warnings
import weakref
from collections import Counter
from collections.abc import Callable, Generator, Iterator, Sequence
from contextlib import AbstractContextManager, ExitStack, closing, nullcontext, suppress
from dataclasses import dataclass, field
from functools import partial
from itertools import chain, groupby
from operator import attrgetter
from typing import Any

import numpy as np

from trtsurgeon.errors import BadInput, FrameOutOfRange
from trtsurgeon.pipeline import Detections
from trtsurgeon.pipeline.results import class_names
from trtsurgeon.prediction.filters import Filter
from trtsurgeon.prediction.outputs import Outputs, Writer
from trtsurgeon.prediction.results import Prediction, PredictResult
from trtsurgeon.prediction.tiles import Tiling
from trtsurgeon.progress import log
from trtsurgeon.runtime.engine import Engine
from trtsurgeon.runtime.execution import without_captures
from trtsurgeon.runtime.frames import Nv12Frame, Order
from trtsurgeon.sources.feed import Feed
from trtsurgeon.sources.frames import Faults, Frame, Source
from trtsurgeon.sources.prefetch import Ahead
from trtsurgeon.sources.reading import Reading

Detected = tuple[list[Frame], list[Detections]]
Detect = Callable[[list[Any], Order], list[Detections]]
_GPU_BATCH = 16
_BATCHES_AHEAD = 2
_PROGRESS_PERIOD = 0.2  # seconds


@dataclass(frozen=True)
class Job:
    engine: Engine
    sources: Sequence[Source]
    reading: Reading
    keep: Filter
    tiling: Tiling | None
    outputs: Outputs
    gives_images: bool


@dataclass
class _Tally:
    frames: int = 0
    gpu_decoded_frames: int = 0
    classes: Counter[int] = field(default_factory=Counter)
    start: float = 0  # until the work does
    seconds: float = 0

    def add(self, frames: Sequence[Frame], found: Sequence[Detections]) -> None:
        self.frames += len(frames)
        self.gpu_decoded_frames += sum(isinstance(frame.pixels, Nv12Frame) for frame in frames)
        self.classes.update(np.concatenate([each.classes for each in found]).tolist())
        self.seconds = time.perf_counter() - self.start


class Predictions(Iterator[Prediction]):
    """The results of each frame. The work starts when the first is asked for."""

    def __init__(self, job: Job, release: Callable[[], None]) -> None:
        """`release` is called when the engine is no longer needed."""
        self._job, self._tally = job, _Tally()
        self._batches = _run(job, Feed(job.sources, job.reading), self._tally, release)
        self._frames = chain.from_iterable(self._batches)
        self._is_told = False  # of any faults
        # Also at Python's exit, while the threads can still finish their files.
        self._closer = weakref.finalize(self, _drop, self._batches, job.outputs, self._tally)

    def __next__(self) -> Prediction:
        found = next(self._frames, None)
        if found is not None:
            return found
        if not self._is_told and (faults := self._job.reading.faults.listed()):
            self._is_told = True
            more = f" `result.faults` has {len(faults) - 1} more." if faults[1:] else ""
            warnings.warn(faults[0].message + more, RuntimeWarning, stacklevel=2)
        raise StopIteration

    def __enter__(self) -> Predictions:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def finish(self) -> PredictResult:
        """Runs to the end, for the sake of the files and the counts."""
        with self:
            for _ in self._batches:
                pass
        return self.result

    def close(self) -> None:
        """Stops reading, and completes the files."""
        self._closer.detach()
        self._batches.close()

    @property
    def result(self) -> PredictResult:
        """Of the frames so far."""
        job, tally = self._job, self._tally
        counts = Counter[str]()
        for number, count in sorted(tally.classes.copy().items()):
            (name,) = class_names(np.array([number]), job.keep.pipeline.head) or [str(number)]
            counts[name] += count
        return PredictResult(
            tally.frames,
            tally.gpu_decoded_frames,
            tally.seconds,
            tally.frames / tally.seconds if tally.seconds else 0,
            dict(counts.most_common()),
            {source.name: source.dropped for source in job.sources if source.dropped},
            job.reading.faults.listed(),
            job.outputs.paths if tally.frames else (),
        )


def _drop(batches: Generator[list[Prediction]], outputs: Outputs, tally: _Tally) -> None:
    with suppress(RuntimeError):  # as Python exits, its thread pools refuse further work
        batches.close()
    if outputs.paths and not tally.start:
        message = f"{outputs.paths[0]} was not written. Loop over `predict`, or call `.finish()`."
        warnings.warn(message, RuntimeWarning, stacklevel=1)


def _run(
    job: Job, feed: Feed, tally: _Tally, release: Callable[[], None]
) -> Generator[list[Prediction]]:
    tally.start = time.perf_counter()
    with ExitStack() as stack:
        stack.callback(release)
        written = Ahead(_written(job, feed, tally), _BATCHES_AHEAD)
        stack.callback(written.close)
        stack.callback(feed.stop)  # first, since the others may be waiting for a frame
        due, streams = 0.0, [source for source in job.sources if source.kind != "photo"]
        for batch in written:
            if tally.seconds >= due:
                due = tally.seconds + _PROGRESS_PERIOD
                _show_progress(job, streams, tally)
            yield batch


def _detected(job: Job, feed: Feed) -> Generator[Detected]:
    """This thread does nothing else, since the GPU idles while it is away."""
    engine = job.engine
    detect = partial(job.tiling.detect, engine) if job.tiling else engine.detect
    # On a CPU, a batch is no faster, and makes results and Ctrl-C late.
    most = max(engine.inputs[0].shape[0], 1) if engine.device is None else _GPU_BATCH
    with _ready_for_decoders(job), closing(feed.batches(1 if job.tiling else most)) as batches:
        for batch in batches:
            for _, alike in groupby(batch, attrgetter("is_bgr")):
                yield from _in_range(list(alike), detect, job.reading.faults)


def _ready_for_decoders(job: Job) -> AbstractContextManager[None]:
    """No CUDA graph can be captured beside the GPU's decoders, so the engine gets its own first."""
    videos = sum(source.kind in ("video", "camera") for source in job.sources)
    if job.reading.gpu is None or not videos:
        return nullcontext()
    with suppress(FrameOutOfRange):
        for _ in range(2):  # the second call captures
            job.engine.detect(np.zeros((min(videos, _GPU_BATCH), 1, 1, 3), np.uint8))
    return without_captures()


def _in_range(frames: list[Frame], detect: Detect, faults: Faults) -> Iterator[Detected]:
    """A frame of a size that the engine does not take ends its own source, and no other."""
    if not (frames := [frame for frame in frames if not frame.source.is_refused]):
        return
    try:
        found = detect([frame.pixels for frame in frames], "bgr" if frames[0].is_bgr else "rgb")
    except FrameOutOfRange as error:
        if len(frames) > 1:
            yield from chain.from_iterable(_in_range([each], detect, faults) for each in frames)
        else:
            (source := frames[0].source).is_refused = True
            faults.add_unreadable(source, f"{source.name} does not fit. {error}")
    else:
        yield frames, found


def _written(job: Job, feed: Feed, tally: _Tally) -> Generator[list[Prediction]]:
    writers: list[Writer] | None = None
    with closing(Ahead(_detected(job, feed), _BATCHES_AHEAD)) as detected, ExitStack() as stack:
        stack.callback(feed.stop)
        for frames, found in detected:
            if writers is None:  # so that a run which reads nothing destroys no earlier results
                made = job.outputs.writers(job.keep.pipeline, job.sources)
                writers = [stack.enter_context(closing(writer)) for writer in made]
            predictions = [
                Prediction.of_frame(job.keep(each), frame, job.gives_images)
                for frame, each in zip(frames, found, strict=True)
            ]
            for writer in writers:
                writer.write(frames, predictions)
            tally.add(frames, predictions)
            yield predictions
    if writers is None and (faults := job.reading.faults.listed()):
        raise BadInput(f"No frame could be read. {faults[0].message}")


def _show_progress(job: Job, streams: Sequence[Source], tally: _Tally) -> None:
    every, lengths = job.reading.every, [source.length for source in streams]
    total = len(job.sources) - len(streams) + sum(-(-n // every) for n in filter(None, lengths))
    total = 0 if None in lengths else total
    count = "" if total else f"{tally.frames} frames, "
    rate = tally.frames / tally.seconds
    log.info("%s%.0f frames/s", count, rate, extra={"steps": (tally.frames, total)})
