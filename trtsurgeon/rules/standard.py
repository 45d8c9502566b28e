"""Opening a model that onnxruntime is to run."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from pathlib import Path

import onnx

from trtsurgeon import ops
from trtsurgeon.graph import Model
from trtsurgeon.graph.inference import analyse
from trtsurgeon.graph.raising import RAISED_OPSET, opset_of, raised
from trtsurgeon.graph.storage import read_proto
from trtsurgeon.graph.walking import end_at
from trtsurgeon.pipeline import FramePipeline
from trtsurgeon.pipeline.steps import END_TO_END_KEY
from trtsurgeon.reshaping import Wanted, reshape
from trtsurgeon.rules.base import Policy
from trtsurgeon.rules.driver import FOREIGN, apply_rules
from trtsurgeon.rules.half_boxes import LIFTED_KEY, HalfBoxes
from trtsurgeon.rules.migration import needed_opset


def fit_for_migration(proto: onnx.ModelProto) -> onnx.ModelProto:
    """The model in an opset that can express what takes the place of other vendors' nodes."""
    opset = needed_opset(proto)
    is_foreign = opset > RAISED_OPSET or any(
        node.op_type in rule.anchors or f"{node.domain}.{node.op_type}" in rule.anchors
        for node in proto.graph.node
        for rule in FOREIGN
    )
    return raised(proto, opset) if is_foreign and opset_of(proto) < opset else proto


def standard_model(
    path: Path,
    candidate_metadata: Mapping[str, str] | None = None,
    raise_old: bool = False,
    cut: Sequence[str] = (),
) -> Model:
    """Plugin nodes, ours or another vendor's, give way to their definitions.

    Box arithmetic in half is no truth for a candidate that has it in FP32, so it is lifted as well.
    The model also gets the batch and size that `replace` gave the candidate, and its cut.
    `raise_old` is for reading a head: shapes cannot be inferred through some old ops.
    `cut` names the tensors to end at, before there is a candidate.
    """
    candidate_metadata = candidate_metadata or {}
    wanted = Wanted.read(candidate_metadata)
    proto = fit_for_migration(read_proto(path))
    proto = raised(proto) if (raise_old or wanted) and opset_of(proto) < RAISED_OPSET else proto
    model = ops.open_model(proto, path.parent, inline=None)
    pipeline = FramePipeline.read(candidate_metadata)
    if pipeline and pipeline.is_cut and END_TO_END_KEY not in model.metadata:
        cut = pipeline.head.outputs
    if cut:
        end_at(model.graph, cut)
    apply_rules(model, FOREIGN, Policy(frozenset(), everything=True))
    reshape(model, wanted)
    if LIFTED_KEY in candidate_metadata:
        apply_rules(model, [HalfBoxes], Policy(frozenset(), everything=True))
    if nodes := ops.plugin_nodes(model):
        ops.expand(nodes)
        analyse(model.graph)
    return model
