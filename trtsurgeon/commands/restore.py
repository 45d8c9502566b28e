"""`restore`: expanding plugin nodes back into standard ONNX."""

from __future__ import annotations

from collections import Counter
from dataclasses import dataclass
from pathlib import Path

from trtsurgeon import ops
from trtsurgeon.files import PathLike, taking_turns
from trtsurgeon.graph.raising import opset_of
from trtsurgeon.graph.runnable import runnable_proto
from trtsurgeon.graph.storage import check_target, files_of, read_proto, save_proto
from trtsurgeon.progress import log


@dataclass(frozen=True)
class RestoreResult:
    model: Path
    output: Path
    expanded: dict[str, int]  # plugin nodes, by op
    opset: int  # lower than the model's where onnxruntime needs that


def restore(model: PathLike, output: PathLike) -> RestoreResult:
    """Expand a rewritten model's plugin nodes into standard ONNX that onnxruntime runs."""
    source, target = Path(model), Path(output)
    log.info("Reading %s", source)
    proto = read_proto(source)
    check_target(target, files_of(source, proto))
    opened = ops.open_model(proto, source.parent, inline=ops.OPS)
    nodes = ops.plugin_nodes(opened)
    ops.expand(nodes)
    opened.opsets.pop(ops.DOMAIN, None)
    restored = runnable_proto(opened)
    log.info("Writing %s", target)
    with taking_turns(target.parent):
        save_proto(restored, source.parent, target)
    return RestoreResult(
        source, target, dict(Counter(node.op for node in nodes)), opset_of(restored)
    )
