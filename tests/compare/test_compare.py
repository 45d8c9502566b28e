"""`compare` passes what is right, and nothing else."""

from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from polygraphy.json import to_json

import trtsurgeon
from tests.support.graphs import export, exports, f32, parse, save
from trtsurgeon import ops
from trtsurgeon.compare.examining import examine
from trtsurgeon.compare.expected import Expected
from trtsurgeon.compare.tolerance import Tolerance
from trtsurgeon.graph import storage
from trtsurgeon.heads import Field, Head
from trtsurgeon.lowering.precision.half import to_half

pytestmark = pytest.mark.heavy

FOUND = {
    "boxes": f32([[0, 0, 300, 300], [50, 60, 90, 99]]),
    "scores": f32([0.6, 0.4]),
    "labels": np.int64([1000, 3]),
}


def statuses(expected, found, precision="fp32", rows=False):
    """With `rows`, as a list whose columns have no known role."""
    fields = tuple(Field(name, "unknown", 0, a[0].size) for name, a in expected.items() if rows)
    heads = [Head(fields, 1, "nms")] * rows
    findings = examine(Expected(expected, heads), found, Tolerance(precision))
    return {output.status for output in findings.outputs}


def take(rows):
    return {name: array[rows] for name, array in FOUND.items()}


@pytest.mark.parametrize(
    ("expected", "found", "precision", "status"),
    [
        (f32([0, 1]), f32([5e-5, 1]), "fp32", "match"),
        (f32([0.3, 1.5]), f32([0.305, 1.5]), "fp32", "differs"),
        (f32([0.3, 1.5]), f32([0.305, 1.5]), "fp16", "match"),
        (np.int64([1000]), np.int64([1005]), "fp16", "differs"),
        (np.int64([2**60]), np.int64([2**60 + 1]), "fp32", "differs"),
        (f32([79, 3]), f32([78, 3]), "fp16", "differs"),
        (np.int64([1]), np.int32([1]), "fp32", "differs"),
        (f32([np.nan, np.inf, 1]), f32([np.nan, np.inf, 1]), "fp32", "match"),
        (f32([1.5, 2]), f32([np.nan, 2]), "fp16", "differs"),
        (f32([1]), f32([]), "fp32", "differs"),
        (f32([]), f32([]), "fp32", "empty"),
        (f32([[[600.5] * 9, [0.5] * 9]]), f32([[[600.5] * 9, [0.6] * 9]]), "fp16", "differs"),
    ],
)
def test_dense_outputs(expected, found, precision, status):
    assert statuses({"y": expected}, {"y": found}, precision) == {status}


def test_a_missing_or_renamed_output_fails():
    assert statuses({"y": f32([1])}, {"z": f32([1])}) == {"missing"}


@pytest.mark.parametrize(
    ("found", "status"),
    [
        (take([1, 0]), "match"),
        (take([0]), "differs"),
        (take([0, 1, 1]), "differs"),
        (take([]), "differs"),
        (FOUND | {"scores": FOUND["scores"] - 1}, "differs"),
        (FOUND | {"labels": FOUND["labels"][::-1]}, "differs"),
    ],
    ids=["swapped", "one lost", "one twice", "none", "scores less 1", "labels mixed up"],
)
def test_detections(found, status):
    assert statuses(FOUND, found, "fp16", rows=True) == {status}


@given(st.permutations(range(30)), st.integers(0, 99))
def test_near_twins_pair_up_in_any_order(order, seed):
    rng = np.random.default_rng(seed)
    expected = f32(100 + rng.uniform(0, 4, (30, 4)))
    found = f32(expected + rng.uniform(-1.9, 1.9, (30, 4)))[order]
    assert statuses({"y": expected}, {"y": found}, "fp16", rows=True) == {"match"}


DETECTOR = """(float[1,3,4] boxes, float[1,1,3] x) => (int64[N,3] y) {
    scores = %s(x)  y = NonMaxSuppression(boxes, scores, limit, iou, threshold) }"""


