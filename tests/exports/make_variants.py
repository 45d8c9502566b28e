"""Exports small detectors at several opsets, plain and after onnxslim.

    python -m tests.exports.make_variants tests/exports/variants [NAME...]

A name is MODEL[_batch2][_dynhw]_opN[_slim]; with none, it writes those that are kept. Needs
torchvision and onnxslim.
"""

import io
import sys
from collections import OrderedDict
from pathlib import Path

import numpy as np
import onnx
import onnxslim
import torch
import torch.onnx.operators
from torch import nn
from torchvision.models import detection
from torchvision.models.detection import faster_rcnn, keypoint_rcnn, mask_rcnn
from torchvision.models.detection.anchor_utils import AnchorGenerator, DefaultBoxGenerator
from torchvision.ops import MultiScaleRoIAlign, nms

from samples.torchvision_rcnn import make_it_detect

KEPT = (
    *("fcos_op17", "fcos5_op17", "fcos_op18_slim", "retinanet_op11_slim", "ssd_op13_slim"),
    *("maskrcnn_op11", "maskrcnn_op18", "keypointrcnn_op13", "keypointrcnn_op18_slim"),
    *("fasterrcnn_op11_slim", "yolo_op17_slim", "yolobatch2_op17", "yolodynamic_op17_slim"),
    *("maskrcnn_dynhw_op17", "keypointrcnn_dynhw_op17", "retinanet_dynhw_op13_slim"),
)
HEIGHT, WIDTH = 64, 96
CHANNELS, CLASSES, LEVELS = 8, 4, 3
SIZES = {"min_size": HEIGHT, "max_size": WIDTH}


class Backbone(nn.Module):
    def __init__(self, channels=CHANNELS, levels=LEVELS):
        super().__init__()
        self.out_channels = channels
        self.stages = nn.ModuleList(
            [nn.Conv2d(3, channels, 4, 4)]
            + [nn.Conv2d(channels, channels, 2, 2) for _ in range(levels - 1)]
        )

    def forward(self, x):
        maps = OrderedDict()
        for level, stage in enumerate(self.stages):
            maps[str(level)] = x = torch.relu(stage(x))
        return maps


def anchors(ratios=(0.5, 2.0), levels=LEVELS):
    return AnchorGenerator(tuple((24 << level,) for level in range(levels)), (ratios,) * levels)


def pooler(side):
    return MultiScaleRoIAlign(list(map(str, range(LEVELS))), side, 2, canonical_scale=48)


def rcnn(kind, **heads):
    return kind(
        Backbone(),
        rpn_anchor_generator=anchors(),
        rpn_pre_nms_top_n_test=100,
        rpn_post_nms_top_n_test=60,
        box_roi_pool=pooler(3),
        box_head=faster_rcnn.TwoMLPHead(CHANNELS * 9, 16),
        box_predictor=faster_rcnn.FastRCNNPredictor(16, CLASSES),
        box_detections_per_img=10,
        **SIZES,
        **heads,
    )


def one_stage(kind, channels=CHANNELS, levels=LEVELS, **options):
    model = kind(Backbone(channels, levels), CLASSES, **SIZES, **options)
    for head in model.head.children():
        head.conv = nn.Identity()  # its weights would be most of the file
    nn.init.constant_(model.head.classification_head.cls_logits.bias, -3)
    return model


def fcos(levels):
    squares = anchors((1.0,), levels)
    # Its heads are made with 32 groups of channels.
    return one_stage(detection.FCOS, 32, levels, anchor_generator=squares, topk_candidates=50)


def ssd():
    backbone = Backbone()
    backbone.out_channels = [CHANNELS] * LEVELS
    boxes = DefaultBoxGenerator([[2]] * LEVELS)
    return detection.ssd.SSD(
        backbone, boxes, (WIDTH, HEIGHT), CLASSES, score_thresh=0.3, topk_candidates=50
    )


