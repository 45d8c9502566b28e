import json
import subprocess
from dataclasses import replace
from pathlib import Path
from types import SimpleNamespace

import onnx
import pytest
from PIL import Image

from benchmarks import model_cases, model_steps, models, page, run, timing
from tests.support.graphs import parse, save
from tests.support.tiles import SIDE, tile_model
from trtsurgeon.runners.timing import LayerTime
from trtsurgeon.runtime.note import EngineNote


def test_the_performance_page_shows_the_recorded_results():
    text = page.PAGE.read_text()
    assert page.with_tables(text) == text
    assert list(page.recorded("results")) == list(run.CASES)
    assert page.recorded("models").keys() <= model_cases.NAMES.keys()
    assert all(f"| `{name}` |" in text for name in [*run.CASES, *page.recorded("models")])
    assert all(f"`{name}`" in text for name in model_cases.NAMES)


@pytest.fixture
def measured(monkeypatch):
    """Prepares and builds a case on a tiny model. Stand-ins do all that needs a GPU."""
    root, fed = Path.cwd(), {}

    def load(path, feed):
        fed[path.stem] = {key: array.shape for key, array in feed.items()}
        us = {"ours": 2.0, "peer": 3.0, "streams": 2.5, "given": 1.0}[path.stem]
        info = SimpleNamespace(note=EngineNote.from_file(path))
        return SimpleNamespace(info=info, replays_graph=True, scratch_bytes=0, time=lambda *_: [us])

    def measure(name, plan=None, streams=True, **given):
        case = replace(model_cases.CASES[name], model=root / "tiny.onnx", side=SIDE, **given)
        tile_model(case.model, batch="N")
        steps = model_steps.Steps({name: case}, root, root / "cache", None, 1, plan, streams)
        steps.prepare(name)
        for engine in steps.engines_to_build(name):
            steps.build(engine)
        with pytest.raises(SystemExit, match="not checked"):
            steps.measure(name)
        model_steps.VERDICT.write_text("pass")
        timing.record(root / "models.json", steps.measure(name), list(model_cases.NAMES))
        results = json.loads((root / "models.json").read_text())
        monkeypatch.setattr(page, "recorded", {"models": results, "results": {}, "predict": {}}.get)
        return results[name], fed, page.with_tables("<!-- models -->\n\n\n\n<!-- plans -->\n\n\n")

    monkeypatch.setattr(timing, "load", load)
    monkeypatch.setattr(timing, "find_gpu", lambda: "Card (compute capability 9.0)")
    monkeypatch.setattr(model_steps, "profile_layers", lambda *_: [LayerTime("a", "plugin", 0.5)])
    return measure


def test_a_case_reaches_the_page_with_its_plan_and_stocks_streams(measured):
    result, fed, text = measured("yolov8n_frame", "tensorrt")
    assert (result["ours_us"], result["peer"], result["peer_us"]) == (2, "stock", 3)
    assert fed["ours"] == {"frames": (1, 1080, 1920, 3)}
    assert fed["peer"] == fed["streams"] == {"images": (1, 3, SIDE, SIDE)}
    row = "| 2.0 | stock 3.0 | 1.50x | 2.5 | tensorrt | 100% | 0% | 0.0 | tiny.onnx | pass |"
    assert f"| `yolov8n_frame` {row}" in text
    assert "at optimization level 1.\nNo time is recorded for " in text


def test_a_given_stock_engine_spares_its_build(measured):
    Path("given.engine").touch()
    Image.new("RGB", (50, 70)).save("photo.png")
    files = {"stock": Path("given.engine").absolute(), "photo": Path("photo.png").absolute()}
    result, fed, _ = measured("yolox_frame", "chain", streams=False, **files)
    assert (result["peer_us"], result["plan"], result["photo"]) == (1, "chain", "photo.png")
    assert [path.name for path in Path().glob("*.engine")] == ["ours.engine"]
    assert (fed["ours"], "stock_streams_us" in result) == ({"frames": (1, 1080, 1920, 3)}, False)


