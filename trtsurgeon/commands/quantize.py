"""`quantize`: writing an INT8 model with Q/DQ nodes."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cache, partial
from pathlib import Path

from typing_extensions import Unpack

from trtsurgeon.accuracy.calibration import METHODS
from trtsurgeon.accuracy.data_files import read_dataset
from trtsurgeon.accuracy.detectors import on_cpu, onnx_detector
from trtsurgeon.accuracy.measuring import Trial, changes, check_baseline, check_limit
from trtsurgeon.accuracy.pairs import OPSET
from trtsurgeon.accuracy.photos import Photos
from trtsurgeon.accuracy.quantizer import Quantizer, fewest_that_hold
from trtsurgeon.errors import BadInput
from trtsurgeon.files import PathLike, check_output, taking_turns
from trtsurgeon.graph.raising import opset_of
from trtsurgeon.graph.storage import check_target, files_of, read_proto, save
from trtsurgeon.heads.choices import Choices, ModelOptions, flag
from trtsurgeon.progress import log
from trtsurgeon.state import Snapshot, State

_HEAD_CHOICES = ("head", "box_format", "box_units", "score_activation", "background_class")
_TAKEN_BACK = "went back to float for --max-drop"


@dataclass(frozen=True)
class FloatLayer:
    node: str
    reason: str


@dataclass(frozen=True)
class Sensitivity:
    node: str
    error: float  # in the head's outputs with it alone in INT8, as a share of their spread


@dataclass(frozen=True)
class QuantizeResult:
    model: Path
    output: Path
    images: int
    preparation: str
    method: str
    int8: tuple[str, ...]  # the layers
    kept_float: tuple[FloatLayer, ...]
    sensitivity: tuple[Sensitivity, ...]  # the most sensitive first
    float_map: dict[str, float] | None  # mAP 50-95 on `data`, before
    map: dict[str, float] | None  # and after
    raised_from: int | None  # the file's opset, if it was too old for a scale per channel
    notes: tuple[str, ...]


def quantize(
    model: PathLike,
    images: PathLike,
    output: PathLike | None = None,
    *,
    method: str = "percentile",
    keep_float: str | Iterable[str] = (),
    quantize_stem: bool = False,
    sensitivity_images: int = 4,
    data: PathLike | None = None,
    split: str | None = None,
    data_images: PathLike | None = None,
    max_drop: float | None = None,
    **options: Unpack[ModelOptions],
) -> QuantizeResult:
    """Write a model with INT8 Q/DQ nodes, with ranges taken from a folder of images.

    `method` is "minmax", "percentile" or "entropy". `keep_float` takes patterns for the names of
    nodes to leave out, as the first layers are if they are narrow, unless `quantize_stem` is set.
    Each layer's sensitivity is measured on `sensitivity_images` of the images.
    With `data`, as for `evaluate`, mAP is measured before and after; with `max_drop` too, the most
    sensitive layers go back to float until no more than that is lost.
    """
    _check_arguments(method, sensitivity_images, max_drop)
    choices = Choices.of(options, ModelOptions)
    for_data: dict[str, object] = {"split": split, "data_images": data_images, "max_drop": max_drop}
    for_data |= {name: choices.given.get(name) for name in _HEAD_CHOICES}
    if data is None and (idle := [name for name, given in for_data.items() if given is not None]):
        raise BadInput(f"{flag(idle[0])} only applies with --data. Add that.")
    source = Path(model)
    target = Path(output) if output is not None else source.with_name(f"{source.stem}.int8.onnx")
    log.info("Reading %s", source)
    proto = read_proto(source)
    check_target(target, files_of(source, proto))
    patterns = [keep_float] if isinstance(keep_float, str) else list(keep_float)
    quantizer = Quantizer(proto, source, patterns, quantize_stem)
    photos = Photos(Path(images), quantizer.open(), choices)
    check_output(target, photos.files)
    notes, trial = list(photos.notes), None
    if data is not None:
        folder = None if data_images is None else Path(data_images)
        dataset = read_dataset(Path(data), split, folder, "--data-images")
        check_output(target, dataset.files)
        trial = Trial(onnx_detector(source, choices), dataset)
        notes += [*dataset.notes, *trial.notes]

    quantizer.calibrate(photos.batches, method)
    errors = quantizer.sensitivity(photos.some(sensitivity_images)) if sensitivity_images else {}
    taken_back: Sequence[int] = ()
    before = after = None
    if trial is not None:
        before = trial.measure("Float").map
        check_baseline(source, before, max_drop)
        taken_back, after = _within_limit(quantizer, trial, list(errors), before, max_drop)
    log.info("Writing %s", target)
    with taking_turns(target.parent):
        written = Snapshot.of(save(quantizer.quantized(taken_back), target))
        State(written, written).save()  # an engine is held to the INT8 model, not to the float one
    left = [*quantizer.left, *((quantizer.label(layer), _TAKEN_BACK) for layer in taken_back)]
    return QuantizeResult(
        model=source,
        output=target,
        images=len(photos.files),
        preparation=photos.preparation.describe(),
        method=method,
        int8=tuple(quantizer.label(layer) for layer in quantizer.layers if layer not in taken_back),
        kept_float=tuple(FloatLayer(*entry) for entry in left),
        sensitivity=tuple(Sensitivity(quantizer.label(n), error) for n, error in errors.items()),
        float_map=before,
        map=after,
        raised_from=opset_of(proto) if opset_of(proto) < OPSET else None,
        notes=tuple(notes),
    )


def _check_arguments(method: str, sensitivity_images: int, max_drop: float | None) -> None:
    if method not in METHODS:
        raise BadInput(f"--method is one of {', '.join(METHODS)}.")
    check_limit(max_drop)
    if max_drop is not None and sensitivity_images < 1:
        raise BadInput("--sensitivity-images must be 1 or more with --max-drop.")
    if sensitivity_images < 0:
        raise BadInput("--sensitivity-images must be 0 or more.")


def _within_limit(
    quantizer: Quantizer,
    trial: Trial,
    order: Sequence[int],
    before: dict[str, float],
    max_drop: float | None,
) -> tuple[Sequence[int], dict[str, float]]:
    """The first layers of `order` that must stay float, and the mAP with those."""
    detector = trial.detector

    @cache
    def measured(count: int) -> dict[str, float]:
        model = partial(quantizer.quantized, order[:count])
        start = partial(on_cpu, model, detector.path)
        int8 = len(quantizer.layers) - len(quantizer.with_dependents(order[:count]))
        return trial.measure(f"INT8 in {int8} layers", start).map

    def drop(count: int) -> float:
        return -min(changes(before, measured(count)).values())

    if max_drop is None:
        return (), measured(0)
    most = len(order) - 1
    while len(quantizer.with_dependents(order[:most])) == len(order):
        most -= 1
    count = fewest_that_hold(lambda count: drop(count) <= max_drop, most)
    if count is None:
        raise BadInput(
            f"{detector.path} loses {drop(most):.4f} of mAP even with the fewest layers in INT8, "
            f"and {drop(0):.4f} with all. Raise --max-drop, or build it as it is with --fp16."
        )
    return quantizer.with_dependents(order[:count]), measured(count)
