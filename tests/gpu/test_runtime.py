"""`Engine`'s lifetime, devices, streams, threads and capture, on one engine of a single plugin."""

import ctypes
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import trtsurgeon
from tests.gpu.batched import assert_right, batch, on_gpu
from tests.gpu.captures import spoil_next_capture
from trtsurgeon.runtime import cuda
from trtsurgeon.runtime.machine import pick_runtime
from trtsurgeon.runtime.session import session_of

pytestmark = pytest.mark.gpu


def assert_runs(engine, seed):
    assert_right(engine({"x": batch(2, seed)}), batch(2, seed))


def current_context():
    handle = ctypes.c_void_p()
    cuda.call("cuCtxGetCurrent", ctypes.byref(handle))
    return handle.value


def test_outputs_outlive_a_closed_engine(batched):
    with trtsurgeon.Engine(batched) as engine:
        _, tensor = on_gpu(batch(2, 0))
        outputs = [engine({"x": tensor}) for _ in range(3)][-1]
    assert_right(outputs, batch(2, 0))
    with pytest.raises(trtsurgeon.BadInput, match="has been closed"):
        engine({"x": tensor})
    assert_runs(trtsurgeon.Engine(batched), 1)


def test_each_device_from_a_thread_that_has_no_context(batched):
    def work(device):
        with trtsurgeon.Engine(batched, device=device) as engine:
            for seed in range(3):
                assert_runs(engine, seed)
        return current_context()

    trtsurgeon.Engine(batched).close()
    count = ctypes.c_int()
    cuda.call("cuDeviceGetCount", ctypes.byref(count))
    with ThreadPoolExecutor(1) as pool:
        assert list(pool.map(work, range(count.value))) == [None] * count.value
    with pytest.raises(trtsurgeon.BadInput, match="There is no GPU"):
        trtsurgeon.Engine(batched, device=count.value)


def test_threads_share_one_engine(batched):
    with trtsurgeon.Engine(batched) as engine, ThreadPoolExecutor(4) as pool:
        list(pool.map(lambda seed: assert_runs(engine, seed), range(100)))
        assert engine.replays_graph


@pytest.mark.parametrize("is_default", [False, True])
def test_it_runs_behind_the_work_on_the_callers_stream(batched, is_default):
    stream, ballast = cuda.Stream(independent=True), cuda.Buffer(1 << 28)
    handle = 0 if is_default else stream.handle.value
    buffer, tensor = on_gpu(batch(1, 0))
    with trtsurgeon.Engine(batched, stream=handle) as engine:
        for seed in range(3):
            buffer.upload(batch(1, seed))
            cuda.wait_for(cuda.DEFAULT_STREAM)
            for target in (*[ballast] * 50, buffer):
                address, size = ctypes.c_void_p(target.address), ctypes.c_size_t(target.size)
                cuda.call("cuMemsetD8Async", address, 0, size, ctypes.c_void_p(handle))
            assert_right(engine({"x": tensor}), batch(1, 0) * 0)
        assert engine.replays_graph


def test_replay_starts_after_a_capture_that_was_spoilt(batched, monkeypatch):
    engine = trtsurgeon.Engine(batched)
    assert_runs(engine, 0)
    spoil_next_capture(monkeypatch)
    assert_runs(engine, 1)
    assert not engine.replays_graph
    for seed in range(12):
        assert_runs(engine, seed)
    assert engine.replays_graph


def test_another_tools_engine_with_an_input_that_decides_a_shape(tmp_path):
    session = session_of(pick_runtime(None))
    trt, builder = session.trt, session.trt.Builder(session.logger)
    network, config = session.create_network(builder), builder.create_builder_config()
    reshape = network.add_shuffle(network.add_input("x", trt.float32, (6,)))
    reshape.set_input(1, network.add_input("shape", trt.int32, (2,)))
    reshape.get_output(0).name = "y"
    network.mark_output(reshape.get_output(0))
    profile = builder.create_optimization_profile()
    profile.set_shape_input("shape", [1, 6], [1, 6], [1, 6])
    config.add_optimization_profile(profile)
    (path := tmp_path / "foreign.engine").write_bytes(
        builder.build_serialized_network(network, config)
    )
    engine, x = trtsurgeon.Engine(path), np.arange(6, dtype=np.float32)
    for _ in range(3):
        np.testing.assert_array_equal(engine({"x": x, "shape": [1, 6]})["y"], x[None], strict=True)
