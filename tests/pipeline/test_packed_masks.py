"""Masks that are packed and cut give their pixels back."""

import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from trtsurgeon.pipeline.packed_masks import PackedMasks


@given(
    st.integers(0, 4),
    st.integers(1, 9),
    st.integers(1, 100),
    st.sampled_from([0, 0.004, 0.5]),
    st.integers(0, 99),
)
def test_any_choice_of_masks_unpacks_to_the_same_pixels(count, height, width, density, seed):
    random = np.random.default_rng(seed)
    masks = random.random((count, height, width)) < density
    packed, rows = PackedMasks.of(masks), random.permutation(count)[::2]
    np.testing.assert_array_equal(packed.unpack(), masks)
    np.testing.assert_array_equal(packed[rows].unpack(), masks[rows])
    assert packed.have_pixels().tolist() == masks.any((1, 2)).tolist()


def test_only_the_words_around_the_pixels_are_kept():
    masks = np.zeros((1, 640, 640), bool)
    masks[0, 10:13, 70:100] = True
    packed = PackedMasks.of(masks)
    assert (packed.windows.tolist(), len(packed.words)) == ([[2, 10, 4, 13]], 6)
