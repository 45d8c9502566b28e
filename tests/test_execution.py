"""What `Execution` asks of TensorRT's contexts, with stand-ins for those and for the GPU."""

import weakref
from types import SimpleNamespace
from unittest.mock import Mock

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from trtsurgeon.engine import cuda, execution
from trtsurgeon.engine.running import EngineInfo, EngineTensor
from trtsurgeon.lowering.profiles import Profile

INFO = EngineInfo(
    (EngineTensor("scores", "float32", (-1,), Profile((1,), (4,), (9,))),),
    (EngineTensor("copy", "float32", (-1,)), EngineTensor("kept", "float32", (-1,))),
    note=None,
    has_int64=False,
)
lengths = st.lists(st.integers(1, 9), min_size=1, max_size=6)


class Context:
    """As on TensorRT 8.6, it does not run once it was asked for a shape that the data decides."""

    def __init__(self, is_data_dependent):
        self._is_data_dependent, self._was_asked = is_data_dependent, False
        self._length, self._addresses, self._allocators = None, {}, {}

    def set_input_shape(self, name, shape):
        (self._length,) = shape

    def set_tensor_address(self, name, address):
        self._addresses[name] = address

    def set_output_allocator(self, name, allocator):
        self._allocators[name] = allocator

    def get_tensor_shape(self, name):
        if name == "kept" and self._is_data_dependent:
            self._was_asked = True
            return (-1,)
        return (self._length,)

    def execute_async_v3(self, stream):
        if self._was_asked or {*self._addresses, *self._allocators} != {"scores", "copy", "kept"}:
            return False
        for name, allocator in self._allocators.items():
            length = self._length // 2 if name == "kept" else self._length
            allocator.reallocate_output(name, 0, 4 * length, 256)
            allocator.notify_shape(name, (length,))
        return True


class Engine:
    def __init__(self, is_data_dependent):
        self._is_data_dependent, self._contexts = is_data_dependent, weakref.WeakSet()

    def create_execution_context(self):
        assert not self._contexts, "TensorRT 8.6 gives a profile to one context at a time"
        self._contexts.add(context := Context(self._is_data_dependent))
        return context


@pytest.fixture
def execution_of(monkeypatch):
    monkeypatch.setattr(cuda, "Buffer", lambda size: Mock(size=size, address=256))
    monkeypatch.setattr(cuda, "Stream", lambda independent: Mock())
    monkeypatch.setattr(cuda, "wait_for", bool)
    monkeypatch.setattr(execution, "load_engine", lambda _, engine: engine)
    monkeypatch.setattr(execution, "engine_info", lambda *_: INFO)
    trt = SimpleNamespace(IOutputAllocator=object)
    session = SimpleNamespace(trt=trt, errors=[], take_errors=str)
    return lambda engine: execution.Execution(session, engine)


def shapes_after(running, length):
    running.bind({"scores": np.zeros(length, np.float32)})
    running.launch()
    return {name: array.shape for name, array in running.outputs().items()}


@given(lengths=lengths)
def test_data_dependent_shapes_follow_each_input(execution_of, lengths):
    running = execution_of(Engine(is_data_dependent=True))
    for length in lengths:
        for _ in range(2):
            assert shapes_after(running, length) == {"copy": (length,), "kept": (length // 2,)}
        assert not running.replays_graph


@given(lengths=lengths)
def test_other_shapes_replay_from_the_second_launch(execution_of, lengths):
    running = execution_of(Engine(is_data_dependent=False))
    for last, length in zip([None, *lengths], lengths, strict=False):
        assert shapes_after(running, length) == {"copy": (length,), "kept": (length,)}
        assert running.replays_graph == (length == last)
