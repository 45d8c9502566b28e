"""What would still stop or slow TensorRT once a model is rewritten."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from trtsurgeon import ops
from trtsurgeon.commands.replace import replace
from trtsurgeon.engine.parsing import Refused
from trtsurgeon.engine.patterns import keep_flags, patterns_for
from trtsurgeon.engine.profiles import describe_shape, make_profiles
from trtsurgeon.errors import BadInput
from trtsurgeon.graph import Model
from trtsurgeon.graph.lengths import single_length
from trtsurgeon.ops.base import HALF_MAX
from trtsurgeon.ops.top_k import TENSORRT_LARGEST_K
from trtsurgeon.rules.base import Kept
from trtsurgeon.rules.padding import DATA_DEPENDENT


@dataclass(frozen=True)
class Obstacle:
    kind: Literal["input", "unsupported", "data-dependent", "topk", "fp16"]
    effect: Literal["stops", "slows", "corrupts"]
    node: str | None  # an input's name for the kind "input"; None for the model as a whole
    problem: str
    cure: str


def open_inputs(model: Model) -> Iterator[Obstacle]:
    for value in model.graph.fed_inputs:
        try:
            make_profiles([value], None, None, None)
        except BadInput as error:
            problem = f"It is {describe_shape(value)}, and `build` needs its size."
            yield Obstacle("input", "stops", value.name, problem, _from(error, "Add"))


def _from(error: BadInput, word: str) -> str:
    """The part of a message that holds its cure."""
    _, found, rest = str(error).partition(f". {word}")
    return word + rest if found else str(error)


def unsupported(refused: Sequence[Refused], kept: Sequence[Kept]) -> Iterator[Obstacle]:
    for entry in refused:
        node = entry.node
        if node is None:
            problem = f"The parser refuses the model: {entry.said}"
            yield Obstacle("unsupported", "stops", None, problem, "Export it again without that.")
            continue
        cure = (
            f"Export the model without this {node.op}, or try another TensorRT with --runtime."
            if node.kind == node.op
            else f"Export it with standard ops in place of {node.kind}, or build with a tool "
            "that loads that op's own plugin."
        )
        problem = f"The parser refuses {node.op}: {entry.said}"
        yield Obstacle(
            "unsupported", "stops", node.label, problem, _why_kept(node.label, kept) + cure
        )


def _why_kept(label: str, kept: Sequence[Kept]) -> str:
    return "".join(f"`replace` keeps it: {k.reason}. " for k in kept if k.node == label)


def top_k_limits(model: Model, kept: Sequence[Kept]) -> Iterator[Obstacle]:
    for node in model.graph.walk():
        if not node.is_op("TopK"):
            continue
        k, shape = single_length(node.inputs[-1]), node.inputs[0].shape
        length = shape[node.attrs.get("axis", -1)] if shape else None
        cure = f"Export it with a constant K of at most {TENSORRT_LARGEST_K}."
        if not isinstance(k, int):
            problem = (
                "Its K is computed at run time. TensorRT 8.5 refuses that, and later releases "
                f"fail if it passes {TENSORRT_LARGEST_K}."
            )
        elif isinstance(length, int) and k > length:
            problem = f"It takes the top {k} of only {length} values."
            cure = "Export it with K = min(k, length)."
        elif k > TENSORRT_LARGEST_K:
            problem = f"It takes the top {k}, and TensorRT stops at {TENSORRT_LARGEST_K}."
        else:
            continue
        yield Obstacle("topk", "stops", node.label, problem, _why_kept(node.label, kept) + cure)


def data_dependent(
    model: Model, source: Path, kept: Sequence[Kept], runtime: str | None
) -> Iterator[Obstacle]:
    nodes = [node for node in model.graph.walk() if node.is_op(*DATA_DEPENDENT)]
    if not nodes:
        return
    try:
        replace(source, static=True, dry_run=True)
        cure = "Add --static to `replace`, for padded outputs and a count."
    except BadInput as error:
        cure = f"`replace --static` fails on this model. {error}"
    for node in nodes:
        why = _why_kept(node.label, kept)
        if runtime == "rtx" and node.is_op("NonMaxSuppression"):
            problem = "TensorRT-RTX parses NonMaxSuppression, but cannot build it."
            cure_here = "Change that in the export, or use --runtime tensorrt."
            yield Obstacle("unsupported", "stops", node.label, problem, why + cure_here)
            continue
        what = "Trimming its rows" if node.is_op(ops.Trim.kind()) else node.op
        problem = f"{what} makes the host wait for a length, and rules out CUDA graphs."
        yield Obstacle("data-dependent", "slows", node.label, problem, why + cure)


def half_range(
    too_large: Sequence[str], peaks: Mapping[str, float], half: Sequence[str]
) -> Iterator[Obstacle]:
    for label in too_large:
        problem = f"Its weights pass {HALF_MAX:.0f}, so --fp16 leaves it in FP32."
        yield Obstacle("fp16", "slows", label, problem, "Scale them down in the export.")
    cure = f"With --fp16, add {keep_flags(patterns_for(peaks, half))}"
    for label, peak in peaks.items():
        problem = f"Its values reach {peak:.3g} on these inputs, and half stops at {HALF_MAX:.0f}."
        yield Obstacle("fp16", "corrupts", label, problem, cure)
