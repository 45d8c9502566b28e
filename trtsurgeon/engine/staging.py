"""The model as one TensorRT gets it. The user's file is never changed."""

from __future__ import annotations

from collections.abc import Mapping, Sequence

import numpy as np
from onnx import helper

from trtsurgeon import ops
from trtsurgeon.engine.level_top_k import join_level_top_ks
from trtsurgeon.engine.profiles import Profile
from trtsurgeon.errors import BadInput
from trtsurgeon.graph import Builder, Model, Node
from trtsurgeon.graph.folding import fold
from trtsurgeon.graph.inference import analyse
from trtsurgeon.graph.lengths import single_length
from trtsurgeon.ops.top_k import TENSORRT_LARGEST_K

_LARGEST_FOLDED = 1 << 21


def freeze_defaults(model: Model) -> None:
    """TensorRT takes an input that has an initializer as a constant."""
    model.proto.ir_version = max(model.proto.ir_version, 4)
    if model.graph.inputs != model.graph.fed_inputs:
        model.graph.inputs = model.graph.fed_inputs
        analyse(model.graph)


def fix_shapes(model: Model, profiles: Mapping[str, Profile]) -> dict[str, Profile]:
    """Declare the lengths that the profiles fix. Returns the profiles that still vary."""
    _declare(
        model,
        {
            name: [a if a == b else None for a, b in zip(p.min, p.max, strict=True)]
            for name, p in profiles.items()
        },
    )
    return {name: profile for name, profile in profiles.items() if profile.min != profile.max}


def _declare(model: Model, shapes: Mapping[str, Sequence[int | None]]) -> None:
    for value in model.graph.inputs:
        if value.name in shapes and value.declared is not None:
            element = value.declared.type.tensor_type.elem_type
            value.declared.type.CopyFrom(helper.make_tensor_type_proto(element, shapes[value.name]))
    if shapes:
        analyse(model.graph)


def check_top_k(model: Model, profiles: Mapping[str, Profile]) -> None:
    """Refuse what TensorRT finds out late, or only at run time. Leaves the smallest shapes set."""
    nodes = [node for node in model.graph.walk() if node.is_op("TopK")]
    if nodes:
        _declare(model, {name: profile.min for name, profile in profiles.items()})
    for node in nodes:
        k, shape = single_length(node.inputs[-1]), node.inputs[0].shape
        length = shape[node.attrs.get("axis", -1)] if shape else None
        if isinstance(k, int) and k > TENSORRT_LARGEST_K:
            raise BadInput(
                f"Node '{node.label}' takes the top {k}, "
                f"and TensorRT stops at {TENSORRT_LARGEST_K}. "
                "Run `trtsurgeon replace` on the model first."
            )
        if isinstance(k, int) and isinstance(length, int) and k > length:
            raise BadInput(
                f"Node '{node.label}' takes the top {k} of only {length} values at the smallest "
                "input shape. Raise --min-shapes, or export with K = min(k, length)."
            )


def simplify(model: Model, is_legacy: bool) -> None:
    if is_legacy:  # its plugins cannot have data-dependent outputs
        ops.expand(node for node in ops.plugin_nodes(model) if node.is_op(ops.Trim.kind()))
        for node in model.graph.walk():
            if node.is_op("Gemm"):
                _as_convolution(node)
        analyse(model.graph)
    join_level_top_ks(model.graph)
    for node in ops.plugin_nodes(model):
        if node.is_op(ops.RoiAlign.kind()):
            _read_half_rois(node)
    fold(model.graph, _LARGEST_FOLDED)
    for node in model.graph.walk():
        node.name = node.name or model.new_name(node.label)  # errors and layers go by name


def _read_half_rois(node: Node) -> None:
    features, rois, _ = node.inputs
    cast = rois.made_by("Cast")
    if cast and features.dtype == np.float16 and cast.inputs[0].dtype == np.float16:
        node.op, node.inputs[1] = ops.HalfRoiAlign.op_type, cast.inputs[0]


def _as_convolution(gemm: Node) -> None:
    """Keep a Gemm out of TensorRT 8's graph compiler, which has failed on R-CNN box heads.

    The likely cause, not confirmed, is that it needs cuBLAS for a Gemm.
    """
    model, b = gemm.graph.model, Builder.replacing(gemm)
    weights, *bias = (model.content(value) for value in gemm.inputs[1:] if value)
    is_plain = gemm.attrs.get("alpha", 1) == gemm.attrs.get("beta", 1) == 1
    if weights is None or not is_plain or gemm.attrs.get("transA"):
        return
    weights = weights if gemm.attrs.get("transB") else weights.T
    if any(offsets is None or offsets.shape != weights.shape[:1] for offsets in bias):
        return
    stored = [b.weights(array) for array in (weights[..., None, None], *bias) if array is not None]
    b.replace(
        gemm.output, b.squeeze(b.op("Conv", b.unsqueeze(gemm.inputs[0], 2, 3), *stored), 2, 3)
    )
