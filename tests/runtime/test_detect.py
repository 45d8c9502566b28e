"""`Engine.detect` on a simulated GPU. tests/gpu/test_frames.py has its kernels."""

import ctypes
from types import SimpleNamespace

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import trtsurgeon
from tests.support import simulated_frames, simulated_gpu
from tests.support.device import on_gpu
from tests.support.families import FAMILIES, frame, ultralytics
from tests.support.frames import EndToEnd, assert_same
from trtsurgeon.errors import FrameOutOfRange
from trtsurgeon.pipeline.resizing import resize, rows_read
from trtsurgeon.runtime import cuda, detection, frame_library
from trtsurgeon.runtime.detection import Detector
from trtsurgeon.runtime.tensors import EngineTensor, Profile, check_shape


@pytest.fixture
def driver(monkeypatch):
    driver = simulated_gpu.Driver()
    driver.stack.append(1)
    monkeypatch.setattr(cuda, "_driver", lambda: driver)
    monkeypatch.setattr(
        frame_library, "_library", lambda: SimpleNamespace(trtsurgeonDetect=library)
    )
    monkeypatch.setattr(cuda, "is_on_this_gpu", bool)
    monkeypatch.setattr(cuda, "_destroy", lambda *_: None)  # which may run after the test
    library = simulated_frames.Library()
    driver.library = library
    return driver


class Execution:
    """It runs the restored model."""

    graph = None

    def __init__(self, model, least=1, most=1, size=(400, 600)):
        profile = Profile((least, 1, 1, 3), (most, *size, 3), (most, *size, 3))
        model.pipeline.write(metadata := {})
        frames = EngineTensor("frames", "uint8", (-1, -1, -1, 3), profile)
        self.info = SimpleNamespace(metadata=metadata, inputs=[frames])
        self.stream, self.shapes, self._model = cuda.Stream(), [], model

    def bind(self, inputs):
        self._frames = inputs["frames"]
        check_shape(self.info.inputs[0], self._frames.shape)
        self.shapes.append(self._frames.shape)
        self._outputs = {name: on_gpu(array) for name, array in self._run().items()}

    def reads(self, address, shape):
        return self.shapes[-1:] == [shape] and self._frames.address == address

    def _run(self):
        return self._model.run({"frames": self._frames.numpy()})

    def launch(self):
        for name, array in self._run().items():
            ctypes.memmove(self._outputs[name].address, array.ctypes.data, array.nbytes)

    def outputs(self):
        return self._outputs


@pytest.fixture
def model(driver, request):
    task, flags = getattr(request, "param", ("segment", {}))
    return EndToEnd(ultralytics(task, batch="n"), max_detections=60, **flags)


@pytest.mark.parametrize(
    "model",
    [("segment", {}), ("segment", {"packed_masks": True}), ("pose", {}), ("obb", {})],
    indirect=True,
)
@settings(max_examples=6)
@given(
    groups=st.lists(
        st.tuples(
            st.sampled_from([(40, 60), (50, 7), (192, 200)]), st.integers(0, 3), st.booleans()
        ),
        max_size=3,
    ),
    batches=st.sampled_from([(1, 1), (1, 2), (3, 3)]),
)
def test_each_frame_gets_its_own_results(model, groups, batches):
    frames, arguments = [], []
    for size, count, is_on_device in groups:
        made = [frame(*size, seed=len(frames) + n)[..., ::-1] for n in range(count or 1)]
        array = np.stack(made) if count else made[0]
        frames += made
        arguments.append(on_gpu(array) if is_on_device else array)
    found = Detector(Execution(model, *batches)).detect(arguments)
    for each, pixels in zip(found, frames, strict=True):
        assert_same(each, model.detect(pixels))
        assert each.frame_size == pixels.shape[:2]


def test_frames_of_any_size_share_a_batch_of_the_networks_size(model):
    execution, frames = Execution(model, 1, 4), [frame(40, 60), frame(401, 700), frame(90, 7)]
    detector = Detector(execution)
    for given_now in (frames, frames[:1]):
        for found, pixels in zip(detector.detect(given_now), given_now, strict=True):
            assert_same(found, model.detect(pixels))
    assert execution.shapes == [(3, 64, 96, 3)]
    assert found.mask_window == (0, 0, 96, 64)
    for _ in range(32):
        detector.detect(frames[0])
    assert execution.shapes[-1] == (1, 64, 96, 3)


