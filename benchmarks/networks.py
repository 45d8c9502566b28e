"""Exports one network of the whole-model benchmarks. It may run under another Python.

    python -m benchmarks.networks NAME BATCH SIDE frames|images FOLDER    # writes FOLDER/model.onnx

YOLOs come from ultralytics, but for YOLOX, and DETRs from transformers. Weights are random, and
scaled so that the network finds something.
"""

from __future__ import annotations

import math
import os
import sys
from pathlib import Path

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from benchmarks.scenes import FULL_HD, OBJECTS, as_images, scenes
from benchmarks.yolox import YoloxNano

CLASSES = 80
BACKGROUND_LOGIT, SCORE, CANDIDATES = -11, 0.25, 10 * OBJECTS  # as in cases.detections


def settle_norms(model: nn.Module, images: Tensor) -> None:
    """Statistics that fit these images. With a positive mean, the activations bend little, and so
    the network amplifies rounding about as little as a trained one."""
    for layer in model.modules():
        if isinstance(layer, nn.BatchNorm2d):
            layer.momentum = 1.0
            layer.weight.fill_(0.5), layer.bias.fill_(0.5)
    model.train()(images)
    model.eval()


def shape_scores(model: nn.Module, layers: list[nn.Module], images: Tensor) -> None:
    """Faint scores, of which CANDIDATES anchors in each image have one above SCORE."""
    seen: list[Tensor] = []
    hooks = [layer.register_forward_hook(lambda *call: seen.append(call[2])) for layer in layers]
    model(images)
    means = [logits.mean((0, 2, 3)) for logits in seen]
    peaks = [
        (x - mean[:, None, None]).amax(1).flatten() for x, mean in zip(seen, means, strict=True)
    ]
    faintest = torch.cat(peaks).topk(CANDIDATES * len(images)).values[-1]
    gain = (math.log(SCORE / (1 - SCORE)) - BACKGROUND_LOGIT) / faintest
    for layer, mean, hook in zip(layers, means, hooks, strict=True):
        layer.weight *= gain
        layer.bias.copy_((layer.bias - mean) * gain + BACKGROUND_LOGIT)
        hook.remove()


def export_yolo(name: str, batch: int, side: int, takes_frames: bool, folder: Path) -> None:
    from ultralytics import YOLO
    from ultralytics.data.augment import LetterBox

    yolo = YOLO(f"{name}.yaml")
    frames = scenes(min(batch, 4), *FULL_HD if takes_frames else (side, side))
    images = torch.from_numpy(as_images(np.stack([LetterBox(side)(image=f) for f in frames])))
    with torch.no_grad():
        settle_norms(yolo.model, images)
        shape_scores(yolo.model, [branch[-1] for branch in yolo.model.model[-1].cv3], images)
    os.chdir(folder)
    Path(yolo.export(format="onnx", imgsz=side, batch=batch)).rename("model.onnx")


def export_yolox(side: int, path: Path) -> None:
    """It takes BGR from 0 to 255, with the frame in the top left corner."""
    frame = torch.from_numpy(as_images(scenes(1, *FULL_HD))).flip(1) * 255
    rows = side * FULL_HD[0] // FULL_HD[1]
    images = functional.interpolate(frame, (rows, side), mode="bilinear")
    images = functional.pad(images, (0, 0, 0, side - rows), value=114)
    model = YoloxNano(CLASSES)
    with torch.no_grad():
        settle_norms(model, images)
        shape_scores(model, [level.scores for level in model.levels], images)
        for level in model.levels:
            level.objectness.bias.fill_(4)  # so that the scores decide
            level.box.bias[2:] = 1.5  # boxes of several cells, which overlap
    export(model, images, path, "output")


class LogitsAndBoxes(nn.Module):
    def __init__(self, detr: nn.Module) -> None:
        super().__init__()
        self.detr = detr

    def forward(self, images: Tensor) -> tuple[Tensor, Tensor]:
        found = self.detr(pixel_values=images)
        return found.logits, found.pred_boxes


