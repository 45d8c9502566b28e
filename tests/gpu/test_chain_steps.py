"""SurgeonChain through the test host, against its definition in onnxruntime."""

import dataclasses
import os
import re
from concurrent.futures import ThreadPoolExecutor
from typing import NamedTuple

import numpy as np
import pytest

from tests.support import chains, host
from tests.support.cases import defined
from tests.support.device import NAN, Call
from tests.support.drawing import flag, pick
from tests.support.graphs import ROOT
from trtsurgeon.ops.chain import Draft, steps

pytestmark = pytest.mark.gpu

SEEDS = int(os.environ.get("TRTSURGEON_TEST_SEEDS", "60"))


class Variant(NamedTuple):
    pixels: int
    filters: int
    splits: bool
    method: str
    held: int

    @property
    def heads_depthwise(self):
        holds_few = self.method == "Holding" and self.pixels * self.filters * self.held <= 18
        return not self.splits and (self.method == "Pairing" or holds_few)


_HEADER = (ROOT / "plugins/kernels/steps/conv.h").read_text()
VARIANTS = [
    Variant(int(pixels), int(filters), splits == "true", method, int(held or 0))
    for pixels, filters, splits, method, held in re.findall(
        r"\{(\d), (\d), (true|false), k(\w+)(?:, (\d+))?", _HEADER
    )
]


def prepared(op, arrays, format_=host.LINEAR):
    plugin, plan = host.plugin_of(op), op.decoded.steps
    inputs = host.tensors_like(arrays)
    for step in plan:
        if isinstance(step, steps.Load) and inputs[step.input].dtype == "float16":
            inputs[step.input] = dataclasses.replace(inputs[step.input], format=format_)
    stores = [step for step in plan if isinstance(step, steps.Store)]
    last = {step.output for step in stores if step.form == steps.Form.CHANNELS_LAST}
    outputs = [
        dataclasses.replace(tensor, format=host.HWC8 if index in last else host.LINEAR)
        for index, tensor in enumerate(plugin.outputs(inputs))
    ]
    assert plugin.supports(inputs, outputs)
    return plugin, Call(plugin, arrays, inputs, outputs, NAN)


def run(op, arrays, format_=host.LINEAR):
    plugin, call = prepared(op, arrays, format_)
    call.enqueue(plugin.in_a_context())
    return call.results()


def assert_close(found, expected, op, rtol=1e-3, atol=1e-5):
    """By default, one rounding to half apart."""
    for ours, theirs in zip(found, expected, strict=True):
        np.testing.assert_allclose(ours, theirs, rtol, atol, err_msg=str(op.decoded), strict=True)


@pytest.mark.sanitized
@pytest.mark.parametrize("kind", chains.KINDS, ids=lambda k: k.__name__)
def test_step_equals_definition(kind):
    for seed in range(SEEDS):
        rng = np.random.default_rng(seed)
        op, arrays = chains.one_step(kind, rng)
        found = run(op, arrays, pick(rng, host.LINEAR, host.HWC8))
        # Attention's shares are rounded to half, each by up to 2^-11, and its values reach 2.
        assert_close(
            found, defined(op, arrays), op, atol=1e-3 if kind is chains.attention else 1e-5
        )


@pytest.mark.sanitized
def test_a_large_depthwise_convolution():
    op, arrays = chains.one_step(chains.large_depthwise, np.random.default_rng(0))
    assert_close(run(op, arrays), defined(op, arrays), op)


