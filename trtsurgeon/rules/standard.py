"""Opening a model that onnxruntime is to run."""

from __future__ import annotations

from pathlib import Path

from trtsurgeon import ops
from trtsurgeon.graph import Model
from trtsurgeon.graph.inference import analyse
from trtsurgeon.graph.storage import read_proto
from trtsurgeon.rules.base import Policy
from trtsurgeon.rules.driver import FOREIGN, apply_rules


def standard_model(path: Path) -> Model:
    """Plugin nodes, ours or another vendor's, give way to their definitions."""
    model = ops.open_model(read_proto(path), path.parent, inline=None)
    apply_rules(model, FOREIGN, Policy(frozenset(), everything=True))
    if nodes := ops.plugin_nodes(model):
        ops.expand(nodes)
        analyse(model.graph)
    return model
