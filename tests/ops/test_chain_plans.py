"""What a Draft rewrites, against ONNX's own nodes on the same arrays."""

import numpy as np
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.support.cases import defined
from tests.support.drawing import pick
from trtsurgeon.graph.probing import Probe, scratch
from trtsurgeon.ops.chain import Draft, steps

seeds = given(seed=st.integers(0, 2**32))


def whole_numbers(rng, *shape):
    """Their sums are exact in half."""
    return rng.integers(-2, 3, shape).astype(np.float32)


def pair(rng, low, high):
    return tuple(rng.integers(low, high + 1, 2).tolist())


def by_onnx(op, x, *constants, **attributes):
    b, inputs = scratch(x)
    return Probe(inputs, [b.op(op, *inputs, *constants, **attributes)]).run(x)[0]


def by_chain(x, channels, write):
    draft = Draft()
    source, target = draft.buffer(x.shape[1]), draft.buffer(channels)
    draft.load(source, x.shape[1])
    write(draft, target, [source])
    draft.store(target, channels, steps.Form.PLANAR_FLOAT)
    chain, weights = draft.finish()
    return chain, defined(chain, [x, weights])[0]


@seeds
@settings(max_examples=30)
def test_a_convolution_of_any_groups(seed):
    rng = np.random.default_rng(seed)
    groups, depth, each = pick(rng, (1, 24, 8), (8, 1, 1), (8, 1, 2), (12, 4, 4), (2, 8, 16))
    x, bias = whole_numbers(rng, 2, groups * depth, 9, 11), whole_numbers(rng, groups * each)
    filters = whole_numbers(rng, groups * each, depth, *pair(rng, 1, 3))
    window = {"strides": pair(rng, 1, 3), "dilations": pair(rng, 1, 2), "pads": pair(rng, 0, 2) * 2}
    _, found = by_chain(
        x, len(bias), lambda d, *views: d.conv(*views, filters, bias, groups=groups, **window)
    )
    np.testing.assert_array_equal(found, by_onnx("Conv", x, filters, bias, group=groups, **window))


@seeds
@settings(max_examples=30)
def test_a_stem_runs_on_blocks_at_any_size(seed):
    rng = np.random.default_rng(seed)
    x, bias = whole_numbers(rng, 1, pick(rng, 1, 3, 4), *pair(rng, 7, 12)), whole_numbers(rng, 8)
    filters = whole_numbers(rng, 8, 8, *pair(rng, 1, 7))
    window = {"strides": (pick(rng, 2, 4), 2), "pads": pair(rng, 0, 3) + pair(rng, 0, 3)}
    chain, found = by_chain(x, 8, lambda d, *views: d.conv(*views, filters, bias, **window))
    assert chain.decoded.steps[0].blocks
    expected = by_onnx("Conv", x, filters[:, : x.shape[1]], bias, **window)
    np.testing.assert_array_equal(found, expected)


@seeds
@settings(max_examples=30)
def test_a_transposed_convolution(seed):
    rng = np.random.default_rng(seed)
    x, bias = whole_numbers(rng, 2, 8, 4, 5), whole_numbers(rng, 16)
    filters, strides = whole_numbers(rng, 8, 16, *pair(rng, 1, 4)), pair(rng, 1, 3)
    window = {"strides": strides, "pads": pair(rng, 0, 1) + pair(rng, 0, 1)}
    window["output_padding"] = tuple(rng.integers(0, strides).tolist())
    _, found = by_chain(x, 16, lambda d, *views: d.conv_transpose(*views, filters, bias, **window))
    np.testing.assert_array_equal(found, by_onnx("ConvTranspose", x, filters, bias, **window))


def test_a_gather_of_channels():
    x, order = whole_numbers(np.random.default_rng(0), 1, 11, 2, 3), [10, 0, 3, 3, 9, 1, 2, -1]
    _, found = by_chain(x, 7, lambda d, *views: d.gather(*views, order))
    np.testing.assert_array_equal(found, x[:, order[:7]])
