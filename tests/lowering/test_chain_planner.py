"""The pass that makes chains. Each plan runs as its definition, against the model in onnxruntime."""

import copy
from collections import Counter

import numpy as np
import onnx
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from onnxruntime.transformers.float16 import convert_float_to_float16

import trtsurgeon
from tests.support.families import frame
from tests.support.graphs import run, save
from tests.support.lowering import job_for, lowered
from tests.support.random_networks import ACTIVATIONS, BLOCKS, FAR, Map, Network, random_network
from tests.support.yolo_maps import yolo_maps
from trtsurgeon import ops
from trtsurgeon.ops.chain import steps
from trtsurgeon.ops.cpu import on_cpu
from trtsurgeon.pipeline.results import SCORES
from trtsurgeon.runners.candidates import onnx_candidate
from trtsurgeon.runtime.tensors import Profile

FIXED = (2, 3, 32, 48)
OPEN = {"x": Profile((1, 3, 16, 16), (2, 3, 32, 32), (3, 3, 64, 64))}
SEEDS = st.integers(0, 10**6)


def chained(model, target="rtx", **options):
    return lowered(copy.deepcopy(model), target, fp16=True, plan="chain", **options)


def plans(job):
    nodes = job.model.graph.nodes
    return [ops.Chain.of(node).decoded for node in nodes if node.is_op(ops.Chain.kind())]


def launches(job):
    kinds = (type(step).__name__ for plan in plans(job) for step in plan.steps)
    return Counter(kind for kind in kinds if kind not in ("Load", "Store"))


def others(job):
    """The nodes that are left to TensorRT."""
    return [n.op for n in job.model.graph.nodes if not n.is_op("Constant", ops.Chain.kind())]


def check(model, job, *shapes, tolerance=0.02):
    run_plan = on_cpu(job.model, "the plan", threads=1)
    for shape in shapes or [FIXED]:
        feed = {"x": np.random.default_rng(0).standard_normal(shape, np.float32)}
        found = run_plan(feed)
        for name, expected in run(model, feed).items():
            assert (found[name].shape, found[name].dtype) == (expected.shape, expected.dtype)
            spread = np.linalg.norm(expected - expected.mean((0, 2, 3), keepdims=True))
            allowed = tolerance * spread + 2**-10 * np.linalg.norm(expected)
            assert np.linalg.norm(found[name] - expected) <= allowed


@settings(max_examples=12)
@given(SEEDS, st.sampled_from(["8.6", "10.0", "rtx"]))
def test_a_random_network_becomes_one_chain(seed, target):
    model = random_network(seed, count=3, shape=FIXED)
    job = chained(model, target)
    assert len(plans(job)) == 1
    assert others(job) == []
    check(model, job)


@settings(max_examples=4)
@given(SEEDS)
def test_batch_and_size_stay_open(seed):
    model = random_network(seed, count=2)
    job = chained(model, profiles=OPEN)
    assert others(job) == []
    check(model, job, (1, 3, 48, 32), (3, 3, 16, 64))


@settings(max_examples=8)
@given(SEEDS)
def test_other_nodes_stay_between_regions(seed):
    model = random_network(seed, ("foreign", "foreign", "c3", "pyramid", "spp"), 3, shape=FIXED)
    job = chained(model)
    assert "Conv" not in others(job)
    check(model, job)


@pytest.mark.parametrize("block", BLOCKS)
def test_each_block(block):
    model = random_network(BLOCKS.index(block), [block], 1, shape=FIXED)
    job = chained(model)
    assert others(job) == []
    check(model, job)


@pytest.mark.parametrize("target", ["8.6", "rtx"])
@pytest.mark.parametrize("name", ACTIVATIONS)
def test_an_activation_joins_its_convolution(name, target):
    net = Network(0, ACTIVATIONS[name][0])
    x = net.same("Mul", net.norm(net.conv(net.input, 8)), 3.0)
    model = net.model(net.conv(net.activation(x, name)), shape=FIXED)
    job = chained(model, target)
    assert (launches(job), others(job)) == ({"Conv": 2}, [])
    check(model, job, tolerance=0.002)


@pytest.mark.parametrize(
    "near_miss",
    [
        lambda op, x: op("Mul", x, op("Sigmoid", op("Mul", x, 1.02))),
        lambda op, x: op("Min", op("Mul", x, op("Sigmoid", x)), 3000.0),
        lambda op, x: op("PRelu", x, np.linspace(0.1, 0.2, 8).reshape(8, 1, 1)),
        lambda op, x: op("Mul", op("Relu", x), np.linspace(1, 2, 8)),
    ],
)
def test_what_is_nearly_an_activation_is_not_taken_for_one(near_miss):
    net = Network(0)
    x = net.same("Mul", net.conv(net.input, 8), 2000.0)
    small = net.same("Div", Map(near_miss(net.op, x), 8), 2000.0)
    model = net.model(net.conv(small), shape=(1, 3, 8, 8))
    job = chained(model)
    assert launches(job) != {"Conv": 2} or others(job)
    check(model, job, (1, 3, 8, 8), tolerance=0.002)


