"""`compare --locate`, as far as it goes without a GPU."""

import dataclasses
import shlex
from pathlib import Path

import numpy as np
import pytest
from click.testing import CliRunner
from hypothesis import given
from hypothesis import strategies as st

import trtsurgeon
from tests.compare.test_bare_compare import shifted
from tests.support.detectors import four_ops, tampered
from tests.support.families import ultralytics
from tests.support.graphs import export, f32, parse, save
from trtsurgeon import ops
from trtsurgeon.cli import main
from trtsurgeon.compare.reference import Reference
from trtsurgeon.compare.tolerance import Tolerance
from trtsurgeon.diagnose import locate
from trtsurgeon.diagnose.departures import first_departure
from trtsurgeon.diagnose.half import nodes_to_keep, simulate_half
from trtsurgeon.diagnose.locate import FailingInputs
from trtsurgeon.diagnose.recipe import Recipe
from trtsurgeon.graph import storage
from trtsurgeon.runners.candidates import onnx_candidate
from trtsurgeon.runtime import machine
from trtsurgeon.runtime.loading import EngineInfo
from trtsurgeon.runtime.note import EngineNote
from trtsurgeon.runtime.tensors import EngineTensor, Profile

pytestmark = pytest.mark.heavy

IMAGE = {"images": f32(np.random.default_rng(0).random((1, 3, 128, 128)))}


def recipe_for(model, fp16, runtime="rtx", version="1.7.1", inputs=(), **fields):
    note = EngineNote(
        "0.1.0", runtime, version, "fp16", model.name, "", {}, settings={"fp16": fp16}
    )
    note = dataclasses.replace(note, **fields)
    return Recipe(Path("model.engine"), model, note, EngineInfo(inputs, (), note, True))


def fault_of(original, recipe, feed):
    truth = Reference(original, {})
    trial = FailingInputs(feed, truth.run(feed), Tolerance("fp16"))
    return locate.locate(original, recipe.model, recipe, trial)


@pytest.mark.parametrize("static", [False, True])
@pytest.mark.parametrize(
    ("op", "position", "change"),
    [
        ("SurgeonMaxPool", 1, {"alpha": 0.5}),
        ("SurgeonGroupedNms", 0, {"iou_threshold": 0.01}),
        ("SurgeonRoiAlign", 0, {"spatial_scale": 0.1}),
    ],
)
def test_a_wrong_rewrite_is_named(op, position, change, static):
    original = four_ops()
    wrong, node = tampered(
        trtsurgeon.replace(original, static=static).output, op, position, **change
    )
    fault = trtsurgeon.compare(original, wrong, locate=True).fault
    assert (fault.kind, fault.nodes) == ("model", (node,))


def test_in_a_whole_detector_padding_is_not_taken_for_a_fault():
    original, feed = export("tv_maskrcnn_op17")
    wrong, node = tampered(
        trtsurgeon.replace(original).output, "SurgeonPyramidRoiAlign", -1, half_pixel=1
    )
    departure = first_departure(original, wrong, feed, {}, Tolerance("fp32"))
    assert [suspect.label for suspect in departure.nodes] == [node]


def test_no_plugin_is_blamed_for_another_model():
    rewritten = trtsurgeon.replace(four_ops()).output
    wrong, _ = tampered(rewritten, "LeakyRelu", 0, alpha=3.0)
    fault = trtsurgeon.compare("model.onnx", wrong, locate=True).fault
    assert fault.nodes == ("stem", "stem_active")
    assert "was made from" in fault.cure
    assert trtsurgeon.compare("model.onnx", rewritten, locate=True).fault is None


def test_scores_that_drift_within_the_tolerance_are_located():
    wrong = shifted(ultralytics(), "scores_logits_map_b", 0.07, "wrong.onnx")
    result = trtsurgeon.compare(save(ultralytics()), wrong, precision="fp16", locate=True)
    assert result.reason.endswith("higher on average")
    assert {case.verdict for case in result.cases} == {"differ"}
    assert (result.fault.kind, "higher" in result.fault.finding) == ("model", True)


def test_an_overflow_is_found_and_the_printed_command_cures_it(monkeypatch):
    monkeypatch.setattr(machine, "find_gpu", lambda: None)
    trtsurgeon.replace(four_ops(stem_gain=7e4))
    before = trtsurgeon.build(fp16=True, runtime="rtx").half.nodes
    result = trtsurgeon.compare(locate=True, report="out.html")
    fault = result.fault
    assert (result.verdict, fault.kind, fault.nodes[0]) == ("differ", "fp16", before[0])
    assert "simulated" in result.engine_skipped
    assert "limit of 65504" in Path("out.html").read_text()

    built = CliRunner().invoke(main, [*shlex.split(fault.command)[1:], "--json"])
    assert built.exit_code == 0
    assert [f'"{node}"' in built.stdout for node in before] == [
        n not in fault.nodes for n in before
    ]
    note = dataclasses.replace(
        EngineNote.from_file(Path("model.engine")), keep_fp32=list(fault.keep_fp32)
    )
    monkeypatch.setattr(EngineNote, "from_file", lambda path: note)
    cured = trtsurgeon.compare(locate=True)
    assert (cured.verdict, cured.precision) == ("pass", "fp16")

    Path("model.surgeon.onnx").unlink()
    with pytest.raises(trtsurgeon.BadInput, match=r"needs model\.surgeon\.onnx as it was"):
        Recipe.of(Path("model.engine"), None, Path("model.onnx"))


