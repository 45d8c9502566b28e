"""Rewrites of a model. Each keeps its results, or leaves the nodes alone and says why."""
