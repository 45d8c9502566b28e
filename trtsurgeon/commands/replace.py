"""`replace`: rewriting a model to use the plugins."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass, field
from dataclasses import replace as replace_fields
from pathlib import Path

import onnx
from typing_extensions import Unpack

from trtsurgeon import ops
from trtsurgeon.errors import BadInput
from trtsurgeon.files import PathLike, taking_turns
from trtsurgeon.graph import Model
from trtsurgeon.graph.raising import opset_of
from trtsurgeon.graph.storage import check_target, files_of, read_proto, save, save_proto
from trtsurgeon.heads.assembly import add_pipeline
from trtsurgeon.heads.choices import PREPARING, Choices, ModelOptions, first_flag
from trtsurgeon.heads.for_nms import plan_nms
from trtsurgeon.inputs.generate import trial_picture
from trtsurgeon.pipeline import Pipeline
from trtsurgeon.progress import log
from trtsurgeon.reshaping import Wanted
from trtsurgeon.rules.base import Kept, Policy, Replaced
from trtsurgeon.rules.driver import ANCHORS, FOREIGN, KINDS, apply_rules, rewrite
from trtsurgeon.rules.padding import DATA_DEPENDENT
from trtsurgeon.rules.padding.remaining import why_not_static
from trtsurgeon.rules.standard import standard_model
from trtsurgeon.runners.exports import plan_end_to_end
from trtsurgeon.runners.raising import raise_if_old
from trtsurgeon.runners.reshaped import checked_reshape
from trtsurgeon.state import Snapshot, State

_FOR_ADDED_NMS = ("layout", "box_coding")
_FOR_FRAMES = (*PREPARING, "frames", "box_units", "anchors", "rotated_nms", "packed_masks")


@dataclass(frozen=True)
class ReplaceResult:
    model: Path
    output: Path | None  # None on a dry run
    replaced: tuple[Replaced, ...]
    kept: tuple[Kept, ...]
    data_dependent: tuple[str, ...]  # nodes that make the host wait and rule out CUDA graphs
    added_outputs: tuple[str, ...]
    raised_from: int | None = None  # the file's opset, if it was too old for the rewrites
    custom_nodes: dict[str, tuple[str, ...]] = field(default_factory=dict)  # left, by their op
    static_helps: bool = False  # whether `static` would leave nothing in `data_dependent`
    head: str | None = None  # how `add_nms` or `end_to_end` read it
    pipeline: dict[str, str] = field(default_factory=dict)  # what those two do, in words
    reshaped: str | None = None  # the batch and size that it was given, in words


def replace(
    model: PathLike,
    output: PathLike | None = None,
    *,
    only: str | Iterable[str] = (),
    skip: str | Iterable[str] = (),
    all: bool = False,
    static: bool = False,
    batch: int | str | None = None,
    add_nms: bool = False,
    score_threshold: float | None = None,
    iou_threshold: float | None = None,
    max_detections: int | None = None,
    layout: str | None = None,
    box_coding: str | None = None,
    best_class: bool | None = None,
    class_agnostic: bool | None = None,
    end_to_end: bool = False,
    frames: str | None = None,
    rotated_nms: str | None = None,
    packed_masks: bool = False,
    dry_run: bool = False,
    **options: Unpack[ModelOptions],
) -> ReplaceResult:
    """Rewrite an ONNX model to use trtsurgeon's plugins, keeping its results.

    `only` and `skip` take kinds of rewrite. `all` also replaces what TensorRT runs faster itself.
    `static` leaves outputs padded, with a count, in place of trimmed. `add_nms` appends an NMS to
    a raw head, with the settings that follow it; they default to 0.25, 0.45 and 100.
    `batch`, a number or "any", and `input_size` change those of a fixed export.
    `end_to_end` makes the model take frames and give final results. Those settings, the ones after
    it and the `options` then default to what the model's own library does.
    """
    if not end_to_end:  # False is what they default to there
        best_class, class_agnostic = best_class or None, class_agnostic or None
    choices = Choices.of(
        options,
        ModelOptions,
        frames=frames,
        layout=layout,
        box_coding=box_coding,
        score_threshold=score_threshold,
        iou_threshold=iou_threshold,
        max_detections=max_detections,
        best_class=best_class,
        class_agnostic=class_agnostic,
        rotated_nms=rotated_nms,
        packed_masks=packed_masks or None,
    )
    _check_mode(choices, add_nms, end_to_end)
    source = Path(model)
    policy = Policy((_kinds(only, "--only") or frozenset(KINDS)) - _kinds(skip, "--skip"), all)
    log.info("Reading %s", source)
    proto = read_proto(source)
    files = files_of(source, proto)
    target = Path(output) if output is not None else source.with_name(f"{source.stem}.surgeon.onnx")
    if not dry_run:
        check_target(target, files)
    original = None if dry_run else Snapshot.of(files)

    opset = opset_of(proto)
    proto = raise_if_old(proto, source)
    wanted = Wanted.of(batch, choices.size)
    opened = ops.open_model(proto, source.parent, inline=None if wanted or end_to_end else ANCHORS)
    # Other vendors' nodes cannot be followed to another batch or size, and ours can.
    migrated = apply_rules(
        opened, [r for r in FOREIGN if wanted and r.kind in policy.kinds], policy
    )
    outputs = {value.name for value in opened.graph.outputs}
    log.info("Rewriting %s", source)
    pipeline: Pipeline | None = None
    if end_to_end:
        pipeline, reshaped = plan_end_to_end(opened, source, choices, wanted)
    else:
        reshaped = checked_reshape(opened, wanted, source)
    if add_nms:
        network = standard_model(source, opened.metadata if reshaped else {}, raise_old=True)
        pipeline = plan_nms(network, choices, trial_picture())
    appended = add_pipeline(opened, pipeline) if pipeline else []
    report = rewrite(opened, policy, static)
    report.replaced[:] = *migrated.replaced, *report.replaced, *appended
    added = tuple(value.name for value in opened.graph.outputs if value.name not in outputs)
    waiting = tuple(node.label for node in opened.graph.walk() if node.is_op(*DATA_DEPENDENT))
    if original is not None:
        log.info("Writing %s", target)
        with taking_turns(target.parent):
            if report.replaced or static or reshaped:
                written = save(opened, target)
            else:
                written = save_proto(proto, source.parent, target)
            State(original, Snapshot.of(written)).save()
    return ReplaceResult(
        source,
        None if dry_run else target,
        tuple(report.replaced),
        tuple(report.kept),
        waiting,
        added,
        None if opset == opened.opset else opset,
        _custom_nodes(opened),
        bool(waiting) and why_not_static(opened, report) is None,
        pipeline.head.describe() if pipeline else None,
        pipeline.describe() if pipeline else {},
        reshaped.describe() or None,
    )


def _check_mode(choices: Choices, add_nms: bool, end_to_end: bool) -> None:
    if add_nms and end_to_end:
        raise BadInput("--end-to-end adds the NMS that a head needs. Leave out --add-nms.")
    if end_to_end and (given := choices.given_of(_FOR_ADDED_NMS)):
        raise BadInput(
            f"{first_flag(given)} only applies with --add-nms. With --end-to-end, use "
            "--head and --box-format."
        )
    choices = replace_fields(choices, input_size=None)  # it applies in every mode
    for given, is_used, mode in (
        (choices.given_of(_FOR_ADDED_NMS), add_nms, "--add-nms"),
        (choices.given_of(_FOR_FRAMES), end_to_end, "--end-to-end"),
        (choices.given, add_nms or end_to_end, "--add-nms or --end-to-end"),
    ):
        if given and not is_used:
            raise BadInput(f"{first_flag(given)} only applies with {mode}. Add that.")


def _custom_nodes(model: Model) -> dict[str, tuple[str, ...]]:
    """Those that are neither ONNX's, nor ours, nor calls of a local function."""
    functions = {(function.domain, function.name) for function in model.proto.functions}
    found: dict[str, list[str]] = {}
    for node in model.graph.walk():
        is_known = node.domain == ops.DOMAIN or (node.domain, node.op) in functions
        if not is_known and not onnx.defs.has(node.kind):
            found.setdefault(node.kind, []).append(node.label)
    return {kind: tuple(labels) for kind, labels in found.items()}


def _kinds(names: str | Iterable[str], flag: str) -> frozenset[str]:
    texts = [names] if isinstance(names, str) else names
    words = (word.strip().lower() for text in texts for word in text.split(","))
    kinds = frozenset(word.replace("_", "").replace("-", "") for word in words if word)
    if unknown := sorted(kinds - set(KINDS)):
        raise BadInput(f"{flag} has no kind {unknown[0]!r}. Choose from {', '.join(KINDS)}.")
    return kinds