@pytest.mark.parametrize(
    ("op", "x", "shift", "verdict", "status"),
    [
        ("Sigmoid", [3, 0, 2], 1e-7, "pass", "rounding"),
        ("Sigmoid", [3, -0.01, 2], 1e-2, "differ", "differs"),
        ("Identity", [3, 0.5, 2], 1e-7, "differ", "differs"),  # exact inputs leave nothing to round
        ("Sigmoid", [-3, -3, -3], 0, "inconclusive", "empty"),
    ],
)
def test_rounding_at_a_threshold_is_told_from_a_real_difference(op, x, shift, verdict, status):
    files = [
        save(parse(DETECTOR % op, limit=[9], iou=0.5, threshold=0.5 - s), f"{i}.onnx")
        for i, s in enumerate((0, shift))
    ]
    result = trtsurgeon.compare(
        *files, inputs={"boxes": [[[i, 0, i + 0.5, 1] for i in range(3)]], "x": f32([[x]])}
    )
    assert (result.verdict, result.cases[0].outputs[0].status) == (verdict, status)


@pytest.mark.parametrize("name", exports("ops_*", "tf_*", "paddle_*"))
def test_generated_inputs_suit_their_role(name):
    trtsurgeon.replace(export(name)[0], static=True)
    result = trtsurgeon.compare()
    assert result.verdict == "pass"
    assert all(output.rows.reference > 5 for output in result.cases[0].outputs if output.rows)


@pytest.mark.parametrize("name", ["tv_maskrcnn_op17", "tv_keypointrcnn_op17"])
def test_a_detector_in_half_passes_and_one_with_a_wrong_pooler_does_not(name):
    path, feed = export(name)
    model = ops.open_model(storage.read_proto(trtsurgeon.replace(path).output), Path())
    to_half(model.graph)
    storage.save(model, Path("half.onnx"))
    assert trtsurgeon.compare(path, "half.onnx", inputs=feed).verdict == "pass"
    [node for node in model.graph.nodes if "RoiAlign" in node.op][-1].attrs["half_pixel"] = 1
    storage.save(model, Path("half.onnx"))
    assert trtsurgeon.compare(path, "half.onnx", inputs=feed).verdict == "differ"


WRITERS = {
    "in.npz": lambda path, x: np.savez(path, x=x),
    "unnamed.npz": lambda path, x: np.savez(path, x),
    "float64.npy": lambda path, x: np.save(path, x.astype(np.float64)),
    "no batch é.npy": lambda path, x: np.save(path, x[0]),
    "in.json": lambda path, x: path.write_text(to_json([{"x": x}])),
    "bom.json": lambda path, x: path.write_text(to_json([{"x": x}]), "utf-8-sig", newline="\r\n"),
    "utf16.json": lambda path, x: path.write_text(to_json([{"x": x}]), "utf-16"),
}


def two_models():
    text = "(float[1,2] x) => (float[1,2] y) { y = %s(x) }"
    return [save(parse(text % op), f"{op}.onnx") for op in ("Abs", "Relu")]


@pytest.mark.parametrize("name", WRITERS)
def test_input_files(name):
    WRITERS[name](Path(name), f32([[-7.5, 1]]))
    assert trtsurgeon.compare(*two_models(), inputs=name).cases[0].outputs[0].max_error == 7.5


@pytest.mark.parametrize(
    ("arrays", "message"),
    [
        ({"z": f32([[1, 2]])}, r"takes 'x' \(float32, 1x2\)"),
        ({"x": f32([1, 2, 3])}, "is 3, but"),
        ({"x": np.uint8([[1, 2]])}, "uint8"),
    ],
)
def test_wrong_inputs_say_what_was_expected(arrays, message):
    np.savez("in.npz", **arrays)
    with pytest.raises(trtsurgeon.BadInput, match=message):
        trtsurgeon.compare(*two_models(), inputs="in.npz")
