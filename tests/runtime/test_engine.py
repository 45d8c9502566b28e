"""`Engine`: its lifetime, devices, streams and threads on a simulated GPU, and ONNX on the CPU."""

import gc
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest

from tests.support import simulated_gpu
from tests.support.families import frame, ultralytics
from tests.support.frames import EndToEnd, assert_same
from tests.support.graphs import f32, parse, save
from trtsurgeon import BadInput, Engine, MachineLacks
from trtsurgeon.pipeline.results import unpack
from trtsurgeon.runners import child
from trtsurgeon.runtime import cuda, engine_files, gpu_runner, loading
from trtsurgeon.runtime.execution import without_captures
from trtsurgeon.runtime.session import session_of

PATH = Path("model.engine")


@pytest.fixture
def driver(monkeypatch):
    driver = simulated_gpu.Driver()
    monkeypatch.setattr(cuda, "_driver", lambda: driver)
    monkeypatch.setitem(sys.modules, "tensorrt", simulated_gpu.tensorrt(driver))
    monkeypatch.setattr(engine_files, "pick_runtime", lambda _: "tensorrt")
    monkeypatch.setattr(gpu_runner, "find_gpu", lambda: "a GPU")
    monkeypatch.setattr(loading, "why_it_cannot_run", lambda _: None)
    PATH.write_bytes(b"ftrt")
    yield driver
    for cached in (session_of, child.runner_of, cuda._primary_context):
        cached.cache_clear()
    gc.collect()  # while the stand-in is there to free their memory


def assert_runs(engine, first=1.0):
    y = engine({"x": f32([[first, 2]])})["y"]
    np.testing.assert_array_equal(y, f32([[first, 2, 0, 0, 0, 0]]), strict=True)


def in_another_thread(work):
    with ThreadPoolExecutor(1) as pool:
        return pool.submit(work).result()


def test_without_a_gpu_it_points_to_the_model(driver, monkeypatch):
    monkeypatch.setattr(gpu_runner, "find_gpu", lambda: None)
    monkeypatch.setattr(loading, "why_it_cannot_run", lambda _: "There is no GPU.")
    with pytest.raises(MachineLacks, match=r"no GPU\.\nTo run on the CPU, name the ONNX model"):
        Engine(PATH)


def test_close_frees_its_buffers_and_graph_and_refuses_further_calls(driver):
    with Engine(PATH) as engine:
        assert_runs(engine), assert_runs(engine)
        assert engine.replays_graph
    assert not driver.owners.keys() & {*driver.memory, *driver.graphs}
    engine.close()
    for call in (engine, engine.detect):
        with pytest.raises(BadInput, match="has been closed"):
            call({})
    assert [tensor.name for tensor in engine.inputs] == ["x"]


def test_it_stays_on_its_device_in_any_thread(driver):
    with cuda.Context.of_device(1):
        by_default, x = Engine(PATH), cuda.Buffer(8)
        x.upload(f32([3, 4]))
    for engine in (by_default, Engine(PATH, device=1)):
        in_another_thread(lambda engine=engine: assert_runs(engine))
        with cuda.Context.of_device(0):
            y = engine({"x": cuda.DeviceArray(x, (1, 2), np.dtype(np.float32))})["y"]
            assert driver.stack == [1]
        assert set(driver.owners.values()) == {2}
        in_another_thread(engine.close)
        assert in_another_thread(y.numpy).tolist() == [[3, 4, 0, 0, 0, 0]]
    assert driver.stack == []


def test_threads_share_one(driver):
    engine = Engine(PATH)
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(lambda first: assert_runs(engine, first), range(400)))


@pytest.mark.parametrize("form", ["handle", "cuda_stream", "ptr", "__cuda_stream__"])
def test_it_runs_and_replays_on_the_callers_stream(driver, form):
    stream = cuda.Stream()
    handle = stream.handle.value
    value = (lambda: (0, handle)) if form == "__cuda_stream__" else handle
    with Engine(PATH, stream=handle if form == "handle" else SimpleNamespace(**{form: value})) as e:
        for first in range(3):
            assert_runs(e, first)
        assert e.replays_graph
    del e
    assert driver.launched_on == [handle] * 3
    assert handle in driver.owners