def test_many_frames_go_in_groups(model, driver, monkeypatch):
    monkeypatch.setattr(detection, "_MOST_FRAMES", 5)
    frames = [frame(40, 60, seed) for seed in range(9)]
    for found, pixels in zip(Detector(Execution(model, 2, 2)).detect(frames), frames, strict=True):
        assert_same(found, model.detect(pixels))
    assert driver.library.groups == [4, 4, 1]


def test_an_engine_that_cannot_take_the_networks_size_gets_each_frame_as_it_is(model):
    execution, frames = Execution(model, size=(50, 70)), [frame(40, 60), frame(50, 7)]
    for found, pixels in zip(Detector(execution).detect(frames), frames, strict=True):
        assert_same(found, model.detect(pixels))
    with pytest.raises(FrameOutOfRange, match="is 51x5, and the engine takes 1x1 to 50x70"):
        Detector(execution).detect(frame(51, 5))


def test_an_nms_that_counts_the_frames_pixels_gets_the_frame(driver):
    make, _ = FAMILIES["yolox"]
    model, pixels = EndToEnd(make(), head="y=box,objectness,score:3"), frame(30, 45)
    execution = Execution(model)
    assert_same(*Detector(execution).detect(pixels), model.detect(pixels))
    assert execution.shapes == [(1, 30, 45, 3)]


@pytest.mark.parametrize("model", [("pose", {}), ("pose", {"frames": "bgr"})], indirect=True)
def test_either_order_of_channels(model):
    rgb, detector = frame(40, 60), Detector(Execution(model))
    with trtsurgeon.Engine(model.result.output) as on_cpu:
        for runner in detector, on_cpu:
            (expected,) = runner.detect(model.pipeline.reordered(rgb))
            assert len(expected) > 0
            assert_same(*runner.detect(rgb, "rgb"), expected)
            assert_same(*runner.detect(rgb[..., ::-1], "bgr"), expected)
            with pytest.raises(trtsurgeon.BadInput, match="'rgb' or 'bgr'"):
                runner.detect(rgb, "RGBA")


@pytest.mark.parametrize("model", [("pose", {"frames": "bgr"})], indirect=True)
@pytest.mark.parametrize("turns", range(4))
def test_a_decoders_frame(model, turns):
    given_frame, rgb = simulated_frames.nv12_frame(frame(40, 60), turns=turns)
    (found,) = Detector(Execution(model)).detect(given_frame)
    assert len(found) > 0
    assert_same(found, model.detect(rgb[..., ::-1]))


def test_an_error_of_the_engine_comes_through(model):
    execution = Execution(model)
    execution.launch = lambda: 1 / 0
    with pytest.raises(ZeroDivisionError):
        Detector(execution).detect(frame(9, 9))


@pytest.mark.parametrize(
    ("size", "share"), [((192, 288), 1 / 3), ((256, 90), 1 / 2), ((384, 576), 1 / 3)]
)
def test_only_the_rows_that_the_resize_reads_go_up(model, driver, size, share):
    pixels = frame(*size)
    assert_same(*Detector(Execution(model)).detect(pixels), model.detect(pixels))
    assert driver.library.uploaded == pixels.size * share


@settings(max_examples=300)
@given(period=st.integers(1, 40), taps=st.integers(1, 9), repeats=st.integers(1, 400))
def test_the_other_rows_have_no_weight(period, taps, repeats):
    pixels = np.random.default_rng(period).integers(0, 256, (period * repeats, 1, 3), np.uint8)
    length, rows = rows_read(len(pixels), taps * repeats)
    is_read = np.isin(np.arange(len(pixels)) % length, rows)
    spoilt = np.where(is_read[:, None, None], pixels, ~pixels)
    np.testing.assert_array_equal(*(resize(p, taps * repeats, 1) for p in (spoilt, pixels)))


@pytest.mark.parametrize(
    ("frames", "message"),
    [
        (frame(9, 9)[:0], r"uint8 \[0, 9, 3\]"),
        (frame(9, 9) / 255, "This is float64"),
        (frame(9, 9)[..., 0], r"uint8 \[9, 9\]"),
        (None, "A frame is uint8"),
    ],
)
def test_frames_that_it_cannot_take(model, frames, message):
    with pytest.raises(trtsurgeon.BadInput, match=message):
        Detector(Execution(model)).detect(frames)
