"""Lets a Concat read a whole tensor in place of all its parts, as in a YOLO's C2f block.

TensorRT copies each part by itself, so this spares it a launch for every part but one.
"""

from __future__ import annotations

from trtsurgeon.graph import Node, Value
from trtsurgeon.lowering.job import Job


def rejoin_splits(job: Job) -> None:
    for node in job.model.graph.walk():
        if node.is_op("Concat") and len(inputs := _rejoined(node)) < len(node.inputs):
            node.inputs.clear()
            node.inputs.extend(inputs)


def _rejoined(concat: Node) -> list[Value]:
    unrounded = list(map(_before_idle_pair, concat.inputs))
    joined, at = list[Value](), 0
    while at < len(unrounded):
        split = unrounded[at].made_by("Split")
        parts = list(split.outputs) if split and _are_of_channels(split, concat) else []
        if split and parts and unrounded[at : at + len(parts)] == parts:
            joined.append(split.inputs[0])
            at += len(parts)
        else:
            joined.append(concat.inputs[at])
            at += 1
    return joined


def _before_idle_pair(value: Value) -> Value:
    """The part behind a Q/DQ pair that rounds it as the whole was rounded already."""
    back = value.made_by("DequantizeLinear")
    forth = back.inputs[0].made_by("QuantizeLinear") if back else None
    split = forth.inputs[0].made_by("Split") if forth else None
    whole = split.inputs[0].made_by("DequantizeLinear") if split else None
    if not (back and forth and whole) or back.inputs[0].dtype != whole.inputs[0].dtype:
        return value
    steps = {tuple(factor.scalar for factor in node.inputs[1:]) for node in (back, forth, whole)}
    return forth.inputs[0] if len(steps) == 1 and None not in steps.pop() else value


def _are_of_channels(split: Node, concat: Node) -> bool:
    axes = split.attrs.get("axis", 0), concat.attrs["axis"]
    return concat.output.rank == 4 and all(axis in (1, -3) for axis in axes)
