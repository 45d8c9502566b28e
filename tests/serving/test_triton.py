"""`export triton`. Loading an engine takes a GPU, so here its interface is written out."""

import dataclasses
import errno
import json
import shlex
import shutil
import subprocess
import sys
from contextlib import nullcontext
from dataclasses import replace
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import onnx
import pytest
from hypothesis import given
from hypothesis import strategies as st

import trtsurgeon
from benchmarks.triton_server import serving
from tests.cli.test_cli import cli
from tests.support.graphs import save, session
from tests.support.tiles import SIDE, tile_model
from tests.support.triton import client_of, needs_triton, parse_config, type_name
from trtsurgeon.commands import export
from trtsurgeon.pipeline.steps import NAMES_KEY
from trtsurgeon.runners.child import describe_engine, run_engine
from trtsurgeon.runtime import engine_files, machine
from trtsurgeon.runtime.class_names import save_names, without_names
from trtsurgeon.runtime.loading import EngineInfo
from trtsurgeon.runtime.note import EngineNote
from trtsurgeon.runtime.tensors import EngineTensor, Profile
from trtsurgeon.serving.batch_mixing import why_not_apart
from trtsurgeon.serving.triton import Batching, check_instances, find_batching, model_config

NOTE = EngineNote("0.1.0", "tensorrt", "10.3.0", "fp16", "m.onnx", "0" * 64, {"SurgeonNms": 1})


def interface(least=1, most=8, note=NOTE):
    profile = Profile((least, 3, 32, 64), (least, 3, 48, 64), (most, 3, 96, 64))
    return EngineInfo(
        (EngineTensor("in:0", "float32", (-1, 3, -1, -1), profile),),
        (EngineTensor("count", "int32", (-1,)), EngineTensor("boxes", "float16", (-1, 9, 4))),
        note,
        True,
    )


def rule(boxes=lambda n: (n, 9, 4)):
    return lambda shapes: {"count": shapes["in:0"][:1], "boxes": boxes(shapes["in:0"][0])}


@pytest.fixture
def engine(monkeypatch):
    def write(note=NOTE, name="model.engine", mix=lambda images: images):
        def call(function, file, *shapes):
            if function is run_engine:
                images = shapes[0]["in:0"]
                return {"count": np.ones(len(images), np.int32), "boxes": mix(images)[:, 0, :9, :4]}
            return interface(note=note) if function is describe_engine else rule()(*shapes)

        process = nullcontext(SimpleNamespace(call=call))
        monkeypatch.setattr(export, "TensorRtProcess", lambda runtime: process)
        monkeypatch.setattr(engine_files, "pick_runtime", lambda runtime: runtime)
        Path(name).write_bytes(b"ftrt" + note.to_name().encode())
        return Path(name)

    return write


def mixing_tiles(mixes, batch="N"):
    model = onnx.load(tile_model(batch=batch))
    if mixes:
        stem = next(node for node in model.graph.node if node.name == "ra")
        stem.op_type = "Softmax"
        stem.attribute.append(onnx.helper.make_attribute("axis", 0))
    return save(model)


def files():
    return sorted(str(path) for path in Path().rglob("*"))


def test_a_repository(engine):
    result = trtsurgeon.export_triton("my $models", engine(name="café 1.engine"), instances=2)
    assert result.model == Path("my $models/caf__1")
    assert (result.model / "1/model.plan").read_bytes() == result.engine.read_bytes()
    config = parse_config((result.model / "config.pbtxt").read_text())
    assert (config.name, config.platform, config.max_batch_size) == ("caf__1", "tensorrt_plan", 8)
    assert config.HasField("dynamic_batching")
    assert [(group.count, group.kind) for group in config.instance_group] == [
        (2, config.instance_group[0].KIND_GPU)
    ]
    assert [
        (t.name, type_name(t), t.dims, t.HasField("reshape"))
        for t in (*config.input, *config.output)
    ] == [
        ("in:0", "TYPE_FP32", [3, -1, 64], False),
        ("count", "TYPE_INT32", [1], True),
        ("boxes", "TYPE_FP16", [9, 4], False),
    ]
    _, repository, plugins = shlex.split(result.command)
    assert repository == f"--model-repository={Path.cwd()}/my $models"
    library = Path(plugins.removeprefix("--backend-config=tensorrt,plugins="))
    assert library.read_bytes() == machine.library_path().read_bytes()


def test_without_batching_every_axis_is_the_clients(engine):
    result = json.loads(cli(f"export triton models {engine()} --no-batching --json"))
    config = parse_config(Path(result["model"], "config.pbtxt").read_text())
    assert (config.max_batch_size, config.HasField("dynamic_batching")) == (0, False)
    assert [t.dims for t in (*config.input, *config.output)] == [[-1, 3, -1, 64], [-1], [-1, 9, 4]]


def test_an_embedded_library_is_not_copied(engine):
    path = engine(dataclasses.replace(NOTE, embedded=True))
    assert "tensorrt,version-compatible=true" in cli(f"export triton models {path}")
    assert not list(Path().rglob("*.so"))


