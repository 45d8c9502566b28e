"""Checking a chain's feature maps against onnxruntime's, which needs no detection."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import replace

import numpy as np

from trtsurgeon import ops
from trtsurgeon.builder.engines import trial_engine
from trtsurgeon.builder.passes import BEFORE_HALF, lower
from trtsurgeon.graph import Array, Model, Tensors
from trtsurgeon.graph.neighbours import reach, readers_of
from trtsurgeon.graph.walking import expose
from trtsurgeon.inputs.generate import generate_inputs
from trtsurgeon.lowering.precision.half import is_named
from trtsurgeon.lowering.target import Target
from trtsurgeon.ops.cpu import on_cpu
from trtsurgeon.runners.child import run_engine
from trtsurgeon.runners.process import TensorRtProcess
from trtsurgeon.runtime.build_settings import BuildSettings
from trtsurgeon.runtime.loading import EngineFile
from trtsurgeon.state import Snapshot

_SHARE_OF_SPREAD = 0.1  # half moves a trained network's maps by about a hundredth of their spread
_SHARE_OF_SIZE = 2.0**-9  # for a map that is all bias, and has next to no spread

Run = Callable[[Model, Sequence[Tensors]], list[Tensors]]


def wrong_map(
    open_model: Callable[[], Model],
    settings: BuildSettings,
    target: Target,
    ends: Sequence[str],
    run: Run,
) -> str | None:
    """What is wrong with the results of the nodes `ends`, as `run` gives them for the model."""
    reference, candidate = (_cut_at(ends, open_model(), settings, target) for _ in range(2))
    names = {
        value.name: value.producer.label for value in reference.graph.outputs if value.producer
    }
    if not names:
        return "None of its maps is a tensor of the model."
    ops.expand(ops.plugin_nodes(reference))
    feed = generate_inputs(reference, {name: p.opt for name, p in settings.profiles.items()}, 0)
    # To a model that takes pixels up to 255, the first is black, and its maps are mostly rounding.
    feeds = [feed, {name: _as_bytes(array) for name, array in feed.items()}]
    runs = zip(map(on_cpu(reference, "the model"), feeds), run(candidate, feeds), strict=True)
    wrong = [
        [node for name, node in names.items() if not _is_close(expected[name], found[name])]
        for expected, found in runs
    ]
    return f"The result of node '{wrong[0][0]}' differs from onnxruntime's." if all(wrong) else None


def _as_bytes(array: Array) -> Array:
    return array * 255 if array.ndim == 4 and array.dtype.kind == "f" else array


def _cut_at(ends: Sequence[str], model: Model, settings: BuildSettings, target: Target) -> Model:
    graph = lower(model, settings, target, BEFORE_HALF).model.graph
    graph.outputs.clear()
    # Behind a selection, rounding changes the order of the rows.
    selections = [n for n in graph.nodes if n.is_op("TopK", ops.TopK.kind())]
    unordered = reach(selections, readers_of)
    expose(graph, [n.output for n in graph.nodes if n.label in ends and n not in unordered])
    graph.tidy()
    return model


def _is_close(expected: Array, found: Array) -> bool:
    if expected.shape != found.shape:
        return False
    truth = expected.astype(np.float64)
    pixels = (0, 1) if truth.ndim == 3 else (0, *range(2, truth.ndim))  # tokens are [B, N, C]
    spread = truth - truth.mean(pixels, keepdims=True)
    allowed = _SHARE_OF_SPREAD * np.linalg.norm(spread) + _SHARE_OF_SIZE * np.linalg.norm(truth)
    return bool(np.linalg.norm(found - truth) <= allowed)


def on_the_gpu(source: Snapshot, settings: BuildSettings, runtime: str) -> Run:
    """The model is mostly chains, so its engine builds in seconds."""

    def run(model: Model, feeds: Sequence[Tensors]) -> list[Tensors]:
        nodes = model.graph.nodes  # a pattern may name only nodes past the cut
        kept = tuple(p for p in settings.keep_fp32 if any(is_named(node, [p]) for node in nodes))
        plain = replace(settings, embed_plugins=False, keep_fp32=kept)
        with (
            trial_engine(model, source, plain, runtime, timing_cache=False) as engine,
            TensorRtProcess(runtime) as process,
        ):
            return [process.call(run_engine, EngineFile(engine), feed) for feed in feeds]

    return run
