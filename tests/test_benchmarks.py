import json
import subprocess
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest

import trtsurgeon
from benchmarks import models, page, run, timing
from tests.support.graphs import parse, save
from tests.support.yolo_maps import yolo_maps
from trtsurgeon.engine.note import EngineNote
from trtsurgeon.engine.timing import LayerTime


def test_the_performance_page_shows_the_recorded_results():
    text = page.PAGE.read_text()
    assert page.with_tables(text) == text
    assert list(page.recorded("results")) == list(run.CASES)
    assert page.recorded("models").keys() <= models.NAMES.keys()
    assert all(f"| `{name}` |" in text for name in [*run.CASES, *page.recorded("models")])
    assert all(f"`{name}`" in text for name in models.NAMES)


@pytest.mark.parametrize("name", ["yolo_frame", "yolo_int8", "rtdetr"])
def test_what_is_measured_of_a_model_reaches_the_page(name, monkeypatch):
    """With a real engine's note, and stand-ins for all that needs a GPU."""
    folder, case = Path(name).absolute(), models.CASES[name]
    folder.mkdir()
    (folder / "verdict.txt").write_text("pass")
    trtsurgeon.replace(save(yolo_maps()), **models.REWRITES[case.rewrite])
    shapes = "frames:1x8x8x3" if case.from_host else None
    built = trtsurgeon.build(runtime="rtx", opt_shapes=shapes, optimization_level=1)
    info, fed = SimpleNamespace(note=EngineNote.from_file(built.engine)), {}

    def load(path, feed):
        fed[path.stem] = {key: array.dtype for key, array in feed.items()}
        us = {"ours": 2.0, "peer": 3.0}[path.stem]
        return SimpleNamespace(info=info, replays_graph=True, scratch_bytes=0, time=lambda *_: [us])

    monkeypatch.setattr(timing, "load", load)
    monkeypatch.setattr(timing, "find_gpu", lambda: "Card (compute capability 9.0)")
    monkeypatch.setattr(models, "profile_layers", lambda *_: [LayerTime("a", "plugin", 0.5)])
    monkeypatch.setattr(models, "engine_layers", lambda _: [])
    monkeypatch.setattr(models, "from_host", lambda *_: {"ours_us": 4} | timing.with_fastest({}))
    timing.record(folder / "models.json", models.measure(folder, "python"), list(models.NAMES))

    results = json.loads((folder / "models.json").read_text())
    assert list(results) == [given for given, source in models.NAMES.items() if source == name]
    assert (results[name]["peer"], results[name]["peer_us"]) == (case.peer, 3)
    assert fed["peer"] == {"images": np.float32}
    monkeypatch.setattr(page, "recorded", {"models": results, "results": {}}.get)
    text = page.with_tables("<!-- models -->\n\n\n")
    assert f"| `{name}` | 2.0 | {case.peer} 3.0 | 1.50x | 100% | 0% | 0.0 | pass |" in text
    assert "at optimization level 1.\nNo time is recorded for " in text


def test_stocks_engine_is_kept_until_what_it_came_from_changes(monkeypatch):
    engine = Path("peer.engine")

    def is_built(op="Relu", level=1):
        if engine.exists():
            engine.write_bytes(b"old")
        model = save(parse(f"(float[4] x) => (float[4] y) {{ y = {op}(x) }}"))
        timing.build_stock(model, engine, Path("timing.cache"), level)
        return engine.read_bytes() != b"old"

    assert [is_built(), is_built()] == [True, False]
    assert is_built(level=2)
    assert is_built("Neg", level=2)
    monkeypatch.setattr(timing, "find_gpu", lambda: "Another card")
    assert [is_built("Neg", level=2), is_built("Neg", level=2)] == [True, False]
    engine.unlink()
    assert is_built("Neg", level=2)


def test_an_export_is_kept_only_if_it_ended_well_and_its_sources_are_the_same(monkeypatch):
    source, python, folder = Path("networks.py").absolute(), Path("python").absolute(), Path.cwd()
    monkeypatch.setattr(models, "EXPORTERS", [source])

    def is_exported(code="a", batch=1, status=0):
        source.write_text(code)
        python.write_text(f'#!/bin/sh\necho new > "$6/model.onnx"\nexit {status}\n')
        python.chmod(0o700)
        Path("model.onnx").write_text("old")
        models.export(models.Case("yolo11n", batch), folder, str(python))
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
