"""`predict` gives what `Engine.detect` gives on the same frames, whatever they come from."""

import json
import subprocess
import sys
import threading
import time
from dataclasses import replace
from itertools import count, islice
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

import trtsurgeon
from tests.cli.test_cli import cli
from tests.support.families import FRAME_SIZES, TASKS, frame, ssd, ultralytics
from tests.support.frames import assert_same, photos
from tests.support.graphs import save
from tests.support.videos import RATE, pictures, read_video, write_video
from trtsurgeon import BadInput, predict
from trtsurgeon.prediction.filters import Filter


def assert_all_same(found, expected):
    assert any(map(len, expected))
    for pair in zip(found, expected, strict=True):
        assert_same(*pair)


def in_folder(folder="photos"):
    return [np.asarray(Image.open(path)) for path in sorted(Path(folder).iterdir())]


@pytest.mark.parametrize("task", TASKS)
def test_an_export_needs_no_other_step(task, engine_of):
    expected = engine_of(task).detect(in_folder(photos()))
    export, before = save(ultralytics(task), "export.onnx"), set(Path().iterdir())
    found = list(predict(export, "photos"))
    assert_all_same(found, expected)
    assert [each.source for each in found] == sorted(map(str, Path("photos").iterdir()))
    assert {(each.frame, each.time) for each in found} == {(0, None)}
    assert set(Path().iterdir()) == before | {Path("export.onnx")}


def test_an_export_that_does_not_describe_itself_takes_the_flags_of_replace():
    save(ssd(), "ssd.onnx")
    assert "--resize" in cli(f"predict ssd.onnx {photos()}", 2)
    flags = {"resize": "stretch", "pixel_max": 1, "score_threshold": 0.4}
    rewritten = trtsurgeon.replace("ssd.onnx", end_to_end=True, **flags).output
    expected = trtsurgeon.Engine(rewritten).detect(in_folder())
    assert_all_same(predict("ssd.onnx", "photos", **flags), expected)
    assert "--resize cannot change" in cli(f"predict {rewritten} photos --resize stretch", 2)


def test_a_model_with_an_added_nms_keeps_its_settings(engine_of):
    flags = {"score_threshold": 0.4, "iou_threshold": 0.2, "max_detections": 5, "best_class": False}
    added = trtsurgeon.replace(save(ultralytics(), "model.onnx"), add_nms=True, **flags).output
    assert_all_same(predict(added, pictures(3)), engine_of(**flags).detect(pictures(3)))


def test_sources_of_every_kind_at_once(engine):
    videos = [write_video(f"{n}.mp4", pictures(5 + n, seed=n)) for n in range(6)]
    found = list(predict(engine, [photos(), *videos, iter(pictures(7))]))
    for name, frames in {"arrays": pictures(7), **{v: read_video(v) for v in videos}}.items():
        own = [each for each in found if each.source == name]
        assert [each.frame for each in own] == list(range(len(frames)))
        assert_all_same(own, engine.detect(frames))
    assert len(found) == len(FRAME_SIZES) + sum(range(5, 11)) + 7


def test_every_nth_frame_keeps_its_number_and_its_time(engine):
    found = list(predict(engine, write_video("a.mkv", pictures(10)), every=4))
    assert [(each.frame, each.time) for each in found] == [(n, n / RATE) for n in (0, 4, 8)]
    assert_all_same(found, engine.detect(read_video("a.mkv")[::4]))
    assert [each.frame for each in predict(engine, pictures(10), every=4)] == [0, 4, 8]


@pytest.mark.parametrize("form", [list, np.stack, iter, lambda f: list(map(Image.fromarray, f))])
def test_arrays(engine, form):
    assert_all_same(predict(engine, form(pictures(3))), engine.detect(pictures(3)))


def test_a_generator_may_fill_one_array_again(engine):
    def refilled(array):
        for picture in pictures(20):
            array[:] = picture
            yield array

    assert_all_same(predict(engine, refilled(frame(64, 96))), engine.detect(pictures(20)))


def test_arrays_are_in_the_models_order_and_files_in_their_own(engine, engine_of):
    rgb = in_folder(photos())
    bgr, expected = [pixels[..., ::-1] for pixels in rgb], engine.detect(rgb)
    assert_all_same(predict(engine_of(frames="bgr"), bgr), expected)
    assert_all_same(predict(engine_of(frames="bgr"), "photos"), expected)
    assert_all_same(found := list(predict(engine, bgr, order="bgr", images=True)), expected)
    np.testing.assert_equal([each.image for each in found], rgb)


def test_a_higher_threshold_equals_a_model_made_with_it(engine, engine_of):
    expected = engine_of(score_threshold=0.6).detect(pictures(3))
    assert len(expected[0]) < len(engine.detect(pictures(1))[0])
    assert_all_same(predict(engine, pictures(3), score_threshold=0.6), expected)


