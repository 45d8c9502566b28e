"""On a damaged graph `replace` refuses or carries on. It never ends in a traceback."""

import contextlib
import random

import onnx
import pytest

import trtsurgeon
from tests.support.graphs import export, exports, save


def damage(model, rng):
    nodes = [node for node in model.graph.node if node.op_type != "Constant"]
    node, other = rng.choice(nodes), rng.choice(nodes)
    attribute = rng.choice(node.attribute) if node.attribute else onnx.AttributeProto()
    rng.choice(
        [
            node.input.pop,
            node.input.reverse,
            lambda: node.input.append(other.output[0]),
            lambda: node.input.__setitem__(-1, rng.choice(["", other.output[0], other.input[0]])),
            lambda: node.ClearField("attribute"),
            lambda: setattr(node, "op_type", other.op_type),
            lambda: setattr(attribute, "i", rng.choice([-9, 0, 7])),
            lambda: attribute.ints.append(-3),
            lambda: rng.choice(model.graph.input).type.tensor_type.ClearField("shape"),
            lambda: rng.choice(model.graph.input).type.tensor_type.shape.dim.pop(),
        ]
    )()


@pytest.mark.parametrize("name", exports("ops_*ts_op17", "ops_ms*18", "paddle_*", "tf_*"))
def test_damage(name):
    path, _ = export(name)
    for seed in range(70):
        model = onnx.load(path)
        damage(model, random.Random(seed))
        with contextlib.suppress(trtsurgeon.BadInput):
            written = trtsurgeon.replace(save(model, "damaged.onnx"), all=True).output
            assert onnx.load(written).graph.output == model.graph.output
