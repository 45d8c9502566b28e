"""What would stop or slow TensorRT in a rewritten model, beyond what the passes report."""

from __future__ import annotations

import shlex
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from pathlib import Path

import onnx

from trtsurgeon import ops
from trtsurgeon.builder.engines import trial_engine
from trtsurgeon.builder.parsing import Refused
from trtsurgeon.errors import BadInput
from trtsurgeon.graph import Model, Node
from trtsurgeon.graph.storage import read_proto
from trtsurgeon.lowering.job import Obstacle
from trtsurgeon.lowering.precision.patterns import keep_flags, patterns_for
from trtsurgeon.lowering.profiles import describe_shape, make_profiles
from trtsurgeon.ops.base import HALF_MAX
from trtsurgeon.pipeline import FramePipeline
from trtsurgeon.rules.base import Kept, Policy, Report
from trtsurgeon.rules.driver import ANCHORS, KINDS, rewrite
from trtsurgeon.rules.padding import DATA_DEPENDENT
from trtsurgeon.rules.padding.remaining import inner_data_dependence, why_not_static
from trtsurgeon.rules.standard import fit_for_migration
from trtsurgeon.runtime.build_settings import BuildSettings
from trtsurgeon.state import Snapshot

EVERY_KIND = Policy(frozenset(KINDS), everything=False)


def with_advice_on_replace(error: BadInput, path: Path) -> BadInput:
    """A build's refusal. It advises `replace` only after seeing that take the node away."""
    if error.cause is None or error.cure is None:
        return error
    model = ops.open_model(fit_for_migration(read_proto(path)), path.parent, inline=ANCHORS)
    was_rewritten = bool(ops.plugin_nodes(model))
    report = rewrite(model, EVERY_KIND, static=False)
    named = (n for n in model.graph.walk() for name in error.nodes if _is_among(name, {n.label}))
    culprit = next(named, None)
    gone = {label for change in report.replaced for label in change.nodes}
    if _is_among(error.nodes[0], gone) if error.nodes else gone and not was_rewritten:
        cure = f"Run `trtsurgeon replace {shlex.quote(str(path))}`, then build what that writes."
    elif culprit is not None and not onnx.defs.has(culprit.kind) and culprit.domain != ops.DOMAIN:
        cure = _why_kept(culprit.label, report.kept) + _cure_for_custom(culprit)
    else:
        cure = "".join(_why_kept(node, report.kept) for node in error.nodes[:1]) + error.cure
    return BadInput.of(error.cause, cure, error.nodes, error.log)


def _cure_for_custom(node: Node) -> str:
    return (
        f"Export it with standard ops in place of {node.kind}, or build with a tool that loads "
        "that op's own plugin."
    )


def _is_among(name: str, labels: set[str]) -> bool:
    """The lowering names a node that has no name after its output, with a number."""
    return name in labels or name.rpartition("_")[0] in labels


def _why_kept(label: str | None, kept: Sequence[Kept]) -> str:
    reasons = (k.reason for k in kept if label and _is_among(label, {k.node}))
    return "".join(f"`replace` keeps it: {reason}. " for reason in reasons)


def with_reasons(obstacles: Sequence[Obstacle], kept: Sequence[Kept]) -> Iterator[Obstacle]:
    """One for each node and kind, with why `replace` left that node."""
    stopped = {o.node for o in obstacles if o.effect == "stops" and o.kind != "input"}
    seen = set()
    for obstacle in obstacles:
        key = obstacle.kind, obstacle.effect, obstacle.node
        if key in seen or (obstacle.kind == "data-dependent" and obstacle.node in stopped):
            continue
        seen.add(key)
        is_rewritable = obstacle.kind not in ("input", "fp16")
        why = _why_kept(obstacle.node, kept) if is_rewritable else ""
        yield replace(obstacle, cure=why + obstacle.cure)


def open_inputs(model: Model) -> Iterator[Obstacle]:
    """They share one cure, since their shapes must fit each other."""
    inputs, pipeline = model.graph.fed_inputs, FramePipeline.read(model.metadata)
    try:
        make_profiles(inputs, None, None, None, pipeline.preparation if pipeline else None)
    except BadInput as error:
        for value in (value for value in inputs if value.static_shape is None):
            problem = f"It is {describe_shape(value)}, and `build` needs its size."
            yield Obstacle("input", "stops", value.name, problem, error.cure or str(error))


def unsupported(refused: Sequence[Refused]) -> Iterator[Obstacle]:
    for entry in refused:
        node = entry.node
        if node is None:
            problem = f"The parser refuses the model: {entry.said}"
            yield Obstacle("unsupported", "stops", None, problem, "Export it again without that.")
            continue
        cure = (
            f"Export the model without this {node.op}, or try another TensorRT with --runtime."
            if onnx.defs.has(node.kind)
            else _cure_for_custom(node)
        )
        problem = f"The parser refuses {node.op}: {entry.said}"
        yield Obstacle("unsupported", "stops", node.label, problem, cure)


def data_dependent(model: Model, report: Report) -> Iterator[Obstacle]:
    nodes = [node for node in model.graph.walk() if node.is_op(*DATA_DEPENDENT)]
    if not nodes:
        return
    cause = why_not_static(model, report)
    cure = (
        "Add --static to `replace`, for padded outputs and a valid count."
        if cause is None
        else f"`replace --static` fails on this model. {cause}. Cut the model before that node."
    )
    for node in nodes:
        what = "Trimming its rows" if node.is_op(ops.Trim.kind()) else node.op
        problem = f"{what} makes the host wait for a length, and rules out CUDA graphs."
        yield Obstacle("data-dependent", "slows", node.label, problem, cure)


def refused_by_builder(model: Model, source: Snapshot, runtime: str) -> Iterator[Obstacle]:
    """For a builder that takes some data-dependent lengths in mid-graph, and asserts on others."""
    first = inner_data_dependence(model)[0]
    try:
        with trial_engine(model, source, BuildSettings(), runtime, timing_cache=False):
            return
    except BadInput:
        problem = "Later nodes read its length, and a trial build of the model fails."
        cure = "Cut the model after this node, or build with --runtime tensorrt."
        yield Obstacle("unsupported", "stops", first.label, problem, cure)


def half_range(
    too_large: Sequence[str], peaks: Mapping[str, float], half: Sequence[str]
) -> Iterator[Obstacle]:
    for label in too_large:
        problem = f"Its weights exceed {HALF_MAX:.0f}, so --fp16 leaves it in FP32."
        yield Obstacle("fp16", "slows", label, problem, "Scale them down in the export.")
    cure = f"With --fp16, add {keep_flags(patterns_for(peaks, half))}"
    for label, peak in peaks.items():
        problem = (
            f"Its values reach {peak:.3g} on these inputs, over FP16's limit of {HALF_MAX:.0f}."
        )
        yield Obstacle("fp16", "corrupts", label, problem, cure)
