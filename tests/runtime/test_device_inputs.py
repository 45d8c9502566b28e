"""What `Engine` makes of a `__cuda_array_interface__`. numpy's own has the same fields."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from trtsurgeon import BadInput
from trtsurgeon.runtime.device_inputs import DeviceInput
from trtsurgeon.runtime.tensors import EngineTensor, Profile

TENSOR = EngineTensor("x", "float32", (-1, -1), Profile((0, 0), (2, 2), (4, 4)))


def view(array, address=4096):
    return array.__array_interface__ | {"data": (address, False), "strides": array.strides}


@given(st.slices(4), st.slices(4), st.booleans())
def test_exactly_the_contiguous_views_are_taken(rows, columns, transposed):
    whole = np.zeros((4, 4), np.float32)
    array = (whole.T if transposed else whole)[rows, columns]
    if array.flags.c_contiguous:
        taken = DeviceInput.of(TENSOR, view(array))
        assert (taken.shape, taken.size) == (array.shape, array.nbytes)
    else:
        with pytest.raises(BadInput, match="not contiguous"):
            DeviceInput.of(TENSOR, view(array))


@pytest.mark.parametrize(
    ("shape", "dtype", "address", "message"),
    [
        ((2, 2), "float16", 4096, "float16, not float32"),
        ((2, 2), ">f4", 4096, "not float32"),
        ((2, 2), "float32", 4100, "multiple of 256"),
        ((5, 2), "float32", 4096, "the engine takes"),
    ],
)
def test_refusals(shape, dtype, address, message):
    with pytest.raises(BadInput, match=message):
        DeviceInput.of(TENSOR, view(np.zeros(shape, dtype), address))


def test_overlap():
    taken = DeviceInput.of(TENSOR, view(np.zeros((2, 2), np.float32)))
    assert [taken.overlaps(start, 8) for start in (4088, 4089, 4111, 4112)] == [
        False,
        True,
        True,
        False,
    ]
