"""The cases between a frame and its results. Standard ONNX has no node for these, so each model
holds the plugin itself."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from pathlib import Path

import numpy as np
import onnx

from benchmarks.cases import Arrays, Work, detections, model_of
from benchmarks.scenes import SIDE
from trtsurgeon import ops
from trtsurgeon.graph import Builder
from trtsurgeon.graph.convert import to_proto


def _plugin_model(op: ops.PluginOp, inputs: Arrays, *outputs: str) -> onnx.ModelProto:
    model = ops.open_model(model_of(inputs, {}, []), Path())
    b = Builder(model.graph)
    given = (b.cast(x, np.float16) if x.dtype == np.uint8 else x for x in model.graph.inputs)
    for value, name in zip(op.add(b, *given), outputs, strict=True):
        value.name = name
        model.graph.outputs.append(value)
    return to_proto(model)


def letterbox(height: int = 1080, width: int = 1920, batch: int = 1, is_cast: bool = False) -> Work:
    """It reads the frame's bytes as a chain's first step does, here in int32. TensorRT's plan has
    them cast."""
    frames = np.random.default_rng(0).integers(0, 256, (batch, height, width, 3), np.uint8)
    if not is_cast:
        frames = frames.reshape(batch, height, -1).view(np.int32).reshape(batch, height, -1, 3)
    inputs, op = {"frames": frames}, ops.Letterbox if is_cast else ops.LetterboxFromBytes
    model = _plugin_model(op(SIDE, SIDE), inputs, "images", "placement")
    # The resize reads no fewer rows than it writes.
    least = int(inputs["frames"].nbytes * min(SIDE / width, 1)) + 2 * 3 * batch * SIDE * SIDE
    return Work(model, inputs, least, None, {"op": "letterbox", "side": SIDE}, torch_peer="torch")


def masks(count: int) -> Work:
    random = np.random.default_rng(0)

    def in_eighths(*shape: int) -> np.ndarray:
        """Their sums are exact, so every implementation must give the same pixels."""
        return np.round(random.standard_normal(shape, np.float32) * 8) / 8

    inputs = {
        "prototypes": in_eighths(1, 32, SIDE // 4, SIDE // 4).astype(np.float16),
        "coefficients": in_eighths(1, count, 32),
        "boxes": detections(1, count, 1, 0, "empty")[0],
        "rows": np.array([[count]], np.int32),
    }
    model = _plugin_model(ops.PrototypeMasks(SIDE, SIDE), inputs, "masks", "count", "order")
    peer = {"op": "masks", "side": SIDE}
    return Work(model, inputs, 2 * count * SIDE * SIDE, None, peer, torch_peer="ultralytics")


def rotated_nms(objects: int = 150) -> Work:
    corners, scores = detections(1, 21504, 15, objects, "objects")
    low, high = np.split(corners, 2, -1)
    # The boxes of one object share a class, so an angle for each class keeps them together.
    angles = scores.argmax(2)[..., None] / 5 + np.random.default_rng(0).normal(
        0, 0.03, (1, 21504, 1)
    )
    boxes = np.concatenate([(low + high) / 2, high - low, angles], -1, dtype=np.float32)
    inputs = {
        name: np.ascontiguousarray(array.transpose(0, 2, 1))
        for name, array in (("boxes", boxes), ("scores", scores))
    }
    op = ops.RotatedNms(300, 0.25, 0.7, fast=True, best_class=True, channels_first=True)
    model = _plugin_model(op, inputs, "count", "kept", "best", "classes", "anchors")
    peer = {"op": "rotated_nms", "score": op.score_threshold, "iou": op.iou_threshold}
    return Work(model, inputs, scores.nbytes, None, peer, torch_peer="ultralytics")


def polygon_nms(objects: int = 150, classes: int = 15) -> Work:
    """Long objects on a tile of 1024 pixels, ten candidates each, with mmrotate's settings."""
    corners, scores = detections(1, 5000, classes, objects, "objects")
    low, high = np.split(corners, 2, -1)
    centres = (low + high) / 2 * 1.6
    angles = centres.sum(-1, keepdims=True) / 50  # alike for the candidates of one object
    boxes = np.concatenate([centres, (high - low) * [0.5, 0.2], angles], -1, dtype=np.float32)
    inputs, op = {"boxes": boxes, "scores": scores}, ops.PolygonNms(2000, 0.05, 0.1)
    model = _plugin_model(op, inputs, "count", "kept", "best", "classes", "anchors")
    peer = {"op": "polygon_nms", "score": op.score_threshold, "iou": op.iou_threshold}
    return Work(model, inputs, scores.nbytes, None, peer, torch_peer="OpenCV")


FRAMES: dict[str, Callable[[], Work]] = {
    "letterbox": letterbox,
    "masks_30": partial(masks, 30),
    "masks_100": partial(masks, 100),
    "rotated_nms": rotated_nms,
    "polygon_nms": polygon_nms,
}
FRAME_SWEEP: dict[str, Callable[[], Work]] = {
    "letterbox_4k": partial(letterbox, 2160, 3840),
    "letterbox_odd": partial(letterbox, 719, 1284),
    "letterbox_small": partial(letterbox, 240, 320),
    "letterbox_b8": partial(letterbox, batch=8),
    "letterbox_cast": partial(letterbox, is_cast=True),
    "masks_1": partial(masks, 1),
    "masks_300": partial(masks, 300),
    "rotated_30": partial(rotated_nms, 3),
    "rotated_15000": partial(rotated_nms, 1500),
    "polygon_5000": partial(polygon_nms, 500),
    "polygon_1_class": partial(polygon_nms, classes=1),
}
