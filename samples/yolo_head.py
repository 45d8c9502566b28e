"""Writes a one-layer model that ends as a YOLOv8 export does: [1, 4 + classes, anchors].

python samples/yolo_head.py model.onnx
"""

from __future__ import annotations

import sys

import numpy as np
import onnx

GRAPH = """
<ir_version: 8, opset_import: ["": 17]>
yolo_head (float[1,3,128,128] images) => (float[1,7,256] output0) {
    maps = Conv<strides=[8,8]>(images, weights)
    rows = Reshape(maps, shape)
    offsets, logits = Split<axis=1>(rows, widths)
    boxes = Add(offsets, anchors)
    scores = Sigmoid(logits)
    output0 = Concat<axis=1>(boxes, scores)
}
"""


def make_model() -> onnx.ModelProto:
    weights = np.random.default_rng(0).normal(0, 0.4, (7, 3, 8, 8))
    y, x = np.mgrid[4:128:8, 4:128:8].reshape(2, -1)
    constants = {
        "weights": (weights - weights.mean((1, 2, 3), keepdims=True)).astype(np.float32),
        "anchors": np.stack([x, y, x * 0 + 40, y * 0 + 40]).astype(np.float32),
        "shape": np.array([1, 7, -1]),
        "widths": np.array([4, 3]),
    }
    model = onnx.parser.parse_model(GRAPH)
    model.graph.initializer.extend(onnx.numpy_helper.from_array(a, n) for n, a in constants.items())
    return model


if __name__ == "__main__":
    onnx.save(make_model(), sys.argv[1] if len(sys.argv) > 1 else "model.onnx")