def silu(net, x, *args, **kwargs):
    return net.activation(net.conv(x, *args, **kwargs), "silu")


def test_a_yolo_needs_no_launch_but_its_convolutions():
    net = Network(0)
    first, second = net.split(silu(net, silu(net, net.input, 16, 3, 2), 32, 1), 16, 16)
    third = net.same("Add", second, silu(net, silu(net, second, 16, 3), 16, 3))
    lateral = silu(net, net.concat(first, second, third), 16, 1)
    pools = [silu(net, lateral, 16, 3, 2)]
    for _ in range(3):
        pools.append(net.same("MaxPool", pools[-1], kernel_shape=[5, 5], pads=[2] * 4))
    top = net.upsample(silu(net, net.concat(*pools), 16, 1), mode="nearest")
    neck = silu(net, net.concat(top, lateral), 16, 1)
    branches = [net.same("Relu", net.same("Conv", neck, net.weights(16, 16, 1, 1))) for _ in "ab"]
    model = net.model(*(net.conv(branch, 5) for branch in branches), shape=FIXED)
    job = chained(model)
    assert job.chained_convolutions == 12
    assert launches(job) == {"Conv": 11, "Spp": 1}  # the branches start as one
    convs = [step for step in plans(job)[0].steps if isinstance(step, steps.Conv)]
    named = " + ".join(task.name for task in plans(job)[0].tasks).split(" + ")
    assert {node.name for node in model.graph.node if node.op_type == "Conv"} <= set(named)
    assert [len(conv.sources) for conv in convs].count(1) == 10
    check(model, job)


@settings(max_examples=8)
@given(SEEDS)
def test_a_linear_convolution_takes_in_the_pointwise_one_after_it(seed):
    net = Network(seed)
    linear = net.norm(net.conv(silu(net, net.input), 13, stride=net.pick(1, 2)))
    model = net.model(silu(net, net.norm(net.conv(linear, 8, 1)), 8, 3), shape=FIXED)
    _, *later = (node.name for node in model.graph.node if node.op_type == "Conv")
    job = chained(model)
    assert launches(job) == {"Conv": 3}
    assert f"{later[0]} + {later[1]}" in [task.name for task in plans(job)[0].tasks]
    check(model, job, tolerance=0.005)


@pytest.mark.parametrize(
    "build",
    [
        lambda net, x: net.conv(net.conv(x, 8, 1), 8, 3),
        lambda net, x: net.conv(net.conv(x, 8, 1), 8, 1, stride=2),
        lambda net, x: net.conv(net.conv(x, 96, 3, groups=2), 8, 1),
        lambda net, x: net.conv(net.same("Add", net.conv(x, 96, 1), x), 8, 1),
        lambda net, x: net.conv(net.conv(x, 8, 1), 96, 1),
    ],
    ids=["window", "stride", "groups", "residual", "bottleneck"],
)
def test_other_linear_convolutions_stay_apart(build):
    net = Network(0)
    model = net.model(build(net, silu(net, net.input, 96)), shape=FIXED)
    job = chained(model)
    assert launches(job) == {"Conv": 3}
    check(model, job)


def test_attention_reads_its_operands_in_place():
    net = Network(3)
    model = net.model(net.conv(net.attention(silu(net, net.input, 16, 3, 2))), shape=FIXED)
    assert launches(chained(model)) == {"Conv": 3, "Attention": 1, "Depthwise": 1}


@pytest.mark.parametrize("kept", ["Conv", "Relu", "Concat"])
def test_kept_nodes_stay_out(kept):
    net = Network(0)
    x = net.same("Relu", net.same("Conv", silu(net, net.input, 8), net.weights(8, 8, 1, 1)))
    model = net.model(net.conv(net.concat(x, x)), shape=FIXED)
    name = [node.name for node in model.graph.node if node.op_type == kept][kept == "Conv"]
    job = chained(model, keep_fp32=(name,))
    (node,) = [node for node in job.model.graph.nodes if node.name == name]
    assert node.output.dtype == np.float32
    assert len(plans(job)) == 2
    check(model, job)


def test_weights_that_overflow_half_stay_out_and_unfolded():
    net = Network(0)
    x = net.same("Mul", net.conv(net.input, 8), 1e-4)
    large = net.same("Conv", x, np.full((8, 8, 1, 1), 7e4))
    small = net.same("Conv", net.same("Mul", large, 1e-4), np.full((8, 8, 1, 1), 300.0))
    tiny = net.same("Conv", net.same("Mul", small, 1e-4), np.full((8, 8, 1, 1), 300.0))
    model = net.model(net.conv(net.same("Mul", tiny, 300.0)), shape=FIXED)
    job = chained(model)
    assert others(job).count("Conv") == 1
    check(model, job, tolerance=0.02)


