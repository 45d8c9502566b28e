"""Raising an old model to the opset that the rewrites need, with ONNX's version converter."""

from __future__ import annotations

import onnx
from onnx import helper, numpy_helper, version_converter

from trtsurgeon.errors import BadInput
from trtsurgeon.graph.convert import copy_fields
from trtsurgeon.graph.functions import walk_nodes
from trtsurgeon.graph.tensors import stored_tensors

RAISED_OPSET = 11
EXPORT_AGAIN = f"Export it with opset {RAISED_OPSET} or later."
_HIDDEN = "trtsurgeon.hidden"  # a domain for the ops that the converter must pass over


def opset_of(proto: onnx.ModelProto) -> int:
    return next(entry.version for entry in proto.opset_import if entry.domain in ("", "ai.onnx"))


def raised(proto: onnx.ModelProto, target: int = RAISED_OPSET) -> onnx.ModelProto:
    """A copy in the opset `target`, with the same inputs, outputs and metadata."""
    old, opset = onnx.ModelProto(), opset_of(proto)
    old.CopyFrom(proto)
    if old.ir_version < 4:  # it lists every weight as an input, though none can be fed
        weights = {tensor.name for tensor in old.graph.initializer}
        del old.graph.input[:]
        old.graph.input.extend(v for v in proto.graph.input if v.name not in weights)
    old.ir_version = max(
        old.ir_version, helper.find_min_ir_version_for([helper.make_opsetid("", target)])
    )
    old.opset_import.append(helper.make_opsetid(_HIDDEN, 1))
    for node in walk_nodes(old.graph.node):
        if not node.domain and not onnx.defs.has(node.op_type, opset):
            node.domain = _HIDDEN
    try:
        graph = version_converter.convert_version(old, target).graph
    except Exception as error:  # its errors share no base class
        cause = f"ONNX's version converter cannot raise the model from opset {opset}."
        cure = f"Export it with opset {target} or later."
        raise BadInput.of(cause, cure, log=f"It said:\n{str(error)[-400:]}") from error
    for field in ("input", "output", "value_info"):  # it writes what it inferred into these
        graph.ClearField(field)
        getattr(graph, field).extend(getattr(old.graph, field))
    new = onnx.ModelProto(graph=graph)
    copy_fields(old, new, but={"graph"})
    del new.opset_import[-1]
    for entry in new.opset_import:
        if entry.domain in ("", "ai.onnx"):
            entry.version = target
    for node in walk_nodes(new.graph.node):
        if node.domain == _HIDDEN:
            node.ClearField("domain")
        elif not node.domain and node.op_type == "Resize" and opset < RAISED_OPSET:
            _keep_old_sampling(node, new)
    return new


def _keep_old_sampling(resize: onnx.NodeProto, model: onnx.ModelProto) -> None:
    """Opset 11 samples at pixel centres by default, and not every converter allows for that."""
    wanted = {
        "coordinate_transformation_mode": "asymmetric",
        "nearest_mode": "ceil" if _shrinks(resize.input[2], model) else "floor",
    }
    others = [attribute for attribute in resize.attribute if attribute.name not in wanted]
    del resize.attribute[:]
    resize.attribute.extend([*others, *map(helper.make_attribute, wanted, wanted.values())])


def _shrinks(scales: str, model: onnx.ModelProto) -> bool:
    constants = (
        n for n in walk_nodes(model.graph.node) if n.op_type == "Constant" and scales in n.output
    )
    tensors = [attribute.t for node in constants for attribute in node.attribute]
    tensors += [tensor for tensor in stored_tensors(model) if tensor.name == scales]
    return any(
        (numpy_helper.to_array(tensor) < 1).any()
        for tensor in tensors
        if tensor.dims and not tensor.external_data
    )
