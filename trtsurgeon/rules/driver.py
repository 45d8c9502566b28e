"""The rules in their order, and the loop that applies them."""

from __future__ import annotations

from trtsurgeon.graph import Builder, Model, Node
from trtsurgeon.rules.base import Kept, Policy, Refusal, Replaced, Report, Rule
from trtsurgeon.rules.grouped_nms import GroupedNms
from trtsurgeon.rules.leaky_relu import LeakyRelu
from trtsurgeon.rules.max_pool import MaxPool
from trtsurgeon.rules.nms import Nms
from trtsurgeon.rules.padding import FILTER_KIND, keep_rows_padded
from trtsurgeon.rules.roi_align import RoiAlign
from trtsurgeon.rules.spp import Spp
from trtsurgeon.rules.top_k import TopK

# A rule that covers several nodes comes before the rules for those nodes alone.
RULES: tuple[type[Rule], ...] = (RoiAlign, GroupedNms, Nms, TopK, Spp, MaxPool, LeakyRelu)
KINDS = (*dict.fromkeys(rule.kind for rule in RULES), FILTER_KIND)
ANCHORS = frozenset(op for rule in RULES for op in rule.anchors) - {"Concat", "Add", "Sub"} | {"Relu", "NonZero"}


def rewrite(model: Model, policy: Policy, static: bool) -> Report:
    report = Report()
    refused: dict[tuple[Node, str], Kept] = {}
    for rule in RULES:
        if rule.kind in policy.kinds:
            _apply(rule, model, policy, report, refused)
    report.kept.extend(refused.values())
    keep_rows_padded(model, policy, static, report)
    return report


def _apply(
    rule: type[Rule], model: Model, policy: Policy, report: Report, refused: dict[tuple[Node, str], Kept]
) -> None:
    absorbed: set[Node] = set()
    for node in model.graph.walk():
        if node in absorbed or not node.is_op(*rule.anchors):
            continue
        try:
            match = rule.match(node, policy)
        except Refusal as refusal:
            refused[node, rule.kind] = Kept(rule.kind, node.label, str(refusal))
            continue
        if match is not None:
            labels = tuple(part.label for part in match.nodes)
            report.replaced.append(Replaced(rule.kind, match.rewrite(Builder.replacing(node)), labels))
            absorbed.update(match.nodes)
            for part in match.nodes:
                refused.pop((part, rule.kind), None)
    if absorbed:
        model.graph.tidy()
