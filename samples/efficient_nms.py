"""Writes a model that ends in NVIDIA's deprecated EfficientNMS_TRT plugin.

python samples/efficient_nms.py model.onnx
"""

import sys

import onnx

GRAPH = """
<ir_version: 8, opset_import: ["": 17]>
efficient_nms (float[1,1000,4] boxes, float[1,1000,80] scores)
    => (int32[1,1] num_dets, float[1,100,4] det_boxes, float[1,100] det_scores,
        int32[1,100] det_classes) {
    num_dets, det_boxes, det_scores, det_classes = EfficientNMS_TRT<
        score_threshold=0.25, iou_threshold=0.45, max_output_boxes=100,
        background_class=-1, score_activation=0, box_coding=0>(boxes, scores)
}
"""

if __name__ == "__main__":
    onnx.save(onnx.parser.parse_model(GRAPH), sys.argv[1] if len(sys.argv) > 1 else "model.onnx")
