"""`evaluate`, on a tiny detector and on trained ones."""

import json
import threading
import tracemalloc
from contextlib import nullcontext
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import onnx
import pytest
from click.testing import CliRunner
from PIL import Image

import trtsurgeon
from tests.support.edits import after, with_metadata
from tests.support.field import FIELD
from tests.support.graphs import parse, save, session
from tests.support.tiles import SIDE, as_coco, pycocotools_map, tile_data, tile_model
from trtsurgeon import BadInput
from trtsurgeon.cli import main
from trtsurgeon.commands import evaluate as command
from trtsurgeon.pipeline import Pipeline
from trtsurgeon.pipeline.results import unpack
from trtsurgeon.runtime.loading import EngineInfo
from trtsurgeon.runtime.note import EngineNote
from trtsurgeon.runtime.tensors import EngineTensor, Profile
from trtsurgeon.sources.prefetch import prefetched

pytestmark = pytest.mark.heavy

SHAPES = FIELD / "shapes"


@pytest.fixture
def data():
    tile_model()
    return tile_data(count=7)


def boxes(result):
    return [model.map["box"] for model in result.models]


def cli(line):
    return CliRunner().invoke(main, ["evaluate", *line.split()])


def test_a_right_model_scores_one_at_any_batch_and_rewritten(data):
    tile_model("batch.onnx", batch=3)
    trtsurgeon.replace("model.onnx", "rewritten.onnx")
    result = trtsurgeon.evaluate(["model.onnx", "batch.onnx", "rewritten.onnx"], data)
    assert (boxes(result), result.images, result.labels) == (pytest.approx([1] * 3), 7, 21)
    assert result.notes == ()
    assert "score above 0.001, every class" in result.models[0].settings


def test_thresholds_inside_a_model_are_told_of_and_given_to_the_raw_one(data):
    trtsurgeon.replace("model.onnx", "frames.onnx", end_to_end=True, frames="bgr")
    trtsurgeon.replace("model.onnx", "nms.onnx", add_nms=True, score_threshold=0.1)
    result = trtsurgeon.evaluate(["model.onnx", "frames.onnx", "nms.onnx"], data, max_drop=0)
    assert 0.3 < boxes(result)[0] < 0.9
    assert (len(set(boxes(result))), result.exit_code) == (1, 0)
    assert all("score above 0.25" in model.settings for model in result.models)
    lowered = [note for note in result.notes if "lower its mAP" in note]
    assert [note.split()[0] for note in lowered] == ["frames.onnx", "nms.onnx"]

    flags = lowered[0].partition("add ")[2].partition(" to `")[0]
    assert CliRunner().invoke(main, f"replace model.onnx --end-to-end {flags}").exit_code == 0
    cured = trtsurgeon.evaluate("model.surgeon.onnx", data)
    assert (boxes(cured), cured.notes) == (pytest.approx([1]), ())
    with pytest.raises(BadInput, match="Leave out --resize"):
        trtsurgeon.evaluate("frames.onnx", data, resize="stretch")


def test_the_command_shows_the_change_and_exits_with_one_past_the_limit(data):
    model = onnx.load("model.onnx")
    shift = next(tensor for tensor in model.graph.initializer if tensor.name == "shift")
    shift.CopyFrom(onnx.numpy_helper.from_array(np.float32([-10, -99, -10]), "shift"))
    onnx.save(model, "[red]blind.onnx")
    line = f"model.onnx [red]blind.onnx --data {data} --max-drop"
    shown = cli(f"{line} 0.3")
    assert shown.exit_code == 1
    assert "0.6667 (-0.3333)" in shown.output
    assert "[red]blind.onnx loses 0.3333 of box mAP" in shown.output
    passed = cli(f"{line} 0.34 --json")
    second = json.loads(passed.stdout)["models"][1]
    assert (passed.exit_code, second["map"]) == (0, {"box": pytest.approx(2 / 3)})
    assert [each["map"]["box"] for each in second["classes"]] == pytest.approx([1, 0, 1])