def test_devices_and_streams_that_it_cannot_take(driver):
    stream = cuda.Stream()
    for arguments, message in (
        ({"device": 2}, "no GPU 2: CUDA sees 2"),
        ({"device": "cuda:0"}, "a GPU's number"),
        ({"stream": "mine"}, "not a CUDA stream"),
        ({"device": 1, "stream": stream.handle.value}, "not on the engine's GPU"),
    ):
        with pytest.raises(BadInput, match=message):
            Engine(PATH, **arguments)


def test_each_keeps_its_own_errors(driver):
    failing, other, session = Engine(PATH), Engine(PATH), session_of("tensorrt")
    session.logger.log(0, "from the caller's own code")
    with pytest.raises(BadInput, match=r"said:\na plugin failed$"):
        failing({"x": f32([[np.nan, 0]])})
    assert_runs(other), assert_runs(failing)
    with (own := session.for_one_engine()):
        in_another_thread(lambda: session.logger.log(0, "from another thread"))
    assert (own.errors, len(session.errors)) == ([], 2)


@pytest.mark.parametrize(("spoilt", "captures", "replays"), [(1, 2, True), (2, 3, True), (99, 3, False)])  # fmt: skip
def test_a_failed_capture_is_tried_again_ever_more_rarely(driver, spoilt, captures, replays):
    engine, driver.spoilt = Engine(PATH), spoilt
    for first in range(200):
        assert_runs(engine, first)
    assert (driver.captures, engine.replays_graph) == (captures, replays)


def test_nothing_is_captured_beside_video_decoders(driver):
    ready, other = Engine(PATH), Engine(PATH)
    assert_runs(ready), assert_runs(ready)
    with without_captures():
        for first in range(20):
            assert_runs(ready, first), assert_runs(other, first)
        assert (driver.captures, ready.replays_graph) == (1, True)
    assert_runs(other)
    assert other.replays_graph


def test_a_command_gets_the_used_rows_of_a_padded_output_from_kept_buffers(driver):
    session, file = session_of("tensorrt"), loading.EngineFile(PATH)
    found, buffers = [], set()
    for x in ([[1, 2]], [[3, 0]]):
        found.append(child.run_engine(session, file, {"x": f32(x), "spare": f32([])}, "y")["y"])
        buffers.add(len(driver.memory))
    assert ([y.tolist() for y in found], len(buffers)) == ([[[1, 2]], [[3]]], 1)


@pytest.mark.parametrize("batch", ["n", 2])
def test_an_end_to_end_onnx_file_detects_on_the_cpu(batch):
    model = EndToEnd(ultralytics("segment", batch=batch))
    frames = [frame(40, 60, seed) for seed in range(3)] + [frame(90, 30)]
    with Engine(model.result.output) as engine:
        found = engine.detect([np.stack(frames[:2]), *frames[2:]])
        assert (engine.inputs[0].dtype, engine.note, engine.replays_graph) == ("uint8", None, False)
    for each, pixels in zip(found, frames, strict=True):
        outputs = model.run({"frames": np.stack([pixels] * 2)})
        assert_same(each, unpack(outputs, model.pipeline)[0])
    assert len(found[0]) > 0
    assert found[0].mask_window == (0, 0, 96, 64)


def test_any_onnx_file_is_called_as_an_engine_is():
    path = save(parse("(float[N] x) => (float[N] y) { y = Neg(x) }"))
    engine = Engine(path)
    np.testing.assert_array_equal(engine({"x": [1.0, 2.0]})["y"], f32([-1, -2]), strict=True)
    for call, message in (
        (lambda: engine({"z": f32([1])}), "'z' is not among them"),
        (lambda: engine({"x": SimpleNamespace(__cuda_array_interface__={})}), "Pass numpy"),
        (lambda: engine.detect(frame(9, 9)), "does not take frames"),
        (lambda: Engine(path, device=0), "runs on the CPU. Leave out `device`"),
    ):
        with pytest.raises(BadInput, match=message):
            call()
