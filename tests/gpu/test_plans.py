"""Chains inside TensorRT, and the choice between the plans."""

import numpy as np
import pytest

import trtsurgeon
from benchmarks.replay import check_replay
from tests.gpu.building import build
from tests.gpu.captures import spoil_next_capture
from tests.gpu.test_engines import assert_passes
from tests.support.device import on_gpu
from tests.support.families import frame
from tests.support.frames import assert_same, photos
from tests.support.graphs import run, save
from tests.support.lowering import job_for, lowered
from tests.support.random_networks import BLOCKS, random_network
from tests.support.random_transformers import LAYOUTS, random_transformer
from tests.support.yolo_maps import yolo_maps
from trtsurgeon.builder.chain_maps import on_the_gpu, wrong_map
from trtsurgeon.builder.targets import target_of
from trtsurgeon.runtime.build_settings import BuildSettings
from trtsurgeon.state import Snapshot

pytestmark = pytest.mark.gpu
SHAPE = (2, 3, 32, 48)


def assert_close(engine, model, shape):
    feed = {"x": np.random.default_rng(0).standard_normal(shape, np.float32)}
    found = engine(feed)
    for name, expected in run(model, feed).items():
        assert np.linalg.norm(found[name] - expected) <= 0.01 * np.linalg.norm(expected)


@pytest.mark.parametrize("blocks", [BLOCKS, ("foreign", "c2f")], ids=["whole", "regions"])
def test_a_chain_at_several_sizes(blocks):
    model = random_network(1, blocks, 6)
    shapes = {"min_shapes": "1x3x16x16", "opt_shapes": "2x3x32x48", "max_shapes": "3x3x96x96"}
    built = build(save(model), fp16=True, plan="chain", **shapes)
    assert built.chained_convolutions == built.convolutions
    engine = trtsurgeon.Engine(built.engine)
    for shape in (SHAPE, (1, 3, 16, 16), (3, 3, 96, 80), SHAPE):
        assert_close(engine, model, shape)


@pytest.mark.parametrize("layout", LAYOUTS)
def test_a_transformer_as_a_chain_at_several_batches(layout):
    model = random_transformer(0, "batch", layout=layout)
    shapes = {"min_shapes": "1x3x16x16", "opt_shapes": "2x3x16x16", "max_shapes": "3x3x16x16"}
    engine = trtsurgeon.Engine(build(save(model), fp16=True, plan="chain", **shapes).engine)
    for batch in (2, 1, 3):
        assert_close(engine, model, (batch, 3, 16, 16))


def test_frames_reach_the_chain_as_bytes():
    trtsurgeon.replace(save(yolo_maps(bins=16, batch="n")), end_to_end=True)
    built = build(fp16=True, plan="chain", opt_shapes="frames:2x400x500x3")
    engine, pixels = trtsurgeon.Engine(built.engine), frame(333, 499)
    assert [(t.dtype, t.declared) for t in engine.inputs] == [("uint8", "int8")]
    assert_passes(images=photos())
    check_replay(built.engine, {"frames": pixels[None]})
    assert_same(*engine.detect(on_gpu(pixels)), *engine.detect(pixels))
    layers = trtsurgeon.bench(profile=True).timing.layers
    assert [layer.name for layer in layers if layer.kind == "reformat"] == []
    assert sum(layer.kind == "step" and layer.microseconds > 0 for layer in layers) > 2


def test_a_chain_runs_on_after_a_capture_that_was_spoilt(monkeypatch):
    trtsurgeon.replace(save(yolo_maps(bins=16)), end_to_end=True)
    engine, pixels = trtsurgeon.Engine(build(fp16=True, plan="chain").engine), frame(333, 499)
    (expected,) = engine.detect(pixels)
    spoil_next_capture(monkeypatch)
    for call in range(12):
        assert_same(*engine.detect(pixels), expected)
        assert call or not engine.replays_graph
    assert engine.replays_graph


def test_the_fastest_plan_is_kept_and_remembered():
    model = random_network(2, ["residual"], 1, shape=SHAPE)
    first = build(save(model), fp16=True, plan="fastest")
    assert [entry.rejected for entry in first.plan_times][:2] == [None, None]
    winner = min(first.plan_times, key=lambda entry: entry.median_us)
    assert (first.plan, first.aux_streams) == (winner.plan, winner.aux_streams)
    assert_close(trtsurgeon.Engine(first.engine), model, SHAPE)
    again = build(save(model), fp16=True, plan="fastest")
    assert (again.plan, again.plan_remembered) == (first.plan, True)

    settings, target = BuildSettings(True, plan="chain"), target_of(first.runtime, first.tensorrt)
    ends = lowered(first.model, fp16=True, plan="chain").chain_ends
    engine = on_the_gpu(Snapshot.of([first.model]), settings, first.runtime)
    assert wrong_map(lambda: job_for(first.model).model, settings, target, ends, engine) is None
