"""Files that are no model, broken models, and models that are far larger than they look."""

import gzip
import os
import pickle
from pathlib import Path

import numpy as np
import onnx
import pytest
from click.testing import CliRunner
from onnx import TensorProto, helper

import trtsurgeon
from tests.support.commands import finish, folder_content, start
from tests.support.graphs import parse, save
from trtsurgeon.cli import main

pytestmark = pytest.mark.heavy

LEAKY = "(float[2] x) => (float[2] y) { a = LeakyRelu(x) y = Add(a, w) }"
HEADER = '<domain: "local", opset_import: ["": 17, "local": 1]>'
BRANCH = "If(c) <then_branch = t () => (float[2] r) { r = @ }, else_branch = e () => (float[2] q) { q = Neg(v) }>"


def with_weights(**fields):
    model = parse(LEAKY)
    model.graph.initializer.add(
        **{"name": "w", "data_type": TensorProto.FLOAT, "dims": [2]} | fields
    )
    return model.SerializeToString()


def with_weights_in(location, **entries):
    entries = [{"key": k, "value": str(v)} for k, v in {"location": location, **entries}.items()]
    return with_weights(data_location=TensorProto.EXTERNAL, external_data=entries)


def nested_calls(depth, body):
    """Each function has this body, in which @ calls the one before."""
    functions = [f"{HEADER} f0 (v, c) => (w) {{ w = LeakyRelu(v) }}"] + [
        f"{HEADER} f{i + 1} (v, c) => (w) {{ {body.replace('@', f'local.f{i}(v, c)')} }}"
        for i in range(depth)
    ]
    text = f"(float[2] x, bool c) => (float[2] y) {{ y = local.f{depth}(x, c) }}"
    return parse(text, functions=" ".join(functions))


def nested_branches(depth):
    model = parse("(float[2] v, bool c) => (float[2] y) { y = Neg(v) }")
    graph = model.graph
    for _ in range(depth):
        graph = graph.node.add(op_type="If").attribute.add(name="then_branch").g
    graph.name = "innermost"
    return model


def chain(length, first, step, x="float[N,4]", **constants):
    """A graph that applies `step` to its own result, @, over and over."""
    steps = " ".join(f"t{i + 1} = {step.replace('@', f't{i}')}" for i in range(length))
    body = f"t0 = {first} {steps} y = Cast<to=1>(t{length}) z = LeakyRelu(y)"
    return parse(f"({x} x) => (float z) {{ {body} }}", **constants)


def ring_buffer(steps):
    """Each length is a formula that holds the one before twice, and a filter is beside them."""
    model = chain(steps, "Neg(x)", "Concat<axis=0>(@, @) s@ = Slice(@, k, n)", k=[0], n=[9])
    for node in model.graph.node:
        if node.op_type == "Concat":
            node.input[:] = [f"s{name}" for name in node.input]
    model.graph.node.insert(0, helper.make_node("NonZero", ["x"], ["found"]))
    model.graph.output.insert(0, helper.make_tensor_value_info("found", TensorProto.INT64, None))
    return model


WHOLE = with_weights(float_data=[1, 2])
REFUSED = {
    "is empty": b"",
    "cut short": WHOLE[:-9],
    "git lfs pull": b"version https://git-lfs.github.com/spec/v1\r\noid sha256:4d7a\r\n",
    "a zip archive": b"PK\x03\x04\0\0\x08\x08",
    "a pickle": pickle.dumps({"weight": [1.0]}),
    "safetensors": b'\x40\0\0\0\0\0\0\0{"weight":{"dtype":"F32"}}',
    "Unpack it": gzip.compress(WHOLE),
    "a web page": b"\n<!DOCTYPE html>\n<html>",
    "is not UTF-8": WHOLE.replace(b"LeakyRelu", b"Leaky\xe9elu"),
    "a cycle through node": parse("(float x) => (float y) { a = Add(x, y) y = Relu(a) }"),
    "'w', which nothing produces": parse(LEAKY),
    "neither 0 nor 1": parse("(float[2] x) => (float y) { y = ReduceMax<keepdims=-1>(x) }"),
    "opset as [1099511627776]": parse(LEAKY, opset=2**40, w=[1.0]),
    "absent, which is missing": with_weights_in("absent"),
    "do not fit in weights": with_weights_in("weights", offset=4, length=8),
    "takes 8 bytes, but it has 4": with_weights_in("weights", offset=4),
    "'../weights', outside": with_weights_in("../weights"),
    f"'{__file__}', outside": with_weights_in(__file__),
    "loop, which is missing": with_weights_in("loop"),
    "takes 4398046511104 bytes, but it has 8": with_weights(dims=[2**40], raw_data=bytes(8)),
    "takes 8 bytes, but it has 12": with_weights(float_data=[1, 2, 3]),
    "a negative length": with_weights(dims=[-2, -1], float_data=[1, 2]),
    "nests subgraphs over 30 deep. Export or": nested_branches(40),
    "inlined, the model nests subgraphs over 30 deep": nested_calls(40, f"w = {BRANCH}"),
    "over 100 calls deep": nested_calls(300, "w = @"),
    "'f1' calls itself": nested_calls(1, "w = local.f1(v, c)"),
    "limit of 2^36 elements": chain(1, "Neg(x)", "Neg(@)", "float[1000000,1000000]"),
}


