"""Which outputs are lists of detections, and which of them belong together row by row."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field

from trtsurgeon.graph import Array, Model, Node, Value

_SELECTING = ("NonMaxSuppression", "TopK")
LARGEST_KEY = 8  # longer rows, such as masks, are compared after the rows are paired


@dataclass
class Group:
    """Outputs whose rows are the same detections."""

    per_image: bool  # [batch, rows, ...] and padded, or else [rows, ...]
    names: list[str] = field(default_factory=list)


@dataclass
class Layout:
    groups: list[Group] = field(default_factory=list)
    counts: list[str] = field(default_factory=list)  # numbers of detections
    dense: list[str] = field(default_factory=list)  # compared position by position


def find_layout(model: Model, outputs: Mapping[str, Array], batch: int) -> Layout:
    selectors = _last_selectors(model)
    values = list(dict.fromkeys(model.graph.outputs))
    input_batches = {value.shape[0] for value in model.graph.fed_inputs if value.shape}
    layout = Layout()
    leaders: list[tuple[Value, Group]] = []
    for value in values:
        array = outputs[value.name]
        if value not in selectors or array.ndim == 0:
            layout.dense.append(value.name)
            continue
        first = (value.shape or ("",))[0]
        is_fixed = isinstance(first, int) or first in input_batches
        others_selected = any(other in selectors for other in values if other is not value)
        if is_fixed and array.dtype.kind == "i" and array.size in (1, batch) and others_selected:
            layout.counts.append(value.name)
            continue
        per_image = is_fixed and array.ndim > 1 and len(array) == batch
        leading = array.shape[: 1 + per_image]
        has_long_rows = array[(slice(1),) * len(leading)].size > LARGEST_KEY
        for leader, group in reversed(leaders):
            same_rows = (
                group.per_image == per_image
                and outputs[leader.name].shape[: len(leading)] == leading
            )
            same_origin = first == (leader.shape or [None])[0] and not is_fixed
            if same_rows and (
                same_origin or has_long_rows or selectors[leader] is selectors[value]
            ):
                group.names.append(value.name)
                break
        else:
            leaders.append((value, Group(per_image, [value.name])))
    layout.groups = [group for _, group in leaders]
    return layout


def _last_selectors(model: Model) -> dict[Value, Node]:
    """For each value that depends on a ranking, the last node that ranks."""
    model.graph.tidy()
    order = {node: index for index, node in enumerate(model.graph.nodes)}
    selectors: dict[Value, Node] = {}
    for node in model.graph.nodes:
        inner = (inner for body in node.bodies for inner in body.walk())
        found = [selectors[value] for value in node.reads() if value in selectors]
        if any(part.is_op(*_SELECTING) for part in (node, *inner)):
            found = [node]
        if found:
            selectors.update(dict.fromkeys(node.outputs, max(found, key=order.__getitem__)))
    return selectors
