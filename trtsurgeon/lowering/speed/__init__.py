"""Passes that only make an engine faster. The model builds without them."""
