"""Rewriting the nodes that TensorRT's parsers misread or refuse."""

from __future__ import annotations

import numpy as np

from trtsurgeon.graph import Builder, Node
from trtsurgeon.graph.builder import INT64_MAX
from trtsurgeon.lowering.job import Job
from trtsurgeon.lowering.opsets.older_spellings import REDUCTIONS


def avoid_misreadings(job: Job) -> None:
    for node in job.model.graph.walk():
        if node.is_op("Shape") and node.attrs:
            _slice_the_shape(node)
        elif node.is_op("ReduceSum", *REDUCTIONS):
            _name_the_axes(node)
            _reduce_booleans_as_numbers(node)
        elif node.is_op("Constant") and node.output.stored is None:
            if node.output.constant is not None:  # TensorRT 8 gives `value_ints` no shape
                b = Builder.replacing(node)
                b.replace(node.output, b.constant(node.output.constant))
        elif node.is_op("Conv", "ConvTranspose") and node.inputs[1].stored is None:
            if weights := node.inputs[1].static_shape:  # it reads that only from stored weights
                node.attrs.setdefault("kernel_shape", list(weights[2:]))
        elif node.is_op("Slice"):
            _name_the_sliced_axes(node)
        elif node.is_op("Resize") and _has_nothing_to_antialias(node):
            node.attrs.pop("antialias", None)
        elif node.is_op("RoiAlign"):
            node.attrs.setdefault("sampling_ratio", 0)  # they would take 1
        elif node.is_op("GridSample"):
            _sample_in_one_type(node)
        elif node.is_op("ScatterND", "ScatterElements"):
            _check_reduction(job, node)
        elif node.is_op("RNN", "GRU", "LSTM") and node.attrs.get("layout"):
            problem = f"TensorRT has no {node.op} with the batch first (layout = 1)."
            job.refuse(node.label, problem, "Export the model with the sequence first.")


def _slice_the_shape(node: Node) -> None:
    """TensorRT 8 ignores `start` and `end`."""
    b, start, end = Builder.replacing(node), node.attrs.get("start", 0), node.attrs.get("end")
    whole = b.op("Shape", node.inputs[0])
    b.replace(node.output, b.slice(whole, 0, start, INT64_MAX if end is None else end))


def _name_the_axes(node: Node) -> None:
    """No axes means all or none, and parsers mix the two up."""
    axes = node.integers("axes", 1)
    takes_none = node.attrs.pop("noop_with_empty_axes", 0) if axes is not None else 0
    if axes != []:
        return
    node.keep_inputs(1)
    node.attrs.pop("axes", None)
    if takes_none:  # not an Identity: some of these ops also square, or take a logarithm
        b = Builder.replacing(node)
        node.inputs[0], node.attrs["keepdims"] = b.unsqueeze(node.inputs[0], 0), 0
        node.inputs.append(b.shape(0))


def _has_nothing_to_antialias(resize: Node) -> bool:
    mode = resize.attrs.get("mode", "nearest")
    before, after = resize.inputs[0].static_shape, resize.output.static_shape
    if before is None or after is None:
        return bool(mode == "nearest")
    return mode != "cubic" and (mode == "nearest" or all(np.less_equal(before, after)))


def _name_the_sliced_axes(node: Node) -> None:
    """They would expect a range for every axis."""
    if len(node.inputs) == 1:
        node.attrs.setdefault("axes", list(range(len(node.attrs["starts"]))))
    elif node.input(3) is None and (count := node.inputs[1].size):
        b, dtype = Builder.replacing(node), node.inputs[1].dtype
        steps = node.input(4) or b.constant([1] * count, dtype)
        node.keep_inputs(3)
        node.inputs.extend([b.constant(range(count), dtype), steps])


def _reduce_booleans_as_numbers(node: Node) -> None:
    if node.inputs[0].dtype == np.bool_:
        b = Builder.replacing(node)
        numbers = b.copy(node, [b.cast(node.inputs[0], np.int32), *node.inputs[1:]])
        b.replace(node.output, b.cast(numbers.output, np.bool_))


def _sample_in_one_type(node: Node) -> None:
    """ONNX lets the maps and the grid differ in type, and TensorRT does not."""
    types = {str(value.dtype) for value in node.inputs}
    if "float16" in types and types & {"float32", "float64"}:
        b = Builder.replacing(node)
        samples = b.copy(node, [b.cast(value, np.float32) for value in node.inputs])
        b.replace(node.output, b.cast(samples.output, node.inputs[0].dtype))


def _check_reduction(job: Job, node: Node) -> None:
    reduction = node.attrs.get("reduction", "none")
    if reduction == "none":
        node.attrs.pop("reduction", None)  # 10.0 and 10.1 refuse even that
    elif not job.target.scatter_reductions:
        job.refuse(
            node.label,
            f"Its parser would ignore the reduction of {node.op}, {reduction!r}.",
            "Export the model without that, or build with TensorRT 10 or later.",
        )


def use_old_grid_modes(job: Job) -> None:
    """Parsers up to 11.1 at least take opset 20's "linear" and "cubic" for "nearest".

    They know the old names in any opset. onnxruntime does not, so this pass comes last.
    """
    for node in job.model.graph.walk():
        if node.is_op("GridSample") and node.attrs.get("mode") == "linear":
            del node.attrs["mode"]
        elif node.is_op("GridSample") and node.attrs.get("mode") == "cubic":
            node.attrs["mode"] = "bicubic"
