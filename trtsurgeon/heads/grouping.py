"""Finding the outputs that describe the same detections."""

from __future__ import annotations

import math
from collections.abc import Mapping
from dataclasses import dataclass, field

from trtsurgeon.graph import Graph, Node, Shape, Value
from trtsurgeon.heads.tracing import SELECTING, Tracer, feeds_a_layer, is_best_class

_LONGEST_SHORT_ROW = 8


@dataclass
class Selected:
    """Outputs whose rows one ranking chose."""

    selector: Node
    row_axes: int
    values: list[Value] = field(default_factory=list)
    count: Value | None = None


def selected_groups(graph: Graph, shapes: Mapping[str, Shape], tracer: Tracer) -> list[Selected]:
    order = {node: index for index, node in enumerate(graph.nodes)}
    behind = _selectors_behind(graph)
    selectors = {v: max(behind[v], key=order.__getitem__) for v in graph.outputs if v in behind}
    values = [value for value in dict.fromkeys(graph.outputs) if value in selectors]
    stacks = (shape for v in graph.fed_inputs for shape in (v.shape or (), shapes[v.name]))
    images = {shape[0] for shape in stacks if len(shape) > 2}
    batches = {value.shape[0] for value in graph.fed_inputs if value.shape}
    groups: list[Selected] = []
    counts: list[Value] = []
    for value in values:
        shape, selector = shapes[value.name], selectors[value]
        siblings = [shapes[other.name] for other in values if selectors[other] is selector]
        first = (value.shape or ("",))[0]
        is_fixed = isinstance(first, int) or first in batches
        are_ranked = shape[:2] in siblings and _ranks_rows(selector, shape[:2])
        is_batch = bool(shape) and (shape[0] in (images or {1}) or first in images or are_ranked)
        is_batched = is_batch and (is_fixed or _are_padded_lists(siblings))
        is_single = all(n == 1 for n in shape[1:]) and (
            not shape or is_batched or (is_fixed and shape[0] == 1)
        )
        is_count = is_single and any(other != shape for other in (shapes[v.name] for v in values))
        if is_count and (not value.is_float or tracer.trace(value).is_whole):
            counts.append(value)
            continue
        if not shape:
            continue
        row_axes = 2 if is_batched and len(shape) > 1 else 1
        has_long_rows = (
            math.prod(n if isinstance(n, int) else 1 for n in shape[row_axes:]) > _LONGEST_SHORT_ROW
        )
        for group in reversed(groups):
            leader = group.values[0]
            same_rows = (
                group.row_axes == row_axes and shapes[leader.name][:row_axes] == shape[:row_axes]
            )
            same_origin = first == (leader.shape or [None])[0] and not is_fixed
            # One mask head serves all images, so it comes after the selectors of them all.
            follows = has_long_rows and group.selector in behind[value]
            if same_rows and (same_origin or follows or group.selector is selector):
                group.values.append(value)
                break
        else:
            groups.append(Selected(selector, row_axes, [value]))
    for count in counts:
        free = [group for group in groups if group.count is None]
        for group in [group for group in free if group.selector is selectors[count]][:1] or free[
            :1
        ]:
            group.count = count
    return groups


def _ranks_rows(selector: Node, shape: Shape) -> bool:
    """Whether it is a TopK along each row of a matrix, as a classifier ends."""
    ranked = selector.inputs[0]
    is_along_rows = selector.is_op("TopK") and selector.attrs.get("axis", -1) in (1, -1)
    first = ranked.shape[0] if ranked.shape and ranked.rank == 2 else None
    return is_along_rows and (first == shape[0] or isinstance(first, str)) and len(shape) == 2


def _are_padded_lists(shapes: list[Shape]) -> bool:
    """[images, rows, ...] and maybe a count, where a Loop hides what the first axis is."""
    lists = [shape for shape in shapes if len(shape) > 1]
    return (
        any(len(shape) == 3 for shape in lists)
        and len({shape[:2] for shape in lists}) == 1
        and len(shapes) - len(lists) <= 1
    )


def _selectors_behind(graph: Graph) -> dict[Value, frozenset[Node]]:
    """For each value that depends on a ranking, the nodes that rank or hold one that does."""
    behind: dict[Value, frozenset[Node]] = {}
    for node in graph.nodes:
        inner = (inner for body in node.bodies for inner in body.walk())
        found = frozenset[Node]().union(*(behind.get(value, ()) for value in node.reads()))
        if any(_selects(part) for part in (node, *inner)):
            found |= {node}
        if found:
            behind.update(dict.fromkeys(node.outputs, found))
    return behind


def _selects(node: Node) -> bool:
    """D-FINE feeds a layer the highest chances of each box's sides, which chooses no rows."""
    is_statistic = node.is_op("TopK") and not node.outputs[1].consumers and feeds_a_layer(node)
    return node.is_op(*SELECTING) and not is_statistic and not is_best_class(node)
