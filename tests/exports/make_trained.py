"""Trains the Faster R-CNN of the tv_fasterrcnn_* graphs on drawn shapes, in minutes on a CPU.

    python -m tests.exports.make_trained tests/exports/trained_fasterrcnn.npz

The file holds the weights under the graphs' own names, and two images that were not trained on:
`any`, and `clear`, on which no detection hangs on a close call.
Needs torchvision.
"""

import sys
from collections import OrderedDict

import numpy as np
import torch
from PIL import Image, ImageDraw
from torch import nn
from torchvision.models.detection import FasterRCNN
from torchvision.models.detection.backbone_utils import BackboneWithFPN
from torchvision.models.detection.faster_rcnn import FastRCNNPredictor, TwoMLPHead

SIDE, CHANNELS, STEPS, BATCH = 320, 16, 4000, 2
COLOURS = (220, 60, 50), (60, 190, 80), (60, 90, 220), (230, 210, 60)  # one for each class


def scene(random):
    """An ellipse or a rectangle in each of nine cells."""
    image = Image.new("RGB", (SIDE, SIDE), (int(random.integers(60, 160)),) * 3)
    draw, cell, boxes = ImageDraw.Draw(image), SIDE // 3, []
    classes = random.integers(0, len(COLOURS), 9)
    for place, colour in enumerate(np.take(COLOURS, classes, 0)):
        size = random.integers(32, 64, 2)
        corner = np.multiply(divmod(place, 3), cell) + random.integers(0, cell - size)
        boxes.append([*corner, *(corner + size)])
        shape = draw.ellipse if random.integers(2) else draw.rectangle
        shape(boxes[-1], fill=tuple(colour + random.integers(-25, 25, 3)))
    pixels = np.asarray(image).transpose(2, 0, 1) / np.float32(255)
    truth = {"boxes": torch.tensor(boxes).float(), "labels": torch.tensor(classes + 1)}
    return torch.from_numpy(pixels), truth


def detector():
    stages = [
        nn.Sequential(nn.Conv2d(given, CHANNELS, 3, 2, 1), nn.ReLU())
        for given in (3, *[CHANNELS] * 4)
    ]
    for stage in stages:
        nn.init.kaiming_normal_(stage[0].weight)
    body = nn.Sequential(OrderedDict((str(index), stage) for index, stage in enumerate(stages)))
    levels = {str(level + 1): str(level) for level in range(4)}
    return FasterRCNN(
        BackboneWithFPN(body, levels, [CHANNELS] * 4, CHANNELS),
        min_size=SIDE,
        max_size=SIDE,
        box_head=TwoMLPHead(CHANNELS * 49, 32),
        box_predictor=FastRCNNPredictor(32, len(COLOURS) + 1),
        rpn_pre_nms_top_n_train=300,
        box_batch_size_per_image=256,
    )


@torch.no_grad()
def is_clear(model, image):
    """Under faint noise it finds each object once and in one place, also without the last three."""
    for part, objects in (image, 9), (image[:, : SIDE // 3 * 2], 6):
        corners = []
        for _ in range(40):
            (found,) = model([part + 0.002 * torch.randn_like(part)])
            corners.append(found["boxes"].sort(0).values)
            if len(corners[-1]) != objects or (corners[-1] - corners[0]).abs().max() > 1:
                return False
    return True


def save(model, any_image, path):
    torch.manual_seed(1)
    random = np.random.default_rng(1)
    while not is_clear(model.eval(), clear := scene(random)[0]):
        pass
    arrays = {"any": any_image[None], "clear": clear[None], **model.state_dict()}
    np.savez_compressed(path, **{name: array.numpy() for name, array in arrays.items()})


def main(path):
    torch.manual_seed(0)
    random, model = np.random.default_rng(0), detector().train()
    optimizer = torch.optim.AdamW(model.parameters())
    schedule = torch.optim.lr_scheduler.OneCycleLR(optimizer, 3e-3, total_steps=STEPS)
    for _ in range(STEPS):
        images, truths = zip(*(scene(random) for _ in range(BATCH)), strict=True)
        optimizer.zero_grad()
        sum(model(list(images), list(truths)).values()).backward()
        optimizer.step()
        schedule.step()
    save(model, scene(random)[0], path)


if __name__ == "__main__":
    main(sys.argv[1])