def test_a_norm_is_folded_before_its_statistics_are_rounded():
    net = Network(0)
    ones, x = np.ones(8), net.same("Conv", net.conv(net.input, 8), 1e-4 * net.weights(8, 8, 1, 1))
    y = net.same("BatchNormalization", x, ones, 0 * ones, 0 * ones, 1e-8 * ones, epsilon=1e-12)
    model = net.model(net.conv(y), shape=FIXED)
    check(model, chained(model), tolerance=0.002)


def test_sizes_from_another_map_are_not_taken_for_a_factor():
    net = Network(0)
    x = net.conv(net.input, 8)
    top = net.conv(x, 8, 3, 2)
    attrs = {"coordinate_transformation_mode": "asymmetric", "nearest_mode": "floor"}
    larger = net.same("Resize", top, "", "", net.op("Shape", x), **attrs)
    model = net.model(net.conv(net.same("Add", x, larger)))
    check(model, chained(model, profiles=OPEN), (1, 3, 21, 35))
    model = net.model(Map(model.graph.output[0].name, 0), shape=FIXED)
    assert others(chained(model)) == []


def test_a_swap_of_height_and_width_is_seen_among_square_profiles():
    net = Network(0)
    x = net.conv(net.input, 8)
    model = net.model(net.conv(net.same("Reshape", x, net.shape(x, "n", 8, "w", "h"))))
    check(model, chained(model, profiles=OPEN), (1, 3, 16, 32))


def test_one_phase_of_an_open_size_stays_a_slice():
    net = Network(0)
    x = net.same("Slice", net.conv(net.input, 8), [0, 0], [FAR, FAR], [2, 3], [2, 2])
    model = net.model(net.conv(x))
    check(model, chained(model, profiles=OPEN), (1, 3, 17, 19))


@pytest.mark.parametrize("blocked", [[], ["Resize", "MaxPool", "GlobalAveragePool"]])
def test_a_model_that_was_converted_to_half(blocked):
    net = Network(1)
    x = net.excitation(net.spp(net.upsample(net.attention(silu(net, net.input, 8, 3, 2)))))
    model = net.model(net.conv(x), shape=FIXED)
    half = convert_float_to_float16(copy.deepcopy(model), keep_io_types=True, op_block_list=blocked)
    job = chained(half)
    assert others(job) == []
    check(model, job)


@pytest.mark.parametrize("target", ["8.6", "rtx"])
def test_frames_go_straight_to_the_chain_and_its_maps_to_the_nms(target):
    path = trtsurgeon.replace(save(yolo_maps()), end_to_end=True).output
    profiles = {"frames": Profile((1, 1, 1, 3), (1, 90, 70, 3), (1, 200, 200, 3))}
    job = chained(onnx.load(path), target, profiles=profiles)
    (frames,) = job.model.graph.inputs
    (chain,) = frames.consumers
    assert (frames.dtype, job.byte_inputs, chain.op) == (np.int8, ["frames"], "SurgeonChain")
    readers = {node.op for value in chain.outputs[1:] for node in value.consumers}
    assert readers == {"SurgeonHalfLevelNms"}

    pixels = frame(90, 70)[None]
    with onnx_candidate(path) as original:
        run_plan = on_cpu(job.model, "the plan")
        found, expected = (
            run_plan({"frames": pixels.view(np.int8)}),
            original.run({"frames": pixels}),
        )
    assert expected[SCORES].max() > 0
    np.testing.assert_allclose(found[SCORES][0, :3], expected[SCORES][0, :3], atol=0.005)


def test_frames_stay_uint8_if_another_node_reads_the_image():
    model = onnx.load(trtsurgeon.replace(save(yolo_maps()), end_to_end=True).output)
    (letterbox,) = [node for node in model.graph.node if node.op_type == "SurgeonLetterbox"]
    model.graph.output.append(onnx.helper.make_tensor_value_info(letterbox.output[0], 1, None))
    job = chained(model, profiles={"frames": Profile(*[(1, 90, 70, 3)] * 3)})
    assert (job.model.graph.inputs[0].dtype, job.byte_inputs) == (np.uint8, [])
    assert "SurgeonLetterbox" in others(job)
    assert not any(isinstance(step, steps.LoadFrames) for plan in plans(job) for step in plan.steps)


def test_the_plan_tensorrt_makes_no_chain():
    assert plans(lowered(random_network(0, count=1, shape=FIXED), fp16=True)) == []


@settings(max_examples=6)
@given(SEEDS, st.booleans())
def test_any_tensor_may_be_an_output_as_locate_makes_it(seed, with_plugins):
    model = random_network(seed, count=2, shape=FIXED)
    staged = job_for(copy.deepcopy(model)).model
    tensors = [v.name for n in staged.graph.nodes for v in n.outputs if v.is_float and v.rank == 4]
    for name in np.random.default_rng(seed).choice(tensors[:-1], 8, replace=False):
        if name not in {output.name for output in model.graph.output}:
            model.graph.output.append(onnx.helper.make_tensor_value_info(name, 1, None))
    rewritten = onnx.load(trtsurgeon.replace(save(model), all=True).output)
    job = chained(rewritten if with_plugins else model)
    assert "Conv" not in others(job)
    check(model, job)