@pytest.mark.parametrize("message", REFUSED, ids=lambda text: text.replace(__file__, "absolute"))
def test_every_command_names_the_fault_and_writes_nothing(message):
    content = REFUSED[message]
    Path("m.onnx").write_bytes(
        content if isinstance(content, bytes) else content.SerializeToString()
    )
    Path("weights").write_bytes(bytes(8))
    Path("loop").symlink_to("loop")
    Path("good.onnx").write_bytes(WHOLE)
    before = folder_content()
    for line in ("replace m.onnx", "build m.onnx", "compare m.onnx good.onnx", "inspect m.onnx"):
        result = CliRunner().invoke(main, line.split(), catch_exceptions=False)
        assert (result.exit_code, message in result.stderr) == (2, True), (line, result.output)
    assert folder_content() == before


def test_a_real_engine_is_told_from_a_model():
    Path("m.onnx").write_bytes(WHOLE)
    with pytest.raises(trtsurgeon.BadInput, match="not an ONNX model but a TensorRT engine"):
        trtsurgeon.replace(trtsurgeon.build("m.onnx", runtime="rtx").engine)


@pytest.mark.parametrize("line", ["replace pipe", "replace good.onnx -o pipe"])
def test_a_pipe_is_neither_waited_for_nor_replaced(line):
    os.mkfifo("pipe")
    Path("good.onnx").write_bytes(WHOLE)
    assert "pipe is a pipe or a device" in finish(start(*line.split()), 2)
    assert Path("pipe").is_fifo()


POOLS = "float[1,1,2,2]"
GROWING = {
    "calls": (nested_calls(40, "a = @ b = @ w = Add(a, b)"), "limits are 250000 nodes"),
    "lengths": (chain(60, "Neg(x)", "Concat<axis=0>(@, @)"), "over 65536 parts"),
    "shapes": (chain(50, "Shape(x)", "Concat<axis=0>(@, @)"), "2^36 elements"),
    "axes": (chain(40, "Neg(x)", "Gather(@, @)", "int64[1,1]"), None),
    "products": (chain(9, "Shape(x)", "Mul(@, k)", k=[1, 2**40]), None),
    "aliases": (chain(1500, "MaxPool<kernel_shape=[1,1]>(x)", "Identity(@)", POOLS), None),
    "formulas": (ring_buffer(60), None),
    "constants": (chain(300, "ConstantOfShape(k)", "Neg(@)", k=[2**21]), None),
}


@pytest.mark.parametrize("name", GROWING)
def test_what_grows_without_bound_ends_under_a_memory_cap(name):
    model, message = GROWING[name]
    errors = finish(start("replace", save(model), memory=1 << 30), 2 if message else 0)
    if message:
        assert message in errors
    else:
        assert "trtsurgeon" in {node.domain for node in onnx.load("model.surgeon.onnx").graph.node}


@pytest.mark.parametrize("element", sorted(helper.get_all_tensor_dtypes()))
def test_whole_tensors_of_every_type_pass(element):
    array = np.ones((3, 3)).astype(helper.tensor_dtype_to_np_dtype(element))
    array = array.astype(str).astype(object) if element == TensorProto.STRING else array
    model = parse(LEAKY, w=[1.0])
    model.graph.initializer.append(onnx.numpy_helper.from_array(array, "raw"))
    model.graph.initializer.append(helper.make_tensor("listed", element, [3, 3], array.ravel()))
    assert CliRunner().invoke(main, ["replace", str(save(model))]).exit_code == 0
