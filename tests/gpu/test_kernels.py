"""Each IPluginV3, from creation to enqueue, against its definition in onnxruntime."""

import dataclasses
import os
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from tests.support import cases, frame_cases, host
from tests.support.device import CHANNELS_LAST, VECTORS, Call
from tests.support.graphs import f32
from trtsurgeon import ops

pytestmark = pytest.mark.gpu

SEEDS = int(os.environ.get("TRTSURGEON_TEST_SEEDS", "60"))


def launch(op, arrays, format_=host.LINEAR, context=None, output_format=None):
    """The outputs, or None if the plugin does not take this format."""
    plugin, inputs = host.plugin_of(op), host.tensors_like(arrays)
    inputs[op.feature_inputs] = [
        dataclasses.replace(t, format=format_) for t in inputs[op.feature_inputs]
    ]
    outputs = plugin.outputs(inputs)
    if output_format is not None:
        outputs[0] = dataclasses.replace(outputs[0], format=output_format)
    first = inputs[op.feature_inputs.start or 0]
    if first.format != format_ or not plugin.supports(inputs, outputs):
        return None
    call = Call(plugin, arrays, inputs, outputs)
    call.enqueue(context or plugin.in_a_context())
    return call.results()


def check(op, arrays, context=None):
    expected = cases.defined(op, arrays)
    formats = [(format_, None) for format_ in (host.LINEAR, *VECTORS, *CHANNELS_LAST)]
    formats += [(format_, host.LINEAR) for format_ in CHANNELS_LAST]
    formats += [(host.LINEAR, format_) for format_ in (*VECTORS, *CHANNELS_LAST)]
    usual = host.usual_format(op)
    for format_, output_format in formats:
        found = launch(op, arrays, format_, context, output_format)
        assert found is not None or (format_, output_format) != (usual, None)
        for ours, theirs in zip(found or (), expected, strict=False):
            if isinstance(op, ops.Trim) and ours.ndim:
                ours = ours[: found[-1]]
            tolerance = 0
            if op.rounds and theirs.dtype.kind == "f":
                tolerance = 1e-3 if theirs.dtype == np.float16 else 1e-5  # in half, one rounding
            message = f"{op} on {host.tensors_like(arrays)} in formats {format_}, {output_format}"
            np.testing.assert_allclose(
                ours, theirs, tolerance, min(tolerance, 1e-5), err_msg=message, strict=True
            )
    return expected


@pytest.mark.sanitized
@pytest.mark.parametrize("generate", cases.GENERATORS, ids=lambda g: g.__name__)
@pytest.mark.parametrize("part", range(3))
def test_kernel_equals_definition(generate, part):
    for seed in range(part, SEEDS, 3):
        check(*generate(np.random.default_rng(seed)))


def test_one_context_follows_changing_shapes_and_contexts_run_side_by_side():
    op = ops.Nms(iou_threshold=0.5)
    plugin = host.plugin_of(op)

    def work(seed):
        rng, context = np.random.default_rng(seed), plugin.in_a_context()
        for count in (3000, 0, 40, 1100):
            check(op, [cases.boxes(rng, 1, count), cases.scores(rng, 1, 2, count)], context)

    with ThreadPoolExecutor(3) as pool:
        list(pool.map(work, range(3)))


def strip(count, step):
    x = np.arange(count, dtype=np.float32) * step
    return np.stack([x, x * 0, x + 10, x * 0 + 10], -1)[None]


@pytest.mark.parametrize(
    ("boxes", "kept"),
    [
        (strip(20000, 20), range(20000)),
        (np.concatenate([strip(9000, 0), strip(1, 0) + 50], 1), [0, 9000]),
        (strip(1300, 2), range(0, 1300, 2)),  # each box decides the fate of the next
    ],
    ids=["disjoint", "identical", "chain"],
)
@pytest.mark.parametrize("classes", [1, 17], ids=["grid", "blocks"])
def test_nms_has_no_cap(boxes, kept, classes):
    rows, count = launch(
        ops.Nms(iou_threshold=0.5), [boxes, np.ones((1, classes, boxes.shape[1]), np.float32)]
    )
    assert rows[: count[0], 2].tolist() == list(kept) * classes


