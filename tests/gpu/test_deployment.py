"""inspect, doctor, Engine, export triton and compare --locate on real engines. It builds four."""

import ctypes
import dataclasses
import runpy
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import numpy as np
import pytest

import trtsurgeon
from tests.gpu.batched import assert_right, batch, inside, on_gpu
from tests.gpu.building import build
from tests.support.detectors import four_ops
from tests.support.graphs import ROOT, f32, parse, save
from trtsurgeon.diagnose.locate import run_probes
from trtsurgeon.diagnose.recipe import Recipe
from trtsurgeon.diagnose.steps import add_probes, first_wrong_step
from trtsurgeon.runtime import cuda
from trtsurgeon.runtime.loading import EngineInfo
from trtsurgeon.runtime.note import EngineNote

pytestmark = pytest.mark.gpu

IMAGE = {"images": f32(np.random.default_rng(0).random((1, 3, 128, 128)))}


@pytest.fixture(scope="module")
def detector(tmp_path_factory):
    """One that overflows half, what --locate made of that, and the engine built on its advice."""
    with inside(tmp_path_factory.mktemp("detector")):
        original = four_ops(stem_gain=7e4).absolute()
        trtsurgeon.replace(original)
        build(fp16=True)
        broken = trtsurgeon.compare(inputs=IMAGE, locate=True)
        assert broken.fault, broken
        engine = build(fp16=True, keep_fp32=broken.fault.keep_fp32).engine.absolute()
        return SimpleNamespace(original=original, broken=broken, engine=engine)


def viewed(tensor, **changes):
    return SimpleNamespace(__cuda_array_interface__=tensor.__cuda_array_interface__ | changes)


def test_doctor_finds_this_gpu_covered():
    result = trtsurgeon.doctor()
    assert (result.exit_code, result.covers_gpu) == (0, True), result


def test_inspect_gets_each_refusal_from_this_parser():
    model = parse(
        """(float[1,2,2] x) => (float[1] y, float[1] z) {
            a = Relu(x)  first = Det(a)  y = Neg(first)  b = Neg(x)  second = Det(b)  z = Neg(second) }"""
    )
    facts = trtsurgeon.inspect(save(model)).model
    assert [(o.kind, o.node) for o in facts.obstacles] == [
        ("unsupported", "first_0"),
        ("unsupported", "second_0"),
    ]


def test_inspect_reads_the_same_note_with_and_without_loading(batched):
    result = trtsurgeon.inspect(batched)
    assert result.not_checked == ()
    assert result.engine.note.plugins == {"SurgeonLeakyRelu": 1}
    assert EngineNote.from_file(batched) == result.engine.note
    assert result.engine.model == batched.with_name("model.surgeon.onnx")
    assert (result.inputs[0].shape, result.inputs[0].profile.max) == ((None, 3, 8, 8), (4, 3, 8, 8))


def test_device_tensors_are_read_in_place_and_replayed(batched):
    engine = trtsurgeon.Engine(batched)
    for size in (1, 4, 2):
        buffer, tensor = on_gpu(batch(size, 0))
        for seed in range(3):
            buffer.upload(x := batch(size, seed))
            outputs = engine({"x": tensor})
            assert isinstance(outputs["y"], cuda.DeviceArray)
            assert_right(outputs, x)
            assert engine.replays_graph == (seed > 0)
    assert_right(engine({"x": batch(3, 9)}), batch(3, 9))


def test_a_tensor_that_is_still_being_written_is_waited_for(batched):
    engine, stream = trtsurgeon.Engine(batched), cuda.Stream(independent=True)
    (buffer, tensor), ballast = on_gpu(batch(1, 0)), cuda.Buffer(1 << 28)
    engine({"x": tensor})
    for target in (*[ballast] * 200, buffer):
        address, size = ctypes.c_void_p(target.address), ctypes.c_size_t(target.size)
        cuda.call("cuMemsetD8Async", address, 0, size, stream.handle)
    assert_right(engine({"x": viewed(tensor, stream=stream.handle.value)}), batch(1, 0) * 0)


def test_bad_device_tensors_are_refused_and_the_engine_carries_on(batched):
    engine, x = trtsurgeon.Engine(batched), batch(2, 0)
    _, tensor = on_gpu(x)
    host = np.zeros(1 << 14, np.uint8)
    in_host_memory = viewed(tensor, data=(host.ctypes.data + -host.ctypes.data % 256, False))
    for bad, message in (
        (engine({"x": tensor})["y"], "an output of this engine"),
        (in_host_memory, "not on the engine's GPU"),
        (viewed(tensor, shape=(5, 3, 8, 8)), "the engine takes"),
    ):
        with pytest.raises(trtsurgeon.BadInput, match=message):
            engine({"x": bad})
    assert_right(engine({"x": tensor}), x)


def test_an_engine_in_each_thread(batched):
    def work(engine):
        for seed in range(60):  # a new shape, and so a new capture, every third call
            x = batch(1 + seed // 3 % 4, seed)
            assert_right(engine({"x": x}), x)
        return engine.replays_graph

    engines = [trtsurgeon.Engine(batched) for _ in range(3)]
    with ThreadPoolExecutor(len(engines)) as pool:
        assert list(pool.map(work, engines)) == [True] * len(engines)


def test_the_sample(batched, capsys):
    runpy.run_path(str(ROOT / "samples" / "run_engine.py"))["main"](batched)
    printed = capsys.readouterr().out
    assert "peak float32 (4,)" in printed
    assert "Replays a CUDA graph: True" in printed


def test_export_triton_batches_what_follows_the_batch(batched):
    result = trtsurgeon.export_triton("models", batched)
    assert (result.max_batch_size, result.not_batched) == (4, None)
    config = (result.model / "config.pbtxt").read_text()
    assert (config.count("dims: [3, 8, 8]"), config.count("reshape")) == (2, 1)


def test_locate_names_an_overflow_and_its_advice_cures_it(detector):
    broken = detector.broken
    assert (broken.engine_ran, broken.verdict, broken.fault.kind) == (True, "differ", "fp16")
    cured = trtsurgeon.compare(detector.original, detector.engine, inputs=IMAGE)
    assert (cured.engine_ran, cured.precision, cured.verdict) == (True, "fp16", "pass"), cured


def test_data_dependent_outputs_stay_on_the_device(detector):
    engine = trtsurgeon.Engine(detector.engine)
    expected = engine(IMAGE)
    assert len(expected["boxes"]) > 0
    for _ in range(2):
        for name, tensor in engine({"images": on_gpu(IMAGE["images"])[1]}).items():
            np.testing.assert_array_equal(tensor.numpy(), expected[name], strict=True)
    assert not engine.replays_graph


def test_probes_clear_a_sound_engine_and_name_a_wrong_plugin(detector):
    engine = trtsurgeon.Engine(detector.engine)
    note = dataclasses.replace(engine.note, keep_fp32=list(detector.broken.fault.keep_fp32))
    info = EngineInfo(engine.inputs, engine.outputs, note, True)
    recipe = Recipe.of(detector.engine, info, detector.original)
    model = recipe.staged()
    add_probes(model, recipe.half)
    seen = IMAGE | run_probes(model, recipe, IMAGE)
    assert first_wrong_step(model, recipe.half, seen) is None

    pooler = next(node for node in model.graph.nodes if node.op == "SurgeonRoiAlign")
    seen[pooler.output.name] = seen[pooler.output.name] * 2
    assert first_wrong_step(model, recipe.half, seen).nodes == [pooler]
