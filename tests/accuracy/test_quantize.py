"""`quantize`, on a tiny detector and on trained ones."""

import json
import shutil
from pathlib import Path

import numpy as np
import onnx
import pytest
from click.testing import CliRunner
from hypothesis import given
from hypothesis import strategies as st

import trtsurgeon
from tests.support.commands import folder_content
from tests.support.field import FIELD
from tests.support.graphs import parse, save
from tests.support.tiles import tile_data, tile_model
from trtsurgeon.accuracy.quantizer import fewest_that_hold
from trtsurgeon.cli import main

pytestmark = pytest.mark.heavy

SHAPES, PHOTOS = FIELD / "shapes", "data/images/val"


@pytest.fixture
def data():
    tile_model()
    return tile_data(count=8)


def cli(line):
    return CliRunner().invoke(main, ["quantize", *line.split()])


@pytest.mark.parametrize(("batch", "opset"), [(1, 17), (3, 11)])
def test_the_result_keeps_its_metadata_its_head_and_its_map(data, batch, opset):
    source = tile_model(batch=batch, opset=opset)
    result = trtsurgeon.quantize(source, PHOTOS, data=data)
    assert (result.output, result.int8) == (Path("model.int8.onnx"), ("a", "b", "w", "c"))
    assert [layer.node for layer in result.kept_float] == ["box", "cls"]
    assert result.raised_from == (11 if opset == 11 else None)
    assert result.map == result.float_map == {"box": pytest.approx(1)}
    before, after = onnx.load(source), onnx.load(result.output)
    onnx.checker.check_model(after, full_check=True)
    assert after.metadata_props == before.metadata_props
    assert (after.graph.input, after.graph.output) == (before.graph.input, before.graph.output)
    steps = [trtsurgeon.replace(path, end_to_end=True).pipeline for path in (source, result.output)]
    assert steps[0] == steps[1]


def test_the_most_sensitive_layer_goes_back_to_float_until_the_limit_holds(data):
    tile_model(outlier=200)
    lossy = trtsurgeon.quantize("model.onnx", PHOTOS, data=data)
    assert lossy.map["box"] < 0.9
    assert lossy.sensitivity[0].node == "c"
    assert lossy.sensitivity[0].error > 10 * lossy.sensitivity[1].error
    shown = cli(f"model.onnx --images {PHOTOS} --data {data} --max-drop 0.01")
    assert "INT8: 3 of 6 layers" in shown.output
    assert "c: went back to float for --max-drop" in shown.output
    assert (
        trtsurgeon.evaluate(["model.onnx", "model.int8.onnx"], data, max_drop=0.01).exit_code == 0
    )


@given(st.integers(0, 90), st.integers(0, 100))
def test_the_search_finds_the_fewest_in_few_tries(most, needed):
    tried = []
    found = fewest_that_hold(lambda count: tried.append(count) or count >= needed, most)
    assert found == (needed if needed <= most else None)
    assert len(tried) <= 2 * needed.bit_length() + 1


@pytest.mark.parametrize("method", ["minmax", "percentile"])
def test_keep_float_and_json(data, method):
    shown = cli(f"model.onnx --images {PHOTOS} --keep-float [bw] --method {method} --json")
    result = json.loads(shown.stdout)
    assert (result["int8"], result["method"]) == (["a", "c"], method)
    nodes = onnx.load("model.int8.onnx").graph.node
    assert [list(node.input) for node in nodes if node.name == "b"] == [["ra", "wb"]]


def test_ranges_are_those_of_the_prepared_images(data):
    trtsurgeon.quantize(
        "model.onnx", PHOTOS, pixel_max=255, mean=300, std=2, method="minmax", sensitivity_images=0
    )
    graph = onnx.load("model.int8.onnx").graph
    name = next(node.input[1] for node in graph.node if node.input[0] == "images")
    (scale,) = (onnx.numpy_helper.to_array(t) for t in graph.initializer if t.name == name)
    assert scale * 127 == pytest.approx(150)


