"""A small two-stage detector that holds LeakyRelu, MaxPool, NMS and RoiAlign.

Its weights are seeded and random, so it finds "objects" in any image.
"""

from __future__ import annotations

import numpy as np
import onnx

from trtsurgeon.graph import Array

GRAPH = """
<ir_version: 8, opset_import: ["": 17]>
four_ops (float[1,3,128,128] images)
    => (float[N,4] boxes, float[N] scores, float[N,16,7,7] pooled) {
    stem = Conv<pads=[1,1,1,1], strides=[2,2]>(images, stem_weights)
    stem_active = LeakyRelu<alpha=0.1>(stem)
    small = MaxPool<kernel_shape=[2,2], strides=[2,2]>(stem_active)
    body = Conv<pads=[1,1,1,1]>(small, body_weights)
    body_pooled = MaxPool<kernel_shape=[2,2], strides=[2,2]>(body)
    features = LeakyRelu<alpha=0.1>(body_pooled)

    logits = Conv(features, score_weights)
    chances = Sigmoid(logits)
    all_scores = Reshape(chances, score_shape)
    offsets = Conv(features, box_weights)
    offset_rows = Reshape(offsets, offset_shape)
    shifts = Transpose<perm=[0,2,1]>(offset_rows)
    all_boxes = Add(anchors, shifts)

    kept = NonMaxSuppression(all_boxes, all_scores, max_output, iou_threshold, score_threshold)
    rows = Gather<axis=1>(kept, two)
    box_list = Squeeze(all_boxes, first_axis)
    score_list = Reshape(all_scores, flat)
    boxes = Gather(box_list, rows)
    scores = Gather(score_list, rows)
    row_count = Shape(rows)
    image_indices = ConstantOfShape<value=int64[1]{0}>(row_count)
    pooled = RoiAlign<output_height=7, output_width=7, sampling_ratio=2, spatial_scale=0.125>(
        features, boxes, image_indices)
}
"""


def make_model() -> onnx.ModelProto:
    random = np.random.default_rng(0)

    def weights(*shape: int) -> Array:
        values = random.standard_normal(shape) * np.sqrt(2 / np.prod(shape[1:]))
        return np.asarray(values - values.mean((1, 2, 3), keepdims=True), np.float32)

    y, x = np.mgrid[4:128:8, 4:128:8].reshape(2, -1)
    constants = {
        "stem_weights": weights(16, 3, 3, 3),
        "body_weights": weights(16, 16, 3, 3),
        "score_weights": weights(1, 16, 1, 1) * 3,
        "box_weights": weights(4, 16, 1, 1) * 4,
        "anchors": np.stack([x - 16, y - 16, x + 16, y + 16], -1)[None].astype(np.float32),
        "score_shape": np.array([1, 1, -1]),
        "offset_shape": np.array([1, 4, -1]),
        "max_output": np.array([20]),
        "iou_threshold": np.array([0.3], np.float32),
        "score_threshold": np.array([0.3], np.float32),
        "two": np.array(2),
        "first_axis": np.array([0]),
        "flat": np.array([-1]),
    }
    model = onnx.parser.parse_model(GRAPH)
    model.graph.initializer.extend(
        onnx.numpy_helper.from_array(a, name) for name, a in constants.items()
    )
    onnx.checker.check_model(model, full_check=True)
    return model
