"""`compare --locate`. The checks run from the cheapest on, and only the last builds an engine."""

from __future__ import annotations

import shlex
import tempfile
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Literal

from trtsurgeon import ops
from trtsurgeon.builder.engines import make_engine
from trtsurgeon.compare.conforming import like_reference
from trtsurgeon.compare.expected import Expected
from trtsurgeon.compare.results import OutputResult, wrong_outputs
from trtsurgeon.compare.tolerance import Tolerance
from trtsurgeon.compare.verdict import judge_once
from trtsurgeon.diagnose.locating.half import nodes_to_keep, simulate_half
from trtsurgeon.diagnose.locating.recipe import Recipe
from trtsurgeon.diagnose.locating.rewrites import first_departure
from trtsurgeon.diagnose.locating.steps import add_probes, first_wrong_step
from trtsurgeon.diagnose.ranges import overflows
from trtsurgeon.errors import SurgeonError
from trtsurgeon.graph import Model, Node, Tensors
from trtsurgeon.graph.convert import to_proto
from trtsurgeon.graph.storage import read_proto
from trtsurgeon.lowering.precision.patterns import patterns_for
from trtsurgeon.ops.base import HALF_MAX
from trtsurgeon.pipeline.steps import END_TO_END_KEY
from trtsurgeon.progress import log
from trtsurgeon.rules.standard import standard_model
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
class Trial:
    """One set of inputs that many candidates are judged on."""

    feed: Tensors
    expected: Expected
    tolerance: Tolerance

    def wrong_outputs(self, side: Candidate) -> Sequence[OutputResult]:
        found, faults = like_reference(side, self.expected.outputs, side.run(self.feed))
        return wrong_outputs(judge_once(self.expected, found, self.tolerance, faults).outputs)


def locate(original: Path, model: Path, recipe: Recipe | None, trial: Trial) -> Fault:
    """`model` is the candidate, or what it was built from by `recipe`."""
    try:
        fault = _in_the_model(original, model, trial)
        if fault is None and recipe is not None:
            fault = _in_half(recipe, trial)
        if fault is None and recipe is not None and recipe.loaded:
            fault = _in_the_engine(recipe, trial.feed)
    except SurgeonError as error:  # the comparison itself still stands
        return Fault("unknown", (), "The search for the cause had to stop.", str(error))
    cure = "Check that the model has no random ops."
    return fault or Fault("unknown", (), "The difference did not show again.", cure)


def _in_the_model(original: Path, path: Path, trial: Trial) -> Fault | None:
    log.info("Locating: running %s on the CPU", path)
    with onnx_candidate(path) as side:
        wrong = trial.wrong_outputs(side)
    if not wrong:
        return None
    not_its_own = f"Check that {path} was made from {original}."
    if END_TO_END_KEY in side.metadata:  # its steps have no nodes in the original to be set against
        finding = f"{path} differs on the CPU already: in '{wrong[0].name}', {wrong[0].detail}."
        return Fault("model", (), finding, not_its_own)
    departure = first_departure(
        lambda: standard_model(original, side.metadata),
        lambda: ops.open_model(read_proto(path), path.parent, inline=ops.OPS),
        trial.feed,
        wrong,
        Tolerance(side.precision),
    )
    if departure is None:
        return Fault("model", (), f"{path} does not compute '{wrong[0].name}'.", not_its_own)
    nodes = departure.suspects
    finding = (
        f"{path} first differs from the original at {_naming(nodes)}, on the CPU already: "
        f"in '{departure.tensor}', {departure.detail}."
    )
    cure = (
        f"Run `trtsurgeon replace {shlex.quote(str(original))}` again. If it still differs, "
        f"add {_SKIP_IT}, and report the bug."
    )
    is_ours = any(node.domain == ops.DOMAIN for node in nodes)
    return Fault("model", _labels(nodes), finding, cure if is_ours else not_its_own)


def _in_half(recipe: Recipe, trial: Trial) -> Fault | None:
    labels = recipe.half
    if not labels:
        return None
    with simulate_half(recipe.staged(), labels) as with_fp32:

        def passes(kept: set[str]) -> bool:
            log.info("Locating: %d of %d nodes in half", len(labels) - len(kept), len(labels))
            return not trial.wrong_outputs(with_fp32(kept))

        if passes(set()) or not passes(set(labels)):
            return None
        peaks = overflows(recipe.staged(), set(labels), [trial.feed])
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
    finding = (
        f"The engine first goes wrong at {_naming(step.nodes)}: in '{step.tensor}', {step.detail}."
    )
    if step.nodes[-1].domain == ops.DOMAIN:
        cure = (
            "The plugin disagrees with its definition in standard ONNX. Run `replace` again, "
            f"adding {_SKIP_IT}, and report the bug."
        )
        return Fault("plugin", _labels(step.nodes), finding, cure)
    if kept := [node.label for node in step.nodes if node.label in half]:
        return _half_fault(recipe, kept, finding, "Keep those nodes in FP32, and compare again.")
    return Fault(
        "tensorrt",
        _labels(step.nodes),
        finding,
        f"That is a layer of TensorRT's own, not a plugin. {_TRY_ANOTHER}",
    )


def run_probes(model: Model, recipe: Recipe, feed: Tensors) -> Tensors:
    """Build the model as the recipe's engine was built, and run it."""
    with tempfile.TemporaryDirectory(prefix="trtsurgeon-") as folder:
        engine, settings = (
            Path(folder, "probes.engine"),
            replace(recipe.settings, embed_plugins=False),
        )
        # A copy, since the caller goes on to read the model as it is now.
        copy = ops.open_model(to_proto(model), model.folder, inline=None)
        make_engine(copy, Snapshot.of([recipe.model]), settings, recipe.note.runtime, engine)
        with engine_candidate(EngineFile(engine), recipe.note.runtime) as side:
            return side.run(feed)


def _labels(nodes: Sequence[Node]) -> tuple[str, ...]:
    return tuple(node.label for node in nodes)


def _naming(nodes: Sequence[Node]) -> str:
    first, last = (f"'{node.label}' ({node.op})" for node in (nodes[0], nodes[-1]))
    return (
        f"node {first}" if len(nodes) == 1 else f"one of {len(nodes)} nodes from {first} to {last}"
    )
