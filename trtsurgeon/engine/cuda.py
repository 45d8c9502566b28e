"""The few calls of the CUDA driver that running and timing an engine needs."""

from __future__ import annotations

import ctypes
import math
import weakref
from collections.abc import Callable
from ctypes import byref, c_size_t, c_void_p
from functools import cache
from typing import Any

import numpy as np

from trtsurgeon.errors import MachineLacks
from trtsurgeon.graph import Array, DType

_CAPTURE_THIS_THREAD = 1
_POINTER_DEVICE = 9
_HOST_MEMORY, _DEVICE_MEMORY = 1, 2
DEFAULT_STREAM = 1


@cache
def _driver() -> tuple[ctypes.CDLL, c_void_p]:
    driver, context = ctypes.CDLL("libcuda.so.1"), c_void_p()
    driver.cuInit(0)
    driver.cuDevicePrimaryCtxRetain(byref(context), 0)
    return driver, context


def _status(name: str, *args: Any) -> int:
    driver, context = _driver()
    current = c_void_p()
    driver.cuCtxGetCurrent(byref(current))
    if not current:
        driver.cuCtxSetCurrent(context)
    return int(getattr(driver, name)(*args))


def call(name: str, *args: Any) -> None:
    if status := _status(name, *args):
        text = ctypes.c_char_p()
        _status("cuGetErrorString", status, byref(text))
        raise MachineLacks(
            f"CUDA failed in {name}: {(text.value or b'').decode()}. Check the GPU with nvidia-smi."
        )


def wait_for(stream: int) -> None:
    call("cuStreamSynchronize", c_void_p(stream))


def is_on_this_gpu(address: int) -> bool:
    ours, theirs = ctypes.c_int(), ctypes.c_int()
    call("cuCtxGetDevice", byref(ours))
    unknown = _status("cuPointerGetAttribute", byref(theirs), _POINTER_DEVICE, c_void_p(address))
    return not unknown and ours.value == theirs.value


def _create(owner: object, destroy: str, create: str, *args: Any) -> c_void_p:
    handle = c_void_p()
    call(create, byref(handle), *args)
    weakref.finalize(owner, _status, destroy, handle).atexit = False
    return handle


class Buffer:
    def __init__(self, size: int) -> None:
        self.size = max(size, 1)  # TensorRT wants an address for an empty tensor too
        self.address = (
            _create(self, "cuMemFree_v2", "cuMemAlloc_v2", c_size_t(self.size)).value or 0
        )

    def upload(self, array: Array) -> None:
        if array.nbytes:
            call(
                "cuMemcpyHtoD_v2",
                c_void_p(self.address),
                c_void_p(array.ctypes.data),
                c_size_t(array.nbytes),
            )


class HostBuffer:
    """Page-locked memory, which the GPU copies from and to by itself."""

    def __init__(self, size: int) -> None:
        self.size = max(size, 1)
        handle = _create(self, "cuMemFreeHost", "cuMemHostAlloc", c_size_t(self.size), 0)
        self.address = handle.value or 0
        # Views of it are valid only while the buffer lives.
        self.bytes = np.ctypeslib.as_array((ctypes.c_uint8 * self.size).from_address(self.address))


class DeviceArray:
    """A tensor on the GPU, which PyTorch, CuPy and others take without a copy."""

    def __init__(self, buffer: Buffer, shape: tuple[int, ...], dtype: DType) -> None:
        self._buffer, self.shape, self.dtype = buffer, shape, dtype

    @property
    def address(self) -> int:
        return self._buffer.address

    @property
    def __cuda_array_interface__(self) -> dict[str, Any]:
        address = self.address if math.prod(self.shape) else 0
        return {
            "version": 3,
            "shape": self.shape,
            "typestr": self.dtype.str,
            "data": (address, False),
        }

    def numpy(self) -> Array:
        array = np.empty(self.shape, self.dtype)
        if array.nbytes:
            call(
                "cuMemcpyDtoH_v2",
                c_void_p(array.ctypes.data),
                c_void_p(self._buffer.address),
                c_size_t(array.nbytes),
            )
        return array


class Stream:
    """Unless `independent`, it waits for the default stream, where copies and frameworks work.

    Such a stream also makes other threads' work on the default stream fail while it is captured.
    """

    def __init__(self, independent: bool = False) -> None:
        self.handle = _create(self, "cuStreamDestroy_v2", "cuStreamCreate", int(independent))

    def wait(self) -> None:
        call("cuStreamSynchronize", self.handle)

    def copy(self, target: int, source: int, size: int) -> None:
        """Between any two of the GPU's memory and page-locked memory, without waiting."""
        if size:
            call("cuMemcpyAsync", c_void_p(target), c_void_p(source), c_size_t(size), self.handle)

    def upload_runs(self, target: int, source: int, size: int, pitch: int, count: int) -> None:
        """`count` runs of `size` bytes, which start `pitch` apart on both sides."""
        # CUDA_MEMCPY2D gives each side an x, y, kind, host and device address, array and pitch.
        host = 0, 0, _HOST_MEMORY, source, 0, 0, pitch
        device = 0, 0, _DEVICE_MEMORY, 0, target, 0, pitch
        call("cuMemcpy2DAsync_v2", (c_size_t * 16)(*host, *device, size, count), self.handle)

    def capture(self, enqueue: Callable[[], bool]) -> Replay | None:
        """What `enqueue` launches as a CUDA graph, or None if it fails or waits on the host."""
        graph = c_void_p()
        call("cuStreamBeginCapture_v2", self.handle, _CAPTURE_THIS_THREAD)
        try:
            enqueued = enqueue()
        finally:
            failed = _status("cuStreamEndCapture", self.handle, byref(graph))
        replay = Replay(graph, self) if enqueued and not failed else None
        if graph:
            call("cuGraphDestroy", graph)
        return replay


class Replay:
    def __init__(self, graph: c_void_p, stream: Stream) -> None:
        self._stream = stream
        self._handle = _create(
            self, "cuGraphExecDestroy", "cuGraphInstantiateWithFlags", graph, ctypes.c_ulonglong(0)
        )

    def launch(self) -> None:
        call("cuGraphLaunch", self._handle, self._stream.handle)


class Event:
    def __init__(self) -> None:
        self._handle = _create(self, "cuEventDestroy_v2", "cuEventCreate", 0)

    def record(self, stream: Stream) -> None:
        call("cuEventRecord", self._handle, stream.handle)

    def microseconds_since(self, start: Event) -> float:
        milliseconds = ctypes.c_float()
        call("cuEventElapsedTime", byref(milliseconds), start._handle, self._handle)
        return milliseconds.value * 1000
