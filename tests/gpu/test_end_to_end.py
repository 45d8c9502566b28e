"""Engines that take frames."""

from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

import trtsurgeon
from benchmarks.replay import check_replay
from tests.gpu.building import build
from tests.gpu.test_engines import assert_passes
from tests.support.device import on_gpu
from tests.support.families import FAMILIES, FRAME_SIZES, frame, ultralytics
from tests.support.frames import assert_same, photos
from tests.support.graphs import save
from tests.support.level_heads import RESPONSIVE, flags_for
from tests.support.yolo_maps import yolo_maps
from trtsurgeon.pipeline import Pipeline
from trtsurgeon.pipeline.results import unpack

pytestmark = pytest.mark.gpu
EIGHT_K = 4320, 7680


def assert_same_but_for_rounding(found, expected):
    """`detect` divides by the letterbox's gain on the host, and rounds as IEEE 754 says.

    With masks, the engine alone leaves that to TensorRT's Div, which may be CUDA's fast division:
    within 2 ulp, by a reciprocal that the hardware approximates.
    """
    np.testing.assert_array_max_ulp(found.boxes, expected.boxes, 2)
    assert_same(replace(found, boxes=expected.boxes), expected)


@pytest.mark.parametrize("name", FAMILIES)
def test_a_family_in_fp16(name):
    make, flags = FAMILIES[name]
    trtsurgeon.replace(save(make()), end_to_end=True, **flags)
    built = build(fp16=True, opt_shapes="frames:1x400x500x3")
    assert_passes(images=photos())
    check_replay(built.engine, {"frames": frame(333, 500)[None]})


def test_frames_of_any_size_in_fp32(caplog):
    trtsurgeon.replace(save(ultralytics("segment")), end_to_end=True)
    built = build(opt_shapes="frames:1x1080x1920x3", max_shapes={"frames": (1, *EIGHT_K, 3)})
    assert built.precision == "fp32"
    assert_passes(images=photos([(1, 1), (3, 7000), (4000, 2), EIGHT_K, (50, 8000)]))
    assert "is 50x8000, and the engine takes 1x1 to 4320x7680" in caplog.text
    engine = trtsurgeon.Engine(built.engine)
    assert [len(found) for found in engine.detect(np.full((9, 9, 3), 114, np.uint8))] == [0]
    pipeline = Pipeline.read(engine.note.metadata)
    for seed, size in enumerate([(192, 288), (256, 90), (384, 576), (333, 500), (4000, 2)]):
        pixels = frame(*size, seed)  # of the first three, only some rows are uploaded
        (found,) = engine.detect(pixels)
        assert_same_but_for_rounding(found, *unpack(engine({"frames": pixels[None]}), pipeline))
        assert len(found) > 0 or size == (4000, 2)
    assert engine.detect(frame(4321, 8))[0].frame_size == (4321, 8)
    with pytest.raises(trtsurgeon.BadInput, match=r"takes .* to \(1, 4320, 7680, 3\)"):
        engine({"frames": frame(4321, 8)[None]})


def test_detect_bench_inspect_and_triton():
    model = save(ultralytics("segment", batch="n"))
    trtsurgeon.replace(model, end_to_end=True, packed_masks=True, frames="bgr")
    built = build(fp16=True, opt_shapes="frames:2x800x900x3")
    assert_passes(images=photos())

    engine, plain = trtsurgeon.Engine(built.engine), trtsurgeon.Engine(built.engine)
    pipeline = Pipeline.read(engine.note.metadata)
    batch = np.stack([frame(800, 900, seed) for seed in range(2)])
    others = [frame(*size) for size in FRAME_SIZES]
    expected = [unpack(plain({"frames": b}), pipeline) for b in (batch, *(f[None] for f in others))]
    for given in ([*batch, *others], [on_gpu(batch), *map(on_gpu, others)]):
        for found, wanted in zip(engine.detect(given), sum(expected, []), strict=True):  # noqa: RUF017
            assert_same_but_for_rounding(found, wanted)
    for _ in range(3):
        found = engine.detect(batch[::-1])
    assert engine.replays_graph
    assert len(found[1]) > 0
    assert_same_but_for_rounding(found[1], expected[0][0])

    result = trtsurgeon.bench(profile=True, baseline=True)
    assert result.timing.cuda_graph
    assert result.baseline_build.startswith("The bare network")
    assert trtsurgeon.inspect(built.engine).pipeline == pipeline.describe()
    exported = trtsurgeon.export_triton("models")
    assert exported.max_batch_size == 2
    assert "TYPE_UINT8\n  dims: [-1, -1, 3]" in Path(exported.model, "config.pbtxt").read_text()


@pytest.mark.parametrize("fp16", [False, True])
def test_a_head_that_the_nms_decodes(fp16):
    trtsurgeon.replace(save(yolo_maps(bins=16, batch="n", point_scale=2)), end_to_end=True)
    built = build(fp16=fp16, opt_shapes="frames:2x400x500x3")
    assert ("SurgeonHalfLevelNms" if fp16 else "SurgeonLevelNms") in built.plugins
    assert_passes(images=photos())


@pytest.mark.parametrize(
    ("library", "settings"),
    [
        *((library, {"fp16": True, "plan": "chain"}) for library in RESPONSIVE),
        ("scrfd", {"fp16": True, "plan": "tensorrt"}),
        ("centernet", {}),
    ],
)
def test_undecoded_levels(library, settings):
    model = save(RESPONSIVE[library](batch="n"))
    trtsurgeon.replace(model, end_to_end=True, **flags_for(library), score_threshold=0.3)
    built = build(opt_shapes="frames:2x400x500x3", **settings)
    assert ("SurgeonHalfLevelNms" if settings else "SurgeonLevelNms") in built.plugins
    assert_passes(images=photos())
