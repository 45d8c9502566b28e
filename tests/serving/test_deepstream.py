"""`export deepstream`, and the parser as nvinfer would call it. DeepStream itself does not run."""

import configparser
import json
from dataclasses import replace
from pathlib import Path

import numpy as np
import onnx
import pytest
from hypothesis import given
from hypothesis import strategies as st

import trtsurgeon
from tests.cli.test_cli import cli
from tests.support import abi, deepstream
from tests.support.families import frame, ssd, ultralytics
from tests.support.graphs import save
from tests.support.tiles import tile_model
from trtsurgeon.pipeline.resizing import resize
from trtsurgeon.runtime import engine_files, machine
from trtsurgeon.runtime.note import EngineNote
from trtsurgeon.serving.deepstream import labels, parser_name
from trtsurgeon.state import digest

RECORDED = abi.recorded(deepstream.TABLE)
SSD = {"resize": "stretch", "pixel_max": 255, "mean": "120,127,131", "std": 128, "bgr": True}


@pytest.fixture
def engine(monkeypatch):
    """A file with the metadata that TensorRT 10 would store. `export` reads no more of it."""
    monkeypatch.setattr(engine_files, "pick_runtime", lambda runtime: runtime)

    def write(original, step="add_nms", **facts):
        model = trtsurgeon.replace(original, **{step: True}).output
        entries = onnx.load(model).metadata_props
        metadata = {e.key: e.value for e in entries if e.key.startswith("trtsurgeon.")}
        note = EngineNote(
            "0.1.0", "tensorrt", "10.16.0", "fp16", model.name, digest(model), {}, metadata
        )
        Path("model.engine").write_bytes(b"ftrt" + replace(note, **facts).to_name().encode())
        return Path("model.engine")

    return write


def read_config(path):
    config = configparser.ConfigParser(interpolation=None)
    config.read(path)
    return {**config["property"], **config["class-attrs-all"]}


def as_nvinfer(config, release, model, pixels):
    """Its objects in the frame's pixels, by nothing but the config. It pads with black."""
    _, height, width = map(int, config["infer-dims"].split(";"))
    sides, own = np.array([width, height]), np.array(pixels.shape[1::-1])
    size = (
        np.rint(own * min(sides / own)).astype(int)
        if config["maintain-aspect-ratio"] == "1"
        else sides
    )
    left, top = (sides - size) // 2 * int(config["symmetric-padding"])
    image = np.zeros((height, width, 3), np.float32)
    image[top : top + size[1], left : left + size[0]] = resize(pixels, size[1], size[0])
    image = image[..., ::-1] if config["model-color-format"] == "1" else image
    image = float(config["net-scale-factor"]) * (image - np.float32(config["offsets"].split(";")))
    with trtsurgeon.Engine(model) as runner:
        outputs = runner({runner.inputs[0].name: image.transpose(2, 0, 1)[None]})
    thresholds = [float(config["pre-cluster-threshold"])] * int(config["num-detected-classes"])
    outputs = {name: array[0] for name, array in outputs.items()}
    rows = deepstream.parse(config["parse-bbox-func-name"], release, outputs, sides, thresholds)
    corners = rows[:, 1:5].reshape(-1, 2, 2).cumsum(1)
    return (
        rows[:, 0],
        ((corners - (left, top)) * own / size).clip(0, own).reshape(-1, 4),
        rows[:, 5],
    )


@pytest.mark.parametrize("release", RECORDED)
def test_sizes_offsets_and_values(release):
    assert deepstream.our_facts(release) == RECORDED[release]


@pytest.mark.parametrize(("release", "tensorrt"), [("8.0", "10.9.0.34"), ("9.1", "10.16.0.72")])
@pytest.mark.parametrize("family", ["tiles", "ssd"])
def test_the_config_and_the_parser_give_the_results_of_end_to_end(
    engine, family, release, tensorrt
):
    if family == "tiles":
        original, options, pixels = tile_model(), {}, frame(32, 64) // 128 * 250
    else:
        original, options, pixels = save(ssd()), SSD, frame(90, 130)
    result = trtsurgeon.export_deepstream("out", engine(original, tensorrt=tensorrt), **options)
    classes, boxes, scores = as_nvinfer(
        read_config(result.config), release, "model.surgeon.onnx", pixels
    )
    selection = {
        "score_threshold": 0.25,
        "iou_threshold": 0.45,
        "max_detections": 100,
        "best_class": False,
    }
    whole = trtsurgeon.replace(original, "whole.onnx", end_to_end=True, **selection, **options)
    (found,) = trtsurgeon.Engine(whole.output).detect(pixels)
    assert len(found) > 3
    np.testing.assert_array_equal(classes, found.classes)
    np.testing.assert_allclose(scores, found.scores, atol=1e-5)
    np.testing.assert_allclose(boxes, found.boxes.clip(0, pixels.shape[1::-1] * 2), atol=1e-3)


