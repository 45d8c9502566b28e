"""Lets a Concat read a whole tensor in place of all its parts, as in a YOLO's C2f block.

TensorRT copies each part by itself, so this spares it a launch for every part but one.
"""

from __future__ import annotations

from trtsurgeon.graph import Node, Value
from trtsurgeon.lowering.job import Job


def rejoin_splits(job: Job) -> None:
    graph = job.model.graph
    for node in graph.walk():
        if node.is_op("Concat") and len(inputs := _rejoined(node)) < len(node.inputs):
            node.inputs.clear()
            node.inputs.extend(inputs)
    graph.tidy()


def _rejoined(concat: Node) -> list[Value]:
    joined, rest = list[Value](), list(concat.inputs)
    while rest:
        split = rest[0].made_by("Split")
        parts = list(split.outputs) if split and _are_of_channels(split, concat) else []
        if split and parts and rest[: len(parts)] == parts:
            joined.append(split.inputs[0])
            del rest[: len(parts)]
        else:
            joined.append(rest.pop(0))
    return joined


def _are_of_channels(split: Node, concat: Node) -> bool:
    axes = split.attrs.get("axis", 0), concat.attrs["axis"]
    return concat.output.rank == 4 and all(axis in (1, -3) for axis in axes)
