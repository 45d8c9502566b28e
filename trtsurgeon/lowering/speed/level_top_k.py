"""Joins the TopKs of a head's levels into one layer that reads the head's own maps.

That spares the engine the cast, transpose, join, sigmoid and mask of every score. It is done for
each engine and not by `replace`, since it needs the shapes that the profiles fix. Scores that come
from several maps, as FCOS's do, are read where they were computed.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np

from trtsurgeon import ops
from trtsurgeon.graph import Builder, Graph, Node, Value
from trtsurgeon.graph.inference import analyse
from trtsurgeon.graph.lengths import single_length
from trtsurgeon.lowering.job import Job
from trtsurgeon.lowering.speed.score_maps import ScoreMap, before_reshapes, map_behind
from trtsurgeon.ops.base import FLOAT_TYPES, just_below
from trtsurgeon.ops.levels import MOST_LEVELS
from trtsurgeon.ops.pyramid_top_k import zeros_past


@dataclass(frozen=True)
class _Level:
    node: Node
    op: ops.TopK
    map: ScoreMap


def join_level_top_ks(job: Job) -> None:
    graph = job.model.graph
    groups: defaultdict[tuple[ops.PyramidTopK, object], list[_Level]] = defaultdict(list)
    for node, stage in _top_ks_by_stage(graph):
        scores, op = node.inputs[0], _as_plugin(node)
        if op is None or not op.largest or not op.k or scores.dtype not in FLOAT_TYPES:
            continue
        if scores.static_shape is None or not scores.size:
            continue
        found = map_behind(scores) or ScoreMap(scores, None, False)
        if found.sigmoid and scores.dtype != np.float32:
            continue  # ours is FP32, and a sigmoid in half makes other ties
        shared = ops.PyramidTopK((), found.sigmoid)
        if key := _with_filter(node, shared) if op.masked else shared:
            alike = stage, scores.dtype, scores.static_shape[0], found.is_rows
            groups[key, alike].append(_Level(node, op, found))
    chosen = [(key, levels) for (key, _), levels in groups.items() if _is_worth_joining(levels)]
    for key, levels in chosen:
        for first in range(0, len(levels), MOST_LEVELS):
            _join(key, levels[first : first + MOST_LEVELS])
    if chosen:
        analyse(graph)


def _is_worth_joining(levels: list[_Level]) -> bool:
    if len(levels) == 1 and levels[0].map.is_rows:
        return False  # nothing would be spared
    # Native layers go along with ours, which leaves `replace` the choice of having any.
    return any(level.node.domain == ops.DOMAIN for level in levels)


def _top_ks_by_stage(graph: Graph) -> Iterator[tuple[Node, int]]:
    """Each with the most TopKs on a path to it. Those of one stage cannot feed each other."""
    stages: dict[Value, int] = {}
    for node in graph.nodes:
        stage = max((stages.get(value, 0) for value in node.reads()), default=0)
        is_top_k = node.is_op("TopK", ops.TopK.kind())
        stages.update(dict.fromkeys(node.outputs, stage + is_top_k))
        if is_top_k:
            yield node, stage


def _as_plugin(node: Node) -> ops.TopK | None:
    if node.domain == ops.DOMAIN:
        return ops.TopK.of(node)
    shape, k = node.inputs[0].static_shape or (), single_length(node.inputs[-1])
    if len(shape) != 2 or node.attrs.get("axis", -1) not in (1, -1) or len(node.inputs) != 2:
        return None
    if not isinstance(k, int) or not 0 <= k <= shape[1]:
        return None
    return ops.TopK(k, bool(node.attrs.get("largest", 1)))


def _with_filter(top_k: Node, op: ops.PyramidTopK) -> ops.PyramidTopK | None:
    """None if it has a mask that is anything but a threshold on its own scores."""
    scores, mask = map(before_reshapes, top_k.inputs)
    cast = mask.made_by("Cast")
    test = cast and before_reshapes(cast.inputs[0]).made_by("Greater", "GreaterOrEqual")
    if not test or before_reshapes(test.inputs[0]) is not scores:
        return None
    threshold = test.inputs[1].scalar
    if threshold is None or not np.isfinite(threshold):
        return None
    if test.is_op("GreaterOrEqual"):
        threshold = just_below(threshold)
    return replace(op, filtered=True, threshold=float(threshold))


def _as_input(b: Builder, found: ScoreMap) -> Value:
    if found.is_rows:
        return b.unsqueeze(found.value, 1, 2)
    if found.image is None:
        return found.value
    return b.slice(found.value, 0, found.image, found.image + 1)


def _join(op: ops.PyramidTopK, levels: list[_Level]) -> None:
    b = Builder.replacing(levels[0].node)
    maps = [_as_input(b, level.map) for level in levels]
    joined = replace(op, k=tuple(level.op.k for level in levels))
    all_values, all_indices, all_counts = joined.add(b, *maps)
    end = 0
    for index, level in enumerate(levels):
        start, end = end, end + min(level.op.k, (level.node.inputs[0].static_shape or ())[1])
        values, indices = (b.slice(part, 1, start, end) for part in (all_values, all_indices))
        counts = b.slice(all_counts, 1, index, index + 1)
        if op.sigmoid:
            values = zeros_past(b, b.op("Sigmoid", values), counts)
        results = (values, indices, b.squeeze(counts, 1))
        for old, new in zip(list(level.node.outputs), results, strict=False):
            b.replace(old, b.cast(new, old.dtype))
