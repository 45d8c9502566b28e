"""ONNX to ONNX: what one TensorRT needs of a model. Nothing here imports TensorRT."""
