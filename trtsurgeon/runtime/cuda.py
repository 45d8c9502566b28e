"""The few calls of the CUDA driver that running and timing an engine needs."""

from __future__ import annotations

import ctypes
import math
import weakref
from collections.abc import Callable
from contextlib import suppress
from ctypes import byref, c_size_t, c_void_p
from functools import cache
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from trtsurgeon.errors import BadInput, MachineLacks
from trtsurgeon.pipeline.arrays import Array

_CAPTURE_THIS_THREAD = 1
_POINTER_DEVICE = 9
_H264, _CHROMA_420 = 4, 1
DEFAULT_STREAM = 1


@cache
def _driver() -> ctypes.CDLL:
    driver = ctypes.CDLL("libcuda.so.1")
    driver.cuInit(0)
    return driver


def _status(name: str, *args: Any) -> int:
    return int(getattr(_driver(), name)(*args))


def call(name: str, *args: Any) -> None:
    if status := _status(name, *args):
        text = ctypes.c_char_p()
        _status("cuGetErrorString", status, byref(text))
        raise MachineLacks(
            f"CUDA failed in {name}: {(text.value or b'').decode()}. Check the GPU with nvidia-smi."
        )


class Context:
    """A GPU's context, which is the calling thread's current one inside a `with` block."""

    def __init__(self, handle: c_void_p) -> None:
        self.handle = handle

    @classmethod
    def current(cls) -> Context:
        """The calling thread's. A thread that has none gets that of GPU 0, as in CUDA's runtime."""
        handle = c_void_p()
        call("cuCtxGetCurrent", byref(handle))
        if not handle:
            call("cuCtxSetCurrent", handle := _primary_context(0))
        return cls(handle)

    @classmethod
    def of_device(cls, device: int) -> Context:
        """The one that TensorRT, PyTorch and CuPy share on that GPU."""
        count = ctypes.c_int()
        call("cuDeviceGetCount", byref(count))
        if not 0 <= device < count.value:
            raise BadInput(
                f"There is no GPU {device}: CUDA sees {count.value}, numbered from 0. "
                "Choose another device, or check CUDA_VISIBLE_DEVICES."
            )
        return cls(_primary_context(device))

    def __enter__(self) -> None:
        call("cuCtxPushCurrent_v2", self.handle)

    def __exit__(self, *exception: object) -> None:
        _status("cuCtxPopCurrent_v2", byref(c_void_p()))


@cache
def _primary_context(number: int) -> c_void_p:
    device, handle = ctypes.c_int(), c_void_p()
    call("cuDeviceGet", byref(device), number)
    call("cuDevicePrimaryCtxRetain", byref(handle), device)
    return handle


def current_device() -> int:
    device = ctypes.c_int()
    call("cuCtxGetDevice", byref(device))
    return device.value


def free_memory() -> int:
    """In bytes, on the current GPU."""
    free, total = c_size_t(), c_size_t()
    call("cuMemGetInfo_v2", byref(free), byref(total))
    return free.value


def decoder_units() -> int:
    """How many NVDEC engines of the current GPU decode H.264. 0 without their library."""
    try:
        nvdec = ctypes.CDLL("libnvcuvid.so.1")
    except OSError:
        return 0
    # CUVIDDECODECAPS starts with a codec and a chroma format. Its bytes 24 and 25 say whether they
    # are supported, and by how many engines.
    capabilities = np.zeros(32, np.int32)
    capabilities[:2] = _H264, _CHROMA_420
    failed = nvdec.cuvidGetDecoderCaps(c_void_p(capabilities.ctypes.data))
    is_supported, units = capabilities.view(np.uint8)[24:26].tolist()
    return 0 if failed or not is_supported else max(int(units), 1)


def wait_for(stream: int) -> None:
    call("cuStreamSynchronize", c_void_p(stream))


def is_on_this_gpu(address: int) -> bool:
    owner = ctypes.c_int()
    unknown = _status("cuPointerGetAttribute", byref(owner), _POINTER_DEVICE, c_void_p(address))
    return not unknown and owner.value == current_device()


def _create(owner: object, destroy: str, create: str, *args: Any) -> c_void_p:
    """In the current context. It is destroyed with its owner, in whichever thread that ends."""
    context, handle = Context.current(), c_void_p()
    call(create, byref(handle), *args)
    weakref.finalize(owner, _destroy, context, destroy, handle).atexit = False
    return handle


def _destroy(context: Context, destroy: str, handle: c_void_p) -> None:
    with suppress(MachineLacks), context:
        _status(destroy, handle)