def test_rounding_without_an_overflow():
    """An offset of 4000 is added and taken off again, and half has steps of 2 there."""
    original = save(
        parse(
            """(float[1,1,8,8] x) => (float[1,1,8,8] y) { a = Conv(x, w)  up = Conv(a, w, offset)
                down = Conv(up, w, back)  y = Conv(down, w) }""",
            w=np.ones((1, 1, 1, 1)),
            offset=[4000.0],
            back=[-4000.0],
        )
    )
    fault = fault_of(original, recipe_for(original, True), {"x": IMAGE["images"][:, :1, :8, :8]})
    assert fault.nodes == ("up_0", "down_0")
    assert "too coarsely" in fault.finding


@given(st.integers(1, 60), st.sets(st.integers(0, 59), min_size=1, max_size=8))
def test_the_search_finds_a_cure_in_few_runs(count, bad):
    labels, runs = [f"n{i}" for i in range(count)], []
    needed = {labels[index % count] for index in bad}
    kept = nodes_to_keep(labels, (), lambda kept: runs.append(kept) or needed <= kept)
    assert needed <= set(kept)
    assert needed == set(kept) or len(needed) > 4
    assert len(runs) <= 5 * (count.bit_length() + 1)


@given(st.floats(-1e5, 1e5, width=32))
def test_the_simulation_rounds_as_half_does(x):
    model = parse("(float[1] x) => (float[1] y) { y = Neg(x) }")
    keeping = simulate_half(ops.open_model(model, Path()), ["y"])
    with np.errstate(over="ignore"):
        assert keeping(()).run({"x": f32([x])})["y"] == -f32(x).astype(np.float16)
        assert keeping(["y"]).run({"x": f32([x])})["y"] == -f32(x)


def engine_on_the_cpu(monkeypatch, *change, **attributes):
    """In place of the engine with probes, its model runs in onnxruntime, with one node changed."""
    blamed = []

    def run_probes(model, recipe, feed):
        path = storage.save(model, Path("probes.onnx"))[0]
        if change:
            path, node = tampered(path, *change, **attributes)
            blamed.append(node)
        with onnx_candidate(path) as side:
            return side.run(feed)

    monkeypatch.setattr(locate, "run_probes", run_probes)
    return blamed


@pytest.mark.parametrize(
    ("op", "position", "change", "fp16", "kind"),
    [
        ("SurgeonMaxPool", 1, {"alpha": 0.5}, True, "plugin"),
        ("SurgeonGroupedNms", 0, {"iou_threshold": 0.01}, False, "plugin"),
        ("SurgeonRoiAlign", 0, {"spatial_scale": 0.1}, True, "plugin"),
        ("LeakyRelu", 0, {"alpha": 0.5}, True, "fp16"),
        ("LeakyRelu", 0, {"alpha": 0.5}, False, "tensorrt"),
    ],
)
def test_the_wrong_step_of_an_engine_is_named(monkeypatch, op, position, change, fp16, kind):
    blamed = engine_on_the_cpu(monkeypatch, op, position, **change)
    recipe = recipe_for(trtsurgeon.replace(four_ops()).output, fp16)
    fault = fault_of(Path("model.onnx"), recipe, IMAGE)
    assert (fault.kind, fault.nodes[-1]) == (kind, *blamed)
    assert len(fault.nodes) == 1 + (kind == "tensorrt")  # which has the Conv before it too


@pytest.mark.parametrize("runtime", [("rtx", "1.7.1"), ("tensorrt", "8.5.3.1")], ids=lambda r: r[0])
def test_no_step_of_a_sound_engine_is_blamed(monkeypatch, runtime):
    engine_on_the_cpu(monkeypatch)
    recipe = recipe_for(trtsurgeon.replace(four_ops()).output, True, *runtime)
    assert fault_of(Path("model.onnx"), recipe, IMAGE).kind == "unknown"
    if runtime[0] == "rtx":
        probed = trtsurgeon.build("probes.onnx", runtime="rtx", fp16=True)
        assert probed.half.nodes == tuple(recipe.half)


def test_the_command_repeats_the_build():
    model = save(parse('(float[N,2] "a b") => (float[N,2] y) { y = Relu("a b") }'), "-m.onnx")
    inputs = (EngineTensor("a b", "float32", (-1, 2), Profile((1, 2), (2, 2), (8, 2))),)
    settings = {"fp16": True, "workspace": "1G", "optimization_level": 0}
    recipe = recipe_for(model, True, inputs=inputs, settings=settings, keep_fp32=["old*"])
    build = main.commands["build"]
    given = build.make_context("build", shlex.split(recipe.command(["-it's"]))[2:]).params
    assert given.items() >= (settings | {"model": model, "keep_fp32": ("old*", "-it's")}).items()
    assert (given["min_shapes"], given["max_shapes"]) == (("a b:1x2",), ("a b:8x2",))


def test_the_command_has_the_shapes_of_an_engine_that_cannot_run(monkeypatch):
    monkeypatch.setattr(machine, "find_gpu", lambda: None)
    model = save(parse("(float[N,2] x) => (float[N,2] y) { y = Relu(x) }"))
    built = trtsurgeon.build(model, min_shapes="x:1x2", max_shapes="x:8x2", runtime="rtx")
    words = shlex.split(Recipe.of(built.engine, None, model).command([]))[1:]
    built.engine.unlink()
    assert CliRunner().invoke(main, words).exit_code == 0
    assert EngineNote.from_file(built.engine).build_settings().profiles == built.profiles


def test_a_probe_engine_that_fails_does_not_lose_the_comparison(monkeypatch):
    def run_probes(*arguments):
        raise trtsurgeon.MachineLacks("Free some memory.")

    monkeypatch.setattr(locate, "run_probes", run_probes)
    fault = fault_of(four_ops(), recipe_for(Path("model.onnx"), False), IMAGE)
    assert (fault.kind, fault.cure) == ("unknown", "Free some memory.")
