"""An execution context with its buffers, which replays a CUDA graph when it can."""

from __future__ import annotations

import itertools
import math
import threading
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any

import numpy as np

from trtsurgeon.errors import BadInput
from trtsurgeon.pipeline.arrays import Array
from trtsurgeon.runtime import cuda
from trtsurgeon.runtime.device_inputs import DeviceInput
from trtsurgeon.runtime.loading import (
    EngineFile,
    create_context,
    current_shapes,
    engine_info,
    load_engine,
    run_failure,
)
from trtsurgeon.runtime.session import Session
from trtsurgeon.runtime.tensors import EngineTensor, check_names, check_shape, in_type_of

# After a capture fails, this many launches go without one, and this many times more after each
# further failure. Another thread may have spoilt it once, or the engine may never allow one.
_PAUSE = 8
_capturing = threading.Lock()
_bans: list[None] = []  # one for each `without_captures` that is open


@contextmanager
def without_captures() -> Iterator[None]:
    """For work in other threads that synchronizes the GPU, as a video decoder's start does.

    That would spoil a capture, and could fail itself. Engines keep the graphs that they have.
    """
    with _capturing:
        _bans.append(None)
    try:
        yield
    finally:
        _bans.pop()


class Execution:
    """It belongs to the CUDA context that is current when it is made, and when it is used."""

    def __init__(self, session: Session, file: EngineFile, stream: Any = None) -> None:
        self.engine = load_engine(session, file)
        self.info = engine_info(session, self.engine).with_names(file.path)
        # A caller's stream is never captured, since others may be adding work to it.
        self._own_stream = cuda.Stream(independent=True)
        self.stream = self._own_stream if stream is None else cuda.Stream.of(stream)
        self.context = create_context(session, self.engine)
        self._session = session
        self._buffers: dict[str, cuda.Buffer] = {}
        self._shapes: dict[str, tuple[int, ...]] = {}
        self._allocator = self._make_allocator()
        self._bound: list[tuple[int, tuple[int, ...]]] | None = None
        self._launches = 0  # with the present addresses and shapes
        self._is_data_dependent = False  # as far as is known
        self._pause, self._next_pause = 0, _PAUSE
        self._on_host: dict[str, Array | None] = {}  # inputs whose values decide shapes
        self._replay: cuda.Replay | None = None

    @property
    def replays_graph(self) -> bool:
        return self._replay is not None

    @property
    def graph(self) -> int | None:
        """The handle of the CUDA graph that `launch` would replay."""
        return self._replay.handle.value if self._replay else None

    @property
    def scratch_bytes(self) -> int:
        has_v2 = hasattr(self.engine, "device_memory_size_v2")
        return int(self.engine.device_memory_size_v2 if has_v2 else self.engine.device_memory_size)

    @property
    def buffer_bytes(self) -> int:
        return sum(buffer.size for buffer in self._buffers.values())

    def close(self) -> None:
        """Outputs that the caller still holds keep their memory."""
        self._replay = self.context = None
        self.engine = None
        self._buffers.clear()

    def read_layouts(self) -> None:
        """Other tools can build engines that want something else than dense arrays on the GPU."""
        trt = self._session.trt
        for tensor in (*self.info.inputs, *self.info.outputs):
            name = tensor.name
            is_on_host = self.engine.get_tensor_location(name) != trt.TensorLocation.DEVICE
            if is_on_host and tensor in self.info.inputs:
                self._on_host[name] = None
            elif is_on_host or self.engine.get_tensor_format(name) != trt.TensorFormat.LINEAR:
                raise BadInput(
                    f"The engine wants '{name}' in host memory or in a packed format. "
                    "Run it with your own TensorRT code, after trtsurgeon.load_plugins()."
                )

    def bind(self, inputs: Mapping[str, Any]) -> None:
        """Arrays are copied to the GPU. Device tensors are read where they lie."""
        check_names(self.info.inputs, inputs)
        self.stream.wait()  # an earlier launch may still be reading the buffers
        bound = [self._place(tensor, inputs[tensor.name]) for tensor in self.info.inputs]
        cuda.wait_for(cuda.DEFAULT_STREAM)  # our copies, and the caller's work on its tensors
        if bound == self._bound and not self._on_host:
            return
        self._bound, self._launches, self._replay = None, 0, None
        self._set_inputs(bound)
        if not self._is_data_dependent:
            self._set_outputs(bound)
        elif not self._session.is_legacy:
            self._output_shapes()  # for its error, which says more than a failed launch
        self._bound = bound

    def reads(self, address: int, shape: tuple[int, ...]) -> bool:
        """Whether its one input is bound so."""
        return self._bound == [(address, shape)]

    def _set_inputs(self, bound: list[tuple[int, tuple[int, ...]]]) -> None:
        for tensor, (address, shape) in zip(self.info.inputs, bound, strict=True):
            if -1 in tensor.shape:
                self.context.set_input_shape(tensor.name, shape)
            self.context.set_tensor_address(tensor.name, address)

    def _output_shapes(self) -> dict[str, tuple[int, ...]]:
        shapes = current_shapes(self._session, self.context, self.info)
        if isinstance(shapes, str):
            raise BadInput(
                "The inputs' shapes do not fit each other. Give the axes that they share, such as "
                f"the batch, one length. TensorRT said:\n{shapes}"
            )
        return shapes

    def _set_outputs(self, bound: list[tuple[int, tuple[int, ...]]]) -> None:
        self._shapes.update(shapes := self._output_shapes())
        if any(-1 in shape for shape in shapes.values()):
            if self._session.is_legacy:  # 8.6 can fail to run a context that was asked for one
                del self.context  # only one at a time can hold a profile
                self.context = create_context(self._session, self.engine)
                self._set_inputs(bound)
            self._leave_outputs_to_the_allocator()
            return
        for tensor in self.info.outputs:
            size = math.prod(shapes[tensor.name]) * np.dtype(tensor.dtype).itemsize
            self.context.set_tensor_address(tensor.name, self._buffer(tensor.name, size).address)

    def _leave_outputs_to_the_allocator(self) -> None:
        self._is_data_dependent = True
        for tensor in self.info.outputs:
            self._buffer(tensor.name, 0)
            self.context.set_output_allocator(tensor.name, self._allocator)

    def launch(self) -> None:
        # TensorRT finishes setting up in the first launch, so the second is the one to capture.
        if self._replay is None and self._launches and not self._is_data_dependent:
            self._capture()
        self._launches += 1
        if self._replay is not None:
            self._replay.launch(self.stream)
        else:
            self.launch_directly()

    def _capture(self) -> None:
        if self._pause:
            self._pause -= 1
            return
        with _capturing:
            if _bans:
                return
            self._replay = self._own_stream.capture(lambda: self._enqueue(self._own_stream))
        self._session.take_errors()
        if self._replay is None:
            self._pause, self._next_pause = self._next_pause, self._next_pause * _PAUSE
        else:
            self._next_pause = _PAUSE

    def launch_directly(self) -> None:
        if not self._enqueue(self.stream):
            raise run_failure(self._session.take_errors())

    def outputs(self) -> dict[str, cuda.DeviceArray]:
        """Views that the next launch overwrites."""
        self.stream.wait()
        return {
            t.name: cuda.DeviceArray(self._buffers[t.name], self._shapes[t.name], np.dtype(t.dtype))
            for t in self.info.outputs
        }

    def time(self, runs: int, calls: int = 1) -> list[float]:
        """Microseconds per launch on the device, for each of `runs` runs of `calls` launches."""
        events = [cuda.Event() for _ in range(runs + 1)]
        events[0].record(self.stream)
        for event in events[1:]:
            for _ in range(calls):
                self.launch()
            event.record(self.stream)
        self.stream.wait()
        return [end.microseconds_since(start) / calls for start, end in itertools.pairwise(events)]

    def _enqueue(self, stream: cuda.Stream) -> bool:
        return (
            bool(self.context.execute_async_v3(stream.handle.value or 0))
            and not self._session.errors
        )

    def _buffer(self, name: str, size: int) -> cuda.Buffer:
        self._buffers[name] = (self._buffers.get(name) or cuda.Buffer(size)).grown(size)
        return self._buffers[name]

    def _place(self, tensor: EngineTensor, given: Any) -> tuple[int, tuple[int, ...]]:
        view = getattr(given, "__cuda_array_interface__", None)
        if view is None or tensor.name in self._on_host:
            array = np.asarray(given)
            check_shape(tensor, array.shape)
            array = in_type_of(tensor, array)
            if tensor.name in self._on_host:
                self._on_host[tensor.name] = array
                return array.ctypes.data, array.shape
            buffer = self._buffer(tensor.name, array.nbytes)
            buffer.upload(array)
            return buffer.address, array.shape
        device = DeviceInput.of(tensor, view)
        if not device.size:
            return self._buffer(tensor.name, 0).address, device.shape
        if not cuda.is_on_this_gpu(device.address):
            raise BadInput(f"The tensor '{tensor.name}' is not on the engine's GPU. Move it there.")
        outputs = (self._buffers.get(output.name) for output in self.info.outputs)
        if any(buffer and device.overlaps(buffer.address, buffer.size) for buffer in outputs):
            raise BadInput(
                f"The tensor '{tensor.name}' is an output of this engine, which the call would "
                "overwrite while reading it. Pass a copy."
            )
        if device.stream:
            cuda.wait_for(device.stream)
        return device.address, device.shape

    def _make_allocator(self) -> Any:
        buffers, shapes = self._buffers, self._shapes

        def reallocate(_: Any, name: str, memory: int, size: int, *rest: Any) -> int:
            buffers[name] = buffers[name].grown(size)
            return buffers[name].address

        def notify_shape(_: Any, name: str, shape: Any) -> None:
            shapes[name] = tuple(shape)

        methods = {
            "reallocate_output": reallocate,
            "reallocate_output_async": reallocate,
            "notify_shape": notify_shape,
        }
        return type("Allocator", (self._session.trt.IOutputAllocator,), methods)()
