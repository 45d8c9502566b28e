"""`evaluate`: the mAP of models and engines on labelled images."""

from __future__ import annotations

import os
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import zip_longest
from pathlib import Path

import numpy as np
from typing_extensions import Unpack

from trtsurgeon.accuracy.data_files import read_dataset
from trtsurgeon.accuracy.dataset import Dataset
from trtsurgeon.accuracy.detectors import Detector, engine_detector, onnx_detector
from trtsurgeon.accuracy.findings import write_results
from trtsurgeon.accuracy.measuring import Measurement, Trial, changes, check_baseline, check_limit
from trtsurgeon.accuracy.thresholds import describe_settings, level
from trtsurgeon.errors import BadInput
from trtsurgeon.files import PathLike, atomic_write, check_output, require_file
from trtsurgeon.graph.storage import files_of, read_proto
from trtsurgeon.heads.choices import Choices, ModelOptions, first_flag
from trtsurgeon.progress import log
from trtsurgeon.runners.child import describe_engine
from trtsurgeon.runners.process import TensorRtProcess
from trtsurgeon.runtime.engine import Engine
from trtsurgeon.runtime.engine_files import find_engine, model_of
from trtsurgeon.runtime.loading import EngineInfo, is_engine
from trtsurgeon.runtime.note import EngineNote


@dataclass(frozen=True)
class ClassAccuracy:
    name: str
    labels: int
    map: dict[str, float]  # empty for a class with no labels
    map50: dict[str, float]


@dataclass(frozen=True)
class ModelAccuracy:
    """Each figure is from 0 to 1, under the keys "box", "mask", "keypoints" or "rotated"."""

    model: Path
    precision: str
    map: dict[str, float]  # at IoU 0.5 to 0.95
    map50: dict[str, float]
    change: dict[str, float]  # of `map`, from the first model's
    classes: tuple[ClassAccuracy, ...]
    detections: int
    settings: str  # how images were prepared and detections selected
    results: Path | None


@dataclass(frozen=True)
class EvaluateResult:
    data: Path
    images: int
    labels: int
    models: tuple[ModelAccuracy, ...]
    notes: tuple[str, ...]
    max_drop: float | None
    past_limit: tuple[str, ...]
    exit_code: int


def evaluate(
    models: PathLike | Iterable[PathLike],
    data: PathLike,
    *,
    split: str | None = None,
    images: PathLike | None = None,
    max_drop: float | None = None,
    save_results: PathLike | Iterable[PathLike] = (),
    runtime: str | None = None,
    trust_engine: bool = False,
    **options: Unpack[ModelOptions],
) -> EvaluateResult:
    """Measure the mAP of ONNX models and engines on labelled images.

    `data` is ultralytics' data.yaml with its `split`, or COCO's JSON with the folder `images`.
    `exit_code` is 1 if a model loses more than `max_drop` against the first. `save_results` names
    a COCO results file for each model. The `options` are those of `replace`, for models
    that do not show how their images are prepared or what their outputs are.
    """
    paths, targets = _paths(models), _paths(save_results)
    _check_arguments(paths, targets, max_drop)
    choices = Choices.of(options, ModelOptions)
    dataset = read_dataset(Path(data), split, None if images is None else Path(images))
    for output in targets:
        check_output(output, _files_read(paths, dataset), "--save-results")
    detectors, notes = level([_open(path, paths, choices, runtime, trust_engine) for path in paths])
    if choices.given and all(detector.takes_frames for detector in detectors):
        raise BadInput(
            "An end-to-end model prepares its frames and reads its head itself. "
            f"Leave out {first_flag(choices.given)}."
        )
    trials = [Trial(detector, dataset) for detector in detectors]
    for trial in trials:
        if max_drop is not None and not set(trial.kinds) & set(trials[0].kinds):
            raise BadInput(
                f"{trial.detector.path} and {paths[0]} share no kind of mAP, such as box or mask. "
                "Leave out --max-drop."
            )
    measured: list[ModelAccuracy] = []
    for trial, target in zip_longest(trials, targets):
        measurement = trial.measure(str(trial.detector.path))
        if not measured:
            check_baseline(paths[0], measurement.map, max_drop)
        if target is not None:
            with atomic_write(target) as file:
                write_results(file, dataset, measurement.findings)
        first = measured[0].map if measured else measurement.map
        measured.append(_accuracy(trial.detector, dataset, measurement, first, target))
    past_limit = tuple(
        f"{each.model} loses {-change:.4f} of {kind} mAP, more than --max-drop {max_drop:g}."
        for each in measured
        for kind, change in each.change.items()
        if max_drop is not None and -change > max_drop
    )
    past_limit += tuple(
        f"{each.model} has no {kind} mAP, and so loses all {figure:.4f} of it."
        for each in measured
        for kind, figure in measured[0].map.items()
        if max_drop is not None and kind not in each.map
    )
    notes += [*dataset.notes, *(note for trial in trials for note in trial.notes)]
    labels = sum(each.labels for each in measured[0].classes)
    return EvaluateResult(
        *(dataset.path, len(dataset.samples), labels, tuple(measured)),
        notes=tuple(dict.fromkeys(notes)),
        max_drop=max_drop,
        past_limit=past_limit,
        exit_code=int(bool(past_limit)),
    )


