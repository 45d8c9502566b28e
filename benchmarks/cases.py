"""The operator benchmarks: a model, seeded inputs, and the peers that do the same work."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import numpy as np
import onnx
from onnx import helper, numpy_helper

Arrays = dict[str, Any]  # of numpy
UNLIMITED = 2**63 - 1
NATIVE_NMS_CAP = 5000
STRIDES = (4, 8, 16, 32)
DETECTIONS = {"count": np.int32, "kept": np.float32, "best": np.float32, "classes": np.int32}


@dataclass(frozen=True)
class Work:
    model: onnx.ModelProto
    inputs: Arrays
    least_bytes: int  # that any implementation reads and writes
    stock: str | None = "native"  # the name of the peer that TensorRT makes of the model untouched
    torchvision: dict[str, Any] = field(default_factory=dict)  # see torch_peers.py
    stock_model: onnx.ModelProto | None = None
    half_features: bool = False  # ONNX cannot say "half maps, FP32 boxes"; retyped after replace
    torch_peer: str = "torchvision"  # whose code torch_peers.py runs


def model_of(
    inputs: Arrays, outputs: Mapping[str, type], nodes: list[onnx.NodeProto], **constants: Any
) -> onnx.ModelProto:
    def info(name: str, dtype: Any, shape: Any = None) -> onnx.ValueInfoProto:
        return helper.make_tensor_value_info(
            name, helper.np_dtype_to_tensor_dtype(np.dtype(dtype)), shape
        )

    graph = helper.make_graph(
        nodes,
        "benchmark",
        [info(name, array.dtype, array.shape) for name, array in inputs.items()],
        [info(name, dtype) for name, dtype in outputs.items()],
        [numpy_helper.from_array(np.asarray(value), name) for name, value in constants.items()],
    )
    return helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)], ir_version=8)


def _maps(*shape: int, dtype: type) -> np.ndarray:
    return np.random.default_rng(shape).standard_normal(shape, np.float32).astype(dtype)


def detections(
    images: int, boxes: int, classes: int, objects: int, scene: str
) -> tuple[np.ndarray, np.ndarray]:
    """Corners [B, N, 4] and scores [B, N, C] as a trained head gives them, or an extreme."""
    random = np.random.default_rng(0)
    centres, sides = (
        random.uniform(0, 640, (images, boxes, 2)),
        random.uniform(10, 200, (images, boxes, 2)),
    )
    scores = 1 / (
        1 + np.exp(11 - 1.8 * random.standard_normal((images, boxes, classes), np.float32))
    )
    for image in range(images if scene == "objects" else 0):
        rows = random.permutation(boxes)[: objects * 10].reshape(objects, 10)
        centres[image, rows] = centres[image, rows[:, :1]] + random.uniform(-3, 3, (objects, 10, 2))
        sides[image, rows] = sides[image, rows[:, :1]] * random.uniform(0.9, 1.1, (objects, 10, 2))
        scores[image, rows, random.integers(0, classes, (objects, 1))] = random.uniform(
            0.3, 0.95, rows.shape
        )
    if scene in ("uniform", "identical", "disjoint"):
        scores = random.uniform(0.3, 1, scores.shape)
    if scene == "identical":
        centres[:], sides[:] = 320, 100
    if scene == "disjoint":
        centres[:], sides[:] = np.stack(np.divmod(np.arange(boxes), 100), -1) * 10, 8
    return np.concatenate([centres - sides / 2, centres + sides / 2], -1).astype(
        np.float32
    ), scores.astype(np.float32)


def nms(
    boxes: int,
    classes: int,
    iou: float,
    keep: int,
    score: float | None = None,
    objects: int = 30,
    scene: str = "objects",
) -> Work:
    corners, scores = detections(1, boxes, classes, objects, scene)
    inputs = {"boxes": corners, "scores": np.ascontiguousarray(scores.transpose(0, 2, 1))}
    settings = {"keep": np.array([keep]), "iou": np.array([iou], np.float32)}
    settings |= {} if score is None else {"score": np.array([score], np.float32)}
    node = helper.make_node("NonMaxSuppression", [*inputs, *settings], ["rows"])
    candidates = scores.size if score is None else (scores > score).sum()
    return Work(
        model_of(inputs, {"rows": np.int64}, [node], **settings),
        inputs,
        corners.nbytes + scores.nbytes,
        stock="native" if candidates <= NATIVE_NMS_CAP else None,
        torchvision={"op": "nms", "iou": iou} if classes == 1 and score is None else {},
    )


def efficient_nms(score: float, iou: float, most: int, centred: bool) -> onnx.NodeProto:
    """From "boxes" and "scores" to the DETECTIONS."""
    return helper.make_node(
        "EfficientNMS_TRT",
        ["boxes", "scores"],
        list(DETECTIONS),
        score_threshold=score,
        iou_threshold=iou,
        max_output_boxes=most,
        background_class=-1,
        score_activation=0,
        box_coding=int(centred),
    )


def with_efficient_nms(
    model: onnx.ModelProto, score_threshold: float, iou_threshold: float, max_detections: int
) -> onnx.ModelProto:
    """Behind a YOLO's head of [B, 4 + classes, anchors]."""
    head = model.graph.output.pop()
    classes = head.type.tensor_type.shape.dim[1].dim_value - 4
    model.graph.initializer.append(numpy_helper.from_array(np.array([4, classes]), "cut"))
    model.graph.node.extend(
        [
            helper.make_node("Transpose", [head.name], ["rows"], perm=[0, 2, 1]),
            helper.make_node("Split", ["rows", "cut"], ["boxes", "scores"], axis=2),
            efficient_nms(score_threshold, iou_threshold, max_detections, centred=True),
        ]
    )
    for name, dtype in DETECTIONS.items():
        element = helper.np_dtype_to_tensor_dtype(np.dtype(dtype))
        model.graph.output.append(helper.make_tensor_value_info(name, element, None))
    return model


