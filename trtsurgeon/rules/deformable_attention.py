"""Multi-scale deformable attention: ReduceSum(Concat(GridSample of each level) * weights).

Exporters fold the heads into the batch, and each has its own Transposes for that. Those are never
parsed. Where running them shows that a tensor upstream already has the plugin's order, the plugin
reads that tensor. Any other operand is put in order by new nodes, which is always right.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from trtsurgeon import ops
from trtsurgeon.graph import Array, Builder, Node, Value
from trtsurgeon.graph.evaluate import RESHAPES
from trtsurgeon.graph.matching import either_way, half_before_cast, origin, produced_by, readers
from trtsurgeon.graph.rearranging import (
    common_sources,
    is_in_order,
    is_whole,
    later_forms,
    shape_operand,
)
from trtsurgeon.ops.base import LARGEST_SIDE, dims
from trtsurgeon.ops.levels import MOST_LEVELS
from trtsurgeon.rules.base import Policy, Refusal, Rule, require_floats

_POINTS = 3  # the axis of GridSample's result [batch * heads, channels, queries, points]


def _sums_after(value: Value) -> Iterator[Node]:
    for node in readers(value):
        if node.is_op("Concat", *RESHAPES):
            yield from _sums_after(node.output)
        elif node.is_op("Mul"):
            casts = [later.output for later in readers(node.output) if later.is_op("Cast")]
            for terms in (node.output, *(cast for cast in casts if cast.dtype == np.float32)):
                yield from (later for later in readers(terms) if later.is_op("ReduceSum"))


def _terms_of(total: Node) -> Value:
    """The dynamo exporter casts a half model's terms to FP32, and their sums back."""
    return half_before_cast(origin(total.inputs[0])) or total.inputs[0]


def _sums_of(total: Node) -> Value:
    """In the type of the terms, as the plugin gives them."""
    dtype = _terms_of(total).dtype
    if total.output.dtype == dtype:
        return total.output
    later = readers(total.output)
    if len(later) != 1 or not later[0].is_op("Cast") or later[0].output.dtype != dtype:
        raise Refusal("its sums stay FP32, and the plugin would round them to half", total)
    return later[0].output


def _samplers_behind(value: Value) -> list[Node]:
    """The GridSamples whose points lie side by side in `value`, or none."""
    value = origin(value)
    if value.made_by("GridSample") and value.producer:
        return [value.producer]
    node = value.made_by("Concat", *RESHAPES)
    if node is None or value.shape is None or len(value.shape) <= _POINTS:
        return []
    if not node.is_op("Concat"):  # as for stack and flatten
        is_among_points = (node.inputs[0].shape or ())[:_POINTS] == value.shape[:_POINTS]
        return _samplers_behind(node.inputs[0]) if is_among_points else []
    parts = [_samplers_behind(part) for part in node.inputs]
    is_joined = node.attrs["axis"] % len(value.shape) == _POINTS and all(parts)
    return [sampler for part in parts for sampler in part] if is_joined else []


def _points_of(sampler: Node) -> int:
    attrs = sampler.attrs
    is_bilinear = attrs.get("mode", "linear") in ("linear", "bilinear")
    if (
        not is_bilinear
        or attrs.get("padding_mode", "zeros") != "zeros"
        or attrs.get("align_corners")
    ):
        raise Refusal("the plugin samples bilinearly, with zeros and no align_corners", sampler)
    maps, grid = sampler.inputs
    require_floats(maps)
    # torch's tracer makes Deformable DETR's linspace float64, which TensorRT computes in FP32 too.
    if str(grid.dtype) != "float64":
        require_floats(grid)
    points = dims(sampler.inputs[1], 4)[2]
    if sampler.inputs[0].rank != 4 or not isinstance(points, int) or not 0 < points <= LARGEST_SIDE:
        raise Refusal("it does not sample images at a fixed number of points", sampler)
    return points


