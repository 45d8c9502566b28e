"""The definitions of the ops between a frame and its results, against plain numpy."""

from pathlib import Path

import numpy as np
import onnx
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import trtsurgeon
from tests.support import contracts, frame_cases
from tests.support.cases import defined
from tests.support.graphs import f32, parse, run, save
from tests.support.lowering import lowered
from trtsurgeon import ops
from trtsurgeon.graph import Builder
from trtsurgeon.graph.convert import to_proto
from trtsurgeon.graph.probing import scratch
from trtsurgeon.ops.cpu import on_cpu

seeds = st.integers(0, 2**32)
GENERATORS = (
    frame_cases.letterbox,
    frame_cases.prototype_masks,
    frame_cases.rotated_nms,
    frame_cases.polygon_nms,
)


def assert_identical(found, expected):
    for ours, theirs in zip(found, expected, strict=True):
        np.testing.assert_array_equal(ours, theirs, strict=True)


def opencv_resize(frames, height, width):
    def taps(source, target, snap):
        at = f32((np.arange(target) + 0.5) * (1 / (target / source)) - 0.5)
        first = np.floor(at).astype(int)
        fraction = at - f32(first)
        if snap:
            fraction[(first < 0) | (first >= source - 1)] = 0
        weights = np.int32(np.rint(np.stack([1 - fraction, fraction]) * 2048))
        return zip(np.clip([first, first + 1], 0, source - 1), weights, strict=True)

    frames = np.int32(frames)
    wide = sum(frames[:, :, x] * w[:, None] for x, w in taps(frames.shape[2], width, True)) >> 4
    rows = (wide[:, y] * w[:, None, None] >> 16 for y, w in taps(frames.shape[1], height, False))
    return (sum(rows) + 2) >> 2


@given(seeds)
def test_letterbox(seed):
    op, (frames,) = frame_cases.letterbox(np.random.default_rng(seed))
    _, rows, columns, _ = frames.shape
    ratio = min(op.height / rows, op.width / columns)
    height, width = op.height, op.width
    if op.fit != op.STRETCH:
        whole = round if op.fit == op.CENTRED else int
        height, width = max(whole(rows * ratio), 1), max(whole(columns * ratio), 1)
    left, top, gains = (
        (op.width - width) // 2,
        (op.height - height) // 2,
        (width / columns, height / rows),
    )
    if op.fit == op.TOP_LEFT:
        left, top, gains = 0, 0, (ratio, ratio)
    canvas = np.full((len(frames), op.height, op.width, 3), op.fill, np.float32)
    canvas[:, top : top + height, left : left + width] = opencv_resize(frames, height, width)
    canvas = (canvas[..., :: -1 if op.reverse_channels else 1] - f32(op.mean)) / f32(op.std)
    image = canvas.transpose(0, 3, 1, 2).astype(frames.dtype)
    assert_identical(defined(op, [frames]), [image, f32([left, top, *gains, columns, rows])])


def upsample(logits, axis, target):
    source = logits.shape[axis]
    at = np.clip((np.arange(target) + 0.5) * source / target - 0.5, 0, source - 1)
    weights = np.maximum(1 - np.abs(at[:, None] - np.arange(source)), 0)
    return weights @ logits if axis == 0 else logits @ weights.T


@given(seeds)
def test_prototype_masks(seed):
    op, arrays = frame_cases.prototype_masks(np.random.default_rng(seed))
    masks, counts, orders = defined(op, arrays)
    if op.packed:
        masks = np.unpackbits(masks.view(np.uint8), -1, bitorder="little")
        assert not masks[..., op.width :].any()
    ys, xs = np.ogrid[: op.height, : op.width]
    for image, (prototypes, coefficients, boxes, (given_rows,)) in enumerate(
        zip(*arrays, strict=True)
    ):
        count = counts[image, 0]
        kept = orders[image, :count].tolist()
        assert kept == sorted(set(kept) & set(range(given_rows)))
        assert masks[image].any((1, 2)).tolist() == [row < count for row in range(len(boxes))]
        assert not orders[image, count:].any()
        for row, (x1, y1, x2, y2) in enumerate(boxes[: max(given_rows, 0)]):
            logits = np.tensordot(np.float64(coefficients[row]), prototypes, 1)
            rounding = 1e-3 * np.abs(logits).max()  # of FP32 positions, up to 1100
            logits = upsample(upsample(logits, 0, op.height), 1, op.width)
            in_box = (xs >= x1) & (xs < x2) & (ys >= y1) & (ys < y2)
            mask = masks[image, kept.index(row), :, : op.width] if row in kept else 0
            assert np.all(mask >= (in_box & (logits > rounding)))
            assert np.all(mask <= (in_box & (logits > -rounding)))


