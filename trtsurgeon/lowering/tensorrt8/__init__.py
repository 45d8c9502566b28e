"""The passes that only TensorRT 8 needs. Its builder's needs are in builder/tensorrt8.py."""