def random_tile(rng, variant):
    pixels, _, can_split, method, _ = VARIANTS[variant]
    loops = method == "InStages"
    splits = pick(rng, 2, 4, 8) if can_split else 1
    across = int(rng.integers(1, min(8 // splits, 4) + 1))
    down = int(rng.integers(1, 8 // splits // across + 1))
    width = int(rng.integers(1, 16 * pixels * down + 1)) if flag(rng) else pick(rng, 1, 4, 7, 16)
    height = pick(rng, 1, *[min(16 * pixels * down // width, 16)] * 3)
    chunk, walk = (pick(rng, 0, 1, 2, 3, 16), pick(rng, 0, 1, 2)) if loops else (1 << 20, 0)
    return variant, down, across, splits, height, width, chunk, pick(rng, 2, 3), walk


def assert_tiles_equal_definition(variant, kinds, capfd):
    ran = 0
    for seed in range(20 * SEEDS):
        rng = np.random.default_rng([variant, seed])
        op, arrays = chains.one_step(pick(rng, *kinds), rng)
        tiled = chains.with_tile(op, random_tile(rng, variant))
        try:
            found = run(tiled, arrays)
        except host.Refused:  # it needs more shared memory, registers or warps
            assert "tile does not suit" in capfd.readouterr().err
            continue
        assert_close(found, defined(op, arrays), tiled)
        if (ran := ran + 1) == SEEDS:
            return
    pytest.fail(f"Only {ran} tiles suited.")


@pytest.mark.sanitized
@pytest.mark.parametrize(
    ("variant", "paired"),
    [(i, paired) for i, v in enumerate(VARIANTS) for paired in {False, v.method == "Pairing"}],
)
def test_every_tile(variant, paired, capfd):
    kinds = [chains.conv_pair] if paired else [chains.conv_transpose, *[chains.conv] * 4]
    if VARIANTS[variant].method == "Holding":
        kinds = [chains.short_conv]
    assert_tiles_equal_definition(variant, kinds, capfd)


@pytest.mark.sanitized
@pytest.mark.parametrize("variant", [i for i, v in enumerate(VARIANTS) if v.heads_depthwise])
def test_every_tile_with_a_depthwise_tail(variant, capfd):
    assert_tiles_equal_definition(variant, [chains.depthwise_pair], capfd)


@pytest.mark.sanitized
@pytest.mark.parametrize("variant", [i for i, v in enumerate(VARIANTS) if v.method == "InStages"])
def test_a_block_takes_many_tiles(variant):
    """More than any card runs at once, in each walk and with either number of stages."""
    rng, draft = np.random.default_rng(variant), Draft()
    x, y = draft.buffer(40), draft.buffer(24)
    draft.load(x, 40)
    filters, bias = chains.eighths(rng, 24, 40, 2, 2), chains.eighths(rng, 24)
    draft.conv(y, [x], filters, bias, pads=(1, 0, 0, 1), residual=x.part(8, 24))
    draft.store(y, 24, steps.Form.CHANNELS_LAST)
    op, weights = draft.finish()
    arrays = [np.float16(chains.eighths(rng, 3, 40, 61, 71)), weights]
    expected, splits = defined(op, arrays), 1 + VARIANTS[variant].splits
    for chunk, stages, walk in [(1, 2, 1), (2, 3, 1), (2, 2, 2), (3, 3, 2)]:
        tiled = chains.with_tile(op, (variant, 1, 1, splits, 2, 2, chunk, stages, walk))
        assert_close(run(tiled, arrays), expected, tiled, 0, 0)


@pytest.mark.parametrize("kind", chains.stored_kinds())
def test_stored_plans_give_what_they_gave(kind):
    op, arrays, expected = chains.stored(kind)
    assert_close(run(op, arrays), expected, op, atol=1e-3 if kind == "attention" else 1e-5)


@pytest.mark.sanitized
@pytest.mark.parametrize("seed", range(3))
def test_branches_with_and_without_a_graph_and_a_context(seed):
    op, arrays = chains.tangle(np.random.default_rng(seed))
    expected = defined(op, arrays)
    for way in ("no context", "streams", "graph"):
        plugin, call = prepared(op, arrays, host.HWC8 if seed else host.LINEAR)
        context = plugin if way == "no context" else plugin.in_a_context()
        replay = call.stream.capture(lambda: call.enqueue(context)) if way == "graph" else None  # noqa: B023
        assert replay or way != "graph"
        for _ in range(SEEDS // 6):
            replay.launch() if replay else call.enqueue(context)
            assert_close(call.results(), expected, op, 0, 0)


def test_contexts_run_side_by_side_and_follow_changing_shapes():
    op, (*maps, weights) = chains.tangle(np.random.default_rng(3))
    plugin = host.plugin_of(op)
    cuts = np.s_[:], np.s_[:1, :, :5, :9], np.s_[:0], np.s_[:, :, :1, :1]
    feeds = [[*(x[cut] for x in maps), weights] for cut in cuts]
    expected = [defined(op, arrays) for arrays in feeds]

    def work(first):
        context = plugin.in_a_context()
        for turn in range(first, first + 20):
            _, call = prepared(op, feeds[turn % len(feeds)])
            call.enqueue(context)
            assert_close(call.results(), expected[turn % len(feeds)], op, 0, 0)

    with ThreadPoolExecutor(3) as pool:
        list(pool.map(work, range(3)))