def test_coco_data_with_gaps_gives_a_results_file_that_pycocotools_scores_alike(data):
    labels = as_coco(data, ids=[7, 1, 90])
    for annotation in labels["annotations"][::2]:
        annotation["bbox"][0] += 2
    Path("data/val.json").write_text(json.dumps(labels))
    (model,) = trtsurgeon.evaluate("model.onnx", "data/val.json", save_results="found.json").models
    assert 0.5 < model.map["box"] < 0.9
    assert (model.map["box"], model.map50["box"]) == pytest.approx(pycocotools_map(labels, "found.json"), abs=1e-6)  # fmt: skip


def test_labels_follow_a_photo_that_is_stored_turned(data):
    for file in Path("data/images/val").iterdir():
        exif = Image.Exif()
        exif[0x0112] = 6
        with Image.open(file) as image:
            image.rotate(90).save(file, exif=exif)
    assert boxes(trtsurgeon.evaluate("model.onnx", data)) == pytest.approx([1])


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ("model.onnx --max-drop 0.1", "Name the original"),
        ("model.onnx model.onnx --max-drop 2", "write 0.01"),
        ("model.onnx model.onnx --save-results a.json", "once for each model"),
        ("model.onnx --save-results model.onnx", "overwrite an input"),
        ("model.onnx gone.onnx", "gone.onnx does not exist"),
        ("model.onnx other.onnx", "line 2: Class 2 is 'blue', and in other.onnx it is 'pink'"),
        ("model.onnx --split test", "has no 'test'"),
        ("model.onnx --save-results a.json", "003.png cannot be read"),
    ],
)
def test_bad_input_gets_one_error_and_nothing_is_written(data, line, cause):
    tile_model("other.onnx", names=["red", "green", "pink"])
    if "003.png" in cause:
        Path("data/images/val/003.png").write_text("damaged")
    result = cli(f"{line} --data {data}")
    assert (result.exit_code, cause in result.stderr) == (2, True), result.output
    assert not Path("a.json").exists()


def test_max_drop_fails_a_model_that_has_lost_a_kind_of_map(data):
    body = "centres = Gather<axis=1>(RAW, at) Y = Concat<axis=1>(RAW, centres)"
    pose = after(onnx.load("model.onnx"), "float[1,9,16] Y", body, at=[0, 1])
    save(with_metadata(pose, task="pose", kpt_shape=[1, 2]), "pose.onnx")
    data.write_text(data.read_text() + "kpt_shape: [1, 2]\n")
    for file in Path("data/labels/val").iterdir():
        rows = map(str.split, file.read_text().splitlines())
        file.write_text("".join(" ".join(row + row[1:3]) + "\n" for row in rows))
    lost = trtsurgeon.evaluate(["pose.onnx", "model.onnx"], data, max_drop=0.01)
    assert lost.past_limit == ("model.onnx has no keypoints mAP, and so loses all 1.0000 of it.",)
    assert lost.exit_code == 1
    assert trtsurgeon.evaluate(["model.onnx", "pose.onnx"], data, max_drop=0.01).exit_code == 0


def test_max_drop_does_not_pass_on_a_first_model_that_finds_nothing(data):
    photos = tile_data("more", count=8).parent / "images/val"
    for file in Path("data/labels/val").iterdir():
        file.write_text("0 0.5 0.5 1 1")
    with pytest.raises(BadInput, match=r"box mAP of 0\.0000 itself"):
        trtsurgeon.evaluate(["model.onnx"] * 2, data, max_drop=0)
    with pytest.raises(BadInput, match=r"box mAP of 0\.0000 itself"):
        trtsurgeon.quantize("model.onnx", photos, data=data, max_drop=0.01)


@pytest.mark.parametrize(
    "victim", ["data/labels/val/000.txt", "data/images/val/006.png", "data/val.txt", "weights"]
)
def test_no_input_is_overwritten(data, victim):
    onnx.save(onnx.load("model.onnx"), "model.onnx", save_as_external_data=True, location="weights")
    Path("data/val.txt").write_text("images/val/000.png\nimages/val/006.png\n")
    data.write_text(data.read_text().replace("images/val", "val.txt"))
    photos, before = tile_data("more", count=8).parent / "images/val", Path(victim).read_bytes()
    with pytest.raises(BadInput, match="would overwrite an input"):
        trtsurgeon.evaluate("model.onnx", data, save_results=victim)
    with pytest.raises(BadInput, match="would overwrite an input"):
        trtsurgeon.quantize("model.onnx", photos, victim, data=data)
    assert Path(victim).read_bytes() == before


