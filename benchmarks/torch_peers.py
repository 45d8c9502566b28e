"""Times the peers that run on torch. It may run under another Python than trtsurgeon.

python -m benchmarks.torch_peers FOLDER...  # reads each torchvision.json, prints {name: µs}
"""

from __future__ import annotations

import copy
import json
import statistics
import sys
from collections.abc import Callable
from functools import partial
from pathlib import Path
from types import SimpleNamespace
from typing import Any

import numpy as np
import torch
import torchvision
from torch.nn import functional

try:
    import ultralytics.utils.nms
    import ultralytics.utils.ops
except ModuleNotFoundError:
    ultralytics = None

RUNS, CALLS = 7, 20
Tensors = dict[str, torch.Tensor]


def microseconds(call: Callable[[], Any], calls: int = CALLS) -> float:
    times = []
    for _ in range(RUNS + 1):
        start, end = (torch.cuda.Event(enable_timing=True) for _ in range(2))
        start.record()
        for _ in range(calls):
            call()
        end.record()
        end.synchronize()
        times.append(start.elapsed_time(end) * 1000 / calls)
    return statistics.median(times[1:])


def fastest_form(model: torch.nn.Module, images: torch.Tensor) -> Callable[[], Any]:
    """The model in FP16, in whichever memory format is quicker."""
    torch.backends.cudnn.benchmark = True
    forms = model, copy.deepcopy(model).to(memory_format=torch.channels_last)
    run = torch.autocast("cuda", torch.float16)(lambda form: form(images))
    return partial(run, min(forms, key=lambda form: microseconds(partial(run, form), calls=4)))


def on_device(path: Path) -> Tensors:
    return {name: torch.from_numpy(array).cuda() for name, array in np.load(path).items()}


def letterbox(t: Tensors, ours: Tensors, side: int) -> Callable[[], Any]:
    """For a frame that is wider than high. ultralytics' own runs on the CPU."""
    frames = t["frames"].view(torch.uint8).reshape(*t["frames"].shape[:2], -1, 3)
    _, height, width, _ = frames.shape
    size = round(height * side / width), side
    top = (side - size[0]) // 2

    def call() -> torch.Tensor:
        images = functional.interpolate(frames.permute(0, 3, 1, 2).half(), size, mode="bilinear")
        return functional.pad(images, (0, 0, top, side - size[0] - top), value=114).div_(255)

    torch.testing.assert_close(call(), ours["images"], rtol=0, atol=1 / 255)
    return call


def masks(t: Tensors, ours: Tensors, side: int) -> Callable[[], Any]:
    given = t["prototypes"][0], t["coefficients"][0], t["boxes"][0]
    call = partial(ultralytics.utils.ops.process_mask, *given, (side, side), upsample=True)
    torch.testing.assert_close(call().half(), ours["masks"][0], rtol=0, atol=0)
    return call


def rotated_nms(t: Tensors, ours: Tensors, score: float, iou: float) -> Callable[[], Any]:
    head = torch.cat([t["boxes"][:, :4], t["scores"], t["boxes"][:, 4:]], 1)
    suppress, classes = ultralytics.utils.nms.non_max_suppression, t["scores"].shape[1]
    call = partial(suppress, head, score, iou, nc=classes, rotated=True)
    kept = ours["kept"][0, : ours["count"].item()]
    torch.testing.assert_close(call()[0][:, [0, 1, 2, 3, 6]], kept, rtol=0, atol=0)
    return call


