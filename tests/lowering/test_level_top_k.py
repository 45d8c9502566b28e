"""The TopKs of a head's levels become one layer of the engine, and only where that is exact."""

from collections import Counter
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import trtsurgeon
from tests.support.graphs import assert_same, export, exports
from tests.support.lowering import job_for, lowered
from trtsurgeon import ops
from trtsurgeon.graph.convert import value_info
from trtsurgeon.graph.probing import Probe, scratch
from trtsurgeon.graph.storage import read_proto
from trtsurgeon.lowering.precision.half import to_half
from trtsurgeon.lowering.speed.level_top_k import join_level_top_ks
from trtsurgeon.ops.cpu import on_cpu

pytestmark = pytest.mark.heavy

SIZES = ((6, 5), (3, 4), (2, 2))
OTHER_ORDERS = ("axes swapped", "run shifted", "run strided")  # than that of the maps
OTHER_RULES = ("smallest", "mask of others", "Less")  # than the layer has


def fixed(*arrays):
    b, inputs = scratch(*arrays)
    b.graph.model.infer_custom = lambda node: ops.plugin_of(node).signatures(node.inputs)
    for value, array in zip(inputs, arrays, strict=True):
        value.shape = array.shape
        value.declared = value_info(value)
    return b, inputs


def head(batch, anchors, classes, cut, per_image, sigmoid, test, fault=None):
    """A builder with a head's TopKs as its outputs, and its maps."""
    rng = np.random.default_rng(0)
    maps = [
        np.float32(rng.integers(-24, 24, (batch, anchors * classes, *size)) / 4) for size in SIZES
    ]
    b, inputs = fixed(*maps)
    rows = []
    for value, array in zip(inputs, maps, strict=True):
        split = b.reshape(value, batch, anchors, classes, *array.shape[2:])
        order = (0, 4, 3, 1, 2) if fault == "axes swapped" else (0, 3, 4, 1, 2)
        rows.append(b.reshape(b.transpose(split, *order), batch, -1, classes))
    lengths = [row.shape[1] for row in rows]
    joined = b.concat(rows, 1)
    if fault == "run shifted":
        joined = b.concat([b.slice(joined, 1, 1), b.slice(joined, 1, 0, 1)], 1)
    if fault == "run strided":
        joined = b.op("Slice", joined, [-1], [-(2**62)], [1], [-1])
    if cut == "Split":
        rows = b.node("Split", [joined, lengths], len(rows), axis=1).outputs
    else:
        ends = np.cumsum(lengths).tolist()
        rows = [b.slice(joined, 1, end - n, end) for n, end in zip(lengths, ends, strict=True)]
    if per_image:
        rows = [b.take(row, 0, image) for image in range(batch) for row in rows]
    for index, row in enumerate(rows):
        scores = b.reshape(b.op("Sigmoid", row) if sigmoid else row, 1 if per_image else batch, -1)
        tested = b.op("Neg", scores) if fault == "mask of others" else scores
        name = "Less" if fault == "Less" else test
        mask = [b.cast(b.op(name, tested, 0.5), np.int32)] if test else []
        op = ops.TopK(7 + index, fault != "smallest", bool(test))
        b.graph.outputs.extend(op.add(b, scores, *mask))
    return b, maps


def results(b, maps):
    ops.expand(ops.plugin_nodes(b.graph.model))
    return Probe(b.graph.inputs, b.graph.outputs).run(*maps)


def joined_ops(*options):
    b, maps = head(*options)
    join_level_top_ks(job_for(b))
    found = Counter(
        node.op + " of rows" * bool(node.inputs[0].made_by("Unsqueeze"))
        for node in ops.plugin_nodes(b.graph.model)
    )
    for ours, theirs in zip(results(b, maps), results(*head(*options)), strict=True):
        np.testing.assert_array_equal(ours, theirs, strict=True)
    return found