def test_weights_in_another_file_are_carried_along(data):
    onnx.save(onnx.load("model.onnx"), "split.onnx", save_as_external_data=True, size_threshold=512)
    Path("out").mkdir()
    trtsurgeon.quantize("split.onnx", PHOTOS, "out/int8.onnx", sensitivity_images=1)
    assert trtsurgeon.evaluate("out/int8.onnx", data).models[0].map == {"box": pytest.approx(1)}


@pytest.fixture
def bad_inputs(data):
    Path("empty").mkdir()
    shutil.copytree(PHOTOS, "few", ignore=shutil.ignore_patterns("000.png"))
    shutil.copytree(PHOTOS, "damaged")
    Path("damaged/005.png").write_text("not an image")
    trtsurgeon.quantize("model.onnx", PHOTOS, "done.onnx", sensitivity_images=0)
    trtsurgeon.replace("model.onnx", "rewritten.onnx", end_to_end=True)
    save(parse("(float[1,3,8,8] x) => (float[1,3,8,8] y) { y = Relu(x) }"), "idle.onnx")
    text = "(T[1,3,8,8] x) => (T[1,3,8,8] y) { a = Conv(x, w) b = Conv(a, w) c = Conv(b, w) y = Conv(c, w) }"
    save(parse(text.replace("T", "float16"), w=np.ones((3, 3, 1, 1), np.float16)), "half.onnx")
    save(parse(text.replace("T", "float"), w=np.full((3, 3, 1, 1), 1e30)), "huge.onnx")
    tile_model("lossy.onnx", outlier=200)


def test_bad_input_gets_one_error_and_nothing_is_written(bad_inputs):
    photos = f"--images {PHOTOS}"
    causes = {
        "model.onnx --images empty": "holds no images",
        "model.onnx --images few": "too few images",
        "model.onnx --images gone": "does not exist",
        "model.onnx --images damaged": "005.png cannot be read",
        f"done.onnx {photos}": "quantized already",
        f"rewritten.onnx {photos}": "`quantize` comes first",
        f"idle.onnx {photos}": "nothing to quantize",
        f"half.onnx {photos}": "Export it in FP32",
        f"huge.onnx {photos}": "does not say how its images are prepared",
        f"huge.onnx {photos} --resize stretch --pixel-max 1": "'b' is not finite",
        f"model.onnx {photos} --keep-float *": "Narrow the patterns",
        f"model.onnx {photos} --keep-float none": "matches no node",
        f"model.onnx {photos} -o model.onnx": "overwrite an input",
        f"model.onnx {photos} --max-drop 0.01": "only applies with --data",
        f"lossy.onnx {photos} --keep-float [abw] --data data/data.yaml --max-drop 0.01": "Raise --max-drop",
    }
    before = folder_content()
    for line, cause in causes.items():
        result = cli(line)
        assert (result.exit_code, cause in result.stderr) == (2, True), (line, result.output)
    assert folder_content() == before


@pytest.mark.skipif(not SHAPES.exists(), reason="needs the trained models")
@pytest.mark.parametrize(
    ("name", "task"),
    [
        *[("yolo11", "detect"), ("yolo11_seg", "seg"), ("yolo11_pose", "pose")],
        pytest.param("yolo11_obb", "obb", marks=pytest.mark.slow),
        *(pytest.param(n, "detect", marks=pytest.mark.slow) for n in ("yolo11_dynamic", "yolo26_e2e", "rtdetr")),
    ],
)  # fmt: skip
def test_trained_models_keep_their_map_and_build(name, task):
    source, data = SHAPES / f"{name}.onnx", SHAPES / "data" / task / "data.yaml"
    photos = SHAPES / "data/detect/images/train"
    result = trtsurgeon.quantize(source, photos, "int8.onnx", data=data, sensitivity_images=0)
    convolutions = {node.name for node in onnx.load(source).graph.node if node.op_type == "Conv"}
    assert len(convolutions & set(result.int8)) > len(convolutions) / 2
    assert all(result.float_map[kind] - figure < 0.015 for kind, figure in result.map.items())
    trtsurgeon.replace("int8.onnx", end_to_end=True)
    built = trtsurgeon.build(fp16=True, runtime="rtx", opt_shapes="frames:1x480x640x3")
    assert built.precision == "int8"
