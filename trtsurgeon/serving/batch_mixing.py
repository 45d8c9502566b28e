"""Checking that an image's results do not depend on the others in its batch.

One input is run alone, and at each place in batches of others. Noise leaves an NMS with nothing,
which shows nothing, so such an engine's model is run too, with its scores laid open.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import numpy as np

from trtsurgeon import ops
from trtsurgeon.graph import Array, Model, Tensors
from trtsurgeon.graph.storage import read_proto
from trtsurgeon.ops.cpu import Run, on_cpu
from trtsurgeon.runtime.tensors import EngineTensor

_LARGEST_BATCH = 4
_ROUNDING = 0.01  # of an output's peak; another batch size may get other kernels
_SELECTING = ("NonMaxSuppression", "TopK")


@dataclass(frozen=True)
class _Trial:
    """The names of tensors, by what became of one input's part of them."""

    mixed: list[str]  # it changed with the other inputs
    unsteady: list[str]  # it changed with its place, or with the size of the batch
    responsive: list[str]  # it is not what another input gets


def why_not_apart(
    inputs: Sequence[EngineTensor], largest: int, run: Run, model: Path | None
) -> str | None:
    """None if it is shown that the engine keeps the images of a batch apart."""
    size = min(largest, _LARGEST_BATCH)
    trial, floats = _try(inputs, size, run)
    is_shown = bool(trial.responsive) and set(floats) <= set(trial.responsive)
    if not trial.mixed and (trial.unsteady or not is_shown) and model is not None:
        opened = ops.open_model(read_proto(model), model.parent, inline=None)
        scores = _lay_open(opened)
        types = {value.name: value.dtype for value in opened.graph.fed_inputs}
        run = on_cpu(opened, str(model), cure="Set the batching in config.pbtxt yourself")
        trial, _ = _try(inputs, size, partial(_in_types, run, types))
        is_shown = not set(scores or floats).isdisjoint(trial.responsive)
    if faulty := trial.mixed or trial.unsteady:
        cause = "the other images" if trial.mixed else "its place and the number of images"
        return f"What an image gets in '{faulty[0]}' depends on {cause} in its batch."
    if is_shown:
        return None
    blind = "Its outputs are the same for all generated inputs, so they may mix images unseen."
    if model is not None:
        return blind
    return f"{blind} Put the model that it was built from beside it, and export it again."


def _in_types(run: Run, types: Mapping[str, object], feed: Mapping[str, Array]) -> Tensors:
    """TensorRT 8 narrows int64."""
    return run({name: array.astype(str(types[name])) for name, array in feed.items()})


def _lay_open(model: Model) -> list[str]:
    """Make outputs of what the model selects from, and return their names."""
    graph = model.graph
    batch = {value.shape[0] for value in graph.fed_inputs if value.shape}
    selections = [
        node
        for node in graph.nodes
        if node.is_op(*_SELECTING) or (node.domain == ops.DOMAIN and node.op.endswith("Nms"))
    ]
    scores = dict.fromkeys(
        value
        for node in selections
        for value in node.inputs
        if value.is_float and value.shape and value.shape[0] in batch
    )
    graph.outputs.extend([value for value in scores if value not in graph.outputs])
    return [value.name for value in scores]


def _try(inputs: Sequence[EngineTensor], size: int, run: Run) -> tuple[_Trial, list[str]]:
    """Also the names of the outputs that are floats."""
    random = np.random.default_rng(0)
    drawn = {tensor.name: _draw(random, tensor) for tensor in inputs}
    least = max(tensor.profile.min[0] for tensor in inputs if tensor.profile)

    def result(kinds: list[int], place: int) -> Tensors:
        kinds = kinds + [2] * (least - len(kinds))
        outputs = run({name: arrays[kinds] for name, arrays in drawn.items()})
        return {name: array[place] for name, array in outputs.items()}

    alone, other = result([0], 0), result([1], 0)
    by_place = [
        [result([0 if at == place else kind for at in range(size)], place) for kind in (1, 2, 3)]
        for place in range(size)
    ]
    trial = _Trial([], [], [])
    for name, own in alone.items():
        if not all(_same(group[0][name], r[name]) for group in by_place for r in group):
            trial.mixed.append(name)
        elif not all(_same(own, group[0][name], _ROUNDING) for group in by_place):
            trial.unsteady.append(name)
        if not _same(own, other[name]):
            trial.responsive.append(name)
    return trial, [name for name, array in alone.items() if array.dtype.kind == "f"]


def _draw(random: np.random.Generator, tensor: EngineTensor) -> Array:
    """Two of noise, then a dark one and a bright one, which move any minimum, maximum or mean."""
    assert tensor.profile is not None
    shape, dtype = tensor.profile.opt[1:], np.dtype(tensor.dtype)
    noise: Array
    if dtype.kind == "f":
        noise, ends = random.random((2, *shape)), (-1, 2)
    elif dtype == np.uint8:
        noise, ends = random.integers(32, 224, (2, *shape)), (0, 255)
    else:  # sizes, masks or indices
        noise, ends = np.ones((2, *shape)), (0, 2)
    return np.concatenate([noise, [np.full(shape, end) for end in ends]]).astype(dtype)


def _same(first: Array, second: Array, share: float = 0) -> bool:
    first, second = np.asarray(first, np.float64), np.asarray(second, np.float64)
    limit = share * np.abs(first).max(initial=0, where=np.isfinite(first))
    return first.shape == second.shape and np.allclose(first, second, 0, limit, equal_nan=True)
