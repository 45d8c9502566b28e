"""Inputs for a model, and the verdict on two sets of its outputs."""
