"""ONNX's own test cases for single nodes, from the installed package."""

import importlib
from dataclasses import dataclass

import numpy as np
import onnx
from onnx import helper

OPS = ("RoiAlign", "NonMaxSuppression", "LeakyRelu", "MaxPool")


@dataclass(frozen=True)
class Case:
    name: str
    model: onnx.ModelProto  # its tensors' names start with the case's
    feed: dict[str, np.ndarray]
    expected: dict[str, np.ndarray]
    rtol: float
    atol: float

    @property
    def reason_to_keep(self):
        """What `replace` must say where docs/limits.md rules the case out."""
        first = next(iter(self.feed.values()))
        if self.model.graph.node[0].op_type == "MaxPool" and first.ndim != 4:
            return f"it is {first.ndim - 2}-D"
        if len(self.expected) > 1:
            return "Indices output is used"
        return None if first.dtype in (np.float32, np.float16) else f"type is {first.dtype}"

    def check(self, outputs):
        for name, array in self.expected.items():
            assert outputs[name].shape == array.shape, name
            exact = array.dtype.kind != "f"
            rtol, atol = (0, 0) if exact else (self.rtol, self.atol)
            np.testing.assert_allclose(outputs[name], array, rtol, atol, err_msg=name)


def cases_of(op):
    # Importing an op's module makes its cases. collect_testcases() would make those of every op.
    package = importlib.import_module("onnx.backend.test.case.node")
    importlib.import_module(f"{package.__name__}.{op.lower()}")
    found = [_adopt(c) for c in package._NodeTestCases if c.name.startswith(f"test_{op.lower()}")]
    assert found, f"This onnx has no cases for {op}."
    return found


def _adopt(case):
    model = onnx.compose.add_prefix(case.model, f"{case.name}/")
    ((inputs, outputs),) = case.data_sets
    feed, expected = (
        {value.name: np.asarray(array) for value, array in zip(values, arrays, strict=True)}
        for values, arrays in ((model.graph.input, inputs), (model.graph.output, outputs))
    )
    return Case(case.name, model, feed, expected, case.rtol, case.atol)


def side_by_side(cases):
    """One model that holds all of the cases, and its input."""
    graph = onnx.GraphProto()
    for case in cases:
        graph.MergeFrom(case.model.graph)
    newest = max((case.model for case in cases), key=lambda model: model.opset_import[0].version)
    model = helper.make_model(
        graph, opset_imports=newest.opset_import, ir_version=newest.ir_version
    )
    return model, {name: array for case in cases for name, array in case.feed.items()}
