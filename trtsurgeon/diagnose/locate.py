"""`compare --locate`. The checks run from the cheapest on, and only the last builds an engine."""

from __future__ import annotations

import shlex
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Literal

from trtsurgeon import ops
from trtsurgeon.builder.engines import trial_engine
from trtsurgeon.compare.conforming import like_reference
from trtsurgeon.compare.expected import Expected
from trtsurgeon.compare.tolerance import Tolerance
from trtsurgeon.compare.verdict import judge_once
from trtsurgeon.diagnose.departures import first_departure
from trtsurgeon.diagnose.half import nodes_to_keep, overflows, simulate_half
from trtsurgeon.diagnose.recipe import Recipe
from trtsurgeon.diagnose.steps import add_probes, first_wrong_step
from trtsurgeon.errors import SurgeonError
from trtsurgeon.graph import Model, Tensors
from trtsurgeon.lowering.precision.patterns import patterns_for
from trtsurgeon.ops.base import HALF_MAX
from trtsurgeon.pipeline.steps import END_TO_END_KEY
from trtsurgeon.progress import log
from trtsurgeon.runners.candidates import Candidate, engine_candidate, onnx_candidate
from trtsurgeon.runtime.loading import EngineFile
from trtsurgeon.state import Snapshot

_TRY_ANOTHER = "Build with another --optimization-level, or another TensorRT."
_SKIP_IT = "--skip with the kind that `replace` lists for that op"


@dataclass(frozen=True)
class Fault:
    kind: Literal["model", "fp16", "plugin", "tensorrt", "unknown"]
    nodes: tuple[str, ...]  # in the graph's order
    finding: str
    cure: str
    keep_fp32: tuple[str, ...] = ()  # patterns to add to `build`
    command: str | None = None  # `build` with them


@dataclass(frozen=True)
class FailingInputs:
    """One set of inputs that many candidates are judged on."""

    feed: Tensors
    expected: Expected
    tolerance: Tolerance
    drifts: bool = False  # the difference is that scores move one way

    def wrong_outputs(self, candidate: Candidate) -> dict[str, str]:
        found, faults = like_reference(candidate, self.expected.outputs, candidate.run(self.feed))
        return judge_once(self.expected, found, self.tolerance, faults, self.drifts).faults


def locate(original: Path, model: Path, recipe: Recipe | None, failing: FailingInputs) -> Fault:
    """`model` is the candidate, or what it was built from by `recipe`."""
    try:
        fault = _in_the_model(original, model, failing)
        if fault is None and recipe is not None:
            fault = _in_half(recipe, failing)
        if fault is None and recipe is not None and recipe.loaded:
            fault = _in_the_engine(recipe, failing.feed)
    except SurgeonError as error:  # the comparison itself still stands
        return Fault("unknown", (), "The search for the cause had to stop.", str(error))
    cure = "Check that the model has no random ops."
    return fault or Fault("unknown", (), "The difference did not show again.", cure)


def _in_the_model(original: Path, path: Path, failing: FailingInputs) -> Fault | None:
    log.info("Locating: running %s on the CPU", path)
    with onnx_candidate(path) as candidate:
        wrong = failing.wrong_outputs(candidate)
    if not wrong:
        return None
    not_its_own = f"Check that {path} was made from {original}."
    name, detail = next(iter(wrong.items()))
    if END_TO_END_KEY in candidate.metadata:  # the original has no nodes for its steps
        finding = f"{path} differs on the CPU already: in '{name}', {detail}."
        return Fault("model", (), finding, not_its_own)
    departure = first_departure(original, path, failing.feed, wrong, Tolerance(candidate.precision))
    if departure is None:
        return Fault("model", (), f"{path} does not compute '{name}'.", not_its_own)
    finding = f"On the CPU already, {path} first differs from the original at {departure}."
    cure = (
        f"Run `trtsurgeon replace {shlex.quote(str(original))}` again. If it still differs, "
        f"add {_SKIP_IT}, and report the bug."
    )
    has_plugins = any(node.domain == ops.DOMAIN for node in departure.nodes)
    return Fault("model", departure.labels, finding, cure if has_plugins else not_its_own)


def _in_half(recipe: Recipe, failing: FailingInputs) -> Fault | None:
    labels = recipe.half
    if not labels:
        return None
    with_fp32 = simulate_half(recipe.staged(), labels)

    def passes(kept: set[str]) -> bool:
        log.info("Locating: %d of %d nodes in half", len(labels) - len(kept), len(labels))
        return not failing.wrong_outputs(with_fp32(kept))

    if passes(set()) or not passes(set(labels)):
        return None
    peaks = overflows(recipe.staged(), set(labels), [failing.feed])
    kept = nodes_to_keep(labels, peaks, passes)
    why = (
        f"its values reach {peaks[kept[0]]:.3g}, over FP16's limit of {HALF_MAX:.0f}"
        if kept[0] in peaks
        else "half rounds its values too coarsely"
    )
    cure = (
        f"Keep {len(kept)} of the {len(labels)} half nodes in FP32. "
        "With that, these inputs pass in FP16 as simulated on the CPU."
    )
    return _half_fault(recipe, kept, f"FP16 first goes wrong at node '{kept[0]}': {why}.", cure)


def _half_fault(recipe: Recipe, kept: Sequence[str], finding: str, cure: str) -> Fault:
    patterns = patterns_for(kept, recipe.half)
    return Fault("fp16", tuple(kept), finding, cure, tuple(patterns), recipe.command(patterns))


def _in_the_engine(recipe: Recipe, feed: Tensors) -> Fault:
    half = set(recipe.half)
    is_chained = recipe.settings.plan == "chain"
    other_build = "Build with --plan tensorrt, and report the bug." if is_chained else _TRY_ANOTHER
    model = recipe.staged()
    add_probes(model, half)
    seen = run_probes(model, recipe, feed)
    log.info("Locating: checking each step on the CPU")
    step = first_wrong_step(model, half, feed | seen)
    if step is None:
        finding = (
            "The model is right on the CPU, and each step of an engine with probes is within the "
            "default tolerance. Small errors add up, or the probes undid a faulty fusion."
        )
        cure = f"{other_build} Or leave out --fp16." if half else other_build
        return Fault("unknown", (), finding, cure)
    finding = f"The engine first goes wrong at {step}."
    if step.nodes[-1].domain == ops.DOMAIN:
        cure = (
            "The plugin disagrees with its definition in standard ONNX. Run `replace` again, "
            f"adding {_SKIP_IT}, and report the bug."
        )
        return Fault("plugin", step.labels, finding, cure)
    if kept := [label for label in step.labels if label in half]:
        return _half_fault(recipe, kept, finding, "Keep those nodes in FP32, and compare again.")
    cure = f"That is a layer of TensorRT's own, not a plugin. {_TRY_ANOTHER}"
    return Fault("tensorrt", step.labels, finding, cure)


def run_probes(model: Model, recipe: Recipe, feed: Tensors) -> Tensors:
    """Build the model as the recipe's engine was built, and run it."""
    settings, runtime = replace(recipe.settings, embed_plugins=False), recipe.note.runtime
    with (
        trial_engine(model, Snapshot.of([recipe.model]), settings, runtime) as engine,
        engine_candidate(EngineFile(engine), runtime) as candidate,
    ):
        return candidate.run(feed)