def test_ids_are_written_as_the_data_spells_them(data):
    labels, spelled = as_coco(data, ids=["1", "2", "3"]), ["0", "01", "1", "x", "4", "5", "6"]
    for entry in labels["images"]:
        entry["id"] = spelled[entry["id"]]
    for entry in labels["annotations"]:
        entry["image_id"] = 4 if entry["image_id"] == 4 else spelled[entry["image_id"]]
    Path("data/val.json").write_text(json.dumps(labels))
    result = trtsurgeon.evaluate("model.onnx", "data/val.json", save_results="found.json")
    found = json.loads(Path("found.json").read_text())
    assert boxes(result) == pytest.approx([1])
    assert {entry["image_id"] for entry in found} == set(spelled)
    assert {entry["category_id"] for entry in found} == {"1", "2", "3"}


def test_a_subset_of_the_classes_gets_their_map(data):
    labels = as_coco(data)
    labels["categories"] = labels["categories"][1:2]
    labels["annotations"] = [each for each in labels["annotations"] if each["category_id"] == 1]
    Path("data/val.json").write_text(json.dumps(labels))
    result = trtsurgeon.evaluate("model.onnx", "data/val.json")
    assert (boxes(result), [each.name for each in result.models[0].classes]) == ([1], ["green"])
    assert "lacks 2 of the classes of model.onnx" in result.notes[0]


BEST_ROWS = {
    "argmax": """best = ReduceMax<axes=[1], keepdims=0>(all) which = ArgMax<axis=1, keepdims=0>(all)
        top, row = TopK<axis=0>(best, eight) label = Gather(which, row)""",
    "mod": """flat = Reshape(all, line) top, at = TopK<axis=0>(flat, eight)
        row = Div(at, count) label = Mod(at, count)""",
    "remainder": """flat = Reshape(all, line) top, at = TopK<axis=0>(flat, eight)
        row = Div(at, count) whole = Mul(row, count) label = Sub(at, whole)""",
}


@pytest.mark.parametrize(("spelling", "end_to_end"), [*((name, False) for name in BEST_ROWS), ("argmax", True)])  # fmt: skip
def test_final_rows_without_names_show_how_many_classes_they_choose_among(
    data, spelling, end_to_end
):
    tail = parse(
        f"""(float[1,7,16] output0) => (float[1,8,6] rows) {{
            one = Squeeze(output0, first) turned = Transpose(one)
            sides, all = Split<axis=1>(turned, widths) {BEST_ROWS[spelling]}
            chosen = Gather(sides, row) number = Cast<to=1>(label) kinds = Unsqueeze(number, second)
            s = Unsqueeze(top, second) table = Concat<axis=1>(chosen, s, kinds)
            rows = Unsqueeze(table, first) }}""",
        **{"first": [0], "second": [1], "widths": [4, 3], "eight": [8], "line": [-1], "count": 3},
    )
    model = onnx.load("model.onnx")
    model.graph.node.extend(tail.graph.node)
    model.graph.initializer.extend(tail.graph.initializer)
    for node in model.graph.node:
        node.name = ""
    model.graph.output[0].CopyFrom(tail.graph.output[0])
    del model.metadata_props[:]
    Path("data/val.json").write_text(json.dumps(as_coco(data, ids=[3, 20, 90])))
    flags = {"resize": "stretch", "pixel_max": 1, "box_format": "cxcywh", "box_units": "pixels"}
    flags["head"], path = "rows=box,score,class", save(model)
    if end_to_end:
        path = trtsurgeon.replace(path, end_to_end=True, score_threshold=0.001, **flags).output
    result = trtsurgeon.evaluate(path, "data/val.json", **{} if end_to_end else flags)
    assert boxes(result) == pytest.approx([1])


def test_images_are_read_only_a_few_ahead():
    numbers, second_started = iter(range(1000)), threading.Event()
    results = prefetched(
        lambda n: second_started.set() if n else second_started.wait(60), numbers, 2
    )
    assert next(results)
    results.close()
    assert 1 < next(numbers) < 20