@pytest.mark.parametrize(
    ("info", "shapes", "culprit"),
    [
        (interface(most=1), rule(), "'in:0'"),
        (interface(least=2), rule(), "'in:0'"),
        (interface(), rule(lambda n: (-1, 9, 4)), "'boxes'"),
        (interface(), rule(lambda n: (n, -1, 4)), "'boxes'"),
        (interface(), rule(lambda n: (n * n, 9, 4)), "'boxes'"),
        (interface(), rule(lambda n: (n, n, 4)), "'boxes'"),
        (interface(), lambda shapes: None, "'count'"),
    ],
)
def test_requests_are_joined_only_if_the_outputs_can_be_dealt_out(info, shapes, culprit):
    batching = find_batching(info, shapes)
    assert batching.largest == 0
    assert culprit in batching.obstacle


@given(st.text(min_size=1), st.sampled_from(["bool", "uint8", "int8", "int64", "bf16"]))
def test_names_are_text(name, dtype):
    info = EngineInfo((), (EngineTensor(name, dtype, (2,)),), None, True)
    (output,) = parse_config(model_config("m", info, Batching(), 1)).output
    assert (output.name, type_name(output)) == (name, f"TYPE_{dtype.upper()}")


def test_a_scalar_is_refused():
    info = EngineInfo((), (EngineTensor("size", "int32", ()),), None, True)
    with pytest.raises(trtsurgeon.BadInput, match="cannot serve the output 'size'"):
        model_config("m", info, Batching(), 1)


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("models model.engine", "exists already"),
        ("models rtx.engine", "--runtime tensorrt"),
        ("models model.engine --name other --backend python", "replace --end-to-end"),
        ("models model.onnx --name other", "Add --backend python"),
        ("models model.onnx --name other --backend python", "replace --end-to-end"),
        ("models model.engine --name ../up", "--name cannot take '../up'"),
        ("models model.engine --instances 0", "1 or more"),
        ("model.engine model.engine", "is a file"),
        ("no/such model.engine", "does not exist"),
        ("a;b model.engine", "the ';'"),
        ("a$b model.engine --backend python", "the '$'"),
        ("modèles model.engine --backend python", "the 'è'"),
    ],
)
def test_refusals_change_nothing(engine, line, message):
    engine(dataclasses.replace(NOTE, runtime="rtx"), "rtx.engine")
    tile_model()
    trtsurgeon.export_triton("models", engine())
    before = files()
    assert message in cli(f"export triton {line}", 2)
    assert files() == before


def test_only_an_engine_of_fixed_shapes_has_several_instances_with_the_library_inside(engine):
    note = dataclasses.replace(NOTE, embedded=True)
    assert "--backend python" in cli(f"export triton models {engine(note)} --instances 2", 2)
    assert files() == ["model.engine"]
    fixed = EngineTensor("x", "float32", (1, 4))
    check_instances(EngineInfo((fixed,), (fixed,), note, True), 2)
    with pytest.raises(trtsurgeon.BadInput):
        check_instances(EngineInfo((fixed,), (replace(fixed, shape=(-1, 4)),), note, True), 2)


@pytest.mark.parametrize("mixes", [False, True])
def test_the_python_backend_joins_requests_for_an_engine_that_keeps_them_apart(engine, mixes):
    model = onnx.load(trtsurgeon.replace(tile_model(), end_to_end=True).output)
    metadata = {entry.key: entry.value for entry in model.metadata_props}
    note = replace(NOTE, runtime="rtx", embedded=True, metadata=metadata)
    path = engine(note, mix=lambda images: images - mixes * images.mean(0))
    printed = cli(f"export triton models {path} --backend python --instances 2")
    assert "trtsurgeon in its Python" in printed
    config = parse_config(Path("models/model/config.pbtxt").read_text())
    assert (config.max_batch_size > 1, config.HasField("dynamic_batching")) == (not mixes,) * 2
    (group,) = config.instance_group
    assert (group.count, group.kind) == (2, group.KIND_GPU)
    parameters = {key: entry.string_value for key, entry in config.parameters.items()}
    assert Path("models/model/1", parameters["model"]).read_bytes() == path.read_bytes()
    assert parameters["trust_engine"] == "true"


@pytest.mark.parametrize("mixes", [False, True])
def test_so_it_does_for_a_model_with_a_fixed_batch(mixes):
    path = trtsurgeon.replace(mixing_tiles(mixes, batch=6), end_to_end=True).output
    result = trtsurgeon.export_triton("models", path, backend="python")
    assert (result.max_batch_size == 1, result.not_batched is not None) == (mixes, mixes)


