"""From a model to an engine: TensorRT's parser and builder, plans and timing caches."""
