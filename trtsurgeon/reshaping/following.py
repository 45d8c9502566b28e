"""Following a change of the inputs through the graph, node by node."""

from __future__ import annotations

from collections.abc import Callable

from trtsurgeon import ops
from trtsurgeon.graph import Node
from trtsurgeon.graph.evaluate import ELEMENTWISE
from trtsurgeon.reshaping import layers, moves
from trtsurgeon.reshaping.axes import Layout, NotUnderstood, has_batch, old_length, varies
from trtsurgeon.reshaping.numbers import follow_numbers
from trtsurgeon.reshaping.walk import LAYERS, Walk

Follower = Callable[[Walk, Node], list[Layout]]

_OPS: dict[Follower, str] = {
    layers.elementwise: " ".join([*ELEMENTWISE, "Identity", "Dropout"]),
    layers.per_channel: """BatchNormalization InstanceNormalization GroupNormalization LRN
        QuantizeLinear DequantizeLinear""",
    layers.layer_norm: "LayerNormalization RMSNormalization",
    layers.softmax: "Softmax LogSoftmax",
    layers.reduce: """ArgMax ArgMin GlobalAveragePool GlobalMaxPool ReduceL1 ReduceL2 ReduceMax
        ReduceMean ReduceMin ReduceProd ReduceSum""",
    layers.mat_mul: "MatMul",
    layers.gemm: "Gemm",
    layers.einsum: "Einsum",
    layers.window: "Conv ConvTranspose AveragePool MaxPool",
    layers.blocks: "DepthToSpace SpaceToDepth",
    layers.pad: "Pad",
    layers.resize: "Resize",
    layers.grid_sample: "GridSample",
    moves.reshape: "Reshape Flatten Squeeze",
    moves.unsqueeze: "Unsqueeze",
    moves.transpose: "Transpose",
    moves.concat: "Concat",
    moves.split: "Split",
    moves.slice_: "Slice",
    moves.expand: "Expand",
    moves.tile: "Tile",
    moves.gather: "Gather",
    moves.gather_elements: "GatherElements",
    moves.gather_nd: "GatherND",
    moves.top_k: "TopK",
    moves.select: "NonZero NonMaxSuppression",
    moves.detect: " ".join(op.kind() for op in (ops.DetectionNms, ops.RotatedNms, ops.PolygonNms)),
}
_FOLLOWERS = {op: follower for follower, ops in _OPS.items() for op in ops.split()}
_GATHERS = ("Gather", "GatherElements", "GatherND")


def follow(walk: Walk, node: Node) -> None:
    """Note its outputs' layouts and its edits. Raises NotUnderstood or Misfit."""
    reads = node.reads()
    if not any(value in walk.meanings for value in reads):
        return
    for value in node.outputs:
        walk.meanings[value] = walk.meaning(() if node.is_op("Shape", *LAYERS[:2]) else reads)
    if walk.sides and node.kind in ELEMENTWISE:
        follow_numbers(walk, node)
    if node.is_op(*LAYERS):
        layers.require_no_coordinates(walk, node)
    looks_cells_up = node.is_op(*_GATHERS) and walk.meaning(node.inputs[1:]).counts
    if not looks_cells_up and not any(value in walk.layouts for value in reads):
        if node.is_op(*_GATHERS):
            walk.meanings[node.output] = walk.meaning(node.inputs[:1])
        return
    if node.kind not in _FOLLOWERS:
        raise NotUnderstood("is of a kind that is not followed")
    layouts = _FOLLOWERS[node.kind](walk, node)
    if any(value.outputs for value in node.outputs[len(layouts) :]):
        raise NotUnderstood("has further outputs that are not followed")
    for value, layout in zip(node.outputs, layouts, strict=False):
        if not any(map(varies, layout)):
            continue
        if tuple(map(old_length, layout)) != value.static_shape:
            raise NotUnderstood("has a shape that is only known at run time")
        if sum(map(has_batch, layout)) > 1:
            raise NotUnderstood("would mix the images of a batch")
        walk.layouts[value] = layout