@pytest.mark.sanitized
@pytest.mark.parametrize("canvas", [1, 30, 2000], ids=["past its shortlist", "crowded", "within"])
@pytest.mark.parametrize("classes", [1, 3])
def test_nms_of_a_long_list_with_few_outputs(canvas, classes):
    rng = np.random.default_rng(canvas)
    boxes = cases.boxes(rng, 1, 20011, canvas=canvas)
    check(ops.Nms(max_output=300, iou_threshold=0.3), [boxes, cases.scores(rng, 1, classes, 20011)])


@pytest.mark.parametrize(
    ("boxes", "scores", "iou", "kept"),
    [
        (np.float16([[0, 0, 300, 300]] * 2), [0.9, 0.8], 0.5, [0]),  # the area overflows half
        (f32([[0, 0, 1, 10], [0, 0, 1, 7]]), [0.9, 0.8], 0.7, [0, 1]),  # float64 would suppress
        (f32([[0, 0, np.inf, np.inf]] * 2), [0.9, 0.8], 0.5, [0, 1]),
        (f32([[0, 0, 1, 1]] * 2), [-0.0, 0.0], 0.5, [0]),
        (f32([[0, 0, 1, 1], [5, 5, 6, 6], [8, 8, 9, 9]]), [np.nan, -np.inf, 0], 0.5, [2, 1, 0]),
    ],
)
def test_nms_corner_cases(boxes, scores, iou, kept):
    indices, count = launch(ops.GroupedNms(iou_threshold=iou), [boxes, f32(scores)])
    assert indices[: count[0]].tolist() == kept


@pytest.mark.parametrize("present", [0.0002, 0.7])
def test_top_k_of_very_long_rows(present):
    rng, shape = np.random.default_rng(0), (2, 1_200_007)
    mask = (rng.random(shape) < present).astype(np.int32)
    check(ops.TopK(1000, masked=True), [np.round(rng.random(shape, np.float32), 5), mask])


@pytest.mark.parametrize("threshold", [0.01, 0.9997])
def test_pyramid_top_k_of_very_large_maps(threshold):
    rng = np.random.default_rng(0)
    shapes = (2, 819, 37, 41), (2, 819, 1, 2), (2, 3, 100, 168)
    maps = [np.float16(np.round(rng.normal(0, 2, shape).clip(-9, 9) * 16) / 16) for shape in shapes]
    check(ops.PyramidTopK((1000, 1000, 300), True, True, threshold), maps)


ORDERS = {
    "random": lambda x, rng: x,
    "rising": lambda x, rng: np.sort(x),
    "falling": lambda x, rng: -np.sort(x),
    "equal": lambda x, rng: x * 0 + 2,
    "two values": lambda x, rng: np.sign(x - 2),
    "periodic": lambda x, rng: x + 4 * (np.arange(x.shape[1]) % cases.pick(rng, 8, 4096) == 0),
    "saturated": lambda x, rng: np.where(x > 1, 20 * x, x),
}


