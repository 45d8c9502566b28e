"""Transformers in chains. Each plan runs as its definition, against the model in onnxruntime."""

import copy
from dataclasses import replace

import numpy as np
import onnx
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import trtsurgeon
from tests.lowering.test_chain_planner import OPEN, SEEDS, chained, check, launches, others, plans
from tests.support.graphs import run, save
from tests.support.lowering import job_for
from tests.support.random_transformers import (
    LAYOUTS,
    NORMS,
    Tokens,
    Transformer,
    random_transformer,
)
from trtsurgeon.ops.cpu import on_cpu
from trtsurgeon.runtime.machine import installed_runtimes
from trtsurgeon.runtime.tensors import Profile

TARGETS = st.sampled_from(["8.5", "8.6", "10.0", "rtx"])


def shape(batch):
    return batch, 3, Transformer.SIDE, Transformer.SIDE


OPEN_BATCH = {"x": Profile(shape(1), shape(2), shape(4))}


def tokens_of(net, channels=16, stride=4):
    return net.flatten(net.conv(net.input, channels, 3, stride))


@settings(max_examples=10)
@given(SEEDS, TARGETS, st.sampled_from([1, 3]), st.sampled_from([16, 17, 18]))
def test_a_random_transformer_becomes_one_chain(seed, target, batch, opset):
    model = random_transformer(seed, batch, opset)
    job = chained(model, target)
    assert (len(plans(job)), others(job)) == (1, [])
    check(model, job, shape(batch))


@pytest.mark.parametrize("layout", LAYOUTS)
def test_the_batch_stays_open(layout):
    model = random_transformer(0, "batch", layout=layout)
    job = chained(model, profiles=OPEN_BATCH)
    assert (launches(job)["Attention"], others(job)) == (2, [])
    check(model, job, shape(1), shape(3))


@pytest.mark.parametrize("depth", [16, 12])
@pytest.mark.parametrize("layout", LAYOUTS)
def test_a_layer_takes_nine_launches_at_most(layout, depth):
    net = Transformer(1)
    model = net.finished(net.layer(tokens_of(net), layout=layout, heads=2, depth=depth), 2)
    job = chained(model)
    around = {"Conv": 3, "Join": 2}
    layer = {"Table": 1, "Conv": 5, "Attention": 1, "Norm": 2}  # queries and keys come as one
    assert launches(job) == {
        kind: around.get(kind, 0) + layer.get(kind, 0) for kind in around | layer
    }
    check(model, job, shape(2))


@pytest.mark.parametrize("target", ["8.6", "rtx"])
@pytest.mark.parametrize("spelling", NORMS)
def test_a_norm_takes_squares_that_half_cannot_hold(spelling, target):
    net = Transformer(0)
    large = net.apply("Add", net.apply("Mul", tokens_of(net, 21), 2000.0), 1000.0)
    model = net.finished(net.layer_norm(large, spelling), 2)
    job = chained(model, target)
    assert (launches(job)["Norm"], others(job)) == (1, [])
    check(model, job, shape(2), tolerance=0.004)


def over_tokens(net, x):
    squares = net.mean(net.op("Pow", x, 2.0), 1)
    return net.apply("Div", x, net.op("Sqrt", net.op("Add", squares, 1e-5)))


def of_other_squares(net, x):
    squares = net.mean(net.op("Pow", net.op("Sub", x, net.mean(x, -1)), 2.0), -1)
    return net.apply("Div", x, net.op("Sqrt", net.op("Add", squares, 1e-5)))


def over_two_axes(net, x):
    return net.apply("LayerNormalization", x, np.ones((16, 16)), axis=1)


def by_token(net, x):
    ones = np.ones(16)
    return net.apply("BatchNormalization", x, np.linspace(1, 2, 16), 0 * ones, 0 * ones, ones)


