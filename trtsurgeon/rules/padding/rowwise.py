"""Nodes that treat each row by itself, and so run on padded rows as they are."""

from __future__ import annotations

import numpy as np

from trtsurgeon import ops
from trtsurgeon.graph import Node
from trtsurgeon.graph.evaluate import ELEMENTWISE
from trtsurgeon.graph.inference import infer
from trtsurgeon.rules.padding.rows import Blocked
from trtsurgeon.rules.padding.walker import Handler, Walker

_ALONG_OTHER_AXES = """
    ArgMax ArgMin ReduceL1 ReduceL2 ReduceLogSumExp ReduceMean ReduceProd ReduceSumSquare Squeeze
    Transpose Unsqueeze
"""
_OVER_A_BATCH = """
    AveragePool BatchNormalization Conv ConvTranspose DepthToSpace GlobalAveragePool GlobalMaxPool
    GroupNormalization InstanceNormalization MaxPool
"""
_SOFTMAX_HAS_ONE_AXIS = 13  # from this opset on; before, it spans all the later axes too


def _elementwise(walker: Walker, node: Node) -> None:
    if any(walker.padded_axes(value) for value in node.inputs):
        walker.require_padded_outputs(node)
    for value in node.reads():
        if walker.holds_counts(value):
            node.rewire(value, *walker.unpadded(value))
    if node.is_op("Div", "Mod") and not node.inputs[1].is_float:
        node.inputs[1] = walker.zeroed(node.inputs[1], 1)  # padding must not divide by zero
    infer(node)


def along_other_axes(walker: Walker, node: Node) -> None:
    if (
        any(map(walker.holds_counts, node.inputs))
        or any(map(walker.padded_axes, node.inputs[1:]))
        or walker.origins.is_steered(node)
    ):
        raise Blocked(f"{node.op} depends on the number of rows")
    if node.is_op("Squeeze") and not node.integers("axes", 1):
        raise Blocked("a Squeeze with no axes drops a single row's axis")
    walker.require_padded_outputs(node)


def _reduction(walker: Walker, node: Node) -> None:
    """Across the rows too, if padding can be made not to count. Sums of floats would round anew."""
    x, axes = node.inputs[0], node.integers("axes", 1)
    padded = walker.padded_axes(x)
    is_across = axes is not None and (
        set(padded) <= {axis % (x.rank or 1) for axis in axes}
        or not (axes or node.attrs.get("noop_with_empty_axes"))
    )
    kind = x.dtype.kind if x.dtype is not None else "?"
    if len(padded) != 1 or not is_across or kind not in ("i" if node.is_op("ReduceSum") else "if"):
        return along_other_axes(walker, node)
    least, most = (
        (-np.inf, np.inf) if x.is_float else (np.iinfo(x.dtype).min, np.iinfo(x.dtype).max)
    )
    node.inputs[0] = walker.zeroed(x, {"ReduceMax": least, "ReduceMin": most}.get(node.op, 0))
    return None


def _normalization(walker: Walker, node: Node) -> None:
    along_other_axes(walker, node)
    x = node.inputs[0]
    one_axis = node.graph.model.opset >= _SOFTMAX_HAS_ONE_AXIS and not node.is_op(
        "LayerNormalization"
    )
    default = -1 if one_axis or node.is_op("LayerNormalization") else 1
    axis, padded = node.attrs.get("axis", default) % (x.rank or 1), walker.padded_axes(x)[0]
    if padded == axis or (padded > axis and not one_axis):
        raise Blocked(f"{node.op} works across the rows")


def _keep_first_axis(walker: Walker, node: Node, row_inputs: slice) -> None:
    rowwise = node.inputs[row_inputs]
    lengths = {value.shape[0] if value.shape else None for value in rowwise}
    for value in node.inputs:
        if walker.padded_axes(value) != ([0] if value in rowwise else []) or len(lengths) != 1:
            raise Blocked(f"{node.op} works across the rows")
    if any(value.shape is None for value in node.outputs):
        raise Blocked(f"the output shape of {node.op} is not known")
    for value in node.outputs:
        value.shape = ((rowwise[0].shape or ())[0], *(value.shape or ())[1:])


def _over_a_batch(walker: Walker, node: Node) -> None:
    if node.attrs.get("transA") or node.attrs.get("training_mode") or any(node.outputs[1:]):
        raise Blocked(f"{node.op} works across the rows")
    _keep_first_axis(walker, node, slice(1))


def _mat_mul(walker: Walker, node: Node) -> None:
    """The rows may lie along any axis of either operand but the one that it sums over."""
    for value, from_end in zip(node.inputs, (1, 2), strict=True):
        summed = max((value.rank or 0) - from_end, 0)
        if not value.rank or summed in walker.padded_axes(value) or walker.holds_counts(value):
            raise Blocked("MatMul works across the rows")
    walker.require_padded_outputs(node)


def _resize(walker: Walker, node: Node) -> None:
    x, target = node.inputs[0], node.inputs[-1]
    if target.is_float:
        keeps_rows = target.constant is not None and np.array_equal(target.constant[:1], [1])
    else:
        first, *others = walker.dims_in(target) or [-1]
        keeps_rows = first == (x.shape or [""])[0] and not any(
            map(walker.rows.depends_on_data, others)
        )
    crops = node.attrs.get("coordinate_transformation_mode") == "tf_crop_and_resize"
    if not keeps_rows or crops or "axes" in node.attrs:
        raise Blocked("Resize works across the rows")
    _keep_first_axis(walker, node, slice(1))


def _roi_align(walker: Walker, node: Node) -> None:
    _keep_first_axis(walker, node, slice(1, None))
    for index in (1, 2):  # onnxruntime refuses what padding may hold
        node.inputs[index] = walker.zeroed(node.inputs[index])


def plugin_by_rows(walker: Walker, node: Node) -> None:
    op = ops.OPS[node.op]
    _keep_first_axis(walker, node, op.row_inputs)
    for index in range(len(node.inputs))[op.costly_inputs]:
        node.inputs[index] = walker.zeroed(node.inputs[index])


HANDLERS: dict[str, Handler] = {
    **{op.kind(): plugin_by_rows for op in ops.OPS.values()},
    **dict.fromkeys([*ELEMENTWISE, ops.LeakyRelu.kind()], _elementwise),
    **dict.fromkeys(_ALONG_OTHER_AXES.split(), along_other_axes),
    **dict.fromkeys([*_OVER_A_BATCH.split(), "Gemm"], _over_a_batch),
    "MatMul": _mat_mul,
    **dict.fromkeys(["Softmax", "LogSoftmax", "LayerNormalization"], _normalization),
    **dict.fromkeys(["ReduceMax", "ReduceMin", "ReduceSum"], _reduction),
    "Resize": _resize,
    "RoiAlign": _roi_align,
}