def test_a_mask_includes_the_low_edges_of_its_box_and_a_zero_logit_is_outside():
    coefficients, boxes = (
        f32([[[0], [1], [1]]]),
        f32([[[0, 0, 4, 4], [1, 0.5, 3, 2], [0, 0, 4, 4]]]),
    )
    arrays = [np.ones((1, 1, 2, 2), np.float32), coefficients, boxes, np.int32([[2]])]
    masks, count, order = defined(ops.PrototypeMasks(3, 4, packed=True), arrays)
    assert masks[0, :, :, 0].tolist() == [[0, 0b0110, 0], [0, 0, 0], [0, 0, 0]]
    assert (count.tolist(), order.tolist()) == ([[1]], [[1, 0, 0]])


def prob_iou(box, others):
    def covariance(width, height, angle):
        p, q, cos, sin = width**2 / 12, height**2 / 12, np.cos(angle), np.sin(angle)
        a, b, c = p * cos**2 + q * sin**2, p * sin**2 + q * cos**2, (p - q) * cos * sin
        return a, b, c, np.maximum(a * b - c * c, 0)

    (a1, b1, c1, d1), (a2, b2, c2, d2) = covariance(*box[2:]), covariance(*others.T[2:])
    (dx, dy), a, b, c, e = (others - box).T[:2], a1 + a2, b1 + b2, c1 + c2, 1e-7
    joint = a * b - c * c
    distance = (a * dy**2 + b * dx**2 - 2 * c * dx * dy) / (4 * (joint + e))
    distance += np.log(joint / (4 * np.sqrt(d1 * d2) + e) + e) / 2
    return 1 - np.sqrt(1 - np.exp(-distance.clip(e, 100)) + e)


def overlaps_any(op, box, rivals):
    if not isinstance(op, ops.PolygonNms):
        return (prob_iou(box, rivals) > op.iou_threshold).any()
    near = rivals[np.hypot(*(rivals - box)[:, :2].T) < (rivals + box)[:, 2:4].sum(1) / 2]
    overlaps = (min(contracts.polygon_iou(box, rival), 1) for rival in near)
    return any(iou > max(op.iou_threshold, 1e-5) for iou in overlaps)


def survivors(op, boxes, scores):
    """The anchors and classes of one image."""
    passes = (scores > op.score_threshold) & (np.arange(scores.shape[1]) != op.background_class)
    if op.best_class:
        passes &= np.arange(scores.shape[1]) == np.where(passes, scores, -np.inf).argmax(1)[:, None]
    anchors, classes = np.argwhere(passes)[np.argsort(-scores[passes], kind="stable")].T
    rows, kept = np.float64(boxes[anchors, classes % boxes.shape[1]]), []
    for at, row in enumerate(rows):
        rivals = np.arange(at) if op.fast else np.array(kept, int)
        rivals = rivals if op.class_agnostic else rivals[classes[rivals] == classes[at]]
        if not overlaps_any(op, row, rows[rivals]):
            kept.append(at)
        if len(kept) == op.max_output:
            break
    return anchors[kept], classes[kept]


@pytest.mark.parametrize("generate", [frame_cases.rotated_nms, frame_cases.polygon_nms])
@settings(max_examples=25)
@given(seeds)
@np.errstate(invalid="ignore")
def test_rotated_nms(generate, seed):
    op, arrays = generate(np.random.default_rng(seed))
    boxes, scores = (x.transpose(0, 2, 1) if op.channels_first else x for x in arrays)
    boxes = boxes if boxes.ndim == 4 else boxes[:, :, None]
    for image, ((count,), *columns) in enumerate(zip(*defined(op, arrays), strict=True)):
        anchors, classes = survivors(op, boxes[image], scores[image])
        rows = boxes[image, anchors, classes % boxes.shape[2]]
        best = np.float32(scores[image, anchors, classes])
        best = 1 / (1 + np.exp(-best)) if op.sigmoid else best
        assert count == len(anchors)
        for column, expected in zip(columns, (rows, best, classes, anchors), strict=True):
            np.testing.assert_allclose(column[:count], expected, 1e-3 * (expected is best))
            assert not column[count:].any()


@pytest.mark.parametrize("threshold", [0.0, 0.1, 1 / 3, 0.5, 0.9])
def test_polygons_that_touch_coincide_cross_or_nest(threshold):
    pairs, ious = frame_cases.awkward_rectangles()
    op, scores = ops.PolygonNms(2, 0, threshold), np.ones((len(pairs), 2, 1), np.float32)
    is_clear = (np.abs(ious - threshold) > 1e-4) | (ious < 1e-9)
    falls = defined(op, [pairs, scores])[0][:, 0] == 1
    np.testing.assert_array_equal(falls[is_clear], ious[is_clear] > max(threshold, 1e-5))
    assert 0 < falls.sum() < len(falls)