def test_the_sweep_sets_the_chain_against_tensorrts_plan_and_names_the_winner(measured):
    result, fed, text = measured("yolov8n_b2")
    assert fed["ours"] == fed["peer"] == {"frames": (2, 1080, 1920, 3)}
    plans = [EngineNote.from_file(Path(f"{side}.engine")).build_settings().plan for side in fed]
    assert (plans, "The chain wins in each" in text) == (["chain", "tensorrt"], True)
    lost = {"yolov8n_b2": result | {"ours_us": 4}, "yolov8n_b4": result}
    assert page._winners(lost) == "TensorRT's plan wins in `yolov8n_b2`.\n"


def test_a_build_is_timed_on_both_sides(measured):
    result, fed, _ = measured("yolo_build", "tensorrt")
    assert (result["plan"], result["peer"], fed) == ("chain", "stock at level 1", {})
    assert result["peer_us"] == timing.build_time(Path("peer.engine")) > 0
    assert result["ours_us"] > json.loads(model_steps.BUILT.read_text())["seconds"] * 1e6


def test_a_given_model_must_have_the_size_of_its_case():
    with pytest.raises(RuntimeError, match=r"takes \[1, 3, 32, 32\], and the case is for"):
        model_steps.adopt(model_cases.CASES["yolov8n_frame"], tile_model("tiny.onnx"))
    model_steps.adopt(model_cases.Case("", 4, side=SIDE), tile_model("open.onnx", batch="N"))
    assert onnx.load("model.onnx").graph.input[0].type.tensor_type.shape.dim[0].dim_value == 4


def test_given_files_go_to_their_cases():
    def chosen(line):
        return models.chosen_cases(models._parser().parse_args(line.split()))

    Path("a=b").touch()
    cases = chosen("yolov8n_frame yolo_host --model yolov8n_frame=a=b --photo a=b").values()
    assert [(case.model, case.photo) for case in cases] == [(Path.cwd() / "a=b",) * 2, (None, None)]
    with pytest.raises(ValueError, match="Say which case"):
        chosen("yolov8n_frame yolo_frame --stock a=b")
    with pytest.raises(ValueError, match="None of the chosen cases"):
        chosen("yolo_build --stock a=b")


def test_stocks_engine_is_kept_until_what_it_came_from_changes(monkeypatch):
    engine = Path("peer.engine")

    def is_built(op="Relu", level=1, **more):
        if engine.exists():
            engine.write_bytes(b"old")
        model = save(parse(f"(float[4] x) => (float[4] y) {{ y = {op}(x) }}"))
        timing.build_stock(model, engine, Path("timing.cache"), level, **more)
        return engine.read_bytes() != b"old"

    assert [is_built(), is_built()] == [True, False]
    assert is_built(cold=True)
    assert is_built(level=2)
    assert is_built("Neg", level=2)
    monkeypatch.setattr(timing, "find_gpu", lambda: "Another card")
    assert [is_built("Neg", level=2), is_built("Neg", level=2)] == [True, False]
    engine.unlink()
    assert is_built("Neg", level=2)


def test_an_export_is_kept_only_if_it_ended_well_and_its_sources_are_the_same(monkeypatch):
    source, python, folder = Path("networks.py").absolute(), Path("python").absolute(), Path.cwd()
    monkeypatch.setattr(model_steps, "EXPORTERS", [source])

    def is_exported(code="a", batch=1, status=0):
        source.write_text(code)
        python.write_text(f'#!/bin/sh\necho new > "$8/model.onnx"\nexit {status}\n')
        python.chmod(0o700)
        Path("model.onnx").write_text("old")
        model_steps.export(model_cases.Case("yolo11n", batch), folder, str(python))
        return Path("model.onnx").read_text() != "old"

    assert [is_exported(), is_exported()] == [True, False]
    assert [is_exported("b"), is_exported("b", 2), is_exported("b", 2)] == [True, True, False]
    with pytest.raises(subprocess.CalledProcessError):
        is_exported("c", 2, status=1)
    assert is_exported("b", 2)


@pytest.mark.parametrize("program", [run, models])
def test_an_unknown_case_is_refused(program, monkeypatch, capsys):
    monkeypatch.setattr("sys.argv", ["benchmark", "yolo_farme", "--torch-python", "python"])
    with pytest.raises(SystemExit):
        program.main()
    assert "There is no case 'yolo_farme'" in capsys.readouterr().err
