"""Writes a small two-stage detector that holds LeakyRelu, MaxPool, NMS and RoiAlign.

    python samples/four_ops.py model.onnx

Its weights are seeded and random, so it finds "objects" in any image.
"""

import sys

import onnx

from trtsurgeon.diagnose.small_detector import make_model

if __name__ == "__main__":
    onnx.save(make_model(), sys.argv[1] if len(sys.argv) > 1 else "model.onnx")