def detect(
    images: int, score: float = 0.25, boxes: int = 8400, classes: int = 80, scene: str = "objects"
) -> Work:
    inputs = dict(
        zip(("boxes", "scores"), detections(images, boxes, classes, 30, scene), strict=True)
    )
    node = efficient_nms(score, 0.5, 300, centred=False)
    return Work(
        model_of(inputs, DETECTIONS, [node]), inputs, inputs["scores"].nbytes, "EfficientNMS_TRT"
    )


def _rois(count: int, longest: float, canvas: tuple[int, int]) -> np.ndarray:
    random = np.random.default_rng(0)
    corner = random.uniform(0, canvas, (count, 2))
    return np.hstack([corner, corner + random.uniform(16, longest, (count, 2))]).astype(np.float32)


def roi(
    dtype: type,
    count: int = 1000,
    channels: int = 256,
    side: int = 7,
    ratio: int = 2,
    width: int = 336,
) -> Work:
    rois = _rois(count, 112, (700, 700))
    inputs = {
        "x": _maps(1, channels, 200, width, dtype=dtype),
        "rois": rois.astype(dtype),
        "images": np.zeros(count, np.int32),
    }
    node = helper.make_node(
        "ROIAlign_TRT",
        list(inputs),
        ["y"],
        coordinate_transformation_mode=0,
        mode=1,
        output_height=side,
        output_width=side,
        sampling_ratio=ratio,
        spatial_scale=0.25,
    )
    touched = np.zeros((200, width), bool)
    for x1, y1, x2, y2 in (rois / 4).astype(int):
        touched[y1 : y2 + 2, x1 : x2 + 2] = True
    values = channels * (int(touched.sum()) + count * side * side)
    peer = {"op": "roi_align", "side": side, "ratio": ratio}
    return Work(
        model_of(inputs, {"y": dtype}, [node]),
        inputs,
        values * np.dtype(dtype).itemsize,
        "ROIAlign_TRT",
        peer,
    )


def _pooler(inputs: Arrays, dtype: type) -> onnx.ModelProto:
    """torchvision's MultiScaleRoIAlign."""
    text = """
        x1, y1, x2, y2 = Split<axis=1>(boxes)
        width = Sub(x2, x1) height = Sub(y2, y1)
        areas = Mul(width, height) area = Squeeze(areas, one)
        side = Sqrt(area) ratio = Div(side, canonical) ln = Log(ratio) log = Div(ln, ln2)
        shifted = Add(log, base) nudged = Add(shifted, eps) floor = Floor(nudged)
        clipped = Clip(floor, lowest, highest) level = Cast<to=6>(clipped)
        merged0 = Expand(nothing, size)
    """
    for i, stride in enumerate(STRIDES):
        cast = "Cast<to=10>" if dtype is np.float16 else "Identity"
        text += f"""
            number{i} = Constant<value=int32{{{i + 2}}}>()
            mask{i} = Equal(level, number{i})
            found{i} = NonZero(mask{i}) column{i} = Transpose(found{i})
            rows{i} = Squeeze(column{i}, one)
            picked{i} = Gather(boxes, rows{i}) rois{i} = {cast}(picked{i})
            images{i} = Gather(images, rows{i})
            pooled{i} = RoiAlign<output_height=7, output_width=7, sampling_ratio=2,
                spatial_scale={1 / stride},
                coordinate_transformation_mode="output_half_pixel">(p{i}, rois{i}, images{i})
            merged{i + 1} = ScatterND(merged{i}, column{i}, pooled{i})
        """
    count = len(inputs["boxes"])
    numbers = {
        "canonical": 224,
        "ln2": np.log(2),
        "base": 4,
        "eps": 1e-6,
        "lowest": 2,
        "highest": 5,
    }
    return model_of(
        {name: array if name == "boxes" else array.astype(dtype) for name, array in inputs.items()},
        {f"merged{len(STRIDES)}": dtype},
        list(onnx.parser.parse_graph(f"pooler () => () {{ {text} }}").node),
        **{name: np.float32(number) for name, number in numbers.items()},
        one=[1],
        nothing=dtype(0),
        size=[count, 256, 7, 7],
        images=np.zeros(count, np.int64),
    )