@pytest.mark.parametrize(("fast", "kept"), [(True, [0]), (False, [0, 2])])
def test_only_in_fast_nms_does_a_fallen_box_suppress(fast, kept):
    boxes = f32([[[x, 0, 10, 10, 0] for x in (0, 2, 4)]])  # neighbours overlap by 0.76
    op = ops.RotatedNms(3, 0.25, 0.7, fast)
    count, *_, anchors = defined(op, [boxes, f32([[[0.9], [0.8], [0.7]]])])
    assert anchors[0, : count[0, 0]].tolist() == kept


@pytest.mark.parametrize("opset", [11, 13, 21])
@pytest.mark.parametrize("generate", GENERATORS, ids=lambda g: g.__name__)
@pytest.mark.parametrize("fixed", [False, True], ids=["open", "fixed"])
def test_a_restored_model_is_valid_at_every_opset(generate, opset, fixed):
    op, arrays = generate(np.random.default_rng(2))
    assert all(array.size for array in arrays)
    b, inputs = scratch(*arrays)
    b.opset = b.graph.model.opsets[""] = opset
    b.graph.model.proto.ir_version = 10
    for value, array in zip(inputs, arrays, strict=True):
        value.shape = array.shape if fixed else value.shape
    b.graph.outputs.extend(op.define(b, inputs))
    model = to_proto(b.graph.model)
    model.graph.name = "definition"
    onnx.checker.check_model(model, full_check=True)
    found = run(model, {value.name: array for value, array in zip(inputs, arrays, strict=True)})
    assert_identical(found.values(), defined(op, arrays))


def all_three(packed=False):
    """A frame's bytes, a convolution, and both kinds of result on its features."""
    text = """(uint8[1,H,W,3] frames, float[1,6,8] coefficients, float[1,6,4] boxes, int32[1,1] rows,
               float[1,9,5] rotated, float[1,9,2] scores) => () {}"""
    model = ops.open_model(parse(text), Path())
    b, (frames, *rows, rotated, scores) = Builder(model.graph), model.graph.inputs
    image, placement = ops.Letterbox(32, 40).add(b, b.cast(frames, np.float32))
    weights = b.weights(np.random.default_rng(0).standard_normal((8, 3, 4, 4), np.float32))
    prototypes = b.op("Sigmoid", b.op("Conv", image, weights, strides=[4, 4]))
    masks = ops.PrototypeMasks(32, 40, packed).add(b, prototypes, *rows)
    detections = ops.RotatedNms(4, 0.25, 0.7, fast=True).add(b, rotated, scores)
    model.graph.outputs.extend([placement, *masks, *detections])
    return to_proto(model)


@pytest.mark.parametrize("packed", [False, True])
def test_fp16_takes_frames_and_prototypes_with_no_cast_between(packed):
    graph = lowered(all_three(packed), fp16=True).model.graph
    graph.tidy()
    types = {n.op: [v.dtype.name for v in (*n.inputs, *n.outputs)] for n in graph.nodes}
    half, single, whole = "float16", "float32", "int32"
    assert sum(node.is_op("Cast") for node in graph.nodes) == 1
    assert types["Cast"] == ["uint8", half]
    assert types["SurgeonLetterbox"] == [half, half, single]
    masks = whole if packed else half
    assert types["SurgeonPrototypeMasks"] == [half, single, single, whole, masks, whole, whole]
    assert half not in types["SurgeonRotatedNms"]


def test_tensorrt_8_casts_a_frame_once_and_the_results_keep_their_bits():
    model, plain = (lowered(all_three(), target, fp16=True).model for target in ("8.6", "rtx"))
    (letterbox,) = (node for node in model.graph.nodes if "Letterbox" in node.op)
    types = [value.dtype.name for value in (*letterbox.inputs, *letterbox.outputs)]
    assert (letterbox.op, types) == ("SurgeonLetterboxToHalf", ["float32", "float16", "float32"])
    assert letterbox.inputs[0].made_by("Cast").inputs[0].name == "frames"
    random = np.random.default_rng(0)
    feed = {v.name: f32(random.random(v.shape) * 30) for v in model.graph.inputs[1:]}
    feed |= {"frames": random.integers(0, 256, (1, 50, 47, 3), np.uint8), "rows": np.int32([[6]])}
    ours = on_cpu(model, "")
    theirs = on_cpu(plain, "")
    assert_identical(ours(feed).values(), theirs(feed).values())


@pytest.mark.parametrize("fp16", [False, True])
def test_rtx_builds_them(fp16):
    shapes = {
        "min_shapes": (1, 1, 1, 3),
        "opt_shapes": (1, 90, 70, 3),
        "max_shapes": (1, 4320, 7680, 3),
    }
    ranges = {name: {"frames": shape} for name, shape in shapes.items()}
    assert len(trtsurgeon.build(save(all_three()), runtime="rtx", fp16=fp16, **ranges).plugins) == 3
