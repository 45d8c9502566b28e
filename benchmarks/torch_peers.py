"""Times torchvision on the benchmarks' inputs. It may run under another Python than trtsurgeon.

python torch_peers.py FOLDER    # reads FOLDER/*/torchvision.json, prints {case: microseconds}
"""

from __future__ import annotations

import copy
import json
import statistics
import sys
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import torch
import torchvision

RUNS, CALLS = 7, 20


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


def prepare(folder: Path, op: str, **settings: Any) -> Callable[[], Any]:
    t = {
        name: torch.from_numpy(array).cuda()
        for name, array in np.load(folder / "inputs.npz").items()
    }
    if op == "model":
        return fastest_form(torch.load(folder / "model.pt", weights_only=False).cuda(), t["images"])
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
        for job in sorted(Path(sys.argv[1]).glob("*/torchvision.json")):
            times[job.parent.name] = microseconds(
                prepare(job.parent, **json.loads(job.read_text()))
            )
    print(json.dumps({"version": torchvision.__version__, "times": times}))


if __name__ == "__main__":
    main()
