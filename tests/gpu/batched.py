"""A model of one plugin with an open batch, and what it must give."""

import contextlib
import os
from pathlib import Path

import numpy as np

from tests.support.graphs import f32
from trtsurgeon.runtime import cuda

BATCHED = """(float[N,3,8,8] x) => (float[N,3,8,8] y, float[N] peak) {
    y = LeakyRelu<alpha=0.25>(x)  peak = ReduceMax<axes=[1,2,3], keepdims=0>(y) }"""


@contextlib.contextmanager
def inside(folder):
    before = Path.cwd()
    os.chdir(folder)
    try:
        yield
    finally:
        os.chdir(before)


def batch(size, seed):
    return f32(np.random.default_rng(seed).normal(size=(size, 3, 8, 8)))


def on_gpu(array):
    buffer = cuda.Buffer(array.nbytes)
    buffer.upload(array)
    return buffer, cuda.DeviceArray(buffer, array.shape, array.dtype)


def assert_right(outputs, x):
    y = np.where(x > 0, x, x * 0.25)
    for name, expected in (("y", y), ("peak", y.max((1, 2, 3)))):
        found = outputs[name]
        found = found if isinstance(found, np.ndarray) else found.numpy()
        np.testing.assert_array_equal(found, expected, strict=True)
