"""Migrated nodes against NVIDIA's own plugins, which TensorRT 8 still carries."""

import numpy as np
import pytest

import trtsurgeon
from tests.gpu.building import build
from tests.support.foreign import examples
from tests.support.graphs import save

pytestmark = pytest.mark.gpu


@pytest.mark.parametrize("name", examples())
def test_ours_equals_nvidias(name):
    model, feed = examples()[name]
    theirs = trtsurgeon.Engine(build(save(model), "theirs.engine").engine)(feed)
    trtsurgeon.replace("model.onnx")
    ours = trtsurgeon.Engine(build().engine)(feed)
    assert all(array.any() for array in theirs.values())
    for output, array in theirs.items():
        np.testing.assert_allclose(ours[output], array, rtol=1e-5, atol=1e-5, strict=True)
