"""Lets TensorRT 8 run a transformer in half.

It computes a fused region in the type of the region's borders, which `build` makes FP32 for the
sake of the boxes and scores among them. A transformer that is half throughout needs no such care,
once plugins keep the FP32 arithmetic behind it out of its region.
"""

from __future__ import annotations

import numpy as np

from trtsurgeon import ops
from trtsurgeon.graph import Builder, Node
from trtsurgeon.graph.neighbours import reach, readers_of, sources_of
from trtsurgeon.lowering.job import Job
from trtsurgeon.tensorrt8.passes.fences import FENCE


def free_transformers(job: Job) -> None:
    graph = job.model.graph
    # It may fuse an If or a Loop with all around it, and so with any FP32 arithmetic inside.
    if job.target.strongly_typed or any(node.bodies for node in graph.nodes):
        return
    seen: set[Node] = set()
    for start in list(graph.nodes):
        if start in seen or not start.is_op("LayerNormalization") or not _is_half(start):
            continue
        region = {start} | reach([start], _half_neighbours)
        seen |= region
        around = {n for node in region for n in (*sources_of(node), *readers_of(node))} - region
        singles = [node for node in graph.nodes if node in around and _is_fused(node)]
        exits = [node for node in singles if not _narrows_an_input(node)]
        # What leaves and comes back would cut it into regions whose borders are not known here.
        is_whole = reach(region, sources_of) & reach(region, readers_of) <= region
        # A model without plugins must give an engine that loads without our library.
        can_fence = not exits or bool(ops.plugin_nodes(job.model))
        if is_whole and can_fence and all(_widens(cast, region) for cast in exits):
            for cast in exits:
                (cast.inputs[0],) = FENCE.add(Builder.replacing(cast), cast.inputs[0])
            job.half_regions |= dict.fromkeys((node.name for node in region), _borders(region))


def _narrows_an_input(node: Node) -> bool:
    return node.is_op("Cast") and not sources_of(node) and node.output.dtype == np.float16


def _widens(node: Node, region: set[Node]) -> bool:
    return node.is_op("Cast") and node.inputs[0].producer in region


def _borders(region: set[Node]) -> int:
    read = {value for node in region for value in node.reads() if value.stored is None}
    made = {value for node in region for value in node.outputs}
    return len(read - made) + sum(not region.issuperset(value.consumers) for value in made)


def _is_fused(node: Node) -> bool:
    is_apart = node.domain == ops.DOMAIN or node.is_op("Conv", "ConvTranspose", "Constant")
    return not is_apart and node is not node.graph.sink


def _is_half(node: Node) -> bool:
    values = (*node.reads(), *node.outputs)
    return all(value.dtype != np.float32 or value.constant is not None for value in values)


def _half_neighbours(node: Node) -> list[Node]:
    return [n for n in (*sources_of(node), *readers_of(node)) if _is_fused(n) and _is_half(n)]
