"""Stand-ins for CUDA's driver and for TensorRT, with two GPUs whose memory is the host's.

The driver asserts that each thing is used in the context that it was made in. The one engine takes
`x`, and gives it back as `y` with rows of zeros behind it.
"""

import ctypes
import itertools
import threading
from types import SimpleNamespace

import numpy as np

ROWS = 6  # of `y`


def plain(argument):
    return getattr(argument, "_obj", getattr(argument, "value", argument))


class Driver:
    """The context of GPU n has the handle n + 1."""

    def __init__(self):
        self.owners, self.memory, self.graphs, self.launched_on = {}, {}, {}, []
        self.captures, self.spoilt, self.capturing = 0, 0, {}
        self._thread, self._handles = threading.local(), itertools.count(100)

    @property
    def stack(self):
        return vars(self._thread).setdefault("stack", [])

    def __getattr__(self, name):
        method = object.__getattribute__(self, name.removeprefix("cu").removesuffix("_v2"))
        return lambda *arguments: method(*map(plain, arguments)) or 0

    def check(self, *handles):
        assert all(self.owners[handle] == self.stack[-1] for handle in handles)

    def create(self, made, *_, handle=None):
        made.value = handle or next(self._handles)
        self.owners[made.value] = self.stack[-1]

    def destroy(self, handle):
        self.check(handle)
        del self.owners[handle]

    StreamCreate = EventCreate = create
    StreamDestroy = EventDestroy = MemFree = MemFreeHost = GraphDestroy = GraphExecDestroy = destroy

    def CtxGetCurrent(self, handle):
        handle.value = self.stack[-1] if self.stack else None

    def CtxPushCurrent(self, handle):
        self.stack.append(handle)

    CtxSetCurrent = CtxPushCurrent

    def CtxPopCurrent(self, _):
        self.stack.pop()

    def CtxGetDevice(self, device):
        device.value = self.stack[-1]

    def DeviceGetCount(self, count):
        count.value = 2

    def DeviceGet(self, device, number):
        device.value = number

    def DevicePrimaryCtxRetain(self, handle, device):
        handle.value = device + 1

    def MemAlloc(self, made, size, *_):
        block = np.full(size + 256, 0xA5, np.uint8)
        self.create(made, handle=block.ctypes.data + -block.ctypes.data % 256)
        self.memory[made.value] = block

    MemHostAlloc = MemAlloc

    def PointerGetAttribute(self, device, _, address):
        device.value = self.owners[address]

    def MemcpyHtoD(self, target, source, size):
        self.check(target)
        ctypes.memmove(target, source, size)

    def MemcpyDtoH(self, target, source, size):
        self.check(source)
        ctypes.memmove(target, source, size)

    def StreamGetCtx(self, stream, context):
        context.value = self.owners[stream]

    def StreamSynchronize(self, stream):
        self.check(*{stream} - {1})

    def StreamBeginCapture(self, stream, _):
        self.captures += 1
        self.capturing[stream] = None

    def StreamEndCapture(self, stream, graph):
        work = self.capturing.pop(stream)
        if self.spoilt:
            self.spoilt -= 1
            return 901
        self.create(graph)
        self.graphs[graph.value] = work

    def GraphInstantiateWithFlags(self, made, graph, _):
        self.create(made)
        self.graphs[made.value] = self.graphs[graph]

    def GraphLaunch(self, graph, stream):
        self.check(graph)
        self.launch(self.graphs[graph], stream)

    def launch(self, work, stream):
        self.check(stream)
        if stream in self.capturing:
            self.capturing[stream] = work
        else:
            self.launched_on.append(stream)
            work()


class Network:
    """An engine, and its one execution context. Where `x` starts with NaN, it logs an error."""

    name, num_io_tensors = "", 2
    get_tensor_name = "xy".__getitem__
    get_tensor_mode = {"x": "input", "y": "output"}.get

    def __init__(self, driver, logger):
        self._driver, self._logger, self._addresses = driver, logger, {}
        self._context = driver.stack[-1]
        self.set_tensor_address = self._addresses.__setitem__
        self.get_tensor_location = self.get_tensor_format = lambda name: "plain"
        self.get_tensor_dtype = lambda name: SimpleNamespace(name="FLOAT")
        self.get_tensor_shape = {"x": (1, 2), "y": (1, ROWS)}.get
        self.create_execution_context = lambda: self

    def execute_async_v3(self, stream):
        assert self._driver.stack[-1] == self._context
        x, y = self._addresses["x"], self._addresses["y"]
        if np.isnan(ctypes.c_float.from_address(x).value):
            self._logger.log(0, "a plugin failed")
        self._driver.launch(lambda: ctypes.memmove(ctypes.memset(y, 0, 4 * ROWS), x, 8), stream)
        return True


def tensorrt(driver):
    def runtime(logger):
        return SimpleNamespace(deserialize_cuda_engine=lambda _: Network(driver, logger))

    return SimpleNamespace(
        __version__="10.3.0",
        ILogger=type("ILogger", (), {"Severity": SimpleNamespace(ERROR=1, INFO=3)}),
        IOutputAllocator=object,
        Runtime=runtime,
        TensorIOMode=SimpleNamespace(INPUT="input"),
        TensorLocation=SimpleNamespace(DEVICE="plain"),
        TensorFormat=SimpleNamespace(LINEAR="plain"),
    )