def fpn() -> Work:
    maps = {
        f"p{i}": _maps(1, 256, 800 // stride, 1344 // stride, dtype=np.float16)
        for i, stride in enumerate(STRIDES)
    }
    inputs = maps | {"boxes": _rois(1000, 500, (700, 700))}
    least = 2 * 256 * (1000 * 49 + sum((750 // stride) ** 2 for stride in STRIDES))
    return Work(
        _pooler(inputs, np.float32),
        inputs,
        least,
        "native",
        {"op": "fpn"},
        _pooler(inputs, np.float16),
        True,
    )


def max_pool(
    kernel: int, stride: int, pads: list[int], dtype: type = np.float32, width: int = 160
) -> Work:
    x = _maps(32, 64, 160, width, dtype=dtype)
    node = helper.make_node(
        "MaxPool", ["x"], ["y"], kernel_shape=[kernel] * 2, strides=[stride] * 2, pads=pads
    )
    return Work(
        model_of({"x": x}, {"y": dtype}, [node]), {"x": x}, x.nbytes + x.nbytes // stride**2
    )


def spp() -> Work:
    x = _maps(8, 512, 20, 20, dtype=np.float16)
    pools = [
        helper.make_node("MaxPool", ["x"], [f"p{k}"], kernel_shape=[k, k], pads=[k // 2] * 4)
        for k in (5, 9, 13)
    ]
    concat = helper.make_node("Concat", ["x", "p5", "p9", "p13"], ["y"], axis=1)
    return Work(model_of({"x": x}, {"y": np.float16}, [*pools, concat]), {"x": x}, 5 * x.nbytes)


def leaky_relu() -> Work:
    x = _maps(32, 64, 160, 160, dtype=np.float32)
    node = helper.make_node("LeakyRelu", ["x"], ["y"], alpha=0.1)
    return Work(model_of({"x": x}, {"y": np.float32}, [node]), {"x": x}, 2 * x.nbytes)


def top_k(rows: int, length: int, k: int) -> Work:
    x = _maps(rows, length, dtype=np.float32)
    node = helper.make_node("TopK", ["x", "k"], ["best", "places"])
    outputs = {"best": np.float32, "places": np.int64}
    return Work(model_of({"x": x}, outputs, [node], k=[k]), {"x": x}, x.nbytes)


HEADLINE: dict[str, Callable[[], Work]] = {
    "nms_b1": partial(nms, 8400, 80, 0.5, 300, score=0.25),
    "nms_rpn": partial(nms, 4800, 1, 0.7, 1000, objects=300),
    "nms_30k": partial(nms, 30000, 1, 0.7, UNLIMITED),
    "detect_b1": partial(detect, 1),
    "detect_b32": partial(detect, 32),
    "detect_b1_eval": partial(detect, 1, 0.001),
    "detect_b32_eval": partial(detect, 32, 0.001),
    "roi_fp32": partial(roi, np.float32),
    "roi_fp16": partial(roi, np.float16),
    "fpn_fp16": fpn,
    "maxpool": partial(max_pool, 2, 1, [0, 0, 1, 1]),
    "spp": spp,
    "leaky_relu": leaky_relu,
}

SWEEP: dict[str, Callable[[], Work]] = {
    "roi_10": partial(roi, np.float16, count=10),
    "roi_10000": partial(roi, np.float16, count=10000),
    "roi_14x14": partial(roi, np.float16, side=14),
    "roi_adaptive": partial(roi, np.float16, ratio=0),
    "roi_3_channels": partial(roi, np.float16, channels=3),
    "roi_1024_channels": partial(roi, np.float16, channels=1024),
    "roi_odd_width": partial(roi, np.float16, width=333),
    "detect_1_class": partial(detect, 1, classes=1),
    "detect_1203_classes": partial(detect, 1, classes=1203),
    "detect_none_above": partial(detect, 1, scene="empty"),
    "detect_all_above": partial(detect, 1, scene="uniform"),
    "detect_84000_boxes": partial(detect, 1, boxes=84000),
    "detect_b320": partial(detect, 320),
    "nms_identical": partial(nms, 4800, 1, 0.7, UNLIMITED, scene="identical"),
    "nms_disjoint": partial(nms, 4800, 1, 0.7, UNLIMITED, scene="disjoint"),
    "nms_48000_boxes": partial(nms, 48000, 1, 0.7, 1000, objects=300),
    "topk_rpn": partial(top_k, 1, 201600, 1000),
    "topk_8400": partial(top_k, 1, 8400, 10),
    "topk_256_rows": partial(top_k, 256, 8400, 300),
    "maxpool_odd_width": partial(max_pool, 2, 1, [0, 0, 1, 1], width=159),
    "maxpool_3x3_stride_2": partial(max_pool, 3, 2, [1, 1, 1, 1], np.float16),
}
