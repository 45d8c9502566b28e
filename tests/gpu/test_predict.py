"""`predict` on an engine: NVDEC's frames against the CPU decoder's."""

from pathlib import Path

import numpy as np
import pytest
from PIL import Image, ImageOps

import trtsurgeon
from tests.gpu.batched import inside
from tests.gpu.building import build
from tests.sources.test_video import turned
from tests.support.families import frame, ultralytics
from tests.support.field import FIELD
from tests.support.frames import assert_same
from tests.support.graphs import save
from tests.support.videos import Camera, of_aspect, write_video
from trtsurgeon.compare.reference import Reference
from trtsurgeon.compare.tolerance import Tolerance
from trtsurgeon.compare.verdict import Judge
from trtsurgeon.pipeline.results import pad

pytestmark = pytest.mark.gpu

SMOOTH = np.asarray(Image.fromarray(frame(9, 13)).resize((640, 360), Image.Resampling.BICUBIC))
FRAMES = [np.roll(SMOOTH, 6 * number, 1) for number in range(100)]
SHORT_GOPS = {"x264-params": "keyint=20:scenecut=0"}


def opened(original, **flags):
    """An engine, with compare's reference for it."""
    model = trtsurgeon.replace(original, "frames.onnx", end_to_end=True).output
    engine = trtsurgeon.Engine(build(model, **flags).engine)
    engine.reference = Reference(Path(original).absolute(), engine.note.metadata)
    return engine


@pytest.fixture(scope="module")
def engine(tmp_path_factory):
    with inside(tmp_path_factory.mktemp("engine")):
        return opened(save(ultralytics()), optimization_level=0)


def assert_as_on_the_cpu(engine, sources, on_gpu=True):
    """The same as from the CPU's pixels, and by compare's rules as onnxruntime finds in those."""
    predictions, judge = trtsurgeon.predict(engine, sources), Judge(Tolerance("fp16"))
    found = {(each.source, each.frame): each for each in predictions}
    result = predictions.result
    assert (result.faults, result.gpu_decoded_frames) == ((), result.frames * on_gpu)
    for on_cpu in trtsurgeon.predict(engine, sources, images=True):
        own = found.pop((on_cpu.source, on_cpu.frame))
        assert (own.time, own.frame_size) == (on_cpu.time, on_cpu.frame_size)
        assert_same(own, on_cpu)
        expected = engine.reference.run({"frames": on_cpu.image[None]})
        judge.add(f"frame {own.frame}", expected, pad([own], engine.pipeline))
    assert not found
    decision = judge.decide()
    print(*(each.summary for each in decision.detections))
    assert decision.verdict == "pass", decision.reason


@pytest.mark.skipif(not FIELD.exists(), reason="needs the trained model and its photos")
def test_a_trained_detector_on_real_photos():
    photos = sorted((FIELD / "coco/val/images/val2017").iterdir())[:48]
    frames = [np.asarray(ImageOps.fit(Image.open(p).convert("RGB"), (1920, 1080))) for p in photos]
    video = write_video("a.mp4", frames, options={"preset": "veryfast", **SHORT_GOPS})
    assert_as_on_the_cpu(opened(FIELD / "coco/yolov8n.onnx", fp16=True, plan="chain"), video)


def test_an_open_batch_that_changes_while_decoders_start():
    engine = opened(
        save(ultralytics(batch="n")), optimization_level=0, max_shapes="frames:8x96x96x3"
    )
    video = write_video("a.mp4", FRAMES[:40], options=SHORT_GOPS)
    for count in (8, 1, 20):
        result = trtsurgeon.predict(engine, [video] * count).finish()
        assert (result.faults, result.frames, result.gpu_decoded_frames) == (
            (),
            40 * count,
            40 * count,
        )


@pytest.mark.parametrize("count", [1, 8])
def test_one_file_on_several_sessions_and_several_files(engine, count):
    assert_as_on_the_cpu(engine, [write_video("a.mp4", FRAMES, options=SHORT_GOPS)] * count)


@pytest.mark.parametrize(("matrix", "is_full"), [(1, False), (1, True), (6, True), (9, False)])
def test_matrices_and_ranges(engine, matrix, is_full):
    def prepare(stream):
        stream.codec_context.colorspace, stream.codec_context.color_range = matrix, 1 + is_full

    assert_as_on_the_cpu(engine, write_video("a.mp4", FRAMES[:20], prepare=prepare))


@pytest.mark.parametrize(("degrees", "is_mirrored"), [(90, False), (180, False), (270, False), (90, True)])  # fmt: skip
def test_rotation_tags(engine, degrees, is_mirrored):
    assert_as_on_the_cpu(engine, turned("a.mp4", degrees, is_mirrored, FRAMES[:20]), not is_mirrored)  # fmt: skip


def test_anamorphic_video_goes_to_the_cpus_decoder(engine):
    assert_as_on_the_cpu(engine, write_video("a.mp4", FRAMES[:20], prepare=of_aspect("4/3")), False)


@pytest.mark.parametrize(
    ("codec", "options", "pixels", "on_gpu"),
    [
        ("libx265", {"x265-params": "log-level=none:keyint=20:open-gop=0"}, "yuv420p", True),
        ("libvpx-vp9", {"g": "20", "deadline": "realtime"}, "yuv420p", True),
        ("libx265", {"x265-params": "log-level=none"}, "yuv420p10le", False),
        ("ffv1", None, "yuv420p", False),
    ],
)
def test_other_codecs(engine, codec, options, pixels, on_gpu):
    prepare = lambda stream: setattr(stream, "pix_fmt", pixels)  # noqa: E731
    assert_as_on_the_cpu(engine, write_video("a.mkv", FRAMES[:60], codec, options, prepare=prepare), on_gpu)  # fmt: skip


def test_a_camera(engine):
    options = {"x264-params": "keyint=10:bframes=0:slice-max-size=1200"}
    camera = Camera(write_video("loop.h264", FRAMES[:20], options=options)).start()
    try:
        with trtsurgeon.predict(engine, f"rtsp://127.0.0.1:{camera.port}/live") as predictions:
            assert all(len(next(predictions)) for _ in range(30))
    finally:
        camera.stop()
    assert predictions.result.gpu_decoded_frames == predictions.result.frames


def test_photos_give_what_detect_gives(engine):
    for number, pixels in enumerate(FRAMES[:40]):
        Image.fromarray(pixels[number:]).save(f"{number:02}.png")
    for number, found in enumerate(trtsurgeon.predict(engine, "*.png", "out.jsonl")):
        (expected,) = engine.detect(FRAMES[number][number:])
        np.testing.assert_array_equal(found.boxes, expected.boxes)
    assert Path("out.jsonl").read_text().count("\n") == 40
