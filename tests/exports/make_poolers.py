"""Exports FPN poolers with detectron2's and mmdetection's level formulas. Needs torchvision."""

import sys
from pathlib import Path

import numpy as np
import torch
from torchvision.ops import roi_align

STRIDES = (4, 8, 16, 32)


def sides(boxes):
    return torch.sqrt((boxes[:, 2] - boxes[:, 0]) * (boxes[:, 3] - boxes[:, 1]))


class Pooler(torch.nn.Module):
    def __init__(self, style):
        super().__init__()
        self.style = style

    def forward(self, p2, p3, p4, p5, rois):
        if self.style == "mmdet":
            levels = torch.floor(torch.log2(sides(rois[:, 1:]) / 56 + 1e-6)).clamp(0, 3).long()
        else:
            levels = torch.floor(4 + torch.log2(sides(rois[:, 1:]) / 224 + 1e-8))
            levels = torch.clamp(levels, min=2, max=5).to(torch.int64) - 2
        output = p2.new_zeros(rois.size(0), p2.size(1), 7, 7)
        for level, (maps, stride) in enumerate(zip((p2, p3, p4, p5), STRIDES, strict=True)):
            if self.style == "mmdet":
                rows = (levels == level).nonzero(as_tuple=False).squeeze(1)
                output[rows] = roi_align(maps, rois[rows], 7, 1 / stride, 0, True)
            else:
                rows = torch.nonzero(levels == level, as_tuple=True)[0]
                output.index_put_((rows,), roi_align(maps, rois[rows], 7, 1 / stride, 0, True))
        return output


def main(folder):
    rng = np.random.default_rng(0)
    feed = {
        f"p{i + 2}": rng.integers(-9, 9, (2, 2, 512 // s, 512 // s)) for i, s in enumerate(STRIDES)
    }
    # Squares from 20 floats below each level's boundary to 20 above it, then boxes of any size.
    near = np.float32([112, 224, 448]).view(np.int32)[:, None] + np.arange(-20, 21)
    squares = near.astype(np.int32).view(np.float32).reshape(-1, 1) * [0, 0, 1, 1]
    corner = rng.uniform(0, 200, (20, 2))
    boxes = np.vstack([squares, np.hstack([corner, corner + rng.uniform(0, 300, (20, 2))])])
    feed["rois"] = np.hstack([rng.integers(0, 2, (len(boxes), 1)), boxes])
    feed = {name: array.astype(np.float32) for name, array in feed.items()}
    for style in ("detectron2", "mmdet"):
        stem = folder / f"ops_pooler_{style}_ts_op17"
        np.savez_compressed(stem, **feed)
        torch.onnx.export(
            Pooler(style),
            tuple(map(torch.from_numpy, feed.values())),
            stem.with_suffix(".onnx"),
            input_names=list(feed),
            output_names=["out"],
            dynamic_axes={"rois": {0: "rois"}, "out": {0: "rois"}},
            opset_version=17,
            dynamo=False,
        )


if __name__ == "__main__":
    main(Path(sys.argv[1]))
