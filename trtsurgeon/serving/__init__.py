"""Handing an engine to Triton Inference Server or to DeepStream."""
