"""`compare` with no inputs, and what it prints of many."""

import numpy as np
import onnx
import pytest
from onnx import numpy_helper

import trtsurgeon
from tests.cli.test_cli import cli
from tests.support.families import FAMILIES, ultralytics
from tests.support.field import FIELD
from tests.support.frames import photos
from tests.support.graphs import save


def shifted(model, name, amount, path):
    """With so much added to one layer's bias."""
    model = model if isinstance(model, onnx.ModelProto) else onnx.load(model)
    bias = next(tensor for tensor in model.graph.initializer if tensor.name == name)
    bias.CopyFrom(numpy_helper.from_array(numpy_helper.to_array(bias) + np.float32(amount), name))
    return save(model, path)


@pytest.mark.parametrize("name", ["detect", "segment", "pose", "obb", "detect_final", "yolox"])
@pytest.mark.parametrize("end_to_end", [False, True])
def test_a_detector_is_compared_on_drawn_pictures(name, end_to_end):
    trtsurgeon.replace(save(FAMILIES[name][0]()), end_to_end=end_to_end)
    result = trtsurgeon.compare()
    assert (result.verdict, result.cases[0].inputs) == ("pass", "drawn scene 1")
    assert result.detections[0].matched > 5
    assert len(result.cases) >= 4  # with things of all sizes


@pytest.mark.parametrize("flags", [{}, {"end_to_end": True}, {"add_nms": True}], ids=str)
def test_one_that_finds_nothing_in_them_gets_a_mosaic(flags):
    original = shifted(ultralytics(), "scores_logits_map_b", -6, "model.onnx")
    rewritten = trtsurgeon.replace(original, **flags).output
    result = trtsurgeon.compare()
    assert result.verdict == "pass"
    assert [case.inputs[:8] for case in result.cases if case.verdict == "pass"] == ["a mosaic"]
    wrong = shifted(rewritten, "log_map_b", 0.3, "wrong.onnx")
    assert trtsurgeon.compare(original, wrong, precision="fp16").verdict == "differ"


def test_one_that_never_finds_anything_does_not_pass():
    blind = shifted(ultralytics(), "scores_logits_map_b", -99, "model.onnx")
    assert "INCONCLUSIVE: nothing was detected. Give --images" in cli(f"compare {blind} {blind}", 3)


def test_a_candidate_that_finds_nothing_fails():
    blind = shifted(ultralytics(), "scores_logits_map_b", -99, "blind.onnx")
    assert trtsurgeon.compare(save(ultralytics()), blind, precision="fp16").verdict == "differ"


@pytest.mark.parametrize(("shift", "verdict"), [(0.1, "pass"), (1, "differ"), (-3, "differ")])
def test_a_raw_head_shows_a_fault_in_a_class_that_the_scenes_lack(shift, verdict):
    bias, last = "scores_logits_map_b", np.array([0, 0, 1])
    original = shifted(ultralytics(), bias, -6.5 * last, "model.onnx")
    result = trtsurgeon.compare(
        original, shifted(original, bias, shift * last, "b.onnx"), precision="fp16"
    )
    assert result.verdict == verdict
    assert not result.detections[0].strays  # by the tolerance of scores alone
    assert verdict == "pass" or "best score of class 2" in str(result.cases)


@pytest.mark.parametrize(
    ("family", "flag"),
    [("detect", "add_nms"), *((name, "end_to_end") for name in ("detect", "obb", "yolov5"))],
)
@pytest.mark.parametrize("shift", [0.1, -3])
def test_a_rewritten_model_shows_such_a_fault_behind_its_nms(family, flag, shift):
    bias, last, flags = "scores_logits_map_b", np.array([0, 0, 1]), {flag: True}
    original = shifted(FAMILIES[family][0](), bias, -9 * last, "model.onnx")
    rewritten = trtsurgeon.replace(original, **flags).output
    assert trtsurgeon.compare().verdict == "pass"
    result = trtsurgeon.compare(original, shifted(rewritten, bias, shift * last, "wrong.onnx"))
    assert (result.verdict, result.detections[0].strays) == ("differ", {})
    assert "best score of class 2" in result.cases[0].faults["detection_scores"]


@pytest.mark.skipif(not FIELD.exists(), reason="needs the trained models")
def test_a_trained_model_shows_a_fault_in_a_class_that_the_scenes_lack():
    original, zebra = FIELD / "coco/yolov8n.onnx", np.arange(80) == 22
    wrong = trtsurgeon.replace(original, "wrong.onnx", end_to_end=True).output
    for level in range(3):
        shifted(wrong, f"model.22.cv3.{level}.2.bias", -2 * zebra, wrong)
    assert "class 22" in trtsurgeon.compare(original, wrong).reason


def test_many_photos_get_one_summary_and_the_worst_few():
    rewritten = trtsurgeon.replace(save(ultralytics()), end_to_end=True).output
    wrong, folder = shifted(rewritten, "log_map_b", 0.3, "wrong.onnx"), photos([(64, 96)] * 12)
    line = f"compare model.onnx {wrong} --images {folder}"
    brief, whole = cli(line, 1), cli(f"{line} -v", 1)
    assert "12 sets of inputs, 12 failed" in brief
    assert (brief.count(".png"), whole.count("Inputs: ")) == (3, 12)
    assert len(cli(f"compare --images {folder}").splitlines()) < 9


def test_a_quantized_candidate_is_held_to_int8():
    folder, original = photos([(64, 96)] * 4), save(ultralytics())
    model = onnx.load(original)
    for node in model.graph.node:
        node.input[:] = ["steps" if name == "images" else name for name in node.input]
    pair = onnx.parser.parse_graph(
        """g () => () { step = Constant<value=float{0.004}>()
        bytes = QuantizeLinear(images, step)  steps = DequantizeLinear(bytes, step) }"""
    )
    for node in reversed(pair.node):
        model.graph.node.insert(0, node)
    result = trtsurgeon.compare(original, save(model, "int8.onnx"), images=folder)
    assert (result.precision, result.verdict) == ("int8", "pass")
    assert trtsurgeon.compare(original, "int8.onnx", images=folder, precision="fp32").exit_code == 1
