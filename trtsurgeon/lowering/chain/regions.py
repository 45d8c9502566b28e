"""Grouping layers into the largest regions that no path leaves and enters again."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from trtsurgeon.graph import Graph, Node, Value
from trtsurgeon.lowering.chain.layers import Layer, Map
from trtsurgeon.ops.chain.steps import MOST_STEPS

_MOST_LAYERS = MOST_STEPS // 4  # a layer's inputs may need steps of their own


@dataclass
class Region:
    layers: list[Layer]  # in an order in which they can run
    outputs: dict[Map, list[Node | None]]  # with their readers; None is a later region
    shares_inputs: bool = False  # with other nodes or regions

    @property
    def inputs(self) -> list[Map]:
        made = {layer.output for layer in self.layers}
        read = (source for layer in self.layers for source in layer.sources)
        return list(dict.fromkeys(source for source in read if source not in made))


def find_regions(graph: Graph, layers: Sequence[Layer]) -> list[Region]:
    """Each reads only from those before it, and needs a convolution or a dense layer to pay."""
    while True:
        layers, readers = _needed(graph, layers)
        groups = list(_groups(graph, layers))
        idle = {
            layer
            for group in groups
            if not any(each.is_conv_or_dense for each in group)
            for layer in group
        }
        if not idle:
            break
        layers = _without(layers, idle)
    regions = [Region(group, {}) for group in groups]
    for region in reversed(regions):
        made = (layer.output for layer in region.layers)
        region.outputs = {each: readers[each] for each in made if each in readers}
        for each in region.inputs:
            readers.setdefault(each, []).append(None)
    for region in regions:
        region.shares_inputs = any(len(readers[each]) > 1 for each in region.inputs)
    return regions


def _without(layers: Sequence[Layer], idle: set[Layer]) -> list[Layer]:
    """TensorRT can take over a map only if the graph has it as a tensor."""
    lost: set[Map] = set()
    kept = []
    for layer in layers:
        if layer not in idle and lost.isdisjoint(layer.sources):
            kept.append(layer)
        elif layer.output.value is None:
            lost.add(layer.output)
    return kept


def _needed(
    graph: Graph, layers: Sequence[Layer]
) -> tuple[list[Layer], dict[Map, list[Node | None]]]:
    """The layers that the outputs depend on, and the other nodes that read their maps."""
    makers = {layer.output: layer for layer in layers}
    sources = (source for layer in layers for source in layer.sources)
    maps = {each.value: each for each in (*sources, *makers) if each.value}
    readers: dict[Map, list[Node | None]] = {}
    seen: set[Layer | Node] = set()
    pending: list[Layer | Node] = [graph.sink]
    while pending:
        reader = pending.pop()
        if reader in seen:
            continue
        seen.add(reader)
        if isinstance(reader, Layer):
            found = [
                makers.get(m) or (m.value.producer if m.value else None) for m in reader.sources
            ]
        else:
            found = [
                makers.get(maps[v], v.producer) if v in maps else v.producer for v in reader.reads()
            ]
            for value in filter(maps.__contains__, reader.reads()):
                readers.setdefault(maps[value], []).append(reader)
        pending += filter(None, found)
    return [layer for layer in layers if layer in seen], readers


def _groups(graph: Graph, layers: Sequence[Layer]) -> Iterator[list[Layer]]:
    by_stage: dict[int, list[Layer]] = defaultdict(list)
    for layer, stage in _stages(graph, layers).items():
        by_stage[stage].append(layer)
    for stage in sorted(by_stage):
        for group in _connected(by_stage[stage]):
            yield from (group[at : at + _MOST_LAYERS] for at in range(0, len(group), _MOST_LAYERS))


def _stages(graph: Graph, layers: Sequence[Layer]) -> dict[Layer, int]:
    """For each layer, the most times that a path to it passes from layers to other nodes."""
    at_node: dict[Node, list[Layer]] = defaultdict(list)
    for layer in layers:
        at_node[layer.node].append(layer)
    stages: dict[Layer, int] = {}
    inside: dict[Map, int] = {}
    outside: dict[Value | None, int] = defaultdict(int)  # the first stage that TensorRT can feed it
    for node in graph.nodes:
        outside |= dict.fromkeys(node.outputs, max((outside[v] for v in node.reads()), default=0))
        for layer in at_node[node]:
            stage = max(inside.get(source, outside[source.value]) for source in layer.sources)
            stages[layer] = inside[layer.output] = stage
            outside[layer.output.value] = stage + 1
    return stages


def _connected(layers: Sequence[Layer]) -> list[list[Layer]]:
    """Layers that share no map may differ in their batch, as those on ROIs do."""
    leaders: dict[Map, Map] = {}

    def leader(each: Map) -> Map:
        while leaders.setdefault(each, each) is not each:
            leaders[each] = each = leaders[leaders[each]]
        return each

    for layer in layers:
        for source in layer.sources:
            leaders[leader(layer.output)] = leader(source)
    groups: dict[Map, list[Layer]] = defaultdict(list)
    for layer in layers:
        groups[leader(layer.output)].append(layer)
    return list(groups.values())
