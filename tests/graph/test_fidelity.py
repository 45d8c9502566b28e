"""All that a rewrite does not touch comes through unchanged."""

from pathlib import Path

import numpy as np
import onnx
import pytest
from onnx import TensorProto, helper

import trtsurgeon
from tests.support.commands import finish, start
from tests.support.graphs import Surgery, f32, parse, run, save
from trtsurgeon.graph import storage

pytestmark = pytest.mark.heavy

X = {"x": f32([[-2, 3]])}


def test_metadata_and_oddities_survive():
    model = parse(
        "(float[N,2] x, float[2] w) => (float[N,2] y) { a = Add(x, w) y = LeakyRelu(a) }",
        w=[1.0, 2.0],
        unused=[7],
    )
    model.domain, model.model_version, model.doc_string, model.producer_name = "a.b", 3, "doc", "p"
    graph, add = model.graph, model.graph.node[0]
    for owner in (model, graph, add, graph.input[0], graph.initializer[0]):
        owner.metadata_props.add(key="key", value="välue")
        owner.doc_string = "text"
    graph.input[0].type.denotation = "IMAGE"
    graph.quantization_annotation.add(tensor_name="a")
    graph.initializer.append(helper.make_tensor("nibbles", TensorProto.INT4, [2], [1, -1]))
    odd = graph.node.add(op_type="LeakyRelu", domain="local", input=["y", ""], output=["z"])
    odd.attribute.add(name="empty", type=onnx.AttributeProto.INTS)
    odd.attribute.add(name="raw", type=onnx.AttributeProto.STRING, s=b"\xff\xfe")
    graph.output.append(helper.make_tensor_sequence_value_info("z", TensorProto.FLOAT, None))

    trtsurgeon.replace(save(model), "out.onnx", all=True)
    rewritten = onnx.load("out.onnx")
    assert rewritten.graph.node[1].op_type == "SurgeonLeakyRelu"
    rewritten.graph.node[1].CopyFrom(graph.node[1])
    assert rewritten.opset_import.pop().domain == "trtsurgeon"
    assert rewritten == model


def test_ir_3_keeps_its_initializers_among_the_inputs():
    model = parse("(float[1,2] x, float a) => (float[1,2] y) { y = PRelu(x, a) }", opset=10, a=0.5)
    model.ir_version = 3
    surgery = Surgery(model)
    onnx.checker.check_model(surgery.model)
    assert surgery.plugins
    surgery.check(X)


def test_a_default_that_the_user_may_override_is_no_constant():
    assert not Surgery(
        parse("(float[1,2] x, float a) => (float[1,2] y) { y = PRelu(x, a) }", a=0.5)
    ).plugins


def test_subgraphs_are_rewritten_and_outer_initializers_stay_outside():
    text = """(float[1,2] x, bool c) => (float[1,2] y) { y = If(c) <
        then_branch = t () => (float[1,2] r) { m = Mul(x, a) r = Max(x, m) },
        else_branch = e () => (float[1,2] r) { m = Mul(x, a) r = LeakyRelu(m) }> }"""
    surgery = Surgery(parse(text, a=0.5), all=True)
    assert surgery.plugins == {"LeakyRelu": 2}
    assert [tensor.name for tensor in surgery.model.graph.initializer] == ["a"]
    for condition in (True, False):
        surgery.check(X | {"c": np.array(condition)})


def test_functions_with_something_to_replace_are_inlined_and_the_others_stay():
    header = '<domain: "local", opset_import: ["": 17, "local": 1]>'
    functions = f"""{header} act <slope: float = 0.25> (v) => (w) {{ w = LeakyRelu<alpha: float = @slope>(v) }}
        {header} block (v) => (w) {{ w = local.act<slope=0.5>(v) }}
        {header} plain (v) => (w) {{ w = Abs(v) }}"""
    text = "(float[1,2] x) => (float[1,2] y) { a = local.act(x) b = local.block(a) y = local.plain(b) }"
    surgery = Surgery(parse(text, functions=functions))
    assert surgery.plugins == {"LeakyRelu": 2}
    assert [function.name for function in surgery.model.functions] == ["plain"]
    assert surgery.check(X)["y"].tolist() == [[0.25, 3]]


def test_an_attribute_that_is_passed_on_unset_takes_the_inner_default():
    header = '<domain: "local", opset_import: ["": 17, "local": 1]>'
    functions = f"""{header} act <slope: float = 0.25> (v) => (w) {{ w = LeakyRelu<alpha: float = @slope>(v) }}
        {header} block <s> (v) => (w) {{ w = local.act<slope: float = @s>(v) }}"""
    model = parse("(float[1,2] x) => (float[1,2] y) { y = local.block(x) }", functions=functions)
    assert Surgery(model).run(X)["y"].tolist() == [[-0.5, 3]]


def with_sidecar():
    model = parse(
        "(float[1,2] x) => (float[1,900] y) { a = PRelu(x, s) y = MatMul(a, w) }",
        s=0.5,
        w=np.arange(1800.0).reshape(2, -1),
    )
    onnx.save(model, "model.onnx", save_as_external_data=True, location="weights", size_threshold=0)
    return Path("model.onnx")


