"""A plugin's inputs, outputs and workspace on the GPU, in TensorRT's formats."""

import numpy as np

from tests.support import host
from trtsurgeon.runtime import cuda

POISON = 0xA5
NAN = 0xFF
VECTORS = {host.CHW2: 2, host.CHW4: 4, host.CHW16: 16, host.CHW32: 32}
CHANNELS_LAST = {host.HWC: 1, host.HWC8: 8, host.HWC16: 16}


def to_format(array, format_):
    if format_ == host.LINEAR:
        return np.asarray(array, order="C")
    lanes = VECTORS.get(format_) or CHANNELS_LAST[format_]
    padded = np.pad(array, [(0, 0), (0, -array.shape[1] % lanes), (0, 0), (0, 0)])
    n, channels, *size = padded.shape
    grouped = (
        padded.reshape(n, channels // lanes, lanes, *size)
        if format_ in VECTORS
        else padded[:, None]
    )
    return np.ascontiguousarray(np.moveaxis(grouped, 2, -1))


def from_format(stored, tensor):
    if tensor.format == host.LINEAR:
        return stored
    n, groups, height, width, lanes = stored.shape
    return np.moveaxis(stored, -1, 2).reshape(n, groups * lanes, height, width)[
        :, : tensor.shape[1]
    ]


def on_gpu(array):
    return cuda.DeviceArray(on_device(np.ascontiguousarray(array)), array.shape, array.dtype)


def on_device(array):
    buffer = cuda.Buffer(array.nbytes)
    buffer.upload(array)
    return buffer


def poisoned(size, poison):
    return on_device(np.full(size, poison, np.uint8))


class Call:
    """Whatever the plugin is to write is poison first."""

    def __init__(self, plugin, arrays, inputs, outputs, poison=POISON):
        self._inputs, self._outputs = inputs, outputs
        self._stored = [to_format(np.empty(t.shape, t.dtype), t.format) for t in outputs]
        given = [to_format(array, t.format) for array, t in zip(arrays, inputs, strict=True)]
        self._written = [poisoned(array.nbytes, poison) for array in self._stored]
        self._buffers = [*map(on_device, given), *self._written]
        # TensorRT passes null for an empty tensor.
        pairs = zip(self._buffers, given + self._stored, strict=True)
        self._addresses = [buffer.address if array.size else None for buffer, array in pairs]
        self._workspace = poisoned(plugin.workspace(inputs, outputs), poison)
        self.stream = cuda.Stream()

    def enqueue(self, context):
        where = self._addresses, self._workspace.address, self.stream.handle
        context.enqueue(self._inputs, self._outputs, *where)
        return True

    def results(self):
        self.stream.wait()
        return [
            from_format(cuda.DeviceArray(buffer, array.shape, array.dtype).numpy(), tensor)
            for buffer, array, tensor in zip(
                self._written, self._stored, self._outputs, strict=True
            )
        ]
