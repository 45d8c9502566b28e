"""Finding TensorRT, preparing a model for it, and building and running engines."""