def test_external_data_stays_external_follows_the_model_and_does_not_grow():
    source, sizes = with_sidecar(), set()
    Path("other").mkdir()
    for _ in range(2):
        assert trtsurgeon.replace(source, "other/out.onnx").replaced
        sizes.add(Path("other/out.onnx.data").stat().st_size)
    assert len(sizes) == 1
    assert Path("other/out.onnx").stat().st_size < 1000
    trtsurgeon.build(fp16=True, runtime="rtx")
    trtsurgeon.restore("other/out.onnx", "plain.onnx")
    np.testing.assert_array_equal(run("plain.onnx", X)["y"], run(source, X)["y"])


def test_external_weights_are_streamed():
    rows = 50_000_000  # 400 MB, as a hole in the file
    model = parse("(int64[1] i) => (float[1,2] y) { a = Gather(w, i) y = LeakyRelu(a) }")
    weights = model.graph.initializer.add(name="w", data_type=TensorProto.FLOAT, dims=[rows, 2])
    weights.data_location = TensorProto.EXTERNAL
    weights.external_data.add(key="location", value="weights")
    with Path("weights").open("wb") as file:
        file.seek((rows - 1) * 8)
        file.write(X["x"].tobytes())
    try:
        finish(start("replace", save(model), "-o", "out.onnx", memory=350 << 20), 0)
        assert (np.fromfile("out.onnx.data", np.float32, offset=(rows - 1) * 8) == X["x"]).all()
    finally:
        Path("out.onnx.data").unlink(missing_ok=True)


def test_tied_and_sparse_weights_follow_the_model():
    model = onnx.load(with_sidecar(), load_external_data=False)
    slope, weights = model.graph.initializer
    model.graph.initializer.add().MergeFrom(weights)
    model.graph.initializer[-1].name = "tied"
    sparse = model.graph.sparse_initializer.add(values=slope, dims=[9])
    sparse.values.name, sparse.values.dims[:] = "sparse", [1]
    sparse.indices.CopyFrom(helper.make_tensor("at", TensorProto.INT64, [1], [4]))
    Path("other").mkdir()
    written = trtsurgeon.replace(save(model), "other/out.onnx").output
    graph = onnx.load(written, load_external_data=False).graph
    assert graph.initializer[0].external_data == graph.initializer[1].external_data
    values = onnx.numpy_helper.to_array(graph.sparse_initializer[0].values, "other")
    assert values.tolist() == [0.5]


def test_weights_that_outgrow_one_file_move_out(monkeypatch):
    """As those that `build --fp16` converts do, in a model of over 4 GB."""
    model = parse("(float[1,2] x) => (float[1,N] y) { y = MatMul(x, w) }", w=np.ones((2, 20_000)))
    monkeypatch.setattr(storage, "_PROTOBUF_LIMIT", storage._ROOM_FOR_NODES + 100_000)
    trtsurgeon.replace(save(model), "out.onnx")
    assert Path("out.onnx.data").stat().st_size == 160_000
    assert (run("out.onnx", X)["y"] == 1).all()


@pytest.mark.parametrize("output", ["model.onnx", "weights", "link.onnx"])
def test_no_input_is_ever_overwritten(output):
    source = with_sidecar()
    Path("link.onnx").symlink_to(source)
    for command in (trtsurgeon.replace, trtsurgeon.restore, trtsurgeon.build):
        with pytest.raises(trtsurgeon.BadInput, match="overwrite"):
            command(source, output)


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (Path.unlink, "missing"),
        (lambda file: file.write_bytes(b"short"), "do not fit"),
        (lambda file: (file.unlink(), file.symlink_to(__file__)), "outside"),
    ],
)
def test_broken_weights_are_named(damage, message):
    source = with_sidecar()
    damage(Path("weights"))
    with pytest.raises(trtsurgeon.BadInput, match=message):
        trtsurgeon.replace(source)


def test_one_name_for_two_axes_does_not_make_them_equal():
    text = """(float[side,side] x) => (float[A,B] y, int64[2,N] found) {
        h = Shape<end=1>(x)  w = Shape<start=1>(x)  turned = Concat<axis=0>(w, h)
        r = Reshape(x, turned)  y = Neg(r)  found = NonZero(x) }"""
    assert Surgery(parse(text)).check(X)["y"].shape == (2, 1)


def test_a_padded_output_that_was_declared_without_a_type_gets_one():
    model = parse("(float[1,2] x) => (float[1,2] y) { y = Relu(x) found = NonZero(y) }")
    model.graph.output.add(name="found")
    assert Surgery(model, static=True).check(X)["found"].tolist() == [[0], [1]]


def test_a_pool_does_not_reach_into_a_branch():
    text = """(float[1,1,1,2] x, bool c) => (float[1,1,1,1] y) { p = MaxPool<kernel_shape=[1,2]>(x)
        y = If(c) <then_branch = t () => (float[1,1,1,1] r) { r = LeakyRelu(p) },
        else_branch = e () => (float[1,1,1,1] r) { r = ReduceSum(x) }> }"""
    surgery = Surgery(parse(text))
    assert surgery.plugins == {"MaxPool": 1, "LeakyRelu": 1}
    surgery.check({"x": f32([[[[-2, -3]]]]), "c": np.array(True)})
