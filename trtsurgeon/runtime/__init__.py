"""Loading and running an engine in the caller's process. It needs numpy and TensorRT alone."""
