"""Writes a detector of red, green and blue discs, whose weights are written down, and a picture.

python samples/discs.py discs.onnx discs.png
"""

from __future__ import annotations

import sys

import numpy as np
import onnx
from PIL import Image, ImageDraw

# Each cell sums up the coloured pixels around it. Their mean place is the disc's centre, and their
# number its area.
GRAPH = """
<ir_version: 8, opset_import: ["": 17], metadata_props: ["names": "['red', 'blue', 'green']"]>
discs (float[1,3,256,256] images) => (float[1,7,1024] output0) {
    tints = Conv<pads=[1,1,1,1]>(images, contrasts, least_tint)
    colours = Sigmoid(tints)
    sums = Conv<strides=[8,8], pads=[24,24,24,24]>(colours, moments, one_pixel)
    rows = Reshape(sums, flat)
    weighted, area, squares = Split<axis=1>(rows, widths)
    offsets = Div(weighted, area)
    centres = Add(offsets, anchors)
    sizes = Sqrt(squares)
    filled = Conv<strides=[8,8]>(colours, cell, least_filling)
    logits = Reshape(filled, flat)
    scores = Sigmoid(logits)
    output0 = Concat<axis=1>(centres, sizes, scores)
}
"""
DISCS = [(50, 60, 16, "red"), (128, 40, 11, "lime"), (205, 75, 17, "blue"), (120, 125, 14, "blue")]
DISCS += [(45, 190, 12, "lime"), (135, 215, 17, "red"), (210, 180, 13, "lime")]


def make_model() -> onnx.ModelProto:
    down, right = np.mgrid[-27.5:28, -27.5:28]
    square = np.full_like(down, 4 / np.pi)  # a disc's area to that of its box
    moments = np.stack([right, down, np.ones_like(down), square, square])
    own_colour = np.eye(3)[..., None, None]
    weights = {
        "contrasts": (6 * own_colour[[0, 2, 1]] - 2) * np.ones((3, 3)),
        "least_tint": np.full(3, -18),
        "moments": moments[:, None].repeat(3, 1),
        "one_pixel": np.array([0, 0, 1, 1, 1]),
        "anchors": np.mgrid[4:256:8, 4:256:8][::-1].reshape(2, -1),
        "cell": own_colour * np.full((8, 8), 13 / 64),
        "least_filling": np.full(3, -10),
    }
    constants = {name: array.astype(np.float32) for name, array in weights.items()}
    constants |= {"flat": np.array([1, -1, 1024]), "widths": np.array([2, 1, 2])}
    model = onnx.parser.parse_model(GRAPH)
    model.graph.initializer.extend(onnx.numpy_helper.from_array(a, n) for n, a in constants.items())
    return model


def make_picture(zoom: int = 3) -> Image.Image:
    picture = Image.new("RGB", (256 * zoom, 256 * zoom), "lightgrey")
    for x, y, radius, colour in DISCS:
        box = [zoom * side for side in (x - radius, y - radius, x + radius, y + radius)]
        ImageDraw.Draw(picture).ellipse(box, colour)
    return picture


if __name__ == "__main__":
    model, picture = sys.argv[1:] or ("discs.onnx", "discs.png")
    onnx.save(make_model(), model)
    make_picture().save(picture)