def test_each_image_that_is_taken_makes_room_for_another():
    numbers, all_started = iter(range(1000)), threading.Barrier(2)
    results = prefetched(lambda n: n in (0, 4) and all_started.wait(60), numbers, 2)
    for _ in range(50):
        next(results)
    assert next(numbers) == 54


def test_frames_are_not_kept():
    tile_model()
    peaks = []
    for count in (1, 20, 60):  # the first run imports
        data = tile_data(f"data{len(peaks)}", count, zoom=6)
        tracemalloc.start()
        trtsurgeon.evaluate("model.onnx", data)
        peaks.append(tracemalloc.get_traced_memory()[1])
        tracemalloc.stop()
    assert peaks[2] - peaks[1] < 40 * (6 * SIDE) ** 2 * 3 / 4


@pytest.mark.parametrize("options", [{}, pytest.param({"add_nms": True}, marks=pytest.mark.slow), {"end_to_end": True}])  # fmt: skip
def test_an_engine_is_read_by_its_note_or_by_its_model(data, options, monkeypatch):
    """The engine is real, and onnxruntime stands in for the GPU."""
    trtsurgeon.replace("model.onnx", "rewritten.onnx", **options)
    shape = (1, 2 * SIDE, 2 * SIDE, 3) if "end_to_end" in options else (1, 3, SIDE, SIDE)
    name = onnx.load("rewritten.onnx").graph.input[0].name
    trtsurgeon.build(output="a.engine", runtime="rtx", opt_shapes={name: shape})
    trtsurgeon.restore("rewritten.onnx", "restored.onnx")
    note, run = EngineNote.from_file(Path("a.engine")), session("restored.onnx")
    outputs = [EngineTensor(v.name, "float32", ()) for v in onnx.load("restored.onnx").graph.output]
    inputs = (EngineTensor(name, "float32", shape, Profile(shape, shape, shape)),)
    process = SimpleNamespace(call=lambda *_: EngineInfo(inputs, tuple(outputs), note, True))
    run.detect = lambda frames: unpack(run({name: np.stack(frames)}), Pipeline.read(note.metadata))
    run.close = lambda: None
    monkeypatch.setattr(command, "TensorRtProcess", lambda _: nullcontext(process))
    monkeypatch.setattr(command, "Engine", lambda *_, **__: run)

    together = boxes(trtsurgeon.evaluate(["model.onnx", "a.engine"], data))
    assert together == boxes(trtsurgeon.evaluate("rewritten.onnx", data)) * 2
    Path("rewritten.onnx").rename("moved.onnx")
    if "end_to_end" not in options:
        with pytest.raises(BadInput, match="Name the model that it was built from"):
            trtsurgeon.evaluate("a.engine", data)
    assert boxes(trtsurgeon.evaluate(["moved.onnx", "a.engine"], data)) == together


@pytest.mark.skipif(not SHAPES.exists(), reason="needs the trained models")
@pytest.mark.parametrize(
    ("name", "task", "figures"),
    [
        ("yolo11", "detect", {"box": 0.919}),
        ("yolo11_seg", "seg", {"box": 0.764, "mask": 0.736}),
        ("yolo11_pose", "pose", {"box": 0.897, "keypoints": 0.988}),
        ("yolo11_obb", "obb", {"rotated": 0.947}),
        ("yolo26_e2e", "detect", {"box": 0.827}),
        ("rtdetr", "detect", {"box": 0.561}),
    ],
)
def test_trained_models_score_as_in_their_library_and_in_pycocotools(name, task, figures):
    data = SHAPES / "data" / task / "data.yaml"
    (model,) = trtsurgeon.evaluate(SHAPES / f"{name}.onnx", data, save_results="found.json").models
    assert model.map == pytest.approx(figures, abs=0.03)
    labels = as_coco(data, points=3 * (task == "pose"))
    for kind, iou_type in {"box": "bbox", "mask": "segm", "keypoints": "keypoints"}.items():
        if kind in figures:
            oracle = pycocotools_map(labels, "found.json", iou_type, [1 / 3] * 3)
            assert (model.map[kind], model.map50[kind]) == pytest.approx(oracle, abs=1e-6)
