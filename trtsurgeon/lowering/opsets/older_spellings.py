"""For each op whose signature or meaning changed after opset 17, the same node in an older opset.

Each edits the node in place, with a builder for the older opset. A later input or attribute that it
leaves on the node is refused by the caller, unless it has its default value.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence

import numpy as np

from trtsurgeon.graph import Builder, Node, Value

# Up to here, a change that is not in the table adds types, or an attribute with a harmless default.
REVIEWED_OPSET = 29
REDUCTIONS = tuple(
    f"Reduce{name}"
    for name in ("Max", "Min", "Mean", "Prod", "L1", "L2", "LogSum", "LogSumExp", "SumSquare")
)
_GRID_MODES = {"linear": "bilinear", "cubic": "bicubic"}


class NoSpelling(Exception):
    """Names what the older opset lacks."""


def _reduction(b: Builder, node: Node) -> None:
    if b.opset >= 18:
        return
    axes = node.integers("axes", 1)
    if axes is None:
        raise NoSpelling(f"{node.op} over axes that are computed at run time")
    node.keep_inputs(1)
    if axes:
        node.attrs["axes"] = axes


def _split(b: Builder, node: Node) -> None:
    """Old parsers round the parts down where ONNX now rounds all but the last up."""
    if b.opset >= 18 or node.attrs.pop("num_outputs", None) is None or node.input(1):
        return
    parts, length = len(node.outputs), b.length(node.inputs[0], node.attrs.get("axis", 0))
    usual = b.op("Div", b.op("Add", length, parts - 1), parts)
    last = b.op("Sub", length, b.op("Mul", usual, parts - 1))
    node.keep_inputs(1)
    node.inputs.append(b.concat([*[usual] * (parts - 1), last], 0))


def _on_all_axes(b: Builder, given: Value, axes: Sequence[int], others: Value) -> Value:
    """A vector like `others`, with the values given for some of its places."""
    count = others.size or 0
    places = np.arange(count)
    places[list(axes)] = count + np.arange(len(axes))
    return b.op("Gather", b.concat([others, given], 0), places.astype(np.int64), axis=0)


def _pad(b: Builder, node: Node) -> None:
    if b.opset < 19 and node.attrs.get("mode") == "wrap":
        raise NoSpelling("Pad with mode = wrap")
    axes, rank = node.integers("axes", 3), node.inputs[0].rank
    if b.opset < 18 and axes and rank:
        places = [axis % rank + end for end in (0, rank) for axis in axes]
        node.inputs[1] = _on_all_axes(b, node.inputs[1], places, b.shape(*[0] * 2 * rank))
        node.keep_inputs(3)
        if not node.inputs[2]:
            node.keep_inputs(2)


def _resize(b: Builder, node: Node) -> None:
    transform = node.attrs.get("coordinate_transformation_mode")
    if b.opset < 19 and transform == "half_pixel_symmetric":
        raise NoSpelling(f"Resize with {transform}")
    if b.opset >= 18:
        return
    data, sizes = node.inputs[0], node.input(3)
    if sizes is None:
        node.attrs.pop("keep_aspect_ratio_policy", None)  # it applies to sizes alone
    if "axes" in node.attrs and data.rank and transform != "tf_crop_and_resize":
        axes = [axis % data.rank for axis in node.attrs.pop("axes")]
        place = 3 if sizes else 2
        others = b.op("Shape", data) if sizes else b.constant([1] * data.rank, np.float32)
        node.inputs[place] = _on_all_axes(b, node.inputs[place], axes, others)


def _pool(b: Builder, node: Node) -> None:
    if set(node.attrs.get("dilations", ())) == {1}:
        del node.attrs["dilations"]


def _cast(b: Builder, node: Node) -> None:
    """Both settings concern 8-bit floats alone."""
    if node.output.dtype is not None and node.output.dtype.kind in "biuf":
        for name in ("saturate", "round_mode"):
            node.attrs.pop(name, None)


def _grid_sample(b: Builder, node: Node) -> None:
    if b.opset >= 20:
        return
    if node.inputs[0].rank not in (4, None):
        raise NoSpelling("GridSample in other than two dimensions")
    if node.attrs.get("mode") in _GRID_MODES:
        node.attrs["mode"] = _GRID_MODES[node.attrs["mode"]]


def _quantization(b: Builder, node: Node) -> None:
    if node.is_op("QuantizeLinear") and node.input(2) and node.inputs[2].dtype == np.int8:
        for name in ("saturate", "output_dtype"):  # the zero point has the type
            node.attrs.pop(name, None)
    if b.opset >= 19 or node.inputs[1].dtype != np.float16:
        return
    node.inputs[1] = b.cast(node.inputs[1], np.float32)
    if node.is_op("QuantizeLinear"):
        node.inputs[0] = b.cast(node.inputs[0], np.float32)
    else:
        b.replace(node.output, b.cast(b.copy(node, node.inputs).output, np.float16))


def _indexing(b: Builder, node: Node) -> None:
    if b.opset < 18 and node.attrs.get("reduction") in ("min", "max"):
        raise NoSpelling(f"{node.op} with reduction = {node.attrs['reduction']}")
    if not node.is_op("ScatterElements") and node.inputs[1].dtype == np.int32:
        node.inputs[1] = b.cast(node.inputs[1], np.int64)


def _gemm(b: Builder, node: Node) -> None:
    if node.inputs[0].rank not in (2, None):
        raise NoSpelling(f"Gemm on {node.inputs[0].rank} axes")


def _mod(b: Builder, node: Node) -> None:
    if node.inputs[0].is_float and not node.attrs.get("fmod"):
        raise NoSpelling("Mod of floats with fmod = 0")


OLDER_SPELLINGS: dict[str, Callable[[Builder, Node], None]] = {
    **dict.fromkeys(REDUCTIONS, _reduction),
    **dict.fromkeys(("AveragePool", "LpPool"), _pool),
    **dict.fromkeys(("Cast", "CastLike"), _cast),
    **dict.fromkeys(("QuantizeLinear", "DequantizeLinear"), _quantization),
    **dict.fromkeys(("GatherND", "ScatterND", "ScatterElements"), _indexing),
    "Gemm": _gemm,
    "GridSample": _grid_sample,
    "Mod": _mod,
    "Pad": _pad,
    "Resize": _resize,
    "Split": _split,
}