def _paths(given: PathLike | Iterable[PathLike]) -> list[Path]:
    return [Path(given)] if isinstance(given, str | os.PathLike) else [Path(each) for each in given]


def _check_arguments(
    paths: Sequence[Path], targets: Sequence[Path], max_drop: float | None
) -> None:
    if not paths:
        raise BadInput("Name at least one ONNX model or engine.")
    for path in paths:
        require_file(path, "an ONNX model or an engine")
    check_limit(max_drop)
    if max_drop is not None and len(paths) == 1:
        raise BadInput("--max-drop is measured from the first model. Name the original before it.")
    if targets and not len(targets) == len({t.resolve() for t in targets}) == len(paths):
        raise BadInput(f"Give --save-results once for each model: {len(paths)} different files.")


def _files_read(paths: Sequence[Path], dataset: Dataset) -> Iterator[Path]:
    yield from (*paths, *dataset.files)
    for path in paths:
        note = EngineNote.from_file(path) if is_engine(path) else None
        model = model_of(path, note, *paths) if note else path
        if model is not None and not is_engine(model):
            yield from files_of(model, read_proto(model))


def _open(
    path: Path, paths: Sequence[Path], choices: Choices, runtime: str | None, trusted: bool
) -> Detector:
    log.info("Reading %s", path)
    if not is_engine(path):
        return onnx_detector(path, choices)
    file, chosen = find_engine(path, runtime, trusted)
    with TensorRtProcess(chosen) as process:  # a damaged one crashes there, and not here
        info = process.call(describe_engine, file)
    return engine_detector(
        path,
        info,
        lambda: Engine(path, runtime=chosen, trust_engine=file.trusted),
        lambda: _model_behind(path, info, paths),
        choices,
    )


def _model_behind(engine: Path, info: EngineInfo, paths: Sequence[Path]) -> Path:
    if info.note and (model := model_of(engine, info.note, *paths)):
        return model
    for path in paths:
        outputs = () if is_engine(path) else read_proto(path).graph.output
        if {output.name for output in outputs} == {tensor.name for tensor in info.outputs}:
            log.warning("The outputs of %s are read as those of %s.", engine, path)
            return path
    name = f", {info.note.model}," if info.note else ""
    raise BadInput(
        f"{engine} does not say what its outputs mean. Name the model that it was built from{name} "
        "before it."
    )


def _accuracy(
    detector: Detector,
    dataset: Dataset,
    measurement: Measurement,
    first: dict[str, float],
    results: Path | None,
) -> ModelAccuracy:
    labels = (label for sample in dataset.samples for label in sample.labels)
    counts = Counter(label.category for label in labels if not label.is_crowd)
    classes = []
    for place, category in enumerate(dataset.categories):
        known = {k: p for k, p in measurement.precisions.items() if np.isfinite(p.overall[place])}
        classes.append(
            ClassAccuracy(
                category.name or str(category.id),
                counts[place],
                {kind: float(each.overall[place]) for kind, each in known.items()},
                {kind: float(each.at_half[place]) for kind, each in known.items()},
            )
        )
    return ModelAccuracy(
        model=detector.path,
        precision=detector.precision,
        map=measurement.map,
        map50=measurement.map50,
        change=changes(first, measurement.map),
        classes=tuple(classes),
        detections=sum(len(found.scores) for found in measurement.findings),
        settings=describe_settings(detector),
        results=results,
    )