@pytest.mark.parametrize("near_miss", [over_tokens, of_other_squares, over_two_axes, by_token])
def test_what_is_nearly_a_norm_is_not_taken_for_one(near_miss):
    """There are as many tokens as channels, so no shape tells the axes apart."""
    net = Transformer(0)
    model = net.finished(near_miss(net, net.dense(tokens_of(net), 16)), 2)
    job = chained(model)
    assert "Norm" not in launches(job)
    check(model, job, shape(2), tolerance=0.004)


@pytest.mark.parametrize(
    "mix",
    [
        lambda net, x: net.turn(x, 1, 0, 2),
        lambda net, x: net.turn(x, 0, 2, 1),
        lambda net, x: net.reshape(net.turn(net.reshape(x, 0, 4, 4, 16), 0, 2, 1, 3), 0, 16, 16),
        lambda net, x: net.op("Add", x, net.turn(net.op("Slice", x, [0], [1], [1]), 1, 0, 2)),
        lambda net, x: net.op("Add", x, net.random.standard_normal((16, 16, 16))),
        lambda net, x: net.op("Gather", x, np.arange(16)[::-1], axis=1),
    ],
    ids=["images", "channels", "pixels", "broadcast", "table", "gather"],
)
def test_axes_of_one_length_are_not_mixed_up(mix):
    net = Transformer(0)
    x = net.dense(tokens_of(net), 16)
    model = net.finished(net.apply("Add", x, net.dense(replace(x, name=mix(net, x)), 16)), 16)
    check(model, chained(model), shape(16), tolerance=0.004)


@pytest.mark.parametrize("pool", ["MaxPool", "AveragePool"])
def test_a_padded_pool_of_one_axis_stays_with_tensorrt(pool):
    net = Transformer(0)
    padded = net.apply("Pad", net.dense(tokens_of(net), 16), [0, 0, 1, 0, 0, 1])
    model = net.finished(net.apply(pool, padded, kernel_shape=[3]), 2)
    job = chained(model)
    assert others(job) == ["Pad", pool]
    check(model, job, shape(2))


def test_a_pooled_column_that_is_reshaped_is_not_its_own_tokens():
    net = Transformer(0)
    half = net.op("Cast", net.conv(net.input, 16, 3), to=onnx.TensorProto.FLOAT16)
    column = net.op("MaxPool", net.op("Cast", half, to=1), kernel_shape=[1, 16])
    x = Tokens(net.op("Cast", net.reshape(column, "b", 16, 16), to=10), 16, 4, 16)
    model = net.finished(net.apply("Cast", net.apply("Relu", x), to=1), 2)
    check(model, chained(model), shape(2))


@pytest.mark.parametrize("activation", ["Relu", "Tanh"])
def test_rows_keep_their_shape_behind_a_computed_factor(activation):
    """The factor comes first, and tells nothing of what the product's rows are."""
    net = Transformer(0)
    x = tokens_of(net)
    rows = net.dense(replace(x, name=net.reshape(x, -1, 16)), 16, is_matrix=True)
    gate = net.op(activation, net.op("Mul", net.op("Sqrt", np.array(1.0)), rows))
    rows = net.dense(net.apply("Add", rows, gate), 16, is_matrix=True)
    model = net.finished(replace(x, name=net.reshape(rows, "b", 16, 16)), 2)
    check(model, chained(model), shape(2))


@pytest.mark.parametrize("as_tokens", [False, True])
def test_a_crop_that_cuts_nothing_in_the_trials_still_cuts(as_tokens):
    """As a Swin pads to whole windows. Each size of the profile is whole windows."""
    net = Transformer(0)
    size = net.op("Slice", net.op("Shape", net.input), [2], [4])
    pads = net.op("Concat", [0] * 6, net.op("Mod", net.op("Neg", size), [8, 8]), axis=0)
    padded = net.conv(net.same("Pad", net.input, pads), 16, 3)
    x = net.same("Slice", padded, [0, 0], size, [2, 3])
    if as_tokens:
        tokens = net.dense(replace(x, name=net.turn(net.reshape(x, "b", 16, -1), 0, 2, 1)), 16)
        x = net.same("Unsqueeze", replace(x, name=net.turn(tokens, 0, 2, 1)), [3])
    model = net.model(x if as_tokens else net.conv(x, 8, 1))
    check(model, chained(model, profiles=OPEN), (1, 3, 20, 28), (2, 3, 32, 32))