@pytest.mark.sanitized
@pytest.mark.parametrize("order", ORDERS)
def test_narrowing_a_long_row_loses_none_of_its_best(order):
    for seed in range(SEEDS // 6):
        rng = np.random.default_rng([seed, len(order)])
        shape = 2, cases.pick(rng, 3, 8, 20), 64, cases.pick(rng, 101, 128, 331)
        x = ORDERS[order](np.round(rng.standard_normal((2, np.prod(shape[1:]))) * 32) / 32, rng)
        k, dtype = cases.pick(rng, 1, 10, 1000, 2500), cases.float_type(rng)
        op = ops.PyramidTopK((k,), cases.flag(rng), cases.flag(rng), cases.pick(rng, 0.05, 0.95))
        check(op, [x.reshape(shape).astype(dtype)])
        # Integers this large share their floats. One value less, so the second row is unaligned.
        values = cases.pick(rng, x.astype(dtype), np.int32(x * 32 + 2**30), np.int32(x * 32))[:, 1:]
        mask = cases.pick(rng, rng.random(x.shape) < 0.3, x < 1, x > 2.5)[:, 1:].astype(np.int32)
        op = ops.TopK(k, cases.flag(rng), cases.flag(rng))
        check(op, [values] + [mask] * op.masked)


@pytest.mark.parametrize("largest", [False, True])
def test_nan_comes_last_in_a_long_row(largest):
    x = np.full((1, 50000), np.nan, np.float32)
    x[0, [49999, 7, 30000]] = f32([np.inf, 0, -np.inf]) * (1 if largest else -1)
    _, indices, _ = launch(ops.TopK(6, largest), [x])
    assert indices.tolist() == [[49999, 7, 30000, 0, 1, 2]]


@pytest.mark.sanitized
@pytest.mark.parametrize("take_max", [False, True])
def test_adaptive_sampling_of_a_vast_roi_ends(take_max):
    op = ops.RoiAlign(2, 2, 0, True, take_max, 1.0)
    x = np.random.default_rng(0).random((1, 2, 5, 5), np.float32)
    check(op, [x, f32([[-90, -70, 150, 110]]), np.int32([0])])
    (pooled,) = launch(op, [x, f32([[-1e30, -1e9, 1e30, 1e9]]), np.int32([0])])
    assert np.isfinite(pooled).all()


def test_leaky_relu_passes_nan_and_negative_zero():
    (y,) = launch(ops.LeakyRelu(0.1), [f32([np.nan, -0.0, -np.inf])])
    assert y.tobytes() == f32([np.nan, -0.0, -np.inf]).tobytes()


@pytest.mark.parametrize("frame", [(1080, 1920), (4320, 7680), (719, 1283), (3, 20001), (1, 1)])
@pytest.mark.parametrize("fit", range(3))
def test_letterbox_of_real_sizes(frame, fit):
    frames = np.random.default_rng(fit).integers(0, 256, (1, *frame, 3), np.uint8)
    check(ops.Letterbox(640, 640, fit), [frames.astype(np.float16)])
    check(ops.LetterboxFromBytes(640, 640, fit), [frames.view(np.int8)])


@pytest.mark.sanitized
@pytest.mark.parametrize("format_", [host.CHW4, host.HWC8])
def test_letterbox_writes_half_images_channels_last(format_):
    op, frames = ops.Letterbox(2, 2), np.arange(24, dtype=np.float16).reshape(2, 2, 2, 3)
    image, _ = launch(op, [frames], output_format=format_)
    np.testing.assert_array_equal(image, cases.defined(op, [frames])[0])


@pytest.mark.sanitized
@pytest.mark.parametrize("packed", [False, True])
def test_masks_of_real_sizes_and_with_one_pixel_in_a_large_box(packed):
    rng = np.random.default_rng(0)
    prototypes = np.float16(rng.integers(-24, 25, (1, 32, 160, 160)) / 8)
    prototypes[0, 0] = -1
    prototypes[0, 0, 158, 157] = 0.375
    coefficients = f32(rng.integers(-8, 9, (1, 12, 32)) / 8)
    boxes = cases.boxes(rng, 1, 12) * 6.4
    coefficients[0, :2], boxes[0, :2] = np.eye(32)[0], [[0, 0, 640, 600], [0, 0, 640, 640]]
    arrays = [prototypes, coefficients, boxes, np.int32([[10]])]
    _, _, order = check(ops.PrototypeMasks(640, 640, packed), arrays)
    assert order[0, 0] == 1


@pytest.mark.sanitized
def test_masks_from_prototypes_far_larger_than_they_are():
    rng = np.random.default_rng(0)
    prototypes, coefficients = (f32(rng.integers(-8, 9, s)) for s in ((1, 3, 300, 700), (1, 4, 3)))
    arrays = [prototypes, coefficients, cases.boxes(rng, 1, 4, canvas=50), np.int32([[4]])]
    check(ops.PrototypeMasks(40, 70), arrays)


@pytest.mark.parametrize("fast", [False, True])
def test_rotated_nms_has_no_cap(fast):
    """Past ultralytics' 30000 candidates, and the 2^18 that DetectionNms lists."""
    boxes = np.tile(f32([0, 0, 30, 10, 1]), (1, 270000, 1))
    boxes[0, -700:, 0] = np.arange(1, 701) * 50
    op = ops.RotatedNms(1000, 0.25, 0.7, fast)
    count, *_, anchors = launch(op, [boxes, np.ones((1, 270000, 1), np.float32)])
    assert anchors[0, : count[0, 0]].tolist() == [0, *range(269300, 270000)]


@pytest.mark.sanitized
@pytest.mark.parametrize("threshold", [0.0, 0.1, 0.45, 0.9])
def test_polygons_that_touch_coincide_cross_or_nest(threshold):
    pairs, ious = frame_cases.awkward_rectangles()
    pairs, ious = (x[(np.abs(ious - threshold) > 1e-4) | (ious < 1e-9)] for x in (pairs, ious))
    count, *_ = launch(ops.PolygonNms(2, 0, threshold), [pairs, np.ones((len(pairs), 2, 1), "f")])
    np.testing.assert_array_equal(count[:, 0] == 1, ious > max(threshold, 1e-5))


@pytest.mark.sanitized
@pytest.mark.parametrize(("classes", "most"), [(2, 2000), (2, 100), (70, 2000)])
def test_polygon_nms_joins_its_groups_of_classes(classes, most):
    """Over several batches in a group, and with several classes in a group."""
    rng = np.random.default_rng(classes)
    boxes = f32(rng.uniform([0, 0, 20, 5, -2], [1500, 1500, 70, 25, 2], (2, 1500, 5)))
    scores = rng.random((2, 1500, classes), np.float32)
    count, *_ = check(ops.PolygonNms(most, 1 - 1.6 / classes, 0.1), [boxes, scores])
    assert count.min() >= min(most, 1100)


@pytest.mark.parametrize("fast", [False, True])
def test_rotated_nms_finds_every_overlap_just_within_the_threshold(fast):
    """Twins that lie along their long axis, where the quick test has the least to spare."""
    rng = np.random.default_rng(0)
    for iou in (0.05, 0.45, 0.7, 0.95):
        first = rng.uniform([0, 0, 90, 4, -4], [9000, 9000, 90, 4, 4], (400, 5))
        reach = 90 * np.sqrt(-np.log(1 - (1 - iou) ** 2) * 2 / 3) * rng.choice([0.99, 1.01], 400)
        second, angles = first.copy(), first[:, 4]
        second[:, :2] += reach[:, None] * np.stack([np.cos(angles), np.sin(angles)], 1)
        arrays = [f32([np.vstack([first, second])]), rng.random((1, 800, 1), np.float32)]
        count, *_ = check(ops.RotatedNms(800, 0, iou, fast), arrays)
        assert 550 < count[0, 0] < 650


@pytest.mark.sanitized
@pytest.mark.parametrize("seed", range(6))
def test_the_copy_of_large_planar_maps_holds_every_pixel_that_a_roi_reads(seed):
    """The rest of the workspace is poison. Tiny, flipped and outlying ROIs reach the furthest."""
    rng = np.random.default_rng(seed)
    x = rng.standard_normal((2, 130, 101, 128 + seed % 2)).astype(cases.float_type(rng))
    corners = rng.uniform(-3, 132, (120, 2))
    corners[::3] = corners[::3].round()
    sides = rng.uniform(-4, 9, (120, 2)) * rng.choice([0, 0.1, 1], (120, 1))
    op = ops.RoiAlign(7, 7, cases.pick(rng, 0, 2), seed < 3, cases.flag(rng, 0.2), 0.5)
    check(
        op, [x, f32(np.hstack([corners, corners + sides]) * 2), np.int32(rng.integers(0, 2, 120))]
    )
