"""Handing an engine to Triton Inference Server."""