@settings(max_examples=10)
@given(SEEDS, st.sampled_from([1, 2, "batch"]))
def test_any_tensor_may_leave_and_enter(seed, batch):
    """Through an op that no chain takes, as a mask or a selection would be."""
    model = random_transformer(seed, batch)
    staged = job_for(copy.deepcopy(model)).model
    tensors = [v.name for n in staged.graph.nodes[:-1] for v in n.outputs if v.is_float and v.rank]
    for name in np.random.default_rng(seed).choice(tensors, 8, replace=False):
        at, node = next((i, n) for i, n in enumerate(model.graph.node) if name in n.output)
        node.output[0] = f"{name}_before"
        model.graph.node.insert(at + 1, onnx.helper.make_node("Sum", node.output, [name]))
    job = chained(model, profiles=OPEN_BATCH if batch == "batch" else {})
    assert len(plans(job)) > 1
    check(model, job, shape(3 if batch == "batch" else batch))


def test_attention_over_many_tokens_stays_with_tensorrt():
    net = Transformer(0)
    net.SIDE = 36
    x = tokens_of(net, stride=1)
    job = chained(net.finished(net.attend(x, x, x, "batch first", 2, 16), 1))
    assert others(job).count("MatMul") == 2
    assert "Attention" not in launches(job)


@settings(max_examples=10)
@given(SEEDS, TARGETS)
def test_any_nodes_may_be_kept_in_fp32(seed, target):
    model = random_transformer(seed, 2)
    names = [
        n.name for n in model.graph.node if n.op_type in ("MatMul", "Gemm", "Add", "Transpose")
    ]
    kept = np.random.default_rng(seed).choice(names, 10, replace=False).tolist()
    job = chained(model, target, keep_fp32=tuple(kept))
    left = {node.name: node for node in job.model.graph.nodes}
    assert all(left[name].output.dtype == np.float32 for name in kept)
    for node in (node for node in left.values() if node.op == "SurgeonChain"):
        assert all(value.dtype == np.float16 for value in node.inputs if value.rank == 3)
    check(model, job, shape(2))


def test_a_kept_norm_stays_out():
    net = Transformer(0)
    model = net.finished(net.layer_norm(net.dense(tokens_of(net), 16), "op"), 2)
    job = chained(model, keep_fp32=("LayerNormalization*",))
    assert "LayerNormalization" in others(job)
    check(model, job, shape(2))


def test_heads_cross_a_border_with_no_reshape():
    net = Transformer(0)
    x = net.dense(tokens_of(net), 24)
    heads = net.op("Neg", net.reshape(x, "b", 16, 3, 8))
    model = net.finished(replace(x, name=net.reshape(heads, "b", 16, 24)), 2)
    job = chained(model)
    assert others(job) == ["Neg"]
    check(model, job, shape(2))


def test_a_model_of_tokens_alone():
    net = Transformer(0)
    x = Tokens("x", 16, count=3)
    y = net.dense(net.layer_norm(net.dense(x, 16), "op"), 5)
    model = net.model(y, shape=(2, None, 16))
    job, feed = chained(model), {"x": np.random.default_rng(0).standard_normal((2, 3, 16), "f")}
    found = on_cpu(job.model, "the plan")(feed)[y.name]
    np.testing.assert_allclose(found, run(model, feed)[y.name], atol=0.005)
    if "rtx" in installed_runtimes():
        built = trtsurgeon.build(save(model), fp16=True, plan="chain", runtime="rtx")
        assert (built.plan, built.plugins) == ("chain", {"SurgeonChain": 1})
