"""Making a model run exactly in onnxruntime: its opset, and the session's options."""

from __future__ import annotations

from typing import Any

import numpy as np
import onnx
from onnx import helper, version_converter

from trtsurgeon.graph.builder import Builder
from trtsurgeon.graph.convert import to_proto
from trtsurgeon.graph.ir import Model

_WIDELY_RUN_OPSET = 21  # onnxruntime has no RoiAlign kernel after it
_WIDELY_READ_IR = 10


def runnable_proto(model: Model) -> onnx.ModelProto:
    """The model in the newest opset that onnxruntime runs it in, where ONNX can convert to one."""
    _round_double_grids(model)
    proto = to_proto(model)
    _forget_named_lengths(proto.graph)
    has_roi_align = any(node.is_op("RoiAlign") for node in model.graph.walk())
    if model.opset > _WIDELY_RUN_OPSET and (
        has_roi_align or not _accepts(model.opset, _WIDELY_READ_IR)
    ):
        try:
            proto = version_converter.convert_version(proto, _WIDELY_RUN_OPSET)
            helper.set_model_props(proto, model.metadata)
        except (RuntimeError, version_converter.ConvertError):
            pass  # it needs an op of the later opset; onnxruntime will name what it cannot run
    if proto.ir_version > _WIDELY_READ_IR and not _accepts(_WIDELY_RUN_OPSET, proto.ir_version):
        proto.ir_version = _WIDELY_READ_IR
    return proto


def _round_double_grids(model: Model) -> None:
    """onnxruntime has no kernel for them beside narrower maps, and TensorRT rounds them too."""
    for node in model.graph.walk():
        types = [str(value.dtype) for value in node.inputs] if node.is_op("GridSample") else []
        if types in (["float32", "float64"], ["float16", "float64"]):
            node.inputs[1] = Builder.replacing(node).cast(node.inputs[1], np.float32)


def _forget_named_lengths(graph: onnx.GraphProto) -> None:
    """onnxruntime shares memory by these names, and onnxslim gives one to lengths that differ."""
    for info in graph.value_info:
        for dim in info.type.tensor_type.shape.dim:
            dim.ClearField("dim_param")
    for node in graph.node:
        for attribute in node.attribute:
            if attribute.HasField("g"):
                _forget_named_lengths(attribute.g)


def literal_options() -> Any:
    """Session options under which onnxruntime runs each node as it is written, and silently."""
    import onnxruntime

    options = onnxruntime.SessionOptions()
    # Its optimizer folds shapes that it infers wrongly, such as a pool's under ceil_mode.
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    options.enable_mem_reuse = False  # it trusts the lengths that exporters declare
    # Its idle threads would take the cores from the numpy between two runs.
    options.add_session_config_entry("session.intra_op.allow_spinning", "0")
    options.log_severity_level = 4
    return options


def _accepts(opset: int, ir_version: int) -> bool:
    import onnxruntime

    x, y = (helper.make_tensor_value_info(name, onnx.TensorProto.FLOAT, [1]) for name in "xy")
    probe = helper.make_model(
        helper.make_graph([helper.make_node("Identity", ["x"], ["y"])], "probe", [x], [y]),
        opset_imports=[helper.make_opsetid("", opset)],
        ir_version=ir_version,
    )
    try:
        onnxruntime.InferenceSession(probe.SerializeToString(), providers=["CPUExecutionProvider"])
    except Exception:  # its errors share no base class
        return False
    return True
