"""Models made of other vendors' plugin nodes."""

import numpy as np
import onnx
from onnx import helper

from tests.support.graphs import single

FLOAT, INT = onnx.TensorProto.FLOAT, onnx.TensorProto.INT32


def vendor_model(op, feed, outputs, **attrs):
    model = single("Identity", feed, inputs=list(feed)[:1])
    model.graph.ClearField("node")
    model.graph.ClearField("output")
    model.graph.node.append(helper.make_node(op, list(feed), list(outputs), **attrs))
    model.graph.output.extend(helper.make_tensor_value_info(n, t, None) for n, t in outputs.items())
    model.ir_version = 8
    return model


def efficient_nms(feed, **attrs):
    usual = {"score_threshold": 0.5, "iou_threshold": 0.5, "max_output_boxes": 40}
    usual |= {"background_class": -1, "score_activation": 0, "box_coding": 0}
    outputs = {"count": INT, "kept": FLOAT, "best": FLOAT, "classes": INT}
    return vendor_model("EfficientNMS_TRT", feed, outputs, **usual | attrs)


def batched_nms(feed, **attrs):
    usual = {
        "shareLocation": int(feed["boxes"].shape[2] == 1),
        "numClasses": feed["scores"].shape[2],
    }
    usual |= {
        "backgroundLabelId": -1,
        "topK": 60,
        "keepTopK": 60,
        "isNormalized": 1,
        "clipBoxes": 1,
    }
    usual |= {"scoreThreshold": 0.5, "iouThreshold": 0.3}
    outputs = {"count": INT, "kept": FLOAT, "best": FLOAT, "classes": FLOAT}
    return vendor_model("BatchedNMSDynamic_TRT", feed, outputs, **usual | attrs)


def examples():
    """Each model with an input that has no ties, on which its own plugin is repeatable."""
    rng = np.random.default_rng(0)

    def uniform(low, high, *shape):
        return rng.uniform(low, high, shape).astype(np.float32)

    def corners(*shape):
        low = uniform(-5, 60, *shape, 2)
        return np.concatenate([low, low + uniform(15, 50, *shape, 2)], -1)

    plain = {"boxes": corners(2, 200), "scores": uniform(0, 1, 2, 200, 3)}
    coded = {
        "boxes": uniform(-0.3, 0.3, 2, 200, 3, 4),
        "scores": uniform(-3, 3, 2, 200, 3),
        "anchors": uniform(20, 60, 1, 200, 4),
    }
    unit = {"boxes": corners(2, 200, 1) / 100, "scores": plain["scores"]}
    pixels = {"boxes": corners(2, 200, 3), "scores": plain["scores"]}
    pooled = {
        "x": uniform(-1, 1, 2, 8, 20, 24),
        "rois": corners(9),
        "images": np.int32(rng.integers(0, 2, 9)),
    }
    sampling = {"output_height": 3, "output_width": 5, "spatial_scale": 0.25, "sampling_ratio": 0}
    x = {"x": uniform(-1, 1, 1, 3, 6, 6)}
    return {
        "efficient": (efficient_nms(plain), plain),
        "efficient_anchors": (
            efficient_nms(coded, box_coding=1, score_activation=1, background_class=0),
            coded,
        ),
        "batched": (batched_nms(unit), unit),
        "batched_pixels": (
            batched_nms(pixels, isNormalized=0, clipBoxes=0, backgroundLabelId=0),
            pixels,
        ),
        "roi_align": (
            vendor_model(
                "ROIAlign_TRT",
                pooled,
                {"y": FLOAT},
                mode=1,
                coordinate_transformation_mode=1,
                **sampling,
            ),
            pooled,
        ),
        "leaky_relu": (vendor_model("LReLU_TRT", x, {"y": FLOAT}, negSlope=0.2), x),
    }
