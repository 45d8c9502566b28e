"""Checking a model with another batch or size by running it beside the original."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np

from trtsurgeon.errors import BadInput
from trtsurgeon.graph import Array, Model
from trtsurgeon.inputs.generate import generate_inputs
from trtsurgeon.ops.cpu import on_cpu
from trtsurgeon.pipeline.steps import END_TO_END_KEY
from trtsurgeon.progress import log
from trtsurgeon.reshaping import Wanted, reshape, rounded_up, share_batch
from trtsurgeon.rules.standard import standard_model

_TRIAL_BATCH = 3  # stands for any larger one, whose edits differ only in that number
_AGREEING = 0.9  # of an output's elements: rounding may swap rows that a TopK finds nearly tied
_CURE = "Try a smaller --input-size or --batch, or export it as you need it"


def checked_reshape(model: Model, wanted: Wanted, path: Path, cut: Sequence[str] = ()) -> Wanted:
    """Edits `model`, which is open from `path` and ends at any `cut`. Returns what was changed."""
    if wanted and END_TO_END_KEY in model.metadata:
        raise BadInput.of("The model is end-to-end already.", "Start from the original model.")
    if not reshape(model, wanted):
        return Wanted()
    _check(path, wanted, cut)
    return wanted


def _check(path: Path, wanted: Wanted, cut: Sequence[str]) -> None:
    """It must run at the new size, and give each image of a batch what the original gives it."""
    title = f"{path} at {wanted.describe()}"
    log.info("Checking %s", title)
    original = _at(path, cut, Wanted(size=wanted.size))
    old = share_batch(original)
    new = min(wanted.batch, _TRIAL_BATCH) if isinstance(wanted.batch, int) else _TRIAL_BATCH
    if wanted.batch in (None, old) or isinstance(old, str):
        _check_that_it_runs(path, cut, replace(wanted, batch=wanted.batch and new), title)
        return
    new += new == old
    changed = _at(path, cut, replace(wanted, batch=new))
    feeds = [generate_inputs(original, {}, seed) for seed in range(-(-max(new, 2) // old))]
    shapes = {value.name: value.static_shape or () for value in changed.graph.fed_inputs}
    for feed in feeds[1:]:  # an input without a batch is the same for all images
        feed |= {name: array for name, array in feeds[0].items() if array.shape == shapes[name]}
    batch = {
        name: array if array.shape == shapes[name] else np.vstack([f[name] for f in feeds])[:new]
        for name, array in feeds[0].items()
    }
    # On one thread, since several round differently at each batch.
    expected = list(map(on_cpu(original, str(path), 1, _CURE), feeds))
    for name, found in on_cpu(changed, title, 1, _CURE)(batch).items():
        if not _agrees([each[name] for each in expected], found):
            raise BadInput.of(
                f"The model's batch cannot be changed. An image would get another '{name}' in it.",
                "Leave out --batch, or export the model with the batch that you need.",
            )


def _check_that_it_runs(path: Path, cut: Sequence[str], wanted: Wanted, title: str) -> None:
    """An open size does not show the stride that it must be a multiple of."""

    def run(size: tuple[int, int] | None) -> None:
        model = _at(path, cut, replace(wanted, size=size))
        feed = generate_inputs(model, {}, 0)
        on_cpu(model, title, cure=_CURE)(feed)

    try:
        run(wanted.size)
    except BadInput as error:
        for size in rounded_up(wanted.size) if wanted.size else ():
            try:
                run(size)
            except BadInput:
                continue
            raise BadInput.of(
                f"The model does not run at {Wanted(size=wanted.size).describe()}.",
                "Use --input-size {}x{}.".format(*size),
            ) from error
        raise


def _at(path: Path, cut: Sequence[str], wanted: Wanted) -> Model:
    metadata: dict[str, str] = {}
    wanted.write(metadata)
    return standard_model(path, metadata, raise_old=True, cut=cut)


def _agrees(batches: list[Array], found: Array) -> bool:
    """Whether each image's result is far nearer to its own in `batches` than to another's."""
    axes = [axis for axis, n in enumerate(found.shape) if batches[0].shape[axis] != n]
    if len(axes) != 1:
        return False
    images = np.moveaxis(np.concatenate(batches, axes[0]), axes[0], 0).astype(np.float64)
    found = np.moveaxis(found, axes[0], 0)
    with np.errstate(invalid="ignore"):
        limits = np.nan_to_num(np.abs(images - np.roll(images, 1, 0)) / 10)
    return all(
        np.isclose(result, own, 1e-5, limit, equal_nan=True).mean() >= _AGREEING
        for result, own, limit in zip(found, images, limits, strict=False)
    )
