"""What `Execution` asks of TensorRT's contexts, with stand-ins for those and for the GPU."""

import weakref
from pathlib import Path
from types import SimpleNamespace
from unittest.mock import Mock

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from trtsurgeon.errors import BadInput
from trtsurgeon.runtime import cuda, execution
from trtsurgeon.runtime.loading import EngineInfo
from trtsurgeon.runtime.tensors import EngineTensor, Profile

MISFIT = 10  # a length that the profile takes, and the network does not
INFO = EngineInfo(
    (EngineTensor("scores", "float32", (-1,), Profile((1,), (4,), (MISFIT,))),),
    (EngineTensor("copy", "float32", (-1,)), EngineTensor("kept", "float32", (-1,))),
    note=None,
    has_int64=False,
)
lengths = st.lists(st.integers(1, 9), min_size=1, max_size=6)


class Context:
    """On TensorRT 8.6, it does not run once it was asked for a shape that the data decides."""

    def __init__(self, is_data_dependent, session):
        self._is_data_dependent, self._session, self._was_asked = is_data_dependent, session, False
        self._length, self._addresses, self._allocators = None, {}, {}

    def set_input_shape(self, name, shape):
        (self._length,) = shape

    def set_tensor_address(self, name, address):
        self._addresses[name] = address

    def set_output_allocator(self, name, allocator):
        self._allocators[name] = allocator

    def get_tensor_shape(self, name):
        if self._length == MISFIT:
            self._session.errors.append("dimensions must be equal")
        if name == "kept" and self._is_data_dependent:
            self._was_asked = self._session.is_legacy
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
    path = Path("model.engine")

    def __init__(self, is_data_dependent, is_legacy):
        self._is_data_dependent, self._contexts = is_data_dependent, weakref.WeakSet()
        trt, errors = SimpleNamespace(IOutputAllocator=object), []
        self.session = SimpleNamespace(
            trt=trt, errors=errors, take_errors=lambda: "\n".join(errors), is_legacy=is_legacy
        )

    def create_execution_context(self):
        assert not self._contexts, "TensorRT 8.6 gives a profile to one context at a time"
        self._contexts.add(context := Context(self._is_data_dependent, self.session))
        return context


class Buffer(cuda.Buffer):
    def __init__(self, size):
        self.size, self.address = size, 256

    def upload(self, array):
        assert array.nbytes <= self.size


@pytest.fixture
def execution_of(monkeypatch):
    monkeypatch.setattr(cuda, "Buffer", Buffer)
    monkeypatch.setattr(cuda, "Stream", lambda independent: Mock())
    monkeypatch.setattr(cuda, "wait_for", bool)
    monkeypatch.setattr(execution, "load_engine", lambda _, engine: engine)
    monkeypatch.setattr(execution, "engine_info", lambda *_: INFO)
    return lambda engine: execution.Execution(engine.session, engine)


def shapes_after(running, length):
    running.bind({"scores": np.zeros(length, np.float32)})
    running.launch()
    return {name: array.shape for name, array in running.outputs().items()}


@given(lengths=lengths, is_legacy=st.booleans())
def test_data_dependent_shapes_follow_each_input(execution_of, lengths, is_legacy):
    running = execution_of(Engine(is_data_dependent=True, is_legacy=is_legacy))
    for length in lengths:
        for _ in range(2):
            assert shapes_after(running, length) == {"copy": (length,), "kept": (length // 2,)}
        assert not running.replays_graph


@given(lengths=lengths, is_legacy=st.booleans())
def test_other_shapes_replay_from_the_second_launch(execution_of, lengths, is_legacy):
    running = execution_of(Engine(is_data_dependent=False, is_legacy=is_legacy))
    for last, length in zip([None, *lengths], lengths, strict=False):
        assert shapes_after(running, length) == {"copy": (length,), "kept": (length,)}
        assert running.replays_graph == (length == last)


@pytest.mark.parametrize("is_data_dependent", [False, True])
def test_tensorrt_10_keeps_its_context_and_names_a_misfit_on_any_call(
    execution_of, is_data_dependent
):
    running = execution_of(Engine(is_data_dependent, is_legacy=False))
    context = weakref.ref(running.context)
    shapes_after(running, 4)
    assert running.context is context()
    with pytest.raises(BadInput, match="do not fit each other"):
        shapes_after(running, MISFIT)