class Yolo(nn.Module):
    """A head followed by the operators that ultralytics exports with `nms=True`."""

    ROWS = 30

    def __init__(self, batch, dynamic=False):
        super().__init__()
        self.batch, self.dynamic = batch, dynamic
        self.sides, self.classes = nn.Conv2d(3, 4, 4, 4), nn.Conv2d(3, CLASSES, 4, 4, bias=False)

    def head(self, images):
        sides = self.sides(images).flatten(2).sigmoid() * (HEIGHT / 2)
        corners = torch.cat([sides[:, :2], sides[:, :2] + sides[:, 2:]], 1)
        logits = self.classes(images - 0.5).flatten(2)
        return torch.cat([corners, (logits - 3).sigmoid()], 1).transpose(1, 2)

    def best_rows(self, boxes, scores, labels, extras, side):
        passing = scores > 0.25
        boxes, scores, labels, extras = (t[passing] for t in (boxes, scores, labels, extras))
        unit = boxes / side * (1 / CLASSES)
        count = labels.shape[0]
        shifted = unit[:, :4] + labels.view(count, 1).expand(count, 4) * (1 / CLASSES)
        chosen = nms(torch.cat([shifted, unit[:, 4:]], -1), scores, 0.7)[: self.ROWS]
        columns = (scores[chosen].view(-1, 1), labels[chosen].view(-1, 1).float())
        rows = torch.cat([boxes[chosen], *columns, extras[chosen]], -1)
        lacking = (self.ROWS - rows.shape[0]) * rows.shape[1]
        return nn.functional.pad(rows.view(-1), (0, lacking)).view(self.ROWS, rows.shape[1])

    def forward(self, images):
        head = self.head(images)
        if self.dynamic:  # the loop below is unrolled, so a smaller batch is filled up
            missing = torch.as_tensor(self.batch - head.shape[0]).clamp(min=0)
            head = torch.cat([head, head.new_zeros(missing, *head.shape[1:])])
        boxes, classes, extras = head.split([4, CLASSES, 0], 2)
        scores, labels = classes.max(-1)
        output = torch.zeros(head.shape[0], self.ROWS, 6)
        sides = torch.onnx.operators.shape_as_tensor(images)[2:]
        side = (sides if self.dynamic else torch.tensor([HEIGHT, WIDTH])).max()
        for i in range(self.batch):
            output[i] = self.best_rows(boxes[i], scores[i], labels[i], extras[i], side)
        return output[: images.shape[0]]


MODELS = {
    "fasterrcnn": lambda: rcnn(detection.FasterRCNN),
    "maskrcnn": lambda: rcnn(
        detection.MaskRCNN,
        mask_roi_pool=pooler(4),
        mask_head=nn.Conv2d(CHANNELS, CHANNELS, 1),
        mask_predictor=mask_rcnn.MaskRCNNPredictor(CHANNELS, CHANNELS, CLASSES),
    ),
    "keypointrcnn": lambda: rcnn(
        detection.KeypointRCNN,
        keypoint_roi_pool=pooler(4),
        keypoint_head=nn.Conv2d(CHANNELS, CHANNELS, 1),
        keypoint_predictor=keypoint_rcnn.KeypointRCNNPredictor(CHANNELS, 3),
    ),
    "retinanet": lambda: one_stage(
        detection.RetinaNet, anchor_generator=anchors(), topk_candidates=50
    ),
    "fcos": lambda: fcos(LEVELS),
    "fcos5": lambda: fcos(5),
    "ssd": ssd,
    "yolo": lambda: Yolo(1),
    "yolobatch2": lambda: Yolo(2),
    "yolodynamic": lambda: Yolo(2, dynamic=True),
}


def export(name, folder):
    kind, *options = name.split("_")
    (opset,) = (int(word[2:]) for word in options if word.startswith("op"))
    torch.manual_seed(0)
    model = MODELS[kind]().eval()
    batch = getattr(model, "batch", 2 if "batch2" in options else 1)
    images = torch.randint(0, 5, (batch, 3, HEIGHT, WIDTH)) / 4
    make_it_detect(model, images)
    outputs = ["rows"]
    if not isinstance(model, Yolo):
        outputs = [f"{key}{i or ''}" for i, found in enumerate(model(images)) for key in found]
    varying = {2: "height", 3: "width"} if "dynhw" in options else {}
    if getattr(model, "dynamic", False):
        varying = {0: "batch", 2: "height", 3: "width"}
    file = io.BytesIO()
    torch.onnx.export(
        model,
        (images,),
        file,
        input_names=["images"],
        output_names=outputs,
        dynamic_axes={"images": varying} if varying else None,
        opset_version=opset,
        dynamo=False,
    )
    proto = onnx.load_from_string(file.getvalue())
    proto = onnxslim.slim(proto) if "slim" in options else proto
    onnx.helper.strip_doc_string(proto)
    onnx.save(proto, folder / f"{name}.onnx")
    np.savez_compressed(folder / name, images=images.numpy())


if __name__ == "__main__":
    for wanted in sys.argv[2:] or KEPT:
        export(wanted, Path(sys.argv[1]))
