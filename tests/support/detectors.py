"""Small detectors, sound and broken."""

import runpy

import onnx

from tests.support.graphs import ROOT, save


def four_ops(stem_gain=1.0):
    """The sample. A gain, which the next layer undoes, makes its first feature maps large."""
    model = runpy.run_path(str(ROOT / "samples" / "four_ops.py"))["make_model"]()
    for tensor in model.graph.initializer:
        if gain := {"stem_weights": stem_gain, "body_weights": 1 / stem_gain}.get(tensor.name):
            scaled = onnx.numpy_helper.to_array(tensor) * gain
            tensor.CopyFrom(onnx.numpy_helper.from_array(scaled, tensor.name))
    return save(model)


def tampered(path, op, position, name="wrong.onnx", **attributes):
    """A copy in which one node of this op has other attributes. Returns it, and the node's name."""
    model = onnx.load(path)
    node = [node for node in model.graph.node if node.op_type == op][position]
    for attribute in node.attribute:
        if attribute.name in attributes:
            attribute.CopyFrom(
                onnx.helper.make_attribute(attribute.name, attributes.pop(attribute.name))
            )
    assert not attributes
    return save(model, name), node.name
