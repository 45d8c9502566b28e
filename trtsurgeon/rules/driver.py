"""The rules in their order, and the loop that applies them."""

from __future__ import annotations

from collections.abc import Sequence

from trtsurgeon.graph import Builder, Model, Node
from trtsurgeon.graph.inference import analyse, distrust_names
from trtsurgeon.rules.base import Kept, Policy, Refusal, Replaced, Report, Rule
from trtsurgeon.rules.batch_loops import FixedLoop
from trtsurgeon.rules.branches import NeedlessIf
from trtsurgeon.rules.class_branches import ClassBranches
from trtsurgeon.rules.deformable_attention import DeformableAttention
from trtsurgeon.rules.distribute import LevelSelections, PaddleNode
from trtsurgeon.rules.grouped_nms import GroupedNms
from trtsurgeon.rules.half_boxes import HalfBoxes
from trtsurgeon.rules.leaky_relu import LeakyRelu
from trtsurgeon.rules.max_pool import MaxPool
from trtsurgeon.rules.migration import Migration
from trtsurgeon.rules.nms import Nms
from trtsurgeon.rules.padding import FILTER_KIND, keep_rows_padded
from trtsurgeon.rules.pyramid import PyramidRoiAlign
from trtsurgeon.rules.roi_align import RoiAlign
from trtsurgeon.rules.row_loops import Keypoints, PasteMasks
from trtsurgeon.rules.spp import Spp
from trtsurgeon.rules.top_k import TopK

# Other vendors' nodes, which onnxruntime cannot run.
FOREIGN: tuple[type[Rule], ...] = (Migration, PaddleNode)
# A rule that covers several nodes comes before the rules for those nodes alone.
RULES: tuple[type[Rule], ...] = (
    *FOREIGN,
    NeedlessIf,
    HalfBoxes,
    PyramidRoiAlign,
    LevelSelections,
    RoiAlign,
    PasteMasks,
    Keypoints,
    FixedLoop,
    ClassBranches,
    GroupedNms,
    Nms,
    TopK,
    DeformableAttention,
    Spp,
    MaxPool,
    LeakyRelu,
)
KINDS = (*dict.fromkeys(rule.kind for rule in RULES), FILTER_KIND)
# A local function with one of these may hold something to replace.
ANCHORS = frozenset(op for rule in RULES for op in rule.anchors) - {"Concat", "Add", "Sub"} | {
    "Relu"
}


def rewrite(model: Model, policy: Policy, static: bool) -> Report:
    distrust_names(model)
    report = apply_rules(model, [rule for rule in RULES if rule.kind in policy.kinds], policy)
    keep_rows_padded(model, policy, static, report)
    return report


def apply_rules(model: Model, rules: Sequence[type[Rule]], policy: Policy) -> Report:
    report = Report()
    refused: dict[tuple[Node, str], Kept] = {}
    for rule in rules:
        # What a rewrite makes known can let the same rule match further on.
        while absorbed := _sweep(rule, model, policy, report, refused):
            for node in absorbed:
                refused.pop((node, rule.kind), None)
            analyse(model.graph)
    report.kept.extend(refused.values())
    return report


def _sweep(
    rule: type[Rule],
    model: Model,
    policy: Policy,
    report: Report,
    refused: dict[tuple[Node, str], Kept],
) -> set[Node]:
    absorbed: set[Node] = set()
    for node in model.graph.walk():
        # Other vendors' nodes come in any domain; ONNX's only in its own.
        is_anchor = node.kind in rule.anchors or (rule in FOREIGN and node.op in rule.anchors)
        if node in absorbed or not is_anchor:
            continue
        if not any(value.outputs for value in node.outputs):
            continue
        try:
            match = rule.match(node, policy)
        except Refusal as refusal:
            refused[node, rule.kind] = Kept(rule.kind, node.label, str(refusal))
            continue
        if match is not None:
            labels = tuple(part.label for part in match.nodes)
            op = match.rewrite(Builder.replacing(node))
            report.replaced.append(Replaced(rule.kind, op, labels, match.caveat))
            absorbed.update(match.nodes)
            if match.near_miss:
                culprit, reason = match.near_miss
                refused[culprit, rule.kind] = Kept(rule.kind, culprit.label, reason)
    return absorbed