@given(
    batch=st.sampled_from([1, 2, 7]),
    anchors=st.integers(1, 3),
    classes=st.integers(1, 4),
    cut=st.sampled_from(["Split", "Slice"]),
    per_image=st.booleans(),
    sigmoid=st.booleans(),
    test=st.sampled_from([None, "Greater", "GreaterOrEqual"]),
)
def test_any_spelling_is_joined(batch, anchors, classes, cut, per_image, sigmoid, test):
    found = joined_ops(batch, anchors, classes, cut, per_image, sigmoid, test)
    assert found == {"SurgeonPyramidTopK": 2 if per_image and batch == 7 else 1}


@pytest.mark.parametrize("fault", OTHER_ORDERS)
@pytest.mark.parametrize("batch", [1, 2])
@pytest.mark.parametrize("test", [None, "GreaterOrEqual"])
def test_scores_in_another_order_are_read_as_rows(test, batch, fault):
    found = joined_ops(batch, 3, 2, "Slice", False, True, test, fault)
    assert found == {"SurgeonPyramidTopK of rows": 1}


@pytest.mark.parametrize("fault", OTHER_RULES)
@pytest.mark.parametrize("batch", [1, 2])
def test_a_head_that_differs_is_left_alone(batch, fault):
    found = joined_ops(batch, 3, 2, "Slice", False, True, "Greater", fault)
    assert found == {"SurgeonTopK": len(SIZES)}


def test_a_top_k_is_not_joined_with_one_that_feeds_it():
    b, (x,) = fixed(np.zeros((1, 2, 3, 3), np.float32))
    for _ in range(2):
        best = ops.TopK(18).add(b, b.reshape(b.transpose(x, 0, 2, 3, 1), 1, 18))[0]
        x = b.op("Neg", b.reshape(best, 1, 2, 3, 3))
    b.graph.outputs.append(x)
    join_level_top_ks(job_for(b))
    assert [node.op for node in ops.plugin_nodes(b.graph.model)] == ["SurgeonPyramidTopK"] * 2


def test_native_top_ks_alone_stay():
    trtsurgeon.replace(export("tv_fasterrcnn_batch2_op17")[0], "rewritten.onnx", skip="topk")
    model = opened("rewritten.onnx")
    lowered(model)
    assert [node.op for node in model.graph.walk() if "TopK" in node.op] == ["TopK"] * 5


def opened(path):
    return ops.open_model(read_proto(Path(path)), Path())


def checked_and_in_half(name):
    """An export as an FP16 engine gets it, once its FP32 form has given the original's outputs."""
    path, feed = export(name)
    trtsurgeon.replace(path, "rewritten.onnx", static=True)
    staged, model = opened("rewritten.onnx"), opened("rewritten.onnx")
    for each in (staged, model):
        lowered(each)
    ours = on_cpu(staged, "staged")
    theirs = on_cpu(opened(path), "original")
    assert_same(ours(feed), theirs(feed), padded=True)
    to_half(model.graph)
    return model


@pytest.mark.parametrize("name", exports("tv_fasterrcnn_op17", "tv_*batch2*", "tv_retinanet*"))
def test_a_detector_gives_the_same_from_half_maps(name):
    model = checked_and_in_half(name)
    (node,) = [node for node in model.graph.walk() if "TopK" in node.op]
    assert len(node.inputs) == 5
    assert all(value.dtype == np.float16 and value.made_by("Conv") for value in node.inputs)
    sigmoids = [node for node in model.graph.walk() if node.is_op("Sigmoid")]
    assert {node.output.dtype for node in sigmoids} == {np.dtype(np.float32)}


def test_scores_from_two_maps_stay_fp32_in_one_layer():
    model = checked_and_in_half("variants/fcos5_op17")
    (node,) = [node for node in model.graph.walk() if "TopK" in node.op]
    assert [value.dtype for value in node.inputs] == [np.float32] * 5