def polygon_nms(t: Tensors, ours: Tensors, score: float, iou: float) -> Callable[[], Any]:
    """OpenCV's, on the CPU. Each class's candidates are listed for it beforehand."""
    import cv2

    boxes, lists = t["boxes"][0].tolist(), []
    for scores in t["scores"][0].T.cpu().numpy():
        rows = np.flatnonzero(scores > score)
        rectangles = [(boxes[i][:2], boxes[i][2:4], np.degrees(boxes[i][4])) for i in rows]
        lists.append((rows, rectangles, scores[rows]))

    def call() -> list[Any]:
        return [rows[list(cv2.dnn.NMSBoxesRotated(*given, score, iou))] for rows, *given in lists]

    # It gives a rectangle that lies inside another the IoU 1, so it may keep a few less.
    theirs, kept = np.concatenate(call()), ours["anchors"][0, : ours["count"].item()].tolist()
    assert len(set(theirs) ^ set(kept)) <= 0.02 * len(kept)
    return call


def yolo_predictor(
    head: torch.Tensor, prototypes: torch.Tensor | None = None, side: int = 640
) -> Any:
    """ultralytics' own, for the steps before and after an engine with these outputs."""
    from ultralytics.models import yolo

    kind = (
        yolo.detect.DetectionPredictor if prototypes is None else yolo.segment.SegmentationPredictor
    )
    classes = head.shape[1] - 4 - (0 if prototypes is None else prototypes.shape[1])
    predictor = kind(
        overrides={"conf": 0.25, "task": "detect" if prototypes is None else "segment"}
    )
    names = {number: str(number) for number in range(classes)}
    predictor.model = SimpleNamespace(format="engine", fp16=False, stride=32, names=names)
    predictor.imgsz, predictor.device, predictor.batch = (side, side), head.device, [["frame"]]
    return predictor


def yolo_steps(t: Tensors) -> Callable[[], Any]:
    """From numpy to numpy, but for the engine."""
    frames, head, prototypes = list(t["frames"].cpu().numpy()), t["output0"], t.get("output1")
    predictor = yolo_predictor(head, prototypes)

    def call() -> Any:
        outputs = head.clone() if prototypes is None else [head.clone(), prototypes]  # NMS edits it
        (found,) = predictor.postprocess(outputs, predictor.preprocess(frames), frames)
        return found.cpu().numpy()

    assert len(call()) > 0
    return call


def prepare(folder: Path, op: str, **settings: Any) -> Callable[[], Any] | None:
    if op in ("masks", "rotated_nms", "yolo_steps") and ultralytics is None:
        print(f"{folder.name} has no peer: {sys.executable} lacks ultralytics", file=sys.stderr)
        return None
    t = on_device(folder / "inputs.npz")
    if checked := {f.__name__: f for f in (letterbox, masks, rotated_nms, polygon_nms)}.get(op):
        return checked(t, on_device(folder / "outputs.npz"), **settings)
    if op == "yolo_steps":
        return yolo_steps(t)
    if op == "model":
        return fastest_form(torch.load(folder / "model.pt", weights_only=False).cuda(), t["images"])
    if op == "deform_conv":
        channels = t["x"].shape[1]
        weights = torch.randn(channels, channels, 3, 3, dtype=t["x"].dtype, device="cuda")
        convolve = torchvision.ops.deform_conv2d
        return partial(convolve, t["x"], t["offsets"], weights, padding=1, mask=t["mask"])
    if op == "nms":
        boxes, scores = t["boxes"][0], t["scores"][0, 0]
        return lambda: torchvision.ops.nms(boxes, scores, settings["iou"])
    if op == "roi_align":
        rois = torch.cat([torch.zeros_like(t["rois"][:, :1]), t["rois"]], 1)
        return lambda: torchvision.ops.roi_align(
            t["x"], rois, settings["side"], 0.25, settings["ratio"]
        )
    boxes = [t.pop("boxes").half()]
    pooler = torchvision.ops.MultiScaleRoIAlign(list(t), 7, 2)
    return lambda: pooler(t, boxes, [(800, 1344)])


def main() -> None:
    times = {}
    with torch.inference_mode():
        for folder in map(Path, sys.argv[1:]):
            job = folder / "torchvision.json"
            if job.exists() and (call := prepare(folder, **json.loads(job.read_text()))):
                times[folder.name] = microseconds(call)
    print(json.dumps(times))


if __name__ == "__main__":
    main()
