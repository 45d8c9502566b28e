"""`Engine.detect`'s batches and copies, with host memory in place of a GPU's."""

import ctypes
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import Image

import trtsurgeon
from samples import detect as sample
from tests.support.families import TASKS, frame, ultralytics
from tests.support.frames import EndToEnd, assert_same, photos, plainly
from trtsurgeon.pipeline.resizing import resize, rows_read
from trtsurgeon.runtime import cuda, detection
from trtsurgeon.runtime.tensors import EngineTensor, Profile


class Memory:
    def __init__(self, size):
        self.size, self.bytes = size, np.zeros(size, np.uint8)
        self.address = self.bytes.ctypes.data


def on_device(array):
    memory = Memory(array.nbytes)
    memory.bytes[:] = np.ascontiguousarray(array).reshape(-1).view(np.uint8)
    return cuda.DeviceArray(memory, array.shape, array.dtype)


class Execution:
    """It runs the restored model, and counts the bytes that are copied."""

    def __init__(self, model, least, most):
        profile = Profile((least, 1, 1, 3), (most, 90, 90, 3), (most, 400, 600, 3))
        model.pipeline.write(metadata := {})
        frames = EngineTensor("frames", "uint8", (-1, -1, -1, 3), profile)
        self.info = SimpleNamespace(note=SimpleNamespace(metadata=metadata), inputs=[frames])
        self.stream, self.copied, self._model, self._batches = self, 0, model, (least, most)

    def bind(self, inputs):
        self._frames = inputs["frames"]
        assert self._batches[0] <= self._frames.shape[0] <= self._batches[1]

    def launch(self):
        frames = np.empty(self._frames.shape, np.uint8)
        ctypes.memmove(frames.ctypes.data, self._frames.address, frames.nbytes)
        self._outputs = {n: on_device(a) for n, a in self._model.run({"frames": frames}).items()}

    def outputs(self):
        return dict(self._outputs)

    def copy(self, target, source, size):
        self.copied += size
        ctypes.memmove(target, source, size)

    def upload_runs(self, target, source, size, pitch, count):
        for start in range(0, count * pitch, pitch):
            self.copy(target + start, source + start, size)

    def wait(self):
        pass


@pytest.fixture
def model(monkeypatch, request):
    for name in ("Buffer", "HostBuffer"):
        monkeypatch.setattr(cuda, name, Memory)
    monkeypatch.setattr(cuda, "is_on_this_gpu", bool)
    monkeypatch.setattr(cuda, "wait_for", bool)
    task, flags = getattr(request, "param", ("segment", {}))
    return EndToEnd(ultralytics(task, batch="n"), max_detections=60, **flags)


@pytest.mark.parametrize(
    "model", [("segment", {}), ("segment", {"packed_masks": True}), ("pose", {})], indirect=True
)
@settings(max_examples=6)
@given(
    groups=st.lists(
        st.tuples(
            st.sampled_from([(40, 60), (90, 7), (192, 200)]), st.integers(0, 3), st.booleans()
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
        arguments.append(on_device(array) if is_on_device else array)
    found = detection.Detector(Execution(model, *batches)).detect(arguments)
    for each, pixels in zip(found, frames, strict=True):
        assert_same(each, model.detect(pixels))


def test_only_the_rows_that_count_come_back(model):
    execution, pixels = Execution(model, 1, 1), frame(40, 60)
    (found,) = detection.Detector(execution).detect(pixels)
    assert 0 < len(found) < 60
    assert found.mask_window == (0, 0, 96, 64)
    assert execution.copied == pixels.size + 4 + len(found) * (6 * 4 + 2 * found.masks[0].size)


@pytest.mark.parametrize(
    ("size", "share"), [((192, 288), 1 / 3), ((256, 90), 1 / 2), ((384, 576), 1 / 3)]
)
def test_only_the_rows_that_the_resize_reads_go_up(model, size, share):
    execution, pixels = Execution(model, 1, 1), frame(*size)
    (found,) = detection.Detector(execution).detect(pixels)
    assert_same(found, model.detect(pixels))
    assert execution.copied == pixels.size * share + 4 + len(found) * (6 * 4 + 2 * 64 * 96)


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
        (frame(401, 5), "is 401x5, and the engine takes 1x1 to 400x600"),
        (frame(9, 9) / 255, "This is float64"),
        (frame(9, 9)[..., 0], r"uint8 \[9, 9\]"),
        (None, "A frame is uint8"),
    ],
)
def test_frames_that_it_cannot_take(model, frames, message):
    with pytest.raises(trtsurgeon.BadInput, match=message):
        detection.Detector(Execution(model, 1, 1)).detect(frames)


@pytest.mark.parametrize("task", TASKS)
def test_the_sample_draws_a_folder(task, monkeypatch):
    made = EndToEnd(ultralytics(task))
    engine = SimpleNamespace(detect=lambda pixels: [plainly(made.pipeline, pixels)])
    monkeypatch.setattr(sample, "engine_for", lambda *_: engine)
    sample.main(Path("model.onnx"), Path(photos([(120, 90), (45, 201)])), Path("drawn"))
    for name in ("0.png", "1.png"):
        before, after = (
            np.asarray(Image.open(Path(folder, name))) for folder in ("photos", "drawn")
        )
        assert 0.01 < (before != after).any(2).mean() < 1
