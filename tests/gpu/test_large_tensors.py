"""Offsets beyond 32 bits. Only the last image of each tensor is filled and checked."""

import ctypes
import math

import numpy as np
import pytest

from tests.support import cases, host
from tests.support.graphs import f32
from trtsurgeon import ops
from trtsurgeon.runtime import cuda

pytestmark = pytest.mark.gpu

SHAPE = (2**11 + 1, 4, 512, 512)
ROI = f32([[3, 5, 400, 300]])


@pytest.mark.parametrize(
    "op",
    [
        ops.LeakyRelu(0.1),
        ops.MaxPool((2, 2), (2, 2)),
        ops.Spp((5,)),
        ops.RoiAlign(7, 7, 2, True, False, 1.0),
    ],
    ids=str,
)
def test_the_last_image_of_over_2_31_elements(op):
    image = np.random.default_rng(0).standard_normal((1, *SHAPE[1:])).astype(np.float16)
    pools_rois = isinstance(op, ops.RoiAlign)
    (expected,) = cases.defined(op, [image, ROI, np.int32([0])] if pools_rois else [image])
    others = [ROI, np.int32([SHAPE[0] - 1])] if pools_rois else []
    plugin, inputs = host.plugin_of(op), [host.Tensor("float16", SHAPE), *host.tensors_like(others)]
    outputs = plugin.outputs(inputs)
    buffers = [
        cuda.Buffer(math.prod(t.shape) * np.dtype(t.dtype).itemsize) for t in inputs + outputs
    ]

    def tail(buffer, array):
        return ctypes.c_void_p(buffer.address + buffer.size - array.nbytes)

    for buffer, array in zip(buffers, [image, *others], strict=False):
        cuda.call(
            "cuMemcpyHtoD_v2",
            tail(buffer, array),
            ctypes.c_void_p(array.ctypes.data),
            ctypes.c_size_t(array.nbytes),
        )
    stream, found = cuda.Stream(), np.empty_like(expected)
    plugin.in_a_context().enqueue(
        inputs, outputs, [buffer.address for buffer in buffers], None, stream.handle
    )
    stream.wait()
    cuda.call(
        "cuMemcpyDtoH_v2",
        ctypes.c_void_p(found.ctypes.data),
        tail(buffers[-1], found),
        ctypes.c_size_t(found.nbytes),
    )
    np.testing.assert_allclose(found, expected, rtol=1e-3 * pools_rois, atol=1e-5 * pools_rois)