def detr(name: str) -> nn.Module:
    import transformers as hf

    if name == "detr_r50":
        backbone = hf.ResNetConfig(out_features=["stage4"])
        return hf.DetrForObjectDetection(hf.DetrConfig(backbone_config=backbone, num_labels=91))
    widths = [64, 128, 256, 512]
    backbone = hf.RTDetrResNetConfig(
        hidden_sizes=widths, depths=[2] * 4, layer_type="basic", out_indices=[2, 3, 4]
    )
    return hf.RTDetrV2ForObjectDetection(
        hf.RTDetrV2Config(
            backbone_config=backbone,
            encoder_in_channels=widths[1:],
            hidden_expansion=0.5,
            decoder_layers=3,
            num_labels=CLASSES,
        )
    )


def conv(given: int, made: int, side: int = 1) -> nn.Module:
    return nn.Sequential(nn.Conv2d(given, made, side, 1, side // 2), nn.LeakyReLU(0.1))


class Darknet(nn.Module):
    """A tiny darknet with SPP: every kind of pool that `replace` meets, between LeakyRelus."""

    def __init__(self) -> None:
        super().__init__()
        widths = (3, 16, 32, 64, 128, 256, 512)
        self.convs = nn.ModuleList(
            conv(widths[i], widths[i + 1], 3) for i in range(len(widths) - 1)
        )
        self.head = nn.Sequential(conv(2048, 512), conv(512, 1024, 3), nn.Conv2d(1024, 255, 1))

    def forward(self, x: Tensor) -> Tensor:
        for layer in self.convs[:-1]:
            x = functional.max_pool2d(layer(x), 2)
        x = functional.max_pool2d(functional.pad(self.convs[-1](x), (0, 1, 0, 1)), 2, 1)
        pools = [functional.max_pool2d(x, side, 1, side // 2) for side in (5, 9, 13)]
        return self.head(torch.cat([x, *pools], 1))


def export(model: nn.Module, images: Tensor, path: Path, *outputs: str) -> None:
    """At the last opset that stock TensorRT 8 reads rightly."""
    names = {"input_names": ["images"], "output_names": list(outputs)}
    torch.onnx.export(model, (images,), path, **names, opset_version=17, dynamo=False)


def main(name: str, batch: int, side: int, takes_frames: bool, folder: Path) -> None:
    torch.manual_seed(0)
    if name == "yolox_nano":
        export_yolox(side, folder / "model.onnx")
    elif name.startswith("yolo"):
        export_yolo(name, batch, side, takes_frames, folder)
    else:
        export_other(name, batch, folder)


def export_other(name: str, batch: int, folder: Path) -> None:
    from samples.torchvision_rcnn import export_detector, make_it_detect  # needs torchvision

    path = folder / "model.onnx"
    if name == "darknet":
        model, images = Darknet().eval(), torch.from_numpy(as_images(scenes(batch)))
        make_it_detect(model, images[:1])
        export(model, images, path, "head")
    elif "detr" in name:
        model, images = (
            LogitsAndBoxes(detr(name)).eval(),
            torch.from_numpy(as_images(scenes(batch))),
        )
        for layer in model.modules():  # some start at zero, which an exporter or a builder may drop
            if isinstance(layer, nn.Linear | nn.Conv2d | nn.Embedding):
                layer.reset_parameters()
        make_it_detect(model, images)
        export(model, images, path, "logits", "boxes")
    else:
        model, images = export_detector(name, path)
        torch.save(model, folder / "model.pt")
        (folder / "torchvision.json").write_text('{"op": "model"}')
        np.savez(folder / "inputs.npz", images=images.numpy())


if __name__ == "__main__":
    main(
        sys.argv[1], int(sys.argv[2]), int(sys.argv[3]), sys.argv[4] == "frames", Path(sys.argv[5])
    )
