"""What users stored in format version 1 still loads. Never regenerate tests/stored/v1."""

import ctypes
import json
import shutil
from pathlib import Path

import numpy as np
import onnx
import pytest

import trtsurgeon
from tests.support import cases, chains, host
from tests.support.families import NAMES, frame
from tests.support.frames import photos, plainly
from tests.support.graphs import ROOT, run, save
from tests.support.level_heads import SCRFD, undecoded
from trtsurgeon import ops
from trtsurgeon.pipeline import Pipeline
from trtsurgeon.pipeline.steps import END_TO_END_KEY
from trtsurgeon.runtime.note import EngineNote

STORED = ROOT / "tests" / "stored" / "v1"
FIELDS = json.loads((STORED / "fields.json").read_text())
WORKSPACES = json.loads((STORED / "workspaces.json").read_text())


def test_no_stored_op_is_gone():
    assert FIELDS.keys() <= ops.OPS.keys()


def record_of(name):
    """The line for an op that fields.json does not have yet."""
    drawn = (generate(np.random.default_rng(0))[0] for generate in cases.GENERATORS)
    op = next(op for op in drawn if op.op_type == name)
    fields = host.plugin_of(op).stored_fields()
    creator, packed = host.creators("getPluginCreators", 1)[name], host.pack_fields(fields)
    plugin = host.virtual(creator, 4, ctypes.c_void_p, b"layer", ctypes.byref(packed))
    data = ctypes.create_string_buffer(host.virtual(plugin, 11, ctypes.c_size_t))
    host.virtual(plugin, 12, None, data)
    v3 = {key: [array.dtype.str, array.tobytes().hex()] for key, array in fields.items()}
    return f'"{name}": {json.dumps({"v3": v3, "v2": data.raw.hex()})},'


@pytest.mark.parametrize("name", ops.OPS)
def test_plugin_fields(name):
    if name not in FIELDS:
        pytest.fail(f"Add this line to fields.json:\n{record_of(name)}")
    stored = FIELDS[name]
    attributes = {
        key: np.frombuffer(bytes.fromhex(bits), kind) for key, (kind, bits) in stored["v3"].items()
    }
    assert (
        host.Plugin.create(name, attributes, host.RUNTIME).stored_fields().keys()
        >= attributes.keys()
    )
    data = bytes.fromhex(stored["v2"])
    creator = host.creators("getPluginCreators", 1)[name]
    assert host.virtual(creator, 5, ctypes.c_void_p, b"layer", data, ctypes.c_size_t(len(data)))


@pytest.mark.parametrize("layer", WORKSPACES, ids=lambda layer: layer["op"])
def test_a_layer_fits_the_workspace_that_its_engine_stored(layer):
    plugin = host.plugin_of(ops.OPS[layer["op"]](**layer["attributes"]))
    inputs = [host.Tensor(dtype, tuple(shape)) for dtype, shape in layer["inputs"]]
    assert plugin.workspace(inputs, plugin.outputs(inputs)) <= layer["bytes"]


@pytest.mark.parametrize("kind", chains.stored_kinds())
def test_a_chains_plan_and_weights_keep_their_meaning(kind):
    op, arrays, expected = chains.stored(kind)
    declared = host.plugin_of(op).outputs(host.tensors_like(arrays))
    assert [tensor.shape for tensor in declared] == [array.shape for array in expected]
    for found, array in zip(cases.defined(op, arrays), expected, strict=True):
        np.testing.assert_allclose(found, array, 1e-3, 1e-5, strict=True)  # one rounding to half


@pytest.mark.parametrize("name", ["trimmed", "static", "added_nms"])
def test_rewritten_models_and_the_state_file(name):
    shutil.copytree(STORED / name, ".", dirs_exist_ok=True)
    Path("state.json").rename(".trtsurgeon.json")
    assert trtsurgeon.compare().verdict == "pass"
    assert trtsurgeon.build(runtime="rtx").plugins
    trtsurgeon.restore("model.surgeon.onnx", "plain.onnx")
    assert run("plain.onnx", {"images": np.ones((1, 3, 128, 128), np.float32)})


def test_an_end_to_end_model():
    shutil.copytree(STORED / "end_to_end", ".", dirs_exist_ok=True)
    assert trtsurgeon.compare("model.onnx", "model.surgeon.onnx", images=photos()).verdict == "pass"
    steps = trtsurgeon.inspect("model.surgeon.onnx").pipeline
    assert steps["Frames"] == "uint8 BGR; letterbox to 64x96, RGB, 0 to 1"
    assert steps["Classes"] == ", ".join(NAMES)


def test_the_description_of_an_undecoded_head():
    pipeline = Pipeline.read({END_TO_END_KEY: (STORED / "undecoded_head.json").read_text()})
    save(undecoded(SCRFD, "rows", strides=[16], anchors=2))
    found = plainly(pipeline, frame(64, 96))
    assert (found.boxes.tolist(), found.keypoints[0, 1].tolist()) == ([[32, 24, 80, 56]], [52, 38])


def test_the_settings_of_an_added_nms():
    stored = onnx.load(STORED / "added_nms" / "model.surgeon.onnx")
    pipeline = Pipeline.read({entry.key: entry.value for entry in stored.metadata_props})
    node = {a.name: onnx.helper.get_attribute_value(a) for a in stored.graph.node[-1].attribute}
    assert pipeline.preparation is None
    assert pipeline.head.field("score").start == node["first_score"]
    assert pipeline.selection.max_detections == node["max_output"]
    assert pipeline.selection.best_class == node["best_class"]


def test_the_note_in_an_engine():
    note = EngineNote.from_name((STORED / "engine_name.txt").read_text())
    assert (note.precision, note.plugins) == ("fp16", {"SurgeonNms": 1})
