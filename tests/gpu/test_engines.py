"""The three commands on real exports, with a real engine."""

import json
import subprocess
import sys

import numpy as np
import onnxruntime
import pytest

import trtsurgeon
from benchmarks.replay import check_replay
from tests.gpu.building import build
from tests.support.graphs import ROOT, enlarged_top, export, exports, shape_flags, trained_export

pytestmark = pytest.mark.gpu

both_precisions = pytest.mark.parametrize("fp16", [False, True], ids=["fp32", "fp16"])
# With their random weights, the verdict in FP16 hangs on which kernels the builder picks.
# Trained, they score near 1, so errors in scores show in the R-CNNs that keep random weights.
TRAINED_IN_FP16 = "tv_fasterrcnn_op17", "tv_fasterrcnn_dynhw_op17"


def model_for(name, fp16):
    """Its file, its input, and how to make an image of another size from that."""
    if fp16 and name in TRAINED_IN_FP16:
        return *trained_export(name, "clear"), enlarged_top
    return *export(name), lambda images: np.tile(images, (1, 1, 2, 2))[..., :480, :400]


def assert_passes(**options):
    result = trtsurgeon.compare(**options)
    print(*(output for case in result.cases for output in case.outputs), sep="\n")
    assert result.engine_ran
    assert result.verdict == "pass"


def cli(*args):
    done = subprocess.run(
        [sys.executable, "-m", "trtsurgeon", *args], capture_output=True, text=True
    )
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


@pytest.mark.parametrize("flags", [[], ["--fp16"]], ids=["fp32", "fp16"])
def test_the_sample_as_typed(flags):
    subprocess.run([sys.executable, ROOT / "samples" / "four_ops.py", "model.onnx"], check=True)
    cli("replace", "model.onnx")
    cli("build", *flags)
    result = json.loads(cli("compare", "--json"))
    assert (result["verdict"], result["engine_ran"]) == ("pass", True)
    assert result["precision"] == ("fp16" if flags else "fp32")


@both_precisions
@pytest.mark.parametrize("name", [n for n in exports("*") if "crop_and_resize" not in n])
def test_export(name, fp16):
    path, feed, resized = model_for(name, fp16)
    trtsurgeon.replace(path, all=True)
    build(fp16=fp16, **shape_flags(path, feed))
    assert_passes(inputs=feed)
    if not name.startswith("tv_"):
        assert_passes()
    if "dynhw" in name:
        assert_passes(inputs={"images": resized(feed["images"])})


@both_precisions
@pytest.mark.parametrize("name", exports("tv_*", "paddle_*", "ops_nms_ts*", "variants/fcos5*"))
def test_static_export_replays_from_a_cuda_graph(name, fp16):
    path, feed, _ = model_for(name, fp16)
    trtsurgeon.replace(path, static=True)
    built = build(fp16=fp16, **shape_flags(path, feed))
    assert_passes(inputs=feed)
    check_replay(built.engine, feed)
    for output, array in trtsurgeon.Engine(built.engine)(feed).items():
        # Most of FCOS's corners are whole numbers in any precision.
        if name.startswith("tv_") and output.startswith(("boxes", "scores")):
            assert np.mean(array[array != 0] == np.float16(array[array != 0])) < 0.5, (
                "rounded to half"
            )


@pytest.mark.parametrize(
    ("name", "fp16"),
    # TensorRT 8 builds RetinaNet in FP16 only for one size, as the next test does.
    [(name, False) for name in exports("variants/*_dynhw_*")]
    + [(name, True) for name in exports("variants/*rcnn_dynhw_*")],
)
def test_one_static_engine_takes_several_image_sizes(name, fp16, caplog):
    path, feed = export(name)
    trtsurgeon.replace(path, static=True)
    built = build(fp16=fp16, **shape_flags(path, feed))
    assert "only half" not in caplog.text
    assert_passes(inputs=feed)
    assert_passes(inputs={"images": np.tile(feed["images"], (1, 1, 2, 1))[..., :100, :77]})
    check_replay(built.engine, feed)


def test_engine_runs_data_dependent_shapes_for_a_range_of_sizes():
    """`compare` runs engines through Polygraphy, so it does not show this."""
    path, feed = export("tv_fasterrcnn_dynhw_op17")
    (expected,) = onnxruntime.InferenceSession(path).run(["scores"], feed)
    trtsurgeon.replace(path, all=True)
    found = trtsurgeon.Engine(build(**shape_flags(path, feed)).engine)(feed)
    np.testing.assert_allclose(found["scores"], expected, atol=1e-4)


def test_a_dynamic_retinanet_builds_in_fp16_for_one_size(caplog):
    path, feed = export("variants/retinanet_dynhw_op13_slim")
    trtsurgeon.replace(path, static=True)
    built = build(fp16=True, opt_shapes={"images": feed["images"].shape})
    assert "only half" not in caplog.text
    assert_passes(inputs=feed)
    check_replay(built.engine, feed)


def test_bench_with_a_baseline_and_a_profile():
    trtsurgeon.replace(export("ops_nms_ts_op17")[0], static=True)
    build()
    result = json.loads(cli("bench", "--baseline", "--profile", "--json"))
    ours, stock = result["timing"], result["baseline"]
    assert (ours["cuda_graph"], stock["cuda_graph"]) == (True, False)
    assert 0 < ours["median_us"] <= ours["p99_us"]
    assert result["speed_up"] == stock["median_us"] / ours["median_us"]
    assert [layer["kind"] for layer in ours["layers"]].count("plugin") == 1
    assert "CUDA graph replay" in cli("bench", "--profile")


def test_added_nms():
    subprocess.run([sys.executable, ROOT / "samples" / "yolo_head.py", "model.onnx"], check=True)
    trtsurgeon.replace("model.onnx", add_nms=True)
    build(fp16=True)
    assert_passes()