@needs_triton
@pytest.mark.parametrize("flags", ["--instances 2", "--no-batching"])
def test_the_real_server_loads_the_config_with_a_stand_in_backend(engine, flags):
    """No wheel has TensorRT's backend, and without a GPU the server takes no KIND_GPU."""
    result = json.loads(cli(f"export triton models {engine()} {flags} --json"))
    config = Path(result["model"], "config.pbtxt")
    config.write_text(config.read_text().replace("KIND_GPU", "KIND_MODEL"))
    Path("idle.c").write_text("void* TRITONBACKEND_ModelInstanceExecute() { return 0; }")
    subprocess.run(["gcc", "-shared", "-o", "libtriton_tensorrt.so", "idle.c"], check=True)
    with serving(shlex.split(result["command"])[1:], backends={"tensorrt": Path()}) as port:
        served = client_of(port).get_model_metadata("model")
    assert [(t["name"], t["shape"]) for t in (*served["inputs"], *served["outputs"])] == [
        ("in:0", [-1, 3, -1, 64]),
        ("count", [-1, 1] if result["max_batch_size"] else [-1]),
        ("boxes", [-1, 9, 4]),
    ]


def test_a_full_disk_leaves_nothing(engine, monkeypatch):
    def fail(*paths):
        raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr(shutil, "copyfile", fail)
    assert "no room" in cli(f"export triton models {engine()}", 4)
    assert files() == ["model.engine"]


@pytest.mark.parametrize(
    ("mix", "cause"),
    [
        (lambda x: x - x.mean(0), "the other images"),
        (lambda x: x / x.max(), "the other images"),
        (lambda x: x + 1e-5 * x.min(), "the other images"),
        (lambda x: x.cumsum(0), "the other images"),
        (lambda x: x[::-1], "the other images"),
        (
            lambda x: x + np.roll(x, 1, 0) * (np.arange(len(x)) == 2)[:, None, None, None],
            "the other images",
        ),
        (lambda x: x / len(x), "the number of images"),
        (lambda x: x + np.arange(len(x))[:, None, None, None], "its place"),
        (lambda x: x * 0, "may mix images unseen"),
    ],
)
def test_an_engine_that_is_not_shown_to_keep_images_apart_is_not_batched(engine, mix, cause):
    result = trtsurgeon.export_triton("models", engine(mix=mix))
    config = parse_config((result.model / "config.pbtxt").read_text())
    assert (config.max_batch_size, config.HasField("dynamic_batching")) == (0, False)
    assert cause in result.not_batched


@pytest.mark.parametrize("mixes", [False, True])
@pytest.mark.parametrize("step", ["add_nms", "end_to_end"])
def test_behind_an_nms_that_finds_nothing_the_models_scores_show_it(step, mixes):
    """onnxruntime stands in for the engine."""
    path = trtsurgeon.replace(mixing_tiles(mixes), score_threshold=0.9999, **{step: True}).output
    run = session(trtsurgeon.restore(path, "plain.onnx").output)
    name, dtype, shape = ("images", "float32", (3, SIDE, SIDE)) if step == "add_nms" else ("frames", "uint8", (40, 50, 3))  # fmt: skip
    inputs = [
        EngineTensor(name, dtype, (-1, *shape), Profile((1, *shape), (1, *shape), (8, *shape)))
    ]
    assert "Put the model" in why_not_apart(inputs, 8, run, None)
    obstacle = why_not_apart(inputs, 8, run, path)
    assert "the other images" in obstacle if mixes else obstacle is None


def test_an_rtx_engine_gets_the_command_that_builds_it_again():
    trtsurgeon.replace(tile_model(batch="N"), end_to_end=True)
    built = trtsurgeon.build(fp16=True, max_shapes="frames:4x64x64x3", runtime="rtx")
    with pytest.raises(trtsurgeon.BadInput) as refusal:
        trtsurgeon.export_triton("models")
    before = EngineNote.from_file(built.engine)
    built.engine.unlink()
    command = str(refusal.value).split("`trtsurgeon ")[1].partition("`")[0]
    cli(command.replace("--runtime tensorrt", "--runtime rtx"))
    assert EngineNote.from_file(built.engine) == before


def test_long_class_names_go_with_the_engine(engine):
    metadata = {NAMES_KEY: '["cat","dog"]'}
    engine(replace(NOTE, metadata=without_names(metadata)))
    save_names(metadata | without_names(metadata), Path("model.engine"))
    result = trtsurgeon.export_triton("repository", "model.engine", batching=False)
    assert EngineNote.from_file(result.model / "1/model.plan").metadata.items() >= metadata.items()


def test_a_frame_that_the_engine_refuses_spoils_no_other(monkeypatch):
    """An engine can refuse a size. A model on the CPU takes any, so this frame has no rows."""
    monkeypatch.setitem(sys.modules, "triton_python_backend_utils", SimpleNamespace())
    from trtsurgeon.serving.triton_model import detect_each

    engine = trtsurgeon.Engine(trtsurgeon.replace(tile_model(), end_to_end=True).output)
    red, blue = (np.full((9, 9, 3), colour, np.uint8) for colour in ([250, 0, 0], [0, 0, 250]))
    first, error, last = detect_each(engine, [red, red[:0], blue])
    assert (first.names[0], type(error), last.names[0]) == ("red", trtsurgeon.BadInput, "blue")