def test_the_folder_holds_all_that_the_config_names(engine):
    shapes = [[1, 3, 64, 96], [2, 3, 64, 96], [6, 3, 64, 96]]
    original = save(ultralytics(batch="n", names=["a;b", "", "猫\n"]))
    path = engine(original, profiles={"images": shapes})
    Path("out").mkdir()
    assert "up to 6 at once" in cli(f"export deepstream out {path}")
    assert "exists already" in cli(f"export deepstream out {path}", 2)
    config = read_config("out/config_infer.txt")
    assert (config["batch-size"], config["cluster-mode"], config["topk"]) == ("6", "4", "100")
    assert Path("out", config["model-engine-file"]).read_bytes() == path.read_bytes()
    assert (
        Path("out", config["custom-lib-path"]).read_bytes() == machine.library_path().read_bytes()
    )
    assert Path("out", config["labelfile-path"]).read_text() == "a b\n1\n猫\n"


@given(st.lists(st.text(), max_size=5), st.integers(1, 5))
def test_each_class_has_one_whole_line(names, count):
    *lines, rest = labels(names, count).split("\n")
    assert (len(lines), rest) == (count, "")
    assert all(line and ";" not in line for line in lines)


@pytest.mark.parametrize(
    ("facts", "flags", "message"),
    [
        ({"step": "end_to_end"}, "", "replace --add-nms"),
        ({"runtime": "rtx"}, "", "--runtime tensorrt"),
        ({"embedded": True}, "", "Build without --embed-plugins"),
        ({"model_sha256": "0"}, "", "Put it beside model.engine"),
        ({"tensorrt": "10.13.2"}, "", "--deepstream-version 8"),
        ({}, "--std 0.2,0.3,0.4", "--std 0.3."),
    ],
)
def test_refusals_write_nothing(engine, facts, flags, message):
    error = json.loads(
        cli(f"export deepstream out {engine(tile_model(), **facts)} {flags} --json", 2)
    )
    assert message in error["error"]
    assert not Path("out").exists()


def test_the_version_that_is_given_goes_before_the_engines():
    assert parser_name(False, "10.13.2", 9) == "NvDsInferParseTrtsurgeon"
    assert parser_name(False, "10.16.0", 8) == "NvDsInferParseTrtsurgeonBefore9"


def outputs_of(boxes, scores, classes, count, dtype=np.float32):
    return {
        "detection_classes": np.int32(classes),
        "detection_boxes": np.array(boxes, dtype),
        "num_detections": np.int32([count]),
        "detection_scores": np.array(scores, dtype),
    }


@given(st.integers(0, 2**32), st.integers(0, 20), st.sampled_from([np.float32, np.float16]))
def test_the_parser_keeps_to_the_count_the_classes_their_thresholds_and_the_image(
    seed, count, dtype
):
    random = np.random.default_rng(seed)
    corners, thresholds = random.integers(-30, 110, (20, 2)), random.integers(0, 8, 4) / 8
    boxes = np.hstack([corners, corners + random.integers(0, 50, (20, 2))])
    scores, classes = random.integers(0, 8, 20) / 8, random.integers(-1, 6, 20)
    outputs = outputs_of(boxes, scores, classes, count, dtype)
    rows = deepstream.parse("NvDsInferParseTrtsurgeon", "9.1", outputs, (96, 64), thresholds)
    expected = [
        [label, left, top, right - left, bottom - top, score, 0]
        for (left, top, right, bottom), score, label in zip(
            boxes.clip(0, [96, 64] * 2)[:count], scores, classes, strict=False
        )
        if label in range(4) and score >= thresholds[label] and left < right and top < bottom
    ]
    assert rows.tolist() == expected


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda outputs: outputs.pop("detection_boxes"), "no output detection_boxes"),
        (lambda outputs: outputs.update(num_detections=np.int32([2])), "another type or shape"),
        (lambda outputs: outputs.update(detection_scores=np.int8([1])), "another type or shape"),
    ],
)
def test_the_parser_fails_on_other_outputs(change, message, capfd):
    change(outputs := outputs_of([[0, 0, 9, 9]], [1], [0], 1))
    assert deepstream.parse("NvDsInferParseTrtsurgeon", "9.1", outputs, (96, 64), [0]) is None
    assert message in capfd.readouterr().err
