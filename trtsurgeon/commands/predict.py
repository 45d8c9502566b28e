"""`predict`: from photos, video files and cameras to results."""

from __future__ import annotations

import os
from collections.abc import Mapping, Sequence
from contextlib import ExitStack
from pathlib import Path
from typing import TYPE_CHECKING, Any

from trtsurgeon.errors import BadInput
from trtsurgeon.files import PathLike, require_file
from trtsurgeon.pipeline import FramePipeline
from trtsurgeon.prediction.filters import Classes, Filter
from trtsurgeon.prediction.loop import Job, Predictions
from trtsurgeon.prediction.outputs import Outputs
from trtsurgeon.prediction.results import Prediction, PredictResult
from trtsurgeon.prediction.tiles import Tiling
from trtsurgeon.progress import log
from trtsurgeon.runtime.engine import Engine
from trtsurgeon.runtime.frames import Order, needs_reversing
from trtsurgeon.runtime.loading import is_engine
from trtsurgeon.sources.finding import find_sources, without_password
from trtsurgeon.sources.frames import Faults
from trtsurgeon.sources.reading import Reading

if TYPE_CHECKING:
    from typing_extensions import Unpack

    from trtsurgeon.heads.choices import ModelOptions

__all__ = ["PredictResult", "Prediction", "Predictions", "predict"]

_TILE_OVERLAP = 0.2


def predict(
    model: PathLike | Engine,
    sources: Any,
    output: PathLike | None = None,
    *,
    save: PathLike | None = None,
    labels: PathLike | None = None,
    score_threshold: float | None = None,
    classes: Classes = None,
    names: PathLike | Sequence[str] | None = None,
    every: int = 1,
    tile: bool = False,
    tile_size: int | None = None,
    tile_overlap: float | None = None,
    reconnect: float = 60,
    order: Order | None = None,
    images: bool = False,
    device: int | None = None,
    runtime: str | None = None,
    trust_engine: bool = False,
    **options: Unpack[ModelOptions],
) -> Predictions:
    """Detect objects in photos, videos, cameras and arrays. Loop over the result, or `finish` it.

    `model` is an end-to-end engine, an ONNX model, or an open `Engine`, which stays open. `sources`
    is a path, a URL, a webcam's number, an array, or an iterable of those. `order` is that of the
    arrays' channels, as in `Engine.detect`. With `images`, each result has its frame's pixels. The
    `options` are for an ONNX export that does not describe itself.
    """
    if not isinstance(every, int) or every < 1:
        raise BadInput("--every is a whole number from 1, which takes every frame.")
    if not reconnect >= 0:
        raise BadInput("--reconnect is a number of seconds from 0, or inf.")
    if isinstance(model, str) and "://" in model:
        raise BadInput(f"{without_password(model)} is no model. Name the model before the sources.")
    if any(isinstance(path, str) and "://" in path for path in (output, save, labels, names)):
        raise BadInput("A URL can only be a source. Give several sources as one list.")
    found = find_sources(sources)
    if every > 1 and all(source.kind == "photo" for source in found):
        log.warning("--every is for video. Every photo is read.")
    outputs = Outputs(*(None if path is None else Path(path) for path in (output, save, labels)))
    outputs.check(found, [Path(p) for p in (model, names) if isinstance(p, str | os.PathLike)])
    if isinstance(names, str | os.PathLike):
        from trtsurgeon.accuracy.names_file import read_names

        names = read_names(Path(names))
    opening = {"device": device, "runtime": runtime, "trust_engine": trust_engine}
    with ExitStack() as stack:
        engine = _engine(model, opening, score_threshold, options, stack)
        if (pipeline := engine.pipeline) is None:
            raise BadInput(
                "This engine does not take frames. Build it from a model that "
                "`trtsurgeon replace --end-to-end` wrote."
            )
        keep = Filter(pipeline, score_threshold, classes, names)
        tiling = _tiling(pipeline, tile, tile_size, tile_overlap)
        bgr_arrays = pipeline.bgr_frames != needs_reversing(order, pipeline.bgr_frames)
        gpu = None if outputs.save or images or tiling else engine.device  # those need the pixels
        reading = Reading(every, bgr_arrays, gpu, reconnect, Faults(has_one_source=len(found) == 1))
        job = Job(engine, found, reading, keep, tiling, outputs, images)
        return Predictions(job, stack.pop_all().close)


def _engine(
    model: PathLike | Engine,
    opening: Mapping[str, Any],
    score_threshold: float | None,
    options: ModelOptions,
    stack: ExitStack,
) -> Engine:
    if isinstance(model, Engine):
        if opening["device"] not in (None, model.device):
            raise BadInput("An open Engine has its device. Leave out `device`, or pass a path.")
        _refuse_options(options)
        return model
    path = Path(model)
    require_file(path, "an end-to-end engine or an ONNX model")
    log.info("Loading %s", path)
    if is_engine(path):
        _refuse_options(options)
        return stack.enter_context(Engine(path, **opening))
    if path.suffix.lower() != ".onnx":
        raise BadInput(
            f"{path} is neither an engine nor an .onnx file. Name the model before the sources, "
            "and export a checkpoint to ONNX first."
        )
    if opening["device"] is not None or opening["runtime"] is not None:
        raise BadInput(
            f"{path} is an ONNX model, which runs on the CPU. Leave out --device and --runtime, "
            "or make an engine with `trtsurgeon replace --end-to-end` and `trtsurgeon build`."
        )
    from trtsurgeon.runners.exports import end_to_end_copy, takes_frames  # and with it ONNX

    if takes_frames(path):
        _refuse_options(options)
        return stack.enter_context(Engine(path))
    with end_to_end_copy(path, score_threshold, options) as copy:
        return stack.enter_context(Engine(copy))


def _refuse_options(options: Mapping[str, object]) -> None:
    if given := [name for name, value in options.items() if value not in (None, ())]:
        flag = "--" + given[0].replace("_", "-")
        raise BadInput(
            f"The model has its preprocessing and its head's reading inside, so {flag} "
            "cannot change them. Leave that out, or give it to `trtsurgeon replace`."
        )


def _tiling(
    pipeline: FramePipeline, tile: bool, side: int | None, overlap: float | None
) -> Tiling | None:
    if not tile and side is None and overlap is None:
        return None
    network = pipeline.preparation.height, pipeline.preparation.width
    size = network if side is None else (side, side)
    return Tiling(size, _TILE_OVERLAP if overlap is None else overlap)