class Buffer:
    def __init__(self, size: int) -> None:
        self.size = max(size, 1)  # TensorRT wants an address for an empty tensor too
        self.context = Context.current()
        self.address = (
            _create(self, "cuMemFree_v2", "cuMemAlloc_v2", c_size_t(self.size)).value or 0
        )

    def grown(self, size: int) -> Buffer:
        """This one if it is large enough, or else a new one with no room to spare."""
        return self if size <= self.size else Buffer(size)

    def upload(self, array: Array) -> None:
        if array.nbytes:
            call(
                "cuMemcpyHtoD_v2",
                c_void_p(self.address),
                c_void_p(array.ctypes.data),
                c_size_t(array.nbytes),
            )


class HostArrays:
    """Arrays in page-locked memory, which the GPU reads and writes by itself.

    Each is valid until the next is taken, and only while this object lives.
    """

    def __init__(self) -> None:
        self.last: Array = np.empty(0, np.uint8)
        self._bytes = self.last
        self._owner: _HostMemory | None = None

    def take(self, shape: tuple[int, ...], dtype: DTypeLike) -> Array:
        size = math.prod(shape) * np.dtype(dtype).itemsize
        if size > self._bytes.size:
            self._owner = _HostMemory(max(size, 2 * self._bytes.size))
            self._bytes = self._owner.bytes
        self.last = self._bytes[:size].view(dtype).reshape(shape)
        return self.last


class _HostMemory:
    def __init__(self, size: int) -> None:
        handle = _create(self, "cuMemFreeHost", "cuMemHostAlloc", c_size_t(size), 0)
        self.bytes = np.ctypeslib.as_array((ctypes.c_uint8 * size).from_address(handle.value or 0))


class DeviceArray:
    """A tensor on the GPU, which PyTorch, CuPy and others take without a copy."""

    def __init__(self, buffer: Buffer, shape: tuple[int, ...], dtype: np.dtype[Any]) -> None:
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
        with self._buffer.context:
            return self.copy_to(np.empty(self.shape, self.dtype))

    def copy_to(self, array: Array) -> Array:
        """A contiguous one of the same size. The tensor's context must be the current one."""
        if array.nbytes:
            call(
                "cuMemcpyDtoH_v2",
                c_void_p(array.ctypes.data),
                c_void_p(self._buffer.address),
                c_size_t(array.nbytes),
            )
        return array


def handle_of(stream: Any) -> int:
    """From the protocol of cuda-python, from PyTorch's or CuPy's stream, or from a bare handle."""
    if hasattr(stream, "__cuda_stream__"):
        return int(stream.__cuda_stream__()[1])
    handle = getattr(stream, "cuda_stream", getattr(stream, "ptr", stream))
    if not isinstance(handle, int) or isinstance(handle, bool) or handle < 0:
        raise BadInput(
            f"{stream!r} is not a CUDA stream. Pass PyTorch's or CuPy's, or a handle as an int."
        )
    return handle


class Stream:
    """Unless `independent`, it waits for the default stream, where copies and frameworks work.

    Such a stream also makes other threads' work on the default stream fail while it is captured.
    """

    def __init__(self, independent: bool = False) -> None:
        self.handle = _create(self, "cuStreamDestroy_v2", "cuStreamCreate", int(independent))
        self._owner: object = None  # of a handle that is a caller's

    @classmethod
    def of(cls, given: Any) -> Stream:
        """A caller's stream in the current context. It stays the caller's to destroy."""
        stream, context = cls.__new__(cls), c_void_p()
        stream.handle, stream._owner = c_void_p(handle_of(given)), given
        call("cuStreamGetCtx", stream.handle, byref(context))
        if context.value != Context.current().handle.value:
            raise BadInput("The stream is not on the engine's GPU. Give its GPU as `device`.")
        return stream

    def wait(self) -> None:
        call("cuStreamSynchronize", self.handle)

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
        self.handle = _create(
            self, "cuGraphExecDestroy", "cuGraphInstantiateWithFlags", graph, ctypes.c_ulonglong(0)
        )

    def launch(self, stream: Stream | None = None) -> None:
        """By default on the stream that it was captured on."""
        call("cuGraphLaunch", self.handle, (stream or self._stream).handle)


class Event:
    def __init__(self) -> None:
        self.handle = _create(self, "cuEventDestroy_v2", "cuEventCreate", 0)

    def record(self, stream: Stream) -> None:
        call("cuEventRecord", self.handle, stream.handle)

    def microseconds_since(self, start: Event) -> float:
        milliseconds = ctypes.c_float()
        call("cuEventElapsedTime", byref(milliseconds), start.handle, self.handle)
        return milliseconds.value * 1000
