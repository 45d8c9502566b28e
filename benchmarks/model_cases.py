"""The whole-model cases: what each runs, and against what."""

from __future__ import annotations

from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal

import numpy as np
from PIL import Image, ImageOps

from benchmarks.cases import Arrays
from benchmarks.scenes import FULL_HD, SIDE, as_images, scenes
from trtsurgeon.pipeline import FRAMES
from trtsurgeon.sources.photos import read_image

NMS: dict[str, Any] = {"score_threshold": 0.25, "iou_threshold": 0.45, "max_detections": 100}
REWRITES: dict[str, dict[str, Any]] = {
    "static": {"static": True},
    "add_nms": {"static": True, "add_nms": True, **NMS},
    "frames": {"end_to_end": True},
}
STOCK, EFFICIENT_NMS = "stock", "EfficientNMS_TRT"
OUR_FP16, TENSORRT_PLAN = "our FP16", "--plan tensorrt"


@dataclass(frozen=True)
class Case:
    network: str  # in networks.py
    batch: int = 1
    rewrite: Literal["static", "add_nms", "frames"] = "static"
    peer: str | None = STOCK  # the engine to beat; without one, torchvision is the peer
    from_host: str | None = None  # the name of its time from numpy to numpy
    side: int = SIDE
    times_build: bool = False  # and not the engine
    library: str | None = None  # for `replace`. Such a case has no export, and needs a given model
    # What the command line gives in place of what the benchmark would make.
    model: Path | None = None
    stock: Path | None = None
    stock_streams: Path | None = None
    photo: Path | None = None

    @property
    def has_stock(self) -> bool:
        return self.peer in (STOCK, EFFICIENT_NMS)

    @property
    def reference(self) -> str:
        return "qdq.onnx" if self.peer == OUR_FP16 else "model.onnx"

    def feed(self, folder: Path) -> Arrays:
        if self.peer is None:
            return dict(np.load(folder / "inputs.npz"))
        height, width = FULL_HD if self.rewrite == "frames" else (self.side, self.side)
        if self.photo is None:
            frames = scenes(self.batch, height, width)
        else:
            photo = np.asarray(
                ImageOps.fit(Image.fromarray(read_image(self.photo)), (width, height))
            )
            frames = np.stack([photo] * self.batch)
        return {FRAMES: frames} if self.rewrite == "frames" else {"images": as_images(frames)}


def sweep_case(network: str, side: int = SIDE, batch: int = 1) -> Case:
    """The chain against TensorRT's own layers, both from a frame to results."""
    return Case(network, batch, "frames", TENSORRT_PLAN, side=side)


HEADLINE = {
    "yolov8n_frame": Case("yolov8n", rewrite="frames"),
    "yolo_frame": Case("yolo11n", rewrite="frames", from_host="yolo_host"),
    "yolo_seg_frame": Case("yolov8n-seg", rewrite="frames"),
    "yolo_many_masks": Case("yolo11n-seg", rewrite="frames", from_host="yolo_seg_host"),
    "yolov8s_frame": Case("yolov8s", rewrite="frames"),
    "yolov8m_frame": Case("yolov8m", rewrite="frames"),
    "yolox_frame": Case("yolox_nano", rewrite="frames", side=416),
    "yolo_b1": Case("yolo11n", 1, "add_nms", EFFICIENT_NMS),
    "yolo_b32": Case("yolov8n", 32, "add_nms", EFFICIENT_NMS),
    "yolo_int8": Case("yolov8n", 32, "add_nms", OUR_FP16),
    "detr_r50": Case("detr_r50"),
    "rtdetr": Case("rtdetr_v2_r18"),
    "darknet_spp": Case("darknet", 8),
    "faster_rcnn": Case("fasterrcnn_resnet50_fpn", peer=None),
    "mask_rcnn": Case("maskrcnn_resnet50_fpn", peer=None),
    "retinanet": Case("retinanet_resnet50_fpn", peer=None),
    "yolo_build": Case("yolov8n", rewrite="frames", times_build=True),
}
_FAMILIES = ("yolov5n", "yolov6n", "yolov8n-ghost", "yolov9t", "yolo12n", "yolo11l")
SWEEP = {
    **{network.replace("-", "_"): sweep_case(network) for network in _FAMILIES},
    **{f"yolov8n_{side}": sweep_case("yolov8n", side) for side in (320, 960, 1280)},
    **{f"yolov8n_b{batch}": sweep_case("yolov8n", batch=batch) for batch in (2, 4, 8)},
}
UNDECODED = {
    f"{name}_frame": Case(name, rewrite="frames", side=side, library=name)
    for name, side in (("nanodet", 320), ("scrfd", 640), ("yunet", 640), ("centerface", 512))
}
CASES = HEADLINE | UNDECODED | SWEEP
# Each result's name, and the case that measures it.
NAMES = {given: name for name, case in CASES.items() for given in (name, case.from_host) if given}
