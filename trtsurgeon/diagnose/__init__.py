"""Finds causes: what stops TensorRT, where a difference starts, and whether this machine works."""
