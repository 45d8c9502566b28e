"""On a damaged graph `replace` refuses, or keeps whatever results it had. It never crashes.

TRTSURGEON_FUZZ_ROUNDS sets how many damaged copies of each graph are tried.
"""

import os
import random

import numpy as np
import onnx
import pytest
from onnx import numpy_helper

import trtsurgeon
from tests.support import foreign
from tests.support.graphs import assert_same, export, exports, run, save, walk

pytestmark = pytest.mark.heavy

ROUNDS = int(os.environ.get("TRTSURGEON_FUZZ_ROUNDS", 12))
SMALL = exports("ops_*ts_op17", "ops_ms*18", "paddle_*", "tf_*", "variants/yolo*")
DETECTORS = exports("variants/maskrcnn_op11", "variants/keypointrcnn_op18_slim", "variants/ssd*")


def change_a_node(model, rng):
    nodes = [node for node in walk(model.graph) if node.op_type != "Constant" and node.input]
    node = rng.choice(nodes)
    other = rng.choice(nodes[max(nodes.index(node) - 9, 0) :][:12])
    attribute = rng.choice(node.attribute) if node.attribute else onnx.AttributeProto()
    place = rng.randrange(len(node.input))
    rng.choice(
        [
            node.input.pop,
            node.input.reverse,
            lambda: node.input.append(other.output[0]),
            lambda: node.input.__setitem__(place, ""),
            lambda: node.input.__setitem__(place, other.output[0]),
            lambda: node.input.__setitem__(place, other.input[0]),
            lambda: node.ClearField("attribute"),
            lambda: setattr(node, "op_type", other.op_type),
            lambda: setattr(attribute, "i", rng.choice([-9, -1, 0, 1, 2, 7])),
            lambda: attribute.ints.append(rng.choice([-3, 0, 1])),
            lambda: node.output.append("extra"),
            lambda: model.graph.output.add(name=node.output[0]),
            lambda: model.graph.output.add(name=node.input[0]),
            lambda: setattr(model.opset_import[0], "version", rng.randint(10, 21)),
        ]
    )()


def change_a_constant(model, rng):
    tensors = [*model.graph.initializer]
    tensors += [a.t for node in walk(model.graph) for a in node.attribute if a.HasField("t")]
    tensors = [tensor for tensor in tensors if 0 < np.prod(tensor.dims) <= 8]
    if not tensors:
        return change_a_node(model, rng)
    tensor = rng.choice(tensors)
    array = numpy_helper.to_array(tensor).copy()
    if rng.random() < 0.7:
        array.flat[rng.randrange(array.size)] = np.array(rng.choice([-2, -1, 0, 1, 2, 3, 50]))
    else:
        array = rng.choice(
            [array[None], array.ravel()[1:], np.tile(array.ravel(), 2), np.int32(array)]
        )
    tensor.CopyFrom(numpy_helper.from_array(np.asarray(array), tensor.name))


def change_an_input(model, rng):
    declared = rng.choice(model.graph.input).type.tensor_type
    dim = rng.choice(declared.shape.dim)
    rng.choice(
        [
            lambda: declared.ClearField("shape"),
            declared.shape.dim.pop if len(declared.shape.dim) > 1 else declared.shape.dim.add,
            dim.Clear,
            lambda: setattr(dim, "dim_value", rng.choice([0, 1])),
            lambda: setattr(declared, "elem_type", rng.choice([0, 7, 10, 11])),
        ]
    )()


def with_a_byte_changed(content, rng):
    place = rng.randrange(len(content))
    return content[:place] + bytes([content[place] ^ 1 << rng.randrange(8)]) + content[place + 1 :]


def damaged(model, rng):
    if rng.random() < 0.25:
        return with_a_byte_changed(model.SerializeToString(), rng)
    model.graph.ClearField("value_info")  # onnxruntime would believe shapes that no longer hold
    rng.choices([change_a_node, change_a_constant, change_an_input], [6, 3, 1])[0](model, rng)
    return model.SerializeToString()


def results_if_any(path, feed):
    try:
        inputs = onnx.load(path).graph.input
        if any(
            v.type.tensor_type.HasField("shape") and not v.type.tensor_type.shape.dim
            for v in inputs
        ):
            return None  # onnxruntime would take the feed's arrays for scalars
        return run(path, feed)
    except Exception:  # onnxruntime's errors share no base class
        return None


def attempt(path, feed, seed):
    rng = random.Random(f"{seed} {path.stat().st_size}")
    source = path.with_name("damaged.onnx")
    source.write_bytes(damaged(onnx.load(path), rng))
    try:
        result = trtsurgeon.replace(source, all=True, static=rng.random() < 0.5)
        trtsurgeon.restore(result.output, "restored.onnx")
    except trtsurgeon.BadInput:
        return "refused"
    expected = results_if_any(source, feed)
    if expected is None:
        return "rewritten"
    assert_same(run("restored.onnx", feed), expected, padded=bool(result.added_outputs))
    return "same results"


def fuzz(path, feed, rounds):
    """The outcomes that occurred."""
    outcomes = set()
    for seed in range(rounds):
        print("seed", seed)
        outcomes.add(attempt(path, feed, seed))
    return outcomes


@pytest.mark.parametrize("name", SMALL)
def test_small_exports(name):
    assert "same results" in fuzz(*export(name), ROUNDS)


@pytest.mark.parametrize("name", DETECTORS)
def test_detectors(name):
    assert "same results" in fuzz(*export(name), ROUNDS // 2)


@pytest.mark.parametrize("name", foreign.examples())
def test_other_vendors_nodes(name):
    model, feed = foreign.examples()[name]
    assert fuzz(save(model), feed, 2 * ROUNDS) >= {"refused", "rewritten"}


@pytest.mark.parametrize(
    "name", ["ops_msroialign_ts_op17", "ops_nms_ts_op17", "tf_combined_nms_op17"]
)
def test_rewritten_models(name):
    path, feed = export(name)
    assert fuzz(trtsurgeon.replace(path).output, feed, ROUNDS) >= {"refused", "rewritten"}
