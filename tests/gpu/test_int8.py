"""INT8 engines keep the mAP of their Q/DQ models, and really run in INT8."""

import json
from pathlib import Path

import pytest

import trtsurgeon
from benchmarks.layers import count_layers, engine_layers
from tests.gpu.building import build
from tests.support.field import FIELD
from tests.support.tiles import tile_data, tile_model

pytestmark = pytest.mark.gpu
SHAPES = FIELD / "shapes"
FRAMES = {"min_shapes": "frames:1x32x32x3", "opt_shapes": "frames:1x480x640x3", "max_shapes": "frames:1x1080x1920x3"}  # fmt: skip


def check(model, photos, data, end_to_end):
    quantized = trtsurgeon.quantize(model, photos, "int8.onnx", sensitivity_images=0)
    validation = {"end_to_end": True, "score_threshold": 0.001, "best_class": False}
    trtsurgeon.replace("int8.onnx", **(validation if end_to_end else {}))
    engine = build(fp16=True, **(FRAMES if end_to_end else {})).engine
    changes = trtsurgeon.evaluate(["int8.onnx", engine], data).models[1].change
    assert changes == pytest.approx(dict.fromkeys(changes, 0), abs=0.005)
    layers = engine_layers(Path(engine))
    counts = count_layers(layers)
    assert counts["int8_convolutions"] > 0, json.dumps(layers)
    assert counts["convolutions"] - counts["int8_convolutions"] <= len(quantized.kept_float)
    assert trtsurgeon.compare(images=photos, **({} if end_to_end else {"letterbox": True})).verdict == "pass"  # fmt: skip


@pytest.mark.parametrize("end_to_end", [False, True])
def test_a_tiny_detector(end_to_end):
    check(tile_model(), "data/images/val", tile_data(), end_to_end)


@pytest.mark.skipif(not SHAPES.exists(), reason="needs the trained models")
def test_a_trained_detector():
    data = SHAPES / "data/detect"
    check(SHAPES / "yolo11.onnx", data / "images/train", data / "data.yaml", end_to_end=True)
