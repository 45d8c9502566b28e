from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path

from trtsurgeon import ops
from trtsurgeon.errors import BadInput
from trtsurgeon.files import PathLike, check_output
from trtsurgeon.graph.storage import files_of, read_proto, save, save_proto
from trtsurgeon.progress import log
from trtsurgeon.rules.base import Kept, Policy, Replaced
from trtsurgeon.rules.driver import ANCHORS, KINDS, rewrite
from trtsurgeon.rules.padding import DATA_DEPENDENT
from trtsurgeon.state import Snapshot, State


@dataclass(frozen=True)
class ReplaceResult:
    model: Path
    output: Path | None  # None on a dry run
    replaced: tuple[Replaced, ...]
    kept: tuple[Kept, ...]
    data_dependent: tuple[str, ...]  # nodes that make the host wait and rule out CUDA graphs
    added_outputs: tuple[str, ...]


def replace(
    model: PathLike,
    output: PathLike | None = None,
    *,
    only: str | Iterable[str] = (),
    skip: str | Iterable[str] = (),
    all: bool = False,
    static: bool = False,
    dry_run: bool = False,
) -> ReplaceResult:
    """Rewrite an ONNX model to use trtsurgeon's plugins, keeping its results.

    `only` and `skip` take kinds of rewrite. `all` also replaces what TensorRT runs faster itself.
    `static` leaves outputs padded, with a count, in place of trimmed.
    """
    source = Path(model)
    policy = Policy((_kinds(only, "--only") or frozenset(KINDS)) - _kinds(skip, "--skip"), all)
    log.info("Reading %s", source)
    proto = read_proto(source)
    files = files_of(source, proto)
    target = Path(output) if output is not None else source.with_name(f"{source.stem}.surgeon.onnx")
    if not dry_run:
        check_output(target, files)

    opened = ops.open_model(proto, source.parent, inline=ANCHORS)
    outputs = len(opened.graph.outputs)
    log.info("Rewriting %s", source)
    report = rewrite(opened, policy, static)
    added = tuple(value.name for value in opened.graph.outputs[outputs:])
    waiting = tuple(node.label for node in opened.graph.walk() if node.is_op(*DATA_DEPENDENT))
    if not dry_run:
        log.info("Writing %s", target)
        if report.replaced or static:
            written = save(opened, target)
        else:
            written = save_proto(proto, source.parent, target)
        State(Snapshot.of(files), Snapshot.of(written)).save()
    return ReplaceResult(
        source, None if dry_run else target, tuple(report.replaced), tuple(report.kept), waiting, added
    )


def _kinds(names: str | Iterable[str], flag: str) -> frozenset[str]:
    texts = [names] if isinstance(names, str) else names
    words = (word.strip().lower() for text in texts for word in text.split(","))
    kinds = frozenset(word.replace("_", "").replace("-", "") for word in words if word)
    if unknown := sorted(kinds - set(KINDS)):
        raise BadInput(f"{flag} has no kind {unknown[0]!r}. Choose from {', '.join(KINDS)}.")
    return kinds