@pytest.mark.parametrize("classes", ["cat,bird", " Cat, 2 ", [0, "BIRD"], np.array([2, 0])])
def test_classes_by_name_or_number(engine, classes):
    (every,), (found,) = engine.detect(pictures(1)), predict(engine, pictures(1), classes=classes)
    assert set(every.classes) == {0, 1, 2}
    assert_same(found, every[every.classes != 1])


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("coco.names", "traffic light\nno\nété\n"),
        ("names.txt", "\ufefftraffic light \r\nno\r\nété\r\n\r\n"),
        ("spaced.txt", "\ntraffic light\n\nno\n\nété"),
        ("gap.txt", "traffic light\n\nété"),
        ("labels.txt", "0: traffic light\n1: no\n2: été"),
        ("data.yaml", "val: images\nnames: {1: no, 0: traffic light, 2: été}"),
        ("names.json", '["traffic light", "no", "été"]'),
        ("config.json", '{"id2label": {"2": "été", "0": "traffic light", "1": "no"}}'),
    ],
)
def test_names_from_a_file(engine, name, content):
    Path(name).write_text(content, "utf-8")
    (found,) = predict(engine, pictures(1), names=name, classes="traffic_light,été")
    assert set(zip(found.classes, found.names, strict=True)) == {(0, "traffic light"), (2, "été")}


def test_a_blank_line_is_refused_where_the_classes_cannot_be_counted():
    path = trtsurgeon.replace(save(ultralytics(final=True)), end_to_end=True).output
    with trtsurgeon.Engine(path) as engine:
        counted = engine.pipeline
    uncounted = replace(counted, head=replace(counted.head, class_count=None))
    names = ["cat", "", "bird"]
    assert Filter(counted, None, None, names).pipeline.head.class_names == ("cat", "1", "bird")
    with pytest.raises(BadInput, match="Line 2 of --names is blank"):
        Filter(uncounted, None, None, names)


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        ("photos --score-threshold 0.1", "replace --end-to-end --score-threshold 0.1"),
        ("photos --score-threshold 25", "from 0 to 1"),
        ("photos --classes bord", "such as bird"),
        ("photos --classes 3", "from 0 to 2"),
        ("photos --names two.txt", "2 names, and the model has 3"),
        ("photos --every 0", "--every"),
        ("photos --device 0", "runs on the CPU"),
        ("photos --tile-overlap 20", "from 0 to 0.75"),
        ("photos -o out.txt", ".jsonl, .csv, .json"),
        ("photos --save drawn.mp4", "names a folder"),
        ("photos --labels two.txt/labels", "two.txt is a file"),
        ("photos fotos", "fotos does not exist"),
        (".", "'./**'"),
        ("two.txt", "two.txt cannot be read as a photo or a video"),
    ],
)
def test_what_is_refused(model_of, arguments, words):
    photos(), Path("two.txt").write_text("cat\ndog\n" + " " * 999)
    assert words in cli(f"predict {model_of()} {arguments}", 2)


@pytest.mark.parametrize("pixels", [np.zeros((8, 8, 3)), np.zeros((8, 8), np.uint8)])
def test_an_array_that_is_no_frame_is_refused_after_those_before_it(engine, pixels):
    found = predict(engine, [*pictures(2), pixels])
    assert [each.frame for each in islice(found, 2)] == [0, 1]
    with pytest.raises(BadInput, match=r"Frame 2 is \w+ \[8, 8"):
        next(found)


def test_the_summary_counts_each_class(model_of, engine):
    names = [name for found in engine.detect(in_folder(photos())) for name in found.names]
    counts = {name: names.count(name) for name in names}
    printed = cli(f"predict {model_of()} photos").splitlines()
    assert "frames/s" in printed[0]
    assert {line.split()[0]: int(line.split()[1]) for line in printed[2:]} == counts
    result = json.loads(cli(f"predict {model_of()} photos --json"))
    assert (result["frames"], result["detections"]) == (len(FRAME_SIZES), counts)


def test_it_reads_only_so_far_ahead_and_stops_when_it_is_dropped(engine):
    threads, numbers = set(threading.enumerate()), count()
    found = predict(engine, (frame(8, 8) for _ in numbers))
    next(found)
    time.sleep(0.3)
    del found
    assert next(numbers) < 50
    assert set(threading.enumerate()) <= threads
    assert engine.detect(frame(8, 8))  # it is still open


def test_files_that_nobody_waited_for_are_told_of(engine):
    with pytest.warns(RuntimeWarning, match="out.csv was not written"):
        predict(engine, pictures(1), "out.csv")


def test_an_engine_needs_no_onnx_package_and_photos_no_pyav():
    script = """
import contextlib, pathlib, sys, trtsurgeon
pathlib.Path("empty.engine").touch()
pathlib.Path("names.txt").write_text("cat")
with contextlib.suppress(trtsurgeon.SurgeonError):
    trtsurgeon.predict("empty.engine", "photos", names="names.txt", save="drawn")
print(*sys.modules)
"""
    photos()
    loaded = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True).stdout
    assert {"simplejpeg", "onnx", "onnxruntime", "av"} & set(loaded.split()) == {"simplejpeg"}
