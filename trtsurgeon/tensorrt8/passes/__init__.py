"""The changes to a graph that only TensorRT 8 needs."""
