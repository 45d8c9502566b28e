"""`predict` on an engine: NVDEC's frames against the CPU decoder's."""

from pathlib import Path

import numpy as np
import pytest
from PIL import Image

import trtsurgeon
from tests.sources.test_video import turned
from tests.support.families import frame, ultralytics
from tests.support.graphs import save
from tests.support.videos import Camera, write_video
from trtsurgeon.pipeline.suppression import iou

pytestmark = pytest.mark.gpu

SMOOTH = np.asarray(Image.fromarray(frame(9, 13)).resize((640, 360), Image.Resampling.BICUBIC))
FRAMES = [np.roll(SMOOTH, 6 * number, 1) for number in range(100)]
SHORT_GOPS = {"x264-params": "keyint=20:scenecut=0"}


@pytest.fixture(scope="module")
def engine(tmp_path_factory):
    folder = tmp_path_factory.mktemp("engine")
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(folder)
        model = trtsurgeon.replace(save(ultralytics(), "model.onnx"), end_to_end=True).output
        path = trtsurgeon.build(model, optimization_level=0).engine.absolute()
    with trtsurgeon.Engine(path) as opened:
        yield opened


def assert_as_on_the_cpu(engine, sources, on_gpu=True):
    """The CPU's conversion to RGB rounds by up to three levels, so close calls go either way."""
    predictions = trtsurgeon.predict(engine, sources)
    found = {(each.source, each.frame): each for each in predictions}
    result, matched, total = predictions.result, 0, 0
    assert (result.faults, result.gpu_decoded_frames) == ((), result.frames * on_gpu)
    for expected in trtsurgeon.predict(engine, sources, images=True):
        own = found.pop((expected.source, expected.frame))
        assert (own.time, own.frame_size) == (expected.time, expected.frame_size)
        same = (iou(expected.boxes[:, None], own.boxes) > 0.95) & (expected.classes[:, None] == own.classes)  # fmt: skip
        same &= np.abs(expected.scores[:, None] - own.scores) < 0.02
        matched, total = matched + same.any(1).sum(), total + max(len(own), len(expected))
    assert not found
    assert matched > 0.93 * total > 0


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
