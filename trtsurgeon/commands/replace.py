from __future__ import annotations

from collections.abc import Iterable
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

import onnx

from trtsurgeon import ops
from trtsurgeon.errors import BadInput
from trtsurgeon.files import PathLike, taking_turns
from trtsurgeon.graph import Model
from trtsurgeon.graph.raising import opset_of
from trtsurgeon.graph.storage import check_target, files_of, read_proto, save, save_proto
from trtsurgeon.heads.for_nms import read_for_nms
from trtsurgeon.progress import log
from trtsurgeon.rules.add_nms import append_nms
from trtsurgeon.rules.base import Kept, Policy, Replaced
from trtsurgeon.rules.driver import ANCHORS, KINDS, rewrite
from trtsurgeon.rules.padding import DATA_DEPENDENT
from trtsurgeon.rules.padding.remaining import why_not_static
from trtsurgeon.state import Snapshot, State
from trtsurgeon.verify.raising import raise_if_old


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
    head: str | None = None  # how `add_nms` read it


def replace(
    model: PathLike,
    output: PathLike | None = None,
    *,
    only: str | Iterable[str] = (),
    skip: str | Iterable[str] = (),
    all: bool = False,
    static: bool = False,
    add_nms: bool = False,
    score_threshold: float | None = None,
    iou_threshold: float | None = None,
    max_detections: int | None = None,
    layout: str | None = None,
    box_coding: str | None = None,
    best_class: bool = False,
    class_agnostic: bool = False,
    background_class: int | None = None,
    dry_run: bool = False,
) -> ReplaceResult:
    """Rewrite an ONNX model to use trtsurgeon's plugins, keeping its results.

    `only` and `skip` take kinds of rewrite. `all` also replaces what TensorRT runs faster itself.
    `static` leaves outputs padded, with a count, in place of trimmed. `add_nms` appends an NMS to
    a raw head, with the settings that follow it; they default to 0.25, 0.45 and 100.
    """
    settings = {
        "score_threshold": score_threshold,
        "iou_threshold": iou_threshold,
        "max_detections": max_detections,
        "layout": layout,
        "box_coding": box_coding,
        "best_class": best_class or None,
        "class_agnostic": class_agnostic or None,
        "background_class": background_class,
    }
    given: dict[str, Any] = {name: value for name, value in settings.items() if value is not None}
    if given and not add_nms:
        raise BadInput(
            f"--{next(iter(given)).replace('_', '-')} only applies with --add-nms. Add that."
        )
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
    opened = ops.open_model(proto, source.parent, inline=ANCHORS)
    outputs = {value.name for value in opened.graph.outputs}
    log.info("Rewriting %s", source)
    appended, head = [], None
    if add_nms:
        reading = asdict(read_for_nms(opened, layout, box_coding, background_class))
        head = reading.pop("description")
        appended.append(append_nms(opened, **given | reading))
    report = rewrite(opened, policy, static)
    report.replaced.extend(appended)
    added = tuple(value.name for value in opened.graph.outputs if value.name not in outputs)
    waiting = tuple(node.label for node in opened.graph.walk() if node.is_op(*DATA_DEPENDENT))
    if original is not None:
        log.info("Writing %s", target)
        with taking_turns(target.parent):
            if report.replaced or static:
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
        head,
    )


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
