"""The kernels around `Engine.detect`, with no engine between them. They need no TensorRT."""

from types import SimpleNamespace

import numpy as np
import pytest

from tests.support.device import on_gpu
from tests.support.simulated_frames import BT709, nv12_frame
from trtsurgeon.pipeline import Field, FramePipeline, Head, Preparation, Selection
from trtsurgeon.pipeline.preparation import fit
from trtsurgeon.pipeline.results import BOXES, CLASSES, COUNT, KEYPOINTS, MASKS, SCORES
from trtsurgeon.runtime import cuda
from trtsurgeon.runtime.detection import Detector
from trtsurgeon.runtime.tensors import EngineTensor, Profile

pytestmark = [pytest.mark.gpu, pytest.mark.sanitized]
ROWS = 7


class Execution:
    """It keeps the canvases that it is given, and its outputs are random."""

    graph = None

    def __init__(self, random, packed=False):
        self.batch, size = (
            int(random.integers(1, 4)),
            random.integers(1, 20, 2) * random.choice([1, 7, 8]),
        )
        resize = str(random.choice(["letterbox", "top-left", "stretch"]))
        self.preparation = Preparation("x", *size.tolist(), resize)
        head = Head((Field("y", "box", 0, 4),), 2, prototypes="p")
        pipeline = FramePipeline(
            None, self.preparation, head, Selection(0.5, 0.5, ROWS), packed_masks=packed
        )
        pipeline.write(metadata := {})
        profile = Profile(*[(self.batch, *size.tolist(), 3)] * 3)
        self.info = SimpleNamespace(
            metadata=metadata, inputs=[EngineTensor("frames", "uint8", (), profile)]
        )
        self.stream, self.canvases = cuda.Stream(independent=True), []

        shape = self.batch, ROWS
        self.masks = np.zeros((*shape, *size), bool)
        for mask in self.masks.reshape(-1, *size):
            rows, columns = (slice(*np.sort(random.integers(0, side + 1, 2))) for side in size)
            mask[rows, columns] = random.random(mask[rows, columns].shape) < 0.5
        padded = np.pad(self.masks, [(0, 0)] * 3 + [(0, -size[1] % 32)])
        self.arrays = {
            COUNT: random.integers(0, ROWS + 1, (self.batch, 1), np.int32),
            BOXES: random.random((*shape, 4), np.float32),
            SCORES: random.random(shape, np.float32),
            CLASSES: random.integers(0, 80, shape, np.int32),
            KEYPOINTS: random.random((*shape, 17, 3), np.float32),
            MASKS: np.packbits(padded, -1, "little").view(np.int32)
            if packed
            else self.masks.astype(np.float16),
        }
        self._outputs = {name: on_gpu(array) for name, array in self.arrays.items()}

    def bind(self, inputs):
        cuda.wait_for(cuda.DEFAULT_STREAM)
        self._frames = inputs["frames"]

    def reads(self, address, shape):
        return False

    def launch(self):
        self.stream.wait()
        self.canvases.extend(self._frames.numpy())

    def outputs(self):
        return self._outputs


def noise(random, execution):
    """Some are a whole multiple of the network's size, where rows are left out of the upload."""
    size = np.array([execution.preparation.height, execution.preparation.width])
    size = size * random.integers(1, 5) if random.random() < 0.4 else random.integers(1, 300, 2)
    return random.integers(0, 256, (*size, 3), np.uint8)


def cut_from_a_wider_frame(pixels):
    wider = on_gpu(np.pad(pixels, [(0, 0), (0, 5), (0, 0)]))
    view = {"shape": pixels.shape, "strides": (3 * wider.shape[1], 3, 1)}
    return SimpleNamespace(__cuda_array_interface__=wider.__cuda_array_interface__ | view, of=wider)


@pytest.mark.parametrize("seed", range(24))
def test_frames_get_opencvs_bytes(seed):
    execution = Execution(random := np.random.default_rng(seed))
    frames = [noise(random, execution) for _ in range(5)]
    given = [(np.asarray, on_gpu, cut_from_a_wider_frame)[random.integers(3)](f) for f in frames]
    Detector(execution).detect(given, "bgr" if seed % 2 else "rgb")
    for place, pixels in enumerate(frames):
        expected, _ = fit(pixels[..., :: -1 if seed % 2 else 1], execution.preparation)
        np.testing.assert_array_equal(execution.canvases[place], expected)


@pytest.mark.parametrize("seed", range(16))
def test_nv12_in_its_own_colours_and_upright(seed):
    execution = Execution(random := np.random.default_rng(seed))
    matrix = (0.299, 0.114) if seed & 4 else BT709
    given, rgb = nv12_frame(noise(random, execution), matrix, bool(seed & 8), turns=seed % 4)
    Detector(execution).detect(given)
    errors = np.abs(execution.canvases[0].astype(int) - fit(rgb, execution.preparation)[0])
    assert errors.max() <= 1  # FP32 rounds a tie the other way now and then
    assert errors.mean() < 0.01


@pytest.mark.parametrize("seed", range(24))
def test_detections_reach_the_host(seed):
    execution = Execution(np.random.default_rng(seed), packed=seed % 2 == 1)
    frame = np.zeros((execution.preparation.height, execution.preparation.width, 3), np.uint8)
    for place, found in enumerate(Detector(execution).detect([frame] * 5)):
        image = place % execution.batch
        rows = image, slice(execution.arrays[COUNT][image, 0])
        fields = {
            BOXES: found.boxes,
            SCORES: found.scores,
            CLASSES: found.classes,
            KEYPOINTS: found.keypoints,
        }
        for name, array in fields.items():
            np.testing.assert_array_equal(array, execution.arrays[name][rows], name)
        np.testing.assert_array_equal(found.masks, execution.masks[rows])
        assert found.are_shown().tolist() == execution.masks[rows].any((1, 2)).tolist()