@dataclass(frozen=True)
class _Operand:
    """An input of the plugin, and the tensors with the heads in their batch that it stands for."""

    parts: Sequence[Value]
    kept: int  # axes, behind which each part's other axes are flattened and the parts are joined
    order: tuple[int, ...]  # that makes the plugin's input of [batch, heads, rows, columns]

    def sources(self) -> Iterator[tuple[Value, int, tuple[int, ...]]]:
        """Tensors that have the plugin's order, each with its heads and that input's shape."""
        if not all(isinstance(dim, int) for part in self.parts for dim in dims(part, 4)[1:]):
            return
        for source, places in common_sources(self.parts):
            joined = self._join(places)
            for heads in (n for n in range(len(joined), 0, -1) if len(joined) % n == 0):
                ordered = joined.reshape(-1, heads, *joined.shape[1:]).transpose(self.order)
                if is_whole(source, ordered):
                    yield source, heads, ordered.shape

    def _join(self, arrays: Sequence[Array]) -> Array:
        rows = [array.reshape(len(array), array.shape[self.kept - 1], -1) for array in arrays]
        return np.concatenate(rows, 2)

    def ordered(self, b: Builder, heads: int) -> Value:
        parts = [b.squeeze(part, *range(1, self.kept - 1)) for part in self.parts]
        joined = b.concat([b.reshape(part, 0, 0, -1) for part in parts], 2)
        split = b.reshape(joined, -1, heads, b.length(joined, 1), b.length(joined, 2))
        return b.transpose(split, *self.order)

    def read(self, b: Builder, heads: int) -> Value:
        for source, found, shape in self.sources():
            if found == heads:
                return b.reshape(source, -1, *shape[1:])
        return self.ordered(b, heads)


@dataclass
class DeformableAttention(Rule):
    kind = "deformable"
    anchors = ("GridSample",)

    op: ops.DeformableAttention
    weights: Value
    sums: Value
    nodes: list[Node]  # the GridSamples, then the ReduceSum

    @classmethod
    def match(cls, node: Node, policy: Policy) -> DeformableAttention | None:
        for total in _sums_after(node.output):
            if total.inputs[0].rank != 4 or total.integers("axes", 1) not in ([-1], [_POINTS]):
                continue
            for samples, weights in either_way(produced_by(_terms_of(total), "Mul")):
                samplers = _samplers_behind(samples) if samples.rank == 4 else []
                is_shared_by_channels = dims(weights, 4)[1] == 1
                if node in samplers and is_shared_by_channels and total.graph is node.graph:
                    if len(samplers) > MOST_LEVELS:
                        raise Refusal(f"it has over {MOST_LEVELS} levels")
                    op = ops.DeformableAttention(tuple(map(_points_of, samplers)))
                    return cls(op, weights, _sums_of(total), [*samplers, total])
        return None

    def rewrite(self, b: Builder) -> str:
        samplers = self.nodes[:-1]
        maps, grids = ([sampler.inputs[i] for sampler in samplers] for i in (0, 1))
        values = _Operand(maps, 2, (0, 3, 1, 2))
        source, heads, shape = next(values.sources(), (None, 1, ()))
        points = sum(self.op.points)
        grid = _Operand(grids, 2, (0, 2, 1, 3)).read(b, heads)
        weights = _Operand([self._whole_weights(b, grids[0])], 3, (0, 2, 1, 3)).read(b, heads)
        sizes = b.stack([b.slice(b.op("Shape", level), 0, 2) for level in maps])
        (result,) = self.op.add(
            b,
            b.reshape(source, -1, *shape[1:]) if source else values.ordered(b, heads),
            b.cast(b.reshape(grid, 0, 0, heads, points, 2), np.float32),
            b.cast(weights, np.float32),
            b.constant(sizes.constant, np.int32)
            if sizes.constant is not None
            else b.cast(sizes, np.int32),
        )
        if source:
            _skip_transposes(b, self.sums, result, shape[0])
        turned = b.transpose(result, 0, 2, 3, 1)
        sums = b.reshape(turned, -1, b.length(result, 3), b.length(result, 1))
        b.replace(self.sums, b.unsqueeze(sums, _POINTS) if self.sums.rank == 4 else sums)
        return self.op.op_type

    def _whole_weights(self, b: Builder, grid: Value) -> Value:
        """Mul would have broadcast them. Where both lengths are open, the plugin checks them."""
        maps, queries = dims(grid, 4)[:2]
        points = sum(self.op.points)
        pairs = zip(dims(self.weights, 4), (maps, 1, queries, points), strict=True)
        if all(own == wanted or {type(own), type(wanted)} == {str} for own, wanted in pairs):
            return self.weights
        return b.op(
            "Expand", self.weights, b.shape(b.length(grid, 0), 1, b.length(grid, 1), points)
        )


def _skip_transposes(b: Builder, sums: Value, result: Value, images: int) -> None:
    """Exporters go on to put the sums into the order that the plugin gives them in."""
    fixed = [dim for dim in dims(result, 4)[1:] if isinstance(dim, int)]
    if len(fixed) < 3:
        return
    places = np.arange(images * np.prod(fixed)).reshape(images, *fixed).transpose(0, 2, 3, 1)
    for later, moved in later_forms(sums, places.reshape(shape_operand(sums))):
        if is_in_order(moved):
            b.replace(later, b.reshape(result, *shape_operand(later)))
            return
