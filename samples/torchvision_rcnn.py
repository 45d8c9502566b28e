"""Exports a torchvision detector, and an input on which it detects something.

    python samples/torchvision_rcnn.py maskrcnn_resnet50_fpn    # writes model.onnx and model.npz

The weights are random unless --pretrained is given. Needs torch and torchvision.
"""

from __future__ import annotations

import argparse
from collections.abc import Sequence
from pathlib import Path

import numpy as np
import torch
import torchvision


def make_it_detect(model: torch.nn.Module, images: torch.Tensor) -> None:
    """Scale each layer's output to unit size; plain random weights give scores that all tie."""

    def rescale(
        layer: torch.nn.Module, inputs: tuple[torch.Tensor], output: torch.Tensor
    ) -> torch.Tensor:
        name = names[layer]
        spread = 0.2 if "reg" in name or "bbox" in name else 1.0
        if layer not in done and output.numel() > 1 and output.std() > 0:
            done.add(layer)
            layer.weight *= spread / output.std()
        return layer.forward(*inputs)

    kinds = (torch.nn.Conv2d, torch.nn.ConvTranspose2d, torch.nn.Linear)
    names = {layer: name for name, layer in model.named_modules() if isinstance(layer, kinds)}
    done: set[torch.nn.Module] = set()
    hooks = [layer.register_forward_hook(rescale) for layer in names]
    with torch.no_grad():
        model(images)
    for hook in hooks:
        hook.remove()


def export_detector(
    name: str,
    output: Path,
    size: Sequence[int] = (800, 1344),
    opset: int = 17,
    pretrained: bool = False,
) -> tuple[torch.nn.Module, torch.Tensor]:
    torch.manual_seed(0)
    sizes = {} if "ssd" in name else {"min_size": min(size), "max_size": max(size)}
    model = torchvision.models.get_model(
        name, weights="DEFAULT" if pretrained else None, weights_backbone=None, **sizes
    ).eval()
    images = torch.rand(1, 3, *size)
    if not pretrained:
        make_it_detect(model, images)
    with torch.no_grad():
        outputs = list(model(images)[0])
    # Whole detectors do not export with dynamo.
    torch.onnx.export(
        model,
        (images,),
        output,
        input_names=["images"],
        output_names=outputs,
        opset_version=opset,
        dynamo=False,
    )
    return model, images


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("name", help="a model of torchvision.models.detection")
    parser.add_argument("-o", "--output", type=Path, default=Path("model.onnx"))
    parser.add_argument("--size", type=int, nargs=2, default=(800, 1344), metavar=("H", "W"))
    parser.add_argument("--opset", type=int, default=17)
    parser.add_argument("--pretrained", action="store_true")
    options = parser.parse_args()
    _, images = export_detector(**vars(options))
    np.savez(options.output.with_suffix(".npz"), images=images.numpy())


if __name__ == "__main__":
    main()
